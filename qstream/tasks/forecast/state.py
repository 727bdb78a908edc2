"""What the compiled loop works on: a stage's constants, and a stream's state."""

import math
from typing import NamedTuple

import numpy as np

from qstream.tasks.forecast import intervals
from qstream.tasks.forecast.means import SLOTS
from qstream.tasks.forecast.measure import PEAK, VANE, WINDOWS, new_sensors
from qstream.tasks.forecast.predictors import adaptive, choice
from qstream.tasks.forecast.predictors.interface import PAST
from qstream.tasks.forecast.screen import FAR, MISSING, MOST_COMPONENTS, SCREEN
from qstream.tasks.forecast.track import Sizes, Track, TrackModel
from qstream.toolkit import Array, Floats, Integers

OPTIONS = np.dtype(
    [(name, np.int64) for name in ("components", "horizons", "mean_window")]
    + [(name, np.float64) for name in ("origin", "unturned", "turn")]
    + [(name, bool) for name in ("screen", "slow", "gusts", "peaks")],
    align=True,
)
"""`origin` and `turn` are those of `orient`; `unturned` is the origin without the north offset."""
_TRACK = np.dtype(
    [(name, np.int64) for name in ("step_at", "seen_at", "whole_from")] + intervals.FIELDS
)


class ForecastConstants(NamedTuple):
    """The settings, then scratch."""

    options: Array
    plans: Array
    turns: Integers
    levels: Floats
    numbers: Floats
    """Each track's filter's."""
    samples: Array
    """A block, by row, node and series. Its last row is missing, and stands for a gap."""
    work: Array
    scratch: Floats


class ForecastState(NamedTuple):
    """Tracks differ in size, so they share padded arrays: one type means one compiled loop."""

    position: Integers
    sensors: Array
    screens: Array
    windows: Floats
    tracks: Array
    """Like the next, by track and node."""
    histograms: Floats
    past: Array
    """Like the next, by node, slot and component: a circular buffer of each track's horizon."""
    pending: Array
    maxima: Floats
    """Those of `peaks.slide`, for the sound gusts and for all. They follow from `past`."""
    filters: adaptive.Filters
    predictors: choice.Predictors


def start(sizes: Sizes, tracks: tuple[Track, ...], levels: bool, neighbours: int) -> ForecastState:
    nodes, slots = sizes.nodes, tracks[-1].slots.stop
    records = np.zeros((len(tracks), nodes), _TRACK)
    records["issued"] = math.nan
    bins = intervals.BINS if levels or any(t.model == TrackModel.REGRESSION for t in tracks) else 0
    histograms = np.zeros((len(tracks), nodes, bins))
    for histogram, track in zip(histograms, tracks, strict=True):
        histogram[:] = intervals.first_histogram(track.horizon)[:bins]
    past = np.zeros((nodes, slots, max(track.size for track in tracks)), PAST)
    past["verdict"], past["sample"] = MISSING, -math.inf
    pending = np.zeros((nodes, slots, tracks[0].outputs), intervals.PENDING)
    pending["forecast"] = math.nan
    return ForecastState(
        np.array([FAR]),  # So that a position of 0 is in the distant past.
        new_sensors(nodes),
        np.zeros((nodes, VANE + 1), SCREEN),
        np.zeros((nodes, WINDOWS, SLOTS + sizes.window)),
        records,
        histograms,
        past,
        pending,
        np.full((nodes, 2, slots if tracks[-1].series == PEAK else 0), math.nan),
        adaptive.start(tracks),
        choice.start(tracks, sizes, neighbours),
    )


def size_of(sizes: Sizes, tracks: tuple[Track, ...]) -> int:
    """About how many bytes `start` would take."""
    slot = max(track.size for track in tracks) * (PAST.itemsize + intervals.PENDING.itemsize)
    floats = WINDOWS * sizes.window + len(tracks) * MOST_COMPONENTS * sizes.mean_window
    built = [track.filter for track in tracks if track.filter]
    filters = sum(each.state_bytes + 4 * adaptive.EXAMPLES * each.inputs for each in built)
    return sizes.nodes * (slot * sum(track.horizon for track in tracks) + 8 * floats) + filters
