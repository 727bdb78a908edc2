"""All the predictors behind one step, so that every stage shares one compiled loop."""

from typing import Any, NamedTuple

from qstream.tasks.forecast.predictors import (
    anchored,
    delay_line,
    increments,
    mean,
    mixture,
    regression,
)
from qstream.tasks.forecast.predictors.adaptive import FilterRule
from qstream.tasks.forecast.predictors.interface import Now
from qstream.tasks.forecast.predictors.logger_inputs import Surroundings
from qstream.tasks.forecast.track import Sizes, Track, TrackModel
from qstream.toolkit import compiled

_MEAN, _DELAY_LINE, _INCREMENTS, _ANCHORED, _MIXTURE, _REGRESSION, _ = map(int, TrackModel)


class Predictors(NamedTuple):
    """In the order of `TrackModel`. The arrays of one that the stage doesn't use are empty."""

    mean: mean.State
    delay_line: delay_line.State
    increments: increments.State
    anchored: anchored.State
    mixture: mixture.State
    regression: regression.State


def start(tracks: tuple[Track, ...], sizes: Sizes, neighbours: int) -> Predictors:
    of = {model: [track for track in tracks if track.model == model] for model in TrackModel}
    return Predictors(
        mean.start(of[TrackModel.MEAN], sizes),
        delay_line.start(of[TrackModel.DELAY_LINE], sizes),
        increments.start(of[TrackModel.INCREMENTS], sizes),
        anchored.start(of[TrackModel.ANCHORED], sizes),
        mixture.start(of[TrackModel.MIXTURE], sizes),
        regression.start(of[TrackModel.REGRESSION], sizes, neighbours),
    )


@compiled
def step(
    model: int,
    own: Predictors,
    at: tuple[int, int],
    rule: FilterRule,
    now: Now,
    around: Surroundings,
    work: Any,
) -> None:
    """`at` is the track's place among those of its model, and the node."""
    if model == _MIXTURE:
        mixture.step(own.mixture.record[at], rule, now, work)
    elif model == _REGRESSION:
        regression.step(own.regression, at, now, around, work)
    elif model == _ANCHORED:
        anchored.step(own.anchored.record[at], rule, now, work)
    elif model == _INCREMENTS:
        increments.step(own.increments.record[at], own.increments.lines[at], rule, now, work)
    elif model == _DELAY_LINE:
        delay_line.step(own.delay_line.record[at], own.delay_line.lines[at], rule, now, work)
    elif model == _MEAN:
        mean.step(own.mean.windows[at], now, work)
