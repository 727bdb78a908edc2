"""The compiled loop. All three ways to say what is wanted come to a target and some channels.

With a reference, that is the target, and the output is the filter's estimate of it. Otherwise the
target is the main beam or channel, and the output is what the other channels can't explain.
"""

import math
from typing import Any

import numpy as np

from qstream.tasks.array.beamform.blocks import AFTER, LONGEST_DT, learn_in_blocks
from qstream.tasks.array.beamform.follow import follow
from qstream.tasks.array.beamform.solver import is_due, solve
from qstream.tasks.array.beamform.state import NO_MAIN, Beam, BeamConstants
from qstream.tasks.array.snapshots import (
    HELD,
    MISSING,
    POWER_SAMPLES,
    SPIKE,
    accumulate,
    count_drop,
    despike,
    power,
)
from qstream.toolkit import (
    Complexes,
    Flag,
    Floats,
    Segment,
    adapt,
    clear,
    compiled,
    predict,
    push,
    recent,
    score,
    take_holds,
)

LOADING = 33.0
"""The simulated leak over the expected one, in power. It holds the loss of SNR to about 0.15 dB."""
_WHITE = 0.1
"""A white part beside it, in amplitude, keeps the weights small in bands that are silent."""

_RESET, _WARMING_UP, _BAD_REFERENCE = int(Flag.RESET), int(Flag.WARMING_UP), int(Flag.BAD_REFERENCE)
# Samples after the filter's first convergence: before it is trusted, and before a reference is not.
_SETTLING, _PATIENCE = 64, 500
_LCG_MULTIPLIER, _LCG_INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)


@compiled
def run_solver(constants: BeamConstants, state: Beam, segment: Segment) -> None:
    """A narrowband look direction, whose weights are solved for now and then."""
    (x, _, side), (outputs, _, _) = segment.inputs, segment.outputs
    progress, counters, combiner = state.progress[0], segment.counters[0], state.combiner
    parts, forgetting = outputs.shape[1], constants.forgetting or 0.0
    held, means, schedule = state.held, state.means, state.schedule[0]
    for n in range(len(x)):
        snapshot = x[n]
        due = side.shape[1] > 0 and follow(constants.following, state.aim[0], side[n], state.beams)
        energy = power(snapshot)
        flag = despike(energy, progress["input_level"])
        wanted = left = 0.0
        for p in range(parts):
            output = target = 0.0
            for i in range(len(snapshot) if energy else 0):  # Padding has no DC offset.
                value = snapshot[i] - means[1, i]
                output += combiner[p, i] * value
                target += combiner[parts + p, i] * value
            outputs[n, p] = 0.0 if flag else output
            wanted, left = wanted + target * target, left + output * output
        if wanted > 0 and not flag:
            score(counters, left, wanted)
            _judge(progress, constants, len(state.beams) - 1, left, wanted)
            if forgetting:
                accumulate(state.covariance, held, schedule["pending"] % HELD, snapshot)
                for i in range(len(snapshot)):
                    means[0, i] += snapshot[i]
                due |= is_due(schedule, left, progress["error"])
        if due:
            solve(forgetting, constants, state)
        _mark(state, segment, n, flag, progress["status"])


@compiled
def run_filter(constants: BeamConstants, state: Beam, segment: Segment) -> None:
    """Any beam whose filter learns by its own rule."""
    (x, d, side), (outputs, errors, _) = segment.inputs, segment.outputs
    progress, counters, beams = state.progress[0], segment.counters[0], state.beams
    rule, main, line, targets = constants.filter, constants.main, state.channels, state.targets
    parts = outputs.shape[1]
    target, error = targets[len(targets) - parts :], constants.scratch[2, :parts]
    width, weights = state.recent.shape[1] - parts, len(line) // parts
    reach = max(len(line) // width, len(targets) // parts)
    is_fast = len(state.block) > 0 and 0 < segment.dt <= LONGEST_DT
    if segment.gap:
        for values in (line, targets, state.outputs):
            values.fill(0.0)
        progress["clean"] = 0
        recent.skip(state.recent, segment.gap)

    for n in range(len(x)):
        snapshot, output, row = x[n], outputs[n], state.recent[recent.next_row(state.recent)]
        if side.shape[1]:
            follow(constants.following, state.aim[0], side[n], beams)
        flag = despike(power(snapshot), progress["input_level"])
        if len(beams):
            _form_beams(snapshot, beams, row)
        else:
            _reorder(snapshot, main, parts, row)
        if main == NO_MAIN:
            sent = not despike(power(d[n]), progress["reference_level"])
            for p in range(parts):
                row[p] = d[n, p] if sent else math.nan
        if flag:
            row.fill(0.0)
        push(targets, row[:parts])
        push(line, row[parts:])
        progress["clean"] = 0 if flag else progress["clean"] + 1

        # A reference of exactly zero is padding: learning it would null the wanted signal.
        wanted = power(target)
        learning = progress["clean"] >= reach and wanted > 0
        in_blocks = is_fast and progress["learned"] >= AFTER
        if not learning or len(beams) or in_blocks:
            predict(rule, state.filter, 0, line, output)
        if learning and not (
            learn_in_blocks(constants, state, row)
            if in_blocks
            else _learn(constants, state, target, output)
        ):
            clear(rule, state.filter, 0)
            counters["resets"] += 1
            progress["learned"], progress["status"] = 0, _WARMING_UP
            output.fill(0.0)
            flag, learning = _RESET, False
        for p in range(parts):
            error[p] = target[p] - output[p]
            row[p] = target[p] if learning else math.nan
            if flag & (MISSING | SPIKE):
                output[p] = 0.0  # NaN would spread through whatever filters the output next.
            elif main != NO_MAIN:
                output[p] = error[p]
            elif learning:
                errors[n, p] = error[p]
        if learning:
            left = power(error)
            score(counters, left, wanted)  # A carrier is signal too, so no mean is removed.
            _judge(progress, constants, weights, left, wanted)
        status = progress["status"] if progress["clean"] >= reach else _WARMING_UP
        _mark(state, segment, n, flag, status)
    counters["held"] += take_holds(rule, state.filter, 0)


@compiled
def _mark(state: Beam, segment: Segment, n: int, flag: int, status: int) -> None:
    """Write a row's flag and any look direction, and count a snapshot that was dropped."""
    looks, look = segment.outputs[2], state.aim[0]["look"]
    if looks.shape[1]:
        looks[n, 0] = look
        status = _WARMING_UP if math.isnan(look) else status
    segment.flag[n, 0] = flag or status
    count_drop(segment.counters[0], flag)


@compiled
def _reorder(snapshot: Floats, main: int, parts: int, row: Floats) -> None:
    """Write a snapshot as the target, then the channels. A reference's place is left free."""
    first = main * parts
    for i in range(len(snapshot)):
        place = i + parts if main == NO_MAIN or i < first else i - first if i < first + parts else i
        row[place] = snapshot[i]


@compiled
def _form_beams(snapshot: Floats, beams: Complexes, row: Floats) -> None:
    """Write the main beam, then the blocked channels."""
    count, sensors = beams.shape
    parts = 1 if len(snapshot) == sensors else 2 if len(snapshot) == 2 * sensors else 4
    dipoles = parts // 2
    for k in range(count):
        for p in range(max(dipoles, 1)):
            value = 0j
            for m in range(sensors):
                at = m * parts + p
                value += beams[k, m] * complex(snapshot[at], snapshot[at + dipoles])
            row[k * parts + p + dipoles] = value.imag
            row[k * parts + p] = value.real  # Last, since real samples have no other part.


@compiled
def _learn(constants: BeamConstants, state: Beam, target: Floats, estimate: Floats) -> bool:
    """Update the filter. That gives the estimate, unless a look direction has it already.

    Then the filter learns on channels to which the output is added with random signs, as if their
    errors were large and ever changing. For any rule, that is diagonal loading in the wanted
    signal's own spectrum.
    """
    x, y, progress, parts = state.channels, estimate, state.progress[0], len(target)
    if len(state.beams):
        x, y = constants.scratch[0, : len(x)], constants.scratch[1, :parts]
        for p in range(parts):
            y[p] = target[p] - estimate[p]
        push(state.outputs, y)
        size = math.sqrt(LOADING * constants.leak * state.beams.shape[1])
        width = state.recent.shape[1] - parts
        for first in range(0, width, parts):
            progress["dither"] = progress["dither"] * _LCG_MULTIPLIER + _LCG_INCREMENT
            error = math.copysign(size, np.int64(progress["dither"]))
            for tap in range(len(x) // width):
                progress["dither"] = progress["dither"] * _LCG_MULTIPLIER + _LCG_INCREMENT
                white = math.copysign(_WHITE * size, np.int64(progress["dither"]))
                for p in range(parts):
                    at = tap * width + first + p
                    leak = error * state.outputs[tap * parts + p] + white * state.outputs[p]
                    x[at] = state.channels[at] + leak
    usable = adapt(constants.filter, state.filter, 0, x, target, y, 1.0)
    if usable and len(state.beams):
        probe = 0.0
        for p in range(parts):
            probe += (y[p] - estimate[p]) ** 2
        progress["probe"] += (probe - progress["probe"]) / POWER_SAMPLES
    return usable


@compiled
def _judge(
    progress: Any, constants: BeamConstants, weights: int, error: float, target: float
) -> None:
    """Follow the error, from when a least-squares fit has converged, and set the status."""
    progress["learned"] += 1
    judged = progress["learned"] - 2 * weights
    rate = 1 / POWER_SAMPLES if judged >= POWER_SAMPLES else 1 / max(judged, 1)
    progress["error"] += rate * (error - progress["error"])
    progress["target"] += rate * (target - progress["target"])
    unmatched = progress["error"] > (1 - constants.min_coherence) * progress["target"]
    if constants.main == NO_MAIN and unmatched:
        progress["status"] = _WARMING_UP if judged < _PATIENCE else _BAD_REFERENCE
    else:
        progress["status"] = _WARMING_UP if judged < _SETTLING else 0
