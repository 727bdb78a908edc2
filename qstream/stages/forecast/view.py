"""A forecast's graphs: what was measured, running into what is expected."""

from collections.abc import Iterator

from qstream.stages.forecast.track import Sizes
from qstream.toolkit import Line, Names, Panel

_MOST_LIVE, _MOST_PLOTTED = 4, 6
"""Sites of a ring."""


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
