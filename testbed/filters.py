"""Signals for any filter, and how soon one follows a changed system after a fall or a click."""

import numpy as np
from scipy.signal import lfilter

from qstream.core.arrays import Array
from qstream.filters import Filter

EVENTS = [("fall", 10 ** (-db / 20)) for db in (22, 25, 40, 60)]
EVENTS += [(where, size) for where in ("click", "click in x") for size in (1e3, 1e6)]
CHANGES = [("flip", 1000), ("new", 0)]
"""How the system changes, and how many samples after the event."""


def numbers(kind: type[Filter], random: np.random.Generator, *shape: int) -> Array:
    """White noise of power 1, in a filter's numbers."""
    parts = kind.model.parts
    floats = random.normal(0, parts**-0.5, (*shape, parts))
    return floats if parts == 4 else floats.view(kind.model.dtype)[..., 0]


def samples_to_follow(
    kind: type[Filter], delta: float | None, event: str, size: float, change: str, after: int
) -> float:
    """From a change of the system, `after` samples after an event, to an MSD of −20 dB."""
    random, nodes = np.random.default_rng(0), (3,) * kind.networked
    x, noise = numbers(kind, random, 2, 50_000, *nodes)
    old, new = (each / np.linalg.norm(each) for each in numbers(kind, random, 2, 16))
    new, level, at = -old if change == "flip" else new, size if event == "fall" else 1, 3000 + after
    x[3000:] *= level
    x[3000] = size if event == "click" else x[3000]
    d = np.concatenate([lfilter(old, 1, x, axis=0)[:at], lfilter(new, 1, x, axis=0)[at:]])
    d += 0.03 * level * noise
    x[3000] = size if event == "click in x" else x[3000]
    learner = kind(*nodes, 16, delta=delta)
    learner.run(x[:at], d[:at])
    for n in range(at, len(x), 100):
        learner.run(x[n : n + 100], d[n : n + 100])
        if learner.msd([new, 0 * new] if kind.networked else new) < 0.01:
            return n - at
    return np.inf
