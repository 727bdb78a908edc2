"""A filter of the library as a predictor uses it: it is taught, asked, and reset if it diverges."""

import math
from typing import Any, NamedTuple

import numpy as np

from qstream import filters
from qstream.tasks.forecast.track import Track
from qstream.toolkit import (
    Array,
    FilterConstants,
    FilterState,
    Floats,
    adapt,
    clear,
    compiled,
    predict,
    recent,
)

FORM = np.dtype(
    [(name, np.int64) for name in ("address", "inputs", "width", "offset")]
    + [(name, np.int64) for name in ("least_squares", "sampled")]
)
"""A sample takes `width` of the filter's real `inputs`, and its components begin at `offset`. A
track with no filter has no inputs. The MSD is measured on the filter that is `sampled`."""

EXAMPLES, _EXAMPLE_STRIDE = 200, 11
"""The MSD is measured on so many updates, so far apart; or half a horizon, since errors overlap."""
_RUNAWAY = 1e4
"""A filter has diverged when its squared output is this many times what its input can explain."""


class Filters(NamedTuple):
    """Each track's filter, flattened so that a ring's nodes clear together."""

    weights: Floats
    memory: Floats
    examples: Array


class FilterRule(NamedTuple):
    """One node of one track's filter."""

    form: Any
    constants: FilterConstants
    state: FilterState
    node: int
    examples: Array


def form_of(track: Track, sampled: bool) -> tuple[int, ...]:
    if (built := track.filter) is None:
        return (0,) * len(FORM.descr)
    # Up to three components make a pure quaternion, and two make a complex number.
    offset = built.model.parts == 4 and track.size < 4
    least_squares = isinstance(built, filters.RLS)
    return built.constants()[0], built.inputs, built.targets, offset, least_squares, sampled


def numbers_of(tracks: tuple[Track, ...]) -> Floats:
    """A row with the parameters of each track's filter."""
    rules = [track.filter.constants()[1] if track.filter else () for track in tracks]
    numbers = np.zeros((len(tracks), max(map(len, rules))))
    for row, rule in zip(numbers, rules, strict=True):
        row[: len(rule)] = rule
    return numbers


def start(tracks: tuple[Track, ...]) -> Filters:
    states, main = [track.filter.start() for track in tracks if track.filter], tracks[0].filter
    return Filters(
        np.zeros((len(tracks), 1, 1, max((each.weights.size for each in states), default=0))),
        np.zeros((len(tracks), 1, max((each.memory.size for each in states), default=0))),
        np.zeros((EXAMPLES + 1, main.inputs + main.targets if main else 0), np.float32),
    )


def live(own: Filters, k: int, built: filters.Filter) -> filters.Filter:
    """Track k's filter, working on the live arrays."""
    flat = zip((own.weights[k, 0, 0], own.memory[k, 0]), built.layout.state_shapes, strict=True)
    return built.on(FilterState(*(each[: math.prod(shape)].reshape(shape) for each, shape in flat)))


@compiled
def teach(
    rule: FilterRule, x: Floats, weight: float, updates: int, horizon: int, work: Any
) -> None:
    """Learn that x gives `work["d"]`, with this weight in the cost."""
    inputs, d = rule.form["inputs"], work["d"]
    if rule.form["sampled"] and updates % max(_EXAMPLE_STRIDE, horizon // 2) == 0:
        row = recent.next_row(rule.examples)
        for i in range(rule.examples.shape[1]):
            rule.examples[row, i] = x[i] if i < inputs else d[i - inputs]
    if not adapt(rule.constants, rule.state, rule.node, x, d, work["y"], weight):
        work["diverged"] = True


@compiled
def ask(rule: FilterRule, x: Floats, explained: float, work: Any) -> None:
    """Write the output for x into `work["y"]`. A filter that has diverged starts again, at 0."""
    y = work["y"]
    predict(rule.constants, rule.state, rule.node, x, y)
    if work["diverged"] or not energy(y, rule.form["width"]) <= _RUNAWAY * explained:
        work["diverged"] = True
        y[0] = y[1] = y[2] = y[3] = 0.0
        clear(rule.constants, rule.state, rule.node)


@compiled
def energy(values: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i] * values[i]
    return total
