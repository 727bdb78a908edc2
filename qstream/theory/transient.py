"""The learning curves of LMS and NLMS, in any algebra, by the independence assumption.

In the eigenvectors of E[D], the variances k of the weights' error follow

    k ← (1 − 2μλ) k + μ² F k + μ² σ² q          MSD = Σ k          MSE = σ² + Σ r k

where F holds the mean square of each entry of D, and λ, q and r are the diagonals of E[D], of
E[G Gᵀ] and of R. `moments.py` defines D and G.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from qstream.core.arrays import Floats
from qstream.core.errors import InputError
from qstream.filters import LMS, NLMS, Filter
from qstream.filters.ensemble import LearningCurve
from qstream.theory.moments import (
    Moments,
    delayed,
    noise_variances,
    regulariser,
    require,
    rings,
    samples,
    thinned,
)

_MOST_FLOATS = 2**24
_CHUNK = 1024


def learning_curve(
    filter: Filter, x: ArrayLike, noise_variance: ArrayLike, *, truth: ArrayLike
) -> LearningCurve:
    """The MSE and MSD that an LMS or NLMS filter is expected to have before each sample's update.

    Parameters
    ----------
    filter
        It starts from its present weights and an empty delay line, and is not changed.
    x
        One trial's input, as `run` takes it. It gives the statistics, and the curves' length.
    noise_variance
        The mean of the noise's squared size, summed over its components.
    truth
        The system's weights, shaped like the filter's.

    Examples
    --------
    >>> learning_curve(LMS(taps=1, mu=0.5), [1, -1, 1], 0, truth=[4]).msd
    array([16.,  4.,  1.])
    """
    rule = require(filter, "LMS or NLMS", LMS, NLMS)
    if filter.nodes > 1 or filter.frozen:
        raise InputError(f"expected a filter of one node that is not frozen, got {filter!r}")
    (noise,), given = noise_variances(filter, noise_variance), samples(filter, x)
    lines = thinned(delayed(given, filter.taps), _MOST_FLOATS // filter.model.planes)
    moments = Moments(filter, lines[:, next(rings(filter, lines))])
    axes, R = moments.axes, moments.correlation()

    # The weights' error in real form, with a column for each output.
    error = filter.from_weights(truth, "truth") - filter.from_weights(filter.weights)
    error = error[..., : filter.columns].reshape(-1, len(axes)).T / np.sqrt(filter.model.redundancy)
    filling = list(_fill(rule, error, axes @ R @ axes.T)) if given.shape[2] < filter.taps else []
    variances = np.square(axes.T @ error).sum(axis=1)
    unexcited = np.square(error - axes @ (axes.T @ error)).sum()

    linear = np.diag(1 - 2 * rule.mu * moments.rates)
    decays, modes = np.linalg.eigh(linear + rule.mu**2 * moments.coupling())
    drives = rule.mu**2 * noise * moments.noise_gain(0, rule.mu, diagonal=True)
    readout = np.stack([R.diagonal(), np.ones(len(R))]) @ modes
    rest = _follow(decays, variances @ modes, drives @ modes, readout, len(given) - len(filling))
    excess, msd = np.vstack([np.reshape(filling, (-1, 2)), rest + np.array([0, unexcited])]).T
    return LearningCurve(noise + excess, msd.copy())


def _fill(filter: LMS | NLMS, error: Floats, R: Floats) -> Iterator[tuple[float, float]]:
    """The excess MSE and the MSD while the delay line fills. `error` takes its mean steps."""
    columns = filter.columns
    taps, powers = np.arange(len(R)) % columns // (columns // filter.taps), 0.0
    for n in range(filter.taps - 1):
        filled = (taps <= n)[:, None]
        gradient = filled * (R @ (filled * error))
        yield float(np.sum(error * gradient)), float(np.sum(error**2))
        energy = R.diagonal()[taps <= n].sum() / filter.model.planes
        powers += energy
        if isinstance(filter, NLMS):
            gradient /= energy + regulariser(filter, powers / (n + 1))
        error -= filter.mu * gradient


def _follow(decays: Floats, start: Floats, drives: Floats, readout: Floats, count: int) -> Floats:
    """The readouts of modes that each follow k ← decay k + drive, a chunk of time at once."""
    curves = np.empty((count, len(readout)))
    with np.errstate(over="ignore", invalid="ignore"):  # An unstable filter's curves are infinite.
        powers = decays ** np.arange(_CHUNK + 1)[:, None]
        driven = (np.cumsum(powers, axis=0) - powers) * drives
        for first in range(0, count, _CHUNK):
            modes = powers * start + driven
            curves[first : first + _CHUNK] = (modes[:-1] @ readout.T)[: count - first]
            start = modes[-1]
    return np.where(np.isfinite(curves), np.maximum(curves, 0.0), np.inf)
