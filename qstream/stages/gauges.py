"""A task's present values, kept to what a page of metrics can hold."""

import operator
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from qstream.stages.outputs import Column, Output

_NAME = re.compile(r"(?!__)[a-zA-Z_]\w*", re.ASCII)
_OUR_LABELS = {"stage", "stream", "node", "tenure"}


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
