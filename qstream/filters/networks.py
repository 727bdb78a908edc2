"""Affine projection on a network, where each node has samples of its own."""

from qstream.core.arrays import Complexes
from qstream.filters import models
from qstream.filters.apa import APA


class Network(APA):
    """Samples have an axis of nodes. A node whose sample is not finite is passed over."""

    mu: float = 0.2

    networked = True
    _leading = ("nodes", "taps", "order", "mu", "delta")


class RealIncAPA(Network):
    """A ring on real signals: at each time, one estimate visits the nodes in order."""

    model = models.REAL


class IncAPA(Network):
    """A ring on complex signals, strictly linear: y = Σ h x."""

    model = models.COMPLEX


class IncAAPA(Network):
    """The incremental augmented affine projection algorithm: a ring with y = Σ h x + g x*.

    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(100, 3, 2)) @ [1, 1j]
    >>> ring = IncAAPA(nodes=3, taps=1)
    >>> ring.run(x, (1 + 2j) * x + (3 - 4j) * x.conj()).error.shape
    (100, 3)
    >>> ring.h.round(6), ring.g.round(6)
    (array([1.+2.j]), array([3.-4.j]))
    """

    model = models.WIDE_COMPLEX

    @property
    def h(self) -> Complexes:
        """The weights of x."""
        return self.weights[..., 0, :]

    @property
    def g(self) -> Complexes:
        """The weights of x*."""
        return self.weights[..., 1, :]


class NonCooperativeAAPA(IncAAPA):
    """The nodes of `IncAAPA`, each with an `h` and a `g` of its own."""

    cooperation = "none"
