"""Real records of wind, and scores of forecasts that are worked out apart from the product."""

from pathlib import Path

import numpy as np

import qstream
from qstream.core.arrays import Floats
from qstream.decode.options import Options
from qstream.offline.library import Forecasts
from qstream.recordings.recording import open_recording
from testbed import stations

SONICS = ("csat3_20hz_toa5.dat", "licor_10hz.ghg", "night_10hz.txt")


def read_sonic(path: Path) -> tuple[Floats, float]:
    """The samples and their rate."""
    frames = list(open_recording([path], Options(kind="wind")))
    assert frames[0].dt
    return np.concatenate([frame.fields["wind"] for frame in frames]), 1 / frames[0].dt


def read_ring(folder: Path) -> Floats:
    """The airports as (hour, site, component), with NaN where a site has no reading."""
    sites = [each.fields for each in stations.read_airports(folder).values()]
    winds = [-each["speed"] * 1j * np.exp(-1j * np.radians(each["direction"])) for each in sites]
    return np.stack(winds, axis=1)[..., None].view(float)


def skill(wind: Floats, forecast: Floats, horizon: int, left_out: Floats | None = None) -> float:
    """Scored apart from the product, on pairs of which neither sample is missing or left out."""
    wind = wind if left_out is None else np.where(left_out[:, None], np.nan, wind)
    change, error = wind[horizon:] - wind[:-horizon], wind[horizon:] - forecast[:-horizon]
    return float(1 - np.sum(error**2, where=np.isfinite(change)) / np.nansum(change**2))


def hindsight(wind: Floats, horizon: int, taps: int = 16) -> float:
    """The skill of an autoregression that was fitted to the record that it forecasts."""
    past = np.lib.stride_tricks.sliding_window_view(wind[:-horizon], taps, axis=0)
    x = np.column_stack([past.reshape(len(past), -1), np.ones(len(past))])
    change = wind[taps - 1 + horizon :] - wind[taps - 1 : -horizon]
    error = change - x @ np.linalg.lstsq(x, change)[0]
    return float(1 - np.sum(error**2) / np.sum(change**2))


def coverage(wind: Floats, result: Forecasts) -> Floats:
    """Of each axis."""
    assert result.lower is not None
    ahead = result.horizon
    outcome = wind[ahead:]
    inside = (result.lower[:-ahead] <= outcome) & (outcome <= result.upper[:-ahead])
    return np.asarray(inside.mean(axis=0))


def interval_score_ratio(wind: Floats, result: Forecasts) -> float:
    """The 90% interval score, over that of the best fixed width for each axis. Less is better."""
    ahead = result.horizon
    size = np.abs(wind[ahead:] - result.forecast[:-ahead])

    def score(half_width: Floats) -> float:
        return float(np.mean(2 * half_width + 20 * np.maximum(size - half_width, 0)))

    return score((result.upper - result.forecast)[:-ahead]) / score(np.quantile(size, 0.9, axis=0))


def worst_change(wind: Floats, horizon: int) -> dict[str, float]:
    """How far the skill moves when the record is rescaled or damaged."""
    random, clean = np.random.default_rng(0), qstream.forecast(wind, horizon)
    forms = (1e-6 * wind, 1e6 * wind, wind + 1000)
    moved = {"units": max(abs(qstream.forecast(w, horizon).skill - clean.skill) for w in forms)}
    for name, count, value in (("spikes", 10, 1000.0), ("loss", len(wind) // 100, np.nan)):
        hit = np.zeros(len(wind), bool)
        hit[random.choice(np.arange(100, len(wind)), count, replace=False)] = True
        damaged = qstream.forecast(np.where(hit[:, None], value, wind), horizon)
        before, after = (skill(wind, r.forecast, horizon, hit) for r in (clean, damaged))
        moved[name] = abs(after - before)
    return moved
