"""Sags, swells and interruptions, from one-cycle RMS values as in IEC 61000-4-30.

A sag or swell begins with its first phase and ends with its last. An interruption needs them all.
A phase that has no RMS value can neither begin an event nor end one.
"""

import math
from typing import Any

from qstream.tasks.frequency.meter import DEAD, ENERGISED
from qstream.tasks.frequency.sequences import size
from qstream.tasks.frequency.state import GridConstants, GridState
from qstream.toolkit import compiled

KINDS = ("sag", "swell", "interruption")
SAG, SWELL, INTERRUPTION = range(3)
PHASES = ("", "a", "b", "ab", "c", "ac", "bc", "abc")
"""The name of each set of phases, by its bits."""
EVENT_FIELDS = ("kind", "start", "duration", "phases", "residual", "node", "seq", "first")

_THRESHOLDS, _HYSTERESIS = (0.9, 1.1, 0.1), 0.02
_REFERENCE_SECONDS = 60.0  # The time constant of the standard's sliding reference.
_LONGEST_EVENT = 3600.0  # Seconds, without `nominal`. Then it is the new level.
LONGEST_UNSEEN = 1.0  # Seconds. Whether an event went on through a longer loss is not known.
# A dead line's hum is no level to go by. It is noisy, or a small ripple on the converter's offset.
# THD shows noise at once, and the fit's residual, which harmonics don't raise, after some cycles.
_CLEAN_THD, _CLEAN_RESIDUAL, _RESIDUAL_FITS = 0.12, 5e-5, 25


@compiled
def detect(c: GridConstants, state: GridState, m: int, t: float) -> bool:
    """Take meter `m`'s RMS values for a window that ended at `t`. Is an event open?"""
    levels, phases = state.levels[m], state.raw.shape[1]
    rms, reference, is_open = levels["rms"], levels["reference"], levels["phases"]
    memory = 2 * state.clock[0]["rms_hertz"] * _REFERENCE_SECONDS
    energised = _find_new_level(levels, state.meters[m], phases, t, memory)
    if not c.nominal:
        is_open[SWELL] &= ~energised
    lowest, highest, below, above, live, lost = math.inf, -math.inf, 0, 0, 0, 0
    for p in range(phases):
        if c.nominal or reference[p] > DEAD * max(reference[0], reference[1], reference[2]):
            share = rms[p] / (c.nominal or reference[p])
            if math.isnan(share):
                lost |= 1 << p
                continue
            lowest, highest, live = min(lowest, share), max(highest, share), live | 1 << p
            below |= (share < _THRESHOLDS[SAG]) << p
            above |= (share > _THRESHOLDS[SWELL]) << p
    if not live | lost:
        return False

    for kind in range(len(KINDS)):
        sign, extreme = (1.0, highest) if kind == SWELL else (-1.0, lowest)
        beyond = sign * ((lowest if kind == SAG else highest) - _THRESHOLDS[kind])
        if live and beyond > 0 and not (kind == INTERRUPTION and lost):
            _extend(state.clock[0], levels, kind, (below, above, live)[kind], extreme, t)
        elif live and beyond <= -_HYSTERESIS and (kind == INTERRUPTION or not is_open[kind] & lost):
            end(state, m, kind, t)
        elif not lost or (live and kind != INTERRUPTION and beyond > -_HYSTERESIS):
            levels["last_seen"][kind] = t
        elif t - levels["last_seen"][kind] > LONGEST_UNSEEN:
            end(state, m, kind, levels["last_seen"][kind])
    if is_open[SAG] | is_open[SWELL]:
        return True
    steady = state.meters[m]["flag"] == 0 and not levels["stepped"]
    _slide_reference(levels, phases, steady, memory)
    return False


@compiled
def _extend(clock: Any, levels: Any, kind: int, phases: int, extreme: float, t: float) -> None:
    """Add a window that is past the threshold to its event, which may begin with it."""
    if not levels["phases"][kind]:
        if levels["stepped"]:  # End the cycle now, so that a row tells of it at once.
            clock["phase"] = max(clock["phase"], 1.0)
        levels["start"][kind], levels["residual"][kind], levels["first"][kind] = t, extreme, 0
    # Phases that step together cross up to a window apart, by where each is in its cycle.
    if (t - levels["start"][kind]) * clock["rms_hertz"] < 0.75:
        levels["first"][kind] |= phases
    levels["phases"][kind] |= phases
    levels["last_seen"][kind] = t
    residual = levels["residual"][kind]
    levels["residual"][kind] = max(residual, extreme) if kind == SWELL else min(residual, extreme)


@compiled
def end(state: GridState, m: int, kind: int, t: float) -> None:
    """Close an event, if it is open. It stays open while the next row has no room for it."""
    clock, levels = state.clock[0], state.levels[m]
    row, start = clock["ended"], levels["start"][kind]
    if levels["phases"][kind] and row < len(state.ended):
        state.ended[row, 0], state.ended[row, 1], state.ended[row, 2] = kind, start, t - start
        state.ended[row, 3], state.ended[row, 4] = levels["phases"][kind], levels["residual"][kind]
        state.ended[row, 5], state.ended[row, 6] = m, clock["events"]
        state.ended[row, 7] = levels["first"][kind]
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
    quiet = meter["fits"] > _RESIDUAL_FITS and meter["noise"] < _CLEAN_RESIDUAL
    for p in range(phases):
        least = ENERGISED * reference[p]
        risen = steady and rms[p] > least and size(meter["phasors"][p]) > least
        clean = (quiet or levels["thd"][p] < _CLEAN_THD) and rms[p] > DEAD * abs(levels["mean"][p])
        if ((first or risen) and clean) or (lasting and steady and rms[p] >= 0):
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
