"""How far each node's weights are from the true or the Wiener ones, and how far they should be.

Estimates are a rule's w for each node, and regressors are floats (n, nodes, taps, parts).
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from qstream.filters import Filter
from qstream.theory import steady_state_msd
from qstream.toolkit import HUGE, Array, Deviation, Floats, InputError, deviation

# A large network is judged on fewer samples, so that no gauge holds up the streams for long.
_WIENER_ROWS = 2**16
_WIENER_PRODUCTS = 2**29
_THEORY_FLOATS = 2**17
_WIENER_PER_WEIGHT, _THEORY_PER_INPUT = 4, 20
"""The fewest regressors."""


class Truth(NamedTuple):
    """A simulator's weights: those that a filter can express, and the square of the others."""

    weights: Array
    unmodelled: float

    @classmethod
    def read(cls, sent: Mapping[str, Array], ring: Filter) -> Self | None:
        """The weights `h` and `g`, if they were sent. A strictly linear system needs no `g`."""
        if "h" not in sent:
            return None
        h, (forms, parts) = np.atleast_1d(sent["h"]), (ring.model.forms, ring.model.parts)
        g = np.atleast_1d(sent.get("g", np.zeros_like(h)))
        number = (4,) if parts == 4 else ()
        if h.shape[1:] != number or g.shape != h.shape or not np.all(np.abs([h, g]) < HUGE):
            return None
        if parts == 1:  # A real x is its own conjugate.
            h, g = h + g, np.zeros_like(g)
        whole = np.zeros((max(forms, 2), max(len(h), ring.taps), *number), np.complex128)
        whole[:2, : len(h)] = h, g
        modelled = (whole if parts == 2 else whole.real)[:forms, : ring.taps]
        weights = modelled.copy()
        modelled[...] = 0
        return cls(weights, float(np.sum(np.abs(whole) ** 2)))

    def msd(self, ring: Filter, estimates: Floats) -> Floats:
        """Each node's squared distance from these weights."""
        apart = ring.to_weights(estimates).reshape(len(estimates), -1) - self.weights.ravel()
        return np.asarray(np.sum(np.abs(apart) ** 2, axis=1) + self.unmodelled)


def wiener(ring: Filter, estimates: Floats, x: Floats, d: Floats) -> Iterator[Deviation]:
    """Each node's deviation, on the samples of all the nodes that teach its weights."""
    rows = min(_WIENER_ROWS, _WIENER_PRODUCTS / ring.inputs**2) / ring.nodes
    samples = min(math.ceil(rows / _pooled(ring, 1)), len(x))
    x, d = x[len(x) - samples :], d[len(d) - samples :]
    for node, w in enumerate(estimates):
        if _pooled(ring, samples) < _WIENER_PER_WEIGHT * ring.taps * ring.model.forms:
            yield Deviation(math.nan, math.nan)
            continue
        nodes = node if ring.cooperation == "none" else slice(None)
        inputs, targets = (
            x[:, nodes].reshape(-1, ring.inputs),
            d[:, nodes].reshape(-1, ring.targets),
        )
        yield deviation(ring.model, w[None, :, : ring.columns], inputs, targets)


def predicted_msd(ring: Filter, x: Floats, noise_variance: ArrayLike | None) -> Floats:
    """What theory expects at each node; NaN where it has nothing to say."""
    x = x[-max(_THEORY_FLOATS // (x[0].size * getattr(ring, "order", 1)), 1) :]
    enough = _pooled(ring, len(x)) >= _THEORY_PER_INPUT * ring.inputs
    if enough and noise_variance is not None and not ring.frozen:
        numbers = np.ascontiguousarray(x).view(complex if ring.model.parts == 2 else float)
        numbers = numbers if ring.model.parts == 4 else numbers[..., 0]
        # Theory refuses other rules, diffusion, leakage, silence, and a wrong noise in `truth`.
        with contextlib.suppress(InputError):
            return steady_state_msd(
                ring, numbers if ring.node_axis else numbers[:, 0], noise_variance
            )
    return np.full(ring.nodes, np.nan)


def _pooled(ring: Filter, samples: int) -> int:
    """The count of regressors that teach one set of weights."""
    return samples * (1 if ring.cooperation == "none" else ring.nodes)
