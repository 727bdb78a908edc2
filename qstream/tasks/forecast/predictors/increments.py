"""A filter on increments: it maps the last steps to the coming change.

    x̂[n + h] = x[n] + wᵀ (Δ[n], Δ[n − 1], … Δ[n − L + 1]),    Δ[n] = x[n] − x[n − 1]

Steps have no mean, and a far flatter spectrum than the wind has. The filter learns with steps and
change both over the running RMS of a step, so one step size suits any unit.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qstream.tasks.forecast.means import toward
from qstream.tasks.forecast.predictors import anchored, delay_line
from qstream.tasks.forecast.predictors.adaptive import FilterRule, ask, energy, teach
from qstream.tasks.forecast.predictors.interface import Now, teaches
from qstream.tasks.forecast.screen import MOST_COMPONENTS, RESET, STEP, UNUSABLE, WARMING_UP
from qstream.tasks.forecast.settings import ForecastFilter
from qstream.tasks.forecast.track import Sizes, Track
from qstream.toolkit import Array, Floats, compiled, push

_POWER_MEMORY = 1000
_NEWEST = np.dtype([("position", np.int64), ("x", np.float64, MOST_COMPONENTS)])
_RECORD = np.dtype(
    [("steps", np.int64), ("updates", np.int64), ("power", np.float64)]
    + [(name, _NEWEST) for name in ("newest", "lagged")]
)
"""`power` is the mean square of a step's component."""


class State(NamedTuple):
    record: Array
    lines: Floats
    """The last steps, and those of a horizon ago."""


def with_defaults(choice: ForecastFilter, horizon: int) -> ForecastFilter:
    return anchored.with_defaults(delay_line.with_defaults(choice), horizon)


def start(tracks: Sequence[Track], sizes: Sizes) -> State:
    lines = delay_line.start(tracks, sizes).lines
    return State(np.zeros(lines.shape[:2], _RECORD), lines)


@compiled
def step(own: Any, lines: Floats, rule: FilterRule, now: Now, work: Any) -> None:
    inputs, offset, d = rule.form["inputs"], rule.form["offset"], work["d"]
    line, lagged, issued = lines[0, :inputs], lines[1, :inputs], now.position - now.horizon
    if not now.was & UNUSABLE:
        _extend(lagged, own["lagged"], rule.form, now.old, now.size, issued, now.was, d)
    if now.verdict & UNUSABLE:
        return

    _extend(line, own["newest"], rule.form, now.x, now.size, now.position, now.verdict, d)
    own["steps"] = 0 if now.verdict & RESET else own["steps"]
    squared = energy(line, rule.form["width"]) / now.size
    if squared > 0.0:
        own["steps"] += 1
        own["power"] = toward(own["power"], squared, 1.0 / min(own["steps"], _POWER_MEMORY))
    if teaches(now) and own["power"] > 0.0:
        for c in range(now.size):
            d[offset + c] = now.x[c] - now.old[c]
        own["updates"] += 1
        teach(rule, lagged, 1.0 / own["power"], own["updates"], now.horizon, work)
    ask(rule, line, now.horizon * (energy(line, inputs) + own["power"]), work)
    for c in range(0 if now.verdict & WARMING_UP else now.size):
        work["forecast"][c] += work["y"][offset + c]


@compiled
def _extend(
    line: Floats, last: Any, form: Any, x: Floats, size: int, position: int, verdict: int, d: Floats
) -> None:
    """Push the steps since the `last` sample. Those of a short gap are taken to be equal; after a
    long one, or a jump, they are zeros."""
    taps, elapsed = len(line) // form["width"], position - last["position"]
    broken = elapsed > taps or verdict & STEP != 0
    for c in range(size):
        d[form["offset"] + c] = 0.0 if broken else (x[c] - last["x"][c]) / elapsed
        last["x"][c] = x[c]
    last["position"] = position
    for _ in range(taps if broken else elapsed):
        push(line, d[: form["width"]])
