"""The outputs of a `forecast` stage, and its graphs of them."""

import math
from collections.abc import Iterator

from qstream.tasks.forecast.track import Sizes
from qstream.toolkit import COMPONENT, NODE, Axis, Flag, Line, Names, Output, Panel

_SPEED_GAUGE, _UPPER_GAUGE = "forecast_speed_meters_per_second", "forecast_upper_meters_per_second"
_OF_READINGS = ~(Flag.BAD_VANE | Flag.WARMING_UP)
"""What is measured need not wait for the forecast to warm up."""
_SPEED = Output("", unit="m/s", axes=(NODE,), range=(0, math.inf), unusable=~Flag.BAD_VANE)
_DIRECTION = Output("direction", unit="°", axes=(NODE,), range=(0, 360), unusable=~Flag.NO_GUST)
_MEASURED = _SPEED._replace(published=False, is_measured=True)

_MOST_LIVE, _MOST_PLOTTED = 4, 6
"""Sites of a ring."""


def of_wind(horizon: Axis) -> tuple[Output, ...]:
    speed = _SPEED._replace(axes=(NODE, horizon), measured_high="measured_speed")
    vector = Output("", "", "m/s", (NODE, horizon, COMPONENT), measured_high="measured_speed")
    return (
        speed._replace(name="speed", label="forecast speed", gauge=_SPEED_GAUGE),
        speed._replace(name="speed_lower", label="lower bound on speed"),
        speed._replace(name="speed_upper", label="upper bound on speed", gauge=_UPPER_GAUGE),
        *(vector._replace(name=name) for name in ("forecast", "lower", "upper")),
        _DIRECTION._replace(label="forecast direction", axes=(NODE, horizon)),
        _DIRECTION._replace(name="measured_direction", published=False, is_measured=True),
    )


def of_gusts(horizon: Axis) -> tuple[Output, ...]:
    # A mean below a level says nothing of the gust, so a gust has no `measured_low`.
    gust = _SPEED._replace(measured_high="measured_gust")
    ahead = gust._replace(axes=(NODE, horizon))
    return (
        ahead._replace(name="upper", label="upper bound on gusts", gauge=_UPPER_GAUGE),
        ahead._replace(name="forecast", label="forecast gust", gauge=_SPEED_GAUGE),
        ahead._replace(name="peak", label="measured recent peak"),
        gust._replace(name="gust", label="measured gust", is_measured=True, unusable=_OF_READINGS),
        _SPEED._replace(
            name="speed",
            label="measured speed",
            is_measured=True,
            measured_high="measured_speed",
            measured_low="measured_speed",
            unusable=_OF_READINGS & ~Flag.NO_GUST,
        ),
        _DIRECTION._replace(label="measured direction", is_measured=True),
        _MEASURED._replace(name="measured_gust", label="measured gust"),
    )


def of_levels(horizon: Axis, level: Axis) -> tuple[Output, ...]:
    chance = Output("", "", "ratio", (NODE, horizon, level), (0, 1), unusable=~Flag.BAD_VANE)
    return (
        chance._replace(
            name="probability",
            label="chance of passing",
            gauge="forecast_probability_ratio",
            measured_high="passed",
        ),
        chance._replace(
            name="passed", label="measured past its level, so a chance of", published=False
        ),
    )


def of_any(horizon: Axis) -> tuple[Output, ...]:
    return (
        Output("valid_time", axes=(horizon,), range=(0, math.inf), unusable=~Flag.BAD_VANE),
        Output("flag", axes=(NODE,), range=(0, math.inf), unusable=~Flag.BAD_VANE),
        _MEASURED._replace(name="measured_speed", label="measured speed"),
        Output("sample", unit="m/s", axes=(NODE,), published=False),
    )


def panels(
    layout: Sizes, horizons: Names, levels: Names, sites: Names, coverage: float, *, gusts: bool
) -> Iterator[Panel]:
    """A panel for each horizon of one site, or for the first horizon of each site of a ring."""
    share = f"{100 * coverage:g}%"
    for site in range(min(layout.nodes, _MOST_PLOTTED)):
        place = f" at {sites[site] if sites else f'node {site}'}" if layout.ring else ""
        for h, ahead in enumerate(layout.horizons[: 1 if layout.ring else None]):
            lines = (_gusts if gusts else _speeds)(site, site * len(horizons) + h, ahead, share)
            if site >= _MOST_LIVE:
                lines = tuple(line._replace(live=False) for line in lines)
            yield Panel(f"Wind{place}, {horizons[h]}", "m/s", lines)
    if levels:
        chances = (Line(level, "probability", k) for k, level in enumerate(levels))
        span = horizons[0].removesuffix(" ahead")
        yield Panel(f"Chance of passing, within {span}", "ratio", tuple(chances))
    if layout.components > 1:
        measured = Line("Measured", "measured_direction", 0, "dots", live=False)
        forecast = Line("Forecast", "direction", 0, "dots", layout.horizons[0])
        lines = (Line("From", "direction", 0, "dots"),) if gusts else (measured, forecast)
        yield Panel("Direction", "°", lines)


def _gusts(site: int, k: int, ahead: int, share: str) -> tuple[Line, ...]:
    return (
        Line("Gust", "measured_gust", site),
        Line("Speed", "sample", site),
        Line("Forecast peak", "forecast", k, "dashed", ahead),
        Line(f"{share} bound", "upper", k, "upper", ahead),
    )


def _speeds(site: int, k: int, ahead: int, share: str) -> tuple[Line, ...]:
    return (
        Line("Speed", "sample", site),
        Line("As alarms see it", "measured_speed", site, live=False),
        Line("Forecast", "speed", k, "dashed", ahead),
        Line(f"{share} interval, lower", "speed_lower", k, "lower", ahead),
        Line(f"{share} interval, upper", "speed_upper", k, "upper", ahead),
    )
