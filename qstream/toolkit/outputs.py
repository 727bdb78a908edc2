"""What a task says of its outputs and gauges. Alarms, metrics, graphs and sinks all go by it."""

import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

_NAME = re.compile(r"(?!__)[a-zA-Z_]\w*", re.ASCII)
_OUR_LABELS = {"stage", "stream", "node", "tenure"}


class Column(NamedTuple):
    """A field's shape in one sample, and its kind of number: float, complex or int."""

    shape: tuple[int, ...] = ()
    dtype: type = float
    published: bool = True
    """Otherwise only alarms, gauges, events, summaries and plots see it. Nor is an empty one."""


class Axis(NamedTuple):
    """An axis of an output, such as its horizons."""

    name: str
    """Also that of a label of its gauge."""
    ticks: tuple[str, ...] = ()
    """That label's value at each place that it can have; by default, the place's number."""
    words: tuple[str, ...] = ()
    """What people are told of each place; by default, the axis's name and the tick."""
    in_shape: bool = True
    """False for an axis of one place that results leave out."""

    def tick(self, place: int) -> str:
        return self.ticks[place] if self.ticks else str(place)

    def word(self, place: int) -> str:
        return self.words[place] if self.words else f"{self.name} {self.tick(place)}"


NODE = Axis("node")
"""The first axis of what each node has of its own. A lone node's results may leave it out."""
COMPONENT = Axis("component", tuple("0123"))
"""The parts of a vector. A measured value is of its length, and so raises no alarm on one."""


class Output(NamedTuple):
    """A field of a task's results."""

    name: str
    label: str = ""
    """What people are told that a value is. Home Assistant gets each output that has one."""
    unit: str = ""
    """Levels in "m/s", "V" and "°" may be written in other units, and a "ratio" as a percentage."""
    axes: tuple[Axis, ...] | None = None
    """By default, nothing is known of its shape until there is a layout."""
    range: tuple[float, float] = (-math.inf, math.inf)
    """An alarm that no such value could raise is refused,"""
    advice: str = ""
    """with these words added."""
    gauge: str = ""
    """The name, after `qstream_`, under which its newest value is exported."""
    published: bool = True
    is_measured: bool = False
    """Whether it is a measurement, as a forecast or a score is not."""
    measured_high: str = ""
    """The output of measured values behind it. Past the level, they raise an alarm `above` whatever
    their flag, even if they came late, and keep it from clearing."""
    measured_low: str = ""
    """The same for an alarm `below`."""
    unusable: int = -1
    """The flags under which it can neither raise nor clear an alarm: by default, all."""
    judged_as: str = ""
    """An output that alarms and plots take in its place."""
    longest_outage: float = math.inf
    """If set, an alarm needs every value that it watches in order to clear, and is unknown once
    rows have lacked any for so many seconds."""
    clear_hold: float = 0.0
    """The least seconds that an alarm takes to clear, unless it has a `clear_hold` of its own."""

    @property
    def most_components(self) -> float:
        """How many values each node can have in a row."""
        if self.axes is None:
            return math.inf
        return math.prod(len(axis.ticks) or math.inf for axis in self.axes if axis != NODE)

    def column(self, sizes: Mapping[str, tuple[int, ...]], dtype: type = float) -> Column:
        """Its column, given what each axis adds to the shape, if not a place for each tick."""
        parts = (sizes.get(a.name, (len(a.ticks),) * a.in_shape) for a in self.axes or ())
        return Column(sum(parts, ()), dtype, self.published)

    def places(self, shape: tuple[int, ...]) -> Iterator[tuple[int | None, dict[Axis, int]]]:
        """For each value in a row of this shape: its node if there are several, and its place on
        each other axis."""
        if self.axes is None:
            count, flat = math.prod(shape), Axis("component")
            yield from ((None, {flat: k} if count > 1 else {}) for k in range(count))
            return
        axes = [axis for axis in self.axes if axis != NODE]
        shown = [axis for axis in axes if axis.in_shape]
        has_nodes = len(shape) > len(shown)
        for index in np.ndindex(shape):
            place = dict.fromkeys(axes, 0) | dict(zip(shown, index[has_nodes:], strict=False))
            yield index[0] if has_nodes and shape[0] > 1 else None, place


class Gauge(NamedTuple):
    """A present value, exported as `qstream_<name>`. One that is None is left out."""

    name: str
    value: float
    node: int | None = None
    labels: tuple[tuple[str, str], ...] = ()


def gauges_of(output: Output, column: Column) -> Iterator[Gauge]:
    """A gauge, with no value yet, for each float in a row."""
    if column.dtype is complex:
        raise ValueError(f"{output.name!r} is complex, and so can have no gauge")
    for node, place in output.places(column.shape):
        labels = tuple((axis.name, axis.tick(k)) for axis, k in place.items())
        yield Gauge(output.gauge, 0.0, node, labels)


def checked(gauges: Iterable[Gauge]) -> list[Gauge]:
    """The gauges that have a value, or an error: one bad line would spoil all of `/metrics`."""
    found = []
    for name, value, node, labels in gauges:
        for label, _ in labels:
            if label in _OUR_LABELS or not is_name(label):
                raise ValueError(f"the gauge {name!r} can't have a label named {label!r}")
        if value is not None:
            index = None if node is None else operator.index(node)
            texts = tuple((label, str(text)) for label, text in labels)
            found.append(Gauge(str(name), float(value), index, texts))
    return found


def is_name(text: str) -> bool:
    """Whether Prometheus takes it as the name of a metric or a label."""
    return bool(_NAME.fullmatch(text))
