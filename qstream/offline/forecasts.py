"""`qstream.forecast`: a forecast stage as a function of a record."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qstream.arrays import Floats, Integers
from qstream.errors import InputError
from qstream.frame import Frame
from qstream.offline.driver import OfflineDriver
from qstream.offline.library import as_samples
from qstream.settings import Limits
from qstream.stages.counters import DROP_REASONS
from qstream.stages.registry import read_task

_MOST_BYTES = 2**32


@dataclass(frozen=True)
class Forecasts:
    """Row i of each array was issued at sample i, for sample i + `horizon`.

    With several horizons, arrays have an axis for them, and the single figures are the first's.
    """

    horizon: int
    skill: float
    """1 − the mean squared error over that of repeating the last value."""
    coverage: float
    """The share of outcomes that fell inside their intervals."""
    mse: float
    dropped: dict[str, int]
    horizons: list[dict[str, float]]
    """For each: the skill, MSE, MAE, bias and coverage of the speed, or of the peak gust."""
    flag: Integers
    forecast: Floats
    upper: Floats
    speed: Floats
    speed_skill: float | None = None
    lower: Floats | None = None
    speed_lower: Floats | None = None
    speed_upper: Floats | None = None
    direction: Floats | None = None
    gust: Floats | None = None
    peak: Floats | None = None
    probability: Floats | None = None


def forecast(
    wind: ArrayLike | Mapping[str, ArrayLike],
    horizon: int | str | list[int | str] = 2,
    filter: str | dict[str, Any] = "default",
    **settings: Any,
) -> Forecasts:
    """Forecast a record causally, exactly as a live stage would.

    `wind` is (n,), (n, components) or, for a ring of sites, (n, nodes, components). Or it is a
    dict of any of "speed", "gust", "direction" and "deviation", each (n,). NaN is missing. The
    other keywords are the stage's: `rate`, `target`, `coverage`, `levels`, `screen`, `axes` and
    `north_offset`. A horizon such as "60s", and gusts, need the `rate`.

    >>> angle = np.arange(5000) / 10
    >>> result = forecast(np.column_stack([np.cos(angle), np.sin(angle)]), horizon=2)
    >>> result.forecast.shape, result.skill > 0.9
    ((5000, 2), True)
    """
    for name in {"task", "streams", "ring", "inputs", "alarms", "history"} & settings.keys():
        raise InputError(f"{name!r} is for qstream.Pipeline: a forecast takes one record")
    task = read_task({"task": "forecast", "horizon": horizon, "filter": filter, **settings})
    given = wind if isinstance(wind, Mapping) else {task.input_fields[0]: wind}
    fields = {name: as_samples(name, values) for name, values in given.items()}
    if len(set(map(len, fields.values()))) != 1 or not fields.keys() <= {*task.input_fields}:
        raise InputError(f"expected equally long arrays named from {', '.join(task.input_fields)}")
    frame = Frame("record", fields, 0, 0.0, 1 / task.rate if task.rate else None)
    if (size := task.state_bytes(task.layout(frame))) > _MOST_BYTES:
        raise InputError(f"this horizon and filter would take {size / 2**30:.0f} GiB")
    if not (rows := len(frame)):  # One missing sample gives the results their shapes.
        frame.fields = {
            name: np.full((1, *a.shape[1:]), np.nan, a.dtype) for name, a in fields.items()
        }

    driver = OfflineDriver({"forecast": task}, Limits(filter_bytes=2 * _MOST_BYTES))
    batches = driver.feed(frame).batches
    driver.raise_refusal()
    (group,) = driver.router.groups.values()
    if (stream := group.stream()) is None:
        raise InputError("no sample could be used")
    summary = task.summary()
    summary.add(batches[0].in_full().frame(0), {}, None)
    figures = {figure.name: figure.value for figure in summary.figures(stream, None)}
    if "refusal" in figures:
        raise InputError(figures["refusal"])

    results: dict[str, Any] = {name: values[:rows] for name, values in batches[0].fields.items()}
    del results["valid_time"]
    if stream.layout.components == 1 and np.ndim(fields.get(task.input_fields[0], 0)) == 1:
        for name in {"forecast", "lower", "upper"} & results.keys() if "lower" in results else ():
            results[name] = results[name][..., 0]
    scored = stream.counters["scored"].sum()
    return Forecasts(
        mse=float(stream.counters["error"].sum() / scored) if scored else np.nan,
        dropped={
            reason: int(stream.counters[reason].sum()) * bool(rows) for reason in DROP_REASONS
        },
        **{name: value for name, value in figures.items() if name not in ("remarks", "ahead")},
        **results,
    )
