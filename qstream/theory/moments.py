"""The moments of a rule's update, as means over a record of its input.

The columns of Z are a node's last equations in real form. Its update moves the weights by μ G e,
and so takes from their error the share μ D, with D = G Zᵀ. The gain G is Z for LMS, and
Z (ZᵀZ + δI)⁻¹ for NLMS and affine projection.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from qstream.core.arrays import Array, Floats, Integers
from qstream.core.errors import InputError
from qstream.filters import APA, NLMS, Filter
from qstream.filters.apa import DEPENDENT
from qstream.filters.level import RELATIVE_DELTA
from qstream.filters.limits import HUGE, TINY
from qstream.filters.samples import as_numbers

_RUN = 256
_LEAST_PER_WEIGHT = 3

_UNEXCITED = 1e-12
_CHUNK = 1024


def samples(filter: Filter, x: ArrayLike) -> Floats:
    """An `x` that the filter's `run` would take, as floats (n, nodes, 1 or taps, parts)."""
    given, (series, tapped) = as_numbers(filter.model, "x", x), filter.sample_shapes.inputs
    if not given.ndim or given.shape[1:] not in (series, tapped):
        raise InputError(f"each sample of x must have the shape {series} or {tapped}")
    if len(given) < (least := filter.taps + getattr(filter, "order", 1)):
        raise InputError(f"x must have at least {least} samples, got {len(given)}")
    return given.view(np.float64).reshape(len(given), filter.nodes, -1, filter.model.parts)


def regressors(filter: Filter, x: ArrayLike) -> Floats:
    """Likewise, as whole regressors (n, nodes, taps, parts)."""
    return delayed(samples(filter, x), filter.taps)


def energies(x: Floats) -> Floats:
    """|x|² of each regressor, as (n, nodes); NaN for one that a filter would not use."""
    squares = np.einsum("nklp,nklp->nk", x, x)
    return np.where(squares < HUGE**2, squares, np.nan)


def delayed(x: Floats, taps: int) -> Floats:
    """Each full delay line of a series (n, nodes, 1, parts). An x with all its taps is kept."""
    if x.shape[2] == taps:
        return x
    return sliding_window_view(x[:, :, 0], taps, axis=0)[..., ::-1].swapaxes(2, 3)


def thinned(x: Floats, floats: int) -> Floats:
    """Regressors of about this many floats in all: runs from all over the record, parted by NaN."""
    runs = max(floats // x[0].size, _LEAST_PER_WEIGHT * x[0, 0].size) // _RUN + 1
    if runs * _RUN >= len(x):
        return x
    starts = np.linspace(0, len(x) - _RUN, runs).astype(int)
    kept: Floats = x[np.add.outer(starts, np.arange(_RUN)).ravel()]
    kept[_RUN::_RUN] = np.nan
    return kept


def has_signal(x: Floats, order: int) -> Array:
    """For each node, whether some `order` regressors in a row are finite and not all zero."""
    sums = sliding_window_view(energies(x), order, axis=0).sum(axis=-1)
    return np.asarray((sums > TINY**2).any(axis=0))


def equations(filter: Filter, x: Floats) -> Floats:
    """Regressors (n, nodes, taps, parts) in real form, as (n, nodes, equation, input)."""
    model = filter.model
    if model.complete:  # The root keeps the length of the weights, so that a trace is an MSD.
        return np.asarray(np.sqrt(model.parts) * x.reshape(*x.shape[:2], 1, -1))
    return model.equations(x.reshape(-1, filter.inputs)).reshape(*x.shape[:2], model.parts, -1)


def regulariser(filter: Any, power: Floats) -> Floats:
    """A normalised rule's δ, on regressors of this mean |x|²."""
    delta = RELATIVE_DELTA * power if filter.delta is None else filter.delta
    return np.asarray(np.maximum(delta, DEPENDENT * power))


class Moments:
    """Moments for regressors (n, nodes, taps, parts), without those that are not finite.

    Directions that the input never excites are left out, since no weight moves along them. Every
    matrix is in the `axes`, the eigenvectors of E[D], whose eigenvalues are the `rates`.
    """

    def __init__(self, filter: Filter, x: Floats) -> None:
        order, energy = getattr(filter, "order", 1), energies(x)
        usable, power = np.isfinite(energy), filter.model.forms * np.nanmean(energy, axis=0)
        self._whole = np.asarray(sliding_window_view(usable, order, axis=0).all(axis=-1))
        z = equations(filter, np.where(usable[..., None, None], x, 0.0))
        self._each = z.shape[2]
        if order > 1:  # A nearly singular ZᵀZ would amplify the rounding in other directions.
            _, excited = _excited(_sum_of_outer(z, z))
            z = _rotated(z, excited)

        # Zᵀ and Gᵀ are kept, as (time, node, equation, input), with the newest equation first.
        rows = np.moveaxis(sliding_window_view(z, order, axis=0)[..., ::-1], -1, 2)
        rows = rows.reshape(*self._whole.shape, -1, z.shape[-1]) * self._whole[..., None, None]
        gains, self._gram = rows, rows @ rows.swapaxes(2, 3)
        if isinstance(filter, NLMS | APA):
            ridge = regulariser(filter, power)[:, None, None] * np.eye(rows.shape[2])
            gains = np.linalg.inv(self._gram + ridge) @ rows
        self.rates, self._axes = _excited(_sum_of_outer(gains, rows) / self._whole.sum())
        self.axes = excited @ self._axes if order > 1 else self._axes
        self._unrotated, self._gains = rows, _rotated(gains, self._axes)

    @cached_property
    def _rows(self) -> Floats:
        return _rotated(self._unrotated, self._axes)

    def noise_gain(self, node: int, mu: float, *, diagonal: bool = False) -> Floats:
        """Q: what a node's noise, of variance 1, adds to the error's covariance, over μ².

        A noise sample stays among the equations for `order` rounds. What it added m rounds ago
        has since shrunk by Φᵐ, and adds coherently to what it adds now.
        """
        gains, whole, each = self._gains[:, node], self._whole[:, node], self._each
        outer = _diagonal_of_outer if diagonal else _sum_of_outer
        total = outer(gains, gains) / whole.sum()
        for m in range(1, gains.shape[1] // each):
            pairs = max(int(np.sum(whole[m:] & whole[:-m])), 1)
            overlap = outer(gains[m:, m * each :], gains[:-m, : -m * each]) / pairs
            coherent = overlap * (1 - mu * self.rates) ** (m * self._whole.shape[1])
            total += coherent + coherent.T
        return np.asarray(total / each)

    def correlation(self) -> Floats:
        """R = E[Z Zᵀ]."""
        return np.asarray(_sum_of_outer(self._rows, self._rows) / self._whole.sum())

    def mean_square(self) -> Floats:
        """The diagonal of E[D²]."""
        squares = _diagonal_of_outer(self._gains, self._gram @ self._gains)
        return np.asarray(squares / self._whole.sum())

    def coupling(self) -> Floats:
        """The mean square of each entry of D, which maps a diagonal K to that of E[D K D]."""
        total = np.zeros((len(self.rates),) * 2)
        for row in range(self._rows.shape[2]):
            gains, rows = (each * each[:, :, row, None] for each in (self._gains, self._rows))
            total += _sum_of_outer(gains, rows)
        return np.asarray(total / self._whole.sum())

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


def _excited(matrix: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues that are not just rounding, and their eigenvectors."""
    values, axes = np.linalg.eigh(matrix)
    kept = values > _UNEXCITED * values[-1]
    return values[kept], axes[:, kept]


def _rotated(vectors: Floats, axes: Floats) -> Floats:
    """vectors @ axes, as one product of matrices and not one for each sample."""
    return (vectors.reshape(-1, len(axes)) @ axes).reshape(*vectors.shape[:-1], -1)


def _sum_of_outer(a: Floats, b: Floats) -> Floats:
    """Σ a bᵀ, over all axes but the last."""
    return a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1])


def _diagonal_of_outer(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ni,ni->i", a.reshape(-1, a.shape[-1]), b.reshape(-1, b.shape[-1])))


def require(filter: Filter, kinds: str, *rules: type[Filter]) -> Any:
    """The filter, if its update is that of one of the rules and the theory covers its settings."""
    known = getattr(type(filter), "update", None) in [rule.update for rule in rules]
    if not known or getattr(filter, "leakage", False) or getattr(filter, "bounded", False):
        wanted = f"a filter that is {kinds}, without leakage and not bounded"
        raise InputError(f"expected {wanted}, got {filter!r}")
    if filter.topology.is_linked or isinstance(getattr(filter, "mu", None), tuple):
        wanted = "a ring with perfect links or lone nodes, with one step for all"
        raise InputError(f"the theory covers {wanted}, got {filter!r}")
    return filter


def noise_variances(filter: Filter, given: ArrayLike) -> Floats:
    """One for each node, with NaN where it is not known."""
    noise = np.asarray(given)
    fits = noise.dtype.kind in "iuf" and noise.shape in ((), (1,), (filter.nodes,))
    if not fits or np.any((noise < 0) | (noise >= HUGE)):
        raise InputError(f"noise_variance must be one variance, or {filter.nodes}: one a node")
    if np.isnan(noise).all():
        raise InputError("noise_variance must be known for at least one node, got only NaN")
    return np.full(filter.nodes, noise, dtype=np.float64)


def rings(filter: Filter, x: Floats, known: ArrayLike = True) -> Iterator[Integers]:
    """Each set of nodes that share weights, of those that are `known` and have a signal."""
    live = np.flatnonzero(has_signal(x, getattr(filter, "order", 1)) & np.asarray(known))
    if not len(live):
        raise InputError("x must have a run of finite samples that are not all zero")
    yield from [live] if filter.cooperation == "ring" else live[:, None]
