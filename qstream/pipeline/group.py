"""One stage on one stream or ring: its order, its task, its alarms and its accounts."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qstream.arrays import Array, State
from qstream.errors import RefusalError
from qstream.frame import Frame
from qstream.pipeline.account import Account, Report
from qstream.pipeline.order import Order
from qstream.pipeline.ring import Ring
from qstream.settings import Limits, Section
from qstream.stages.alarms import Alarm
from qstream.stages.counters import DROP_REASONS, TALLY
from qstream.stages.task import BREAK, Layout, StageSettings, Task, read_field

log = logging.getLogger(__name__)

Snapshot: TypeAlias = dict[str, Any]
"""Plain values and live arrays: encode it before the group takes another frame."""

RING = "ring"
"""The group's name, and so its results', when a stage has a ring of separate streams."""
FRAMES_TO_RESHAPE = 3


class Key(NamedTuple):
    stage: str
    group: str


def identity(settings: Section) -> Any:
    """The settings that saved state depends on. Defaults are left out, so new keys change none."""
    free = {"streams", "alarms", "wait"}
    return settings.model_dump(mode="json", exclude_defaults=True, exclude=free)


class Group:
    """Everything that a checkpoint holds."""

    def __init__(self, key: Key, settings: StageSettings, limits: Limits) -> None:
        self.key, self.settings, self._limits = key, settings, limits
        self.streams = settings.ring or (key.group,)
        self.accounts = [Account() for _ in self.streams]
        self.alarms = {name: Alarm(alarm) for name, alarm in settings.alarms.items()}
        self.task: Task | None = None
        self.refusal: RefusalError | None = None
        """Why the last refused frame was refused."""
        self.unsaved = False
        self._results = f"{key.stage}/{key.group}"
        self._input = settings.inputs[0]
        self._orders = [Order() for _ in self.streams]
        self._ring = self._new_ring()
        self._open_books(len(self.streams))
        self._layout: Layout = ()
        self._rival: tuple[Layout, int] = ((), 0)
        self._gap = 0

    def _new_ring(self) -> Ring | None:
        if not self.settings.ring:
            return None
        return Ring(self.settings, self.accounts, self._limits.queue_bytes)

    def _open_books(self, nodes: int) -> None:
        self._tally: Array = np.zeros(nodes, TALLY)
        self._faulted = np.zeros(nodes, np.int64)
        """Samples that an exception kept the task from counting."""

    def take(self, member: int, frame: Frame, now: float, results: list[Frame]) -> None:
        """Process a frame of one of the group's streams, and add to `results`."""
        account, rows = self.accounts[member], len(frame)
        if frame.dt is None and self.settings.rate:
            frame = dataclasses.replace(frame, dt=1 / self.settings.rate)
        account.arrive(rows, rows * (frame.dt or 0.0), now)
        self.unsaved = True
        try:
            placed = self._orders[member].place(frame, read_field(frame, self._input), account, now)
            if placed is None:
                return
            ordered, gap = placed
            if self._ring is None:
                self._run(ordered, gap, (0,), now, results)
                return
            rows = len(ordered)
            self._ring.add(member, frame, ordered, gap, now)
        except RefusalError as refusal:
            self._refuse(refusal, rows, (member,))
        self._turn_ring(now, results)

    def tick(self, now: float, results: list[Frame], *, flush: bool = False) -> None:
        """Let time pass: a ring stops waiting, and alarms go stale."""
        self._turn_ring(now, results, flush)
        for name, alarm in self.alarms.items():
            self._announce(name, alarm.expire(now), results)

    def _turn_ring(self, now: float, results: list[Frame], flush: bool = False) -> None:
        for frame, gap, present in self._ring.release(now, flush=flush) if self._ring else ():
            self.unsaved = True
            self._run(frame, gap, present, now, results)

    def _run(
        self, frame: Frame, gap: int, present: Sequence[int], now: float, results: list[Frame]
    ) -> None:
        self._gap = min(self._gap + gap, BREAK)
        try:
            try:
                task = self._task_for(frame)
            except RefusalError as refusal:
                self._gap = min(self._gap + len(frame), BREAK)
                self._refuse(refusal, len(frame), present)
                return
            if len(present) < len(self.accounts):
                for member, account in enumerate(self.accounts):
                    account.passed_over += len(frame) * (member not in present)
            if self._gap:
                task.skip(self._gap)
                self._gap = 0
            result = task.run(frame, self._tally)
            if result is not None:
                result.stream, result.run = self._results, frame.run
                results.append(result)
                for name, alarm in self.alarms.items():
                    self._announce(name, alarm.update(result, now), results)
        except Exception:
            log.exception("stage %r failed on %r, which starts afresh", *self.key)
            self.reset()

    def _announce(self, name: str, events: Frame | None, results: list[Frame]) -> None:
        if events is not None:
            events.stream, events.is_event = f"{self._results}/alarms/{name}", True
            results.append(events)
            self.unsaved = True

    def _task_for(self, frame: Frame) -> Task:
        layout = self.settings.layout(frame)
        if self.task is not None:
            if layout == self._layout:
                self._rival = ((), 0)
                return self.task
            # One odd frame must not cost what was learned, nor a real change lock the stream out.
            self._rival = (layout, 1 + self._rival[1] * (layout == self._rival[0]))
            if self._rival[1] < FRAMES_TO_RESHAPE and self._gap < BREAK:
                raise RefusalError("shape", "its shape or rate differs from the frames before")
        task = self._start(layout)
        if self.task is not None:
            log.warning("stage %r starts afresh on %r, whose shape or rate changed", *self.key)
            self._count_reset()
        if task.nodes != len(self._tally):
            self.accounts[0].received -= int(self._counted()[0])
            self._open_books(task.nodes)
        self.task, self._layout, self._gap = task, layout, 0
        return task

    def _start(self, layout: Layout) -> Task:
        if (size := self.settings.state_bytes(layout)) > self._limits.filter_bytes:
            raise RefusalError("size", f"a filter of {size} bytes is over limits.filter_bytes")
        task = self.settings.start(layout)
        if self._ring is not None and task.nodes != len(self.streams):
            raise RefusalError("shape", f"these fields give {task.nodes} nodes, not one a stream")
        return task

    def _refuse(self, refusal: RefusalError, rows: int, members: Iterable[int]) -> None:
        self.refusal = refusal.with_traceback(None)
        for member in members:
            self.accounts[member].dropped[refusal.reason] += rows
        log.warning("stage %r refused a frame of %r: %s", *self.key, refusal)

    def reset(self) -> None:
        """Forget the task after an exception, and write off the samples that it did not count."""
        self.task = None
        self._count_reset()
        absences = [account.passed_over for account in self.accounts]
        self._tally["missing"] = np.maximum(self._tally["missing"], absences)
        for node, counted in enumerate(self._counted()):
            account = self.accounts[node if self._ring else 0]
            given = account.received + account.passed_over
            self._faulted[node] += given - account.queued - account.dropped.total() - counted

    def _count_reset(self) -> None:
        for account in self.accounts:
            account.events["reset"] += 1

    def _counted(self) -> Array:
        return sum((self._tally[name] for name in ("used", *DROP_REASONS)), self._faulted)

    def reports(self) -> Iterator[Report]:
        """The counts of each node, in order."""
        for node, (row, faulted) in enumerate(
            zip(self._tally.tolist(), self._faulted, strict=True)
        ):
            tally = dict(zip(TALLY.names or (), row, strict=True))
            member = node if self._ring else 0
            account = self.accounts[member]
            dropped = {reason: tally[reason] for reason in DROP_REASONS} | account.dropped
            dropped["missing"] -= account.passed_over  # The task saw those as NaN.
            dropped["error"] = int(faulted)
            yield Report(
                stage=self.key.stage,
                stream=self.streams[member],
                node=node if len(self._tally) > 1 else None,
                received=account.received,
                used=tally["used"],
                queued=account.queued,
                dropped={reason: count for reason, count in dropped.items() if count},
                lost=account.lost,
                passed_over=account.passed_over,
                events=dict(account.events, diverged=tally["resets"]),
                scored=tally["scored"],
                squared_error=tally["error"],
                squared_signal=tally["signal"],
                recent_mse=tally["recent_error"],
                recent_variance=tally["recent_signal"],
                last_seen=account.last_seen,
                silent_after=account.silent_after,
            )

    def is_silent(self, now: float) -> bool:
        return all(now - each.last_seen > each.silent_after for each in self.accounts)

    def is_idle(self, now: float) -> bool:
        """Whether it may leave memory. A slow sensor is not idle between its samples."""
        idle = self._limits.idle
        return all(now - each.last_seen > max(idle, 10 * each.interval) for each in self.accounts)

    def snapshot(self) -> Snapshot:
        alarms = self.settings.alarms
        return {
            "key": self.key,
            "settings": identity(self.settings),
            "accounts": [account.snapshot() for account in self.accounts],
            "tally": self._tally,
            "faulted": self._faulted,
            "orders": [order.snapshot() for order in self._orders],
            "ring": self._ring and self._ring.snapshot(),
            "gap": self._gap,
            "layout": self._layout,
            "rival": self._rival,
            "task": self.task and self.task.state,
            "alarms": {
                name: {"settings": identity(alarms[name]), "state": alarm.state}
                for name, alarm in self.alarms.items()
            },
        }

    def restore(self, saved: Snapshot, now: float | None) -> None:
        """Continue from a snapshot made under the same `identity`."""
        self.accounts = [Account.restore(account) for account in saved["accounts"]]
        self._open_books(len(saved["tally"]))
        _fill({"t": self._tally, "f": self._faulted}, {"t": saved["tally"], "f": saved["faulted"]})
        self._orders = [Order(**order) for order in saved["orders"]]
        self._ring = self._new_ring()
        if self._ring is not None:
            self._ring.restore(saved["ring"], now)
        self._gap, self._layout = saved["gap"], tuple(saved["layout"])
        self._rival = (tuple(saved["rival"][0]), saved["rival"][1])
        if saved["task"] is not None:
            self.task = self._start(self._layout)
            _fill(self.task.state, saved["task"])
            if self.task.nodes != len(self._tally):
                raise ValueError("its counts are for another number of nodes")
        for name, alarm in saved["alarms"].items():
            if name in self.alarms and alarm["settings"] == identity(self.settings.alarms[name]):
                _fill(self.alarms[name].state, alarm["state"])


def _fill(state: State, saved: State) -> None:
    for name, values in state.items():
        if (values.shape, values.dtype) != (saved[name].shape, saved[name].dtype):
            raise ValueError(f"its array {name!r} has another shape or type")
        values[...] = saved[name]
