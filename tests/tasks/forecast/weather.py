"""Ten-minute records with known causes: slow weather, a daily cycle, and a station upwind."""

import numpy as np
from scipy.signal import lfilter

from testbed.stations import Record

START, DT, LAG = 1715644800.0, 600.0, 3
"""The upwind station has the weather `LAG` rows sooner."""


def records(rows, seed=0):
    """A mast's, and that of the station upwind."""
    shocks, fine, peaks, turns = np.random.default_rng(seed).normal(size=(4, rows + LAG))
    weather = lfilter([0.07], [1, -0.985], shocks)
    day = np.sin(2 * np.pi * np.arange(rows) / 144)
    speed = 7 * np.exp(weather[:rows] + 0.25 * day + 0.05 * fine[:rows])
    fields = {
        "speed": speed,
        "gust": speed * (1.3 + 0.05 * np.abs(peaks[:rows])),
        "direction": (240 + 5 * turns[:rows].cumsum()) % 360,
    }
    fields = {name: values.round(2) for name, values in fields.items()}
    upwind = {"speed": (7 * np.exp(weather[LAG:])).round(2)}
    return Record(fields, START, DT), Record(upwind, START, DT)


def intermittent(rows, seed=0, rest=0.37):
    """A valley's: nights of calm at the cup's offset, and downslope winds that come at a blow."""
    random = np.random.default_rng(seed)
    shocks, fine, peaks = random.normal(size=(3, rows))
    day = np.sin(2 * np.pi * np.arange(rows) / 144)
    breeze = np.maximum(1.5 + 2.5 * day + lfilter([0.3], [1, -0.985], shocks), 0)
    blows = lfilter([1], [1, -0.9], (random.random(rows) < 0.003) * random.uniform(5, 16, rows))
    speed = (breeze + blows) * np.exp(0.08 * fine)
    speed = np.where(speed < 0.5, rest, speed)
    gust = np.where(speed > rest, speed * (1.4 + 0.1 * np.abs(peaks)), rest)
    return Record({"speed": speed.round(2), "gust": gust.round(2)}, START, DT)
