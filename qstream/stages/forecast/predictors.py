"""Forecasts by an adaptive filter: anchored on running means, or on a delay line as published.

A filter learns from the regressor of a horizon ago. That is not stored: a second copy of the means
or of the line, `lagged`, takes each sample as it leaves the pending forecasts.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qstream.stages.forecast.means import MEANS, advance, empty, slide
from qstream.stages.forecast.mixture import EXPERTS, FILTER, blend, observe, refit
from qstream.stages.forecast.screen import MOST_COMPONENTS, RESET, STEP, UNUSABLE, WARMING_UP
from qstream.toolkit import (
    Array,
    FilterConstants,
    FilterState,
    Floats,
    adapt,
    clear,
    compiled,
    predict,
    push,
    recent,
)

Rule: TypeAlias = tuple[FilterConstants, FilterState, Floats]
"""A filter, and the window of its examples."""

WORK = np.dtype(
    [(name, np.float64, MOST_COMPONENTS) for name in ("x", "old", "change", "d", "y")]
    + [("regressor", np.float64, MEANS * MOST_COMPONENTS), ("pooled", np.float64, EXPERTS**2)]
    + [("changes", np.float64, (MOST_COMPONENTS, EXPERTS))]
)
"""Scratch. `x` is the new sample, `old` that of a horizon ago, and `change` the forecast less x."""

EXAMPLES, _EXAMPLE_STRIDE = 200, 11
"""The MSD is measured on so many updates, so far apart; or half a horizon, since errors overlap."""
_LARGEST_SINGLE = float(np.finfo(np.float32).max)
_RUNAWAY = 1e4
"""A filter has diverged when its squared output is this many times that of its input."""


class Now(NamedTuple):
    """Where a track stands."""

    position: int
    verdict: int
    was: int
    """The verdict of a horizon ago."""
    scale: float
    """The mean squared change between samples."""


@compiled
def anchored(
    plan: Any,
    track: Any,
    work: Any,
    rule: Rule,
    node: int,
    due: Array,
    now: Now,
) -> bool:
    """Forecast the change from the sample, so that zero weights are persistence.

    It gives False if the filter diverged and started again.
    """
    position, verdict, was, scale = now
    size, offset, changes = min(plan["size"], MOST_COMPONENTS), plan["offset"], work["changes"]
    sound = True
    if not was & UNUSABLE:
        issued = position - plan["horizon"]
        advance(
            track["lagged"], plan["memories"], issued, was & STEP != 0, work["old"], size, changes
        )
        if not (verdict & UNUSABLE or was & WARMING_UP or track["step_at"] > issued):
            for c in range(size):
                work["d"][offset + c] = work["x"][c] - work["old"][c]
            if plan["filtered"]:
                unit, energy = scale, _pack(plan, work)
                if not plan["least_squares"]:
                    track["power"] += (energy - track["power"]) / min(track["updates"] + 1, 1000)
                    unit = max(scale, track["power"])
                sound = _learn(plan, track, work, rule, node, work["regressor"], 1.0 / unit)
            if plan["mixed"]:
                for c in range(size):
                    changes[c, FILTER] = due[c]["fitted"]
                    observe(track["mixture"], changes, c, work["d"][offset + c], 1.0 / scale)
                refit(track["mixture"], plan["prior"], plan["horizon"], size, work["pooled"])
    if verdict & UNUSABLE:
        return True

    advance(
        track["means"], plan["memories"], position, verdict & STEP != 0, work["x"], size, changes
    )
    if plan["filtered"]:
        energy = _pack(plan, work)
        predict(rule[0], rule[1], node, work["regressor"], work["y"])
        sound = sound and _energy(work["y"], plan["width"]) <= _RUNAWAY * (energy + scale)
    if not sound:
        clear(rule[0], rule[1], node)
    for c in range(size):
        change = changes[c, FILTER] = work["y"][offset + c] if sound else 0.0
        due[c]["fitted"] = change if abs(change) < _LARGEST_SINGLE else 0.0
        if plan["mixed"]:
            change = blend(track["mixture"], changes, c)
        work["change"][c] = 0.0 if verdict & WARMING_UP else change
    return sound


@compiled
def delay_line(
    plan: Any,
    track: Any,
    work: Any,
    rule: Rule,
    node: int,
    lines: Floats,
    now: Now,
) -> bool:
    """Map the last samples, just as they are, to a later one. The rest is as for `anchored`."""
    position, verdict, was, _ = now
    inputs, issued = plan["taps"] * plan["width"], position - plan["horizon"]
    line, lagged, sound = lines[0, :inputs], lines[1, :inputs], not verdict & RESET
    if not was & UNUSABLE and _extend(
        plan, work, lagged, track["lagged"], issued, was, work["old"]
    ):
        track["gap_at"] = issued
    whole = issued - track["gap_at"] >= plan["taps"] - 1  # Nothing is learned across a gap.
    if verdict & UNUSABLE:
        return True
    _extend(plan, work, line, track["means"], position, verdict, work["x"])
    if whole and not was & UNUSABLE and track["step_at"] <= issued:
        sound &= _learn(plan, track, work, rule, node, lagged, 1.0)
    predict(rule[0], rule[1], node, line, work["y"])
    sound = sound and _energy(work["y"], plan["width"]) <= _RUNAWAY * _energy(line, inputs)
    if not sound:
        clear(rule[0], rule[1], node)
    for c in range(plan["size"]):
        work["change"][c] = work["y"][plan["offset"] + c] - work["x"][c] if sound else 0.0
    return sound


@compiled
def trailing_mean(plan: Any, work: Any, windows: Floats, now: Now) -> None:
    """The baseline: the mean of the last ten minutes' usable samples."""
    for c in range(plan["outputs"]):
        if now.verdict & RESET:
            empty(windows[c])
        value = math.nan if now.verdict & UNUSABLE else work["x"][c]
        mean = slide(windows[c], plan["mean_window"], now.position, value)
        work["change"][c] = 0.0 if now.verdict & UNUSABLE else mean - value


@compiled
def _extend(
    plan: Any, work: Any, line: Floats, clock: Any, position: int, verdict: int, x: Floats
) -> bool:
    """Push the sample, and leave it as the target. It also stands in for any gap before it."""
    elapsed = position - clock["position"] if clock["position"] else 1
    clock["position"] = position
    for c in range(plan["size"]):
        work["d"][plan["offset"] + c] = x[c]
    for _ in range(plan["taps"] if verdict & STEP else min(elapsed, plan["taps"])):
        push(line, work["d"][: plan["width"]])
    return bool(elapsed > 1 or verdict & STEP)


@compiled
def _learn(
    plan: Any, track: Any, work: Any, rule: Rule, node: int, x: Floats, weight: float
) -> bool:
    constants, state, examples = rule
    track["updates"] += 1
    if plan["main"] and track["updates"] % max(_EXAMPLE_STRIDE, plan["horizon"] // 2) == 0:
        row, inputs = recent.next_row(examples), plan["taps"] * plan["width"]
        for i in range(examples.shape[1]):
            examples[row, i] = x[i] if i < inputs else work["d"][i - inputs]
    return adapt(constants, state, node, x, work["d"], work["y"], weight)


@compiled
def _pack(plan: Any, work: Any) -> float:
    """Write the means' offsets as the filter's regressor, and give its energy."""
    energy = 0.0
    for c in range(min(plan["size"], MOST_COMPONENTS)):
        for k in range(MEANS):
            offset = work["changes"][c, k]
            work["regressor"][np.uint64(k * plan["width"] + plan["offset"] + c)] = offset
            energy += offset * offset
    return energy


@compiled
def _energy(values: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i] * values[i]
    return total
