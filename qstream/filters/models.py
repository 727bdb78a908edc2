"""What a filter's output can be: its numbers, and the forms of its input that it weighs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qstream.core.arrays import Floats

SIGNS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]], float)
"""The product of units a and b is the unit a XOR b, with this sign. Complex units come first."""


@dataclass(frozen=True)
class Model:
    """y = Σ w_k x_k over the taps and the forms x_k of x, each of which flips some of its parts."""

    name: str
    flips: tuple[tuple[int, ...], ...]

    @cached_property
    def parts(self) -> int:
        """Floats in a number."""
        return len(self.flips[0])

    @cached_property
    def forms(self) -> int:
        """Weights per tap."""
        return len(self.flips)

    @property
    def numbers(self) -> str:
        """What x and d hold, in words."""
        quaternions = "quaternions, each as four real numbers"
        return {1: "real numbers", 2: "complex numbers", 4: quaternions}[self.parts]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """That of x, d and the weights."""
        return np.dtype(np.complex128 if self.parts == 2 else np.float64)

    @property
    def number_shape(self) -> tuple[int, ...]:
        """The axis that a quaternion adds."""
        return (4,) if self.parts == 4 else ()

    @property
    def complete(self) -> bool:
        """Whether it fits any real linear map, and so is a real filter with an output per part."""
        return self.forms == self.parts

    @property
    def planes(self) -> int:
        """The vectors that a rule gets as x: one, or one for each part."""
        return 1 if self.complete else self.parts

    @property
    def redundancy(self) -> int:
        """How many times a rule's w counts each weight's square."""
        return self.parts if self.complete else 1

    @cached_property
    def basis(self) -> Floats:
        """[form, part of w, part of y, part of x]: the real map of each unit weight."""
        a, c = np.indices((self.parts, self.parts))
        product = np.zeros((self.parts,) * 3)
        product[a, a ^ c, c] = SIGNS[a, c]
        return np.asarray(product * np.array(self.flips)[:, None, None, :])

    def to_weights(self, w: Floats) -> Floats:
        """A rule's w (..., row, column) as weights (..., form or output, tap, part)."""
        if not self.complete:  # The forms of one tap lie side by side.
            taps = w.shape[-1] // self.forms
            return w.reshape(*w.shape[:-1], taps, self.forms).swapaxes(-1, -3).copy()
        rows = w.reshape(*w.shape[:-1], w.shape[-1] // self.parts, self.parts)
        if self.parts == 1:
            return rows.copy()
        return np.asarray(np.einsum("kaoc,...olc->...kla", self.basis, rows) / self.parts)

    def from_weights(self, weights: Floats) -> Floats:
        """The inverse of `to_weights`."""
        if not self.complete:
            weights = weights.swapaxes(-1, -3)
        elif self.parts > 1:
            weights = np.einsum("kaoc,...kla->...olc", self.basis, weights)
        return weights.reshape(*weights.shape[:-2], weights.shape[-2] * weights.shape[-1])

    def equations(self, x: Floats) -> Floats:
        """Regressors (n, inputs) of a strictly linear model as (n, part of y, floats of w)."""
        taps = x.reshape(len(x), -1, self.parts)
        return np.asarray(np.einsum("kaoc,nlc->noalk", self.basis, taps)).reshape(
            len(x), self.parts, -1
        )


REAL = Model("real", ((1,),))
COMPLEX = Model("complex", ((1, 1),))
WIDE_COMPLEX = Model("widely linear complex", ((1, 1), (1, -1)))
"""x and x*."""
QUATERNION = Model("quaternion", ((1, 1, 1, 1),))
AUGMENTED_QUATERNION = Model("augmented quaternion", ((1, 1, 1, 1), (1, -1, -1, -1)))
"""x and x*."""
WIDE_QUATERNION = Model(
    "widely linear quaternion", ((1, 1, 1, 1), (1, 1, -1, -1), (1, -1, 1, -1), (1, -1, -1, 1))
)
"""x and its involutions −ixi, −jxj and −kxk."""
