"""Steady-state error and the largest stable step."""

import numpy as np
from numpy.typing import ArrayLike

from qstream.core.arrays import Floats
from qstream.core.errors import InputError
from qstream.filters import APA, LMS, NLMS, RLS, Filter
from qstream.theory.moments import (
    Moments,
    energies,
    noise_variances,
    regressors,
    regulariser,
    require,
    rings,
    thinned,
)

EXACT_INPUTS = 16
"""E[D ⊗ D] grows as the fourth power of a regressor's floats, so beyond this it is not formed."""
_MOST_FLOATS = 2**21


def steady_state_msd(
    filter: Filter, x: ArrayLike, noise_variance: ArrayLike, *, published: bool = False
) -> Floats:
    """The MSD at which each node of an LMS, NLMS, affine projection or RLS filter settles.

    `x` is a record of its input, as `run` takes it; `noise_variance` is one value, or one for each
    node. A node with no signal, or with NaN for its noise, is left out of the ring, and gets NaN.
    `published` gives the paper's formula, which is up to 15 dB wrong, for comparison only.

    >>> from qstream.filters import IncAAPA
    >>> from sensors.network import Network
    >>> ring, x = IncAAPA(nodes=10, taps=4, order=2, mu=0.2), Network().read(1000).x
    >>> print(f"{10 * np.log10(steady_state_msd(ring, x, 0.005).mean()):.0f} dB")
    -29 dB
    """
    rule = require(filter, "LMS, NLMS, affine projection or RLS", LMS, NLMS, APA, RLS)
    noise, msd = noise_variances(filter, noise_variance), np.full(filter.nodes, np.nan)
    # RLS inverts R, whose small eigenvalues take many more samples to measure.
    x = thinned(regressors(filter, x), _MOST_FLOATS * (8 if isinstance(filter, RLS) else 1))
    for nodes in rings(filter, x, ~np.isnan(noise)):
        moments = Moments(filter, x[:, nodes])
        if isinstance(filter, RLS):
            msd[nodes] = _settle_rls(filter, moments, noise[nodes])
        else:
            msd[nodes] = _settle(moments, rule.mu, noise[nodes], published)
    return msd


def step_bound(filter: Filter, x: ArrayLike, *, published: bool = False) -> float:
    """The step `mu` at which a filter turns unstable in mean square, on input like `x`.

    It is a limit, and no step to use: that is `safe_step`. `published` gives the paper's bound for
    affine projection, which allows steps that diverge, for comparison only.

    >>> round(step_bound(LMS(taps=1), [1, -1] * 50), 4)
    2.0
    """
    require(filter, "LMS, NLMS or affine projection", LMS, NLMS, APA)
    x = thinned(regressors(filter, x), _MOST_FLOATS)
    return min(_largest_step(filter, x[:, nodes], published) for nodes in rings(filter, x))


def safe_step(filter: Filter, x: ArrayLike) -> float:
    """The largest step that is worth using: 2 / (3 trace R) for LMS, and 1 for a normalised rule.

    >>> round(safe_step(LMS(taps=4), [1, -1] * 50), 4)
    0.1667
    """
    require(filter, "LMS, NLMS or affine projection", LMS, NLMS, APA)
    energy = _energies(filter, regressors(filter, x))
    return float(2 / (3 * energy.mean())) if isinstance(filter, LMS) else 1.0


def misadjustment(filter: Filter, x: ArrayLike) -> float:
    """An LMS, NLMS or RLS filter's steady excess MSE, over the noise; infinite if it is unstable.

    For small steps this is the usual mu trace(R) / 2 for LMS, and about mu / 2 for NLMS.
    """
    rule, x = require(filter, "LMS, NLMS or RLS", LMS, NLMS, RLS), regressors(filter, x)
    energy = _energies(filter, x)
    if isinstance(filter, RLS):
        excited = len(Moments(filter, thinned(x, _MOST_FLOATS)).rates)
        return _rls_share(filter, excited) * excited
    step = np.full_like(energy, rule.mu)
    if isinstance(filter, NLMS):
        step /= np.where(energy > 0, energy + regulariser(filter, energy.mean()), np.inf)
    # In the steady state, each update removes as much of the weights' error as its noise adds.
    removed, added = np.mean(step * energy * (2 - step * energy)), np.mean(step**2 * energy)
    return float(energy.mean() * added / removed) if removed > 0 else np.inf


def _energies(filter: Filter, x: Floats) -> Floats:
    """|x|² of each finite regressor, over all the forms of x that the filter weighs."""
    energy = filter.model.forms * energies(x)
    energy = energy[np.isfinite(energy)]
    if not energy.any():
        raise InputError("x must have finite samples that are not all zero")
    return energy


def _settle(moments: Moments, mu: float, noise: Floats, published: bool) -> Floats:
    """trace K at each node, where K ← K − μ (E[D] K + K E[D]) + μ² E[D K D] + μ² σ² Q.

    The map of K is symmetric, so in its eigenvectors each of K's modes is a scalar recursion.
    """
    rates, traces, nodes = moments.rates, np.ones_like(moments.rates), range(len(noise))
    if published:  # E[D] K E[D] in place of E[D K D], and E[D²] in place of Q.
        decays, drives = (1 - mu * rates) ** 2, np.tile(moments.mean_square(), (len(noise), 1))
    elif len(rates) > EXACT_INPUTS:  # K is nearly diagonal, and trace D K D = trace D² K.
        decays = 1 - 2 * mu * rates + mu**2 * moments.mean_square()
        drives = np.array([moments.noise_gain(node, mu, diagonal=True) for node in nodes])
    else:
        linear = np.diag(1 - mu * np.add.outer(rates, rates).ravel())
        decays, modes = np.linalg.eigh(linear + mu**2 * moments.mean_kronecker())
        drives = np.array([moments.noise_gain(node, mu).ravel() for node in nodes]) @ modes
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


def _settle_rls(filter: RLS, moments: Moments, noise: Floats) -> float:
    """Each node's P tends to (1 − λ) R⁻¹, so a ring settles where a node of its mean noise does."""
    return float(_rls_share(filter, len(moments.rates)) * noise.mean() * np.sum(1 / moments.rates))


def _rls_share(filter: RLS, excited: int) -> float:
    """The covariance of the weights' error over σ² R⁻¹, where σ² is spread over the equations."""
    share = (1 - filter.forgetting) / (1 + filter.forgetting) / filter.model.planes
    return share * (1 + share * excited)  # The second term is from the scatter of P.


def _largest_step(filter: Filter, x: Floats, published: bool) -> float:
    """1 / λmax(M⁻¹N), where the map of K is I − μM + μ²N.

    That map keeps K positive, so its largest eigenvalue leaves the unit circle first, at +1.
    """
    moments = Moments(filter, x)
    rates = moments.rates
    if published:
        return float(2 / rates.max())
    if len(rates) <= EXACT_INPUTS:
        M, N = np.add.outer(rates, rates).ravel(), moments.mean_kronecker()
    elif isinstance(filter, LMS):
        M, N = 2 * rates, moments.coupling()
    else:
        return 2.0  # No eigenvalue of D exceeds 1, and most that are not 0 are close to it.
    return float(1 / np.linalg.eigvalsh(N / np.sqrt(np.outer(M, M)))[-1])
