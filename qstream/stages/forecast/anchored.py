"""Forecasts of the change from the newest sample, so that zero weights are persistence."""

import math
from typing import Any

import numpy as np

from qstream.arrays import Array, Floats, Integers, State
from qstream.compiler import compiled, kernel
from qstream.filters.core import LMS_RULE, RLS_RULE, Core, Settings, node_of
from qstream.filters.lanes import LANES, load, multiply_add, store
from qstream.filters.rows import gather, scatter, spread, total
from qstream.filters.steps import adapt, clear, predict
from qstream.stages.filter_choice import FilterChoice
from qstream.stages.forecast.means import MEANS, RUNNING_MEANS, advance, new_means
from qstream.stages.forecast.mixture import (
    FILTER,
    MIXTURE,
    blend,
    memory_for,
    new_mixture,
    observe,
    refit,
)
from qstream.stages.forecast.predictor import RUNAWAY, Packing, Predictor
from qstream.stages.forecast.screen import RESET, UNUSABLE, WARMING_UP
from qstream.stages.recent import WINDOW, Recent, next_row

_PENDING = np.dtype(
    [("due", np.int64), ("anchor", np.float64, LANES), ("changes", np.float64, (MEANS + 1, LANES))]
)
"""What was known when a forecast was issued: the sample, the regressors and the filter's output."""

# `x`, `d` and `y` are the filter's arguments, with room for lanes to be stored past their ends.
_NODE = np.dtype(
    [(name, np.int64) for name in ("mixed", "width", "offset", "learned")]
    + [("power", np.float64), ("means", RUNNING_MEANS), ("mixture", MIXTURE)]
    + [("x", np.float64, (MEANS + 1) * LANES)]
    + [(name, np.float64, 2 * LANES) for name in ("d", "y")]
)


class Anchored(Predictor):
    """A filter on the anchored regressors, alone or as one expert in a mixture."""

    def __init__(
        self, choice: FilterChoice, nodes: int, components: int, horizon: int, *, mixed: bool
    ) -> None:
        choice = _with_defaults(choice, horizon)
        self._packing = Packing.of(choice, components)
        sizes = self._packing.sizes(choice, MEANS)
        self._filter = choice.build(nodes=nodes, bounded=True, **sizes)
        core = self._filter.core
        each = core[:3] if self._filter.networked else (values[None] for values in core[:3])
        # Numba takes five times as long to recognise a named tuple, on every call.
        self._ring = (*each, core.equations, core.work, tuple(core.settings), core.method)

        self._nodes = np.zeros(nodes, _NODE)
        self._nodes["means"], self._nodes["mixture"] = new_means(horizon), new_mixture(horizon)
        self._nodes["mixed"] = mixed
        self._nodes["width"], self._nodes["offset"] = self._packing
        self._pending = np.zeros((nodes, horizon), _PENDING)
        self._recent = Recent(nodes * (1 + components), extra=horizon)
        self._oldest = self._nodes["means"].copy()
        """The means as they were before the oldest of the recent samples."""

    @staticmethod
    def state_bytes(choice: FilterChoice, nodes: int, components: int, horizon: int) -> int:
        sizes = Packing.of(choice, components).sizes(choice, MEANS)
        each = horizon * _PENDING.itemsize + 8 * (WINDOW + horizon) * (1 + components)
        return nodes * each + choice.state_bytes(nodes=nodes, **sizes)

    @property
    def state(self) -> State:
        return {**self._filter.state, "nodes": self._nodes, "pending": self._pending}

    def predict(self, series: Floats, flags: Integers, notes: Array, forecasts: Floats) -> None:
        own = self._ring, self._nodes, self._pending, self._recent.rows, self._oldest
        _forecast(*own, series, flags, notes, forecasts)

    def wiener_msd(self) -> float:
        nodes, horizon = self._pending.shape
        recent = self._recent.ordered()
        recent = recent.reshape(len(recent), nodes, recent.shape[1] // nodes)
        regressors, targets = [], []
        for node in range(nodes):
            usable = recent[np.isfinite(recent[:, node, 0]), node]
            offsets = np.empty((len(usable), MEANS, LANES))
            _retrace(self._oldest[node : node + 1].copy(), usable, offsets)
            clock, x = usable[:, 0], usable[:, 1:]
            _, issued, due = np.intersect1d(clock + horizon, clock, True, return_indices=True)
            regressors.append(self._packing.pack(offsets[issued, :, : x.shape[1]]))
            targets.append(self._packing.pack(x[due] - x[issued]))
        return self._filter.wiener_msd(np.concatenate(regressors), np.concatenate(targets))


def _with_defaults(choice: FilterChoice, horizon: int) -> FilterChoice:
    if choice.kind.rule == RLS_RULE:
        forgetting = 1.0 - 1.0 / memory_for(horizon)
        return choice.with_defaults(forgetting=forgetting, delta=300.0 * math.sqrt(horizon))
    mu = 0.03 if choice.kind.networked else 0.005 if choice.kind.rule == LMS_RULE else 0.01
    return choice.with_defaults(mu=mu, delta=1.0, order=1 if choice.kind.networked else 2)


@kernel
def _forecast(
    plain_ring: tuple[Any, ...],
    nodes: Array,
    pending: Array,
    recent: Floats,
    oldest: Array,
    series: Floats,
    flags: Integers,
    notes: Array,
    forecasts: Floats,
) -> None:
    weights, memory, running, equations, work, settings, method = plain_ring
    ring = Core(weights, memory, running, equations, work, Settings(*settings), method)
    horizon, size = pending.shape[1], series.shape[1]
    for first in range(0, len(series), len(nodes)):
        written = recent[-1, 0]
        kept = recent[next_row(recent)]
        for k in range(len(nodes)):
            row, node, core = first + k, nodes[k], node_of(ring, k)
            place = kept[k * (1 + size) :][: 1 + size]
            if written == 0:
                oldest[k] = node["means"]
            elif written >= len(recent) - 1 and math.isfinite(place[0]):
                advance(oldest[k], int(place[0]), gather(place, 1), node["mixture"]["work"])
            if flags[row] & UNUSABLE:
                place[0] = np.nan
                continue
            clock, sample = notes[row]["clock"], gather(series[row], 0)
            place[0] = clock
            scatter(place, 1, sample)

            entry, scale, width = pending[k, clock % horizon], notes[row]["scale"], node["width"]
            x, d, y = node["x"][: MEANS * width], node["d"][:width], node["y"][:width]
            changes, sound = entry["changes"], True
            if entry["due"] == clock:
                outcome = sample - load(entry["anchor"], 0)
                store(node["d"], node["offset"], outcome)
                _pack(node, changes)
                is_rls = ring.settings.rule == RLS_RULE
                unit = scale if is_rls else max(scale, _power(node, changes))
                sound = adapt(core, x, d, y, 1.0 / unit)
                if node["mixed"] and observe(node["mixture"], changes, outcome, 1.0 / scale):
                    refit(node["mixture"], size)

            advance(node["means"], clock, sample, changes)
            _pack(node, changes)
            predict(core, x, y)
            change = load(node["y"], node["offset"])
            if not (sound and total(change * change) <= RUNAWAY * (_energy(changes) + scale)):
                clear(core)
                flags[row] |= RESET
                change = spread(0.0)

            ready = not flags[row] & WARMING_UP
            entry["due"] = clock + horizon if ready else 0
            store(entry["anchor"], 0, sample)
            store(changes, (FILTER, 0), change)
            if node["mixed"]:
                change = blend(node["mixture"], changes)
            scatter(forecasts[row], 0, sample + change if ready else sample)


@compiled
def _pack(node: Any, regressors: Floats) -> None:
    """Write the flat regressor. Each store's unused lanes are zeros, which the next covers."""
    for k in range(MEANS):
        store(node["x"], k * node["width"] + node["offset"], load(regressors, (k, 0)))


@compiled
def _power(node: Any, regressors: Floats) -> float:
    """The regressors' running mean square, with these taken in."""
    node["learned"] += 1
    node["power"] += (_energy(regressors) - node["power"]) / min(node["learned"], 1000)
    return float(node["power"])


@compiled
def _energy(regressors: Floats) -> float:
    squares = spread(0.0)
    for k in range(MEANS):
        squares = multiply_add(load(regressors, (k, 0)), load(regressors, (k, 0)), squares)
    return total(squares)


@kernel
def _retrace(means: Array, recent: Floats, regressors: Floats) -> None:
    """The regressors that the recent rows of (clock, sample) had."""
    for row in range(len(recent)):
        advance(means[0], int(recent[row, 0]), gather(recent[row], 1), regressors[row])
