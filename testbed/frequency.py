"""The tests of IEC/IEEE 60255-118-1 and others on a simulated grid, scored against its truth."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qstream import Pipeline
from qstream.core.arrays import Array, Floats
from qstream.core.frame import Frame
from qstream.tasks.frequency import Frequency
from sensors.grid import Grid, Jump, Modulation, Ramp, Sag

NOMINALS = (50, 60)
RING_UNBALANCE = (0.1, 0.02j, -0.05, -0.15j)
_SETTLED = 1.0  # Seconds before which no test of the standard is scored.


class Errors(NamedTuple):
    """Of each row: its total vector error in %, and its errors in mHz and Hz/s."""

    tve: Floats
    fe: Floats
    rfe: Floats
    t: Floats
    flag: Array


def estimate(voltage: Floats, rate: float, **settings: Any) -> Frame:
    return Pipeline({"f": Frequency(**settings)}).run({"voltage": voltage}, dt=1 / rate)["f/stream"]


def errors(seconds: float, settings: dict[str, Any], **options: Any) -> Errors:
    """Those of every row, flagged or not, at the time that it states. NaN counts as infinite."""
    options = {"unbalance": 0.1, "snr_db": 60, "seed": 1} | options
    grid = Grid(**options)
    result = estimate(grid.read(round(seconds * grid.rate)), grid.rate, **settings)
    t, fields = result.times(), result.fields
    true = grid.phasors_at(t, settings.get("nominal_hz", 50))
    tve = np.abs(fields["magnitude"] * np.exp(1j * np.radians(fields["angle"])) / true - 1)
    rocof = (grid.frequency_at(t + 1e-4) - grid.frequency_at(t - 1e-4)) / 2e-4
    fe, rfe = fields["frequency_hz"] - grid.frequency_at(t), fields["rocof_hz_per_s"] - rocof
    each = 100 * tve.reshape(len(t), -1).max(axis=1), 1e3 * np.abs(fe), np.abs(rfe)
    tve, fe, rfe = (np.where(np.isnan(error), np.inf, error) for error in each)
    return Errors(tve, fe, rfe, t, fields["flag"])


class Standard:
    """The standard's tests, with a report each nominal cycle. Each gives its worst TVE, FE, RFE."""

    def __init__(self, rates: Sequence[float], **settings: Any) -> None:
        self._cases, self._settings = list(itertools.product(rates, NOMINALS)), settings

    def _run(self, seconds: float, rate: float, nominal: float, **options: Any) -> Errors:
        settings = self._settings | {"nominal_hz": nominal, "reports": nominal}
        return errors(_SETTLED + seconds, settings, rate=rate, **{"frequency": nominal} | options)

    @staticmethod
    def _worst(runs: Iterable[Errors]) -> Floats:
        return np.asarray(np.max([np.array(e[:3])[:, e.t > _SETTLED].max(axis=1) for e in runs], 0))

    def steady(self) -> Floats:
        return self._worst(
            self._run(1, rate, nominal, frequency=nominal + offset)
            for (rate, nominal), offset in itertools.product(self._cases, range(-5, 6))
        )

    def harmonic(self, size: float, offsets: Sequence[float] = (0,)) -> Floats:
        """Each of the orders 2 to 50 that the rate can carry, in turn."""
        cases = itertools.product(self._cases, offsets, range(2, 51))
        return self._worst(
            self._run(0.4, rate, nominal, frequency=nominal + offset, harmonics={order: size})
            for (rate, nominal), offset, order in cases
            if 2 * order * (nominal + offset) < rate
        )

    def out_of_band(self) -> Floats:
        """A tone of 10%, from 10 Hz to the second harmonic, and half the reporting rate away."""
        return self._worst(
            self._run(0.6, rate, nominal, frequency=nominal * off, tones={tone: 0.1})
            for (rate, nominal), off in itertools.product(self._cases, (0.95, 1, 1.05))
            for tone in range(10, 2 * nominal + 1, 5)
            if abs(tone - nominal) >= nominal / 2
        )

    def ramp(self) -> Floats:
        """At 1 Hz/s, from 5 Hz on one side of nominal to 5 Hz on the other."""
        return self._worst(
            self._run(10, rate, nominal, frequency=nominal - 6 * slope, events=[Ramp(0, 12, slope)])
            for (rate, nominal), slope in itertools.product(self._cases, (1, -1))
        )

    def modulation(self, hertz: float) -> Floats:
        """Of the amplitude by 10%, or of the phase by 0.1 rad, at up to `hertz`."""
        return self._worst(
            self._run(2, rate, nominal, events=[event])
            for (rate, nominal), share in itertools.product(self._cases, (0.25, 0.5, 1))
            for event in (Modulation(share * hertz, 0.1), Modulation(share * hertz, 0, 0.1))
        )

    def step(self, rfe: float) -> Floats:
        """After 10% or 10°, the cycles from the first error past its limit to the last."""
        longest = np.zeros(3)
        for (rate, nominal), sign in itertools.product(self._cases, (1, -1)):
            for kind in (lambda t: Sag(t, 9, 1 + sign / 10), lambda t: Jump(t, 10 * sign)):  # noqa: B023
                late: list[list[float]] = [[], [], []]
                for start in _SETTLED + 0.3 + np.arange(5) / (5 * nominal):
                    run = self._run(1, rate, nominal, events=[kind(start)])
                    for times, error, limit in zip(late, run, (1, 5, rfe), strict=False):
                        times += list(run.t[(error > limit) & (run.t > _SETTLED)] - start)
                longest = np.maximum(longest, [nominal * np.ptp(times or [0]) for times in late])
        return longest


def unflagged(seconds: float, **options: Any) -> Floats:
    """The errors in mHz of the rows that a stage with no settings does not flag."""
    run = errors(seconds, {}, **options)
    assert np.mean(run.flag == 0) > 0.5, f"most rows are flagged with {options}"
    return np.asarray(run.fe[run.flag == 0])


def jump(rates: Sequence[float]) -> float:
    """Of 10°, at any point of the cycle, during the start as well as after it."""
    cases = itertools.product(rates, NOMINALS, np.arange(0.001, 0.35, 0.007), (10, -10))
    return max(
        float(unflagged(0.8, rate=rate, frequency=nominal, events=[Jump(start, degrees)]).max())
        for rate, nominal, start, degrees in cases
    )


def noisy(unbalance: complex | Sequence[complex]) -> Floats:
    return unflagged(30, rate=3200, frequency=50.2, snr_db=40, unbalance=unbalance)
