"""The beamform task's figures on simulated arrays, and its speed."""

from typing import Any

import numpy as np
from scipy.signal import lfilter

from benchmarks.measure import best_seconds
from qstream.arrays import Array, Floats
from qstream.frame import Frame
from qstream.stages.beamform import BeamformSettings
from qstream.stages.beamform.task import BeamformTask
from qstream.stages.counters import TALLY
from sensors.array import PUBLISHED_SOURCES, AntennaArray

PUBLISHED_FILTER = {"type": "qlms", "mu": 1e-6}
ANGLES = [source.angle for source in PUBLISHED_SOURCES]
RUNS = 100


def decibels(power: Any) -> Any:
    return 10 * np.log10(power)


def beamform(fields: dict[str, Array], **options: Any) -> tuple[BeamformTask, dict[str, Array]]:
    """A stage's task after these samples, and its results."""
    settings = BeamformSettings(**options)
    frame = Frame("array", fields, seq=0, t=0.0)
    task = settings.start(settings.layout(frame))
    return task, task.run(frame, np.zeros(1, TALLY)).fields


def published(samples: int, runs: int) -> Floats:
    """In dB, the last errors over the source's power, then the gain towards each source."""
    figures = []
    for seed in range(runs):
        fields = AntennaArray(seed=seed).read(samples)._asdict()
        task, results = beamform(fields, filter=PUBLISHED_FILTER, spacing=0.5)
        error = np.sum(results["error"][-20:] ** 2) / 20 / PUBLISHED_SOURCES[0].power
        figures.append([error, *task.pattern(ANGLES)])
    return np.asarray(decibels(np.mean(figures, axis=0)))


def sinr_loss(scale: float, dipoles: bool, runs: int) -> float:
    """The most that any run falls short of the best SINR after 500 samples, in dB."""
    losses = []
    for seed in range(runs):
        array = AntennaArray(dipoles=dipoles, seed=seed)
        x, d = array.read(500)
        task, _ = beamform({"x": scale * x, "d": scale * d})
        losses.append(array.sinr(array.truth["weights"]) / array.sinr(task.filter.weights))
    return float(decibels(max(losses)))


def looking(scale: float, dipoles: bool, samples: int, runs: int) -> tuple[float, float]:
    """Looking 1° off: the worst gains in dB towards the wanted source and an interferer."""
    gains = []
    for seed in range(runs):
        x, _ = AntennaArray(dipoles=dipoles, seed=seed).read(samples)
        task, _ = beamform({"x": scale * x}, look=(-1) ** seed, spacing=0.5)
        gains.append(decibels(task.pattern(ANGLES)))
    wanted, *others = np.transpose(gains)
    return float(max(wanted, key=abs)), float(np.max(others))


def cancelled(scale: float, seed: int) -> float:
    """The dB taken off an interferer that reaches two antennas by several paths.

    In each it is 30 dB above the noise. The wanted signal is 10 dB above, in the main one alone.
    """
    random = np.random.default_rng(seed)
    interferer, wanted, *noise = random.standard_normal((4, 40_000)).view(np.complex128) / 2**0.5
    paths = np.array([[0, 1, 0, 0.5j, 0, -0.3], [0, 0, 1, 0.3, -0.2j, 0]])
    paths *= np.sqrt(1000) / np.linalg.norm(paths, axis=1, keepdims=True)
    heard = [lfilter(path, 1, interferer) for path in paths]
    kept = np.sqrt(10) * wanted + noise[0]
    x = np.column_stack([heard[0] + kept, heard[1] + noise[1]])
    _, results = beamform({"x": scale * x}, main=0)
    _, delay = BeamformSettings(main=0).span
    left = results["output"][delay:] / scale - kept[:-delay]
    return float(decibels(1000 / np.mean(np.abs(left[2000:]) ** 2)))


def snapshots_a_second(dipoles: bool, **options: Any) -> float:
    fields = AntennaArray(dipoles=dipoles).read(100_000)._asdict()
    return 100_000 / best_seconds(lambda: beamform(fields, **options), rounds=3)[0]


def main() -> None:
    print(f"Published QLMS, mean of {RUNS} runs, dB: error, and gain at {ANGLES}")
    for samples in (1200, 5000, 10_000):
        print(f"  {samples:6} samples", *(f"{x:7.2f}" for x in published(samples, RUNS)))
    for scale in (1e-6, 1e6):
        print(f"Defaults at scale {scale:g}, worst of {RUNS} runs, dB")
        for name, dipoles in [("crossed dipoles", True), ("complex", False)]:
            loss = sinr_loss(scale, dipoles, RUNS)
            print(f"  {name}, reference, 500 samples: {loss:.2f} short of the best SINR")
            for samples in (500, 5000):
                wanted, others = looking(scale, dipoles, samples, RUNS)
                gains = f"wanted {wanted:.2f}, interferers {others:.1f}"
                print(f"  {name}, looking 1 degree off, {samples} samples: {gains}")
        print(f"  canceller: {min(cancelled(scale, seed) for seed in range(RUNS)):.1f} taken off")
    print("Millions of snapshots a second, ten sensors and a reference")
    for rule in ("rls", "nlms"):
        rates = (snapshots_a_second(dipoles, filter=rule) / 1e6 for dipoles in (True, False))
        print("  {}: crossed dipoles {:.2f}, complex {:.2f}".format(rule, *rates))


if __name__ == "__main__":
    main()
