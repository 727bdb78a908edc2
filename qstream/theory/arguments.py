"""What the theory can be asked about."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qstream.arrays import Floats, Integers
from qstream.errors import InputError
from qstream.filters import Filter
from qstream.filters.limits import HUGE
from qstream.theory.moments import has_signal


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
