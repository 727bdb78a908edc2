"""`qstream.Pipeline` and `qstream.forecast`: stages run from Python, on arrays."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qstream.core.arrays import Array, Floats, Integers
from qstream.core.errors import InputError
from qstream.core.frame import Frame, joined
from qstream.core.settings import Limits, parse_duration
from qstream.engine.counters import Report
from qstream.engine.results import Results
from qstream.engine.snapshot import RING, Key
from qstream.offline.driver import OfflineDriver
from qstream.offline.history import learn
from qstream.tasks import read_task
from qstream.toolkit.counters import DROP_REASONS
from qstream.toolkit.task import Stream, Task

_MOST_BYTES = 2**32


class Pipeline:
    """Runs stages exactly as the daemon does, with no sockets.

    Parameters
    ----------
    stages
        For each stage's name, a `Task` or its table of the configuration. A stage with
        `history` learns from those recordings here.
    limits
        Keys of the configuration's `[limits]`.

    Examples
    --------
    >>> pipeline = Pipeline({"ahead": {"task": "forecast", "horizon": 2}})
    >>> results = pipeline.run({"wind": np.ones((100, 3))}, stream="mast", dt=0.05)
    >>> results["ahead/mast"].fields["forecast"].shape
    (100, 3)
    """

    def __init__(
        self, stages: Mapping[str, Task | Mapping[str, Any]], limits: Mapping[str, Any] = {}
    ) -> None:
        tasks = {name: read_task(stage) for name, stage in stages.items()}
        self._driver = OfflineDriver(tasks, Limits(**limits))
        self._router = self._driver.router
        for name, task in tasks.items():
            if task.history:
                self._router.start_from(name, learn(name, task, self._router.limits))
        self._samples: dict[str, int] = defaultdict(int)

    def run(
        self,
        fields: Mapping[str, ArrayLike],
        *,
        stream: str = "stream",
        t: ArrayLike | None = None,
        dt: float | str | None = None,
        seq: int | None = None,
    ) -> dict[str, Frame]:
        """Take a stream's next samples, and give the results and events by their names.

        Each field has time on its first axis, and NaN where a value is missing. `t` is the Unix
        time or the date of the first sample or of each, and `dt` their interval.
        Without `t` or `seq`, the samples follow on from the last, and time starts at 0.
        """
        arrays = {name: as_samples(name, values) for name, values in fields.items()}
        times = None if t is None else _as_times(t)
        lengths = {len(values) for values in arrays.values()}
        if len(lengths | ({len(times)} if times is not None and times.ndim else set())) != 1:
            raise InputError("the fields, and times for each sample, must be equally long")
        try:
            frame = Frame(stream, arrays, seq, dt=parse_duration(dt) if isinstance(dt, str) else dt)
        except ValueError as error:
            raise InputError(f"dt: {error}") from None
        if times is not None:
            frame.t = times if times.ndim else float(times)
        elif seq is None:
            frame.seq = self._samples[stream]
        self._samples[stream] = (frame.seq or 0) + len(frame)

        unmatched = self._router.unmatched
        results = self._driver.feed(frame)
        if self._router.unmatched > unmatched:
            raise InputError(f"no stage takes the stream {stream!r}")
        return self._by_name(results)

    def flush(self) -> dict[str, Frame]:
        """End the input: give the results of samples that still wait for other streams."""
        return self._by_name(self._driver.finish())

    def reports(self) -> list[Report]:
        """The counts and errors of each stage on each stream."""
        return list(self._router.reports())

    def stream(self, stage: str, stream: str = "stream") -> Stream:
        """A stage's live state on a stream, until the next `run`."""
        group = self._router.groups.get(Key(stage, stream)) or self._router.groups.get(
            Key(stage, RING)
        )
        if group is None or (state := group.stream()) is None:
            raise InputError(f"the stage {stage!r} has not run on {stream!r}")
        return state

    def _by_name(self, results: Results) -> dict[str, Frame]:
        self._driver.raise_refusal()
        pieces = defaultdict(list)
        for frame in results:
            pieces[frame.stream].append(frame)
        return {name: joined(frames) for name, frames in pieces.items()}


def _as_times(given: ArrayLike) -> Floats:
    """Unix times, from those or from NumPy's or pandas's dates."""
    try:
        times = np.asarray(given, "datetime64[us]" if _holds_dates(given) else float)
    except (TypeError, ValueError) as error:
        raise InputError(f"t must hold Unix times or dates: {error}") from None
    if times.dtype.kind == "M":
        return np.asarray((times - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    return times


def _holds_dates(given: ArrayLike) -> bool:
    return getattr(getattr(given, "dtype", None), "kind", "") == "M"


def as_samples(name: str, given: ArrayLike) -> Array:
    try:
        values = np.asanyarray(given)
        values = values.astype(complex if values.dtype.kind == "c" else float, "C", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if values.ndim == 0:
        raise InputError(f"{name} must have an axis of time, got one number")
    return np.require(np.ma.filled(values, np.nan), requirements=("C", "A", "W", "E"))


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
