"""The model for logger data: online ridge regression of the change, and of the error's size.

Nested fits, each on more of the inputs, share one Cholesky factor. They are mixed with persistence
by their recent errors, so that an input counts only once it has proved itself. An input that is
missing is 0. Every input is a speed, so that results do not depend on the unit.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from qstream.stages.forecast.means import MEANS, advance, toward
from qstream.toolkit import Array, Floats, compiled, named

# The places of the inputs, after the running means less the newest value.
_STEP, _LEVEL, _ROOT, _ROUGHNESS, _RECENT_ERROR, _ROUGH_MEANS = range(MEANS, MEANS + 6)
_STRONG_MEAN = _ROUGH_MEANS + 3
_DAY = _STRONG_MEAN + 1
_VECTOR = _DAY + 4
_TURNING = _VECTOR + 10
_OTHERS = _TURNING + 4
"""From here each other series has two: its long and its short mean, less itself."""
OWN_SERIES = 2
"""The sensor's gust (for gusts, its speed) and its deviation come before the neighbours."""

_ENDS = (0, MEANS, _OTHERS + 2 * OWN_SERIES, 2**31)
"""The inputs of each fit: none, the means, all of the sensor's own, and the neighbours' too."""
_FITS = len(_ENDS)
_POSITION, _ANCHOR, _CHANGES, _INPUTS = 0, 1, 2, 2 + _FITS
"""The places in an example."""
_LONGEST = 36
"""Beyond this horizon, in samples, memories stretch and examples are thinned in proportion."""
_MEMORIES = (2, 6, 24, 96, 512, 4096)
_SHORT, _LONG, _FORGETTING = 12, 4096, 50_000
_SOLVE_EVERY = 24
_LEAST_POWER = 0.01
"""For the ridge, each input has this share of the change's power besides its own."""
_WILD = 20.0
"""An outlier is this many times the usual size."""

_FIT = np.dtype(
    [(name, np.int64) for name in ("samples", "examples")]
    + [(name, np.float64) for name in ("weight", "previous", "step", "usual_step")]
    + [(name, np.float64) for name in ("recent_error", "usual_error", "gusts", "speeds")]
    + [("vectors", float, (2, 2)), ("losses", np.float64, _FITS), ("shares", np.float64, _FITS)]
)


class Regression(NamedTuple):
    """Each array's first axis has a place for each track and node."""

    fit: Array
    others: Floats
    """Of each other series: its count, its long mean and its short mean."""
    moments: Floats
    """The lower triangle of Σ x xᵀ, then Σ x × the change and Σ x × the error's size."""
    weights: Floats
    """Of each fit; those of persistence make room for the scale's."""
    examples: Floats
    """Those that are not yet due."""


def stride_for(horizon: int) -> int:
    return -(-horizon // _LONGEST)


def memories_for(horizon: int) -> Floats:
    return np.asarray(_MEMORIES * stride_for(horizon) ** np.array([0, 0.5, 1, 1, 1, 1]))


def start(count: int, horizon: int, neighbours: int) -> Regression:
    """`count` regressions that have learned nothing, with horizons up to the one given."""
    others = OWN_SERIES + neighbours
    inputs = _OTHERS + 2 * others
    return Regression(
        np.zeros(count, _FIT),
        np.zeros((count, others, 3)),
        np.zeros((count, inputs + 2, inputs)),
        np.zeros((count, _FITS, inputs)),
        np.zeros((count, min(horizon, _LONGEST) + 1, _INPUTS + inputs)),
    )


def scratch(neighbours: int) -> Floats:
    """Room for a Cholesky factor, the inputs and the other series."""
    inputs = _OTHERS + 2 * (OWN_SERIES + neighbours)
    return np.zeros((inputs + 4, inputs))


def carry_over(
    model: Regression, saved: Mapping[str, Array], name: str, was: list[str], now: list[str]
) -> None:
    """Load what was learned with the neighbours that there `was`. New ones start at zero."""
    named.fill(model.fit, saved, f"{name}.fit")
    own = OWN_SERIES
    pairs = [(k, k) for k in range(own)]
    pairs += [(own + was.index(each), own + k) for k, each in enumerate(now) if each in was]
    old, new = np.array(pairs).T
    model.others[:, new] = saved[f"{name}.others"][:, old]
    old, new = (
        np.r_[:_OTHERS, (_OTHERS + 2 * each[:, None] + [0, 1]).ravel()] for each in (old, new)
    )
    moments = saved[f"{name}.moments"]
    square = np.tril(moments[:, :-2]) + np.tril(moments[:, :-2], -1).transpose(0, 2, 1)
    model.moments[:, new[:, None], new] = square[:, old[:, None], old]
    model.moments[:, :-2] = np.tril(model.moments[:, :-2])
    model.moments[:, -2:, new] = moments[:, -2:, old]
    model.weights[..., new] = saved[f"{name}.weights"][..., old]
    examples = saved[f"{name}.examples"][:, : model.examples.shape[1]]
    old, new = (np.r_[:_INPUTS, _INPUTS + each] for each in (old, new))
    model.examples[:, : examples.shape[1], new] = examples[..., old]


@compiled
def likely_gust(fit: Any, gust: float, speed: float) -> float:
    """The gust; or if there is none, the speed times the usual gust factor."""
    if not math.isnan(gust + speed):
        fit["gusts"] = toward(fit["gusts"], gust, 1.0 / _LONG)
        fit["speeds"] = toward(fit["speeds"], speed, 1.0 / _LONG)
    if math.isnan(gust) and fit["speeds"] > 0.0:
        return float(speed * fit["gusts"] / fit["speeds"])
    return gust


@compiled
def learn(
    plan: Any, model: Regression, at: int, issued: int, outcome: float, error: float, work: Floats
) -> None:
    """Take in how the forecast issued at that position turned out."""
    fit, moments = model.fit[at], model.moments[at]
    example = model.examples[at, issued // plan["stride"] % plan["examples"]]
    if example[_POSITION] != issued:
        return
    fit["examples"] += 1
    fit["weight"] += 1.0
    count, size = fit["examples"], abs(error)
    if count > _SHORT and size > _WILD * max(fit["usual_error"], fit["recent_error"]) > 0.0:
        # Winsorised, since a peak may hold a spike.
        size = _WILD * max(fit["usual_error"], fit["recent_error"])
        outcome += math.copysign(size, error) - error
    change, rate = outcome - example[_ANCHOR], 1.0 / min(count, _LONG)
    for k in range(_FITS):
        fit["losses"][k] = toward(fit["losses"][k], (change - example[_CHANGES + k]) ** 2, rate)
    fit["usual_error"] = toward(fit["usual_error"], size, rate)
    fit["recent_error"] = toward(fit["recent_error"], size, 1.0 / min(count, _SHORT))

    x, inputs = example[_INPUTS:], moments.shape[1]
    for i in range(inputs + 2):
        value = x[i] if i < inputs else change if i == inputs else size - fit["usual_error"]
        for j in range(min(i + 1, inputs)):
            moments[i, j] += value * x[j]
    if count % _SOLVE_EVERY == 0:
        _solve(plan["horizon"] / plan["stride"], fit, moments, model.weights[at], work)


@compiled
def forecast(
    plan: Any,
    means: Any,
    model: Regression,
    at: int,
    position: int,
    now: tuple[float, float, float, float],
    work: Floats,
) -> tuple[float, float]:
    """The change and the scale of its error, which is 0 if unknown.

    `now` is the newest value, the wind's two components and the time. The last row of `work`
    holds the other series.
    """
    fit, weights, x = model.fit[at], model.weights[at], work[-2]
    _describe(plan, means, fit, position, now, work)
    for k in range(model.others.shape[1]):
        other, value = model.others[at, k], work[-1, k]
        x[_OTHERS + 2 * k] = x[_OTHERS + 2 * k + 1] = 0.0
        if not (math.isnan(value) or (other[0] > _SHORT and value > _WILD * other[1] > 0.0)):
            other[0] += 1.0
            for span in range(2):
                memory = plan["memories"][1 if span else MEANS - 1]
                other[1 + span] = toward(other[1 + span], value, 1.0 / min(other[0], memory))
                x[_OTHERS + 2 * k + span] = other[1 + span] - value

    example = model.examples[at, position // plan["stride"] % plan["examples"]]
    keep = example[_POSITION] // plan["stride"] != position // plan["stride"]
    change = scale = 0.0
    for k in range(_FITS):
        fitted = 0.0
        for i in range(len(x)):
            fitted += weights[k, i] * x[i]
        if k == 0:
            scale, fitted = max(fit["usual_error"] + fitted, 0.25 * fit["usual_error"]), 0.0
        fitted = max(fitted, -now[0])
        change += fit["shares"][k] * fitted
        if keep:
            example[_CHANGES + k] = fitted
    if keep:
        example[_POSITION], example[_ANCHOR] = position, now[0]
        for i in range(len(x)):
            example[_INPUTS + i] = x[i]
    return change, scale if fit["examples"] >= _SHORT else 0.0


@compiled
def _describe(
    plan: Any,
    means: Any,
    fit: Any,
    position: int,
    now: tuple[float, float, float, float],
    work: Floats,
) -> None:
    """Write the inputs that come of the series itself, the direction and the time of day."""
    value, u, v, t = now
    x, follows = work[-2], position == means["position"] + 1
    x[_STEP] = value
    advance(means, plan["memories"], position, False, x[_STEP:], 1, work[-2:])
    step = fit["previous"] - value if follows else 0.0
    fit["previous"] = value
    fit["samples"] += 1
    count, stride = fit["samples"], plan["stride"]
    rates = 1.0 / min(count, _SHORT * stride), 1.0 / min(count, 4 * _SHORT * stride)
    if follows:
        fit["step"] = toward(fit["step"], abs(step), rates[0])
        fit["usual_step"] = toward(fit["usual_step"], abs(step), 1.0 / min(count, _LONG * stride))

    level = means["values"][0, MEANS - 1]
    x[_STEP], x[_LEVEL], x[_ROOT] = step, level, math.sqrt(max(value * level, 0.0))
    x[_ROUGHNESS], x[_RECENT_ERROR] = fit["step"], fit["recent_error"] - fit["usual_error"]
    rough = math.tanh(fit["step"] / fit["usual_step"] - 1.0) if fit["usual_step"] > 0.0 else 0.0
    for k in range(3):
        x[_ROUGH_MEANS + k] = rough * x[k]
    x[_STRONG_MEAN] = x[0] * math.tanh(value / level - 1.0) if level > 0.0 else 0.0

    angle = 2.0 * math.pi * (t % 86400.0) / 86400.0
    sine, cosine = (0.0, 0.0) if math.isnan(angle) else (math.sin(angle), math.cos(angle))
    x[_DAY], x[_DAY + 1] = level * sine, level * cosine
    x[_DAY + 2], x[_DAY + 3] = 2.0 * level * sine * cosine, level * (cosine**2 - sine**2)
    known = u * u + v * v > 0.0
    length = math.sqrt(u * u + v * v) if known else 1.0
    u, v, vectors = u if known else 0.0, v if known else 0.0, fit["vectors"]
    for axis in range(2):
        part, own = v if axis else u, x[_VECTOR + 5 * axis :]
        for span in range(2 if known else 0):
            vectors[span, axis] = toward(vectors[span, axis], part, rates[span])
        own[0], own[1] = part, vectors[0, axis] - part if known else 0.0
        own[2], own[3], own[4] = part * sine, part * cosine, x[2] * part / length
    # The recent mean wind across the present one shows it veering or backing, as at a front.
    for span in range(2):
        x[_TURNING + span] = (vectors[span, 0] * v - vectors[span, 1] * u) / length
    x[_TURNING + 2], x[_TURNING + 3] = 2.0 * u * v / length, (u * u - v * v) / length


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
