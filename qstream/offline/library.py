"""`qstream.Pipeline`: stages run from Python, on arrays."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qstream.arrays import Array, Floats
from qstream.errors import InputError
from qstream.frame import Frame, joined
from qstream.offline.driver import OfflineDriver
from qstream.offline.history import learn
from qstream.pipeline.counters import Report
from qstream.pipeline.results import Results
from qstream.pipeline.snapshot import RING, Key
from qstream.settings import Limits, parse_duration
from qstream.stages.registry import read_task
from qstream.stages.task import Stream, Task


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
