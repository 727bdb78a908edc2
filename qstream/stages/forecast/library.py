"""The forecast task as a function of an array."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from qstream.arrays import Array, Floats, Integers
from qstream.errors import InputError
from qstream.frame import Frame
from qstream.stages.counters import DROP_REASONS, TALLY
from qstream.stages.forecast.settings import ForecastSettings

_MOST_BYTES = 2**32


@dataclass(frozen=True)
class Forecast:
    """Row i of each array was issued at sample i, for sample i + `horizon`."""

    horizon: int
    skill: float
    """1 − the mean squared error over that of repeating the last value."""
    coverage: float
    """The share of outcomes that fell inside their intervals."""
    mse: float
    dropped: dict[str, int]
    flag: Integers
    forecast: Floats
    upper: Floats
    lower: Floats | None = None
    speed: Floats | None = None
    direction: Floats | None = None
    gust: Floats | None = None
    peak: Floats | None = None


def forecast(
    wind: ArrayLike,
    horizon: int | str = 2,
    filter: str | dict[str, Any] = "default",
    **settings: Any,
) -> Forecast:
    """Forecast a record causally, exactly as a live stage would.

    `wind` is (n,), (n, components) or, for a ring of sites, (n, nodes, components); NaN is missing.
    The other keywords are the stage's: `rate`, `target`, `coverage`, `screen`, `axes` and
    `north_offset`. A horizon such as "60s", and gusts, need the `rate`.

    >>> angle = np.arange(5000) / 10
    >>> result = forecast(np.column_stack([np.cos(angle), np.sin(angle)]), horizon=2)
    >>> result.forecast.shape, result.skill > 0.9
    ((5000, 2), True)
    """
    stage = _read_settings({"horizon": horizon, "filter": filter, **settings})
    samples = _read_samples(wind)
    frame = Frame("", {stage.input: samples}, 0, 0.0, 1 / stage.rate if stage.rate else None)
    layout = stage.layout(frame)
    if (size := stage.state_bytes(layout)) > _MOST_BYTES:
        raise InputError(f"this horizon and filter would take {size / 2**30:.0f} GiB")
    task = stage.start(layout)
    tally = np.zeros(task.nodes, TALLY)
    fields = task.run(frame, tally).fields
    del fields["valid_time"]
    if samples.ndim == 1 and fields["forecast"].shape[1:] == (1,):
        fields = {name: values.reshape(-1) for name, values in fields.items()}
    summary, scored = task.summary(), tally["scored"].sum()
    return Forecast(
        horizon=task.horizon,
        skill=float(summary["skill"]),
        coverage=float(summary["coverage"]),
        mse=float(tally["error"].sum() / scored) if scored else np.nan,
        dropped={reason: int(tally[reason].sum()) for reason in DROP_REASONS},
        **fields,
    )


def _read_settings(table: dict[str, Any]) -> ForecastSettings:
    try:
        return ForecastSettings.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        words = (*map(str, first["loc"]), first["msg"].removeprefix("Value error, "))
        raise InputError(": ".join(words)) from None


def _read_samples(wind: ArrayLike) -> Array:
    try:
        values = np.asanyarray(wind)
        values = values.astype(complex if values.dtype.kind == "c" else float, "C", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"wind must hold numbers: {error}") from None
    if values.ndim == 0:
        raise InputError("wind must have an axis of time, got one number")
    return np.require(np.ma.filled(values, np.nan), requirements=("C", "A", "W", "E"))
