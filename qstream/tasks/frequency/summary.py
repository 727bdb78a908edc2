"""What a replay says of a grid: its usual values, its extremes, its events and its wiring."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from qstream.tasks.frequency.event_log import EventLog, VoltageEvent, unpublished_frame
from qstream.tasks.frequency.sequences import SEQUENCE_FIELDS
from qstream.toolkit import Array, Figure, Flag, Floats, Frame, Span, Stream, Summary

_LISTED = 20
_LONGEST_ROW = 1.0  # Seconds. More lies across a gap.
_YEAR = 365 * 86400
_CYCLES_BEFORE, _CYCLES_AFTER = 3, 6
_GRIDS = (16.7, 25, 400)
_KEPT = 4096
_DEAD = 0.1  # As a share of the live level.


class RowSeries:
    """The median and the extremes of one quantity, and its last value, in bounded memory.

    The median is exact up to 4,096 values. After that it rests on at least 2,048, spread evenly.
    """

    def __init__(self) -> None:
        self.low = self.high = self.last = math.nan
        self._count, self._stride, self._kept = 0, 1, np.empty(0)

    def add(self, values: Floats) -> None:
        known = values[~np.isnan(values)]
        if len(known):
            self.low = min(float(known.min()), self.low)
            self.high = max(float(known.max()), self.high)
            self.last = float(known[-1])
        self._kept = np.append(self._kept, known[-self._count % self._stride :: self._stride])
        self._count += len(known)
        while len(self._kept) > _KEPT:
            self._kept, self._stride = self._kept[::2], 2 * self._stride

    @property
    def median(self) -> float:
        return float(np.median(self._kept)) if self._count else math.nan


class FrequencySummary(Summary):
    shows_error = False

    def __init__(self, task: Any) -> None:
        self._task, self.events = task, EventLog()
        self._frequency, self._coarse = RowSeries(), RowSeries()
        self._meters: defaultdict[int, defaultdict[str, RowSeries]]
        self._meters = defaultdict(lambda: defaultdict(RowSeries))
        self._first_row, self._last_row, self._seconds = math.inf, math.nan, 0.0
        self._disturbed: Any = 0.0  # Seconds at each meter.
        self._rises: defaultdict[tuple[int, str], list[tuple[float, float]]] = defaultdict(list)
        """For each node and phase: the time and size of each RMS value that doubled the last."""

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        self.events.add(events)
        if not len(results):
            return
        fields, t = results.fields, results.times()
        self._first_row = min(self._first_row, t[0])
        self._frequency.add(fields["steady_hz"])
        self._coarse.add(fields["coarse_hz"])
        in_event = fields["in_event"].reshape(len(t), -1) > 0
        flagged = fields["flag"] & (Flag.TRANSIENT | Flag.NO_SIGNAL) != 0
        steps = np.nan_to_num(np.diff(t, prepend=self._last_row)).clip(0, _LONGEST_ROW)
        self._last_row, self._seconds = t[-1], self._seconds + steps.sum()
        self._disturbed += steps @ (in_event | flagged[:, None])

        def at(node: int, name: str) -> Array:
            return fields[name].reshape(len(t), in_event.shape[1], -1)[:, node]

        three_phases = fields["rms"].shape[-1] == 3
        for node in range(in_event.shape[1]):
            series, unflagged = self._meters[node], fields["flag"] == 0
            for name in ("lowest_rms", "highest_rms", *["unbalance"] * three_phases):
                series[f"any_{name}"].add(at(node, name).ravel())
            for phase, rms in zip("abc", at(node, "rms").T, strict=False):
                series[f"rms_{phase}"].add(rms)
                _add_rises(self._rises[node, phase], t - steps, rms)
            for name in ("thd", *(SEQUENCE_FIELDS if three_phases else ["magnitude"])):
                series[name].add(np.fmax.reduce(at(node, name)[unflagged], axis=1))

    def figures(self, stream: Stream, node: int | None) -> Iterator[Figure]:
        nodes = range(stream.layout.nodes) if node is None else [node]
        events = self.events.at_end(stream.state, node)
        # A change of rate starts the state again.
        if abs(began := float(min(stream.state.clock[0]["began"], self._first_row))) > _YEAR:
            yield Figure("time", _write_time(began), "s")
        yield from self._frequency_figures()
        yield from self._voltage_figures(list(nodes))
        disturbed = np.broadcast_to(self._disturbed, stream.layout.nodes)[nodes].max()
        yield Figure("disturbed", float(disturbed / (self._seconds or math.nan)), ".1%")
        worst = max(events, key=lambda event: event.severity, default=None)
        yield Figure("worst_event", worst and str(worst), "s")
        yield from self._event_figures(events, named=len(nodes) > 1)
        if math.isnan(self._frequency.last) and stream.state.meters["level_only"].all():
            cause = "stays far to one side of zero, like RMS readings or the parts of phasors"
            yield Figure("refusal", f"{self._task.input!r} {cause}: frequency needs the waveform")
        elif finding := self.finding(stream, node):
            yield Figure("finding", finding, text=finding)

    def last_events(self, stream: Stream) -> Frame | None:
        return unpublished_frame(stream.state)

    def spans(self, stream: Stream) -> Iterator[Span]:
        """Only the worst event of each kind has a note, so that no notes collide."""
        events = self.events.at_end(stream.state)
        worst = {event.kind: event for event in sorted(events, key=lambda each: each.severity)}
        for event in events:
            note = str(event) if event is worst[event.kind] else ""
            yield Span(event.kind, event.start, event.start + event.duration, note)

    def focus(self, stream: Stream) -> Span | None:
        """A few cycles where the worst event began, or else where the record did."""
        clock, events = stream.state.clock[0], self.events.at_end(stream.state)
        before, after = _CYCLES_BEFORE / clock["rms_hertz"], _CYCLES_AFTER / clock["rms_hertz"]
        if not events:
            return Span("No event: the first cycles", clock["began"], clock["began"] + after)
        worst = max(events, key=lambda event: event.severity)
        # A trip follows its fault, whose start tells more.
        first = next(each for each in events if each.start + each.duration >= worst.start)
        title = f"The start of the {first.kind}{f' before the {worst.kind}' * (first != worst)}"
        return Span(title, first.start - before, first.start + after)

    def _frequency_figures(self) -> Iterator[Figure]:
        series = self._frequency
        yield Figure("frequency_hz", series.median, ".4f")
        yield Figure("min_hz", series.low, ".3f")
        yield Figure("max_hz", series.high, ".3f")

    def _voltage_figures(self, nodes: list[int]) -> Iterator[Figure]:
        meters = [self._meters[node] for node in nodes]
        low = float(np.fmin.reduce([meter["any_lowest_rms"].low for meter in meters]))
        high = float(np.fmax.reduce([meter["any_highest_rms"].high for meter in meters]))
        extent = f"one-cycle RMS from {_volts(low)} to {_volts(high)}" if low >= 0 else ""
        yield Figure("min_rms", low, text=extent)
        yield Figure("max_rms", high)
        for name, label in (("unbalance", "unbalance"), ("thd", "THD of the worst phase")):
            median = float(np.fmax.reduce([meter[name].median for meter in meters]))
            highest = float(np.fmax.reduce([meter[f"any_{name}"].high for meter in meters]))
            parts = [f"{median:.2%} (median when undisturbed)"] * (median >= 0)
            parts += [f"{highest:.2%} at most"] * (highest >= 0)
            if parts:
                yield Figure(name, median, text=f"{label} {', '.join(parts)}")
            if highest >= 0:
                yield Figure(f"max_{name}", highest)
        if len(meters) == 1:
            last = {name: meters[0][name].last for name in (*SEQUENCE_FIELDS[:3], "magnitude")}
            last = {name: volts for name, volts in last.items() if volts >= 0}
            parts = [f"{name.replace('_', ' ')} {_volts(volts)}" for name, volts in last.items()]
            yield from (Figure(name, volts) for name, volts in list(last.items())[1:])
            if abs(order := meters[0]["phase_order"].last) > 0:
                yield Figure("phase_order", word := "abc" if order > 0 else "acb")
                parts.append(f"phase order {word}")
            if last:
                text = f"when last undisturbed: {', '.join(parts)}"
                yield Figure(*next(iter(last.items())), text=text)

    def _event_figures(self, events: list[VoltageEvent], named: bool) -> Iterator[Figure]:
        unlisted = self.events.unlisted
        lines = [_describe(event, named) for event in events[:_LISTED]]
        if more := len(events[_LISTED:]) + unlisted:
            lines.append(f"and {more:,} more events")
        entries = [
            {key: value for key, value in event._asdict().items() if named or key != "node"}
            for event in events
        ]
        yield Figure("events", entries, text="\n".join(lines))
        if unlisted:
            yield Figure("unlisted_events", unlisted)

    def finding(self, stream: Stream, node: int | None = None) -> str:
        """What is wrong with the wiring or the settings, if anything is."""
        band, coarse = self._task.band, self._coarse
        if not math.isnan(self._frequency.last):
            nodes = range(stream.layout.nodes) if node is None else [node]
            checks = self._wiring, self._dead_phases, self._level
            findings = (check(stream, each) for each in nodes for check in checks)
            return "; ".join(filter(None, findings))
        rate = f"if {1 / stream.layout.dt:.6g} Hz is the sampling rate"
        if (hertz := coarse.median) > 0:
            grid = next((grid for grid in _GRIDS if abs(hertz / grid - 1) < 0.05), round(hertz, 1))
            low, high = f"{coarse.low:.3g}", f"{coarse.high:.3g}"
            found = f"{low} to {high}" if coarse.high > 1.03 * coarse.low else f"{hertz:.3g}"
            return f"found {found} Hz, outside {band}: add --set nominal_hz={grid:g}, {rate}"
        if (stream.state.meters["flag"] == Flag.NO_SIGNAL).all():
            volts = np.fmax.reduce(
                [meter["any_highest_rms"].high for meter in self._meters.values()]
            )
            found = f"up to {_volts(volts)} RMS, but no steady sinusoid" if volts else "no voltage"
            return f"no frequency from {band}, {rate}: found {found}"
        seconds = band.seconds + 0.052 / band.scale
        return f"no estimate: it takes {seconds:.2g} s of steady waveform without a gap"

    def _dead_phases(self, stream: Stream, node: int) -> str:
        """The phases that have no samples, or that were dead from the start and so had no event."""
        rms = {phase: self._meters[node][f"rms_{phase}"] for phase in "abc"[: stream.layout.phases]}
        live = _DEAD * np.fmax.reduce([each.last for each in rms.values()] + [self._usual(node)])
        found, began = defaultdict(list), stream.state.clock[0]["began"]
        for phase, each in rms.items():
            rises = self._rises[node, phase]
            if math.isnan(each.high):
                found["has no usable samples"].append(phase)
            elif rises and rises[0][1] < live and not self._task.nominal:
                t = next((t for t, volts in rises if volts >= live), None)
                when = "throughout" if t is None else f"until {t - began:.1f} s"
                found[f"is dead {when} (for events, set 'nominal')"].append(phase)
        said = []
        for what, names in found.items():
            subjects = ["the line"] if len(names) == len(rms) else [f"phase {n}" for n in names]
            said += [f"{subject} {what}" for subject in subjects]
        return "; ".join(said)

    def _usual(self, node: int) -> float:
        return float(np.fmax.reduce([self._meters[node][f"rms_{p}"].median for p in "abc"]))

    def _level(self, stream: Stream, node: int) -> str:
        """Why the events may mislead, given the level that they go by."""
        if nominal := self._task.nominal:
            if abs(self._usual(node) * math.sqrt(3) / nominal - 1) < 0.1:
                return "'nominal' looks like a line voltage, and these are phases: divide it by √3"
        elif self._usual(node) > 0 and not stream.state.levels[node]["reference"].any():
            return "the wave is noisy or faint, like a dead line's hum; for events, set 'nominal'"
        elif any(e.open and e.kind == "swell" for e in self.events.at_end(stream.state, node)):
            return "a swell lasts to the end; if the record began within a sag, set 'nominal'"
        return ""

    def _wiring(self, stream: Stream, node: int) -> str:
        """What to invert, given the phase that looks backwards after those already inverted."""
        signs, series = self._task.signs(stream.layout)[node], self._meters[node]
        prefix = f"{node}:" if stream.layout.nodes > 1 else ""
        if len(signs) == 2:  # Line voltages 60° apart, not 120°, have an unbalance of a half.
            if not abs(series["unbalance"].median - 0.5) < 0.05:
                return ""
            advice = f"add --set invert={prefix}b" if signs.prod() > 0 else "take 'invert' away"
            return f"the line voltages look like ab and cb, not ab and bc: if so, {advice}"
        if not (number := series["reversed_phase"].last) > 0:
            return ""
        right = signs * np.where(np.arange(3) == number - 1, -1, 1)
        odd = np.flatnonzero(right * right.sum() < 0)
        name = prefix + "abc"[odd[0] if len(odd) else int(number) - 1]
        if len(odd):
            return f"phase {name} is wired backwards: add --set invert={name}"
        return f"phase {name} is wired correctly: take 'invert' away"


def _add_rises(rises: list[tuple[float, float]], t: Floats, rms: Floats) -> None:
    while len(higher := np.flatnonzero(rms > (2 * rises[-1][1] if rises else -1))):
        rises.append((float(t[higher[0]]), float(rms[higher[0]])))


def _describe(event: VoltageEvent, named: bool) -> str:
    place = f" at node {event.node}" * named
    length = f"for {event.duration:.3f} s" + ", still open at the end" * event.open
    what = f"{event.kind} of {event.phases}{place} to {event.residual:.1%}"
    return f"{_write_time(event.start)}  {what} {length}{event.origin}"


def _write_time(t: float) -> str:
    if not _YEAR < abs(t) < 1000 * _YEAR:
        return f"{t:.3f} s"
    return datetime.fromtimestamp(t, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _volts(volts: float) -> str:
    return f"{volts / 1e3:.4g} kV" if volts >= 1e3 else f"{volts:.4g} V"
