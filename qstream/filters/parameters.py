"""A filter's parameters: how a class declares them, and the values that they may have."""

import inspect
import math
import typing
from numbers import Integral, Real
from types import NoneType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from qstream.core.errors import InputError

SIZES = ("taps", "outputs", "nodes")
"""The parameters that are fixed once a filter is made."""


class Parameter(NamedTuple):
    """An annotated attribute of a filter's class."""

    kind: type
    """float, int or bool."""
    optional: bool
    default: Any

    def accept(self, name: str, value: Any) -> Any:
        """The value as this parameter's kind, or an `InputError`."""
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value.item()
        if value is None and self.optional:
            return None
        if name == "mu" and _is_list(value):  # One for each node.
            return tuple(self.accept("each mu", each) for each in value)
        if self.kind is bool:
            fits, wanted = isinstance(value, Integral | np.bool_) and value in (0, 1), "a boolean"
        elif self.kind is int:
            fits, wanted = isinstance(value, Integral), "an integer"
        else:
            fits, wanted = isinstance(value, Real) and math.isfinite(value), "a number"
        if not fits:
            raise InputError(f"{name} must be {wanted}, got {value!r}")
        return self.kind(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and len(value) > 0


def signature(
    parameters: dict[str, Parameter], leading: tuple[str, ...], last: list[str]
) -> inspect.Signature:
    """A constructor's: the `leading` parameters, the rule's own, and the `last` as keywords."""
    defaults = {name: each.default for name, each in parameters.items()} | {"weights": None}
    own = [name for name in parameters if name not in (*SIZES, "frozen", *leading)]
    own.sort(key=lambda name: defaults[name] is not inspect.Parameter.empty)
    new = inspect.Parameter
    return inspect.Signature(
        [new(name, new.POSITIONAL_OR_KEYWORD, default=defaults[name]) for name in (*leading, *own)]
        + [new(name, new.KEYWORD_ONLY, default=defaults[name]) for name in last],
        __validate_parameters__=False,
    )


def declared(kind: type) -> dict[str, Parameter]:
    """A class's annotated attributes, and those of its bases first. A plain number counts too."""
    hints = typing.get_type_hints(kind)
    for base in reversed(kind.__mro__):
        plain = {name: type(value) for name, value in vars(base).items() if name not in hints}
        hints |= {name: float for name, each in plain.items() if each is float}
        hints |= {name: each for name, each in plain.items() if each in (int, bool)}
    found = {}
    for name, hint in hints.items():
        if name.startswith("_") or typing.get_origin(hint) is ClassVar:
            continue
        options = set(typing.get_args(hint) or [hint])
        if options - {NoneType} not in ({float}, {int}, {bool}) or (
            NoneType in options and float not in options
        ):
            raise TypeError(f"{kind.__name__}.{name} must be a float, an int or a bool, got {hint}")
        (number,) = options - {NoneType}
        default = getattr(kind, name, inspect.Parameter.empty)
        found[name] = Parameter(number, NoneType in options, default)
    return found


class Parameters:
    """The parameters of a filter in a pickle of format 1, which names this class."""
