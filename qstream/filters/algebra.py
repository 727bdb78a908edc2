"""The products that rules are made of, on any kind of number.

A real or widely linear filter is a real one: x is a vector, and w has a row for each output. A
strictly linear complex or quaternion filter has a row of w for each part of a number, and its x is
a tuple of as many vectors.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import types

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled, compiled_as
from qstream.core.native import as_row, interleave_twice, restrict
from qstream.filters.limits import flush
from qstream.filters.matrices import multiply
from qstream.filters.models import SIGNS
from qstream.filters.qlms import qlms_output, qlms_update

Regressor: TypeAlias = Any


def _real_output(w: Floats, x: Floats, y: Floats) -> float:
    if len(w) > 1:
        return multiply(w, x, y)
    total = energy = 0.0
    for i in range(np.uint64(len(x))):
        total += w[0, i] * x[i]
        energy += x[i] * x[i]
    y[0] = total
    return energy


def _real_update(w: Floats, mu: float, e: Floats, x: Floats) -> None:
    restrict()
    for row in range(len(w)):
        step = mu * e[row]
        for i in range(np.uint64(len(x))):
            w[row, i] += step * x[i]
            interleave_twice()


def _complex_output(w: Floats, x: tuple[Floats, Floats], y: Floats) -> float:
    xa, xb = x
    ya = yb = energy = 0.0
    for m in range(np.uint64(w.shape[1])):
        ya += w[0, m] * xa[m] - w[1, m] * xb[m]
        yb += w[0, m] * xb[m] + w[1, m] * xa[m]
        energy += xa[m] * xa[m] + xb[m] * xb[m]
    y[0], y[1] = ya, yb
    return energy


def _complex_update(w: Floats, mu: float, e: Floats, x: tuple[Floats, Floats]) -> None:
    xa, xb = x
    ea, eb = mu * e[0], mu * e[1]
    for m in range(np.uint64(w.shape[1])):
        a, b = xa[m], -xb[m]  # x*
        w[0, m] += ea * a - eb * b
        w[1, m] += ea * b + eb * a


_OUTPUTS = (_real_output, _complex_output, qlms_output)
_UPDATES = (_real_update, _complex_update, qlms_update)


def _pick(forms: tuple[Callable[..., Any], ...], x: Any) -> Callable[..., Any]:
    """The real, complex or quaternion form, for a regressor or for its Numba type."""
    return forms[len(x) // 2 if isinstance(x, tuple | types.BaseTuple) else 0]


def product(w: Floats, x: Regressor, y: Floats) -> float:
    """Write y = Σ w x, and give |x|².

    >>> y = np.empty(1)
    >>> product(np.array([[1.0, 2.0]]), np.array([3.0, 4.0]), y), y
    (25.0, array([11.]))
    """
    return float(_pick(_OUTPUTS, x)(w, x, y))


def add_product(w: Floats, mu: float, e: Floats, x: Regressor) -> None:
    """w += mu e x*, in place: a step down the gradient of |e|².

    >>> w = np.zeros((1, 2))
    >>> add_product(w, 0.5, np.array([2.0]), np.array([3.0, 4.0]))
    >>> w
    array([[3., 4.]])
    """
    _pick(_UPDATES, x)(w, mu, e, x)


compiled_as(product, lambda w, x, y: _pick(_OUTPUTS, x))
compiled_as(add_product, lambda w, mu, e, x: _pick(_UPDATES, x))


@compiled
def leak(w: Floats, leakage: float) -> None:
    """w = (1 − leakage) w."""
    if leakage > 0:
        for i in range(w.size):
            w.flat[i] = flush((1.0 - leakage) * w.flat[i])


def real_form(w: Floats, x: Regressor, Z: Floats) -> tuple[Floats, Floats]:
    """Any filter as a real one: its weights θ (outputs, inputs) and equations Z (parts, inputs).

    A strictly linear filter has one output, and each part of y = Σ w x is an equation for it. These
    are written into `Z`. Any other filter is real already, with x as its one equation.
    """
    return (_made_real if isinstance(x, tuple) else _real_already)(w, x, Z)


@compiled
def _write_equations(x: tuple[Floats, ...], Z: Floats) -> None:
    taps = np.uint64(len(x[0]))
    for m in range(taps):
        for c in range(len(x)):
            value = x[c][m]
            for a in range(len(x)):
                Z[a ^ c, np.uint64(a) * taps + m] = SIGNS[a, c] * value


def _real_already(w: Floats, x: Floats, Z: Floats) -> tuple[Floats, Floats]:
    return w, as_row(x)


def _made_real(w: Floats, x: Regressor, Z: Floats) -> tuple[Floats, Floats]:
    _write_equations(x, Z)
    return as_row(w), Z


compiled_as(
    real_form, lambda w, x, Z: _pick((_real_already, _made_real, _made_real), x), counted=True
)
