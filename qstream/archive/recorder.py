"""Sums up what a router makes, in memory, until the archive takes it."""

import itertools
import logging
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from qstream.alarms.state import RAISED, AlarmName, AlarmState
from qstream.archive.events import TaskEvent, events_in
from qstream.archive.rows import SummaryRows
from qstream.archive.schema import Extraction, Schema, number_of
from qstream.archive.spans import AlarmSpan, AlarmTimeline, Changes
from qstream.archive.traces import LONG, Newest, Traces
from qstream.core.batch import Batch
from qstream.core.frame import Frame
from qstream.engine.results import Results
from qstream.engine.router import Router
from qstream.engine.snapshot import Key
from qstream.toolkit.task import Layout, Task

log = logging.getLogger(__name__)

_MOST_WAITING_BYTES = 2**27


@dataclass(slots=True)
class Entry:
    """What one write adds to the archive."""

    series: dict[int, tuple[Key, Newest]] = field(default_factory=dict)
    """Those that have rows in it."""
    rows: defaultdict[Schema, list[SummaryRows]] = field(default_factory=lambda: defaultdict(list))
    spans: list[AlarmSpan] = field(default_factory=list)
    events: list[TaskEvent] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        others = len(self.series) + len(self.spans) + len(self.events)
        return sum(rows.nbytes for parts in self.rows.values() for rows in parts) + 500 * others

    def parts(self, most_bytes: float) -> Iterator["Entry"]:
        """The same in smaller entries, in order of time."""
        rows = {schema: SummaryRows.joined(of) for schema, of in self.rows.items()}
        if not rows or (count := math.ceil(self.nbytes / most_bytes)) <= 1:
            yield self
            return
        times = np.concatenate([each.heads["t"] for each in rows.values()])
        edges = -math.inf, *np.quantile(times, np.arange(1, count) / count), math.inf
        for start, stop in itertools.pairwise(edges):
            part = Entry(self.series)
            for schema, of in rows.items():
                if own := of[(start <= of.heads["t"]) & (of.heads["t"] < stop)]:
                    part.rows[schema].append(own)
            part.spans = [each for each in self.spans if start <= each.stop < stop]
            part.events = [each for each in self.events if start <= each.t < stop]
            yield part


@dataclass(slots=True)
class Recorded:
    """One stage on one stream. All but `alarms` come with its first results."""

    key: Key
    alarms: dict[str, AlarmTimeline] = field(default_factory=dict)
    extraction: Extraction | None = None
    traces: Traces | None = None
    slot: int = 0
    series: int = 0

    def newest(self) -> Newest | None:
        return None if self.traces is None else self.traces.newest(self.slot)

    def detail(self, most: int = LONG) -> SummaryRows | None:
        return None if self.traces is None else self.traces.detail(self.slot, most)


class Recorder:
    def __init__(self) -> None:
        self.streams: dict[str, Recorded] = {}
        """By the name of their results."""
        self.waiting_bytes = 0
        self._entry, self._changes = Entry(), Changes()
        self._series: dict[int, Recorded] = {}
        self._extractions: dict[tuple[str, Layout], tuple[Task, Extraction]] = {}
        self._traces: dict[int, Traces] = {}
        self._groups: dict[AlarmName, AlarmTimeline] = {}
        self.has_news = False
        """Whether an alarm has changed, or there was an event, since the last `take`."""

    def record(self, router: Router, results: Results) -> None:
        """Take what a router has just made. A fault costs only the record."""
        try:
            states = self._states_by_batch(results) if results.events else {}
            for _, state in states.get(-1, ()):
                self._note(state)
            for number, batch in enumerate(results.batches):
                self._record_rows(router, batch, states.get(number, []))
            for event in results.events:
                if not event.alarm:
                    self.record_events(event.key, event.frame)
        except Exception:
            log.exception("the archive can't keep some results")

    def record_events(self, key: Key, events: Frame) -> None:
        self._entry.events += events_in(key, events)
        self.has_news = True

    def record_group(self, state: AlarmState) -> None:
        """Take the present state of a group of alarms, which goes by the machine's clock."""
        now = time.time()
        state = state._replace(t=now, repeat=False)
        timeline = self._groups.get(state.name) or AlarmTimeline(state, self._changes)
        self._groups[state.name], self.has_news = timeline, True
        timeline.note(state)

    def hold_errors(self, name: str, mse: float, msd: float) -> None:
        """Give a stream's next rows these values, in dB."""
        if (stream := self.streams.get(name)) and stream.traces is not None:
            stream.traces.hold_errors(stream.slot, [mse, msd])

    def take(self, *, rows: bool = True) -> Entry:
        """What has been recorded since the last call. Without `rows`, open rows stay open."""
        if rows:
            for traces in self._traces.values():
                self._keep(traces, traces.close())
            for timeline in self._groups.values():
                timeline.cover([(time.time(), time.time())])
        entry, self._entry, self.waiting_bytes, self.has_news = self._entry, Entry(), 0, False
        entry.spans = [replace(span) for span in self._changes.values()]
        self._changes.clear()
        return entry

    def close_row(self, stream: Recorded) -> None:
        """End a stream's open row, which brings its alarms' spans up to its last results."""
        if stream.traces is not None:
            self._keep(stream.traces, stream.traces.close([stream.slot]))

    def keep_only(self, names: Collection[str]) -> None:
        """Free the memory of all other streams."""
        for name in self.streams.keys() - names:
            self._release(self.streams.pop(name))
        used = {stream.extraction for stream in self.streams.values()}
        self._extractions = {key: e for key, e in self._extractions.items() if e[1] in used}
        self._traces = {number: each for number, each in self._traces.items() if len(each)}

    @staticmethod
    def _states_by_batch(results: Results) -> dict[int, list[tuple[int, AlarmState]]]:
        """Alarms' states, each beside the first row that comes under it. Batch −1 is before all."""
        places: dict[AlarmName, tuple[int, int]] = {}
        found = defaultdict(list)
        for event in results.events:
            for state in event.states:
                place = places.get(state.name, (-1, 0))
                if event.cause:
                    batch = results.batches[event.cause[0]]
                    first, count = batch.segments[["first", "count"]][event.cause[1]].item()
                    row = first + int(batch.t[first : first + count].searchsorted(state.t))
                    place = places[state.name] = max(place, (event.cause[0], row))
                found[place[0]].append((place[1], state))
        return {number: sorted(of, key=lambda each: each[0]) for number, of in found.items()}

    def _record_rows(
        self, router: Router, results: Batch, states: list[tuple[int, AlarmState]]
    ) -> None:
        stage = results.streams[0].partition("/")[0]
        extraction = self._extraction(stage, router.tasks[stage], results.layout)
        known = map(self.streams.get, results.streams)
        slots = [each.slot if each and each.extraction is extraction else -1 for each in known]
        if -1 in slots:
            slots = [self._slot(name, extraction) for name in results.streams]
        traces, changes = self._traces[extraction.schema.number], iter(states)
        for closed in traces.write(results, extraction, np.array(slots), [r for r, _ in states]):
            if closed is None:
                self._note(next(changes)[1])
            else:
                self._keep(traces, closed)

    def _extraction(self, stage: str, task: Task, layout: Layout) -> Extraction:
        before, extraction = self._extractions.get((stage, layout), (None, None))
        if extraction is None or before is not task:
            if extraction is None or before != task:  # Each partition has tasks of its own.
                extraction = Extraction(task, layout)
            self._extractions[stage, layout] = task, extraction
        return extraction

    def _stream(self, name: str) -> Recorded:
        if name not in self.streams:
            self.streams[name] = Recorded(Key(*name.split("/", 1)))
        return self.streams[name]

    def _slot(self, name: str, extraction: Extraction) -> int:
        stream, number = self._stream(name), extraction.schema.number
        if number not in self._traces:
            self._traces[number] = Traces(extraction.schema)
        if stream.traces is not (traces := self._traces[number]):
            self._release(stream)
            stream.series = number_of(*stream.key, number)
            stream.traces, stream.slot = traces, traces.add(stream.series)
            self._series[stream.series] = stream
        stream.extraction = extraction
        return stream.slot

    def _release(self, stream: Recorded) -> None:
        if stream.traces is not None:
            self.close_row(stream)
            stream.traces.remove(stream.slot)
            del self._series[stream.series]

    def _note(self, state: AlarmState) -> None:
        stage, name, alarm = state.name
        stream = self._stream(f"{stage}/{name}")
        timeline = stream.alarms.get(alarm)
        if not (timeline and state.repeat):
            self.has_news = True
            self.close_row(stream)  # So that no row lies under two states.
        if timeline:
            timeline.note(state)
        else:
            stream.alarms[alarm] = AlarmTimeline(state, self._changes)

    def _keep(self, traces: Traces, rows: SummaryRows) -> None:
        """Take rows that have been closed."""
        for series, own in rows.by_series():
            stream = self._series[series]
            self._entry.series[series] = stream.key, traces.newest(stream.slot)
            _extend_spans(stream, own)
        if self.waiting_bytes > _MOST_WAITING_BYTES:
            log.error("the archive can't keep up, and lacks %d rows", len(rows))
        elif rows:
            self._entry.rows[traces.schema].append(rows)
            self.waiting_bytes += rows.nbytes


def _extend_spans(stream: Recorded, rows: SummaryRows) -> None:
    assert stream.extraction
    for name, timeline in stream.alarms.items():
        timeline.cover(zip(rows.heads["t"].tolist(), rows.heads["until"].tolist(), strict=True))
        if timeline.span.state == RAISED and (watched := stream.extraction.watched.get(name)):
            cells, unit = rows.cells[:, watched], stream.extraction.schema.values[watched[0]].unit
            timeline.span.reach(float(cells["low"].min()), float(cells["high"].max()), unit)
