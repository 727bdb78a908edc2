"""The compiled loop. A forecast is made in three parts:

1. `observe` screens and measures each row.
2. One of the `predictors` forecasts each track from its sample.
3. `intervals` scores the forecast that has come due, and puts bounds on the new one.
"""

import math
from typing import Any

import numpy as np

from qstream.stages.forecast import intervals, peaks
from qstream.stages.forecast.intervals import SCORE_COUNT, SQUARED
from qstream.stages.forecast.measure import PEAK, SPEED, VECTOR, resume
from qstream.stages.forecast.observe import observe
from qstream.stages.forecast.predictors import choice
from qstream.stages.forecast.predictors.adaptive import Rule
from qstream.stages.forecast.predictors.interface import Now
from qstream.stages.forecast.predictors.logger_inputs import Surroundings
from qstream.stages.forecast.results import Outputs, write_chances, write_wind
from qstream.stages.forecast.screen import (
    FAR,
    MISSING,
    MOST_COMPONENTS,
    RESET,
    SPIKE,
    STEP,
    STUCK,
    UNUSABLE,
    WARMING_UP,
)
from qstream.stages.forecast.state import Constants, State
from qstream.toolkit import Array, FilterState, Segment, compiled, score, take_holds

BLOCK = 64
_IN_GAP = -1
"""The row of a sample that never arrived."""


@compiled
def run(constants: Constants, state: State, segment: Segment) -> None:
    gap, rows, nodes = min(segment.gap, FAR), len(segment.t), len(state.sensors)
    for node in range(nodes):
        resume(state.sensors[node], state.windows[node], state.position[0], gap, segment.dt)

    for first in range(0, max(rows, 1), BLOCK):
        count, start = min(BLOCK, rows - first), state.position[0] + gap + 1
        for n in range(count):
            for node in range(nodes):
                samples = constants.samples[n, node]
                observe(constants, state, segment, (first + n, node), start + n, samples)
        for k in constants.turns:
            # Once a gap has emptied the buffers, whole laps of it change nothing.
            horizon = constants.plans[k]["horizon"]
            reach = max(horizon, constants.options[0]["mean_window"])
            lost = min(gap, reach + (gap - reach) % horizon)
            for n in range(-lost, count):
                row = _IN_GAP if n < 0 else first + n
                position = start + n - (gap - lost if n < 0 else 0)
                for node in range(nodes):
                    _advance(constants, state, segment, k, node, row, position)
        state.position[0], gap = start + count - 1, 0

    for row in range(rows):
        for node in range(nodes):
            flag, counts = segment.flag[row, node], segment.counters[node]
            counts["missing"] += flag & MISSING != 0
            counts["spike"] += flag & SPIKE != 0
            counts["stuck"] += flag & STUCK != 0
            counts["resets"] += flag & RESET != 0


@compiled
def _advance(
    constants: Constants, state: State, segment: Segment, k: int, node: int, row: int, position: int
) -> None:
    """One sample of track k: learn from the forecast that is due, score it, and issue the next."""
    plan, work, counts = constants.plans[k], constants.work[k], segment.counters[node]
    track, histogram = state.tracks[k, node], state.histograms[k, node]
    samples = constants.samples[BLOCK if row == _IN_GAP else row % BLOCK, node]
    sample, horizon = samples[plan["series"]], plan["horizon"]
    slot = plan["first"] + position % horizon
    past, due = state.past[node, slot], state.pending[node, slot]
    if sample["verdict"] & RESET:
        _forget(state, plan, k, node, counts, _is_counted(plan, k, samples))
    verdict, peak = _take(constants, state, k, node, slot, position, sample)

    x, old, was = work["x"], work["old"], int(past[0]["verdict"])
    unbroken, scale = track["step_at"] <= position - horizon, sample["scale"]
    now = Now(position, horizon, plan["size"], x, verdict, old, was, unbroken, scale, past)
    form, filters = plan["filter"], state.filters
    learned = FilterState(filters.weights[k], filters.memory[k])
    rule = Rule(form, (form["address"], constants.numbers[k]), learned, node, filters.examples)
    gusts, error = constants.options[0]["gusts"], now.x[0] - due[0]["forecast"]
    around = Surroundings(segment, row, node, samples, gusts, error, constants.scratch)
    choice.step(plan["model"], state.predictors, (plan["place"], node), rule, now, around, work)
    if form["sampled"]:
        counts["held"] += take_holds(rule.constants, rule.state, node)

    known = not math.isnan(work["forecast"][0])
    out, at = Outputs(*segment.outputs), node * constants.options[0]["horizons"] + plan["column"]
    if known:
        scores = out.scores[row, (node * len(constants.plans) + k) * SCORE_COUNT :]
        signal = intervals.score(plan["intervals"], track, histogram, due, now, scores)
        if not math.isnan(signal) and _is_counted(plan, k, samples):
            score(counts, scores[SQUARED], signal)
        floors = _floors(constants, plan, now, state.sensors[node]["window"], out, row, at)
        intervals.issue(plan["intervals"], track, histogram, due, work, floors)
    else:
        intervals.skip(plan["intervals"], due)
    for c in range(min(now.size, MOST_COMPONENTS)):
        now.past[c]["sample"], now.past[c]["verdict"] = now.x[c], now.verdict
    if row == _IN_GAP:
        return

    # An unusable row repeats the newest forecast, unless the wind goes on without its direction.
    if plan["series"] == VECTOR and not (known or samples[SPEED]["verdict"] & UNUSABLE):
        intervals.withdraw(track["issued"])
    write_wind(out, row, at, plan, track["issued"], constants.options[0])
    if plan["series"] == PEAK:
        write_chances(out.probability[row], at, plan["shorter"], constants.levels, track, histogram)
        if gusts:
            out.peak[row, at] = peak
            segment.flag[row, node] |= now.verdict & WARMING_UP
    segment.flag[row, node] |= RESET if work["diverged"] else 0
    if segment.dt:
        out.valid_time[row, plan["column"]] = segment.t[row] + now.horizon * segment.dt


@compiled
def _take(
    constants: Constants, state: State, k: int, node: int, slot: int, position: int, sample: Any
) -> tuple[int, float]:
    """Put the sample in `work`. Gives its verdict, and the peak of all gusts, sound or not."""
    plan, work, track = constants.plans[k], constants.work[k], state.tracks[k, node]
    horizon, size, first, verdict = plan["horizon"], plan["size"], plan["first"], sample["verdict"]
    then, x, old = state.past[node, slot], work["x"], work["old"]
    for c in range(MOST_COMPONENTS):
        x[c], old[c] = sample["x"][c], then[min(c, size - 1)]["sample"]
    if verdict & STEP:
        track["step_at"] = position

    known, peak = not verdict & plan["hidden"], math.nan
    if plan["series"] == PEAK:
        past, maxima = state.past[node, first : first + horizon], state.maxima[node]
        x[1] = x[0]
        x[0] = peaks.slide(maxima[0, first:], past, slot - first, x[1], verdict, plan["hidden"])
        peak = peaks.slide(maxima[1, first:], past, slot - first, x[1], verdict, MISSING)
        seen = known and not constants.options[0]["slow"]
        verdict |= peaks.warming_up(track, horizon, position, verdict, seen)

    for c in range(MOST_COMPONENTS):
        work["forecast"][c] = x[c] if known else math.nan
    work["scale"], work["diverged"] = 0.0, 0
    return verdict, peak


@compiled
def _floors(
    constants: Constants, plan: Any, now: Now, window: int, out: Outputs, row: int, at: int
) -> tuple[float, float]:
    """The least that a peak's forecast and its bound can be."""
    if plan["series"] != PEAK:
        return -math.inf, -math.inf
    # The next gust shares all but one of its `window` of samples with this one.
    forecast = -math.inf if now.verdict & plan["hidden"] else now.x[1] * (1.0 - 1.0 / window)
    upper = -math.inf
    # A longer horizon holds all of a shorter one, whose row has been written.
    if plan["shorter"] and constants.options[0]["gusts"]:
        forecast = np.fmax(forecast, out.forecast[row, at + plan["shorter"]])
        upper = np.fmax(upper, out.upper[row, at + plan["shorter"]])
    return forecast, upper


@compiled
def _forget(state: State, plan: Any, k: int, node: int, counts: Any, is_counted: bool) -> None:
    """Drop a false start, whose scores one early spike would dominate for ever."""
    for slot in range(plan["first"], plan["first"] + plan["horizon"]):
        intervals.skip(plan["intervals"], state.pending[node, slot])
        for c in range(plan["size"]):
            entry = state.past[node, slot, c]
            entry["verdict"], entry["sample"] = MISSING, -math.inf
    if plan["series"] == PEAK:
        state.maxima[node, 0, plan["first"]] = state.maxima[node, 1, plan["first"]] = math.nan
    state.tracks[k, node]["errors"]["scored"] = 0
    if is_counted:
        counts["scored"] = 0
        counts["error"] = counts["signal"] = counts["recent_error"] = counts["recent_signal"] = 0.0


@compiled
def _is_counted(plan: Any, k: int, samples: Array) -> bool:
    """Whether the stream's own error is this track's: the first's, or with no vane the speed's."""
    alone = plan["series"] == SPEED and not plan["column"] and samples[VECTOR]["verdict"] & MISSING
    return bool(k == 0 or alone)
