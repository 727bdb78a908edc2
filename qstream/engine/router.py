"""Routes each frame to the stages that take its stream, within the limit on streams."""

import dataclasses
import logging
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qstream.alarms.frames import as_frame
from qstream.alarms.state import REMOVED, UNKNOWN, AlarmName, AlarmState
from qstream.core.arrays import Integers
from qstream.core.batch import Batch, batches_of
from qstream.core.errors import TASK_FAILURES
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.engine.alarms import removal
from qstream.engine.counters import Report
from qstream.engine.graph import StageGraph
from qstream.engine.group import Group
from qstream.engine.results import Event, Results
from qstream.engine.slots import Slots
from qstream.engine.snapshot import RING, AlarmEvent, Key, Snapshot, with_event
from qstream.engine.stage import Stage
from qstream.toolkit.counters import Flag
from qstream.toolkit.task import Task

log = logging.getLogger(__name__)

OWN, AS_SIDE = range(2)
"""The two ways in which a stage may take a stream."""
NOT_TAKEN = -1

_FAULTS = Flag.MISSING | Flag.SPIKE | Flag.STUCK
Load: TypeAlias = Callable[[Key], Snapshot | None]
"""Finds the saved state of a group that is not in memory."""


class Routes:
    """For each stream, stage and way: the stream's slot among that stage's members."""

    def __init__(self, stages: int) -> None:
        self._table = Slots(np.full((stages, 2), NOT_TAKEN, np.int32))
        self._nowhere = self._table.add()
        self._numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __contains__(self, stream: str) -> bool:
        return stream in self._numbers

    def add(self, stream: str, members: dict[tuple[int, int], int]) -> None:
        """`members` are by stage and way."""
        self.discard(stream)
        number = self._numbers[stream] = self._table.add()
        for place, member in members.items():
            self._table.arrays[number][place] = member

    def discard(self, stream: str) -> None:
        if stream in self._numbers:
            self._table.remove(self._numbers.pop(stream))

    def numbers(self, streams: Sequence[str]) -> list[int | None]:
        return list(map(self._numbers.get, streams))

    def split(self, batch: Batch, numbers: list[int | None]) -> Iterator[tuple[int, int, Batch]]:
        """Each stage and way that takes any of a batch, with its own copy of those segments."""
        if None in numbers:
            numbers = [self._nowhere if number is None else number for number in numbers]
        members: Integers = self._table.arrays.reshape(len(self._table.arrays), -1).take(numbers, 0)
        taken = (members != NOT_TAKEN).sum(axis=0).tolist()
        for column, count in enumerate(taken):
            if count == len(batch):
                part = batch.copy()
                part.segments["member"] = members[:, column]
            elif count:
                indices = np.flatnonzero(members[:, column] != NOT_TAKEN)
                part = batch.select(indices, member=members[indices, column])
            else:
                continue
            yield *divmod(column, 2), part


class Evicted(NamedTuple):
    """What stays on show of a group that has left memory."""

    reports: list[Report]
    alarms: list[str]


class Router:
    """The one path from samples to results, with no I/O and no clock, under every driver."""

    def __init__(
        self,
        tasks: Mapping[str, Task],
        limits: Limits | None = None,
        load: Load = lambda _: None,
        *,
        live: bool = True,
    ) -> None:
        """A sample with no time takes that of its arrival if `live`, and otherwise its position."""
        self._live = live
        self.groups: dict[Key, Group] = {}
        self.evicted: dict[Key, Evicted] = {}
        """Oldest first."""
        self.unmatched = 0
        """Samples that no stage wanted."""
        self.over_limit = 0
        """Samples of streams beyond `limits.streams`."""
        self.reserved: Container[Key] = ()
        """Groups with saved alarms. Their streams are admitted up to twice `limits.streams`."""
        self.boot_time: float | None = None
        """Set where `load` gives what an earlier daemon saved: when the machine started."""
        self.observer: Callable[[Router, Results], None] | None = None
        """Sees all results, with the columns that are not published."""
        self._load = load
        self._stages: dict[str, Stage] = {}
        self._routes = Routes(0)
        self._results = Results()
        """Those of the call in progress, and any events since the last."""
        self.limits = limits or Limits()
        self.configure(tasks, self.limits, now=0.0)

    def configure(self, tasks: Mapping[str, Task], limits: Limits, now: float) -> None:
        """Change the settings, and keep all that still has its meaning under them."""
        self.graph = StageGraph(tasks)
        kept = self._stages if limits == self.limits else {}
        kept = {name: stage for name, stage in kept.items() if stage.task == tasks.get(name)}
        before, groups, streams = self._stages, self.groups, self.streams
        self.tasks, self.limits = dict(tasks), limits
        self._stages = {
            n: kept.get(n) or Stage(n, tasks[n], limits, live=self._live) for n in self.graph.order
        }
        self._inboxes: list[tuple[list[Batch], list[Batch]]] = [([], []) for _ in self._stages]
        """For each stage, its batches in each of the two ways."""
        self.groups, self._routes, self._result_routes = {}, Routes(len(tasks)), Routes(len(tasks))
        for key, last in list(self.evicted.items()):
            self._remove_evicted_alarms(key, last, now)
        for key, group in groups.items():
            for alarm in before[key.stage].alarms:
                if not self._has_alarm(key, alarm.name):
                    alarm.withdraw(group.alarm_slot, REMOVED, now, self._results)
            if key.stage in kept:
                self.groups[key] = group
            elif self.wants(key):
                self._open(key, group.snapshot(), now).unsaved = True
        self.readmit(streams, now)

    def _has_alarm(self, key: Key, alarm: str) -> bool:
        return self.wants(key) and alarm in self.tasks[key.stage].alarms

    def _remove_evicted_alarms(self, key: Key, last: Evicted, now: float) -> None:
        for alarm in [each for each in last.alarms if not self._has_alarm(key, each)]:
            last.alarms.remove(alarm)
            end = AlarmState(AlarmName(*key, alarm), UNKNOWN).as_unknown(REMOVED, now)
            self._results.events.append(Event(0, key, alarm, as_frame(end)))
        if not self.wants(key):
            del self.evicted[key]

    def shift_clock(self, step: float) -> None:
        """The driver's clock has been set ahead by `step` seconds, which have not passed."""
        for stage in self._stages.values():
            stage.shift_clock(step)
        if self.boot_time is not None:
            self.boot_time += step

    def start_from(self, stage: str, history: dict[str, dict[str, Any]]) -> None:
        """Give a stage what each group with no checkpoint is to start from."""
        self._stages[stage].history = history

    @property
    def streams(self) -> list[str]:
        """Those that count towards `limits.streams`."""
        return list(self._routes)

    def readmit(self, streams: Iterable[str], now: float) -> None:
        """Give streams the places within `limits.streams` that they had before."""
        for stream in streams:
            if route := self._route(stream, now):
                self._routes.add(stream, route)

    def expect(
        self,
        now: float,
        streams: Iterable[str] = (),
        keys: Iterable[Key] = (),
        wanted: Callable[[str], bool] = bool,
    ) -> None:
        """Open the alarms of streams that are named in full, so that one never heard is unknown.

        Besides those that the stages name, they are the sensors' `streams`, and `keys`.
        """
        keys = [*keys, *(key for stream in streams for key, _ in self.destinations(stream))]
        expected: dict[Key, None] = {}
        for name, task in self.tasks.items():
            named = *task.streams, *(key.group for key in keys if key.stage == name)
            for stream in (task.ring[:1] or named) if task.alarms else ():
                if "*" not in stream and wanted(stream):
                    expected[Key(name, RING if task.ring else stream)] = None
        for key in [key for key in self.groups if key not in expected]:
            self._drop_if_unheard(key, now)
        for key in [key for key in expected if key not in self.groups]:
            self._open_saved(key, self._load(key), now)

    def _drop_if_unheard(self, key: Key, now: float) -> None:
        """A stream that nothing names any more is no longer awaited."""
        if (group := self.groups[key]).is_unheard:
            for alarm in self._stages[key.stage].alarms:
                alarm.withdraw(group.alarm_slot, REMOVED, now, self._results)
            self.evict(key)
            self.evicted.pop(key, None)

    def process(self, frames: Iterable[Frame], now: float | Sequence[float]) -> Results:
        """The results of some frames that arrived at `now`, or each at its own time."""
        return self.take(batches_of(frames), now)

    def take(self, batches: Sequence[Batch], now: float | Sequence[float]) -> Results:
        """The same for frames that are in batches already."""
        arrivals = np.array(now) if isinstance(now, Sequence) else None
        for batch in batches:
            origins = batch.segments["origin"]
            batch.segments["arrival"] = now if arrivals is None else arrivals[origins]
        self._distribute(batches, self._routes, self._admit)
        return self._work()

    def _distribute(
        self, batches: Sequence[Batch], routes: Routes, admit: Callable[[str, int, float], None]
    ) -> None:
        """Put batches in the stages' inboxes. `admit` gets each segment that has no route yet."""
        numbers = [routes.numbers(batch.streams) for batch in batches]
        new: list[tuple[Any, ...]] = [
            (*batch.segments[["origin", "arrival", "count"]][index].item(), batch.streams[index])
            for batch, found in zip(batches, numbers, strict=True)
            if None in found
            for index, number in enumerate(found)
            if number is None
        ]
        for _, now, samples, stream in sorted(new):
            if stream not in routes:
                admit(stream, samples, now)
        for batch, found in zip(batches, numbers, strict=True):
            for stage, way, part in routes.split(
                batch, routes.numbers(batch.streams) if new else found
            ):
                is_chained = routes is self._result_routes and way == OWN
                self._inboxes[stage][way].append(_without_faults(part) if is_chained else part)

    def tick(self, now: float, *, flush: bool = False) -> Results:
        """The results of time passing. With `flush`, the input has ended and nothing waits."""
        return self._work(lambda stage: stage.tick(now, self._results, flush=flush))

    def announce(self, now: float) -> Results:
        """A repeat of every alarm's present state. It changes nothing."""
        results = Results()
        for key, group in self.groups.items():
            alarms = self._stages[key.stage].alarms
            results.events += [alarm.repeat(group.alarm_slot, now) for alarm in alarms]
        if self.observer:
            self.observer(self, results)
        return results

    def _work(self, then: Callable[[Stage], None] | None = None) -> Results:
        results = self._results
        for (name, stage), inboxes in zip(self._stages.items(), self._inboxes, strict=True):
            done = len(results.batches)
            if any(inboxes):
                own, sides = map(list, inboxes)
                for inbox in inboxes:
                    inbox.clear()
                stage.take(own, sides, results)
            if then:
                then(stage)
            if name in self.graph.producers:
                made = [batch.as_input() for batch in results.batches[done:]]
                self._distribute(made, self._result_routes, self._admit_results)
        for event in results.events:
            if event.key in self.groups and event.states and not event.states[0].repeat:
                self.groups[event.key].unsaved = True
        self._results = Results()
        if self.observer:
            self.observer(self, results)
        return results

    def reports(self) -> Iterator[Report]:
        """The counts of every stage on every stream, in memory or not."""
        for group in list(self.groups.values()):
            yield from group.reports()
        for last in list(self.evicted.values()):
            yield from last.reports

    def destinations(self, stream: str, *, is_result: bool = False) -> Iterator[tuple[Key, int]]:
        """The groups that take a stream, and its place in each."""
        for name, task in self.tasks.items():
            if (member := self.graph.member(name, stream, is_result=is_result)) is not None:
                yield Key(name, RING if task.ring else stream), member

    def takes(self, stream: str) -> bool:
        return any(self.destinations(stream)) or any(self._side_of(stream, False))

    def _side_of(self, stream: str, is_result: bool) -> Iterator[str]:
        """The stages to which a stream is a side stream."""
        for name, stage in self._stages.items():
            if is_result == bool(self.graph.producer(stream, name)) and (
                stream in stage.queues.sides or stream in stage.task.side_streams("*")
            ):
                yield name

    def _admit(self, stream: str, samples: int, now: float) -> None:
        keys = [key for key, _ in self.destinations(stream)]
        is_known = any(key in self.groups or key in self.reserved for key in keys)
        if not self.takes(stream):
            self.unmatched += samples
            log.warning("no stage matches the stream %r", stream)
        elif clash := next(filter(None, map(self._clash, keys)), None):
            self.unmatched += samples
            log.warning("the stream %r is refused, since %s; rename it", stream, clash)
        elif len(self._routes) >= self.limits.streams * (2 if is_known else 1):
            self.over_limit += samples
            log.warning("the stream %r is over limits.streams", stream)
        else:
            self._routes.add(stream, self._route(stream, now))

    def _admit_results(self, stream: str, _samples: int, now: float) -> None:
        self._result_routes.add(stream, self._route(stream, now, is_result=True))

    def _clash(self, key: Key) -> str | None:
        """Why a group's results would be taken for another's alarm or events, if they would."""
        task = self.tasks[key.stage]
        endings = [f"/alarms/{alarm}" for alarm in task.alarms]
        endings += ["/events"] if type(task).events is not Task.events else []
        for ending in filter(key.group.endswith, endings):
            owner = key.group.removesuffix(ending)
            return f"stage {key.stage} publishes the {ending[1:]} of {owner!r} under that name"
        return None

    def _route(
        self, stream: str, now: float, *, is_result: bool = False
    ) -> dict[tuple[int, int], int]:
        """Open all that takes a stream. Gives its slots among their members, by stage and way."""
        route, place_of = {}, self.graph.order.index
        for key, node in self.destinations(stream, is_result=is_result):
            group = self.groups.get(key) or self._open_saved(key, self._load(key), now)
            route[place_of(key.stage), OWN] = group.members[node]
        for name in self._side_of(stream, is_result):
            route[place_of(name), AS_SIDE] = (
                self._stages[name].queues.side(stream, is_result).member
            )
        return route

    def _open_saved(self, key: Key, saved: Snapshot | None, now: float) -> Group:
        group = self._open(key, saved, now)
        if saved and self.boot_time is not None:
            for alarm in self._stages[key.stage].alarms:
                alarm.restart(group.alarm_slot, now, self.boot_time, self._results)
        return group

    def _open(self, key: Key, saved: Snapshot | None, now: float | None) -> Group:
        stage = self._stages[key.stage]
        names = stage.task.side_streams(key.group)
        sides = {name: bool(self.graph.producer(name, key.stage)) for name in names}
        group = stage.open(key.group, sides)
        if saved is not None:
            try:
                group.restore(saved, now)
            except TASK_FAILURES as error:
                log.error(
                    "stage %r starts afresh on %r, since its state is unusable: %r", *key, error
                )
                stage.close(group)
                group = stage.open(key.group, sides)
            group.restore_alarms(saved, now, self._results)
        self.groups[key] = group
        for name in [name for name in sides if name in self._result_routes]:
            self._admit_results(name, 0, now or 0.0)  # It may not have been a side stream then.
        self.evicted.pop(key, None)
        self._trim_evicted()
        return group

    def evict(self, key: Key) -> None:
        """Let a group leave memory. Its next frame loads it again."""
        group = self.groups.pop(key)
        self.evicted[key] = Evicted(list(group.reports()), list(group.task.alarms))
        for stream in (*group.streams, *group.task.side_streams(key.group)):
            self._result_routes.discard(stream)
        for stream in group.streams:
            self._routes.discard(stream)
        self._stages[key.stage].close(group)
        self._trim_evicted()

    def resume(self, saved: Snapshot, now: float) -> None:
        """Bring a saved group back before its next frame, so that a dead sensor is missed."""
        key = Key(*saved["key"])
        if key in self.groups or not self.wants(key):
            return
        group = self._open_saved(key, saved, now)
        if group.is_idle(now) and not group.unsaved:
            self.evict(key)
        else:
            self._drop_if_unheard(key, now)

    def withdraw_if_removed(self, last: AlarmEvent, now: float) -> None:
        """Given an alarm's last event before a restart, end it if the configuration has lost it."""
        key = Key(last.stage, last.group)
        if not self._has_alarm(key, last.alarm):
            self._results.events.append(event := removal(last, now))
            if group := self.groups.get(key):
                with_event({"alarms": group.removed_alarms}, *Results([], [event]).alarm_events())

    def adopt(self, saved: Snapshot) -> None:
        """Take a group over exactly as it was, for a driver that replays the time since."""
        if self.wants(key := Key(*saved["key"])):
            self._open(key, saved, None)

    def save_sides(self) -> dict[str, dict[str, Any]]:
        """Each stage's side streams in full, as a group that opens later would find them."""
        return {name: stage.queues.save_sides() for name, stage in self._stages.items()}

    def load_sides(self, saved: dict[str, dict[str, Any]]) -> None:
        """Take back `save_sides`, under the same stages and before any group."""
        for name, sides in saved.items():
            self._stages[name].queues.load_sides(sides)

    def wants(self, key: Key) -> bool:
        """Whether the present stages have such a group."""
        if (task := self.tasks.get(key.stage)) is None or task.ring:
            return task is not None and key.group == RING
        return any(self.graph.member(*key, is_result=each) == 0 for each in (False, True))

    def _trim_evicted(self) -> None:
        room = self.limits.streams * len(self.tasks) - len(self.groups)
        while len(self.evicted) > max(room, 0):
            del self.evicted[next(iter(self.evicted))]


def _without_faults(results: Batch) -> Batch:
    """A row whose sample was unusable only repeats the last, so a later stage finds it missing."""
    flag = results.fields["flag"]
    if not (faulty := flag & _FAULTS != 0).any():
        return results
    fields = dict(results.fields)
    for name, values in fields.items():
        if values.dtype.kind in "fc" and values.shape[: flag.ndim] == flag.shape:
            fields[name] = values.copy()
            fields[name][faulty] = math.nan
    return dataclasses.replace(results, fields=fields)
