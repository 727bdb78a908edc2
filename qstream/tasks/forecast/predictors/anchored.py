"""A filter on running means: it maps how far each lies from the sample to the coming change.

    x̂[n + h] = x[n] + wᵀ (m₁[n] − x[n], … m₆[n] − x[n])

So zero weights are persistence. It learns from the means of a horizon ago, which a second set of
means keeps up with.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qstream import filters
from qstream.tasks.forecast.means import MEANS, RUNNING_MEANS, advance
from qstream.tasks.forecast.predictors.adaptive import FilterRule, ask, teach
from qstream.tasks.forecast.predictors.interface import Now, teaches
from qstream.tasks.forecast.predictors.shares import memory_for
from qstream.tasks.forecast.screen import MOST_COMPONENTS, STEP, UNUSABLE, WARMING_UP
from qstream.tasks.forecast.settings import ForecastFilter
from qstream.tasks.forecast.track import Sizes, Track
from qstream.toolkit import Array, compiled

FIELDS = [
    *[("updates", np.int64), ("power", np.float64), ("memories", np.float64, MEANS)],
    *[("means", RUNNING_MEANS), ("lagged", RUNNING_MEANS)],
]
"""`power` is the regressor's mean energy."""
_POWER_MEMORY = 1000


class State(NamedTuple):
    record: Array


def with_defaults(choice: ForecastFilter, horizon: int) -> ForecastFilter:
    kind = choice.kind
    if issubclass(kind, filters.RLS):
        forgetting, delta = 1.0 - 1.0 / memory_for(horizon), 300.0 * math.sqrt(horizon)
        return choice.with_defaults(forgetting=forgetting, delta=delta, bounded=True)
    mu = 0.03 if kind.networked else 0.005 if issubclass(kind, filters.LMS) else 0.01
    return choice.with_defaults(mu=mu, delta=1.0, order=1 if kind.networked else 2)


def start(tracks: Sequence[Track], sizes: Sizes, fields: list[Any] = FIELDS) -> State:
    records = np.zeros((len(tracks), sizes.nodes), fields)
    for record, track in zip(records, tracks, strict=True):
        # The first mean is the sample before. The rest run from an eighth of a horizon to many.
        shortest, longest = max(2, track.horizon / 8), max(512, 48 * track.horizon)
        record["memories"] = 1, *np.geomspace(shortest, longest, MEANS - 1).round()
    return State(records)


@compiled
def step(own: Any, rule: FilterRule, now: Now, work: Any) -> None:
    learn(own, rule, now, work)
    if not now.verdict & UNUSABLE:
        forecast(own, rule, now, work)
        for c in range(0 if now.verdict & WARMING_UP else now.size):
            work["forecast"][c] += work["y"][rule.form["offset"] + c]


@compiled
def learn(own: Any, rule: FilterRule, now: Now, work: Any) -> None:
    """Leave the means' offsets of a horizon ago in `work["changes"]`, and teach the filter."""
    if now.was & UNUSABLE:
        return
    issued, stepped = now.position - now.horizon, now.was & STEP != 0
    advance(own["lagged"], own["memories"], issued, stepped, now.old, now.size, work["changes"])
    if rule.form["inputs"] and teaches(now):
        for c in range(min(now.size, MOST_COMPONENTS)):
            work["d"][rule.form["offset"] + c] = now.x[c] - now.old[c]
        own["updates"] += 1
        unit, energy = now.scale, _pack(rule.form, now.size, work)
        if not rule.form["least_squares"]:
            own["power"] += (energy - own["power"]) / min(own["updates"], _POWER_MEMORY)
            unit = max(unit, own["power"])
        teach(rule, work["regressor"], 1.0 / unit, own["updates"], now.horizon, work)


@compiled
def forecast(own: Any, rule: FilterRule, now: Now, work: Any) -> None:
    """Leave the means' offsets in `work["changes"]`, and the filter's change in `work["y"]`."""
    stepped = now.verdict & STEP != 0
    advance(own["means"], own["memories"], now.position, stepped, now.x, now.size, work["changes"])
    if rule.form["inputs"]:
        ask(rule, work["regressor"], _pack(rule.form, now.size, work) + now.scale, work)


@compiled
def _pack(form: Any, size: int, work: Any) -> float:
    """Write the means' offsets as the filter's regressor, and give its energy."""
    energy = 0.0
    for c in range(min(size, MOST_COMPONENTS)):
        for k in range(MEANS):
            offset = work["changes"][c, k]
            work["regressor"][np.uint64(k * form["width"] + form["offset"] + c)] = offset
            energy += offset * offset
    return energy
