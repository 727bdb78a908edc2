"""What a task declares of its graphs. The live page and `replay --plot` both draw them."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.toolkit.evidence import Evidence
from qstream.toolkit.outputs import Column, Output

_MOST_LINES = 4


class Line(NamedTuple):
    """One value of an output column, published or not, over time."""

    label: str
    field: str
    component: int | range | None = None
    """Its place among a row's floats; or the length of several as a vector, by default of all."""
    style: Literal["solid", "dashed", "lower", "upper", "dots", "image"] = "solid"
    """A "lower" and an "upper" shade what is between them. "dots" are not averaged: for angles.
    An "image" shows all of a row as shades across the range of the panel's first line."""
    ahead: int = 0
    """The samples by which it is a forecast. It is drawn at the time that it is for."""
    live: bool = True
    """Otherwise only a plot has it. Then it may be an "image", or its field an input."""

    def values(self, column: Array) -> Floats:
        """Its value in each row of its field."""
        floats = column.reshape(len(column), -1)
        floats = np.ascontiguousarray(floats).view(float) if floats.dtype.kind == "c" else floats
        if isinstance(self.component, int | np.integer):
            return floats[:, self.component]
        parts = floats if self.component is None else floats[:, self.component]
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", parts, parts)))


class Panel(NamedTuple):
    """A graph against time."""

    title: str
    unit: str
    """The reader can choose another for "m/s", and a "ratio" is shown as a percentage."""
    lines: tuple[Line, ...]
    power: bool = False
    """Whether a plot shows each line's mean square, in dB."""

    def shows(self, alarm: Evidence) -> bool:
        """Whether it draws the alarm's level."""
        return any(line.field in (alarm.field, alarm.measured) for line in self.lines)


class Curve(NamedTuple):
    """A graph against something other than time, such as a beam pattern."""

    title: str
    x_label: str
    unit: str
    x: Floats
    lines: dict[str, Floats]
    marks: tuple[tuple[str, float], ...] = ()
    """Places on the x axis that a plot points out, each with its label."""


class Span(NamedTuple):
    """A stretch of time in a plot, such as an event. Those of one label share a lane."""

    label: str
    start: float
    stop: float
    note: str = ""


def plain_view(outputs: Mapping[str, Output], columns: Mapping[str, Column]) -> Iterator[Panel]:
    """A panel for each of the first outputs, with its first values or else its size."""
    shown = [each for each in outputs.values() if each.published and each.name != "flag"]
    for output in shown[:_MOST_LINES]:
        name, title, column = output.name, output.label or output.name, columns[output.name]
        count = math.prod(column.shape)
        labels = [f"{title} {k}" if count > 1 else title for k in range(min(count, _MOST_LINES))]
        lines = [Line(label, name, k) for k, label in enumerate(labels)]
        if count:
            sizes = (Line(f"|{title}|", name),)
            yield Panel(title, output.unit, sizes if column.dtype is complex else tuple(lines))
