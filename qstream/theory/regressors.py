"""A sample of input, as the regressors that a filter would see."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from qstream.arrays import Floats
from qstream.errors import InputError
from qstream.filters import Filter
from qstream.filters.limits import HUGE
from qstream.filters.samples import as_numbers

_RUN = 256
_LEAST_PER_WEIGHT = 3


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
