"""A forecast on the live page: what was measured, running into what is expected."""

from collections.abc import Iterator

from qstream.stages.forecast.plan import Sizes
from qstream.stages.view import Line, Panel

_MOST_SITES = 4


def panels(
    layout: Sizes, horizons: list[str], levels: list[float], sites: tuple[str, ...], *, gusts: bool
) -> Iterator[Panel]:
    """A panel for each horizon of one site, or for the first horizon of each site of a ring."""
    count = len(layout.horizons)
    for site in range(min(layout.nodes, _MOST_SITES)):
        place = f" at {sites[site] if sites else f'node {site}'}" if layout.ring else ""
        for h, ahead in enumerate(layout.horizons[: 1 if layout.ring else None]):
            k = site * count + h
            lines = [Line("Speed", "sample", 3 * site)]
            if gusts:
                lines.insert(0, Line("Gust", "measured_gust", site))
                lines.append(Line("Forecast peak", "forecast", k, "dashed", ahead))
                lines.append(Line("Bound", "upper", k, "upper", ahead))
            else:
                lines.append(Line("Forecast", "speed", k, "dashed", ahead))
                lines.append(Line("Lower bound", "speed_lower", k, "lower", ahead))
                lines.append(Line("Upper bound", "speed_upper", k, "upper", ahead))
            yield Panel(f"Wind{place}, {horizons[h]} ahead", "m/s", tuple(lines))
    if levels:
        chances = (Line(f"{v:.3g} m/s", "probability", k) for k, v in enumerate(levels))
        yield Panel(f"Chance of passing, within {horizons[0]}", "ratio", tuple(chances))
    if layout.components > 1:
        yield Panel("Direction", "°", (Line("From", "direction", 0, "dots"),))
