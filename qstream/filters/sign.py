"""Sign-error LMS, which descends |e| in place of |e|², so that an outlier in d moves it little."""

import math

import numpy as np

from qstream.core.arrays import Floats
from qstream.filters import models
from qstream.filters.algebra import Regressor, add_product
from qstream.filters.filter import Filter
from qstream.filters.rule import takes_padding


class SignLMS(Filter):
    """Sign-error LMS.

    Parameters
    ----------
    taps
        The length of the regressor.
    mu
        The step.
    outputs, weights
        As for `Filter`.

    Examples
    --------
    >>> SignLMS(taps=1, mu=0.5).run([1, 1, 1], [4, 1000, 4]).output
    array([0. , 0.5, 1. ])
    """

    mu: float = 1e-3

    @takes_padding
    def update(self, w: Floats, x: Regressor, e: Floats) -> None:
        """w += μ sign(e) x."""
        for o in range(len(e)):
            e[o] = np.sign(e[o])
        add_product(w, self.mu, e, x)

    def check(self) -> None:
        self.require("mu", self.mu > 0, "be positive")


class QSignLMS(SignLMS):
    """Quaternion sign-error LMS, where the sign of e is e / |e|."""

    model = models.QUATERNION

    @takes_padding
    def update(self, w: Floats, x: Regressor, e: Floats) -> None:
        """w += μ (e / |e|) x*."""
        size = math.sqrt(e[0] ** 2 + e[1] ** 2 + e[2] ** 2 + e[3] ** 2)
        if size > 0:
            add_product(w, self.mu / size, e, x)
