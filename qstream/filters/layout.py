"""Where a filter's numbers lie, so that one compiled loop serves every size and setting.

One array describes a filter: the header named here, the rule's parameters, the start and shape of
each of the rule's arrays, a network's steps and links, and scratch. The runtime sees it both as
integer `sizes` and as float `numbers`.

Each node has a row of memory: two counts, its levels, the rule's arrays, and any background filter.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from qstream.core.arrays import Floats, State
from qstream.core.native import LANES
from qstream.filters.level import LEVEL_FLOATS, LEVELS
from qstream.filters.rule import FROM_WINDOW, WINDOW, Rule, Shapes, arguments, outline
from qstream.filters.topology import COOPERATIONS, NONE

if TYPE_CHECKING:
    from qstream.filters.filter import Filter

ROWS, COLUMNS, USED = 0, 1, 2  # Of w. Any columns beyond those used are padding, and stay zero.
PLANES, FORMS = 3, 4  # The vectors in a regressor; and 2 if it is [x; x*].
NODES, WEIGHTS_APART, MEMORY_APART = 5, 6, 7  # With the floats from one node's to the next's.
REDUNDANCY = 8  # A factor on each sample's weight; 0 if the filter is frozen.
MU, SCRATCH, BACKGROUND = 9, 10, 11  # The places of the step, the loop's scratch, and the filter.
GUARD, INNER = 12, 13  # The addresses of any control of adaptation, and of the rule's own loop.
OWNER = 14  # The key of a rule that runs in Python.
COOPERATION, LINK_COUNT, KEY = 15, 16, 17
STEPS, LINKS, SENT = 18, 19, 20  # Places. The first is 0 unless each node has a step of its own.
LINK_NOISE, LINK_LOSS = 21, 22  # Floats. The noise is the variance of one float of w.
HEADER = 23

HELD, DRAWS = 0, 1  # In a node's memory: the samples that were held, and the links' random numbers.
LEVELS_START, ARRAYS_START = 2, 16
assert LEVELS_START + LEVEL_FLOATS <= ARRAYS_START

FilterConstants: TypeAlias = tuple[int, Floats]
"""The address of a filter's loop, and the array that describes the filter to it."""


class FilterState(NamedTuple):
    """What a filter has learned. It starts as zeros."""

    weights: Floats
    """The rule's w: one that a ring with perfect links shares, or else one for each node."""
    memory: Floats
    """A row for each node."""


class Layout:
    """A filter's arrays, and the rule that works on them."""

    def __init__(self, filter: "Filter") -> None:
        (rows, columns), planes = filter.shape, filter.model.planes
        self.memory, self.scratch = _as_shapes(filter.memory()), _as_shapes(filter.scratch())
        update, declared = type(filter).update, filter.declared
        if FROM_WINDOW.keys() & arguments(update) - self.memory.keys() - self.scratch.keys():
            self._add_window(filter)
        normalised = "delta" in declared and declared["delta"].optional
        kinds = tuple((name, each.kind) for name, each in declared.items())
        arrays = outline(self.memory), outline(self.scratch)
        self.rule = Rule(update, planes, normalised, kinds, *arrays)

        owner = next(kind for kind in type(filter).__mro__ if "update" in vars(kind))
        self._name, self._columns = owner.__name__.lower(), filter.columns
        self.guarded = normalised and vars(filter)["delta"] is None
        background = {"guard.background": (rows, planes * columns)} if self.guarded else {}
        self._memory = self.memory | background
        self._places, self._memory_size = _places(self._memory, ARRAYS_START)
        shared = filter.topology.cooperation == "ring" and not filter.topology.is_linked
        self.weights_shape = (1 if shared else filter.nodes, rows, columns)
        self.state_shapes = self.weights_shape, (filter.nodes, self._memory_size)

    def _add_window(self, filter: "Filter") -> None:
        (rows, columns), planes = filter.shape, filter.model.planes
        if not isinstance(order := getattr(filter, "order", None), int):
            raise TypeError(f"{type(filter).__name__} needs `order: int` for its last regressors")
        filter.require("order", order > 0, "be a positive integer")
        regressors, targets, errors, new = WINDOW
        self.memory[regressors] = order * planes, columns * planes
        self.memory[targets] = self.scratch[errors] = order * planes, rows // planes
        self.scratch[new] = planes, columns * planes

    def start(self) -> FilterState:
        """The state of a filter that has learned nothing."""
        return FilterState(*(_aligned_zeros(*shape) for shape in self.state_shapes))

    def fits(self, other: "Layout") -> bool:
        """Whether a state means the same under both."""
        return (self._memory, self.weights_shape) == (other._memory, other.weights_shape)

    def forget_fit(self, memory: Floats) -> None:
        """For new weights, to which it is of no account how the last ones did."""
        memory[:, LEVELS_START:][:, LEVELS["onset"]] = 0.0

    def views(self, rows: Floats) -> State:
        """The arrays within one node's memory, or within each one's."""
        return {
            name: rows[..., place].reshape(*rows.shape[:-1], *self._memory[name])
            for name, place in self._places.items()
        }

    def groups(self, memory: Floats) -> list[State]:
        """Views of the memory under their saved names, in groups that make sense only whole."""
        views, levels = self.views(memory), memory[:, LEVELS_START:]
        groups = [{f"{self._name}.{name}": views.pop(name) for name in self.memory}]
        for name, each in groups[0].items():
            if each.shape[1:] == self.weights_shape[1:]:  # Like w, it is saved without padding.
                groups[0][name] = each[..., : self._columns]
        groups.append({"counts": memory[:, :LEVELS_START]})
        if self.guarded:
            groups += [{name: levels[:, place]} for name, place in LEVELS.items()]
        return [*groups, views]

    def pack(self, filter: "Filter", addresses: Mapping[int, int]) -> Floats:
        """The array that describes the filter. `addresses` are its `GUARD`, `INNER` and `OWNER`."""
        (sets, rows, columns), model, topology = self.weights_shape, filter.model, filter.topology
        mu, links = vars(filter).get("mu"), topology.links(filter.nodes)
        steps, size = mu if isinstance(mu, tuple) else (), rows * columns
        values = [_first(vars(filter)[name]) for name, _ in self.rule.parameters]
        shapes, first = self.memory | self.scratch, HEADER + len(values)
        last = first + sum(1 + len(shape) for shape in shapes.values())
        own: dict[str, tuple[int, ...]] = {"steps": (len(steps),), "links": links.shape}
        own["sent"] = (len(links) and sets * size + 4,)  # And the weights of a row of links.
        own["loop"] = (model.planes * columns + 2 * rows,)
        in_scratch, end = _places(self.scratch, last)
        in_own, end = _places(own, end)

        numbers = _aligned_zeros(end)
        numbers[HEADER:first], numbers[in_own["steps"]] = values, steps
        numbers[in_own["links"]], numbers[LINK_LOSS] = links.ravel(), topology.link_loss
        numbers[LINK_NOISE] = topology.link_noise * model.redundancy / model.parts
        header = {
            ROWS: rows,
            COLUMNS: columns,
            USED: filter.columns,
            PLANES: model.planes,
            FORMS: 1 if model.complete else model.forms,
            NODES: filter.nodes,
            WEIGHTS_APART: size if sets > 1 else 0,
            MEMORY_APART: self._memory_size,
            REDUNDANCY: 0 if filter.frozen else model.redundancy,
            MU: 0 if mu is None else self.place("mu"),
            SCRATCH: in_own["loop"].start,
            BACKGROUND: self._places["guard.background"].start if self.guarded else 0,
            COOPERATION: COOPERATIONS.index(topology.cooperation) if len(links) else NONE,
            LINK_COUNT: len(links),
            KEY: topology.key if len(links) else 0,
            STEPS: len(steps) and in_own["steps"].start,
            LINKS: in_own["links"].start,
            SENT: in_own["sent"].start,
            **addresses,
        }
        sizes, where = numbers.view(np.int64), self._places | in_scratch
        sizes[list(header)] = list(header.values())
        sizes[first:last] = [n for key, shape in shapes.items() for n in (where[key].start, *shape)]
        return numbers

    def place(self, parameter: str) -> int:
        """Where the loop reads a parameter."""
        return HEADER + [name for name, _ in self.rule.parameters].index(parameter)


def _first(value: Any) -> float:
    """A parameter as compiled code first sees it."""
    return math.nan if value is None else value[0] if isinstance(value, tuple) else value


def _as_shapes(given: Mapping[str, int | tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    return {name: shape if isinstance(shape, tuple) else (shape,) for name, shape in given.items()}


def _whole_lines(floats: int) -> int:
    """Arrays start on a cache line, so that fewer vector loads straddle two."""
    return floats + -floats % LANES


def _places(shapes: Shapes, start: int) -> tuple[dict[str, slice], int]:
    """Where arrays lie if they follow each other from `start`, and where they end."""
    found, start = {}, _whole_lines(start)
    for name, shape in shapes.items():
        found[name] = slice(start, end := start + math.prod(shape))
        start = _whole_lines(end)
    return found, start


def _aligned_zeros(*shape: int) -> Floats:
    size = math.prod(shape)
    block = np.zeros(size + LANES)
    start = -(block.ctypes.data // block.itemsize) % LANES
    return block[start : start + size].reshape(shape)
