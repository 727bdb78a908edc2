"""Scenarios for the array tasks on simulated arrays, scored apart from the product."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import firwin, lfilter

from qstream import Pipeline
from qstream.core.arrays import Array, Complexes, Floats
from qstream.tasks.array.beamform import Beamform
from qstream.tasks.array.beamform.report import pattern
from qstream.tasks.array.direction import Direction
from qstream.toolkit.task import Stream
from sensors.array import PUBLISHED_SOURCES, AntennaArray, Source

PUBLISHED_FILTER = {"type": "qlms", "mu": 1e-6}
ANGLES = [source.angle for source in PUBLISHED_SOURCES]


class Beam(NamedTuple):
    """A stage after some samples."""

    task: Beamform
    stream: Stream
    results: dict[str, Array]

    def pattern(self, angles: Sequence[float]) -> Floats:
        return pattern(self.task, self.stream, angles)

    def figures(self) -> dict[str, Any]:
        return {each.name: each.value for each in self.task.summary().figures(self.stream, None)}


def decibels(power: Any) -> Any:
    return 10 * np.log10(power)


def noise(random: np.random.Generator, *shape: int) -> Complexes:
    return np.asarray(random.standard_normal((*shape, 2)) @ [1, 1j] / 2**0.5)


def line(sensors: int, angles: Any) -> Complexes:
    """The steering vectors of a line of sensors half a wavelength apart."""
    return np.exp(-1j * np.pi * np.multiply.outer(np.sin(np.radians(angles)), np.arange(sensors)))


def beamform(fields: dict[str, Array], **options: Any) -> Beam:
    task = Beamform(**options)
    pipeline = Pipeline({"beam": task})
    results = pipeline.run(fields)["beam/stream"].fields
    return Beam(task, pipeline.stream("beam"), results)


def published(samples: int, runs: int) -> Floats:
    """In dB, the last errors over the source's power, then the gain towards each source."""
    figures = []
    for seed in range(runs):
        fields = AntennaArray(seed=seed).read(samples)._asdict()
        beam = beamform(fields, filter=PUBLISHED_FILTER, spacing=0.5)
        error = np.sum(beam.results["error"][-20:] ** 2) / 20 / PUBLISHED_SOURCES[0].power
        figures.append([error, *beam.pattern(ANGLES)])
    return np.asarray(decibels(np.mean(figures, axis=0)))


def sinr_loss(scale: float, dipoles: bool, runs: int) -> float:
    """The most that any run falls short of the best SINR after 500 samples, in dB."""
    losses = []
    for seed in range(runs):
        array = AntennaArray(dipoles=dipoles, seed=seed)
        x, d = array.read(500)
        task, stream, _ = beamform({"x": scale * x, "d": scale * d})
        weights = task.learned(stream).weights
        losses.append(array.sinr(array.truth["weights"]) / array.sinr(weights))
    return float(decibels(max(losses)))


def looking(scale: float, dipoles: bool, samples: int, runs: int) -> tuple[float, float]:
    """Looking 1° off: the worst gains in dB towards the wanted source and an interferer."""
    gains = []
    for seed in range(runs):
        x, _ = AntennaArray(dipoles=dipoles, seed=seed).read(samples)
        beam = beamform({"x": scale * x}, look=(-1) ** seed, spacing=0.5)
        gains.append(decibels(beam.pattern(ANGLES)))
    wanted, *others = np.transpose(gains)
    return float(max(wanted, key=abs)), float(np.max(others))


def output_sinr(output: Complexes, wanted: Complexes) -> float:
    """In dB: the part of an output that is a multiple of the wanted waveform, over the rest."""
    heard = wanted * (np.vdot(wanted, output) / np.vdot(wanted, wanted))
    return float(decibels(np.sum(np.abs(heard) ** 2) / np.sum(np.abs(output - heard) ** 2)))


def uncalibrated(
    sensors: int, snr_db: float, inr_db: float, seed: int, **options: Any
) -> tuple[float, float]:
    """With phase errors of 10° RMS: the dB of SINR gained on delay-and-sum, and `gain_db`."""
    random = np.random.default_rng(seed)
    phases = random.standard_normal(sensors)
    errors = np.exp(1j * np.radians(10) * (phases - phases.mean()) / phases.std())
    signals = noise(random, 8000, 2) * 10 ** (np.array([snr_db, inr_db]) / 20)
    x = (signals @ line(sensors, [0, 40]) + noise(random, 8000, sensors)) * errors
    beam = beamform({"x": x}, look=0, spacing=0.5, **options)
    delay = beam.task.span(beam.stream.layout)[1]
    wanted = signals[4000 - delay : 8000 - delay, 0]
    plain = output_sinr(x[4000:].mean(axis=1), signals[4000:, 0])
    return output_sinr(beam.results["output"][4000:], wanted) - plain, beam.figures()["gain_db"]


def following(snr_db: float, inr_db: float, seed: int) -> float:
    """A source moves from 0° to 20°, 1° in 1,000 snapshots, beside an interferer at −25°.

    Gives the dB short of the best beam's SINR, in the worst 2,000 snapshots after the first.
    """
    random, n = np.random.default_rng(seed), 20_000
    moving, fixed = line(8, np.arange(n) / 1000), line(8, -25)
    wanted, interferer = noise(random, 2, n) * 10 ** (np.array([[snr_db], [inr_db]]) / 20)
    x = moving * wanted[:, None] + np.outer(interferer, fixed) + noise(random, n, 8)
    stages = {
        "finder": {"task": "direction", "spacing": 0.5},
        "beam": {"task": "beamform", "spacing": 0.5, "look": "finder", "near": 0},
    }
    output = Pipeline(stages).run({"x": x}, dt=0.001)["beam/stream"].fields["output"]
    rest = 10 ** (inr_db / 10) * np.outer(fixed, fixed.conj()) + np.eye(8)
    weights = np.linalg.solve(rest, moving.T).T.conj()
    best = np.sum(weights * x, axis=1) / np.sum(weights * moving, axis=1)
    # Looking a little off turns the output's phase, so compare in blocks in which that is steady.
    blocks = np.arange(2000, n).reshape(-1, 2000)
    return max(output_sinr(best[k], wanted[k]) - output_sinr(output[k], wanted[k]) for k in blocks)


def two_sources(runs: int, dipoles: bool = False) -> tuple[int, float]:
    """At 0° and 10°, 10 dB, 8 sensors, 500 snapshots: the runs that count two, and their RMS
    error over the stochastic Cramér–Rao bound of plain sensors (Stoica and Nehorai)."""
    angles, snr, sensors, n = np.array([0.0, 10.0]), 10.0, 8, 500
    task, errors = Direction(spacing=0.5, every=n), []
    for seed in range(runs):
        sources = [Source(angles[0], snr), Source(angles[1], snr, gamma=0.7, eta=0.5)]
        x, _ = AntennaArray(sources, np.arange(sensors) / 2, dipoles=dipoles, seed=seed).read(n)
        (row,) = Pipeline({"finder": task}).run({"x": x})["finder/stream"].fields["directions"]
        found = row[np.isfinite(row)]
        if len(found) == 2:
            errors.append(np.sort(found) - angles)
    a = line(sensors, angles).T
    slopes = -1j * np.pi * np.outer(np.arange(sensors), np.cos(np.radians(angles))) * a
    beyond = slopes.conj().T @ (np.eye(sensors) - a @ np.linalg.pinv(a)) @ slopes
    heard = snr**2 * a.conj().T @ np.linalg.solve(snr * a @ a.conj().T + np.eye(sensors), a)
    bound = np.degrees(np.sqrt(np.linalg.inv(2 * n * (beyond * heard.T).real).diagonal().mean()))
    return len(errors), float(np.sqrt(np.mean(np.square(errors))) / bound)


def cancelled(scale: float, seed: int) -> float:
    """The dB taken off an interferer that reaches two antennas by several paths.

    In each it is 30 dB above the noise. The wanted signal is 10 dB above, in the main one alone.
    """
    interferer, wanted, *own = noise(np.random.default_rng(seed), 4, 20_000)
    paths = np.array([[0, 1, 0, 0.5j, 0, -0.3], [0, 0, 1, 0.3, -0.2j, 0]])
    paths *= np.sqrt(1000) / np.linalg.norm(paths, axis=1, keepdims=True)
    heard = [lfilter(path, 1, interferer) for path in paths]
    kept = np.sqrt(10) * wanted + own[0]
    x = np.column_stack([heard[0] + kept, heard[1] + own[1]])
    task, stream, results = beamform({"x": scale * x}, main=0)
    _, delay = task.span(stream.layout)
    left = results["output"][delay:] / scale - kept[:-delay]
    return float(decibels(1000 / np.mean(np.abs(left[2000:]) ** 2)))


KRAKEN = 0.35 * np.array([[np.cos(a), np.sin(a)] for a in np.radians(72 * np.arange(5))])
"""Five antennas on a circle, in wavelengths."""


def circle(angles: Any) -> Complexes:
    """The steering vectors of `KRAKEN`."""
    a = np.radians(angles)
    return np.asarray(np.exp(2j * np.pi * np.stack([-np.sin(a), np.cos(a)], -1) @ KRAKEN.T))


def apart(first: Any, second: Any) -> Any:
    return np.abs((first - second + 180) % 360 - 180)


def bearings(x: Complexes, **keys: Any) -> dict[str, Array]:
    """The rows of a direction stage on `KRAKEN`."""
    task = Direction(positions=KRAKEN.tolist(), **keys)
    return Pipeline({"finder": task}).run({"x": x})["finder/stream"].fields


def echo_errors(runs: int, phase_error: float = 0.0) -> Floats:
    """The first bearing's error in degrees: at 20 dB, with an echo of 0.7 from a random angle."""
    errors = []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        angles, echo = random.uniform(-180, 180, 2), 0.7 * np.exp(2j * np.pi * random.random())
        x = 10 * noise(random, 500, 1) * ([1, echo] @ circle(angles)) + noise(random, 500, 5)
        x *= np.exp(1j * np.radians(phase_error) * random.standard_normal(5))
        errors.append(apart(bearings(x, every=500)["directions"][0, 0], angles[0]))
    return np.array(errors)


def ghosts(runs: int, rows: int, offset: float = 0.0, band: float = 1.0) -> float:
    """The share of rows with any bearing, flagged or not, when there is only noise.

    It fills this share of the `band`. Each channel has a DC `offset` of this size, in any phase.
    """
    found = []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        x = noise(random, 100 * rows + 256, 5)
        x = lfilter(firwin(257, band), 1, x, axis=0) if band < 1 else x
        x = x[256:] + offset * np.exp(2j * np.pi * random.random(5))
        found.append(np.isfinite(bearings(x)["directions"][:, 0]))
    return float(np.mean(found))
