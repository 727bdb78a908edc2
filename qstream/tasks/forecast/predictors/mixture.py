"""The default on fast samples: a convex mixture of forecasts of the change.

    x̂[n + h] = x[n] + Σ shareₖ changeₖ,    shareₖ ≥ 0,    Σ shareₖ = 1

Its members are the six running means, the `anchored` filter on them, persistence, and the
`two_step` fit. The `shares` are those that would have given the least error so far.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qstream.tasks.forecast.measure import PEAK
from qstream.tasks.forecast.predictors import anchored, shares, two_step
from qstream.tasks.forecast.predictors.adaptive import FilterRule
from qstream.tasks.forecast.predictors.interface import Now
from qstream.tasks.forecast.predictors.shares import FILTER, TWO_STEP
from qstream.tasks.forecast.screen import MOST_COMPONENTS, UNUSABLE, WARMING_UP
from qstream.tasks.forecast.track import Sizes, Track
from qstream.toolkit import compiled

State = anchored.State
_FIELDS = [
    *anchored.FIELDS,
    ("waits_for", np.int64),
    ("mixture", shares.RECORD),
    ("two_step", two_step.RECORD, MOST_COMPONENTS),
]
_LARGEST_SINGLE = float(np.finfo(np.float32).max)


def start(tracks: Sequence[Track], sizes: Sizes) -> State:
    state = anchored.start(tracks, sizes, _FIELDS)
    for mixture, track in zip(state.record["mixture"], tracks, strict=True):
        mixture["shares"] = mixture["prior"] = shares.first_shares(track.horizon)
    # Shares are bounded, so they can learn before the screen has a scale. A peak must be whole.
    state.record["waits_for"][[track.series == PEAK for track in tracks]] = WARMING_UP
    return state


@compiled
def step(own: Any, rule: FilterRule, now: Now, work: Any) -> None:
    size, changes = min(now.size, MOST_COMPONENTS), work["changes"]
    anchored.learn(own, rule, now, work)
    unfit = UNUSABLE | own["waits_for"]
    if now.unbroken and not (now.verdict & UNUSABLE or now.was & unfit) and now.scale > 0.0:
        weight = 1.0 / now.scale
        for c in range(size):
            came = now.x[c] - now.old[c]
            fitted = two_step.learn(own["two_step"][c], -changes[c, 0], came, size * weight)
            changes[c, FILTER], changes[c, TWO_STEP] = now.past[c]["fitted"], fitted
            shares.observe(own["mixture"], changes, c, came, weight)
        keep = shares.refit(own["mixture"], now.horizon, size, work["pooled"])
        if keep:
            for c in range(size):
                two_step.solve(own["two_step"][c], keep)
    if now.verdict & UNUSABLE:
        return

    anchored.forecast(own, rule, now, work)
    for c in range(size):
        fitted = changes[c, FILTER] = work["y"][rule.form["offset"] + c]
        now.past[c]["fitted"] = fitted if abs(fitted) < _LARGEST_SINGLE else 0.0
        changes[c, TWO_STEP] = two_step.forecast(own["two_step"][c], -changes[c, 0])
        if not now.verdict & unfit:
            work["forecast"][c] += shares.blend(own["mixture"], changes, c)
