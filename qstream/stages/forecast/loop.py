"""The compiled loop: a block of rows is measured, and then each track steps through it."""

import math
from typing import Any, NamedTuple

import numpy as np

from qstream.stages.forecast import intervals, regression
from qstream.stages.forecast.axes import bearing
from qstream.stages.forecast.intervals import SCORE_COUNT, SQUARED
from qstream.stages.forecast.measure import (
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
    wind_speed,
    write_measured,
)
from qstream.stages.forecast.peaks import note_gust, slide_peak
from qstream.stages.forecast.plan import ANCHORED, DELAY_LINE, MEAN, REGRESSION
from qstream.stages.forecast.predictors import Now, anchored, delay_line, trailing_mean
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
from qstream.stages.forecast.state import State
from qstream.toolkit import Array, FilterState, Floats, Segment, compiled, score, take_holds

BLOCK = 64
OPTIONS = np.dtype(
    [("components", np.int64), ("horizons", np.int64)]
    + [(name, np.float64) for name in ("origin", "unturned", "turn")]
    + [(name, bool) for name in ("screen", "slow", "gusts", "peaks")],
    align=True,
)
"""`origin` and `turn` are those of `orient`; `unturned` is the origin without the north offset."""

_IN_GAP = -1
"""The row of a sample that never arrived."""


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
    gap, rows, nodes = min(segment.gap, FAR), len(segment.t), len(state.sensors)
    for node in range(nodes):
        resume(state.sensors[node], state.windows[node], state.position[0], gap, segment.dt)

    for first in range(0, max(rows, 1), BLOCK):
        count, start = min(BLOCK, rows - first), state.position[0] + gap + 1
        for n in range(count):
            for node in range(nodes):
                _observe(constants, state, segment, node, first + n, start + n)
        for turn in range(len(constants.plans)):
            k = constants.plans[turn]["turn"]
            # Once a gap has emptied the buffers, whole laps of it change nothing.
            reach, horizon = constants.plans[k]["reach"], constants.plans[k]["horizon"]
            lost = min(gap, reach + (gap - reach) % horizon)
            for n in range(-lost, count):
                row = _IN_GAP if n < 0 else first + n
                position = start + n - (gap - lost if n < 0 else 0)
                for node in range(nodes):
                    _step(constants, state, segment, k, node, row, position)
        state.position[0], gap = start + count - 1, 0

    for row in range(rows):
        for node in range(nodes):
            flag, counts = segment.flag[row, node], segment.counters[node]
            counts["missing"] += flag & MISSING != 0
            counts["spike"] += flag & SPIKE != 0
            counts["stuck"] += flag & STUCK != 0
            counts["resets"] += flag & RESET != 0


@compiled
def _observe(
    constants: Constants, state: State, segment: Segment, node: int, row: int, position: int
) -> None:
    """Judge one node's readings, and write the results that are measured, not forecast."""
    options, sensor, windows = constants.options[0], state.sensors[node], state.windows[node]
    samples, out = constants.samples[row % BLOCK, node], Outputs(*segment.outputs)
    wind, speeds, gusts, directions, _, _ = segment.inputs
    size, x = options["components"], samples[VECTOR]["x"]
    for c in range(MOST_COMPONENTS):
        x[c] = wind[row, node * size + c] if c < size else 0.0
    speed = horizontal_speed(x[0], x[1], speeds[row, node])
    readings = speeds[row, node], gusts[row, node], directions[row, node]
    flag = read(options, state.screens[node], samples, position, segment.dt, readings)
    out.sample[row, node] = samples[SPEED]["x"][0]
    if out.measured_direction.shape[1]:
        out.measured_direction[row, node] = bearing(x[0], x[1], options["origin"], options["turn"])

    speed = measure(sensor, windows, position, segment.dt, speed)
    gust = samples[GUST]["x"][0]
    if not math.isnan(speed):
        sensor["speed"], sensor["u"], sensor["v"] = speed, x[0], x[1]
    elif not state.screens[node, SPEED]["readings"]:
        speed = gust  # All that a sensor of gusts alone can tell of the speed.
    if not math.isnan(gust):
        sensor["gust"] = gust
    watched = write_measured(out, row, node, speed, gust, constants.levels)

    if options["peaks"]:
        present, u, v = average(options, sensor, windows, samples, position)
        if options["gusts"]:
            if not (options["slow"] or math.isnan(watched)):
                sensor["gust"] = watched
            out.speed[row, node], out.gust[row, node] = present, samples[PEAK]["x"][0]
            if size > 1:
                out.direction[row, node] = bearing(u, v, options["origin"], options["turn"])

    verdict = samples[PEAK]["verdict"]
    if verdict & MISSING and options["gusts"] and not samples[SPEED]["verdict"] & MISSING:
        verdict = NO_GUST | samples[SPEED]["verdict"]
    segment.flag[row, node] = flag | (verdict & ~STEP)


@compiled
def _step(
    constants: Constants, state: State, segment: Segment, k: int, node: int, row: int, position: int
) -> None:
    """One sample of track k: learn from the forecast that is due, score it, and issue the next."""
    options, plan, work = constants.options[0], constants.plans[k], constants.work[k]
    track, histogram, counts = state.tracks[k, node], state.histograms[k, node], segment.counters
    samples = constants.samples[BLOCK if row == _IN_GAP else row % BLOCK, node]
    sample, out = samples[plan["series"]], Outputs(*segment.outputs)
    horizon, size, verdict, x = plan["horizon"], plan["size"], sample["verdict"], work["x"]
    pending = state.pending[node, plan["first"] : plan["first"] + horizon * size]
    slot = position % horizon
    due, peaks = pending[slot * size :], state.peaks[node, plan["peaks"] :]

    # Take the sample. A peak track's is the last horizon's peak, then the gust itself.
    for c in range(MOST_COMPONENTS):
        x[c], work["change"][c] = sample["x"][c], 0.0
        work["old"][c] = due[min(c, size - 1)]["sample"]
    if verdict & STEP:
        track["step_at"] = position
    if verdict & RESET:
        _forget(plan, track, pending, peaks, samples, counts[node])
    known = not verdict & plan["hidden"]
    if plan["series"] == PEAK:
        x[1] = x[0] if known else -math.inf
        x[0] = slide_peak(pending, peaks, slot, x[1])
        if known and not options["slow"]:
            note_gust(track, horizon, position, verdict)
        verdict |= WARMING_UP if position < track["whole_from"] else 0

    # Each model learns, and leaves the change that it forecasts in `work`.
    now = Now(position, verdict, due[0]["verdict"], sample["scale"])
    learned = FilterState(state.weights[k], state.memory[k])
    rule = (plan["address"], constants.numbers[k]), learned, state.examples
    sound, anchor, scale = True, x[0], 0.0
    if plan["model"] == ANCHORED:
        sound = anchored(plan, track, work, rule, node, due, now)
    elif plan["model"] == DELAY_LINE:
        sound = delay_line(plan, track, work, rule, node, state.lines[k, node], now)
    elif plan["model"] == MEAN:
        trailing_mean(plan, work, state.lines[k, node], now)
    elif plan["model"] == REGRESSION and row != _IN_GAP:
        _gather(options, plan, samples, segment, row, node, constants.factor[-1])
        model, at = state.regression, plan["regression"] * len(state.sensors) + node
        outcome = x[0], x[0] - due[0]["forecast"], segment.t[row]
        anchor, work["change"][0], scale = _regress(
            options, plan, track, model, at, samples, now, outcome, constants.factor
        )
        known = not math.isnan(anchor)
    if plan["filtered"] and plan["main"]:
        counts[node]["held"] += take_holds(rule[0], learned, node)

    # A longer horizon holds all of a shorter one, whose row has been written.
    at, shorter = node * options["horizons"] + plan["column"], plan["shorter"]
    if known:
        scores = out.scores[row, (node * len(constants.plans) + k) * SCORE_COUNT :]
        _score(plan, track["errors"], histogram, samples, due, x, scores, counts[node])
        # The next gust shares all but one sample with this one, so no peak is under that share.
        share = 1.0 - 1.0 / state.sensors[node]["window"]
        floor = x[1] * share if plan["series"] == PEAK else 0.0
        least_upper = -math.inf
        if shorter and plan["published"]:
            floor = np.fmax(floor, out.forecast[row, at + shorter])
            least_upper = np.fmax(least_upper, out.upper[row, at + shorter])
        work["change"][0] += anchor
        intervals.issue(plan, track, histogram, due, work, (floor, least_upper), scale)
    for c in range(min(size, MOST_COMPONENTS)):
        due[c]["sample"] = x[c]
        due[c]["forecast"] = due[c]["forecast"] if known else math.nan
    due[0]["verdict"] = verdict
    if row == _IN_GAP:
        return

    # An unusable row repeats the newest forecast, unless the wind goes on without its direction.
    if plan["series"] == VECTOR and not (known or samples[SPEED]["verdict"] & UNUSABLE):
        intervals.withdraw(track["issued"])
    write_wind(out, row, at, plan, track["issued"], options)
    if plan["series"] == PEAK:
        write_chances(out.probability[row], at, shorter, constants.levels, track, histogram)
        if plan["published"]:
            out.peak[row, at] = x[0]
            segment.flag[row, node] |= verdict & WARMING_UP
    segment.flag[row, node] |= 0 if sound else RESET
    if segment.dt:
        out.valid_time[row, plan["column"]] = segment.t[row] + horizon * segment.dt


@compiled
def _forget(
    plan: Any, track: Any, pending: Array, peaks: Floats, samples: Array, counts: Any
) -> None:
    """Drop a false start, whose scores one early spike would dominate for ever."""
    for i in range(len(pending)):
        entry = pending[i]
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
def _gather(
    options: Any, plan: Any, samples: Array, segment: Segment, row: int, node: int, others: Floats
) -> None:
    """The regression's other series: the gust or the speed, the deviation, and each neighbour."""
    _, _, _, _, deviations, side = segment.inputs
    other = samples[SPEED if options["gusts"] else GUST]
    others[0] = math.nan if other["verdict"] & UNUSABLE else other["x"][0]
    others[1] = wind_speed(deviations[row, node])
    for i in range(side.shape[1] // 2):
        age, speed = side[row, 2 * i], side[row, 2 * i + 1]
        stale = 0.0 < max(3, plan["horizon"]) * segment.dt < age
        others[regression.OWN_SERIES + i] = math.nan if stale else speed


@compiled
def _regress(
    options: Any,
    plan: Any,
    track: Any,
    model: regression.Regression,
    at: int,
    samples: Array,
    now: Now,
    outcome: tuple[float, float, float],
    work: Floats,
) -> tuple[float, float, float]:
    """The present value, its forecast change, and the scale of that forecast's error.

    `outcome` is the value that came due, its error and its time. A spike or a stuck reading teaches
    nothing, but may be the weather: it is forecast to persist.
    """
    (came, error, t), verdict = outcome, now.verdict
    value = math.nan if verdict & plan["hidden"] else samples[plan["series"]]["x"][0]
    if options["gusts"] and not verdict & (SPIKE | STUCK):
        value = regression.likely_gust(model.fit[at], value, work[-1, 0])
        verdict = samples[SPEED]["verdict"] if verdict & MISSING else verdict
    if verdict & (UNUSABLE | WARMING_UP) or math.isnan(value):
        return value, 0.0, 0.0
    if not math.isnan(error):
        regression.learn(plan, model, at, now.position - plan["horizon"], came, error, work)

    if verdict & STEP:
        track["means"]["position"] = 0  # The old level says nothing of the new.
    vector = samples[VECTOR]
    usable = math.nan if vector["verdict"] & UNUSABLE else 1.0
    wind = value, usable * vector["x"][0], usable * vector["x"][1], t
    change, scale = regression.forecast(plan, track["means"], model, at, now.position, wind, work)
    return value, change, scale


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
    if plan["by_histogram"] or (plan["series"] == PEAK and len(histogram)):
        intervals.count(histogram, error, due[0]["scale"])
    if _is_counted(plan, samples):
        score(counts, scores[SQUARED], signal)
