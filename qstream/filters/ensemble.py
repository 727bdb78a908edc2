"""Learning curves, as means over independent trials."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qstream.core.arrays import Array, Floats
from qstream.core.errors import InputError
from qstream.filters.filter import Filter
from qstream.filters.samples import in_form_of


class LearningCurve(NamedTuple):
    """Means over trials, before each sample's update. A network's have an axis of nodes."""

    mse: Floats
    """The error's squared size, summed over its components."""
    msd: Floats
    """The squared distance of the weights from the true ones; NaN if those were not given."""


def learning_curve(
    filter: Filter, x: ArrayLike, d: ArrayLike, *, truth: ArrayLike | None = None
) -> LearningCurve:
    """A filter's MSE and MSD at each sample, averaged over trials that run on all cores.

    Parameters
    ----------
    filter
        Each trial starts from its present state. It is not changed. Trial i has the links' `seed`
        plus i.
    x, d
        As for `Filter.run`, after a leading axis of trials.
    truth
        The system's weights, shaped like the filter's.

    Examples
    --------
    >>> from qstream import LMS
    >>> learning_curve(LMS(taps=1, mu=0.5), [[1, 1], [-1, 1]], [[4, 4], [-4, 4]], truth=[4])
    LearningCurve(mse=array([16.,  4.]), msd=array([16.,  4.]))
    """
    inputs, targets = _trials("x", x), _trials("d", d)
    if len(inputs) != len(targets):
        raise InputError(f"x and d must have as many trials, got {len(inputs)} and {len(targets)}")
    w = np.zeros((filter.nodes, *filter.shape))
    w[...] = np.nan if truth is None else filter.from_weights(truth, "truth")
    try:
        filter.driver.read(inputs[0], targets[0])
    except InputError as error:
        raise InputError(f"in each trial, {error}") from None

    workers = min(os.cpu_count() or 1, len(inputs))
    shares = [range(first, len(inputs), workers) for first in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        sums = list(pool.map(partial(_add_up, filter, inputs, targets, w), shares))
    errors, deviations = np.sum(sums, axis=0)
    first = np.square(filter.state["weights"] - w).sum(axis=(1, 2))
    msd = np.vstack([first, deviations / len(inputs)])[:-1] / filter.model.redundancy
    shape = len(errors), *filter.node_axis
    return LearningCurve((errors / len(inputs)).reshape(shape), msd.reshape(shape))


def _trials(name: str, given: ArrayLike) -> Array:
    try:
        values = np.asanyarray(given)
    except ValueError as error:
        raise InputError(f"the trials of {name} must be equally long: {error}") from None
    if values.ndim < 2 or not values.size:
        raise InputError(
            f"{name} must have axes of trials and samples, got the shape {values.shape}"
        )
    return values


def _add_up(filter: Filter, x: Array, d: Array, truth: Floats, trials: range) -> Floats:
    """The sums of the squared errors, and of the squared deviations after each round."""
    learner, start = filter.like(), filter.state
    sums, truth = np.zeros((2, d.shape[1], filter.nodes)), truth.reshape(filter.nodes, -1)
    for trial in trials:
        if filter.topology.link_noise or filter.topology.link_loss:
            learner = filter.like(seed=filter.topology.seed + trial)
        for name, values in learner.state.items():
            values[...] = start[name]
        record = learner.driver.read(x[trial], d[trial])
        _, e = learner.driver.run(*record, trace=sums[1, ..., None], truth=truth)
        if d.shape[-1] == 3:  # The error of 3-vectors has no real part, as in `run`.
            e = in_form_of(d[trial], filter.model, e)
        floats = e.reshape(*sums.shape[1:], -1).view(np.float64)
        sums[0] += np.einsum("nkp,nkp->nk", floats, floats)
    return sums
