"""A sample of input, as the regressors that a filter would see."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from qstream.arrays import Floats
from qstream.errors import InputError
from qstream.filters import Filter
from qstream.filters.limits import HUGE


def regressors(filter: Filter, x: ArrayLike) -> Floats:
    """An `x` that the filter's `run` would take, as floats of shape (n, nodes, taps, parts)."""
    parts, taps = filter.model.parts, filter.taps
    nodes = (filter.nodes,) if filter.networked else ()
    number = (4,) if parts == 4 else ()
    given = np.asarray(x)
    if given.dtype.kind not in ("biufc" if parts == 2 else "biuf"):
        raise InputError(f"x must hold {filter.model.numbers}, got {given.dtype}")
    series, tapped = (*nodes, *number), (*nodes, taps, *number)
    if not given.ndim or given.shape[1:] not in (series, tapped):
        raise InputError(f"each sample of x must have the shape {series} or {tapped}")
    if len(given) < (least := taps + getattr(filter, "order", 1)):
        raise InputError(f"x must have at least {least} samples, got {len(given)}")
    floats = np.ascontiguousarray(given, complex if parts == 2 else float).view(np.float64)
    return delayed(floats.reshape(len(given), filter.nodes, -1, parts), taps)


def energies(x: Floats) -> Floats:
    """|x|² of each regressor, as (n, nodes); NaN for one that a filter would not use."""
    squares = np.einsum("nklp,nklp->nk", x, x)
    return np.where(squares < HUGE**2, squares, np.nan)


def delayed(x: Floats, taps: int) -> Floats:
    """Each full delay line of a series (n, nodes, 1, parts). An x with all its taps is kept."""
    if x.shape[2] == taps:
        return x
    return sliding_window_view(x[:, :, 0], taps, axis=0)[..., ::-1].swapaxes(2, 3)
