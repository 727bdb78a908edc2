"""RMS voltages and a coarse frequency alone, for frames that only alarms see."""

import math
from typing import NamedTuple

import numpy as np

from qstream.tasks.frequency.bandpass import Band
from qstream.tasks.frequency.coarse import coarse_hertz
from qstream.tasks.frequency.cycle import interpolate, measure_rms, push, rms_window
from qstream.tasks.frequency.state import LEVELS
from qstream.toolkit import Array, Floats, Segment, compiled

_PROGRESS = np.dtype(
    [
        ("samples", np.int64),  # Since the last gap.
        ("rms_end", np.int64),  # Their count when the next window ends.
        ("seq", np.int64),
        ("rms_hertz", np.float64),  # The frequency whose cycle is the window; NaN until found.
        ("coarse_hertz", np.float64),  # The newest, and the count of samples when it last moved.
        ("moved", np.int64),
    ]
)
_STEADY = 0.02
"""A coarse frequency that changes by less than this share has not moved."""


class MeasuredVoltage(NamedTuple):
    seq: Floats
    t: Floats
    coarse_hz: Floats
    lowest_rms: Floats
    highest_rms: Floats
    mean_rms: Floats


class VoltageReadings(NamedTuple):
    raw: Floats
    """As the tracker keeps it."""
    levels: Array
    progress: Array


def start(nodes: int, phases: int, length: int) -> VoltageReadings:
    levels, progress = np.zeros(nodes, LEVELS), np.zeros(1, _PROGRESS)
    levels["mean"] = progress["rms_hertz"] = progress["coarse_hertz"] = np.nan
    return VoltageReadings(np.zeros((nodes, phases, 2 * length)), levels, progress)


@compiled
def run(constants: tuple[Band, float, int, int], state: VoltageReadings, segment: Segment) -> int:
    """Write a row each half cycle, and return their count."""
    (band, dt, hop, longest_loss), (voltage,) = constants, segment.inputs
    progress = state.progress[0]
    nodes, phases, length = state.raw.shape[0], state.raw.shape[1], state.raw.shape[2] // 2
    out, taken, rows = MeasuredVoltage(*segment.outputs), 0, 0
    if segment.gap:
        progress["samples"] = progress["rms_end"] = progress["moved"] = 0
    while taken < len(voltage):
        due = max(progress["rms_end"], hop) - progress["samples"]
        stop, before = min(taken + due, len(voltage)), -progress["samples"] % length
        progress["samples"] += stop - taken
        newest, count = -progress["samples"] % length, min(stop - taken, length - longest_loss - 1)
        hertz = progress["rms_hertz"] if progress["rms_hertz"] < band.highest else band.centre
        for k in range(nodes * phases):
            line, offset = state.raw[k // phases, k % phases], state.levels[k // phases]["offset"]
            push(line, before, voltage[taken:stop, k])
            interpolate(line, newest, count, longest_loss, 1 / (hertz * dt), offset[k % phases])
        if stop - taken == due and _measure(band, dt, hop, state, out, rows):
            out.seq[rows, 0], out.t[rows, 0] = progress["seq"], segment.t[stop - 1]
            progress["seq"] += 1
            rows += 1
        taken = stop
    return rows


@compiled
def _measure(
    band: Band, dt: float, hop: int, state: VoltageReadings, out: MeasuredVoltage, row: int
) -> bool:
    """Measure the window that ends now, or return False if it must wait for more samples."""
    progress, phases, length = state.progress[0], state.raw.shape[1], state.raw.shape[2] // 2
    samples, newest = progress["samples"], -progress["samples"] % length
    _follow_frequency(state, newest, min(samples, length), dt)
    is_known = progress["rms_hertz"] > 0
    hertz = progress["rms_hertz"] if is_known else band.centre
    period, count = rms_window(hertz, band.highest, dt, length)
    if samples < (count if is_known else length):
        progress["rms_end"] = samples + hop
        return False
    progress["rms_end"] = samples + (count + 1) // 2

    # A fault can pass for another frequency, but not for longer than it stays in the line.
    coarse, is_steady = progress["coarse_hertz"], samples - progress["moved"] >= length
    if is_steady and (coarse < band.lowest or coarse > band.highest):
        out.coarse_hz[row, 0] = coarse
    for m in range(len(state.raw)):
        levels, total = state.levels[m], 0.0
        for p in range(phases):
            x = state.raw[m, p, newest : newest + count]
            measure_rms(levels, p, x, period if period < length else math.nan, 0.0)
            out.lowest_rms[row, m * phases + p] = levels["rms"][p]
            out.highest_rms[row, m * phases + p] = levels["rms"][p]
            total += levels["rms"][p]
        out.mean_rms[row, m] = total / phases
    return True


@compiled
def _follow_frequency(state: VoltageReadings, newest: int, count: int, dt: float) -> None:
    """Size the window by the first coarse frequency, and then only by a steady one."""
    progress, hertz = state.progress[0], math.nan
    for m in range(len(state.raw)):
        hertz = hertz if hertz > 0 else coarse_hertz(state.raw[m], newest, count, dt)
    if not abs(hertz - progress["coarse_hertz"]) < _STEADY * hertz:
        progress["moved"] = progress["samples"]
    if progress["samples"] - progress["moved"] >= count or not progress["rms_hertz"] > 0:
        progress["rms_hertz"] = hertz
    progress["coarse_hertz"] = hertz
