"""The frequency task's errors on simulated grids, and its speed."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from benchmarks.measure import best_seconds
from qstream.arrays import Floats
from qstream.frame import Frame
from qstream.stages.frequency import FrequencySettings
from qstream.stages.counters import TALLY
from sensors.grid import Grid, Jump, Ramp

RATES = (1000, 1600, 3200, 5760, 10_000, 50_000)
NOMINALS = (50, 60)
RING_UNBALANCE = (0.1, 0.02j, -0.05, -0.15j)


def estimate(voltage: Floats, rate: float) -> Frame:
    """The results of a stage with no settings."""
    settings = FrequencySettings()
    frame = Frame("grid", {"voltage": voltage}, seq=0, t=0.0, dt=1 / rate)
    task = settings.start(settings.layout(frame))
    result = task.run(frame, np.zeros(task.nodes, TALLY))
    assert result is not None
    return result


def errors(seconds: float, **options: Any) -> Floats:
    """The error in mHz of each row that is not flagged, at the time that the row states."""
    grid = Grid(**{"unbalance": 0.1, "snr_db": 60, "seed": 1} | options)
    result = estimate(grid.read(round(seconds * grid.rate)), grid.rate)
    trusted = result.fields["flag"] == 0
    assert trusted.mean() > 0.5, f"most rows are flagged with {options}"
    error = result.fields["frequency_hz"] - grid.frequency_at(result.times())
    return np.asarray(1e3 * np.abs(error[trusted]))


def _worst(runs: Iterable[Floats]) -> float:
    return max(float(run.max()) for run in runs)


def steady(rates: Sequence[float]) -> float:
    cases = itertools.product(rates, np.arange(45, 65.5, 0.5))
    return _worst(errors(2, rate=rate, frequency=hertz) for rate, hertz in cases)


def harmonic(rates: Sequence[float], size: float, offsets: Sequence[float] = (0,)) -> float:
    """Each of the orders 2 to 50 that the rate can carry, in turn."""
    cases = itertools.product(rates, np.add.outer(NOMINALS, offsets).flat, range(2, 51))
    return _worst(
        errors(0.8, rate=rate, frequency=hertz, harmonics={order: size})
        for rate, hertz, order in cases
        if 2 * order * hertz < rate
    )


def ramp(rates: Sequence[float]) -> float:
    """From 5 Hz on one side of nominal to 5 Hz on the other."""
    return _worst(
        errors(10, rate=rate, frequency=nominal - 5 * slope, events=[Ramp(0, 10, slope)])
        for rate, nominal, slope in itertools.product(rates, NOMINALS, (1, -1))
    )


def jump(rates: Sequence[float]) -> float:
    """At any point of the cycle, during the start as well as after it."""
    cases = itertools.product(rates, NOMINALS, np.arange(0.001, 0.35, 0.007), (10, -10))
    return _worst(
        errors(0.8, rate=rate, frequency=nominal, events=[Jump(start, degrees)])
        for rate, nominal, start, degrees in cases
    )


def noisy(unbalance: complex | Sequence[complex]) -> Floats:
    return errors(30, rate=3200, frequency=50.2, snr_db=40, unbalance=unbalance)


def samples_a_second(rate: float) -> float:
    voltage = Grid(rate=rate).read(500_000)
    return len(voltage) / best_seconds(lambda: estimate(voltage, rate), rounds=3)[0]


def main() -> None:
    print(f"Worst unflagged error in mHz, at 60 dB and 10% unbalance, {RATES[0]}-{RATES[-1]} Hz")
    for name, error, limit in [
        ("steady, 45-65 Hz", steady(RATES), 5),
        ("one harmonic of 1%", harmonic(RATES, 0.01), 5),
        ("one harmonic of 10%", harmonic(RATES, 0.1), 25),
        ("the same, 5 Hz off nominal", harmonic(RATES, 0.1, (-5, 5)), 25),
        ("ramp of 1 Hz/s", ramp(RATES), 10),
        ("phase jump of 10 degrees", jump(RATES), 25),
    ]:
        print(f"  {name:28}{error:6.2f}   limit {limit}")
    print("Error in mHz at 40 dB and 3200 Hz")
    for name, unbalance in [("one meter", RING_UNBALANCE[:1]), ("ring of four", RING_UNBALANCE)]:
        run = noisy(unbalance)
        print(f"  {name:28}{run.max():6.2f} worst, {np.sqrt(np.mean(run**2)):.2f} RMS")
    print("Millions of three-phase samples a second")
    for rate in (3200, 50_000):
        print(f"  {f'at {rate} Hz':28}{samples_a_second(rate) / 1e6:6.1f}")


if __name__ == "__main__":
    main()
