"""A period's figures for each stream: stoppages, hours, availability and peaks."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

import numpy as np

from qstream.alarms.state import RAISED, UNKNOWN, AlarmName, Level
from qstream.archive.events import TaskEvent
from qstream.archive.rows import MINUTE, TEN_MINUTES, SummaryRows
from qstream.archive.schema import Schema, Value
from qstream.archive.spans import AlarmSpan, episodes
from qstream.cli.clock import TimeFormat
from qstream.cli.report.rose import Rose, rose_of
from qstream.core.arrays import Floats
from qstream.core.errors import InputError
from qstream.core.settings import compile_patterns
from qstream.daemon.store.archive import Archive, Parts, under
from qstream.engine.snapshot import Key

POINTS = 600
"""Across a graph."""
HOUR = 3600.0


class Period(NamedTuple):
    start: float
    stop: float
    zone: tzinfo
    clock: TimeFormat

    @property
    def seconds(self) -> float:
        return self.stop - self.start

    def write(self, t: float, digits: str = "seconds") -> str:
        """A time in ISO 8601, if it is a date."""
        if self.clock is not TimeFormat.DATES:
            return self.clock.write(t)
        return datetime.fromtimestamp(round(t, 3), self.zone).isoformat(timespec=digits)


class Extremes(NamedTuple):
    value: Value
    low: float
    mean: float
    high: float
    high_at: float


class AlarmFigures(NamedTuple):
    level: Level
    stoppages: list[AlarmSpan]
    """Whole, even if they reach beyond the period."""
    raised: Floats
    """Like the next, the start and end of each stretch within the period."""
    unknown: Floats

    @property
    def hours_raised(self) -> float:
        return float(np.diff(self.raised).sum() / HOUR)

    @property
    def hours_unknown(self) -> float:
        return float(np.diff(self.unknown).sum() / HOUR)


@dataclass
class StreamFigures:
    """A group of alarms has only those, under a stream with no name."""

    key: Key
    alarms: dict[str, AlarmFigures] = field(default_factory=dict)
    events: list[TaskEvent] = field(default_factory=list)
    available: float = 0.0
    gaps: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    extremes: list[Extremes] = field(default_factory=list)
    peak: Extremes | None = None
    rose: Rose | None = None
    drawn: tuple[Schema, SummaryRows] | None = None


def period_of(
    archives: Sequence[Archive], start: float, stop: float, zone: tzinfo, now: float = math.inf
) -> Period:
    """An end that is not given is the archives' own. The future is in no period."""
    firsts, lasts = zip(*(archive.extent() for archive in archives), strict=True)
    first = start if math.isfinite(start) else min(firsts)
    last = min(stop, max(now, *lasts)) if math.isfinite(stop) else max(lasts)
    if math.isinf(first) or math.isinf(last):
        raise InputError("the archive has no samples yet; a daemon writes them every 15 s")
    period = Period(first, last, zone, TimeFormat.starting_at(last))
    if period.seconds <= 0:
        ends = f"it would run from {period.write(first)} to {period.write(last)}"
        raise InputError(f"the period is empty: {ends}")
    return period


def of_streams(
    archives: Sequence[Archive], period: Period, detail: Mapping[Key, SummaryRows] = {}
) -> list[StreamFigures]:
    """`detail` has finer rows to draw, for streams that are short."""
    start, stop, found = period.start, period.stop, dict[Key, StreamFigures]()
    spans = defaultdict[Key, defaultdict[str, list[AlarmSpan]]](lambda: defaultdict(list))
    for span in (span for archive in archives for span in archive.spans(start, stop)):
        spans[Key(*span.name[:2])][span.name.alarm].append(span)
    for key, alarms in spans.items():
        found[key] = StreamFigures(key, {n: _alarm(alarms[n], period) for n in sorted(alarms)})

    fine = period.seconds < POINTS * TEN_MINUTES
    readers = [archive.rows(start, stop, fine=fine) for archive in archives]
    for key, parts in _together(readers):
        stream = found.setdefault(key, StreamFigures(key))
        events = (event for archive in archives for event in archive.events(key, start, stop))
        stream.events = sorted(events, key=lambda event: event.t)
        if parts := [(schema, rows) for schema, rows in parts if rows]:
            schema, _ = max(parts, key=lambda part: part[1].heads["t"].max())
            _add_rows(stream, schema, under(schema, parts), period, detail.get(key))
    return sorted(found.values(), key=lambda each: (bool(each.key.group), each.key))


def add_group_peaks(streams: list[StreamFigures], groups: Mapping[str, Sequence[str]]) -> None:
    """Give each stoppage of a group the peak of its members' stoppages within it.

    `groups` has each one's members, as the configuration names them.
    """
    alarms = {
        AlarmName(*s.key, name).topic: each for s in streams for name, each in s.alarms.items()
    }

    def patterns(group: str, within: frozenset[str]) -> Iterator[str]:
        for member in groups.get(group, ()):
            inner = member.removeprefix(AlarmName.of_group("").topic)
            if inner not in within:
                yield from patterns(inner, within | {inner}) if inner in groups else [member]

    for stream in (each for each in streams if not each.key.group):
        for name, group in stream.alarms.items():
            matches = compile_patterns(tuple(patterns(name, frozenset()))).fullmatch
            members = [each for topic, each in alarms.items() if matches(topic)]
            if len({(each.level.unit, each.level.side) for each in members}) == 1:
                stream.alarms[name] = group._replace(level=members[0].level._replace(side=None))
                _take_peaks(group.stoppages, members)


def _take_peaks(stoppages: list[AlarmSpan], members: list[AlarmFigures]) -> None:
    theirs = [span for each in members for span in each.stoppages]
    starts, stops = np.array([(each.start, each.stop) for each in theirs]).reshape(-1, 2).T
    for stoppage in stoppages:
        stoppage.level = members[0].level
        for k in np.flatnonzero((starts < stoppage.stop) & (stops > stoppage.start)):
            stoppage.reach(theirs[k].peak, theirs[k].peak, theirs[k].peak_unit)


def _together(readers: list[Iterator[tuple[Key, Parts]]]) -> Iterable[tuple[Key, Parts]]:
    if len(readers) == 1:  # Then only one stream is in memory at a time.
        return readers[0]
    parts = defaultdict[Key, Parts](list)
    for key, own in itertools.chain(*readers):
        parts[key] += own
    return parts.items()


def _alarm(spans: list[AlarmSpan], period: Period) -> AlarmFigures:
    known = [each for each in spans if each.state != UNKNOWN]
    raised = [each for each in known if each.state == RAISED]
    stoppages = [
        each
        for each in episodes(known)
        if each.state == RAISED
        and each.since < period.stop
        and (each.stop > period.start or each.since >= period.start)
    ]
    raised_times, known_times = (
        union(np.array([(each.start, each.stop) for each in of]), period) for of in (raised, known)
    )
    level = max(spans, key=lambda each: (bool(each.level.side), each.start)).level
    return AlarmFigures(level, stoppages, raised_times, _outside(known_times, period))


def union(stretches: Floats, period: Period, bridged: float = 0.0) -> Floats:
    """The parts of a period that any stretch covers, with gaps up to `bridged` seconds closed."""
    clipped = np.clip(stretches.reshape(-1, 2), period.start, period.stop)
    clipped = clipped[clipped[:, 0] < clipped[:, 1]]
    starts, stops = clipped[np.argsort(clipped[:, 0], kind="stable")].T
    stops = np.maximum.accumulate(stops)
    breaks = np.flatnonzero(starts[1:] > stops[:-1] + bridged)
    firsts, lasts = np.append(starts[:1], starts[breaks + 1]), np.append(stops[breaks], stops[-1:])
    return np.column_stack([firsts, lasts])


def _outside(stretches: Floats, period: Period) -> Floats:
    rest = np.concatenate([[period.start], stretches.ravel(), [period.stop]]).reshape(-1, 2)
    return rest[rest[:, 0] < rest[:, 1]]


def _add_rows(
    stream: StreamFigures,
    schema: Schema,
    rows: SummaryRows,
    period: Period,
    detail: SummaryRows | None,
) -> None:
    usable = rows.heads[rows.heads["covered"] > 0]
    ends = np.column_stack([usable["t"], usable["until"]])
    gaps = _outside(union(ends, period, MINUTE), period)
    stream.gaps = gaps[np.diff(gaps)[:, 0] > MINUTE]
    # A row may reach over an end of the period. Those read again after a crash count once.
    within, lengths = np.diff(ends.clip(period.start, period.stop))[:, 0], np.diff(ends)[:, 0]
    covered = float(usable["covered"] @ (within / np.maximum(lengths, 1e-9)))
    stream.available = min(covered, float(np.diff(union(ends, period, 1.0)).sum())) / period.seconds

    if not (rows := rows[rows.heads["t"] >= period.start]):
        return
    tens = rows.merged(TEN_MINUTES, schema.origins)
    extremes = {k: each for k in schema.reported if (each := _extremes(schema, tens, k))}
    stream.extremes = [each for each in extremes.values() if math.isnan(each.value.origin)]
    main = (extremes[k] for k in schema.main if k in extremes)
    stream.peak = max(main, key=lambda each: each.high, default=None)
    stream.rose = rose_of(schema, tens)
    stream.drawn = schema, detail or rows.merged(period.seconds / POINTS, schema.origins)


def _extremes(schema: Schema, rows: SummaryRows, k: int) -> Extremes | None:
    cells = rows.cells[:, k]
    if math.isinf(high := cells["high"][top := int(cells["high"].argmax())]):
        return None
    counts = cells["count"].astype(float)
    mean = float(counts @ cells["mean"] / counts.sum()) if counts.any() else math.nan
    at = float(rows.heads["t"][top]) + float(cells["high_at"][top])
    return Extremes(schema.values[k], float(cells["low"].min()), mean, float(high), at)


def as_json(streams: Iterable[StreamFigures], period: Period) -> str:
    return json.dumps([_entry(stream, period) for stream in streams], indent=2)


def _entry(stream: StreamFigures, period: Period) -> dict[str, Any]:
    def moment(t: float) -> str:
        return period.write(t, "milliseconds" if round(t, 3) % 1 else "seconds")

    def stoppage(span: AlarmSpan) -> dict[str, Any]:
        times = {"start": moment(span.since), "end": moment(span.stop), "seconds": span.seconds}
        return times | {"peak": _stored(span.peak)}

    def highest(peak: Extremes) -> dict[str, Any]:
        return {"value": _stored(peak.high), "time": moment(peak.high_at), "unit": peak.value.unit}

    return {
        "stage": stream.key.stage,
        "stream": stream.key.group,
        "available": stream.available if stream.key.group else None,
        "peak": stream.peak and highest(stream.peak),
        "alarms": {
            name: {
                "raised": len(alarm.stoppages),
                "hours_raised": alarm.hours_raised,
                "hours_unknown": alarm.hours_unknown,
                "stoppages": list(map(stoppage, alarm.stoppages)),
            }
            for name, alarm in stream.alarms.items()
        },
    }


def _stored(value: float) -> float | None:
    """With no more digits than the archive keeps."""
    return float(str(np.float32(value))) if math.isfinite(value) else None
