"""Sags, swells and interruptions, from one-cycle RMS values as in IEC 61000-4-30.

A sag or swell begins with its first phase and ends with its last. An interruption needs them all.
"""

import math
from typing import Any

from qstream.stages.frequency.meter import DEAD, ENERGISED
from qstream.stages.frequency.sequences import size
from qstream.stages.frequency.state import Constants, State
from qstream.toolkit import compiled

KINDS = ("sag", "swell", "interruption")
SAG, SWELL, INTERRUPTION = range(3)
PHASES = ("", "a", "b", "ab", "c", "ac", "bc", "abc")
"""The name of each set of phases, by its bits."""
EVENT_FIELDS = ("kind", "start", "duration", "phases", "residual", "node", "seq")

_THRESHOLDS, _HYSTERESIS = (0.9, 1.1, 0.1), 0.02
_REFERENCE_SECONDS = 60.0  # The time constant of the standard's sliding reference.
_LONGEST_EVENT = 3600.0  # Seconds, without `nominal`. Then it is the new level.


@compiled
def detect(c: Constants, state: State, m: int, t: float) -> bool:
    """Take meter `m`'s RMS values for a window that ended at `t`. Is an event open?"""
    levels, phases = state.levels[m], state.raw.shape[1]
    rms, reference, is_open = levels["rms"], levels["reference"], levels["phases"]
    memory = 2 * state.clock[0]["rms_hertz"] * _REFERENCE_SECONDS
    energised = _find_new_level(levels, state.meters[m], phases, t, memory)
    if not c.nominal:
        is_open[SWELL] &= ~energised
    lowest, highest, below, above, live = math.inf, -math.inf, 0, 0, 0
    for p in range(phases):
        if math.isnan(rms[p]):
            return bool(is_open[SAG] | is_open[SWELL])
        if c.nominal or reference[p] > DEAD * max(reference[0], reference[1], reference[2]):
            share = rms[p] / (c.nominal or reference[p])
            lowest, highest, live = min(lowest, share), max(highest, share), live | 1 << p
            below |= (share < _THRESHOLDS[SAG]) << p
            above |= (share > _THRESHOLDS[SWELL]) << p
    if not live:
        return False

    for kind in range(len(KINDS)):
        sign, extreme = (1.0, highest) if kind == SWELL else (-1.0, lowest)
        beyond = sign * ((lowest if kind == SAG else highest) - _THRESHOLDS[kind])
        if beyond > 0:
            if not is_open[kind]:
                if levels["stepped"]:  # End the cycle now, so that a row tells of it at once.
                    state.clock[0]["phase"] = max(state.clock[0]["phase"], 1.0)
                levels["start"][kind], levels["residual"][kind] = t, extreme
            is_open[kind] |= (below, above, live)[kind]
            if sign * (extreme - levels["residual"][kind]) > 0:
                levels["residual"][kind] = extreme
        elif beyond <= -_HYSTERESIS:
            end(state, m, kind, t)
    if is_open[SAG] | is_open[SWELL]:
        return True
    steady = state.meters[m]["flag"] == 0 and not levels["stepped"]
    _slide_reference(levels, phases, steady, memory)
    return False


@compiled
def end(state: State, m: int, kind: int, t: float) -> None:
    """Close an event, if it is open. It stays open while the next row has no room for it."""
    clock, levels = state.clock[0], state.levels[m]
    row, start = clock["ended"], levels["start"][kind]
    if levels["phases"][kind] and row < len(state.ended):
        state.ended[row, 0], state.ended[row, 1], state.ended[row, 2] = kind, start, t - start
        state.ended[row, 3], state.ended[row, 4] = levels["phases"][kind], levels["residual"][kind]
        state.ended[row, 5], state.ended[row, 6] = m, clock["events"]
        clock["events"] += 1
        clock["ended"], levels["phases"][kind] = row + 1, 0


@compiled
def _find_new_level(levels: Any, meter: Any, phases: int, t: float, memory: float) -> int:
    """Start the reference with the first sinusoid, and again when a line is energised or an event
    has lasted too long. Return the phases that were energised."""
    rms, reference, is_open = levels["rms"], levels["reference"], levels["phases"]
    first = not levels["averaged"] and meter["coarse_hertz"] > 0
    lasting, energised = False, 0
    for kind in (SAG, SWELL):
        # A meter that a sag has restarted takes that for the level, and its end for a swell.
        doubtful = kind == SWELL and levels["averaged"] < memory
        longest = _REFERENCE_SECONDS if doubtful else _LONGEST_EVENT
        lasting |= is_open[kind] != 0 and t - levels["start"][kind] > longest
    steady = meter["flag"] == 0 and not levels["stepped"] and not is_open[INTERRUPTION]
    for p in range(phases):
        risen = steady and min(rms[p], size(meter["phasors"][p])) > ENERGISED * reference[p]
        if (first or risen or (lasting and steady)) and rms[p] >= 0:
            reference[p], levels["averaged"] = rms[p], 1
            energised |= risen << p
    return energised


@compiled
def _slide_reference(levels: Any, phases: int, steady: bool, memory: float) -> None:
    """A plain mean at first, but for values that may be the start of an event."""
    levels["averaged"] += 1
    for p in range(phases):
        change = levels["rms"][p] - levels["reference"][p]
        if abs(change) < (1 - _THRESHOLDS[SAG] if steady else _HYSTERESIS) * levels["reference"][p]:
            levels["reference"][p] += change / min(levels["averaged"], memory)
        elif abs(change) < levels["reference"][p]:
            levels["reference"][p] += change / memory
