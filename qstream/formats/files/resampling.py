"""Waveforms at other instants than those at which they were sampled."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from qstream.arrays import Array, Floats

_NODES = 6
"""Of the Lagrange polynomial. Its error is under 0.02% at twelve samples a cycle."""


def resample(blocks: Iterable[Floats], locate: Callable[[Array], Floats]) -> Iterator[Floats]:
    """As many rows as come in. `locate` gives, for row numbers, each channel's place in the input.

    >>> ramp = np.arange(8.0)[:, None]
    >>> halfway = resample([ramp[:5], ramp[5:]], lambda rows: rows[:, None] + 0.5)
    >>> np.concatenate(list(halfway))[:3, 0].round(9).tolist()
    [0.5, 1.5, 2.5]
    """
    held, first, done = None, 0, 0
    for block in chain(blocks, [None]):
        if block is not None:
            held = block if held is None else np.concatenate([held, block])
        if held is None:
            return
        places = locate(np.arange(done, first + len(held))) - first
        if block is not None:
            ready = places.max(axis=1) < len(held) - _NODES
            places = places[: np.argmin(np.r_[ready, False])]
        if len(places):
            yield _interpolate(held, places)
            done += len(places)
            spent = int(np.clip(places[-1].min() - _NODES, 0, max(0, len(held) - _NODES)))
            held, first = held[spent:], first + spent


def _interpolate(samples: Floats, places: Floats) -> Floats:
    nodes = range(min(_NODES, len(samples)))
    start = (np.floor(places).astype(int) - _NODES // 2 + 1).clip(0, len(samples) - len(nodes))
    offset, total = places - start, np.zeros(places.shape)
    for node in nodes:
        weight = np.prod([(offset - other) / (node - other) for other in nodes if other != node], 0)
        # A missing sample costs nothing where it has no weight.
        total += np.where(weight == 0, 0, weight * np.take_along_axis(samples, start + node, 0))
    return total
