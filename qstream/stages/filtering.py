"""What the tasks that take any one filter, on any kind of number, have in common."""

from collections.abc import Iterator

import numpy as np

from qstream.arrays import Array
from qstream.filters.deviation import Deviation
from qstream.stages.filter_choice import FILTERS, FilterChoice
from qstream.stages.gauges import Gauge
from qstream.stages.outputs import Column

NUMBERS = {1: "real numbers", 2: "complex numbers", 4: "quaternions"}
"""By the count of their parts."""
DEVIATION_GAUGES = {
    "msd": "Squared distance of the weights from the true or the least-squares ones.",
    "excess_mse": "Mean squared error over that of the least-squares weights, less 1.",
}
TRUTH, WIENER = (("reference", "truth"),), (("reference", "wiener"),)


def for_numbers(choice: FilterChoice, parts: int) -> FilterChoice | None:
    """The filter for these numbers, if it has one. A real filter's name stands for its rule."""
    if choice.kind.model.parts == parts:
        return choice
    name = {1: "", 2: "c", 4: "q"}[parts] + choice.type
    if choice.kind.model.parts == 1 and name in FILTERS:
        return choice.model_copy(update={"type": name})
    return None


def column(shape: tuple[int, ...], parts: int) -> Column:
    """A field of such numbers."""
    return Column((*shape, 4)) if parts == 4 else Column(shape, complex if parts == 2 else float)


def wiener_gauges(deviation: Deviation, node: int | None = None) -> Iterator[Gauge]:
    for name, value in zip(DEVIATION_GAUGES, deviation, strict=True):
        if np.isfinite(value):
            yield Gauge(name, value, node, WIENER)


def as_quaternions(values: Array) -> Array:
    """A last axis of three is a pure quaternion."""
    if values.shape[-1] == 4:
        return values
    return np.concatenate([np.zeros((*values.shape[:-1], 1)), values], axis=-1)
