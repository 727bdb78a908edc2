"""Least mean squares, plain and normalised. The quaternion products are in `qlms.py`."""

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled
from qstream.filters.algebra import Regressor, add_product, leak
from qstream.filters.filter import Filter
from qstream.filters.level import RELATIVE_DELTA
from qstream.filters.limits import TINY
from qstream.filters.rule import takes_padding


class LMS(Filter):
    """Least mean squares.

    Parameters
    ----------
    taps
        The length of the regressor.
    mu
        The step. `theory.step_bound` gives a safe one for an input.
    leakage
        Each update first shrinks the weights by this share.
    outputs, weights
        As for `Filter`.

    Examples
    --------
    >>> lms = LMS(taps=2, mu=0.5)
    >>> lms.run([1, 0, 1, 0], [2, 4, 2, 4]).error
    array([2., 4., 1., 2.])
    >>> lms.weights
    array([1.5, 3. ])
    """

    mu: float = 1e-3
    leakage: float = 0.0

    @takes_padding
    def update(self, w: Floats, x: Regressor, e: Floats, weight: float) -> None:
        """w = (1 − leakage) w + μ e x*."""
        leak(w, self.leakage)
        add_product(w, self.mu * weight, e, x)

    def check(self) -> None:
        self.require("mu", self.mu > 0, "be positive")
        self.require("leakage", 0 <= self.leakage < 1, "be at least 0, and lie below 1")


class NLMS(Filter):
    """Normalised LMS.

    Parameters
    ----------
    taps
        The length of the regressor.
    mu
        The step, between 0 and 2.
    delta
        The regulariser. Without one, it is 1% of the running mean of |x|², so that the signals'
        units don't matter, and the filter is guarded against a quiet start.
    leakage
        Each update first shrinks the weights by this share.
    outputs, weights
        As for `Filter`.

    Examples
    --------
    >>> NLMS(taps=1, mu=0.5, delta=0).run([10, 10, 10], [4, 4, 4]).error
    array([4., 2., 1.])
    """

    mu: float = 0.1
    delta: float | None = None
    leakage: float = 0.0

    @takes_padding
    def update(
        self, w: Floats, x: Regressor, e: Floats, energy: float, power: float, weight: float
    ) -> None:
        """w = (1 − leakage) w + μ e x* / (|x|² + δ)."""
        normaliser = energy + regulariser(self.delta, power, weight)
        leak(w, self.leakage)
        if normaliser > TINY**2:
            add_product(w, self.mu / normaliser, e, x)

    def check(self) -> None:
        check_normalised(self, self.mu, self.delta, self.leakage)


@compiled
def regulariser(delta: float | None, power: float, weight: float) -> float:
    """δ beside a sample of this weight. `power` is NaN unless delta was left out."""
    return RELATIVE_DELTA * power if power >= 0 else delta / weight  # type: ignore[operator]


def check_normalised(filter: Filter, mu: float, delta: float | None, leakage: float) -> None:
    """The constraints that NLMS and affine projection share."""
    filter.require("mu", 0 < mu <= 2, "lie between 0 and 2")
    filter.require("delta", delta is None or delta >= 0, "not be negative")
    filter.require("leakage", 0 <= leakage < 1, "be at least 0, and lie below 1")
