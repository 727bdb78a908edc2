"""Least mean squares, plain and normalised."""

from qstream.arrays import Floats
from qstream.filters.algebra import Regressor, add_product, leak
from qstream.filters.filter import Filter
from qstream.filters.level import RELATIVE_DELTA
from qstream.filters.limits import TINY


class LMS(Filter):
    """Least mean squares."""

    mu: float = 1e-3
    leakage: float = 0.0

    def update(self, w: Floats, x: Regressor, e: Floats, weight: float) -> None:
        """w = (1 − leakage) w + μ e x*."""
        leak(w, self.leakage)
        add_product(w, self.mu * weight, e, x)

    def check(self) -> None:
        self.require("mu", self.mu > 0, "be positive")
        self.require("leakage", 0 <= self.leakage < 1, "be at least 0, and lie below 1")


class NLMS(Filter):
    """Normalised LMS."""

    mu: float = 0.1
    delta: float | None = None
    leakage: float = 0.0

    def update(
        self, w: Floats, x: Regressor, e: Floats, energy: float, power: float, weight: float
    ) -> None:
        """w = (1 − leakage) w + μ e x* / (|x|² + δ)."""
        delta = RELATIVE_DELTA * power if power >= 0 else self.delta / weight
        leak(w, self.leakage)
        if energy + delta > TINY**2:
            add_product(w, self.mu / (energy + delta), e, x)

    def check(self) -> None:
        self.require("mu", 0 < self.mu <= 2, "lie between 0 and 2")
        self.require("delta", self.delta is None or self.delta >= 0, "not be negative")
        self.require("leakage", 0 <= self.leakage < 1, "be at least 0, and lie below 1")
