"""Recorded files as frames.

A recording is read twice, so that memory does not grow with its length: once to find each stream's
rate over the whole span, and once for the samples.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from qstream.core.arrays import Floats
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.decode.mapping.header import Log
from qstream.decode.mapping.signals import Signal
from qstream.decode.options import Options
from qstream.recordings.archive import File
from qstream.recordings.joining import Joined
from qstream.recordings.readers import list_files
from qstream.recordings.repeats import RepeatFilter
from qstream.recordings.sheet import SheetRows
from qstream.recordings.timeline import RateSurvey, Records, Spacing, Stretch, Timeline

_LABELS_TRIED = 3
_MONTH = 365.25 * 86400 / 12
_UNSET_YEARS = (1900, 1904, 1970, 1980, 1990, 2000, 2001)
"""Where clocks start that were never set."""


def open_recording(paths: Sequence[Path], options: Options) -> "Recording":
    """Files, joined in time order. Whatever is wrong with them is an `InputError`."""
    options.check()
    files = list(dict.fromkeys(file for path in paths for file in list_files(path, options)))
    with np.errstate(all="ignore"):
        recording = Recording(files, options)
        if options.by is None:
            recording.refuse_mixed_streams()
    return recording


class Recording:
    """Iterates over frames. In each stream, a jump in `seq` is a gap and nothing else is."""

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self._files = files
        self._options = options
        self._joined = Joined(files, options)
        self._first = self._joined.sheets[0]
        self._name = replace(self._first.table.file, member=None).name.stem
        self._log = Log()
        self._orders: dict[str, RepeatFilter] = {}
        self._length = 0
        self._intervals: dict[float, None] = {}
        self._paces = self._survey()
        self.kind = self._first.kind
        self.streams = list(self._paces)
        self.sheets = self._joined.sheets
        """The tables, with the roles of their columns."""
        self.orientation = dict(self._first.signal.orientation)
        """A forecast's `axes` and `north_offset`, as far as the file tells them."""
        self.by_compass = self._first.signal.by_compass
        """False if those leave the direction relative to the sensor's own north."""
        self.records = self._joined.records
        """For each stream of disturbance records, its station and its start."""
        grids = {record.nominal for record in self.records.values()}
        self.settings = dict(self.orientation)
        """Those of a stage that the file tells."""
        if len(grids) == 1 and (0 < (hertz := grids.pop()) < 40 or 70 < hertz <= 1000):
            self.settings["nominal_hz"] = hertz
        self.progress = 0.0

    def __iter__(self) -> Iterator[Frame]:
        options = self._options
        timelines = {name: Timeline(paces, options.rate) for name, paces in self._paces.items()}
        stretches = self._place(timelines)
        while True:
            with np.errstate(all="ignore"):
                placed = next(stretches, None)
            if placed is None:
                break
            stream, signal, (values, seq, t, dt, run) = placed
            fields = {name: np.ascontiguousarray(v) for name, v in signal.fields(values).items()}
            yield Frame(stream, fields, seq, t, dt, run)

    @property
    def assumed(self) -> str:
        """One line on the columns, units, zone and rate."""
        said = dict.fromkeys(remark for sheet in self._joined.sheets for remark in sheet.remarks)
        rates = list(dict.fromkeys(map(_describe_rate, self._intervals)))
        rate = " and ".join(rates[:4]) + " and others" * (len(rates) > 4)
        rate += (
            f" {self._first.table.rate_evidence if self._first.states_rate else 'by the stamps'}"
        )
        if self._options.rate is not None:
            rate = f"{self._options.rate:g} Hz as given"
        elif not rates:
            rate = "no rate is stated (see --rate)"
        return "; ".join([*list(said)[:8], rate])

    @property
    def is_in_order(self) -> bool:
        """Whether its rows stand in the order of their times."""
        return not any(sheet.was_sorted for sheet in self.sheets)

    @property
    def warnings(self) -> list[str]:
        doubts = dict.fromkeys(doubt for sheet in self.sheets for doubt in sheet.signal.doubts)
        return [*self._joined.passed_over, *doubts, *self._log.warnings]

    @property
    def dropped(self) -> dict[str, Counter[str]]:
        """Rows that never became samples. Damaged ones count for the first stream."""
        counts = {name: +Counter(repeat=order.repeats) for name, order in self._orders.items()}
        counts[self.streams[0]].update(self._log.dropped)
        return counts

    def refuse_mixed_streams(self) -> None:
        """Times that repeat or go back may be those of several stations. Look for their column."""
        for column in self._first.labels[:_LABELS_TRIED] if self._stalls else ():
            by, parts = self._first.table.columns[column].name, None
            with suppress(InputError):
                parts = Recording(self._files, self._options.replace(by=by))
            if (
                parts
                and 2 * parts._stalls < self._stalls
                and 2 * len(parts.streams) <= parts._length
            ):
                raise self._first.needs_splitting(column)

    @property
    def _stalls(self) -> int:
        return sum(order.stalls for order in self._orders.values())

    def _survey(self) -> dict[str, dict[int, Spacing]]:
        """The first reading: the runs of each stream."""
        surveys: dict[str, tuple[Records, RateSurvey]] = defaultdict(
            lambda: (Records(), RateSurvey())
        )
        usable, months, self._length = False, Counter[float](), 0
        for stream, rows in self._read():
            records, survey = surveys[stream]
            self._length += len(rows.time)
            usable = usable or self._first.signal.any_usable(rows.values)
            if np.isfinite(rows.dt[0]):
                self._intervals[rows.dt[0]] = None
            elif np.isfinite(rows.time[0]):
                months.update(
                    dict(zip(*np.unique(rows.time // _MONTH, return_counts=True), strict=True))
                )
                survey.add(rows.time, records.follow(rows.record)[0])
        if not self._first.invalid and not self._joined.records and (wrong := _unset(months)):
            self._joined.disbelieve(wrong)
            return self._survey()
        for sheet in self._joined.sheets:
            with sheet.table.file.blamed():
                sheet.signal.check()
        file = self._first.table.file
        if not usable:
            cause = f"{file}: no row has a whole sample of {self._first.signal.description}"
            raise InputError("; ".join([cause, *self._log.warnings]))
        if sum(order.returns for order in self._orders.values()) > max(1, self._length / 10):
            raise InputError(
                f"{file} and the other files cover the same times with different values; "
                "read each sensor's files separately, or join them as given with --time none"
            )
        paces = {stream: survey.finish() for stream, (_, survey) in surveys.items()}
        found = (pace.dt for runs in paces.values() for pace in runs.values())
        self._intervals |= dict.fromkeys(filter(np.isfinite, found))
        return paces

    def _place(self, timelines: dict[str, Timeline]) -> Iterator[tuple[str, Signal, Stretch]]:
        """The second reading. A logger may have added rows, and even streams, since the first."""
        done = 0
        for stream, rows in self._read():
            timeline = timelines.setdefault(stream, Timeline({0: Spacing()}, self._options.rate))
            for stretch in timeline.place(rows):
                done += len(stretch.values)
                self.progress = min(1.0, done / self._length)
                yield stream, self._joined.sheets[rows.file[0]].signal, stretch
        for stream, timeline in timelines.items():
            what = "times that the clock went back and a new run began (see --timezone)"
            self._log.warn(what, stream, timeline.setbacks)

    def _read(self) -> Iterator[tuple[str, SheetRows]]:
        """Each stream's new rows, a block at a time."""
        self._log, self._orders = Log(), defaultdict(RepeatFilter)
        most = self._options.limits.streams
        for block in self._joined.rows(self._log):
            for stream, rows in self._split(block):
                order = self._orders[stream]
                if len(self._orders) > most:
                    raise InputError(f"--by makes more than the limit of {most:,} streams")
                new = rows if np.isfinite(rows.dt[0]) else order.admit(rows)
                if len(new.time):
                    yield stream, new
        for stream, order in self._orders.items():
            if order.conflicts:
                when = datetime.fromtimestamp(0, UTC) + timedelta(
                    seconds=max(order.first_conflict, -6e10)
                )
                what = "conflicts between rows of the same time, of which one was kept"
                self._log.warn(what, stream, order.conflicts, f"{when:%Y-%m-%d %H:%M:%S} UTC")

    def _split(self, rows: SheetRows) -> Iterator[tuple[str, SheetRows]]:
        if rows.stream.dtype != object:
            yield self._joined.sheets[rows.file[0]].stream or self._name, rows
            return
        groups = pd.Series(rows.time).groupby(rows.stream, sort=False).indices
        for label, chosen in groups.items():
            is_ending = not label or self._first.table.sensor_column is not None
            yield f"{self._name * is_ending}{label}", rows.take(np.asarray(chosen))


def _unset(months: Counter[float]) -> list[tuple[float, float]]:
    """Short spans of time that lie over a decade from the rest, given the rows in each month."""
    seen = np.array(sorted(months))
    spans = np.split(seen, np.flatnonzero(np.diff(seen) > 120) + 1)
    if len(spans) == 1:
        return []

    def trust(span: Floats) -> tuple[bool, int]:
        at_start = any(abs(span[0] - 12 * (year - 1970)) <= 1 for year in _UNSET_YEARS)
        return not at_start, sum(months[month] for month in span)

    true = max(spans, key=trust)
    wrong = [span for span in spans if span is not true and np.ptp(span) < 12]
    return [(span[0] * _MONTH, (span[-1] + 1) * _MONTH) for span in wrong]


def _describe_rate(dt: float) -> str:
    return f"{1 / dt:.6g} Hz" if dt <= 1 else f"a sample every {dt:.6g} s"
