"""The compiled loop. It filters each hop, measures RMS each half cycle and estimates each cycle."""

import math
from typing import Any

from qstream.tasks.frequency.coarse import coarse_hertz
from qstream.tasks.frequency.cycle import (
    fill_basis,
    interpolate,
    measure_phasors,
    measure_rms,
    push,
    rms_window,
)
from qstream.tasks.frequency.events import KINDS, LONGEST_UNSEEN, detect, end
from qstream.tasks.frequency.meter import NO_SIGNAL, TRANSIENT, WARMING_UP, assess, lose_fit
from qstream.tasks.frequency.model import SHORTEST_SPAN, hertz, rocof
from qstream.tasks.frequency.rows import MeterEstimate, take_history, write_rows
from qstream.tasks.frequency.state import GridConstants, GridState
from qstream.toolkit import LARGEST_SAMPLE, RESTART, Array, Segment, compiled, score

_SAME_GRID = 0.2  # A return bends the coarse frequency by up to about 15%.


@compiled
def track(constants: GridConstants, state: GridState, segment: Segment) -> int:
    """Take the next voltages, and return the count of rows written."""
    c, clock, total, rows = constants, state.clock[0], len(segment.t), 0
    taken = -segment.gap  # A short gap is taken as NaN samples before the first.
    if segment.gap > len(c.taps):
        skip(c, state, segment.gap)
        taken = 0
    while taken < total:
        if math.isnan(clock["began"]):
            clock["began"] = segment.t[0]
        count = c.hop - (clock["samples"] + clock["pending"]) % c.hop
        count = min(count, -taken if taken < 0 else total - taken)
        _take(state, segment, taken, count)
        taken += count
        received = clock["samples"] + clock["pending"]
        if received % c.hop:
            continue
        origin = segment.t[max(taken - 1, 0)] + (min(taken - 1, 0) - received + 1) * c.dt
        ready = received - _interpolate(c, state, received)
        for position in range(clock["samples"] // c.hop * c.hop + c.hop, ready + 1, c.hop):
            clock["samples"], clock["pending"] = position, received - position
            rows = _take_hop(c, state, segment, origin, rows)
    return rows


@compiled
def _take_hop(
    c: GridConstants, state: GridState, segment: Segment, origin: float, rows: int
) -> int:
    clock = state.clock[0]
    newest = -clock["samples"] % (state.raw.shape[2] // 2)
    newest_hop = _filter(c, state, newest, segment.counters)
    while clock["rms_end"] <= clock["samples"] and _measure(c, state, newest, origin):
        pass
    clock["phase"] += clock["hertz"] * c.hop * c.dt
    if clock["phase"] < 1:
        return rows
    clock["phase"] -= 1
    return write_rows(c, state, _estimate(c, state, newest, newest_hop), segment, origin, rows)


@compiled
def skip(c: GridConstants, state: GridState, gap: int) -> None:
    """Pass over samples that never arrived."""
    clock = state.clock[0]
    take_history(state, math.inf)
    clock["samples"] = clock["pending"] = 0
    clock["rms_end"], clock["row_position"] = 0.0, math.nan
    if gap < RESTART:
        clock["seq"] += int(gap * c.dt * (c.reports or clock["hertz"]))
    for m in range(len(state.meters)):
        meter, levels = state.meters[m], state.levels[m]
        lose_fit(meter)
        state.shown[m]["in_event"] = levels["stepped"] = False
        for p in range(state.raw.shape[1]):
            state.shown[m]["rms"][p] = levels["rms"][p] = levels["mean"][p] = math.nan
            state.shown[m]["phasors"][p] = levels["misfit"] = math.nan
            for k in range(state.raw.shape[2]):
                state.raw[m, p, k] = math.nan
            for k in range(state.filtered.shape[2]):
                state.filtered[m, p, k] = math.nan
            if gap >= RESTART:  # A new run may have a new scale.
                meter["flag"], meter["usual"][p], clock["locked"] = WARMING_UP, 0.0, False
                levels["reference"][p], levels["averaged"] = 0.0, 0
                levels["lowest"][p] = levels["highest"][p] = math.nan
        for kind in range(len(KINDS) if gap * c.dt > LONGEST_UNSEEN else 0):
            end(state, m, kind, clock["rms_time"])


@compiled
def _take(state: GridState, segment: Segment, first: int, count: int) -> None:
    """Put a segment's samples into the raw lines; or before its start, as many NaN."""
    raw, clock, voltage = state.raw, state.clock[0], segment.inputs[0]
    phases, length = raw.shape[1], raw.shape[2] // 2
    at = -(clock["samples"] + clock["pending"]) % length
    for m in range(len(raw)):
        usable = True
        for p in range(phases):
            if first >= 0:
                usable &= push(raw[m, p], at, voltage[first : first + count, m * phases + p])
            for n in range(count if first < 0 else 0):
                k = (at - 1 - n) % length
                raw[m, p, k] = raw[m, p, k + length] = math.nan
        for n in range(first, first if usable else first + count):
            for p in range(phases):
                if not abs(voltage[n, m * phases + p]) <= LARGEST_SAMPLE:
                    segment.counters[m]["missing"] += 1
                    break
    clock["pending"] += count


@compiled
def _interpolate(c: GridConstants, state: GridState, received: int) -> int:
    """Fill the newest hop's short losses. Return the samples that must wait for one to end."""
    raw, waiting = state.raw, 0
    newest = -received % (raw.shape[2] // 2)
    period = 1 / (min(max(state.clock[0]["rms_hertz"], c.band.lowest), c.band.highest) * c.dt)
    for m in range(len(raw)):
        for p in range(raw.shape[1]):
            offset = state.levels[m]["offset"][p]
            unended = interpolate(raw[m, p], newest, c.hop, c.longest_loss, period, offset)
            waiting = max(waiting, unended)
    return waiting


@compiled
def _filter(c: GridConstants, state: GridState, newest: int, counters: Array) -> int:
    """Add a hop to the filtered lines, note how well it was predicted, and return its index."""
    v, clock, taps = state.filtered, state.clock[0], c.taps
    length = v.shape[2] // 2
    k = -(clock["samples"] // c.hop) % length
    for m in range(len(v)):
        meter, error, signal = state.meters[m], 0.0, 0.0
        for p in range(v.shape[1]):
            line, value = state.raw[m, p, newest:], 0.0
            for i in range(len(taps)):
                value += taps[i] * line[i]
            v[m, p, k] = v[m, p, k + length] = value
            residual = value + v[m, p, k + 2] - clock["h"] * v[m, p, k + 1]
            if not math.isnan(residual):
                error, signal = error + residual * residual, signal + value * value
        if clock["locked"] and signal > 0:  # Before that, `h` is only a guess.
            score(counters[m], error, signal, c.hop)
        meter["expected"] += meter["slope"]
        meter["calm"] += 1
        meter["flagged"] += 1
    return int(k)


@compiled
def _measure(c: GridConstants, state: GridState, newest: int, origin: float) -> bool:
    """Measure the RMS window that ends next, or return False if it must wait for more samples."""
    clock, length = state.clock[0], len(c.taps)
    if not (clock["locked"] or _find_cycle(c, state, newest) or clock["samples"] + c.hop > length):
        return False
    period, count = rms_window(clock["rms_hertz"], c.band.highest, c.dt, length - c.hop)
    fits = period < length - c.hop
    position = clock["rms_end"] or float(count)
    if position > clock["samples"]:
        return False
    first = newest + min(clock["samples"] - round(position), length - count)
    clock["rms_end"], clock["rms_time"] = (
        position + min(period, count) / 2,
        origin + position * c.dt,
    )
    clock["whole_cycle"] = not clock["whole_cycle"]
    if clock["whole_cycle"]:
        fill_basis(c.basis, count, 2 * math.pi * clock["rms_hertz"] * c.dt)
    for m in range(len(state.levels)):
        levels, window = state.levels[m], state.history[clock["measured"] % len(state.history), m]
        for p in range(state.raw.shape[1]):
            x, usual = state.raw[m, p, first : first + count], state.meters[m]["usual"][p]
            measure_rms(levels, p, x, period if fits else math.nan, usual)
        if clock["whole_cycle"] and fits:
            middle = clock["samples"] - (first - newest) - (count + 1) / 2
            measure_phasors(levels, state.raw[m], first, period, c.basis, middle)
        for p in range(3):
            window["rms"][p], window["thd"][p] = levels["rms"][p], levels["thd"][p]
            window["phasors"][p] = levels["phasors"][p]
        window["end"], window["middle"] = position, levels["middle"]
        window["in_event"] = detect(c, state, m, clock["rms_time"])
    clock["measured"] += 1
    return True


@compiled
def _find_cycle(c: GridConstants, state: GridState, newest: int) -> bool:
    """Size the RMS window by a coarse frequency, if a meter has one."""
    clock, found = state.clock[0], False
    count = min(clock["samples"], len(c.taps))
    for m in range(len(state.meters)):
        meter = state.meters[m]
        meter["coarse_hertz"] = math.nan
        if not meter["dead"]:
            meter["coarse_hertz"] = coarse_hertz(state.raw[m], newest, count, c.dt)
        if meter["coarse_hertz"] > 0 and not found:
            clock["rms_hertz"], found = _likeliest_hertz(c, clock, meter), True
    if not found and clock["rms_hertz"] < c.band.lowest:
        clock["rms_hertz"] = clock["hertz"]
    return found


@compiled
def _likeliest_hertz(c: GridConstants, clock: Any, meter: Any) -> float:
    """A voltage's return bends both estimates, so the frequency that it had stands if it is near.
    Otherwise a fit that is not yet steady is still better than the coarse one."""
    had_one = max(meter["usual"][0], meter["usual"][1], meter["usual"][2]) > 0
    if had_one and abs(meter["coarse_hertz"] / clock["hertz"] - 1) < _SAME_GRID:
        return float(clock["hertz"])
    return hertz(meter["h"], c.hop * c.dt) if meter["span"] else float(meter["coarse_hertz"])


@compiled
def _estimate(c: GridConstants, state: GridState, newest: int, newest_hop: int) -> MeterEstimate:
    """Fit each meter's window, and pool the fits."""
    clock, meters, length = state.clock[0], state.meters, len(c.taps)
    for m in range(len(meters)):
        assess(c, state, m, newest, newest_hop)

    flag = _shared_flag(meters)
    span, steady, h, slope, best = _pool(meters, flag)
    frequency, change = hertz(h, c.hop * c.dt), rocof(h, slope, c.hop * c.dt)
    sure = change if steady and meters[best]["has_rocof"] else math.nan
    # The cycle ended a little before this hop. Going back to there spaces the rows evenly.
    late = clock["phase"] / clock["hertz"]
    reach = min(length + (span + 1) * c.hop, clock["samples"])
    position = max(clock["samples"] - (reach + 1) / 2 - late / c.dt, 0.0)
    if steady:
        clock["hertz"], clock["rocof"], clock["h"] = frequency, sure, h
        clock["rms_hertz"], clock["locked"] = frequency, True
    elif flag & NO_SIGNAL:
        clock["locked"] = False
    for m in range(len(meters)):
        if clock["locked"]:
            meters[m]["coarse_hertz"] = math.nan
        if flag == TRANSIENT and not steady:  # It may have reached others too faintly to notice.
            meters[m]["calm"] = min(meters[m]["calm"], SHORTEST_SPAN)
    if steady and meters[best]["erratic"]:
        flag = TRANSIENT
    return MeterEstimate(position, flag, steady, frequency - change * late, change, sure)


@compiled
def _shared_flag(meters: Array) -> int:
    """A disturbance anywhere counts. Otherwise one trusted meter is enough."""
    flags, trusted = 0, False
    for m in range(len(meters)):
        flags |= meters[m]["flag"]
        trusted |= meters[m]["flag"] == 0
    return TRANSIENT if flags & TRANSIENT else 0 if trusted else flags


@compiled
def _pool(meters: Array, flag: int) -> tuple[int, bool, float, float, int]:
    """The span, steadiness and joint fit of the meters with this flag and the longest window,
    and the quietest of them.

    Weighing each by its noise keeps a poor meter from spoiling the good ones. With none it is NaN.
    """
    span, steady, weights, h, slope, best = SHORTEST_SPAN, True, 0.0, 0.0, 0.0, 0
    for m in range(len(meters)):
        meter = meters[m]
        if meter["flag"] != flag or flag not in (0, TRANSIENT) or meter["span"] < span:
            continue
        if meter["span"] > span:
            span, steady, weights, h, slope = meter["span"], True, 0.0, 0.0, 0.0
        if not weights or meter["noise"] < meters[best]["noise"]:
            best = m
        weight = 1 / (meter["noise"] + 1e-18)
        steady &= meter["steady"]
        weights += weight
        h += weight * meter["h"]
        slope += weight * meter["slope"]
    total = weights or math.nan
    return span, steady and weights > 0, h / total, slope / total, best
