"""When rows are due, and what they hold. Every field of a row holds at the row's time.

Rows follow the middle of the estimate's window, and so lag by half of it. When the voltage steps
they catch up with the newest RMS value at once, so that an alarm does not wait for that lag.
"""

import math
from typing import NamedTuple

import numpy as np

from qstream.tasks.frequency.events import SAG, SWELL
from qstream.tasks.frequency.meter import DEAD, TRANSIENT
from qstream.tasks.frequency.model import hertz
from qstream.tasks.frequency.outputs import places
from qstream.tasks.frequency.sequences import SEQUENCE_FIELDS, describe, size
from qstream.tasks.frequency.state import GridConstants, GridState
from qstream.toolkit import Segment, compiled

_SEQ, _T, _FREQUENCY, _ROCOF = places("seq", "t", "frequency_hz", "rocof_hz_per_s")
_STEADY, _COARSE, _ENDED = places("steady_hz", "coarse_hz", "ended")
_STEADY_ROCOF, _ROCOF_SIZE = places("steady_rocof", "rocof_size")
_RMS, _MAGNITUDE, _ANGLE, _THD = places("rms", "magnitude", "angle", "thd")
_LOWEST, _HIGHEST, _MEAN_RMS = places("lowest_rms", "highest_rms", "mean_rms")
_IN_EVENT, _SEQUENCES = places("in_event", SEQUENCE_FIELDS[0])

_FURTHEST_CYCLES = 0.6
"""A row further than this from its estimate lies beside a disturbance, and is flagged."""
_SIXTY_HERTZ_ABOVE = 55.5


class MeterEstimate(NamedTuple):
    """What a ring's meters agree on at the end of a cycle."""

    position: float
    flag: int
    steady: bool
    hertz: float
    rocof: float
    sure_rocof: float
    """NaN unless the fit is steady and close."""


@compiled
def write_rows(
    c: GridConstants,
    state: GridState,
    estimate: MeterEstimate,
    segment: Segment,
    origin: float,
    row: int,
) -> int:
    """Write the rows now due, from `row` on, and return the next. Position 0 is at `origin`."""
    clock, urgent = state.clock[0], False
    for m in range(len(state.levels)):
        levels = state.levels[m]
        in_event = levels["phases"][SAG] + levels["phases"][SWELL] > 0
        begun = in_event and not state.shown[m]["in_event"]
        urgent |= levels["stepped"] and levels["averaged"] > 0 and (estimate.flag != 0 or begun)
        levels["stepped"] = False
    cycle, last = 1 / (clock["hertz"] * c.dt), clock["row_position"]
    reach = estimate.position + (cycle / 2 if c.reports else 0.0)
    if urgent:
        reach = max(reach, state.history[(clock["measured"] - 1) % len(state.history), 0]["end"])
    if math.isnan(last):
        last = reach - cycle
    reach = clock["row_position"] = min(max(reach, last + cycle / 4), float(clock["samples"]))

    if c.reports:
        # Going by the last report keeps jitter in the stamps from repeating or skipping one.
        report = math.floor((origin + max(last, 0.5) * c.dt) * c.reports) + 1
        if abs(clock["report"] * c.reports + 1 - report) < 1.5:
            report = round(clock["report"] * c.reports) + 1
        count = math.floor((origin + reach * c.dt) * c.reports) + 1 - report
    else:
        report, count = 0, math.ceil((reach - last) / cycle - 0.05)
    count = max(min(count, len(segment.flag) - row), 0)
    for k in range(count + 1):
        position = reach - (reach - last) * max(count - 1 - k, 0) / max(count, 1)
        t = origin + position * c.dt
        if c.reports and k < count:
            t = clock["report"] = (report + k) / c.reports
            position = (t - origin) / c.dt
        take_history(state, position + 0.5)
        if k < count:
            _write_row(c, state, estimate, segment, row + k, position, t)
    return row + count


@compiled
def take_history(state: GridState, position: float) -> None:
    """Take up the RMS windows that have ended by `position`."""
    clock = state.clock[0]
    while clock["reported"] < clock["measured"]:
        at = clock["reported"] % len(state.history)
        if state.history[at, 0]["end"] > position:
            return
        clock["reported"] += 1
        for m in range(len(state.levels)):
            state.shown[m] = state.history[at, m]
            lowest, highest = state.levels[m]["lowest"], state.levels[m]["highest"]
            for p in range(state.raw.shape[1]):
                rms = state.shown[m]["rms"][p]
                if rms < lowest[p] or math.isnan(lowest[p]):
                    lowest[p] = rms
                if rms > highest[p] or math.isnan(highest[p]):
                    highest[p] = rms


@compiled
def _write_row(
    c: GridConstants,
    state: GridState,
    estimate: MeterEstimate,
    segment: Segment,
    row: int,
    position: float,
    t: float,
) -> None:
    out, clock, phases = segment.outputs, state.clock[0], state.raw.shape[1]
    ahead = (position - estimate.position) * c.dt
    near = abs(ahead) * clock["hertz"] < _FURTHEST_CYCLES
    steady = estimate.steady and near
    frequency, rocof = estimate.hertz + (estimate.rocof * ahead if steady else 0.0), estimate.rocof
    if ahead < 0 and not near and clock["locked"]:  # It is from before the disturbance.
        frequency, rocof = clock["hertz"], clock["rocof"]
    segment.flag[row, 0] = estimate.flag or (0 if near else TRANSIENT)
    out[_SEQ][row, 0], out[_T][row, 0] = clock["seq"], t
    out[_FREQUENCY][row, 0] = frequency
    out[_ROCOF][row, 0] = rocof if segment.flag[row, 0] else estimate.sure_rocof
    # While a voltage keeps stepping, rows stay ahead of the estimate, which an alarm still needs.
    is_evidence = estimate.steady and (near or ahead > 0)
    out[_STEADY][row, 0] = frequency if is_evidence else math.nan
    out[_STEADY_ROCOF][row, 0] = estimate.sure_rocof if is_evidence else math.nan
    out[_ROCOF_SIZE][row, 0] = abs(out[_STEADY_ROCOF][row, 0])
    out[_COARSE][row, 0] = math.nan
    clock["seq"] += 1
    width = state.ended.shape[1]
    for i in range(len(state.ended)):
        for j in range(width):
            out[_ENDED][row, i * width + j] = state.ended[i, j] if i < clock["ended"] else math.nan
    clock["ended"] = 0

    # A synchrophasor's angle is against a cosine of the nominal frequency that peaks at t = 0.
    nominal_hz = c.nominal_hz or (60.0 if clock["hertz"] > _SIXTY_HERTZ_ABOVE else 50.0)
    reference = nominal_hz * t - np.floor(nominal_hz * t)
    since_phasors = (position - clock["samples"] + c.hop + (len(c.taps) + 1) / 2) * c.dt
    for m in range(len(state.meters)):
        meter, levels, shown = state.meters[m], state.levels[m], state.shown[m]
        coarse = meter["coarse_hertz"]
        if (coarse < c.band.lowest or coarse > c.band.highest) and not clock["locked"]:
            out[_COARSE][row, 0] = coarse
        # The filter smears a step over four cycles, so a disturbed row takes one cycle's phasors.
        phasors, turns = shown["phasors"], clock["rms_hertz"] * (position - shown["middle"]) * c.dt
        if meter["steady"] and near:
            # A ramp bends the phase, whose mean over the window then leads its middle.
            bend = estimate.rocof * (meter["span"] * c.hop * c.dt) ** 2 / 40 if steady else 0.0
            phasors, turns = (
                meter["phasors"],
                hertz(meter["h"], c.hop * c.dt) * since_phasors - bend,
            )
        known = meter["flag"] in (0, TRANSIENT) or meter["dead"]
        total, any_alive, usual = 0.0, False, meter["usual"]
        least = math.inf if meter["dead"] else DEAD * max(usual[0], usual[1], usual[2])
        for p in range(phases):
            at, phasor = m * phases + p, phasors[p]
            magnitude = out[_MAGNITUDE][row, at] = size(phasor) if known else math.nan
            alive = magnitude > least
            any_alive |= alive
            angle = math.atan2(phasor.imag, phasor.real) / (2 * math.pi) + turns - reference
            angle = 360 * (angle - np.rint(angle))
            out[_ANGLE][row, at] = angle if alive else math.nan
            out[_RMS][row, at] = shown["rms"][p]
            out[_THD][row, at] = shown["thd"][p] if alive else math.nan
            out[_LOWEST][row, at] = levels["lowest"][p]
            out[_HIGHEST][row, at] = levels["highest"][p]
            levels["lowest"][p] = levels["highest"][p] = math.nan
            total += shown["rms"][p]
        out[_MEAN_RMS][row, m], out[_IN_EVENT][row, m] = total / phases, shown["in_event"]
        if phases == 3:
            sequences = meter["sequences"]
            describe(phasors, sequences, any_alive)
            for i in range(len(SEQUENCE_FIELDS)):
                out[_SEQUENCES + i][row, m] = sequences[i] = sequences[i] if known else math.nan
