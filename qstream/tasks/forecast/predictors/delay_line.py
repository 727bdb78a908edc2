"""The published forecaster: a filter maps the last samples, just as they are, to a later one.

    x̂[n + h] = wᵀ (x[n], x[n − 1], … x[n − L + 1])

It learns from the line of a horizon ago, which a second line keeps up with.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qstream import filters
from qstream.tasks.forecast.predictors.adaptive import FilterRule, ask, energy, teach
from qstream.tasks.forecast.predictors.interface import Now
from qstream.tasks.forecast.screen import RESET, STEP, UNUSABLE
from qstream.tasks.forecast.settings import ForecastFilter
from qstream.tasks.forecast.track import Sizes, Track
from qstream.toolkit import Array, Floats, compiled, push

TAPS, MU = 16, 2.5e-4
"""The published values."""
_RECORD = np.dtype([(name, np.int64) for name in ("line_at", "lagged_at", "gap_at", "updates")])


class State(NamedTuple):
    record: Array
    lines: Floats
    """The line, and that of a horizon ago."""


def with_defaults(choice: ForecastFilter) -> ForecastFilter:
    return choice.with_defaults(mu=MU) if issubclass(choice.kind, filters.LMS) else choice


def start(tracks: Sequence[Track], sizes: Sizes) -> State:
    each, inputs = (len(tracks), sizes.nodes), (t.filter.inputs for t in tracks if t.filter)
    return State(np.zeros(each, _RECORD), np.zeros((*each, 2, max(inputs, default=0))))


@compiled
def step(own: Any, lines: Floats, rule: FilterRule, now: Now, work: Any) -> None:
    line, lagged, issued = lines[0], lines[1], now.position - now.horizon
    if not now.was & UNUSABLE:
        elapsed = issued - own["lagged_at"] if own["lagged_at"] else 1
        _extend(lagged, rule.form, now.old, now.size, elapsed, now.was, work["d"])
        own["lagged_at"] = issued
        if elapsed > 1 or now.was & STEP:
            own["gap_at"] = issued
    if now.verdict & UNUSABLE:
        return

    elapsed = now.position - own["line_at"] if own["line_at"] else 1
    _extend(line, rule.form, now.x, now.size, elapsed, now.verdict, work["d"])
    own["line_at"] = now.position
    whole = issued - own["gap_at"] >= len(line) // rule.form["width"] - 1
    if whole and now.unbroken and not now.was & UNUSABLE:
        own["updates"] += 1
        teach(rule, lagged, 1.0, own["updates"], now.horizon, work)
    work["diverged"] |= now.verdict & RESET
    ask(rule, line, energy(line, len(line)), work)
    for c in range(0 if work["diverged"] else now.size):
        work["forecast"][c] = work["y"][rule.form["offset"] + c]


@compiled
def _extend(
    line: Floats, form: Any, x: Floats, size: int, elapsed: int, verdict: int, d: Floats
) -> None:
    """Push the sample, and leave it in `d`. It also stands in for any gap before it."""
    taps = len(line) // form["width"]
    for c in range(size):
        d[form["offset"] + c] = x[c]
    for _ in range(taps if verdict & STEP else min(elapsed, taps)):
        push(line, d[: form["width"]])
