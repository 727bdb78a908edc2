"""What a task declares for the daemon's live page."""

from typing import Literal, NamedTuple

from qstream.arrays import Floats


class Line(NamedTuple):
    """One value of an output column, published or not, over time."""

    label: str
    field: str
    component: int | None = None
    """Its place among a row's floats. By default it is the length of them all, as a vector."""
    style: Literal["solid", "dashed", "lower", "upper", "dots"] = "solid"
    """A "lower" and an "upper" shade what is between them. "dots" are not averaged: for angles."""
    ahead: int = 0
    """The samples by which it is a forecast. It is drawn at the time that it is for."""


class Panel(NamedTuple):
    """A graph. It shows the level of each alarm on a field of its lines."""

    title: str
    unit: str
    """The reader can choose another for "m/s", and a "ratio" is shown as a percentage."""
    lines: tuple[Line, ...]


class Curve(NamedTuple):
    """A graph of the present state against something other than time, such as a beam pattern."""

    title: str
    x_label: str
    unit: str
    x: Floats
    lines: dict[str, Floats]
