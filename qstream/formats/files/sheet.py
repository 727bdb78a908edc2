"""One table, understood: its rows as samples, each with a time, a record number and a stream."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qstream.arrays import Array, Floats, Integers
from qstream.errors import InputError
from qstream.formats.files.cells import as_floats, as_numbers, as_text
from qstream.formats.files.channels import Channels
from qstream.formats.files.clocks import DAY, Clock, find_clock, zone_in_title
from qstream.formats.files.delimited import Delimited
from qstream.formats.files.options import NONE, Kind, Options
from qstream.formats.files.signals import Fields, Signal, Voltage, numeric_columns
from qstream.formats.files.stamps import dates_in, localise
from qstream.formats.files.table import MOST_HELD, Block, Cells, Log, Table
from qstream.formats.files.wind import Wind
from qstream.formats.roles import names, voltage
from qstream.formats.roles.role import NotFoundError, given_roles
from qstream.formats.roles.wind import ROLES
from qstream.formats.zones import parse_zone

_SIGNALS: dict[Kind, type[Signal]] = {
    "wind": Wind,
    "voltage": Voltage,
    "array": Channels,
    "network": Channels,
    "columns": Fields,
}
_TASKS = {"voltage": "frequency", "array": "beamform, --task identify or --task frequency"}
_VOLTAGES = voltage.PHASES + voltage.LINES
_EXAMPLES = {
    "wind": "speed=A,direction=B or --columns u=A,v=B,w=C",
    "voltage": "A,B,C or --columns A",
}
_COUNTER = r"(?:record|rec|seq|sequence)(?:n|no|nr|nbr|num|number)?"
_STATION = (
    r"(?:stations?|stn|site|location|origin|sensor|device|mast|tower|model|turbine|wtg|meter|stream)"
    r"(?:id|name|code|no|nr|number)?"
)


class Rows(NamedTuple):
    """Arrays with an entry a row. NaN stands for what the table does not tell."""

    values: Array
    time: Floats
    fold: Floats
    """Add this to the time if the clock is on its second round of the hour."""
    dt: Floats
    record: Floats
    stream: Array
    file: Integers

    def take(self, chosen: slice | Array) -> "Rows":
        return Rows._make(column[chosen] for column in self)

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))


class Sheet:
    def __init__(self, table: Table, head: Block, options: Options) -> None:
        self.table = table
        columns, cells = table.columns, head.cells
        self.states_rate = bool(np.isfinite(head.dt))
        self.clock = None if self.states_rate else find_clock(columns, cells, options)
        if self.clock and self.clock.local and options.timezone is None:
            options = replace(options, timezone=zone_in_title(table.title))
        self._options, self._zone = options, parse_zone(options.timezone or "UTC")
        self._stamps = self.clock.stamps if self.clock else ()
        self.first_dates = {date for at in self._stamps for date in dates_in(cells[at])}
        self.date_order = options.dates or "ymd"
        times = self.clock.read(cells, "dmy") if self.clock else np.empty(0)
        self.several_a_day = len(np.unique(times % DAY)) > 1
        self._by = None if options.by in (None, NONE) else names.find(columns, options.by, "--by")
        self._counter = next(iter(names.named(columns, _COUNTER)), None)

        self.invalid: list[tuple[float, float]] = []
        """Spans of time that the clock shows only when it is wrong."""
        self.stream: str | None = None

        self.placing = dict.fromkeys(self.clock.columns if self.clock else (), "time")
        for at, use in ((self._counter, "record number"), (self._by, "stream")):
            self.placing |= {} if at is None else {at: use}
        free = {at: column for at, column in cells.items() if at not in self.placing}
        self.kind, self.signal = _find_signal(table, free, options)
        used = {*self.signal.helpers, *(role.column for role in self.signal.roles)}
        self._wanted = sorted({*self.placing, *used})

        others = [at for at in free if at not in used]
        numeric = numeric_columns({at: free[at][:100] for at in others})
        stations = [at for at in names.named(columns, _STATION) if at in others]
        for at in stations if options.by is None else ():
            if sum(rows > 1 for rows in Counter(as_text(cells[at]).to_pylist()).values()) > 1:
                raise self.needs_splitting(at)
        numbered = names.named(columns, ".*id|height|level|node|channel")
        words = [at for at in others if at not in numeric and not dates_in(cells[at][:1])]
        self.labels = list(dict.fromkeys(at for at in stations + numbered + words if at in others))
        """Columns that might tell several streams apart."""

    @property
    def remarks(self) -> list[str]:
        """What was assumed."""
        said = [self.signal.description]
        if not self.signal.by_compass:
            known = self.signal.orientation or self.signal.roles[0].name != "u"
            said.append(
                "the axes are the sensor's own, so a compass direction needs "
                + ("north_offset" if known else "axes and north_offset")
            )
        if self.clock is not None:
            said.append(self.clock.describe(self.table.columns, self._options))
        if any(not date[:4].isdigit() for date in self.first_dates):
            said.append(f"dates as {self.date_order}")
        return [*said, *self.table.remarks]

    def needs_splitting(self, column: int) -> InputError:
        name = names.spell(self.table.columns, [column])
        return InputError(
            f"{self.table.file}: its rows belong to several streams; split them with --by {name}"
        )

    def in_order(self) -> list["Sheet"]:
        """A table of many files as few sheets, in each of which they follow each other in time."""
        table = self.table
        if not isinstance(table, Delimited) or not table.pieces or self.clock is None:
            return [self]
        rows = [row for piece in table.pieces for row in piece.edges]
        cells = {
            at: pa.array([row[at] if at < len(row) else "" for row in rows])
            for at in self.clock.columns
        }
        starts, ends = self.clock.read(cells, self.date_order).reshape(-1, 2).T
        runs, end = [], np.nan
        for at in np.argsort(starts, kind="stable"):
            if not end <= starts[at] <= ends[at]:
                runs.append([table.pieces[at]])
            else:
                runs[-1].append(table.pieces[at])
            end = ends[at] if starts[at] <= ends[at] else np.nan
        sheets = [copy.copy(self) for _ in runs]
        for sheet, run in zip(sheets, runs, strict=True):
            sheet.table = table.of_pieces(run)
        return sheets

    def all_dates(self) -> set[str]:
        with self.table.file.blamed():
            blocks = self.table.read(self._stamps, Log()) if self._stamps else ()
            return set().union(*(dates_in(c) for block in blocks for c in block.cells.values()))

    def rows(self, number: int, log: Log) -> Iterator[Rows]:
        """The rows in blocks, marked as those of file `number`. None is empty."""
        with self.table.file.blamed():
            blocks = self._read(number, log)
            first = next(blocks, None)
            if first is not None and _is_unsorted(first.time):
                yield _sorted(first, blocks)
            elif first is not None:
                yield first
                yield from blocks

    def _read(self, number: int, log: Log) -> Iterator[Rows]:
        last = np.empty(0)
        for cells, t, dt in self.table.read(self._wanted, log):
            count = len(cells[self._wanted[0]])
            time, fold = t + dt * np.arange(count), np.zeros(count)
            if self.clock is not None:
                cells, time, fold = self._stamped(self.clock, cells, log)
                if (count := len(time)) == 0:
                    continue
                if self.clock.period:
                    time = np.unwrap(np.r_[last, time], period=self.clock.period)[-count:]
                    last = time[-1:]
            record, stream = np.full(count, np.nan), np.zeros(count, np.int8)
            if self._counter is not None:
                record = as_floats(cells[self._counter])
            if self._by is not None:
                stream = as_text(cells[self._by]).to_numpy(zero_copy_only=False)
            values, file = self.signal.read(cells, log, self.table.place), np.full(count, number)
            yield Rows(values, time, fold, np.full(count, dt), record, stream, file)

    def _stamped(
        self, clock: Clock, cells: dict[int, Cells], log: Log
    ) -> tuple[dict[int, Cells], Floats, Floats]:
        """The rows that have a time, with their times and folds."""
        time = clock.read(cells, self.date_order)
        time, fold = localise(time, self._zone if clock.local else UTC)
        known = np.isfinite(time)
        for start, stop in self.invalid:
            known &= (time < start) | (time >= stop)
        if known.all():
            return cells, time, fold
        example = as_text(cells[clock.columns[0]])[int(known.argmin())].as_py()
        what = "rows with no valid time, skipped"
        log.drop("unreadable", what, self.table.place, int((~known).sum()), example)
        return {at: _keep(column, known) for at, column in cells.items()}, time[known], fold[known]


def _find_signal(table: Table, head: dict[int, Cells], options: Options) -> tuple[Kind, Signal]:
    columns = table.columns
    kinds: list[Kind] = ["wind", "voltage"]
    if kind := options.kind or table.kind:
        kinds = [kind]
    elif options.reference or any(as_numbers(c[:1]).dtype.kind == "c" for c in head.values()):
        kinds = ["array"]
    elif given := given_roles(columns, options.columns, (*ROLES, *_VOLTAGES, "x", "d"), True):
        if all(
            r.name in _VOLTAGES if r.name else voltage.is_voltage(columns[r.column]) for r in given
        ):
            kinds = ["voltage"]
        elif given[0].name in ("x", "d"):
            kinds = ["array"]
    if options.units and kinds[0] not in ("wind", "voltage"):
        raise InputError("--units is for wind and voltage")
    for kind in kinds:
        with suppress(NotFoundError):
            return kind, _SIGNALS[kind](table, head, options)
    advice = f"Name the right ones, as in --columns {_EXAMPLES.get(kinds[0], 'A,B,C')}"
    holds = table.kind or ("voltage" if sum(map(voltage.is_voltage, columns)) >= 3 else None)
    if holds is not None and holds not in kinds and kinds != ["voltage"]:
        advice = f"It holds waveforms, which are for --task {_TASKS[holds]}"
    elif any("\\x" in column.name for column in columns):
        advice += "; and as its header is not in UTF-8, see --encoding"
    raise InputError(f"found no {' or '.join(kinds)} columns. {names.listing(columns)}. {advice}")


def _keep(cells: Cells, chosen: Array) -> Cells:
    return cells[chosen] if isinstance(cells, np.ndarray) else cells.filter(chosen)


def _is_unsorted(time: Floats) -> bool:
    """Newest first, or shuffled. A clock that is set back now and then is neither."""
    steps = np.diff(time)
    back, on = np.sum(steps < 0), np.sum(steps > 0)
    return bool(back > 0 == on or back > 5 + on / 2)


def _sorted(first: Rows, rest: Iterator[Rows]) -> Rows:
    parts = [first]
    for rows in rest:
        parts.append(rows)
        if sum(len(part.time) for part in parts) > MOST_HELD:
            raise InputError(f"over {MOST_HELD:,} rows are out of time order; sort them first")
    rows = Rows.join(parts).take(slice(None, None, -1))
    if rows.fold.any() and not _is_unsorted(rows.time):
        return rows  # Only their order tells the two rounds of an hour apart.
    return rows.take(np.argsort(rows.time, kind="stable"))
