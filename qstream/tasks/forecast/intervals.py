"""Scores of the forecasts that have come due, and the bounds and probabilities that follow.

    bound = forecast ± factor × the recent mean |error|

The factor widens at each miss and narrows at each hit, and so settles where the misses are as
frequent as was asked. The regression forecasts the scale of its own error, and its bounds are
quantiles of a histogram of the past errors in that unit. So are all probabilities.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from qstream.tasks.forecast.means import toward
from qstream.tasks.forecast.measure import PEAK, VECTOR
from qstream.tasks.forecast.predictors.interface import Now
from qstream.tasks.forecast.screen import MOST_COMPONENTS
from qstream.tasks.forecast.track import Track, TrackModel
from qstream.toolkit import Array, Floats, compiled

SETTINGS = np.dtype(
    [(name, np.int64) for name in ("outputs", "one_sided", "by_histogram")]
    + [(name, np.float64) for name in ("widen", "narrow", "first_factor", "tail", "least")]
)
PENDING = np.dtype(
    [("forecast", np.float64)] + [(name, np.float32) for name in ("below", "above", "scale")]
)
"""One component of a forecast that is not yet due, how far from it the bounds lay, and the
expected size of its error."""

ERRORS = np.dtype(
    [("scored", np.int64)]
    + [(name, np.float64) for name in ("error", "baseline", "covered")]
    + [(name, np.float64, MOST_COMPONENTS) for name in ("mean", "spread", "factor")]
)
"""Recent means of the squared error, of that of persistence and of the hits; then, for each
component, of the signal and of |error|. A filter's bounds lie `factor` × `spread` away."""
FIELDS: list[Any] = [
    ("scale", np.float64),
    ("issued", np.float64, (3, MOST_COMPONENTS)),
    ("errors", ERRORS),
]
"""Of a track. `issued` is the newest forecast, then its lower and upper bound."""
SCORES = ERROR, SQUARED, BASELINE, COVERED = range(4)
"""What is told of each forecast that is scored."""
SCORE_COUNT = len(SCORES)
FORECAST, LOWER, UPPER = range(3)

BINS, _REACH = 64, 4.0
"""A histogram counts asinh(error / scale) from −4 to 4."""
_HISTOGRAM_MEMORY, _PRIOR_HORIZONS = 50_000, 4.0
_VARIANCE_MEMORY = 100_000


def settings_for(track: Track, coverage: float) -> tuple[float, ...]:
    """The fields of `SETTINGS`."""
    one_sided, by_histogram = track.series == PEAK, track.model == TrackModel.REGRESSION
    gain = min(0.01, 0.4 / track.horizon)  # A miss is known a horizon late, so a faster one swings.
    widen, narrow = math.exp(gain * coverage), math.exp(gain * (coverage - 1))
    factor, tail = first_factor(coverage, one_sided), (1 - coverage) / (1 if one_sided else 2)
    least = -math.inf if track.series == VECTOR else 0.0
    return track.outputs, one_sided, by_histogram, widen, narrow, factor, tail, least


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
    settings: Any, track: Any, histogram: Floats, due: Array, work: Any, floors: tuple[float, float]
) -> None:
    """Give the predictor's forecast its bounds, and keep it until it is due.

    `floors` are the least for the forecast and for its upper bound.
    """
    errors, issued, least = track["errors"], track["issued"], settings["least"]
    for c in range(min(settings["outputs"], MOST_COMPONENTS)):
        forecast = max(work["forecast"][c], floors[0], least)
        track["scale"] = work["scale"] or errors["spread"][c]
        below = above = errors["factor"][c] * errors["spread"][c]
        if settings["by_histogram"]:
            below = -track["scale"] * quantile(histogram, settings["tail"])
            above = track["scale"] * quantile(histogram, 1.0 - settings["tail"])
        above = max(above, floors[1] - forecast)
        issued[FORECAST, c] = forecast
        issued[LOWER, c] = max(forecast - below, least)
        issued[UPPER, c] = max(forecast + above, least, floors[1])
        entry = due[c]
        entry["forecast"], entry["scale"] = forecast, track["scale"]
        entry["below"], entry["above"] = below, above


@compiled
def skip(settings: Any, due: Array) -> None:
    """Issue nothing in this slot."""
    for c in range(settings["outputs"]):
        due[c]["forecast"] = math.nan


@compiled
def withdraw(issued: Floats) -> None:
    for c in range(MOST_COMPONENTS):
        issued[FORECAST, c] = issued[LOWER, c] = issued[UPPER, c] = math.nan


@compiled
def score(
    settings: Any, track: Any, histogram: Floats, due: Array, now: Now, scores: Floats
) -> float:
    """Fill `scores`. Gives the signal's squared distance from its mean; NaN if nothing was due."""
    errors, x, horizon = track["errors"], now.x, now.horizon
    if math.isnan(x[0] - due[0]["forecast"]):
        if not errors["scored"] and not math.isnan(x[0]):
            _guess(settings, errors, now)
        return math.nan
    if len(histogram) and (settings["by_histogram"] or settings["one_sided"]):
        _count(histogram, x[0] - due[0]["forecast"], due[0]["scale"])

    errors["scored"] += 1
    scored = errors["scored"]
    mean_rate = 1.0 / min(scored + 1, _VARIANCE_MEMORY)
    spread_rate = 1.0 / min(scored + horizon, max(50, 4 * horizon))
    total = squared = baseline = signal = hits = 0.0
    for c in range(min(settings["outputs"], MOST_COMPONENTS)):
        issued = due[c]
        error = x[c] - issued["forecast"]
        total += error
        squared += error**2
        baseline += (x[c] - now.old[c]) ** 2
        signal += (x[c] - errors["mean"][c]) ** 2
        errors["mean"][c] += mean_rate * (x[c] - errors["mean"][c])

        below = issued["below"] if settings["by_histogram"] else issued["above"]
        hit = error <= issued["above"] and (settings["one_sided"] or -error <= below)
        hits += hit
        spread = errors["spread"][c]
        # One step in the wind should not leave the intervals wide for minutes.
        size = min(abs(error), 30.0 * spread) if spread > 0.0 else abs(error)
        errors["spread"][c] = toward(spread, size, spread_rate)
        if issued["above"] > 0.0 and error != 0.0:
            factor = errors["factor"][c] * (settings["narrow"] if hit else settings["widen"])
            errors["factor"][c] = min(max(factor, 0.1), 10.0)

    scores[ERROR], scores[SQUARED], scores[BASELINE] = total, squared, baseline
    scores[COVERED] = hits / settings["outputs"]
    rate = 1.0 / min(scored, max(2000, 50 * horizon))
    errors["error"] = toward(errors["error"], squared, rate)
    errors["covered"] = toward(errors["covered"], scores[COVERED], rate)
    if not math.isnan(baseline):
        errors["baseline"] = toward(errors["baseline"], baseline, rate)
    return signal


@compiled
def _guess(settings: Any, errors: Any, now: Now) -> None:
    """Until there are errors to go by, they grow with the horizon by Kolmogorov's law."""
    for c in range(settings["outputs"]):
        errors["mean"][c], errors["factor"][c] = now.x[c], settings["first_factor"]
        errors["spread"][c] = now.horizon ** (1 / 3) * math.sqrt(now.scale / now.size)


@compiled
def _count(histogram: Floats, error: float, scale: float) -> None:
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
