"""Generalised normalised gradient descent: NLMS whose regulariser ε adapts too.

D. P. Mandic, "A generalized normalized gradient descent algorithm", IEEE Signal Processing Letters
11 (2), 2004. A prime marks the sample before.

    ε −= ρ μ e e′ xᵀx′ / (|x′|² + ε)²          w += μ e x / (|x|² + ε)

On quaternions, e e′ xᵀx′ is the real inner product of the gradients e x* and e′ x′*.
"""

from qstream.core.arrays import Floats
from qstream.filters import models
from qstream.filters.algebra import Regressor, add_product, product
from qstream.filters.filter import Filter
from qstream.filters.limits import TINY
from qstream.filters.rule import takes_padding


class GNGD(Filter):
    """Generalised normalised gradient descent.

    Parameters
    ----------
    taps
        The length of the regressor.
    mu
        The step.
    delta
        The first value of ε, in the units of |x|².
    rho
        The step of ε. With 0, this is NLMS.
    outputs, weights
        As for `Filter`. The outputs share ε.

    Examples
    --------
    >>> GNGD(taps=1, mu=1, delta=1, rho=0.25).run([1, 1, 1], [4, 4, 4]).error.round(3)
    array([4.   , 2.   , 0.667])
    """

    mu: float = 1.0
    delta: float = 1.0
    rho: float = 0.1

    @takes_padding
    def update(
        self,
        w: Floats,
        x: Regressor,
        e: Floats,
        energy: float,
        drift: Floats,
        slope: Floats,
        y: Floats,
    ) -> None:
        product(slope, x, y)
        for o in range(len(e)):
            drift[0] -= self.rho * self.mu * e[o] * y[o]
        normaliser = energy + self.delta + drift[0]
        slope.fill(0.0)
        if abs(normaliser) > TINY:
            add_product(w, self.mu / normaliser, e, x)
            add_product(slope, 1 / normaliser**2, e, x)

    def memory(self) -> dict[str, tuple[int, ...]]:
        """ε − delta, and e′ x′* / (|x′|² + ε)²."""
        return {"drift": (1,), "slope": self.shape}

    def scratch(self) -> dict[str, tuple[int, ...]]:
        return {"y": (self.targets,)}

    def check(self) -> None:
        self.require("mu", self.mu > 0, "be positive")
        self.require("delta", self.delta >= 0, "not be negative")
        self.require("rho", self.rho >= 0, "not be negative")


class QGNGD(GNGD):
    """Quaternion GNGD."""

    model = models.QUATERNION
