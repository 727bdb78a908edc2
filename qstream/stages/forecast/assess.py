"""The last pass: score the forecasts that have come due, and give the new ones their intervals."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from qstream.arrays import Array, Floats, Integers
from qstream.compiler import compiled, kernel
from qstream.stages.counters import score
from qstream.stages.forecast.screen import (
    MOST_COMPONENTS,
    RESET,
    UNUSABLE,
    WARMING_UP,
    components,
    node_at,
)

_VARIANCE_MEMORY = 100_000

ISSUED = np.dtype(
    [("due", np.int64)]
    + [(name, np.float64, MOST_COMPONENTS) for name in ("forecast", "half_width", "persistence")]
)
_LEDGER = np.dtype(
    [(name, np.int64) for name in ("one_sided", "scored")]
    + [(name, np.float64) for name in ("widen", "narrow", "first_factor")]
    + [(name, np.float64) for name in ("error", "baseline", "covered")]
    + [(name, np.float64) for name in ("recent_error", "recent_baseline", "recent_covered")]
    + [
        (name, np.float64, MOST_COMPONENTS)
        for name in ("mean", "spread", "factor", "forecast", "half_width")
    ]
)
"""An interval's half-width is `spread`, the recent mean |error|, times a `factor` that widens at
each miss and narrows at each hit. It settles where the misses are as frequent as was asked.
"""


def new_ledgers(nodes: int, horizon: int, coverage: float, *, one_sided: bool) -> Array:
    ledgers = np.zeros(nodes, _LEDGER)
    # A verdict comes a horizon late, so a faster gain would swing.
    gain = min(0.01, 0.4 / horizon)
    ledgers["widen"], ledgers["narrow"] = math.exp(gain * coverage), math.exp(gain * (coverage - 1))
    quantile = NormalDist().inv_cdf(coverage if one_sided else (1 + coverage) / 2)
    ledgers["first_factor"] = max(0.1, quantile * math.sqrt(math.pi / 2))
    ledgers["one_sided"] = one_sided
    return ledgers


@kernel
def assess(
    ledgers: Array,
    issued: Array,
    samples: Floats,
    flags: Integers,
    notes: Array,
    tally: Array,
    bands: Floats,
) -> None:
    """Complete `bands`: (forecast, lower, upper), of which the usable rows' forecasts are given."""
    horizon = issued.shape[1]
    growth = horizon ** (1 / 3)  # Kolmogorov's law, until there are errors to go by.
    for row in range(len(samples)):
        node = node_at(row, len(ledgers))
        ledger, x, forecast = ledgers[node], samples[row], bands[0, row]
        if flags[row] & RESET:
            tally[node]["resets"] += 1
            if flags[row] & WARMING_UP:
                _forget(ledger, issued[node], tally[node])
        if not flags[row] & UNUSABLE:
            position = notes[row]["position"]
            entry = issued[node, position % horizon]
            if entry["due"] == position:
                _score(ledger, entry, x[: len(forecast)], horizon, tally[node])
            elif not ledger["scored"]:
                _guess(ledger, x, growth * math.sqrt(notes[row]["scale"] / len(x)))
            entry["due"] = position + horizon
            for c in components(forecast):
                half_width = ledger["factor"][c] * ledger["spread"][c]
                entry["half_width"][c] = ledger["half_width"][c] = half_width
                entry["forecast"][c] = ledger["forecast"][c] = forecast[c]
                entry["persistence"][c] = x[c]
        for c in components(forecast):
            forecast[c] = ledger["forecast"][c]
            bands[1, row, c] = ledger["forecast"][c] - ledger["half_width"][c]
            bands[2, row, c] = ledger["forecast"][c] + ledger["half_width"][c]


@compiled
def _score(ledger: Any, entry: Any, x: Floats, horizon: int, counts: Any) -> None:
    ledger["scored"] += 1
    scored = ledger["scored"]
    mean_rate = 1.0 / min(scored + 1, _VARIANCE_MEMORY)
    spread_rate = 1.0 / min(scored + horizon, max(50, 4 * horizon))
    squared_error = baseline = signal = hits = 0.0
    for c in components(x):
        error, half_width = x[c] - entry["forecast"][c], entry["half_width"][c]
        squared_error += error**2
        baseline += (x[c] - entry["persistence"][c]) ** 2
        signal += (x[c] - ledger["mean"][c]) ** 2
        ledger["mean"][c] += mean_rate * (x[c] - ledger["mean"][c])

        hit = (error if ledger["one_sided"] else abs(error)) <= half_width
        hits += hit
        spread = ledger["spread"][c]
        # One step in the wind should not leave the intervals wide for minutes.
        size = min(abs(error), 30.0 * spread) if spread > 0.0 else abs(error)
        ledger["spread"][c] = _toward(spread, size, spread_rate)
        if half_width > 0.0 and error != 0.0:
            factor = ledger["factor"][c] * (ledger["narrow"] if hit else ledger["widen"])
            ledger["factor"][c] = min(max(factor, 0.1), 10.0)

    score(counts, squared_error, signal)
    ledger["error"] += squared_error
    ledger["baseline"] += baseline
    ledger["covered"] += hits / len(x)
    rate = 1.0 / min(scored, max(2000, 50 * horizon))
    ledger["recent_error"] = _toward(ledger["recent_error"], squared_error, rate)
    ledger["recent_baseline"] = _toward(ledger["recent_baseline"], baseline, rate)
    ledger["recent_covered"] = _toward(ledger["recent_covered"], hits / len(x), rate)


@compiled
def _guess(ledger: Any, x: Floats, spread: float) -> None:
    for c in components(x):
        ledger["mean"][c] = x[c]
        ledger["spread"][c] = spread
        ledger["factor"][c] = ledger["first_factor"]


@compiled
def _forget(ledger: Any, issued: Array, counts: Any) -> None:
    """Drop the scores of a false start, which one early spike would dominate for ever."""
    for entry in issued:
        entry["due"] = 0
    ledger["scored"] = counts["scored"] = 0
    ledger["error"] = ledger["baseline"] = ledger["covered"] = 0.0
    ledger["recent_error"] = ledger["recent_baseline"] = 0.0
    counts["error"] = counts["signal"] = counts["recent_error"] = counts["recent_signal"] = 0.0


@compiled
def _toward(mean: float, value: float, rate: float) -> float:
    mean += rate * (value - mean)
    return mean if mean > 1e-290 else 0.0
