"""The moments of an affine projection, as means over a record of its input.

The columns of Z are a node's last equations in real form. Its update moves the weights by μ G e,
with the gain G = Z (ZᵀZ + δI)⁻¹, and so takes from their error the share μ D, with D = G Zᵀ.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qstream.arrays import Array, Floats
from qstream.filters import APA, NLMS
from qstream.filters.apa import DEPENDENT
from qstream.filters.level import RELATIVE_DELTA
from qstream.filters.limits import TINY
from qstream.theory.regressors import energies

_UNEXCITED = 1e-12
_CHUNK = 1024


def has_signal(x: Floats, order: int) -> Array:
    """For each node, whether some `order` regressors in a row are finite and not all zero."""
    sums = sliding_window_view(energies(x), order, axis=0).sum(axis=-1)
    return np.asarray((sums > TINY**2).any(axis=0))


class Projections:
    """Moments for regressors (n, nodes, taps, parts), without those that are not finite.

    Directions that the input never excites are left out, since no weight moves along them. Every
    matrix is in the eigenvectors of E[D], whose eigenvalues are `rates`.
    """

    def __init__(self, filter: APA | NLMS, x: Floats) -> None:
        model, order, delta = filter.model, getattr(filter, "order", 1), filter.delta
        energy = energies(x)
        usable, power = np.isfinite(energy), model.forms * np.nanmean(energy, axis=0)
        self._whole = np.asarray(sliding_window_view(usable, order, axis=0).all(axis=-1))
        x = np.where(usable[..., None, None], x, 0.0)

        # The square root keeps the length of widely linear weights, so that a trace is an MSD.
        if model.complete:
            equations = np.sqrt(model.parts) * x[:, :, None]
        else:
            equations = np.einsum("aoc,nklc->nkola", model.basis[0], x)
        self._each = equations.shape[2]
        z = _excited(equations.reshape(*equations.shape[:3], -1))
        ridge = RELATIVE_DELTA * power if delta is None else np.full_like(power, delta)
        ridge = np.maximum(ridge, DEPENDENT * power)

        # Zᵀ and Gᵀ are kept, as (time, node, equation, input), with the newest equation first.
        rows = np.moveaxis(sliding_window_view(z, order, axis=0)[..., ::-1], -1, 2)
        rows = rows.reshape(*self._whole.shape, -1, z.shape[-1]) * self._whole[..., None, None]
        gram = rows @ rows.swapaxes(2, 3) + ridge[:, None, None] * np.eye(rows.shape[2])
        gains = np.linalg.solve(gram, rows)
        self.rates, axes = np.linalg.eigh(_sum_of_outer(gains, rows) / self._whole.sum())
        self._rows, self._gains = rows @ axes, gains @ axes

    def noise_gain(self, node: int, mu: float) -> Floats:
        """Q: what a node's noise, of variance 1, adds to the error's covariance, over μ².

        A noise sample stays among the equations for `order` rounds. What it added m rounds ago
        has since shrunk by Φᵐ, and adds coherently to what it adds now.
        """
        gains, whole, each = self._gains[:, node], self._whole[:, node], self._each
        shrink = (1 - mu * self.rates) ** self._whole.shape[1]
        total = _sum_of_outer(gains, gains) / whole.sum()
        for m in range(1, gains.shape[1] // each):
            pairs = max(int(np.sum(whole[m:] & whole[:-m])), 1)
            overlap = _sum_of_outer(gains[m:, m * each :], gains[:-m, : -m * each]) / pairs
            coherent = overlap * shrink**m
            total += coherent + coherent.T
        return np.asarray(total / each)

    def mean_square(self) -> Floats:
        """The diagonal of E[D²]."""
        projected = self._rows @ self._rows.swapaxes(2, 3) @ self._gains
        return np.asarray(np.sum(self._gains * projected, axis=(0, 1, 2)) / self._whole.sum())

    def mean_kronecker(self) -> Floats:
        """E[D ⊗ D], which maps a flattened K to E[D K D]."""
        size = len(self.rates)
        gains, rows = self._gains[self._whole], self._rows[self._whole]
        total = np.zeros((size**2, size**2))
        for start in range(0, len(gains), _CHUNK):
            d = gains[start : start + _CHUNK].swapaxes(1, 2) @ rows[start : start + _CHUNK]
            flat = d.reshape(-1, size**2)
            total += flat.T @ flat
        return total.reshape([size] * 4).swapaxes(1, 2).reshape(total.shape) / len(gains)


def _excited(z: Floats) -> Floats:
    powers, axes = np.linalg.eigh(_sum_of_outer(z, z))
    return np.asarray(z @ axes[:, powers > _UNEXCITED * powers[-1]])


def _sum_of_outer(a: Floats, b: Floats) -> Floats:
    """Σ a bᵀ, over all axes but the last."""
    return a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1])
