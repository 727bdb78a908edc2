"""Which tracks a stage has, and which predictor and filter forecast each."""

import functools

import numpy as np

from qstream.filters import Filter
from qstream.tasks.forecast import intervals
from qstream.tasks.forecast.means import MEANS
from qstream.tasks.forecast.measure import PEAK, SPEED, VECTOR
from qstream.tasks.forecast.predictors import adaptive, anchored, delay_line, increments
from qstream.tasks.forecast.screen import MISSING, UNUSABLE
from qstream.tasks.forecast.settings import BuiltIn, ForecastFilter
from qstream.tasks.forecast.track import Sizes, Track, TrackModel
from qstream.toolkit import Array

_DEFAULT, _RING_DEFAULT = ForecastFilter(type="rls"), ForecastFilter(type="incaapa")
_OF_TRACK = ("series", "horizon", "size", "outputs", "model", "place", "first")
PLAN = np.dtype(
    [(name, np.int64) for name in (*_OF_TRACK, "column", "shorter", "hidden")]
    + [("intervals", intervals.SETTINGS), ("filter", adaptive.FORM)]
)
"""A `Track` as compiled code sees it.

`column` is its horizon's place in the results. A peak's `shorter` is how far off the next shorter
horizon's column lies, or 0. A sample whose verdict has a `hidden` bit is not scored.
"""


@functools.lru_cache(maxsize=256)
def tracks_for(
    sizes: Sizes, series: tuple[int, ...], chosen: BuiltIn | ForecastFilter, neighbours: bool
) -> tuple[Track, ...]:
    """The tracks of these series, of which the first is the stage's target."""
    tracks: list[Track] = []
    choice = (_RING_DEFAULT if sizes.ring else _DEFAULT) if isinstance(chosen, str) else chosen
    for each in series:
        size = {VECTOR: sizes.components, SPEED: 1, PEAK: 2}[each]
        model = _model(chosen, each == series[0], each != VECTOR and (sizes.slow or neighbours))
        # On the speed, a filter adds little to the rest of the mixture.
        unfiltered = model == TrackModel.MIXTURE and each == SPEED
        for horizon in sizes.horizons:
            built = None if unfiltered else _build(choice, model, size, horizon, sizes.nodes)
            place = sum(track.model == model for track in tracks)
            first = sum(track.horizon for track in tracks)
            tracks.append(Track(each, horizon, size, model, built, place, first))
    return tuple(tracks)


def plans_for(tracks: tuple[Track, ...], sizes: Sizes, coverage: float) -> Array:
    plans = np.zeros(len(tracks), PLAN)
    for name in _OF_TRACK:
        plans[name] = [getattr(track, name) for track in tracks]
    plans["column"] = np.arange(len(tracks)) % len(sizes.horizons)
    peaks = [k for k in turns_of(tracks) if tracks[k].series == PEAK]
    plans["shorter"][peaks[1:]] = -np.diff(peaks)
    plans["hidden"] = np.where(sizes.slow & (plans["series"] != VECTOR), MISSING, UNUSABLE)
    plans["intervals"] = [intervals.settings_for(track, coverage) for track in tracks]
    plans["filter"] = [adaptive.form_of(track, sampled=track is tracks[0]) for track in tracks]
    return plans


def turns_of(tracks: tuple[Track, ...]) -> Array:
    """Shorter horizons go first, since a longer one's peak is never below theirs."""
    return np.argsort([track.horizon for track in tracks], kind="stable")


def _model(chosen: BuiltIn | ForecastFilter, is_target: bool, suits_regression: bool) -> TrackModel:
    if chosen == "default":
        return TrackModel.REGRESSION if suits_regression else TrackModel.MIXTURE
    if isinstance(chosen, str):
        return TrackModel[chosen.upper()]
    if chosen.increments:
        return TrackModel.INCREMENTS
    as_published = is_target and not (chosen.anchored or chosen.kind.networked)
    return TrackModel.DELAY_LINE if as_published else TrackModel.ANCHORED


def _build(
    choice: ForecastFilter, model: TrackModel, size: int, horizon: int, nodes: int
) -> Filter | None:
    taps = choice.taps or delay_line.TAPS
    if model == TrackModel.DELAY_LINE:
        choice = delay_line.with_defaults(choice)
    elif model == TrackModel.INCREMENTS:
        choice = increments.with_defaults(choice, horizon)
    elif model in (TrackModel.ANCHORED, TrackModel.MIXTURE):
        choice, taps = anchored.with_defaults(choice, horizon), MEANS
    else:
        return None
    # A real filter has an input for each component of each tap, and an output for each.
    each = size if choice.kind.model.parts == 1 else 1
    return choice.build(taps=taps * each, outputs=each, nodes=nodes)
