"""One table, understood: its rows as samples, each with a time, a record number and a stream."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qstream.core.arrays import Array, Floats, Integers
from qstream.core.errors import InputError
from qstream.decode.mapping.cells import as_floats, as_text, keep
from qstream.decode.mapping.clocks import Clock
from qstream.decode.mapping.header import Cells, Log
from qstream.decode.mapping.mapper import Mapper, MixedStreamsError, Timing
from qstream.decode.mapping.signals import numeric_columns
from qstream.decode.mapping.stamps import dates_in
from qstream.decode.options import NONE, Options
from qstream.decode.roles import names
from qstream.recordings.delimited import DelimitedFile
from qstream.recordings.table import MOST_HELD, Block, Table


class SheetRows(NamedTuple):
    """Arrays with an entry a row. NaN stands for what the table does not tell."""

    values: Array
    time: Floats
    fold: Floats
    """Add this to the time if the clock is on its second round of the hour."""
    dt: Floats
    record: Floats
    stream: Array
    file: Integers

    def take(self, chosen: slice | Array) -> "SheetRows":
        return SheetRows._make(column[chosen] for column in self)

    @staticmethod
    def join(parts: Sequence["SheetRows"]) -> "SheetRows":
        return SheetRows(*map(np.concatenate, zip(*parts, strict=True)))


class Sheet:
    def __init__(self, table: Table, head: Block, options: Options) -> None:
        self.table, header, cells = table, table.header, head.cells
        self.states_rate = bool(np.isfinite(head.dt))
        clocked = options.replace(time=(NONE,)) if self.states_rate else options
        self.timing = Timing(header, cells, clocked)
        self.mapper = mapper = Mapper(header, cells, options, self.timing)
        self.clock, self.kind, self.signal = self.timing.clock, mapper.kind, mapper.signal
        self._by = table.sensor_column if mapper.by is None else mapper.by
        self._wanted = sorted({*mapper.wanted, *([] if self._by is None else [self._by])})
        self.invalid: list[tuple[float, float]] = []
        """Spans of time that the clock shows only when it is wrong."""
        self.stream: str | None = None
        self.was_sorted = False
        if options.by is None and self._by is None and (at := mapper.mixed_by(cells)) is not None:
            raise self.needs_splitting(at)

        others = [at for at in mapper.unused if at != self._by]
        numeric = numeric_columns({at: cells[at][:100] for at in others})
        numbered = names.named(header.columns, ".*id|height|level|node|channel")
        words = [at for at in others if at not in numeric and not dates_in(cells[at][:1])]
        telling = dict.fromkeys(mapper.stations + numbered + words)
        self.labels = [at for at in telling if at in others]
        """Columns that might tell several streams apart."""

    @property
    def remarks(self) -> list[str]:
        """What was assumed."""
        return [*self.mapper.remarks, *self.table.remarks]

    def needs_splitting(self, column: int) -> InputError:
        return InputError(f"{self.table.file}: {MixedStreamsError(self.table.header, column)}")

    def in_order(self) -> list["Sheet"]:
        """A table of many files as few sheets, in each of which they follow each other in time."""
        table = self.table
        if not isinstance(table, DelimitedFile) or not table.pieces or self.clock is None:
            return [self]
        rows = [row for piece in table.pieces for row in piece.edges]
        cells = {
            at: pa.array([row[at] if at < len(row) else "" for row in rows])
            for at in self.clock.columns
        }
        starts, ends = self.clock.read(cells, self.timing.date_order).reshape(-1, 2).T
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
            blocks = self.table.read(self.timing.stamps, Log()) if self.timing.stamps else ()
            return set().union(*(dates_in(c) for block in blocks for c in block.cells.values()))

    def rows(self, number: int, log: Log) -> Iterator[SheetRows]:
        """The rows in blocks, marked as those of file `number`. None is empty."""
        with self.table.file.blamed():
            blocks = self._read(number, log)
            first = next(blocks, None)
            if first is not None and _is_unsorted(first.time):
                self.was_sorted = True
                yield _sorted(first, blocks)
            elif first is not None:
                yield first
                yield from blocks

    def _read(self, number: int, log: Log) -> Iterator[SheetRows]:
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
            if self.mapper.counter is not None:
                record = as_floats(cells[self.mapper.counter])
            if self._by is not None:
                stream = as_text(cells[self._by]).to_numpy(zero_copy_only=False)
            values, file = self.signal.read(cells, log, self.table.place), np.full(count, number)
            yield SheetRows(values, time, fold, np.full(count, dt), record, stream, file)

    def _stamped(
        self, clock: Clock, cells: dict[int, Cells], log: Log
    ) -> tuple[dict[int, Cells], Floats, Floats]:
        """The rows that have a time, with their times and folds."""
        time, fold = self.timing.read(cells)
        known = np.isfinite(time)
        for start, stop in self.invalid:
            known &= (time < start) | (time >= stop)
        if known.all():
            return cells, time, fold
        example = as_text(cells[clock.columns[0]])[int(known.argmin())].as_py()
        what = "rows with no valid time, skipped"
        log.drop("unreadable", what, self.table.place, int((~known).sum()), example)
        return {at: keep(column, known) for at, column in cells.items()}, time[known], fold[known]


def _is_unsorted(time: Floats) -> bool:
    """Newest first, or shuffled. A clock that is set back now and then is neither."""
    steps = np.diff(time)
    back, on = np.sum(steps < 0), np.sum(steps > 0)
    return bool(back > 0 == on or back > 5 + on / 2)


def _sorted(first: SheetRows, rest: Iterator[SheetRows]) -> SheetRows:
    parts = [first]
    for rows in rest:
        parts.append(rows)
        if sum(len(part.time) for part in parts) > MOST_HELD:
            raise InputError(f"over {MOST_HELD:,} rows are out of time order; sort them first")
    rows = SheetRows.join(parts).take(slice(None, None, -1))
    if rows.fold.any() and not _is_unsorted(rows.time):
        return rows  # Only their order tells the two rounds of an hour apart.
    return rows.take(np.argsort(rows.time, kind="stable"))
