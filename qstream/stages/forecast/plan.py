"""What a stage forecasts, and by which model: a track for each series at each horizon."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from qstream import filters
from qstream.filters import Filter
from qstream.stages.forecast import regression
from qstream.stages.forecast.intervals import first_factor
from qstream.stages.forecast.means import MEANS
from qstream.stages.forecast.measure import PEAK, SPEED, VECTOR
from qstream.stages.forecast.mixture import EXPERTS, first_shares, memory_for
from qstream.stages.forecast.screen import MISSING, UNUSABLE
from qstream.stages.forecast.settings import BuiltIn, ForecastFilter
from qstream.toolkit import Array

MODELS = ("persistence", "mean", "anchored", "delay line", "regression")
PERSISTENCE, MEAN, ANCHORED, DELAY_LINE, REGRESSION = range(len(MODELS))
_SERIES = {VECTOR: "vector", SPEED: "speed", PEAK: "peak"}
_TAPS, _MU = 16, 2.5e-4
"""The published values."""
_DEFAULT, _RING_DEFAULT = ForecastFilter(type="rls"), ForecastFilter(type="incaapa")


class Sizes(NamedTuple):
    """A forecast's layout. Lengths are in samples."""

    nodes: int
    ring: bool
    components: int
    horizons: tuple[int, ...]
    window: int
    """Room for three seconds."""
    mean_window: int
    slow: bool
    """Whether the samples are a logger's means, in which a jump is weather."""


class Track(NamedTuple):
    """One series at one horizon."""

    name: str
    series: int
    horizon: int
    model: int
    size: int
    """The components of a sample. Those of `PEAK` are the last horizon's peak and the gust."""
    outputs: int
    mixed: bool
    filter: Filter | None
    first: int
    """Where its pending forecasts begin."""

    @property
    def pending(self) -> slice:
        return slice(self.first, self.first + self.horizon * self.size)

    @property
    def taps(self) -> int:
        return self.filter.inputs // self.filter.targets if self.filter else 0


_COUNTS = "series horizon model size outputs first taps column reach peaks hidden regression stride"
_OF_HORIZONS = "turn shorter"
_OF_FILTER = "mean_window width offset address examples"
PLAN = np.dtype(
    [(name, np.int64) for name in f"{_COUNTS} {_OF_HORIZONS} {_OF_FILTER}".split()]
    + [
        (name, bool)
        for name in ("main", "published", "one_sided", "mixed", "filtered", "least_squares")
    ]
    + [("by_histogram", bool)]
    + [(name, np.float64) for name in ("widen", "narrow", "first_factor", "tail", "least")]
    + [("memories", np.float64, MEANS), ("prior", np.float64, EXPERTS)],
    align=True,
)
"""A track as compiled code sees it. A sample whose verdict has a `hidden` bit is not scored.

Tracks take turns from the shortest horizon up, and `turn` is the track whose turn this place is. A
peak's `shorter` is how far off the next shorter horizon's column lies, or 0.
"""


@functools.lru_cache(maxsize=256)
def tracks_for(
    sizes: Sizes, series: tuple[int, ...], chosen: BuiltIn | ForecastFilter, neighbours: bool
) -> tuple[Track, ...]:
    """The tracks of these series, of which the first is the stage's target."""
    tracks: list[Track] = []
    for each in series:
        size = {VECTOR: sizes.components, SPEED: 1, PEAK: 2}[each]
        if chosen == "default":
            model = REGRESSION if each != VECTOR and (sizes.slow or neighbours) else ANCHORED
        elif isinstance(chosen, str):
            model = MODELS.index(chosen)
        else:
            plain = each == series[0] and not (chosen.anchored or chosen.kind.networked)
            model = DELAY_LINE if plain else ANCHORED
        choice = (_RING_DEFAULT if sizes.ring else _DEFAULT) if isinstance(chosen, str) else chosen
        for horizon in sizes.horizons:
            mixed = chosen == "default" and model == ANCHORED
            # On the speed, a filter adds little to the mixture of means.
            alone = mixed and each == SPEED
            built = None if alone else _build(choice, model, size, horizon, sizes.nodes)
            first = tracks[-1].pending.stop if tracks else 0
            outputs = size if each == VECTOR else 1
            name = f"{_SERIES[each]}.{horizon}"
            tracks.append(Track(name, each, horizon, model, size, outputs, mixed, built, first))
    return tuple(tracks)


def plans_for(tracks: tuple[Track, ...], sizes: Sizes, coverage: float) -> Array:
    plans = np.zeros(len(tracks), PLAN)
    plans["turn"] = np.argsort([track.horizon for track in tracks], kind="stable")
    peaks = [k for k in plans["turn"] if tracks[k].series == PEAK]
    plans["shorter"][peaks[1:]] = -np.diff(peaks)
    for k, (plan, track) in enumerate(zip(plans, tracks, strict=True)):
        horizon, peak = track.horizon, track.series == PEAK
        gain = min(0.01, 0.4 / horizon)  # A verdict comes a horizon late, so a faster gain swings.
        # Memories run from an eighth of the horizon to many horizons, in equal ratios.
        ladder = np.geomspace(max(2, horizon / 8), max(512, 48 * horizon), MEANS - 1).round()
        values: dict[str, Any] = {
            name: getattr(track, name) for name in (*_COUNTS.split()[:7], "mixed")
        } | {
            "column": k % len(sizes.horizons),
            "reach": max(horizon, sizes.mean_window),
            "mean_window": sizes.mean_window,
            "peaks": sum(other.horizon + 1 for other in tracks[:k] if other.series == PEAK),
            "hidden": MISSING if sizes.slow and track.series != VECTOR else UNUSABLE,
            "main": k == 0,
            "published": not peak or tracks[0].series == PEAK,
            "one_sided": peak,
            "by_histogram": track.model == REGRESSION,
            "least": -math.inf if track.series == VECTOR else 0.0,
            "widen": math.exp(gain * coverage),
            "narrow": math.exp(gain * (coverage - 1)),
            "first_factor": first_factor(coverage, peak),
            "tail": (1 - coverage) / (1 if peak else 2),
            "memories": [1, *ladder],
            "prior": first_shares(horizon),
        }
        if track.model == REGRESSION:
            values |= {
                "regression": sum(other.model == REGRESSION for other in tracks[:k]),
                "stride": (stride := regression.stride_for(horizon)),
                "examples": -(-horizon // stride) + 1,
                "memories": regression.memories_for(horizon),
            }
        if built := track.filter:
            values |= {
                # Up to three components make a pure quaternion, and two make a complex number.
                "filtered": True,
                "width": built.targets,
                "offset": built.model.parts == 4 and track.size < 4,
                "least_squares": isinstance(built, filters.RLS),
                "address": built.constants()[0],
            }
        for name, value in values.items():
            plan[name] = value
    return plans


def _build(
    choice: ForecastFilter, model: int, size: int, horizon: int, nodes: int
) -> Filter | None:
    kind, taps = choice.kind, MEANS
    plain_lms = issubclass(kind, filters.LMS)
    if model == DELAY_LINE:
        choice, taps = choice.with_defaults(mu=_MU) if plain_lms else choice, choice.taps or _TAPS
    elif model != ANCHORED:
        return None
    elif issubclass(kind, filters.RLS):
        forgetting, delta = 1.0 - 1.0 / memory_for(horizon), 300.0 * math.sqrt(horizon)
        choice = choice.with_defaults(forgetting=forgetting, delta=delta, bounded=True)
    else:
        mu = 0.03 if kind.networked else 0.005 if plain_lms else 0.01
        choice = choice.with_defaults(mu=mu, delta=1.0, order=1 if kind.networked else 2)
    # A real filter has an input for each component of each tap, and an output for each.
    each = size if kind.model.parts == 1 else 1
    return choice.build(taps=taps * each, outputs=each, nodes=nodes)
