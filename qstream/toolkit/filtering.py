"""For tasks that take any filter: the `filter` setting, and what they have in common."""

import builtins
import pkgutil
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from qstream import filters
from qstream.core.arrays import Array
from qstream.core.compiler import plain_python
from qstream.core.settings import suggest
from qstream.filters import Filter
from qstream.filters.deviation import Deviation
from qstream.filters.topology import Topology
from qstream.toolkit.outputs import Column, Gauge

FILTERS: dict[str, type[Filter]] = {
    name.lower(): getattr(filters, name)
    for name in filters.__all__
    if hasattr(getattr(filters, name), "update")
}
_SET_BY_THE_STAGE = ("nodes", "outputs")

NUMBERS = {1: "real numbers", 2: "complex numbers", 4: "quaternions"}
"""By the count of their parts."""
DEVIATION_GAUGES = {
    "msd": "Squared distance of the weights from the true or the least-squares ones.",
    "excess_mse": "Mean squared error over that of the least-squares weights, less 1.",
}
TRUTH, WIENER = (("reference", "truth"),), (("reference", "wiener"),)


class FilterChoice(BaseModel):
    """`filter = { type = "qlms", taps = 16, mu = 2.5e-4 }`, or just `filter = "qlms"`.

    Any other key is a parameter of the filter's own.
    """

    model_config = ConfigDict(
        frozen=True, extra="allow", allow_inf_nan=False, hide_input_in_errors=True, defer_build=True
    )

    type: str
    """A filter of the library in lower case, or your own as `package:Class`."""
    taps: int | None = None
    """The length of the regressor."""
    order: int | None = None
    """The samples in an affine projection; by default 2. More converges faster, to a higher MSD."""
    mu: float | None = None
    """The step size; by default 0.001 for LMS, 1 for GNGD, 0.2 for incAAPA and its kin, and
    otherwise 0.1. A normalised rule needs 0 to 2."""
    delta: float | None = None
    """The regulariser; by default 1% of the regressor's power, or 1 for GNGD. RLS only starts from
    it."""
    forgetting: float | None = None
    """RLS remembers about 1 / (1 − this) samples; by default 0.999."""
    leakage: float | None = None
    """The share by which each update first shrinks the weights. RLS has `bounded = true` instead,
    which keeps its regulariser for good."""
    frozen: bool = False
    """Gives outputs, but learns nothing."""

    @model_validator(mode="before")
    @classmethod
    def _accept_a_name(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @field_validator("type")
    @classmethod
    def _known(cls, name: str) -> str:
        if ":" not in name:
            if name.lower() not in FILTERS:
                raise ValueError(f"unknown filter {name!r}; {suggest(name, list(FILTERS))}")
            return name.lower()
        try:
            kind = pkgutil.resolve_name(name)
        except Exception as error:  # The user's module may raise anything.
            raise ValueError(f"can't import {name!r}: {type(error).__name__}: {error}") from None
        if not (isinstance(kind, type) and issubclass(kind, Filter) and hasattr(kind, "update")):
            raise ValueError(f"{name!r} must be a subclass of qstream.Filter with an update method")
        return name

    @model_validator(mode="after")
    def _check(self) -> Self:
        takes = [name for name in self._keywords() if name not in _SET_BY_THE_STAGE]
        for name in self._given().keys() - takes:
            raise ValueError(f"{self.type} has no {name}; it takes {', '.join(takes)}")
        try:
            built = self.build(taps=1 if self.taps is None else self.taps, nodes=self.example_nodes)
        except TypeError as error:  # A parameter without a default was left out.
            raise ValueError(str(error)) from None
        if self.type not in FILTERS:
            try:
                with plain_python():  # A reload reads this on the event loop.
                    built.constants()
            except Exception as error:  # The user's rule may raise anything.
                raise ValueError(f"{self.type} fails at its first update: {error!r}") from None
        return self

    @property
    def kind(self) -> builtins.type[Filter]:
        """The filter's class."""
        return FILTERS.get(self.type) or pkgutil.resolve_name(self.type)

    @property
    def example_nodes(self) -> int:
        """A count of nodes that suits these keys."""
        return 1

    def require(self, names: Iterable[str]) -> Self:
        """Raise a `ValueError` unless a stage can use this filter, or one on the same model."""
        known = list(names)
        models = {FILTERS[name].model for name in known}
        if self.type not in known and (self.type in FILTERS or self.kind.model not in models):
            raise ValueError(f"this task can't use {self.type}; choose from {', '.join(known)}")
        return self

    def with_defaults(self, **defaults: float | None) -> Self:
        """The choice with a stage's own defaults, where they apply and the user gave nothing.

        A user's rule takes only the `taps`, since its other parameters may mean anything.
        """
        if self.type not in FILTERS:
            defaults = {name: value for name, value in defaults.items() if name == "taps"}
        return self.model_copy(update=self._applicable(defaults) | self._given())

    def build(self, **sizes: int) -> Filter:
        """A new filter. The `sizes` that apply to it replace those chosen."""
        built = self.kind(**self._given() | self._applicable(sizes))
        built.frozen = self.frozen
        return built

    def state_bytes(self, **sizes: int) -> int:
        """The memory that a stream's filter would take."""
        return self.build(**sizes).state_bytes

    def _keywords(self) -> tuple[str, ...]:
        return self.kind.keywords()

    def _given(self) -> dict[str, Any]:
        return self.model_dump(exclude={"type", "frozen"}, exclude_none=True)

    def _applicable(self, values: dict[str, Any]) -> dict[str, Any]:
        names = (*self.kind.keywords(), *_SET_BY_THE_STAGE)
        return {name: values[name] for name in names if name in values}


class NetworkChoice(FilterChoice):
    """A filter that may also have a network's keys, and a step for each node."""

    mu: float | tuple[float, ...] | None = None  # type: ignore[assignment]

    @property
    def example_nodes(self) -> int:
        given = self._given()
        for each in (self.mu, given.get("graph")):
            if isinstance(each, list | tuple) and each:
                return len(each)
        return 2 if given.get("link_noise") or given.get("link_loss") else 1

    def _keywords(self) -> tuple[str, ...]:
        return *super()._keywords(), *Topology._fields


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
