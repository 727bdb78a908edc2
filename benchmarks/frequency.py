"""The frequency task in the tests of IEC/IEEE 60255-118-1, in noise and losses, and its speed."""

from typing import Any

import numpy as np

from benchmarks.measure import best_seconds
from sensors.grid import Grid, Ramp
from testbed.frequency import RING_UNBALANCE, Standard, estimate, jump, noisy

RATES = (1000, 5760)
SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "window 0.1": {"window": 0.1},
    "narrow": {"bandpass": "narrow"},
}


def with_losses(rate: int, burst: int) -> tuple[float, float, float]:
    """With 2% lost in bursts, at 50 dB and 6% THD: the worst unflagged errors in mHz and Hz/s, and
    the longest time by the rows from a step to 48 Hz to an unflagged one below 49.5."""
    worst = np.zeros(3)
    harmonics = {k: size for k, size in {3: 0.03, 5: 0.05, 7: 0.02}.items() if 100 * k < rate}
    for seed in range(20):
        step = Ramp(2, 1e-3, -2000)
        grid = Grid(rate=rate, harmonics=harmonics, snr_db=50, events=[step], seed=seed)
        voltage = grid.read(3 * rate)
        lost = np.random.default_rng(seed).random(len(voltage)) < 0.02
        voltage[np.repeat(lost, burst)[: len(voltage)]] = np.nan
        rows = estimate(voltage, rate)
        t, hertz, rocof = rows.times(), rows.fields["frequency_hz"], rows.fields["rocof_hz_per_s"]
        unflagged = rows.fields["flag"] == 0
        before = unflagged & (t > 0.5) & (t < 1.8)
        delay = t[unflagged & (hertz < 49.5)][0] - step.start
        found = 1e3 * np.abs(hertz[before] - 50).max(), np.nanmax(np.abs(rocof[before])), delay
        worst = np.maximum(worst, found)
    return worst[0], worst[1], worst[2]


def samples_a_second(rate: float) -> float:
    voltage = Grid(rate=rate).read(500_000)
    return len(voltage) / best_seconds(lambda: estimate(voltage, rate), rounds=9)[0]


def main() -> None:
    print(f"Worst TVE in %, FE in mHz and RFE in Hz/s, at {RATES} Hz; steps in cycles")
    print(f"{'':24}{'limits':20}", *(f"{name:26}" for name in SETTINGS))
    standards = [Standard(RATES, **settings) for settings in SETTINGS.values()]
    tests: list[tuple[str, Any, tuple[float, float, float]]] = [
        ("steady, 5 Hz off (M)", Standard.steady, (1, 5, 0.1)),
        ("harmonic of 1% (P)", lambda s: s.harmonic(0.01), (1, 5, 0.4)),
        ("harmonic of 10% (M)", lambda s: s.harmonic(0.1), (1, 25, np.inf)),
        ("the same, 5 Hz off", lambda s: s.harmonic(0.1, (-5, 5)), (1, 25, np.inf)),
        ("out of band (M)", Standard.out_of_band, (1.3, 10, np.inf)),
        ("ramp (M)", Standard.ramp, (1, 10, 0.2)),
        ("modulation to 2 Hz (P)", lambda s: s.modulation(2), (3, 60, 2.3)),
        ("modulation to 5 Hz (M)", lambda s: s.modulation(5), (3, 300, 14)),
        ("step (P)", lambda s: s.step(0.4), (2, 4.5, 6)),
        ("step (M)", lambda s: s.step(0.1), (7, 14, 14)),
    ]
    for name, test, limits in tests:
        cells = (
            "{:.2f}, {:.1f}, {:.2f} ".format(*worst) + ("pass" if all(worst <= limits) else "FAIL")
            for worst in map(test, standards)
        )
        print(f"{name:24}{limits!s:20}", *(f"{cell:26}" for cell in cells))
    print(f"Worst unflagged error around a jump of 10 degrees: {jump(RATES):.1f} mHz")
    for name, unbalance in [("one meter", RING_UNBALANCE[:1]), ("ring of four", RING_UNBALANCE)]:
        run = noisy(unbalance if len(unbalance) > 1 else unbalance[0])
        print(f"At 40 dB, {name}: {run.max():.2f} mHz worst, {np.sqrt(np.mean(run**2)):.2f} RMS")
    for rate, burst in ((400, 1), (1000, 4), (3200, 1), (3200, 16), (3200, 64)):
        found = "{:.1f} mHz, {:.2f} Hz/s; a step shows in {:.2f} s".format(
            *with_losses(rate, burst)
        )
        print(f"At {rate} Hz with 2% lost, {burst} at a time: {found}")
    for rate in (3200, 50_000):
        print(f"At {rate} Hz: {samples_a_second(rate) / 1e6:.1f} million samples a second")


if __name__ == "__main__":
    main()
