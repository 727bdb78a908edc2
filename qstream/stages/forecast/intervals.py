"""Scores of the forecasts that have come due, and the bounds and probabilities that follow."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from qstream.stages.forecast.means import toward
from qstream.stages.forecast.screen import MOST_COMPONENTS
from qstream.toolkit import Array, Floats, compiled

PENDING = np.dtype(
    [(name, np.float64) for name in ("sample", "forecast")]
    + [(name, np.float32) for name in ("fitted", "below", "above", "scale")]
    + [("verdict", np.int64)]
)
"""One component of a forecast that is not yet due: the sample that it was issued at, the forecast,
the filter's own output, how far from it the bounds lay, and the expected size of its error."""

ERRORS = np.dtype(
    [("scored", np.int64)]
    + [(name, np.float64) for name in ("error", "baseline", "covered")]
    + [(name, np.float64, MOST_COMPONENTS) for name in ("mean", "spread", "factor")]
)
"""Recent means of the squared error, of that of persistence and of the hits; then, for each
component, of the signal and of |error|. A filter's bounds lie `factor` × `spread` away."""
SCORES = ERROR, SQUARED, BASELINE, COVERED = range(4)
"""What is told of each forecast that is scored."""
SCORE_COUNT = len(SCORES)
FORECAST, LOWER, UPPER = range(3)

BINS, _REACH = 64, 4.0
"""A histogram counts asinh(error / scale) from −4 to 4."""
_HISTOGRAM_MEMORY, _PRIOR_HORIZONS = 50_000, 4.0
_VARIANCE_MEMORY = 100_000


def first_factor(coverage: float, one_sided: bool) -> float:
    """The bound on Gaussian errors, in units of their mean size."""
    quantile = NormalDist().inv_cdf(coverage if one_sided else (1 + coverage) / 2)
    return max(0.1, quantile * math.sqrt(math.pi / 2))


def first_histogram(horizon: int) -> Floats:
    """A few horizons' worth of Laplace errors."""
    edges = np.sinh(np.linspace(-_REACH, _REACH, BINS + 1))
    return _PRIOR_HORIZONS * horizon * np.diff(np.sign(edges) * -np.expm1(-np.abs(edges))) / 2


@compiled
def issue(
    plan: Any,
    track: Any,
    histogram: Floats,
    due: Array,
    work: Any,
    floors: tuple[float, float],
    scale: float,
) -> None:
    """Give the new forecast its bounds, and keep it until it is due.

    `floors` are the least for a speed's forecast and for its upper bound. `scale` is the size of
    its error, if the model has one.
    """
    floor, least_upper = floors
    errors, issued, least = track["errors"], track["issued"], plan["least"]
    for c in range(min(plan["outputs"], MOST_COMPONENTS)):
        forecast = work["change"][c] + (work["x"][c] if c else 0.0)
        forecast = max(forecast, floor if floor > 0.0 else least)
        track["scale"] = scale or errors["spread"][c]
        below = above = errors["factor"][c] * errors["spread"][c]
        if plan["by_histogram"]:
            below = -track["scale"] * quantile(histogram, plan["tail"])
            above = track["scale"] * quantile(histogram, 1.0 - plan["tail"])
        above = least_upper - forecast if least_upper > forecast + above else above
        issued[FORECAST, c] = forecast
        issued[LOWER, c] = max(forecast - below, least)
        issued[UPPER, c] = max(forecast + above, least, least_upper)
        entry = due[c]
        entry["forecast"], entry["scale"] = forecast, track["scale"]
        entry["below"], entry["above"] = below, above


@compiled
def withdraw(issued: Floats) -> None:
    for c in range(MOST_COMPONENTS):
        issued[FORECAST, c] = issued[LOWER, c] = issued[UPPER, c] = math.nan


@compiled
def score(plan: Any, errors: Any, due: Array, x: Floats, scores: Floats) -> float:
    """Fill `scores`, and give the signal's squared distance from its mean.

    This is quantile tracking: the factor widens at each miss and narrows at each hit, and so
    settles where the misses are as frequent as was asked.
    """
    errors["scored"] += 1
    scored, horizon = errors["scored"], plan["horizon"]
    mean_rate = 1.0 / min(scored + 1, _VARIANCE_MEMORY)
    spread_rate = 1.0 / min(scored + horizon, max(50, 4 * horizon))
    total = squared = baseline = signal = hits = 0.0
    for c in range(min(plan["outputs"], MOST_COMPONENTS)):
        issued = due[c]
        error = x[c] - issued["forecast"]
        total += error
        squared += error**2
        baseline += (x[c] - issued["sample"]) ** 2
        signal += (x[c] - errors["mean"][c]) ** 2
        errors["mean"][c] += mean_rate * (x[c] - errors["mean"][c])

        hit = error <= issued["above"] and (plan["one_sided"] or -error <= issued["below"])
        hits += hit
        spread = errors["spread"][c]
        # One step in the wind should not leave the intervals wide for minutes.
        size = min(abs(error), 30.0 * spread) if spread > 0.0 else abs(error)
        errors["spread"][c] = toward(spread, size, spread_rate)
        if issued["above"] > 0.0 and error != 0.0:
            factor = errors["factor"][c] * (plan["narrow"] if hit else plan["widen"])
            errors["factor"][c] = min(max(factor, 0.1), 10.0)

    scores[ERROR], scores[SQUARED], scores[BASELINE] = total, squared, baseline
    scores[COVERED] = hits / plan["outputs"]
    rate = 1.0 / min(scored, max(2000, 50 * horizon))
    errors["error"] = toward(errors["error"], squared, rate)
    errors["covered"] = toward(errors["covered"], scores[COVERED], rate)
    if not math.isnan(baseline):
        errors["baseline"] = toward(errors["baseline"], baseline, rate)
    return signal


@compiled
def guess(plan: Any, errors: Any, x: Floats, scale: float) -> None:
    """Until there are errors to go by, they grow with the horizon by Kolmogorov's law."""
    for c in range(plan["outputs"]):
        errors["mean"][c], errors["factor"][c] = x[c], plan["first_factor"]
        errors["spread"][c] = plan["horizon"] ** (1 / 3) * math.sqrt(scale / plan["size"])


@compiled
def count(histogram: Floats, error: float, scale: float) -> None:
    """Add an error to the histogram, which slowly forgets."""
    if scale > 0.0:
        for k in range(BINS):
            histogram[k] = max(histogram[k] * (1.0 - 1.0 / _HISTOGRAM_MEMORY), 1e-100)
        histogram[min(int(_bin(error / scale)), BINS - 1)] += 1.0


@compiled
def quantile(histogram: Floats, share: float) -> float:
    """The error, in units of the scale, below which this share lies."""
    left, k = share * _above(histogram, 0), 0
    while k < BINS - 1 and left > histogram[k]:
        left -= histogram[k]
        k += 1
    return math.sinh(_REACH * (2.0 * (k + min(left / histogram[k], 1.0)) / BINS - 1.0))


@compiled
def chance(histogram: Floats, error: float, scale: float) -> float:
    """The probability of a greater error than this."""
    if math.isnan(error) or not scale > 0.0:
        return math.nan
    place = _bin(error / scale)
    k = min(int(place), BINS - 1)
    return float((_above(histogram, k) - (place - k) * histogram[k]) / _above(histogram, 0))


@compiled
def _bin(ratio: float) -> float:
    return min(max((math.asinh(ratio) / _REACH + 1.0) * BINS / 2, 0.0), BINS)


@compiled
def _above(histogram: Floats, first: int) -> float:
    total = 0.0
    for k in range(first, BINS):
        total += histogram[k]
    return total
