"""What was found, as a commented configuration."""

import json
import statistics
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from qstream.cli.terminal import printable
from qstream.core.errors import InputError
from qstream.tasks.forecast.measure import SLOWEST_FOR_GUSTS

URLS_FILE = "notify.urls"
DEFAULT_LEVEL = "15 m/s"


class Found(NamedTuple):
    summary: str
    source: Mapping[str, object]
    fields: Sequence[str]
    dt: float | None
    task: str = "forecast"
    stage: Mapping[str, object] = {}
    advice: str = ""
    """A comment on the source."""


def interval_of(times: Sequence[float]) -> float | None:
    """The usual step between times, or a round one that is within a twentieth of it."""
    steps = [b - a for a, b in pairwise(times)]
    if len(steps) < 3 or (usual := statistics.median(steps)) < 0.005:
        return None
    mean = statistics.mean([step for step in steps if step < 1.5 * usual])
    rounded = float(f"{mean:.1g}"), 1 / float(f"{1 / mean:.1g}"), float(f"{mean:.2g}")
    return next(dt for dt in rounded if abs(dt / mean - 1) <= 0.0501)


def write_configuration(found: Found, above: str | None, *, notify: bool) -> str:
    if found.task != "forecast" and (above or (notify and found.task != "frequency")):
        raise InputError(f"--above is for wind, and a stage of {found.task} has no default alarm")
    lines = [f"# Written for {printable(found.summary)}.", "", "[sources.sensor]"]
    lines += _keys(found.source) + [f"# {printable(found.advice)}"] * bool(found.advice)
    if found.task == "forecast":
        lines += _wind(found, above or DEFAULT_LEVEL)
    else:
        lines += ["", f"[stages.{found.task}]", *_keys({"task": found.task, **found.stage})]
    if found.task == "frequency":
        lines += ["", "[stages.frequency.alarms.low]"]
        lines += ["below = 49.5  # In hertz. For a grid of 60 Hz, write 59.5."]
    lines += ["", "# A table of results for each day. See docs/reference.md for other sinks."]
    lines += ["[sinks.tables]", 'type = "csv"', 'directory = "results"', 'keep = "30d"']
    lines += ['every = "1s"  # Leave this out to keep every row.']
    lines += ["", "# Alarms to mail, phones and webhooks. See docs/site.md."]
    sink = ["[sinks.phones]", 'type = "notify"', f'urls_file = "{URLS_FILE}"']
    lines += sink if notify else [f"# {line}" for line in sink]
    return "\n".join([*lines, ""])


def _wind(found: Found, above: str) -> list[str]:
    dt = found.dt
    gusts = dt is not None and ("gust" in found.fields or dt <= SLOWEST_FOR_GUSTS)
    name, field = ("gusts", "upper") if gusts else ("wind", "speed_upper")
    lines = ["", f"[stages.{name}]", 'task = "forecast"', *_keys(found.stage)]
    if gusts:
        lines.append('target = "gust"  # The strongest three seconds within the horizon.')
    if dt is None:
        lines.append(
            'horizon = 1  # In samples, since their rate is unknown. Set `rate` for "60s".'
        )
    else:
        rate = f"{1 / dt:.6g}" if dt <= 1 else f'"{dt:.6g}s"'
        lines.append(f'horizon = "{max(round(60 / dt), 1) * dt:.6g}s"  # How far ahead to look.')
        lines.append(f"rate = {rate}  # The sensor's. Change it if you change the sensor's.")
    return [
        *lines,
        "",
        f"[stages.{name}.alarms.high_wind]",
        f'field = "{field}"  # The bound that the forecast expects to hold 9 times in 10 or more.',
        f"above = {_value(above)}  # In m/s, km/h, mph or knots. Messages use the same unit.",
        'clear_hold = "5min"  # It clears after this long below the level.',
    ]


def _keys(table: Mapping[str, object]) -> list[str]:
    return [f"{key} = {_value(value)}" for key, value in table.items() if value is not None]


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_keys(value))} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
