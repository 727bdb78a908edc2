"""From whatever a caller gives as samples to the arrays that kernels take, and back."""

import numpy as np
from numpy.typing import ArrayLike

from qstream.arrays import Array
from qstream.errors import InputError
from qstream.filters.models import Model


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


def in_form_of(given: ArrayLike, model: Model, values: Array) -> Array:
    """Quaternions as the caller had them: in numpy-quaternion's type, or as 3-vectors."""
    if model.parts < 4:
        return values
    example = np.asarray(given)
    if _is_quaternion(example):
        return values.view(example.dtype)[..., 0][()]
    return values[..., 1:] if example.shape[-1] == 3 else values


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
