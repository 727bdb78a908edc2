"""The quaternion gradient operator's published results, against numerical differences."""

from collections.abc import Callable

import numpy as np

from qstream.core.arrays import Floats
from qstream.experiments.outcome import Claim, Outcome, Track
from qstream.filters import quaternion_gradient
from qstream.filters import quaternion_product as times

TAPS = 4
_AGREES = 1e-7
_ONE, _CONJUGATE = np.eye(4)[0], np.array([1.0, -1.0, -1.0, -1.0])


def run(track: Track, *, trials: int = 100) -> Outcome:
    """Each trial draws q, w, x and d at random. A result is judged by its largest difference."""
    random = np.random.default_rng(0)
    every = [_differences(random) for _ in track(range(trials))]
    worst = {name: max(each[name] for each in every) for name in every[0]}
    claims = [
        Claim(name, f"Numerical differences are within {value:.0e}", value < _AGREES)
        for name, value in worst.items()
    ]
    return Outcome(claims, [], {"trials": trials, "largest_difference": worst}, {})


def _differences(random: np.random.Generator) -> dict[str, float]:
    (q, d), (w, x) = random.normal(size=(2, 4)), random.normal(size=(2, TAPS, 4))

    def y(w: Floats) -> Floats:
        return np.asarray(times(w, x).sum(axis=0))

    def by_conjugate(f: Callable[[Floats], Floats], at: Floats = w) -> Floats:
        return quaternion_gradient(f, at, conjugate=True)

    dx, yx = times(d, x * _CONJUGATE), times(y(w), x * _CONJUGATE)
    results = {
        "∂q/∂q = 1 and ∂q/∂q* = −½ (10)": [
            quaternion_gradient(lambda q: q, q) - _ONE,
            by_conjugate(lambda q: q, q) + _ONE / 2,
        ],
        "By w*, the terms d d*, d y*, y d* and y y* of |e|² have the gradients "
        "0, d x*, −½ d x* and ½ y x* (21 to 24)": [
            by_conjugate(lambda w: times(d, d * _CONJUGATE)),
            by_conjugate(lambda w: times(d, y(w) * _CONJUGATE)) - dx,
            by_conjugate(lambda w: times(y(w), d * _CONJUGATE)) + dx / 2,
            by_conjugate(lambda w: times(y(w), y(w) * _CONJUGATE)) - yx / 2,
        ],
        "So ∂|e|²/∂w* = −½ e x*, which gives QLMS": [
            by_conjugate(lambda w: np.sum((d - y(w)) ** 2)) + (dx - yx) / 2
        ],
    }
    return {name: float(np.abs(each).max()) for name, each in results.items()}
