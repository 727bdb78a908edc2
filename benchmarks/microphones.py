"""Bearings and beams on six microphones in simulated rooms, beside pyroomacoustics' NormMUSIC.

python -m benchmarks.microphones
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyroomacoustics

from benchmarks.measure import Row, beside_peer, best_seconds, show
from qstream import Pipeline
from qstream.core.arrays import Floats
from testbed.beamform import apart, decibels, output_sinr
from testbed.rooms import RATE, RING, Room, in_the_open, voice

ROOMS, SECONDS, FRAME, LATENCY = 60, 2, 512, 256
DIRECT_LAGS = range(64, 77)
"""Samples in which sound goes the 1.5 m to the first microphone, and a few on either side."""
ARRAY = {"positions": RING.tolist(), "rate": RATE}
NORM_MUSIC = pyroomacoustics.doa.NormMUSIC(RING.T, RATE, FRAME, num_src=1)


def scene(seed: int) -> tuple[float, Floats, Floats]:
    """A talker's angle and voice, and what is heard 26 dB above the noise, in a room that rings
    for 0.2, 0.4 or 0.7 s."""
    random = np.random.default_rng(seed)
    angle, sound = random.uniform(-180, 180), voice(random, SECONDS)
    x = Room(random, [0.2, 0.4, 0.7][seed % 3]).hear(sound, angle)
    return angle, sound, x + 0.05 * random.standard_normal(x.shape)


def stage(task: str, **keys: Any) -> Pipeline:
    return Pipeline({"a": {"task": task} | ARRAY | keys})


def last_bearing(finder: Pipeline, x: Floats) -> float:
    return float(finder.run({"x": x})["a/stream"].fields["directions"][-1, 0])


def norm_music(x: Floats) -> float:
    spectra = pyroomacoustics.transform.stft.analysis(
        x, FRAME, FRAME // 2, pyroomacoustics.hann(FRAME)
    )
    NORM_MUSIC.locate_sources(spectra.transpose(2, 1, 0))
    return float(np.degrees(NORM_MUSIC.azimuth_recon[0]) - 90)


def beam(x: Floats, look: float, **keys: Any) -> Floats:
    return stage("beamform", look=look, **keys).run({"x": x})["a/stream"].fields["output"][LATENCY:]


def bearings(scenes: list[tuple[float, Floats, Floats]], samples: int) -> Iterator[Row]:
    """Both are told that there is one source, and give one bearing for the same samples."""
    finder = partial(stage, "direction", sources=1, every=samples)
    errors = [
        [apart(last_bearing(finder(), x[-samples:]), angle), apart(norm_music(x[-samples:]), angle)]
        for angle, _, x in scenes
    ]
    (ours, theirs), (worst, their_worst) = np.mean(errors, axis=0), np.max(errors, axis=0)
    work = f"A bearing from {samples / RATE:g} s"
    measured = f"{ours:.2f}° (at worst {worst:.1f}°); NormMUSIC {theirs:.2f}° ({their_worst:.1f}°)"
    yield Row(f"{work}: mean error", measured)
    x = scenes[0][2][-samples:]
    ours, theirs = best_seconds(partial(last_bearing, finder(), x), partial(norm_music, x))
    yield beside_peer(work, 1e3 * ours, "NormMUSIC", 1e3 * theirs, "ms")


def beams(scenes: list[tuple[float, Floats, Floats]]) -> Iterator[Row]:
    """Losses are on delay-and-sum."""
    fixed, losses, sinrs = {"type": "rls", "frozen": True}, [], []
    for seed, (angle, sound, x) in enumerate(scenes):
        outputs = np.array([beam(x, angle, filter=fixed), beam(x, angle)])
        direct = np.column_stack([np.roll(sound[:-LATENCY], lag) for lag in DIRECT_LAGS])
        parts = direct @ np.linalg.lstsq(direct, outputs.T)[0]
        losses.append([-np.diff(decibels(each))[0] for each in (parts.var(0), outputs.var(1))])
        random = np.random.default_rng(seed)
        noise = np.convolve(random.standard_normal(len(sound)), np.ones(4) / 2, "same")
        heard = in_the_open(sound, angle) + in_the_open(noise, angle + random.uniform(60, 300))
        heard += 0.01 * random.standard_normal(heard.shape)
        both = beam(heard, angle), beam(heard, angle, filter=fixed)
        sinrs.append([output_sinr(output, sound[:-LATENCY]) for output in both])
    for part, loss in zip(("direct", "with echoes"), np.transpose(losses), strict=True):
        measured = f"{np.median(loss):.2f} dB, and at worst {loss.max():.2f}"
        yield Row(f"A lone talker's loss: {part}", measured)
    (median, plain), (worst, _) = np.median(sinrs, axis=0), np.min(sinrs, axis=0)
    measured = f"{median:.1f} dB, and at worst {worst:.1f}; delay-and-sum {plain:.1f}"
    yield Row("SINR beside an equal noise, in the open", measured)


def rows() -> Iterator[Row]:
    scenes = [scene(seed) for seed in range(ROOMS)]
    for samples in (SECONDS * RATE, RATE // 2):
        yield from bearings(scenes, samples)
    yield from beams(scenes)


if __name__ == "__main__":
    show(rows())
