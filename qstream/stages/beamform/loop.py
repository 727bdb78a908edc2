"""The compiled loop. All three ways to say what is wanted come to a target and some channels.

With a reference, that is the target, and the output is the filter's estimate of it. Otherwise the
target is the main beam or channel, and the output is what the other channels can't explain.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qstream.arrays import Array, Complexes, Floats, Integers
from qstream.compiler import compiled, kernel
from qstream.filters.core import Core
from qstream.filters.delay import push
from qstream.filters.steps import adapt, clear, predict
from qstream.stages.counters import Flag, score
from qstream.stages.recent import next_row
from qstream.stages.task import LARGEST_SAMPLE

PROGRESS = np.dtype(
    [
        ("clean", np.int64),  # Samples since one was unusable.
        ("learned", np.int64),
        ("status", np.int64),  # The flag that the weights deserve.
        ("dither", np.uint64),
        ("target", np.float64),  # Recent powers.
        ("error", np.float64),
        ("input_level", np.float64, 2),  # The usual power, and the spikes in a row.
        ("reference_level", np.float64, 2),
    ]
)
NO_MAIN = -1

_MISSING, _SPIKE, _RESET = int(Flag.MISSING), int(Flag.SPIKE), int(Flag.RESET)
_WARMING_UP, _BAD_REFERENCE = int(Flag.WARMING_UP), int(Flag.BAD_REFERENCE)
_POWER_SAMPLES = 256
# Samples after the filter's first convergence: before it is trusted, and before a reference is not.
_SETTLING, _PATIENCE = 64, 500
# One wild sample would rule a least-squares fit for many times its memory.
_SPIKE_POWER, _LONGEST_SPIKE = 1e6, 3


class Wiring(NamedTuple):
    """How snapshots reach the filter. Lines are flat, newest first."""

    beams: Complexes
    """Sensors to the target and the channels; empty where the sensors are taken as they are."""
    main: int
    """The channel that is the target, or `NO_MAIN` for a reference."""
    loading: float
    min_coherence: float
    channels: Floats
    """The filter's regressor."""
    targets: Floats
    """The target's delay."""
    scratch: Floats
    progress: Array


@kernel
def combine(
    core: Core,
    wiring: Wiring,
    x: Floats,
    d: Floats,
    recent: Floats,
    tallies: Array,
    results: Floats,
    flags: Integers,
) -> None:
    """From x (n, sensors, parts) and d (n or 0, parts), fill in the output and error `results`."""
    progress, tally = wiring.progress[0], tallies[0]
    parts, line = x.shape[2], wiring.channels
    target = wiring.targets[-parts:]
    width = recent.shape[1] - parts
    reach = max(len(line) // width, len(wiring.targets) // parts)
    for n in range(len(x)):
        output, error = results[0, n], results[1, n]
        row = recent[next_row(recent)]
        flag = _screen(x[n], progress["input_level"])
        _split(x[n], wiring, row)
        if wiring.main == NO_MAIN:
            sent = len(d) > 0 and not _screen(d[n : n + 1], progress["reference_level"])
            for p in range(parts):
                row[p] = d[n, p] if sent else math.nan
        if flag:
            _fill(row, 0.0)
        push(wiring.targets, row[:parts])
        push(line, row[parts:])
        progress["clean"] = 0 if flag else progress["clean"] + 1

        # A reference of exactly zero is padding: learning it would null the wanted signal.
        wanted = _power(target)
        learning = progress["clean"] >= reach and wanted > 0
        if not learning or wiring.loading:
            predict(core, line, output)
        if learning and not _learn(core, wiring, target, output, error):
            clear(core)
            tally["resets"] += 1
            progress["learned"], progress["status"] = 0, _WARMING_UP
            _fill(output, 0.0)
            flag, learning = _RESET, False
        for p in range(parts):
            error[p] = target[p] - output[p]
            row[p] = target[p] if learning else math.nan
        if learning:
            score(tally, _power(error), wanted)  # A carrier is signal too, so no mean is removed.
            _judge(progress, wiring, len(line) // parts, _power(error), wanted)
        for p in range(parts):
            if flag & (_MISSING | _SPIKE):
                output[p] = 0.0  # NaN would spread through whatever filters the output next.
            elif wiring.main != NO_MAIN:
                output[p] = error[p]
            if not learning:
                error[p] = math.nan
        tally["missing"] += flag == _MISSING
        tally["spike"] += flag == _SPIKE
        tally["used"] += flag in (0, _RESET)
        flags[n] = flag or (_WARMING_UP if progress["clean"] < reach else progress["status"])


@compiled
def _screen(sample: Floats, level: Floats) -> int:
    """The flag of a sample (sensors, parts) that is missing or wild; else 0."""
    power = 0.0
    for m in range(sample.shape[0]):
        for p in range(sample.shape[1]):
            power += sample[m, p] * sample[m, p]
    if not power <= LARGEST_SAMPLE**2:
        return _MISSING
    if power > _SPIKE_POWER * level[0]:
        if level[0] > 0 and level[1] < _LONGEST_SPIKE:
            level[1] += 1
            return _SPIKE
        level[0] = power
    if power > 0:  # Silence says nothing of the scale.
        level[0] += (power - level[0]) / _POWER_SAMPLES
    level[1] = 0
    return 0


@compiled
def _split(snapshot: Floats, wiring: Wiring, row: Floats) -> None:
    """Write a snapshot as the target, then the channels. A reference's place is left free."""
    sensors, parts = snapshot.shape
    if len(wiring.beams) == 0:
        for m in range(sensors):
            place = 0 if m == wiring.main else m if 0 <= wiring.main < m else m + 1
            for p in range(parts):
                row[place * parts + p] = snapshot[m, p]
        return
    # A quaternion holds two dipoles, as the complex numbers in parts (0, 2) and (1, 3).
    dipoles = parts // 2
    for k in range(len(wiring.beams)):
        for p in range(dipoles):
            value = 0j
            for m in range(sensors):
                value += wiring.beams[k, m] * complex(snapshot[m, p], snapshot[m, p + dipoles])
            row[k * parts + p], row[k * parts + p + dipoles] = value.real, value.imag


@compiled
def _learn(core: Core, wiring: Wiring, target: Floats, output: Floats, spare: Floats) -> bool:
    """Update the filter. Without loading, that also gives the output."""
    x, y = wiring.channels, output
    if wiring.loading:
        # Noise in the regressor is diagonal loading, whatever the filter's rule.
        progress = wiring.progress[0]
        size = math.sqrt(wiring.loading * progress["target"] / len(target))
        for i in range(len(x)):
            progress["dither"] = progress["dither"] * _LCG_MULTIPLIER + _LCG_INCREMENT
            wiring.scratch[i] = x[i] + math.copysign(size, np.int64(progress["dither"]))
        x, y = wiring.scratch, spare
    return adapt(core, x, target, y, 1.0)


_LCG_MULTIPLIER, _LCG_INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)


@compiled
def _judge(progress: Any, wiring: Wiring, weights: int, error: float, target: float) -> None:
    """Follow the error, from when a least-squares fit has converged, and set the status."""
    progress["learned"] += 1
    judged = progress["learned"] - 2 * weights
    rate = 1 / min(max(judged, 1), _POWER_SAMPLES)
    progress["error"] += rate * (error - progress["error"])
    progress["target"] += rate * (target - progress["target"])
    unmatched = progress["error"] > (1 - wiring.min_coherence) * progress["target"]
    if wiring.main == NO_MAIN and unmatched:
        progress["status"] = _WARMING_UP if judged < _PATIENCE else _BAD_REFERENCE
    else:
        progress["status"] = _WARMING_UP if judged < _SETTLING else 0


@compiled
def _power(number: Floats) -> float:
    total = 0.0
    for p in range(len(number)):
        total += number[p] * number[p]
    return total


@compiled
def _fill(values: Floats, value: float) -> None:
    for i in range(len(values)):
        values[i] = value
