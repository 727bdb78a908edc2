"""The quaternion gradient operator, by numerical differences."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from qstream.core.arrays import Floats
from qstream.core.errors import InputError
from qstream.filters.models import QUATERNION
from qstream.filters.samples import as_numbers

_UNITS = np.eye(4)
_CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])


def quaternion_product(p: ArrayLike, q: ArrayLike) -> Floats:
    """p q, element by element.

    >>> quaternion_product([0, 1, 0, 0], [0, 0, 1, 0])
    array([0., 0., 0., 1.])
    """
    p, q = _quaternions("p", p), _quaternions("q", q)
    return np.asarray(np.einsum("aoc,...a,...c->...o", QUATERNION.basis[0], p, q))


def quaternion_gradient(
    f: Callable[[Floats], ArrayLike], q: ArrayLike, *, conjugate: bool = False, step: float = 1e-5
) -> Floats:
    """∂f/∂q = ¼ (∂f/∂a − ∂f/∂b i − ∂f/∂c j − ∂f/∂d k), for each q = a + bi + cj + dk in an array.

    `conjugate` gives ∂f/∂q*, with plus signs: the direction in which a real cost rises fastest.
    `f` gives a real number or a quaternion. `step` is relative to the largest part of `q`.

    >>> quaternion_gradient(lambda q: q, [1, 2, 3, 4], conjugate=True).round(6)
    array([-0.5,  0. ,  0. ,  0. ])
    """
    q = _quaternions("q", q)
    if not step > 0:
        raise InputError(f"step must be positive, got {step!r}")
    step *= np.abs(q).max(initial=0.0) or 1.0

    def value(at: Floats) -> Floats:
        result = np.asarray(f(at), dtype=np.float64)
        if result.shape not in ((), (4,)):
            raise InputError(f"f must give a number or one quaternion, got shape {result.shape}")
        return result if result.ndim else result * _UNITS[0]

    partials = np.empty((*q.shape, 4))
    for index in np.ndindex(q.shape):
        nudge = np.zeros_like(q)
        nudge[index] = step
        partials[index] = (value(q + nudge) - value(q - nudge)) / (2 * step)
    units = _UNITS if conjugate else _UNITS * _CONJUGATE
    return np.asarray(quaternion_product(partials, units).sum(axis=-2) / 4)


def _quaternions(name: str, given: ArrayLike) -> Floats:
    values = as_numbers(QUATERNION, name, given)
    if values.shape[-1:] != (4,):
        raise InputError(f"{name} must have a last axis of 4 or 3, got the shape {values.shape}")
    return values
