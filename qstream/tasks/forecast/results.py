"""A stage's result columns, and how a track's newest forecast is written into them."""

from typing import Any, NamedTuple

from qstream.tasks.forecast.axes import bearing
from qstream.tasks.forecast.intervals import FORECAST, LOWER, UPPER, chance
from qstream.tasks.forecast.measure import SPEED, VECTOR
from qstream.tasks.forecast.screen import MOST_COMPONENTS
from qstream.toolkit import Floats, compiled


class Outputs(NamedTuple):
    """A row runs over the nodes, then the horizons, then the components or levels."""

    forecast: Floats
    lower: Floats
    upper: Floats
    peak: Floats
    gust: Floats
    speed: Floats
    speed_lower: Floats
    speed_upper: Floats
    direction: Floats
    probability: Floats
    valid_time: Floats
    measured_speed: Floats
    """Like the next, as alarms see it."""
    measured_gust: Floats
    passed: Floats
    """Whether what was measured is past each level."""
    scores: Floats
    """The `SCORES` of each track's forecast that came due."""
    sample: Floats
    """The sample's own speed, even if it is a spike."""
    measured_direction: Floats
    """The sample's own, where `direction` is a forecast."""


@compiled
def write_wind(out: Outputs, row: int, at: int, plan: Any, issued: Floats, options: Any) -> None:
    """`at` counts the nodes and horizons before this one."""
    if plan["series"] == VECTOR:
        size = plan["size"]
        for c in range(min(size, MOST_COMPONENTS)):
            out.forecast[row, at * size + c] = issued[FORECAST, c]
            out.lower[row, at * size + c] = issued[LOWER, c]
            out.upper[row, at * size + c] = issued[UPPER, c]
        if size > 1:
            u, v = issued[FORECAST, 0], issued[FORECAST, 1]
            out.direction[row, at] = bearing(u, v, options["origin"], options["turn"])
    elif plan["series"] == SPEED:
        out.speed[row, at] = issued[FORECAST, 0]
        out.speed_lower[row, at] = issued[LOWER, 0]
        out.speed_upper[row, at] = issued[UPPER, 0]
    elif options["gusts"]:
        out.forecast[row, at], out.upper[row, at] = issued[FORECAST, 0], issued[UPPER, 0]


@compiled
def write_chances(
    row: Floats, at: int, shorter: int, levels: Floats, track: Any, histogram: Floats
) -> None:
    """The probability that the peak passes each level, which a `shorter` horizon's can't exceed."""
    for k in range(len(levels)):
        margin = levels[k] - track["issued"][FORECAST, 0]
        own = chance(histogram, margin, track["scale"])
        other = row[(at + shorter) * len(levels) + k]
        row[at * len(levels) + k] = other if other > own else own
