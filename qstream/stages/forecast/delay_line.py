"""Forecasts as published: a filter maps the last samples, just as they are, to a later one."""

import numpy as np

from qstream.arrays import Array, Floats, Integers, State
from qstream.compiler import compiled, kernel
from qstream.filters.core import LMS_RULE, Core
from qstream.filters.delay import push
from qstream.filters.steps import adapt, clear, predict
from qstream.stages.filter_choice import FilterChoice
from qstream.stages.forecast.predictor import RUNAWAY, Packing, Predictor
from qstream.stages.forecast.screen import RESET, UNUSABLE, components
from qstream.stages.recent import WINDOW, Recent, next_row

_TAPS, _MU = 16, 2.5e-4
"""The published values."""
_LAST, _WHOLE_FROM = range(2)
"""The places in `clocks`: of the newest sample, and from when the line holds no gap."""


class DelayLine(Predictor):
    """A filter on the last `taps` samples of one node."""

    def __init__(self, choice: FilterChoice, components: int, horizon: int) -> None:
        if choice.kind.rule == LMS_RULE:
            choice = choice.with_defaults(mu=_MU)
        self._taps, self._packing = choice.taps or _TAPS, Packing.of(choice, components)
        self._filter = choice.build(**self._packing.sizes(choice, self._taps))
        self._lines = np.zeros((horizon + 1, self._filter.inputs))
        """The regressor of each forecast that is not yet due, and last the present one."""
        self._due = np.zeros(horizon, np.int64)
        self._clocks = np.zeros(2, np.int64)
        self._scratch = np.zeros((2, self._packing.width))
        self._recent = Recent(1 + components, extra=horizon + self._taps - 1)

    @staticmethod
    def state_bytes(choice: FilterChoice, components: int, horizon: int) -> int:
        taps, packing = choice.taps or _TAPS, Packing.of(choice, components)
        floats = (horizon + 1) * taps * packing.width + (WINDOW + horizon + taps) * (1 + components)
        return 8 * floats + choice.state_bytes(**packing.sizes(choice, taps))

    @property
    def state(self) -> State:
        return {
            **self._filter.state,
            "lines": self._lines,
            "due": self._due,
            "clocks": self._clocks,
        }

    def predict(self, series: Floats, flags: Integers, notes: Array, forecasts: Floats) -> None:
        own = self._lines, self._due, self._clocks, self._scratch, self._recent.rows
        _forecast(self._filter.core, self._packing.offset, *own, series, flags, notes, forecasts)

    def wiener_msd(self) -> float:
        recent, taps = self._recent.ordered(), self._taps
        clock, x = recent[:, 0], self._packing.pack(recent[:, 1:])
        _, issued, due = np.intersect1d(clock + len(self._due), clock, True, return_indices=True)
        whole = (issued >= taps - 1) & (
            clock[issued] - clock.take(issued - taps + 1, mode="clip") == taps - 1
        )
        return self._filter.wiener_msd(x[issued[whole, None] - np.arange(taps)], x[due[whole]])


@kernel
def _forecast(
    core: Core,
    offset: int,
    lines: Floats,
    due: Integers,
    clocks: Integers,
    scratch: Floats,
    recent: Floats,
    series: Floats,
    flags: Integers,
    notes: Array,
    forecasts: Floats,
) -> None:
    horizon = len(due)
    line, sample, output = lines[horizon], scratch[0], scratch[1]
    for row in range(len(series)):
        if flags[row] & UNUSABLE:
            continue
        clock, kept = notes[row]["clock"], recent[next_row(recent)]
        kept[0] = clock
        for c in components(series[row]):
            sample[offset + c] = kept[1 + c] = series[row, c]

        slot = clock % horizon
        sound = not flags[row] & RESET
        if due[slot] == clock:
            sound &= adapt(core, lines[slot], sample, output, 1.0)
        _extend(line, sample, clocks, clock)
        predict(core, line, output)
        if not (sound and _energy(output) <= RUNAWAY * _energy(line)):
            clear(core)
            flags[row] |= RESET
        for c in components(forecasts[row]):
            forecasts[row, c] = (sample if flags[row] & RESET else output)[offset + c]
        for i in range(len(line)):
            lines[slot, i] = line[i]
        due[slot] = clock + horizon if clock >= clocks[_WHOLE_FROM] else 0


@compiled
def _extend(line: Floats, sample: Floats, clocks: Integers, clock: int) -> None:
    """Push the sample. It also stands in for a gap, and nothing is learned until that has left."""
    taps = len(line) // len(sample)
    elapsed = clock - clocks[_LAST] if clocks[_LAST] else 1
    if elapsed > 1:
        clocks[_WHOLE_FROM] = clock + taps - 1
    clocks[_LAST] = clock
    for _ in range(min(elapsed, taps)):
        push(line, sample)


@compiled
def _energy(values: Floats) -> float:
    total = 0.0
    for value in values:
        total += value * value
    return total
