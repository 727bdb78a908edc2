"""Affine projection on a network, where each node has samples of its own."""

import numpy as np
from numpy.typing import ArrayLike

from qstream.arrays import Array, Complexes, Floats
from qstream.errors import InputError
from qstream.filters import models
from qstream.filters.apa import APA


class Network(APA):
    """Samples have an axis of nodes. A node whose sample is not finite is passed over."""

    mu: float = 0.2

    networked = True
    _leading = ("nodes", "taps", "order", "mu", "delta")

    def relay(self, weights: ArrayLike, x: ArrayLike, d: ArrayLike) -> tuple[Floats, Array]:
        """Be a part of a larger ring for one sample: take its weights, learn, and pass them on.

        `weights` is the real array that the part before gave; the very first is `state["weights"]`.
        `x` and `d` have no axis of time, and need none of nodes if there is one node. Gives the new
        weights and the error. Parts that relay in turn match the whole ring to the bit.
        """
        own, weights = self.state["weights"], np.asarray(weights)
        if weights.shape != own.shape or not np.isfinite(weights).all():
            raise InputError(f"weights must be finite, of shape {own.shape}, got {weights.shape}")
        own[...] = weights
        at = (None, None) if np.ndim(d) == 0 else (None,)
        error = self.run(np.asarray(x)[at], np.asarray(d)[at]).error
        return own.copy(), error[(0,) * len(at)]


class RealIncAPA(Network):
    """A ring on real signals: at each time, one estimate visits the nodes in order."""

    model = models.REAL


class IncAPA(Network):
    """A ring on complex signals, strictly linear: y = Σ h x."""

    model = models.COMPLEX


class IncAAPA(Network):
    """The incremental augmented affine projection algorithm: a ring with y = Σ h x + g x*.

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
