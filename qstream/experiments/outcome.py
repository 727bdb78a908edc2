"""What an experiment gives: a verdict on each published claim, our findings, numbers, figures."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from qstream.core.arrays import Floats

Track: TypeAlias = Callable[[Sequence[Any]], Iterable[Any]]
"""Gives a sequence's items back, and may show the progress through them."""


class Claim(NamedTuple):
    """A published claim beside our figure."""

    published: str
    ours: str
    agrees: bool


class Finding(NamedTuple):
    """A result of our own, which the papers' text does not claim."""

    finding: str
    figure: str


class Outcome(NamedTuple):
    """`measured` holds plain numbers for `results.json`; `figures` are named for their files."""

    claims: list[Claim]
    findings: list[Finding]
    measured: dict[str, Any]
    figures: dict[str, Figure]


def decibels(power: ArrayLike) -> Floats:
    return np.asarray(10 * np.log10(power))


def panels(title: str, rows: int, columns: int, height: float, **shared: Any) -> tuple[Figure, Any]:
    """A figure as wide as a page, and its axes."""
    figure = Figure(figsize=(10, height), layout="constrained")
    figure.suptitle(title)
    axes = figure.subplots(rows, columns, **shared)
    for each in figure.axes:
        each.grid(alpha=0.3)
    return figure, axes
