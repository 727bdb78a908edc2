"""The default on logger data: online ridge regression of the change, and of the error's size.

    x̂[n + h] = x[n] + Σ shareₖ wₖᵀ u[n],    shareₖ ∝ (least MSE / MSEₖ)¹⁰⁰

u holds the `logger_inputs`. Nested fits, each on more of them, share one Cholesky factor. They are
mixed with persistence by their recent errors, so that an input counts only once it has proved
itself.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qstream.tasks.forecast.means import MEANS, toward
from qstream.tasks.forecast.measure import SPEED
from qstream.tasks.forecast.predictors import logger_inputs
from qstream.tasks.forecast.predictors.interface import Now
from qstream.tasks.forecast.predictors.logger_inputs import (
    LONG,
    OTHERS,
    OWN_SERIES,
    RECENT_ERROR,
    SHORT,
    WILD,
    Surroundings,
)
from qstream.tasks.forecast.screen import MISSING, SPIKE, STUCK, UNUSABLE, WARMING_UP
from qstream.tasks.forecast.track import Sizes, Track
from qstream.toolkit import Array, Floats, compiled

_ENDS = (0, MEANS, OTHERS + 2 * OWN_SERIES, 2**31)
"""The inputs of each fit: none, the means, all of the sensor's own, and the neighbours' too."""
_FITS = len(_ENDS)
_POSITION, _ANCHOR, _CHANGES, _INPUTS = 0, 1, 2, 2 + _FITS
"""The places in an example."""
_LONGEST = 36
"""Beyond this horizon, in samples, memories stretch and examples are thinned in proportion."""
_FORGETTING = 50_000
_SOLVE_EVERY = 24
_LEAST_POWER = 0.01
"""For the ridge, each input has this share of the change's power besides its own."""

_RECORD = np.dtype(
    [
        *logger_inputs.FIELDS,
        ("examples", np.int64),
        *[(name, float) for name in ("weight", "recent_error", "usual_error", "gusts", "speeds")],
        *[(name, float, _FITS) for name in ("losses", "shares")],
    ]
)


class State(NamedTuple):
    record: Array
    others: Floats
    moments: Floats
    """The lower triangle of Σ u uᵀ, then Σ u × the change and Σ u × the error's size."""
    weights: Floats
    """Of each fit; those of persistence make room for the scale's."""
    examples: Floats
    """Those that are not yet due."""


def start(tracks: Sequence[Track], sizes: Sizes, neighbours: int) -> State:
    each, inputs = (len(tracks), sizes.nodes), logger_inputs.count(neighbours)
    records = np.zeros(each, _RECORD)
    for record, track in zip(records, tracks, strict=True):
        record["stride"] = stride = -(-track.horizon // _LONGEST)
        record["memories"] = logger_inputs.memories_for(stride)
    return State(
        records,
        np.zeros((*each, OWN_SERIES + neighbours, 3)),
        np.zeros((*each, inputs + 2, inputs)),
        np.zeros((*each, _FITS, inputs)),
        np.zeros((*each, min(max(sizes.horizons), _LONGEST) + 1, _INPUTS + inputs)),
    )


def scratch(neighbours: int) -> Floats:
    """Room for a Cholesky factor, or for the inputs."""
    inputs = logger_inputs.count(neighbours)
    return np.zeros((inputs + 2, inputs))


def carry_over(own: State, saved: Mapping[str, Array], was: list[str], now: list[str]) -> None:
    """Load one track's fits, made with the neighbours that there `was`. New ones start at zero."""
    pairs = [(k, k) for k in range(OWN_SERIES)]
    pairs += [(OWN_SERIES + was.index(n), OWN_SERIES + now.index(n)) for n in now if n in was]
    old, new = np.array(pairs).T
    own.others[:, new] = saved["others"][:, old]
    old, new = (
        np.r_[:OTHERS, (OTHERS + 2 * each[:, None] + [0, 1]).ravel()] for each in (old, new)
    )
    moments = saved["moments"]
    square = np.tril(moments[:, :-2]) + np.tril(moments[:, :-2], -1).transpose(0, 2, 1)
    own.moments[:, new[:, None], new] = square[:, old[:, None], old]
    own.moments[:, :-2] = np.tril(own.moments[:, :-2])
    own.moments[:, -2:, new] = moments[:, -2:, old]
    own.weights[..., new] = saved["weights"][..., old]
    examples = saved["examples"][:, : own.examples.shape[1]]
    old, new = (np.r_[:_INPUTS, _INPUTS + each] for each in (old, new))
    own.examples[:, : examples.shape[1], new] = examples[..., old]


@compiled
def step(state: State, at: tuple[int, int], now: Now, around: Surroundings, work: Any) -> None:
    """A spike or a stuck reading teaches nothing, but may be the weather: it is to persist."""
    fit, verdict = state.record[at], now.verdict
    value = math.nan if math.isnan(work["forecast"][0]) else now.x[now.size - 1]
    if around.gusts and not verdict & (SPIKE | STUCK):
        value = _likely_gust(fit, value, logger_inputs.companion(around))
        verdict = around.samples[SPEED]["verdict"] if verdict & MISSING else verdict
    work["forecast"][0] = value
    if verdict & (UNUSABLE | WARMING_UP) or math.isnan(value):
        return

    examples, stride = state.examples[at], fit["stride"]
    slots, issued = -(-now.horizon // stride) + 1, now.position - now.horizon
    due = examples[issued // stride % slots]
    if due[_POSITION] == issued and not math.isnan(around.error):
        _learn(fit, state.moments[at], due, now.x[0], around.error)
        if fit["examples"] % _SOLVE_EVERY == 0:
            _solve(now.horizon / stride, fit, state.moments[at], state.weights[at], around.scratch)

    sample, u = (now.position, now.horizon, value), around.scratch[0]
    logger_inputs.write(fit, state.others[at], sample, around, around.scratch)
    u[RECENT_ERROR] = fit["recent_error"] - fit["usual_error"]
    _forecast(fit, state.weights[at], u, work)
    example = examples[now.position // stride % slots]
    if example[_POSITION] // stride != now.position // stride:
        example[_POSITION], example[_ANCHOR] = now.position, value
        for k in range(_FITS):
            example[_CHANGES + k] = work["changes"][0, k]
        for i in range(len(u)):
            example[_INPUTS + i] = u[i]


@compiled
def _likely_gust(fit: Any, gust: float, speed: float) -> float:
    """The gust; or if there is none, the speed times the usual gust factor."""
    if not math.isnan(gust + speed):
        fit["gusts"] = toward(fit["gusts"], gust, 1.0 / LONG)
        fit["speeds"] = toward(fit["speeds"], speed, 1.0 / LONG)
    if math.isnan(gust) and fit["speeds"] > 0.0:
        return float(speed * fit["gusts"] / fit["speeds"])
    return gust


@compiled
def _learn(fit: Any, moments: Floats, example: Floats, outcome: float, error: float) -> None:
    """Take in how an example turned out."""
    fit["examples"] += 1
    fit["weight"] += 1.0
    count, size = fit["examples"], abs(error)
    if count > SHORT and size > WILD * max(fit["usual_error"], fit["recent_error"]) > 0.0:
        # Winsorised, since a peak may hold a spike.
        size = WILD * max(fit["usual_error"], fit["recent_error"])
        outcome += math.copysign(size, error) - error
    change, rate = outcome - example[_ANCHOR], 1.0 / min(count, LONG)
    for k in range(_FITS):
        fit["losses"][k] = toward(fit["losses"][k], (change - example[_CHANGES + k]) ** 2, rate)
    fit["usual_error"] = toward(fit["usual_error"], size, rate)
    fit["recent_error"] = toward(fit["recent_error"], size, 1.0 / min(count, SHORT))

    u, inputs = example[_INPUTS:], moments.shape[1]
    for i in range(inputs + 2):
        value = u[i] if i < inputs else change if i == inputs else size - fit["usual_error"]
        for j in range(min(i + 1, inputs)):
            moments[i, j] += value * u[j]


@compiled
def _forecast(fit: Any, weights: Floats, u: Floats, work: Any) -> None:
    """Add the change to the forecast, and leave each fit's own in `work["changes"]`."""
    value = work["forecast"][0]
    for k in range(_FITS):
        fitted = 0.0
        for i in range(len(u)):
            fitted += weights[k, i] * u[i]
        if k == 0 and fit["examples"] >= SHORT:
            work["scale"] = max(fit["usual_error"] + fitted, 0.25 * fit["usual_error"])
        change = work["changes"][0, k] = max(fitted, -value) if k else 0.0
        work["forecast"][0] += fit["shares"][k] * change


@compiled
def _solve(horizon: float, fit: Any, moments: Floats, weights: Floats, factor: Floats) -> None:
    """Forget a little, solve the normal equations, and share the forecast out among the fits."""
    inputs, keep = moments.shape[1], 1.0 - _SOLVE_EVERY / _FORGETTING
    fit["weight"] *= keep
    # The ridge is so many samples' worth of each input's power. Errors overlap within a horizon.
    ridge = (10.0 + 50.0 * horizon / (1.0 + fit["examples"] / 1000.0)) / fit["weight"]
    # An input that has so far been mere rounding would get a huge weight, and burst when it moves.
    least_power = _LEAST_POWER * fit["weight"] * fit["losses"][0]
    # The two last rows of the factor are the forward substitutions.
    for i in range(inputs + 2):
        for j in range(min(i + 1, inputs)):
            total = moments[i, j] = toward(moments[i, j], 0.0, 1.0 - keep)
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            if i == j:
                total += ridge * (moments[i, i] + least_power)
                factor[i, i] = 1.0 / math.sqrt(total) if total > 1e-280 else 0.0
            else:
                factor[i, j] = total * factor[j, j]
    for k in range(_FITS):
        used = min(_ENDS[k], inputs) if k else inputs
        for i in range(used - 1, -1, -1):
            total = factor[inputs if k else inputs + 1, i]
            for j in range(i + 1, used):
                total -= factor[j, i] * weights[k, j]
            weights[k, i] = total * factor[i, i]

    least, total = math.inf, 0.0
    for k in range(_FITS):
        least = min(least, fit["losses"][k])
    for k in range(_FITS):
        fit["shares"][k] = (least / fit["losses"][k]) ** 100 if least > 0.0 else k == 0
        total += fit["shares"][k]
    for k in range(_FITS):
        fit["shares"][k] /= total
