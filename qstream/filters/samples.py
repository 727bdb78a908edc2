"""From whatever a caller gives as samples to the arrays that kernels take, and back."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qstream.core.arrays import Array
from qstream.core.errors import InputError
from qstream.filters.models import Model


class SampleShapes(NamedTuple):
    """The shapes that one sample may have."""

    inputs: tuple[tuple[int, ...], tuple[int, ...]]
    """Of a series, and of a regressor."""
    targets: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, model: Model, nodes: tuple[int, ...], taps: int, outputs: int) -> "SampleShapes":
        """For a filter whose samples have this axis of nodes, or none."""
        series = (*nodes, *model.number_shape)
        targets = ((*nodes, outputs),) if outputs > 1 else (series,) if series else ((), (1,))
        return cls((series, (*nodes, taps, *model.number_shape)), targets)


def as_numbers(model: Model, name: str, given: ArrayLike) -> Array:
    """A contiguous array of the model's numbers. A quaternion is a last axis of four floats."""
    try:
        if isinstance(given, np.ma.MaskedArray):
            given = np.ma.filled(given.astype(np.result_type(given, np.float64)), np.nan)
        values = np.asarray(given)
        if model.parts == 4 and _is_quaternion(values):
            values = np.ascontiguousarray(values).view(np.float64).reshape(*values.shape, 4)
        if values.dtype.kind not in ("biufcO" if model.parts == 2 else "biufO"):
            raise TypeError(f"got {values.dtype}")
        values = np.asarray(values, model.dtype, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold {model.numbers}: {error}") from None
    if model.parts == 4 and values.shape[-1:] == (3,):
        return np.insert(values, 0, 0.0, axis=-1)
    return values if values.flags.carray else values.copy()


def as_sample(model: Model, name: str, given: ArrayLike) -> Any:
    """One sample as a number or a plain array, whose type and shape alone say if it will do."""
    if isinstance(given, int | float | complex | np.generic):
        return given
    if type(given) in (list, tuple, np.ndarray):
        with contextlib.suppress(ValueError):  # `as_numbers` says what is wrong with a ragged list.
            if (values := np.asarray(given)).dtype != object:
                return values if values.ndim else values[()]
    return np.asarray(in_form_of(given, model, as_numbers(model, name, given)))[()]


def in_form_of(given: ArrayLike, model: Model, values: Array) -> Array:
    """Quaternions as the caller had them: in numpy-quaternion's type, or as 3-vectors."""
    if model.parts < 4:
        return values
    example = np.asarray(given)
    if _is_quaternion(example):
        return values.view(example.dtype)[..., 0][()]
    return values[..., 1:] if example.shape[-1:] == (3,) else values


def require_rows(name: str, shape: tuple[int, ...], *allowed: tuple[int, ...]) -> None:
    """Raise an `InputError` unless these are any number of samples of one of the shapes."""
    rows: list[tuple[int | str, ...]] = [("n", *each) for each in allowed]
    require_shape(name, shape, *rows)


def require_shape(name: str, shape: tuple[int, ...], *allowed: tuple[int | str, ...]) -> None:
    """Raise an `InputError` unless the shape is one of these, where "n" is any length."""
    for each in allowed:
        if shape == each or (shape and each == ("n", *shape[1:])):
            return
    listed = " or ".join(str(each).replace("'", "") for each in allowed)
    raise InputError(f"{name} must have the shape {listed}, got {shape}")


def _is_quaternion(values: Array) -> bool:
    return values.dtype.type.__name__ == "quaternion"
