"""Affine projection."""

from qstream.arrays import Floats
from qstream.filters.algebra import Regressor, leak, real_form
from qstream.filters.filter import Filter
from qstream.filters.level import RELATIVE_DELTA
from qstream.filters.limits import TINY, flush

DEPENDENT = 1e-13
"""An equation is left out if no more than this share of its energy is new."""


class APA(Filter):
    """Affine projection."""

    mu: float = 0.1
    order: int = 2
    delta: float | None = None
    leakage: float = 0.0

    def memory(self) -> dict[str, tuple[int, ...]]:
        rows, columns = self.shape
        kept, planes = self.order * self.model.planes, self.model.planes
        shapes = {"Z": (kept, columns * planes), "D": (rows // planes, kept)}
        return shapes | {"gram": (kept, kept), "oldest": (1,)}

    def scratch(self) -> dict[str, tuple[int, ...]]:
        kept = self.memory()
        return {"new": (self.model.planes, kept["Z"][1]), "L": kept["gram"], "E": kept["D"]}

    def update(self, w, x, e, d, power, weight, Z, D, gram, oldest, new, L, E) -> None:
        theta, new = real_form(w, x, new)
        order, inputs = Z.shape
        for row in range(len(new)):
            t = int(oldest[0])
            oldest[0] = t + 1 if t + 1 < order else 0
            for i in range(inputs):
                Z[t, i] = new[row, i]
            for o in range(len(theta)):
                D[o, t] = d[row + o]
            for s in range(order):
                total = 0.0
                for i in range(inputs):
                    total += Z[s, i] * new[row, i]
                gram[s, t] = gram[t, s] = total
        delta = RELATIVE_DELTA * power if power >= 0 else self.delta / weight
        for o in range(len(theta)):
            for t in range(order):
                total = 0.0
                for i in range(inputs):
                    total += Z[t, i] * theta[o, i]
                E[o, t] = flush(D[o, t] - total)
        for t in range(order):
            pivot = gram[t, t] + delta
            for s in range(t):
                total = gram[t, s]
                for k in range(s):
                    total -= L[k, t] * L[s, k]
                L[s, t], L[t, s] = total, total * L[s, s]
                pivot -= total * L[t, s]
            L[t, t] = 1 / pivot if pivot > DEPENDENT * gram[t, t] + TINY**2 else 0.0
        leak(w, self.leakage)
        for o in range(len(theta)):
            for t in range(order):
                for s in range(t):
                    E[o, t] -= L[t, s] * E[o, s]
            for t in range(order - 1, -1, -1):
                total = self.mu * E[o, t] * L[t, t]
                for s in range(t + 1, order):
                    total -= L[s, t] * E[o, s]
                E[o, t] = total
                for i in range(inputs):
                    theta[o, i] += total * Z[t, i]

    def check(self) -> None:
        self.require("order", self.order > 0, "be a positive integer")
        self.require("mu", 0 < self.mu <= 2, "lie between 0 and 2")
        self.require("delta", self.delta is None or self.delta >= 0, "not be negative")
        self.require("leakage", 0 <= self.leakage < 1, "be at least 0, and lie below 1")
