"""The compiled loop: a block of rows is measured, and then each track follows it."""

import math
from typing import Any, NamedTuple

import numpy as np

from qstream.arrays import Array, Floats
from qstream.compiler import compiled
from qstream.filters.steps import FilterState
from qstream.stages import counters
from qstream.stages.forecast import intervals, regression
from qstream.stages.forecast.axes import bearing
from qstream.stages.forecast.intervals import SCORES, SQUARED, chance, quantile
from qstream.stages.forecast.means import empty, slide
from qstream.stages.forecast.measure import (
    GUST,
    NO_GUST,
    PEAK,
    SPEED,
    VECTOR,
    average,
    measure,
    read,
    resume,
    wind_speed,
)
from qstream.stages.forecast.plan import ANCHORED, DELAY_LINE, MEAN, REGRESSION
from qstream.stages.forecast.predictors import anchored, delay_line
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
from qstream.stages.forecast.state import State
from qstream.stages.task import Segment

BLOCK = 64
OPTIONS = np.dtype(
    [("components", np.int64), ("horizons", np.int64)]
    + [(name, np.float64) for name in ("origin", "unturned", "turn")]
    + [(name, bool) for name in ("screen", "slow", "gusts", "peaks")],
    align=True,
)
"""`origin` and `turn` are those of `orient`; `unturned` is the origin without the north offset."""

OUTPUTS = (
    *("forecast", "lower", "upper", "peak", "gust", "speed", "speed_lower", "speed_upper"),
    *("direction", "probability", "valid_time"),
    *("measured_speed", "measured_gust", "passed", "scores", "sample"),
)
"""The last five are not published: what alarms see as measured, whether that `passed` each level,
the `SCORES` of the forecasts that came due, and the sample's speed and horizontal components."""
_FORECAST, _LOWER, _UPPER, _PEAK, _GUST, _SPEED = range(6)
_DIRECTION, _PROBABILITY, _VALID_TIME = range(8, 11)
_MEASURED_SPEED, _MEASURED_GUST, _PASSED, _SCORES, _SAMPLE = range(11, 16)
_SCORE_COUNT = len(SCORES)


class Constants(NamedTuple):
    """The settings, then scratch."""

    options: Array
    plans: Array
    levels: Floats
    numbers: Floats
    """Each track's filter's."""
    samples: Array
    """A block, by row, node and series. Its last row is missing, and stands for a gap."""
    work: Array
    factor: Floats


@compiled
def run(constants: Constants, state: State, segment: Segment) -> None:
    gap, rows = min(segment.gap, FAR), len(segment.t)
    for node in range(len(state.sensors)):
        resume(state.sensors[node], state.windows[node], state.position[0], gap, segment.dt)
    for first in range(0, max(rows, 1), BLOCK):
        count, position = min(BLOCK, rows - first), state.position[0] + gap + 1
        for row in range(count):
            for node in range(len(state.sensors)):
                samples = constants.samples[row, node]
                _observe(constants, state, segment, samples, first + row, node, position + row)
        for k in range(len(constants.plans)):
            _follow(constants, state, segment, k, first, count, position, gap)
        state.position[0], gap = position + count - 1, 0
    for row in range(rows):
        for node in range(len(state.sensors)):
            flag, counts = segment.flag[row, node], segment.counters[node]
            counts["missing"] += flag & MISSING != 0
            counts["spike"] += flag & SPIKE != 0
            counts["stuck"] += flag & STUCK != 0
            counts["resets"] += flag & RESET != 0


@compiled
def _observe(
    constants: Constants,
    state: State,
    segment: Segment,
    samples: Array,
    row: int,
    node: int,
    position: int,
) -> None:
    """Judge one node's readings, and write the results that are measured, not forecast."""
    options, sensor, windows = constants.options[0], state.sensors[node], state.windows[node]
    wind, speeds, gusts, directions, _, _ = segment.inputs
    out, size, x = segment.outputs, options["components"], samples[VECTOR]["x"]
    for c in range(MOST_COMPONENTS):
        x[c] = wind[row, node * size + c] if c < size else 0.0
    readings = speeds[row, node], gusts[row, node], directions[row, node]
    flag = read(options, state.screens[node], samples, position, segment.dt, readings)
    speed = measure(sensor, windows, position, segment.dt, samples[SPEED]["x"][0])
    gust, sample = samples[GUST]["x"][0], out[_SAMPLE][row, 3 * node :]
    sample[0], sample[1], sample[2] = samples[SPEED]["x"][0], x[0], x[1]
    if not math.isnan(speed):
        sensor["speed"], sensor["u"], sensor["v"] = speed, x[0], x[1]
    elif not state.screens[node, SPEED]["readings"]:
        speed = gust  # All that a sensor of gusts alone can tell of the speed.
    if not math.isnan(gust):
        sensor["gust"] = gust
    out[_MEASURED_SPEED][row, node] = watched = speed

    if options["peaks"]:
        present, u, v = average(options, sensor, windows, samples, position)
        if options["gusts"]:
            out[_MEASURED_GUST][row, node] = watched = np.fmax(gust, speed)
            if not (options["slow"] or math.isnan(watched)):
                sensor["gust"] = watched
            out[_SPEED][row, node], out[_GUST][row, node] = present, samples[PEAK]["x"][0]
            if size > 1:
                out[_DIRECTION][row, node] = bearing(u, v, options["origin"], options["turn"])
        for k in range(len(constants.levels)):
            if not math.isnan(watched):
                passed = out[_PASSED][row, node * options["horizons"] * len(constants.levels) :]
                for column in range(options["horizons"]):
                    passed[column * len(constants.levels) + k] = watched > constants.levels[k]
    verdict = samples[PEAK]["verdict"]
    if verdict & MISSING and options["gusts"] and not samples[SPEED]["verdict"] & MISSING:
        verdict = NO_GUST | samples[SPEED]["verdict"]
    segment.flag[row, node] = flag | (verdict & ~STEP)


@compiled
def _follow(
    constants: Constants,
    state: State,
    segment: Segment,
    k: int,
    first: int,
    count: int,
    start: int,
    gap: int,
) -> None:
    """Take track k through the gap, then the `count` rows from `first`, at positions from `start`.

    At each: score the forecast that is due, learn from it, and issue the next.
    """
    options, plan, work = constants.options[0], constants.plans[k], constants.work[k]
    horizon, size, nodes = plan["horizon"], plan["size"], len(state.sensors)
    learned = FilterState(state.weights[k], state.memory[k])
    rule = (plan["address"], constants.numbers[k]), learned, state.examples
    x, change, tracks = work["x"], work["change"], len(constants.plans)
    # Once a gap has emptied the buffers, whole laps of it change nothing.
    steps = min(gap, plan["reach"] + (gap - plan["reach"]) % horizon)
    for n in range(-steps, count):
        position, row = start + n - (gap - steps if n < 0 else 0), first + n
        slot = position % horizon
        for node in range(nodes):
            track, samples = state.tracks[k, node], constants.samples[max(n, -1), node]
            sample = samples[plan["series"]]
            verdict, scale = sample["verdict"], sample["scale"]
            pending = state.pending[node, plan["first"] : plan["first"] + horizon * size]
            due, peaks = pending[slot * size :], state.peaks[node, plan["peaks"] :]
            for c in range(MOST_COMPONENTS):
                x[c], change[c] = sample["x"][c], 0.0
                work["old"][c] = due[min(c, size - 1)]["sample"]
            if verdict & STEP:
                track["step_at"] = position
            if verdict & RESET:
                _forget(plan, track, pending, peaks, samples, segment.counters[node])
            known = not verdict & plan["hidden"]
            if plan["series"] == PEAK:
                x[1] = x[0] if known else -math.inf
                x[0] = _slide_peak(pending, peaks, slot, x[1])
                if known and not options["slow"]:
                    if verdict & RESET or position - track["seen_at"] > horizon:
                        track["whole_from"] = position + horizon - 1
                    track["seen_at"] = position
                verdict |= WARMING_UP if position < track["whole_from"] else 0

            sound, anchor, fitted_scale = True, x[0], 0.0
            now = position, verdict, np.int64(due[0]["verdict"]), scale
            if plan["model"] == ANCHORED:
                sound = anchored(plan, track, work, rule, node, due, now)
            elif plan["model"] == DELAY_LINE:
                sound = delay_line(plan, track, work, rule, node, state.lines[k, node], now)
            elif plan["model"] == MEAN:
                _average(plan, work, state.lines[k, node], position, verdict)
            elif plan["model"] == REGRESSION and n >= 0:
                anchor, fitted_scale = _regress(
                    constants, state, segment, samples, k, node, row, due, now
                )
                known = not math.isnan(anchor)
            histogram = state.histograms[k, node]
            if known:
                scores = segment.outputs[_SCORES][row, (node * tracks + k) * _SCORE_COUNT :]
                counts = segment.counters[node]
                _score(plan, track["errors"], histogram, samples, due, x, scores, counts)
                floor = x[1] * (1.0 - 1.0 / state.sensors[node]["window"])
                change[0] += anchor
                _issue(plan, track, histogram, due, work, floor, fitted_scale)
            for c in range(min(size, MOST_COMPONENTS)):
                due[c]["sample"] = x[c]
                due[c]["forecast"] = due[c]["forecast"] if known else math.nan
            due[0]["verdict"] = verdict
            if n < 0:
                continue
            if plan["series"] == VECTOR and not (known or samples[SPEED]["verdict"] & UNUSABLE):
                for band in range(3):  # The wind goes on without its direction.
                    for c in range(MOST_COMPONENTS):
                        track["issued"][band, c] = math.nan
            _publish(options, constants.levels, segment, plan, track, histogram, row, node, x[0])
            segment.flag[row, node] |= 0 if sound else RESET
            if plan["series"] == PEAK and plan["published"]:
                segment.flag[row, node] |= verdict & WARMING_UP


@compiled
def _slide_peak(pending: Array, peaks: Floats, slot: int, gust: float) -> float:
    """The greatest gust of the last horizon, by van Herk's method, or NaN if there was none.

    `peaks[0]` is that of this lap so far, and `peaks[i]` that of the last lap from slot i on.
    """
    if slot == 0:
        for i in range(len(pending) // 2 - 1, 0, -1):
            peaks[i] = max(pending[2 * i + 1]["sample"], peaks[i + 1])
    peaks[0] = max(peaks[0], gust) if slot else gust
    peak = max(peaks[0], peaks[slot + 1])
    return peak if peak > -math.inf else math.nan


@compiled
def _forget(
    plan: Any, track: Any, pending: Array, peaks: Floats, samples: Array, counts: Any
) -> None:
    """Drop a false start, whose scores one early spike would dominate for ever."""
    for entry in pending:
        entry["verdict"], entry["sample"], entry["forecast"] = MISSING, -math.inf, math.nan
    for i in range(plan["horizon"] if plan["series"] == PEAK else 0):
        peaks[i] = -math.inf
    track["errors"]["scored"] = 0
    if _is_counted(plan, samples):
        counts["scored"] = 0
        counts["error"] = counts["signal"] = counts["recent_error"] = counts["recent_signal"] = 0.0


@compiled
def _is_counted(plan: Any, samples: Array) -> bool:
    """Whether the stream's own error is this track's: the first's, or with no vane the speed's."""
    alone = plan["series"] == SPEED and not plan["column"] and samples[VECTOR]["verdict"] & MISSING
    return bool(plan["main"] or alone)


@compiled
def _average(plan: Any, work: Any, windows: Floats, position: int, verdict: int) -> None:
    """The trailing mean of the usable samples."""
    for c in range(plan["outputs"]):
        if verdict & RESET:
            empty(windows[c])
        value = math.nan if verdict & UNUSABLE else work["x"][c]
        mean = slide(windows[c], plan["mean_window"], position, value)
        work["change"][c] = 0.0 if verdict & UNUSABLE else mean - value


@compiled
def _regress(
    constants: Constants,
    state: State,
    segment: Segment,
    samples: Array,
    k: int,
    node: int,
    row: int,
    due: Array,
    now: tuple[int, int, int, float],
) -> tuple[float, float]:
    """Leave the change in `work`. Gives the value that it is from, and the scale of its error.

    A spike or a stuck reading teaches nothing, but may be the weather: it is forecast to persist.
    """
    options, plan, work = constants.options[0], constants.plans[k], constants.work[k]
    position, verdict, _, _ = now
    model, others = state.regression, constants.factor[-1]
    at, outcome = plan["regression"] * len(state.sensors) + node, work["x"][0]
    value = math.nan if verdict & plan["hidden"] else samples[plan["series"]]["x"][0]
    other = samples[SPEED if options["gusts"] else GUST]
    others[0] = math.nan if other["verdict"] & UNUSABLE else other["x"][0]
    if options["gusts"] and not verdict & (SPIKE | STUCK):
        value = regression.likely_gust(model.fit[at], value, others[0])
        verdict = other["verdict"] if verdict & MISSING else verdict
    if verdict & (UNUSABLE | WARMING_UP) or math.isnan(value):
        return value, 0.0
    error = outcome - due[0]["forecast"]
    if not math.isnan(error):
        regression.learn(
            plan, model, at, position - plan["horizon"], outcome, error, constants.factor
        )

    _, _, _, _, deviations, side = segment.inputs
    others[1] = wind_speed(deviations[row, node])
    for i in range(side.shape[1] // 2):
        stale = 0.0 < max(3, plan["horizon"]) * segment.dt < side[row, 2 * i]
        others[regression.OWN_SERIES + i] = math.nan if stale else side[row, 2 * i + 1]
    vector = samples[VECTOR]
    usable = math.nan if vector["verdict"] & UNUSABLE else 1.0
    present = value, usable * vector["x"][0], usable * vector["x"][1], segment.t[row]
    means = state.tracks[k, node]["means"]
    if verdict & STEP:
        means["position"] = 0  # The old level says nothing of the new.
    work["change"][0], scale = regression.forecast(
        plan, means, model, at, position, present, constants.factor
    )
    return value, scale


@compiled
def _score(
    plan: Any,
    errors: Any,
    histogram: Floats,
    samples: Array,
    due: Array,
    x: Floats,
    scores: Floats,
    counts: Any,
) -> None:
    error = x[0] - due[0]["forecast"]
    if math.isnan(error):
        if not errors["scored"] and not math.isnan(x[0]):
            intervals.guess(plan, errors, x, samples[plan["series"]]["scale"])
        return
    signal = intervals.score(plan, errors, due, x, scores)
    if plan["model"] == REGRESSION or (plan["series"] == PEAK and len(histogram)):
        intervals.count(histogram, error, due[0]["scale"])
    if _is_counted(plan, samples):
        counters.score(counts, scores[SQUARED], signal)


@compiled
def _issue(
    plan: Any,
    track: Any,
    histogram: Floats,
    due: Array,
    work: Any,
    floor: float,
    scale: float,
) -> None:
    """Give the new forecast its bounds, and keep it until it is due.

    The next gust shares all but one sample with the present one, so no peak is under `floor`.
    """
    errors, issued = track["errors"], track["issued"]
    for c in range(min(plan["outputs"], MOST_COMPONENTS)):
        forecast = work["change"][c] + (work["x"][c] if c else 0.0)
        below = above = errors["factor"][c] * errors["spread"][c]
        track["scale"] = scale or errors["spread"][c]
        if plan["model"] == REGRESSION:
            below = -track["scale"] * quantile(histogram, plan["tail"])
            above = track["scale"] * quantile(histogram, 1.0 - plan["tail"])
        least = -math.inf if plan["series"] == VECTOR else 0.0
        forecast = max(forecast, least, floor if plan["series"] == PEAK and floor > 0 else least)
        issued[0, c], issued[1, c] = forecast, max(forecast - below, least)
        issued[2, c] = max(forecast + above, least)
        entry = due[c]
        entry["forecast"], entry["scale"] = forecast, track["scale"]
        entry["below"], entry["above"] = below, above


@compiled
def _publish(
    options: Any,
    levels: Floats,
    segment: Segment,
    plan: Any,
    track: Any,
    histogram: Floats,
    row: int,
    node: int,
    peak: float,
) -> None:
    """Write the newest forecast, which an unusable row repeats."""
    out, issued = segment.outputs, track["issued"]
    at = node * options["horizons"] + plan["column"]
    if plan["series"] == VECTOR:
        for c in range(min(plan["size"], MOST_COMPONENTS)):
            for band in range(3):
                out[_FORECAST + band][row, at * plan["size"] + c] = issued[band, c]
        if plan["size"] > 1:
            direction = bearing(issued[0, 0], issued[0, 1], options["origin"], options["turn"])
            out[_DIRECTION][row, at] = direction
    elif plan["series"] == SPEED:
        for band in range(3):
            out[_SPEED + band][row, at] = issued[band, 0]
    else:
        if plan["published"]:
            out[_FORECAST][row, at], out[_UPPER][row, at] = issued[0, 0], issued[2, 0]
            out[_PEAK][row, at] = peak
        for k in range(len(levels)):
            probability = chance(histogram, levels[k] - issued[0, 0], track["scale"])
            out[_PROBABILITY][row, at * len(levels) + k] = probability
    if segment.dt:
        out[_VALID_TIME][row, plan["column"]] = segment.t[row] + plan["horizon"] * segment.dt
