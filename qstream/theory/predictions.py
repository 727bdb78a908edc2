"""Steady-state error and the largest stable step."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qstream.arrays import Floats, Integers
from qstream.errors import InputError
from qstream.filters import APA, LMS, NLMS, Filter
from qstream.filters.level import RELATIVE_DELTA
from qstream.filters.limits import HUGE
from qstream.theory.projections import Projections, has_signal
from qstream.theory.regressors import energies, regressors

EXACT_INPUTS = 16
"""E[D ⊗ D] grows as the fourth power of a regressor's floats, so beyond this it is not formed."""


def steady_state_msd(
    filter: Filter, x: ArrayLike, noise_variance: ArrayLike, *, published: bool = False
) -> Floats:
    """The MSD at which each node of an affine projection or NLMS filter settles.

    `x` is a record of its input, as `run` takes it; `noise_variance` is one value, or one for each
    node. A node with no signal, or with NaN for its noise, is left out of the ring, and gets NaN.
    `published` gives the paper's formula, which is up to 15 dB wrong, for comparison only.

    >>> from qstream.filters import IncAAPA
    >>> from sensors.network import Network
    >>> ring, x = IncAAPA(nodes=10, taps=4, order=2, mu=0.2), Network().read(1000).x
    >>> print(f"{10 * np.log10(steady_state_msd(ring, x, 0.005).mean()):.0f} dB")
    -29 dB
    """
    mu = _require(filter, "affine projection or NLMS", APA, NLMS).mu
    noise = np.asarray(noise_variance)
    fits = noise.dtype.kind in "iuf" and noise.shape in ((), (1,), (filter.nodes,))
    if not fits or np.any((noise < 0) | (noise >= HUGE)):
        raise InputError(f"noise_variance must be one variance, or {filter.nodes}: one a node")
    if np.isnan(noise).all():
        raise InputError("noise_variance must be known for at least one node, got only NaN")
    noise, x = np.full(filter.nodes, noise, dtype=np.float64), regressors(filter, x)
    x = np.where(np.isnan(noise)[:, None, None], np.nan, x)
    msd = np.full(filter.nodes, np.nan)
    for nodes, moments in _rings(filter, x):
        msd[nodes] = _settle(moments, mu, noise[nodes], published)
    return msd


def step_bound(filter: Filter, x: ArrayLike, *, published: bool = False) -> float:
    """The step `mu` below which a filter is stable in mean square, on input like `x`.

    For plain LMS this is the usual safe bound, 2 / (3 trace R). `published` gives the paper's
    bound for affine projection, which allows steps that diverge, for comparison only.

    >>> from qstream.filters import LMS
    >>> round(step_bound(LMS(taps=4), [1, -1] * 50), 4)
    0.1667
    """
    _require(filter, "LMS, NLMS or affine projection", LMS, NLMS, APA)
    x = regressors(filter, x)
    if isinstance(filter, LMS):
        return float(2 / (3 * _energies(filter, x).mean()))
    return min(_largest_step(moments, published) for _, moments in _rings(filter, x))


def misadjustment(filter: Filter, x: ArrayLike) -> float:
    """An LMS or NLMS filter's steady excess MSE, over the noise; infinite if it is unstable.

    For small steps this is the usual mu trace(R) / 2 for LMS, and about mu / 2 for NLMS.
    """
    mu = _require(filter, "LMS or NLMS", LMS, NLMS).mu
    energy = _energies(filter, regressors(filter, x))
    step = np.full_like(energy, mu)
    if isinstance(filter, NLMS):
        delta = RELATIVE_DELTA * energy.mean() if filter.delta is None else filter.delta
        step /= np.where(energy > 0, energy + delta, np.inf)
    # In the steady state, each update removes as much of the weights' error as its noise adds.
    removed, added = np.mean(step * energy * (2 - step * energy)), np.mean(step**2 * energy)
    return float(energy.mean() * added / removed) if removed > 0 else np.inf


def _require(filter: Filter, kinds: str, *rules: type[Filter]) -> Any:
    """The filter, if its update is that of one of the rules."""
    known = getattr(type(filter), "update", None) in [rule.update for rule in rules]
    if not known or getattr(filter, "leakage", False):
        raise InputError(f"expected a filter that is {kinds}, without leakage, got {filter!r}")
    return filter


def _energies(filter: Filter, x: Floats) -> Floats:
    """|x|² of each finite regressor, over all the forms of x that the filter weighs."""
    energy = filter.model.forms * energies(x)
    energy = energy[np.isfinite(energy)]
    if not energy.any():
        raise InputError("x must have finite samples that are not all zero")
    return energy


def _rings(filter: Any, x: Floats) -> Iterator[tuple[Integers, Projections]]:
    """Each set of live nodes that share weights, with its moments."""
    live = np.flatnonzero(has_signal(x, getattr(filter, "order", 1)))
    if not len(live):
        raise InputError("x must have a run of finite samples that are not all zero")
    for nodes in [live] if filter.cooperative else live[:, None]:
        yield nodes, Projections(filter, x[:, nodes])


def _settle(moments: Projections, mu: float, noise: Floats, published: bool) -> Floats:
    """trace K at each node, where K ← K − μ (E[D] K + K E[D]) + μ² E[D K D] + μ² σ² Q.

    The map of K is symmetric, so in its eigenvectors each of K's modes is a scalar recursion.
    """
    rates, traces = moments.rates, np.ones_like(moments.rates)
    gains = (moments.noise_gain(node, mu) for node in range(len(noise)))
    if published:  # E[D] K E[D] in place of E[D K D], and E[D²] in place of Q.
        decays, drives = (1 - mu * rates) ** 2, np.tile(moments.mean_square(), (len(noise), 1))
    elif len(rates) > EXACT_INPUTS:  # D is nearly a projection: trace D K D ≈ trace D K.
        decays, drives = 1 - mu * (2 - mu) * rates, np.array([q.diagonal() for q in gains])
    else:
        linear = np.diag(1 - mu * np.add.outer(rates, rates).ravel())
        decays, modes = np.linalg.eigh(linear + mu**2 * moments.mean_kronecker())
        drives = np.array([q.ravel() for q in gains]) @ modes
        traces = np.eye(len(rates)).ravel() @ modes
    if np.abs(decays).max() >= 1:
        return np.full_like(noise, np.inf)

    drives *= mu**2 * noise[:, None]
    ages = np.arange(len(noise))[::-1, None]
    state = np.sum(decays**ages * drives, axis=0) / (1 - decays ** len(noise))
    msd = np.empty_like(noise)
    for node, drive in enumerate(drives):
        state = decays * state + drive
        msd[node] = traces @ state
    return msd


def _largest_step(moments: Projections, published: bool) -> float:
    """1 / λmax(M⁻¹N), where the map of K is I − μM + μ²N.

    That map keeps K positive, so its largest eigenvalue leaves the unit circle first, at +1.
    """
    rates = moments.rates
    if published:
        return float(2 / rates.max())
    if len(rates) > EXACT_INPUTS:
        return 2.0  # No eigenvalue of D exceeds 1, so this is safe on any input.
    scale = np.add.outer(rates, rates).ravel() ** -0.5
    return float(1 / np.linalg.eigvalsh(moments.mean_kronecker() * np.outer(scale, scale))[-1])
