"""The compiled loop. A forecast is made in three parts:

1. `observe` screens and measures each row.
2. One of the `predictors` forecasts each track from its sample.
3. `intervals` scores the forecast that has come due, and puts bounds on the new one.
"""

import math
from typing import Any

import numpy as np

from qstream.tasks.forecast import intervals
from qstream.tasks.forecast.axes import bearing
from qstream.tasks.forecast.intervals import SCORE_COUNT, SQUARED
from qstream.tasks.forecast.measure import (
    GUST,
    NO_GUST,
    PEAK,
    SPEED,
    VECTOR,
    average,
    horizontal_speed,
    measure,
    read,
    resume,
    write_measured,
)
from qstream.tasks.forecast.predictors import choice
from qstream.tasks.forecast.predictors.adaptive import FilterRule
from qstream.tasks.forecast.predictors.interface import Now
from qstream.tasks.forecast.predictors.logger_inputs import Surroundings
from qstream.tasks.forecast.results import Outputs, write_chances, write_wind
from qstream.tasks.forecast.screen import (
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
from qstream.tasks.forecast.state import ForecastConstants, ForecastState
from qstream.toolkit import Array, FilterState, Floats, Segment, compiled, score, take_holds

BLOCK = 64
_IN_GAP = -1
"""The row of a sample that never arrived."""


@compiled
def slide(maxima: Floats, past: Array, slot: int, gust: float, verdict: int, hidden: int) -> float:
    """The greatest gust of the last horizon that is not `hidden`, or NaN. It is van Herk's method.

    `maxima[0]` is that of this lap of `past`, and `maxima[i]` that of the last lap from slot i on.
    They are worked out again if the first is NaN.
    """
    horizon = len(past)
    if slot == 0 or math.isnan(maxima[0]):
        later = earlier = -math.inf
        for i in range(horizon - 1, slot, -1):
            later = maxima[i] = _greater(
                later, past[i, 1]["sample"], past[i, 0]["verdict"] & hidden
            )
        for i in range(slot):
            earlier = _greater(earlier, past[i, 1]["sample"], past[i, 0]["verdict"] & hidden)
        maxima[0] = earlier
    maxima[0] = _greater(maxima[0], gust, verdict & hidden)
    peak = max(maxima[0], maxima[slot + 1] if slot + 1 < horizon else -math.inf)
    return peak if peak > -math.inf else math.nan


@compiled
def warming_up(track: Any, horizon: int, position: int, verdict: int, seen: bool) -> int:
    """That flag, until a horizon has been `seen` since the start or an outage."""
    if seen:
        if verdict & RESET or position - track["seen_at"] > horizon:
            track["whole_from"] = position + horizon - 1
        track["seen_at"] = position
    return WARMING_UP if position < track["whole_from"] else 0


@compiled
def _greater(peak: float, gust: float, is_hidden: int) -> float:
    return gust if gust > peak and not is_hidden else peak


@compiled
def observe(
    constants: ForecastConstants,
    state: ForecastState,
    segment: Segment,
    at: tuple[int, int],
    position: int,
    samples: Array,
) -> None:
    """Fill in the `samples` of a row and node, and write the results that are measured."""
    (row, node), options, out = at, constants.options[0], Outputs(*segment.outputs)
    sensor, windows, screens = state.sensors[node], state.windows[node], state.screens[node]
    wind, speeds, gusts, directions, _, _ = segment.inputs
    size, x = options["components"], samples[VECTOR]["x"]
    for c in range(MOST_COMPONENTS):
        x[c] = wind[row, node * size + c] if c < size else 0.0
    speed = horizontal_speed(x[0], x[1], speeds[at])
    readings = speeds[at], gusts[at], directions[at]
    flag = read(options, screens, samples, position, segment.dt, readings)
    out.sample[at] = samples[SPEED]["x"][0]
    if out.measured_direction.shape[1]:
        out.measured_direction[at] = bearing(x[0], x[1], options["origin"], options["turn"])

    speed, gust = measure(sensor, windows, position, segment.dt, speed), samples[GUST]["x"][0]
    if not math.isnan(speed):
        sensor["speed"], sensor["u"], sensor["v"] = speed, x[0], x[1]
    if not math.isnan(gust):
        sensor["gust"] = gust
    # Its gust is all that a sensor of gusts alone can tell of the speed.
    told = gust if math.isnan(speed) and not screens[SPEED]["readings"] else speed
    watched = write_measured(out, row, node, told, gust, constants.levels)

    peak = samples[PEAK]
    if options["peaks"]:
        mean, u, v = average(options, sensor, windows, samples, position)
        if options["gusts"]:
            if not (options["slow"] or math.isnan(watched)):
                sensor["gust"] = watched
                if peak["verdict"] & (SPIKE | STUCK):  # Results hold what alarms saw.
                    peak["x"][0], mean, u, v = watched, np.fmax(speed, mean), x[0], x[1]
            out.speed[at], out.gust[at] = mean, peak["x"][0]
            if size > 1:
                out.direction[at] = bearing(u, v, options["origin"], options["turn"])

    verdict = peak["verdict"]
    if verdict & MISSING and options["gusts"] and not samples[SPEED]["verdict"] & MISSING:
        verdict = NO_GUST | samples[SPEED]["verdict"]
    segment.flag[at] = flag | (verdict & ~STEP)


@compiled
def run(constants: ForecastConstants, state: ForecastState, segment: Segment) -> None:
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
    constants: ForecastConstants,
    state: ForecastState,
    segment: Segment,
    k: int,
    node: int,
    row: int,
    position: int,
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
    rule = FilterRule(
        form, (form["address"], constants.numbers[k]), learned, node, filters.examples
    )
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
    constants: ForecastConstants,
    state: ForecastState,
    k: int,
    node: int,
    slot: int,
    position: int,
    sample: Any,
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
        x[0] = slide(maxima[0, first:], past, slot - first, x[1], verdict, plan["hidden"])
        peak = slide(maxima[1, first:], past, slot - first, x[1], verdict, MISSING)
        seen = known and not constants.options[0]["slow"]
        verdict |= warming_up(track, horizon, position, verdict, seen)

    for c in range(MOST_COMPONENTS):
        work["forecast"][c] = x[c] if known else math.nan
    work["scale"], work["diverged"] = 0.0, 0
    return verdict, peak


@compiled
def _floors(
    constants: ForecastConstants, plan: Any, now: Now, window: int, out: Outputs, row: int, at: int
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
def _forget(
    state: ForecastState, plan: Any, k: int, node: int, counts: Any, is_counted: bool
) -> None:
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
