"""From a sensor's readings to the series that are forecast, and to what alarms see as measured."""

import math
from typing import Any

import numpy as np

from qstream.tasks.forecast.means import SLOTS, empty, slide
from qstream.tasks.forecast.screen import (
    FAR,
    MISSING,
    MOST_COMPONENTS,
    RESET,
    SPIKE,
    STEP,
    UNUSABLE,
    WARM_UP,
    ScreenLimits,
    is_stuck,
    judge,
)
from qstream.toolkit import LARGEST_SAMPLE, Array, Flag, Floats, compiled

VECTOR, SPEED, GUST, PEAK = range(4)
"""The series. `GUST` is as the sensor gave it, and `PEAK` is whatever has its peak forecast."""
VANE = PEAK
"""The last screen is the vane's, since `PEAK` shares the verdict on another series."""
SAMPLE = np.dtype([("verdict", np.int64), ("scale", np.float64), ("x", float, MOST_COMPONENTS)])
"""One row of one series. `scale` is the mean squared change between its samples."""

GUST_SECONDS = 3.0
SLOWEST_FOR_GUSTS = 1.1 * GUST_SECONDS
FASTEST_WIND = 120.0
"""In m/s. The highest gust on record is 113."""
BAD_VANE, NO_GUST = int(Flag.BAD_VANE), int(Flag.NO_GUST)

SENSOR = np.dtype(
    [("window", np.int64), ("last", np.float64, 2)]
    + [(name, np.float64) for name in ("speed", "gust", "u", "v")]
)
"""The samples in three seconds, the last two speeds, and the newest measured values."""
MEDIANS, SPEEDS, FIRST_AXIS, SECOND_AXIS, WINDOWS = range(5)
"""A sensor's three-second windows."""

_FAST = 0.95
"""A shorter interval is faster than 1 Hz, whatever the jitter."""
_CUPS_AT_REST = 0.5
"""In m/s: cups at rest read their calibration's offset."""
_RUN_DOWN_SECONDS, _RUN_DOWN_SAMPLES = 30.0, 2
"""Cups that seize may take this long to stop; or one mean that holds some of the wind."""
_STRONG, _STRONG_IF_HOURLY, _HOURLY = 6.0, 10.0, 1200.0
"""Two speeds and an interval. Real calms at a mast, a lighthouse and on a boat came after at most
2.5 m/s; in hourly records of airports, after 8.7."""
_SQUALL = 20.0
"""In m/s. Between a logger's means, a smaller jump is weather, however still it was before."""
_VANE_SECONDS, _VANE_SAMPLES = 120.0, 100
"""A vane may rest this long; and for this many samples, if it has hardly moved yet."""


@compiled
def wind_speed(value: float) -> float:
    """A speed in m/s, or NaN if only a faulty sensor would give it."""
    return value if 0.0 <= value <= FASTEST_WIND else math.nan


@compiled
def horizontal_speed(u: float, v: float, speed: float) -> float:
    """That of the components if they came, or else as it was given. Alarms need no vertical one."""
    length = math.sqrt(u * u + v * v)
    return length if length <= LARGEST_SAMPLE else wind_speed(speed)


def new_sensors(nodes: int) -> Array:
    sensors = np.zeros(nodes, SENSOR)
    sensors[:] = 0, -math.inf, *[math.nan] * 4
    return sensors


@compiled
def resume(sensor: Any, windows: Floats, position: int, gap: int, dt: float) -> None:
    """Fit the windows to the rate, and let the samples of a gap after `position` pass."""
    size = round(max(1.0, min(GUST_SECONDS / dt, windows.shape[1] - SLOTS))) if dt else 1
    if abs(size - sensor["window"]) > 0.1 * size or gap >= sensor["window"]:
        sensor["window"], sensor["last"][0], gap = size, -math.inf, 0
        for k in range(len(windows)):
            empty(windows[k])
    for passed in range(gap):
        for k in range(len(windows)):
            slide(windows[k], sensor["window"], position + 1 + passed, math.nan)


@compiled
def read(
    options: Any,
    screens: Array,
    samples: Array,
    position: int,
    dt: float,
    readings: tuple[float, float, float],
) -> int:
    """Complete `samples`, whose vector holds any components that came. Gives the vane's flag.

    The form in which the wind came is screened, and the other form shares its verdict.
    """
    speed, gust, direction = readings
    x, size, flag = samples[VECTOR]["x"], options["components"], 0
    given = abs(x[0]) + abs(x[1]) + abs(x[2]) + abs(x[3]) <= LARGEST_SAMPLE
    if given:
        speed = math.sqrt(x[0] * x[0] + x[1] * x[1])
    else:
        speed = wind_speed(speed)
        flag = _resolve(options, screens[VANE], speed, direction, dt, x)
    samples[SPEED]["x"][0], samples[GUST]["x"][0] = speed, wind_speed(gust)

    # Cups whose mean often rests will now and then rest for a whole record.
    screens[GUST]["calm_share"] = max(screens[GUST]["calm_share"], screens[SPEED]["calm_share"])

    shared = 0
    for series in (VECTOR, SPEED, GUST) if given else (SPEED, VECTOR, GUST):
        sample, screen = samples[series], screens[series]
        follows = series == (SPEED if given else VECTOR)
        verdict = shared if follows else 0
        if verdict & STEP:
            screen["accepted_at"] = 0
            screen["changes"] *= not verdict & RESET
        if not verdict & UNUSABLE:
            cups = series == GUST or not given
            limits = _limits(options["screen"] and not follows, cups, options["slow"], dt)
            verdict |= judge(screen, sample["x"], size if series == VECTOR else 1, position, limits)
        sample["verdict"], sample["scale"], shared = verdict, screen["scale"], verdict
    samples[PEAK]["scale"] = screens[VECTOR if given else SPEED]["scale"]
    samples[PEAK]["verdict"] = samples[VECTOR if given else SPEED]["verdict"]
    return flag


@compiled
def measure(sensor: Any, windows: Floats, position: int, dt: float, speed: float) -> float:
    """The speed as an alarm sees it, whatever the screen said.

    Faster than 1 Hz, that is the three-second mean after a three-sample median, so a lone glitch
    counts for nothing. Until there are three samples, the median is the lesser of the last two.
    """
    if not 0.0 < dt < _FAST:
        return speed
    median = math.nan
    if not math.isnan(speed):
        older, old = sensor["last"][0], sensor["last"][1]
        sensor["last"][0], sensor["last"][1] = old, speed
        median = max(min(older, old), min(max(older, old), speed))
    mean = slide(windows[MEDIANS], sensor["window"], position, median if median >= 0 else math.nan)
    return math.nan if math.isnan(speed) else mean


@compiled
def write_measured(
    out: Any, row: int, node: int, speed: float, gust: float, levels: Floats
) -> float:
    """Fill in the columns that alarms go by. Gives the gust in a stage of gusts, else the speed."""
    out.measured_speed[row, node] = watched = speed
    if out.measured_gust.shape[1]:
        out.measured_gust[row, node] = watched = np.fmax(gust, speed)
    width = out.passed.shape[1] // out.measured_speed.shape[1]
    for i in range(0 if math.isnan(watched) else width):
        out.passed[row, node * width + i] = watched > levels[i % len(levels)]
    return watched


@compiled
def average(
    options: Any, sensor: Any, windows: Floats, samples: Array, position: int
) -> tuple[float, float, float]:
    """Complete the `PEAK` series. Gives the three-second wind: its speed and its components."""
    peak, gust, vector = samples[PEAK], samples[GUST], samples[VECTOR]
    speed, u, v = samples[SPEED]["x"][0], vector["x"][0], vector["x"][1]
    if not options["slow"]:
        if peak["verdict"] & RESET:
            for k in range(SPEEDS, WINDOWS):
                empty(windows[k])
        size, known = sensor["window"], math.nan if peak["verdict"] & UNUSABLE else 1.0
        speed = known * slide(windows[SPEEDS], size, position, known * speed)
        u = known * slide(windows[FIRST_AXIS], size, position, known * u)
        v = known * slide(windows[SECOND_AXIS], size, position, known * v)
    peak["x"][0] = speed
    if options["gusts"]:
        if options["slow"] or (math.isnan(speed) and not gust["verdict"] & MISSING):
            peak["verdict"], peak["scale"], peak["x"][0] = (
                gust["verdict"],
                gust["scale"],
                gust["x"][0],
            )
        elif not gust["verdict"] & MISSING:  # A sensor may hold its gust for long.
            peak["x"][0] = max(speed, gust["x"][0])
            peak["verdict"] |= gust["verdict"] & SPIKE
    if vector["verdict"] & MISSING:
        return speed, math.nan, math.nan
    return math.sqrt(u * u + v * v), u, v


@compiled
def _limits(strict: bool, cups: bool, slow: bool, dt: float) -> ScreenLimits:
    run_down = max(_RUN_DOWN_SAMPLES, int(min(_RUN_DOWN_SECONDS / dt, FAR)) if dt else 0)
    strong = _STRONG if 0.0 < dt < _HOURLY else _STRONG_IF_HOURLY
    jump = _SQUALL if slow and cups else 0.0
    return ScreenLimits(strict, _CUPS_AT_REST if cups else 0.0, strong, run_down, jump)


@compiled
def _resolve(options: Any, vane: Any, speed: float, direction: float, dt: float, x: Floats) -> int:
    """Write the components of a speed and a direction, or NaN if the vane is dead or stuck."""
    sound = 0.0 <= direction <= 360.0
    if sound and speed > 0.0:
        stuck = is_stuck(vane, direction - vane["previous"][0], False) and options["screen"]
        vane["previous"][0] = direction
        rest = max(_VANE_SECONDS / dt if dt else 0.0, _VANE_SAMPLES * (vane["readings"] < WARM_UP))
        sound = not (stuck and vane["repeats"] >= rest)
    elif speed == 0.0 and (sound or vane["readings"]):
        sound, direction = True, 0.0
    angle = (direction - options["unturned"]) / options["turn"] if sound else math.nan
    x[0], x[1], x[2], x[3] = speed * math.cos(angle), speed * math.sin(angle), 0.0, 0.0
    if options["components"] != 2:
        x[0] = math.nan
    return BAD_VANE if vane["readings"] and not sound and not math.isnan(speed) else 0
