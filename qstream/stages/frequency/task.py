"""The state of the `frequency` task, and what it reports."""

import math
from collections.abc import Iterator

import numpy as np

from qstream.arrays import Array, Floats, State
from qstream.frame import Frame
from qstream.stages.counters import Flag
from qstream.stages.frequency import bandpass
from qstream.stages.frequency.median import Median
from qstream.stages.frequency.meter import METER
from qstream.stages.frequency.ring import (
    CLOCK,
    DELAY,
    FLAG,
    FREQUENCY,
    METER_FIELDS,
    ROCOF,
    SAMPLE,
    track,
)
from qstream.stages.frequency.sequences import MAGNITUDES, ONE_PHASE_FIELDS, THREE_PHASE_FIELDS
from qstream.stages.recent import WINDOW as WIENER_SAMPLES
from qstream.stages.task import BREAK, Gauge, Task

_FIRST_GUESS_HZ = bandpass.CENTRE_HZ
_UNBALANCE = THREE_PHASE_FIELDS.index("unbalance")
_METER_GAUGES = {"unbalance_ratio": "unbalance", "reversed_phase": "reversed_phase"}


class FrequencyTask(Task):
    """One meter, or a ring of them. `signs` is (meters, phases), and −1 where one is inverted."""

    def __init__(self, field: str, signs: Floats, dt: float, window: float) -> None:
        self.nodes, phases = signs.shape
        self._field, self._signs, self._dt = field, signs, dt
        self._hop = bandpass.samples_per_hop(dt)
        self._span = round(window / (self._hop * dt))
        self._taps = bandpass.design(dt)
        self._raw, self._filtered = (
            np.full((*signs.shape, 2 * length), np.nan) for length in self.line_lengths(dt, window)
        )
        self._meters = np.zeros(self.nodes, METER)
        self._meters["flag"], self._meters["error"] = Flag.WARMING_UP, np.nan
        self._clock = np.zeros(1, CLOCK)
        self._clock["hertz"] = _FIRST_GUESS_HZ
        self._clock["h"] = 2 * math.cos(2 * math.pi * _FIRST_GUESS_HZ * self._hop * dt)

        self._names = THREE_PHASE_FIELDS if phases == 3 else ONE_PHASE_FIELDS
        self._width = METER_FIELDS + len(self._names) * self.nodes
        self._latest: Floats | None = None  # The last trusted row.
        self._frequency = Median()
        self._unbalances = [Median() for _ in signs] if phases == 3 else []
        self._msd = math.nan

    @staticmethod
    def line_lengths(dt: float, window: float) -> tuple[int, int]:
        """The raw samples, and the filtered hops, that each phase keeps."""
        samples = max(window / dt, WIENER_SAMPLES)
        return bandpass.length(dt), math.ceil(samples / bandpass.samples_per_hop(dt)) + 2

    @property
    def state(self) -> State:
        lines = {"raw": self._raw, "filtered": self._filtered}
        return lines | {"meters": self._meters, "clock": self._clock}

    def run(self, frame: Frame, tally: Array) -> Frame | None:
        voltage = frame.fields[self._field].reshape(-1, *self._signs.shape)
        rows = np.empty((int(len(voltage) * self._dt * bandpass.HIGHEST_HZ) + 2, self._width))
        count = track(
            voltage,
            self._signs,
            self._taps,
            self._raw,
            self._filtered,
            self._meters,
            self._clock,
            self._hop,
            self._dt,
            self._span,
            tally,
            rows,
        )
        if not count:
            return None
        rows = rows[:count]
        columns = rows.T.copy()
        per_meter = columns[METER_FIELDS:]
        if self.nodes > 1:
            per_meter = per_meter.reshape(-1, self.nodes, count).transpose(0, 2, 1).copy()
        fields = {"frequency_hz": columns[FREQUENCY], "rocof_hz_per_s": columns[ROCOF]}
        fields.update(zip(self._names, per_meter, strict=True))
        fields["flag"] = flags = columns[FLAG].astype(np.int64)
        self._note(rows[flags == 0] if any(flags.tolist()) else rows)
        t = frame.times()[columns[SAMPLE].astype(np.intp)] - columns[DELAY]
        return Frame("", fields, int(self._clock["cycles"][0]) - count, t)

    def skip(self, positions: int) -> None:
        self._raw.fill(np.nan)
        self._filtered.fill(np.nan)
        meters, clock = self._meters, self._clock
        meters["clean"] = meters["span"] = clock["samples"] = 0
        meters["error"] = np.nan
        if positions < BREAK:
            meters["flag"] = Flag.MISSING
            clock["cycles"] += int(positions * self._dt * clock["hertz"][0])
        else:  # A new run may have a new scale.
            meters["flag"], meters["usual"] = Flag.WARMING_UP, 0.0

    def gauges(self) -> Iterator[Gauge]:
        if self._latest is None or not np.isin(self._meters["flag"], (0, Flag.TRANSIENT)).any():
            return
        yield Gauge("frequency_hertz", float(self._latest[FREQUENCY]))
        yield Gauge("rocof_hertz_per_second", float(self._latest[ROCOF]))
        if math.isfinite(self._msd):
            yield Gauge("msd", self._msd, reference="wiener")
        for node in range(self.nodes):
            latest = self._latest_at(node)
            for name, field in _METER_GAUGES.items():
                if field in latest:
                    yield Gauge(name, latest[field], node if self.nodes > 1 else None)

    def survey(self) -> None:
        clock = self._clock[0]
        newest = -(clock["samples"] // self._hop) % (self._filtered.shape[2] // 2)
        hops = math.ceil(WIENER_SAMPLES / self._hop) + 2
        v = self._filtered[self._meters["span"] > 0, :, newest : newest + hops]
        x, d = v[..., 1:-1], v[..., :-2] + v[..., 2:]
        x, d = x[np.isfinite(x + d)], d[np.isfinite(x + d)]
        self._msd = float((clock["h"] - x @ d / (x @ x)) ** 2) if x @ x > 0 else math.nan

    def summary(self) -> dict[str, float | str]:
        if self._latest is None or self.nodes == 1:
            return self.site_summary(0)
        sites = [self.site_summary(node) for node in range(self.nodes)]
        found: dict[str, float | str] = {"frequency_hz": self._frequency.value}
        if unbalances := [float(site["unbalance"]) for site in sites if "unbalance" in site]:
            found["unbalance"] = max(unbalances)
        if findings := [str(site["finding"]) for site in sites if "finding" in site]:
            found["finding"] = "; ".join(findings)
        return found

    def site_summary(self, node: int) -> dict[str, float | str]:
        """Medians of the frequency and unbalance, then the latest magnitudes and wiring."""
        if self._latest is None:
            return self._why_no_estimate()
        found: dict[str, float | str] = {"frequency_hz": self._frequency.value}
        if self._unbalances and math.isfinite(unbalance := self._unbalances[node].value):
            found["unbalance"] = unbalance
        latest = self._latest_at(node)
        found |= {name: latest[name] for name in MAGNITUDES if name in latest}
        if order := latest.get("phase_order"):
            found["phase_order"] = "abc" if order > 0 else "acb"
        if number := int(latest.get("reversed_phase", 0)):
            found["finding"] = self._rewire(node, number - 1)
        return found

    def _rewire(self, node: int, backwards: int) -> str:
        """What to invert, given the phase that looks backwards after those already inverted."""
        right = self._signs[node] * np.where(np.arange(3) == backwards, -1, 1)
        odd = np.flatnonzero(right * right.sum() < 0)
        phase = "abc"[odd[0] if len(odd) else backwards]
        name = f"{node}:{phase}" if self.nodes > 1 else phase
        if len(odd):
            return f'phase {name} is wired backwards: set invert = "{name}"'
        return f"phase {name} is wired correctly: take 'invert' away"

    def _why_no_estimate(self) -> dict[str, float | str]:
        if self._meters["level_only"].all():
            return {
                "refusal": f"{self._field!r} stays far to one side of zero, like RMS readings or "
                "the parts of phasors: frequency needs the waveform"
            }
        if (self._meters["flag"] == Flag.NO_SIGNAL).all():
            band = f"{bandpass.LOWEST_HZ:g} and {bandpass.HIGHEST_HZ:g} Hz"
            return {"finding": f"no voltage between {band}; is {1 / self._dt:.6g} Hz the rate?"}
        return {"finding": "no estimate yet: it takes 0.1 s of steady waveform without a gap"}

    def _note(self, trusted: Floats) -> None:
        if len(trusted):
            self._latest = trusted[-1].copy()
            self._frequency.add(trusted[:, FREQUENCY].tolist())
            for column, median in enumerate(
                self._unbalances, METER_FIELDS + _UNBALANCE * self.nodes
            ):
                median.add(trusted[:, column].tolist())

    def _latest_at(self, node: int) -> dict[str, float]:
        """The fields that a meter had in the last trusted row."""
        assert self._latest is not None
        values = self._latest[METER_FIELDS + node :: self.nodes].tolist()
        return {n: v for n, v in zip(self._names, values, strict=True) if not math.isnan(v)}
