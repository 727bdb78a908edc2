"""A stream's state."""

import math
from typing import NamedTuple

import numpy as np

from qstream.filters import Filter
from qstream.stages.forecast import regression
from qstream.stages.forecast.intervals import BINS, ERRORS, PENDING, first_histogram
from qstream.stages.forecast.means import RUNNING_MEANS, SLOTS
from qstream.stages.forecast.measure import PEAK, VANE, WINDOWS, new_sensors
from qstream.stages.forecast.mixture import MIXTURE, first_shares
from qstream.stages.forecast.plan import DELAY_LINE, MEAN, REGRESSION, Sizes, Track
from qstream.stages.forecast.predictors import EXAMPLES
from qstream.stages.forecast.regression import Regression
from qstream.stages.forecast.screen import FAR, MISSING, MOST_COMPONENTS, SCREEN
from qstream.toolkit import Array, FilterState, Floats, Integers

_TRACK = np.dtype(
    [(name, np.int64) for name in ("step_at", "gap_at", "seen_at", "whole_from", "updates")]
    + [(name, np.float64) for name in ("power", "scale")]
    + [("issued", np.float64, (3, MOST_COMPONENTS))]
    + [("means", RUNNING_MEANS), ("lagged", RUNNING_MEANS)]
    + [("mixture", MIXTURE), ("errors", ERRORS)]
)
"""`issued` is the newest forecast, then its lower and upper bound."""


class State(NamedTuple):
    """Tracks differ in size, so they share padded arrays: one type means one compiled loop."""

    position: Integers
    sensors: Array
    screens: Array
    windows: Floats
    tracks: Array
    """Like the next two, by track and node."""
    histograms: Floats
    lines: Floats
    """A delay line and its lagged copy, or a window for each component's trailing mean."""
    pending: Array
    """For each node, every track's circular buffer of one horizon."""
    peaks: Floats
    """The sliding maximum's, which follow from `pending`."""
    weights: Floats
    memory: Floats
    """With `weights`, each track's filter, flattened so that a ring's nodes clear together."""
    examples: Array
    """On which the first track's MSD is measured."""
    regression: Regression


def start(sizes: Sizes, tracks: tuple[Track, ...], levels: bool, neighbours: int) -> State:
    nodes, count = sizes.nodes, len(tracks)
    records = np.zeros((count, nodes), _TRACK)
    records["issued"] = math.nan
    regressions = sum(track.model == REGRESSION for track in tracks)
    histograms = np.zeros((count, nodes, BINS if levels or regressions else 0))
    for k, track in enumerate(tracks):
        records["mixture"]["shares"][k] = first_shares(track.horizon)
        histograms[k] = first_histogram(track.horizon)[: histograms.shape[2]]

    main, line = tracks[0], (0, 0)
    if main.model == MEAN:
        line = max(track.size for track in tracks), SLOTS + sizes.mean_window
    elif main.filter and main.model == DELAY_LINE:
        line = 2, main.filter.inputs
    lines = np.zeros((count, nodes, *line))
    lines[..., SLOTS:] = math.nan if main.model == MEAN else 0.0
    pending = np.zeros((nodes, tracks[-1].pending.stop), PENDING)
    pending["verdict"], pending["sample"], pending["forecast"] = MISSING, -math.inf, math.nan
    peaks = sum(track.horizon + 1 for track in tracks if track.series == PEAK)
    filters = [track.filter.start() for track in tracks if track.filter]
    width = main.filter.inputs + main.filter.targets if main.filter else 0
    return State(
        np.array([FAR]),  # So that a position of 0 is in the distant past.
        new_sensors(nodes),
        np.zeros((nodes, VANE + 1), SCREEN),
        np.zeros((nodes, WINDOWS, SLOTS + sizes.window)),
        records,
        histograms,
        lines,
        pending,
        np.full((nodes, peaks), -math.inf),
        np.zeros((count, 1, 1, max((each.weights.size for each in filters), default=0))),
        np.zeros((count, 1, max((each.memory.size for each in filters), default=0))),
        np.zeros((EXAMPLES + 1, width), np.float32),
        regression.start(regressions * nodes, max(sizes.horizons), neighbours),
    )


def filter_of(state: State, k: int, built: Filter) -> Filter:
    """Track k's filter, working on the live arrays."""
    flat = zip((state.weights[k, 0, 0], state.memory[k, 0]), built.layout.state_shapes, strict=True)
    return built.on(FilterState(*(each[: math.prod(shape)].reshape(shape) for each, shape in flat)))
