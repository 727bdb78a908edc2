"""Several files as one sequence of rows, in time order."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, count

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.errors import InputError
from qstream.core.settings import SECOND_SENSOR
from qstream.decode.mapping.header import Log
from qstream.decode.mapping.signals import Voltage
from qstream.decode.mapping.stamps import choose_order, likely_orders
from qstream.decode.options import Options
from qstream.decode.roles.role import Role
from qstream.decode.roles.voltage import bus_name
from qstream.recordings.archive import File
from qstream.recordings.readers import is_record, open_tables
from qstream.recordings.sheet import Sheet, SheetRows
from qstream.recordings.table import Block, Record, Table


class Joined:
    """Files with no clock follow each other as they were given."""

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self.sheets: list[Sheet] = []
        self.passed_over: list[str] = []
        """A line on each file that is not read."""
        self._buses: dict[Table, list[Sheet]] = {}
        log, records = Log(), list(filter(is_record, files))
        if len(records) > 1:  # Each is a stream of its own, so one that is bad stops no other.
            others = (file for file in files if not is_record(file))
            self.passed_over = [f"not read: {file} is no COMTRADE record" for file in others]
            for file in records:
                try:
                    self._open([file], options, log)
                except InputError as error:
                    self.passed_over.append(f"not read: {error}")
            if not self.sheets:
                raise InputError(self.passed_over[-1].removeprefix("not read: "))
        else:
            self._open(files, options, log)
        if not self.sheets:
            raise InputError("; ".join([f"{files[0]}: it has a header but no rows", *log.warnings]))
        if options.dates is None:
            self._choose_date_order()
        self.sheets = [part for sheet in self.sheets for part in sheet.in_order()]
        self.records: dict[str, Record] = {}
        """The first of the disturbance records in each stream."""
        self._starts: dict[Sheet, float] = {}
        if all(sheet.table.record for sheet in self.sheets):
            self._separate_records()
        elif len(self.sheets) > 1:
            self._starts = self._find_starts()
            self.sheets.sort(key=self._start)

    def _open(self, files: Sequence[File], options: Options, log: Log) -> None:
        for table in open_tables(files, options):
            with table.file.blamed():
                if head := table.head(log):
                    self.sheets.append(sheet := Sheet(table, head, options))
                    if table.record and isinstance(sheet.signal, Voltage):
                        self._add_buses(sheet, head, sheet.signal.other_buses, options)
                    options = options.replace(kind=self.sheets[0].kind)
                else:
                    self.passed_over.append(f"{table.file} has no rows")

    def _add_buses(
        self, first: Sheet, head: Block, others: Sequence[list[Role]], options: Options
    ) -> None:
        self._buses[first.table] = [first]
        for roles in others:
            columns = tuple(f"{role.name}={role.column + 1}" for role in roles)
            self.sheets.append(Sheet(first.table, head, options.replace(columns=columns)))
            self._buses[first.table].append(self.sheets[-1])

    def rows(self, log: Log) -> Iterator[SheetRows]:
        # A record is read again for each further bus, and its damage is told once.
        again = {sheet for _, *others in self._buses.values() for sheet in others}
        files = [
            s.rows(number, Log() if s in again else log) for number, s in enumerate(self.sheets)
        ]
        if self.sheets[0].clock is None or self.records:
            return chain(*files)
        return _merge(deque(zip(map(self._start, self.sheets), files, strict=True)))

    def disbelieve(self, spans: list[tuple[float, float]]) -> None:
        """Take rows in these spans of time as having no valid time."""
        for sheet in self.sheets:
            sheet.invalid = spans
        self._starts = self._find_starts()
        self.sheets.sort(key=self._start)

    def _separate_records(self) -> None:
        """A record continues a stream only if it starts where that recorder's last one stopped."""
        records = {sheet: sheet.table.record for sheet in self.sheets if sheet.table.record}
        self.sheets.sort(key=lambda sheet: records[sheet].start)
        latest: dict[tuple[str, str], Sheet] = {}
        for sheet in self.sheets:
            record = records[sheet]
            recorder = record.station, sheet.signal.description
            before = latest.get(recorder)
            if before and abs(record.start - records[before].stop) < record.dt:
                sheet.stream = before.stream
            else:
                stem, buses = sheet.table.file.name.stem, self._buses.get(sheet.table, [sheet])
                names: Iterator[str] = chain([stem], (f"{stem}-{number}" for number in count(2)))
                if place := buses.index(sheet):
                    names = (f"{buses[0].stream}{SECOND_SENSOR}{n}" for n in count(place + 1))
                if len(buses) > 1:
                    record = record._replace(
                        channels=bus_name(sheet.table.columns, sheet.signal.roles)
                    )
                sheet.stream = next(name for name in names if name not in self.records)
                self.records[sheet.stream] = record
            latest[recorder] = sheet

    def _start(self, sheet: Sheet) -> float:
        return self._starts.get(sheet, np.inf)

    def _choose_date_order(self) -> None:
        dates = set().union(*(sheet.timing.first_dates for sheet in self.sheets))
        if len(likely_orders(dates)) > 1:
            dates = dates.union(*(sheet.all_dates() for sheet in self.sheets))
        with self.sheets[0].table.file.blamed():
            order = choose_order(dates, any(sheet.timing.several_a_day for sheet in self.sheets))
        for sheet in self.sheets:
            sheet.timing.date_order = order

    def _find_starts(self) -> dict[Sheet, float]:
        starts, forms = {}, {}
        for sheet in self.sheets:
            if rows := next(sheet.rows(0, Log()), None):
                starts[sheet] = float(np.nan_to_num(rows.time[0]))
                fields = tuple(sheet.signal.fields(rows.values))
                forms[fields, rows.values.shape[1:], sheet.clock is None, sheet.states_rate] = sheet
        if len(forms) > 1:
            files = " and ".join(str(sheet.table.file) for sheet in forms.values())
            raise InputError(f"{files} differ in their columns or clocks; read them separately")
        return starts


class _Cursor:
    """A file's rows that are read but not yet merged."""

    def __init__(self, blocks: Iterator[SheetRows]) -> None:
        self._blocks = blocks
        self.keys: Floats = np.array([-np.inf])
        self.refill()

    def refill(self) -> None:
        self.rows = next(self._blocks, None)
        if self.rows is not None:
            # A file keeps its own order, even where its clock steps back.
            self.keys = np.maximum.accumulate(np.maximum(self.rows.time, self.keys[-1]))

    def take(self, horizon: float) -> tuple[SheetRows, Floats]:
        assert self.rows is not None
        size = int(np.searchsorted(self.keys, horizon, "right"))
        taken = self.rows.take(slice(size)), self.keys[:size]
        if size == len(self.keys):
            self.refill()
        else:
            self.rows, self.keys = self.rows.take(slice(size, None)), self.keys[size:]
        return taken


def _merge(waiting: deque[tuple[float, Iterator[SheetRows]]]) -> Iterator[SheetRows]:
    """Files come in the order of their first times. Only those that overlap are open together."""
    cursors: list[_Cursor] = []
    while (cursors := [cursor for cursor in cursors if cursor.rows is not None]) or waiting:
        horizon = min((cursor.keys[-1] for cursor in cursors), default=np.inf)
        if waiting and waiting[0][0] <= horizon:
            cursors.append(_Cursor(waiting.popleft()[1]))
            continue
        parts, keys = zip(*(cursor.take(horizon) for cursor in cursors), strict=True)
        order = np.argsort(np.concatenate(keys), kind="stable")
        yield parts[0] if len(parts) == 1 else SheetRows.join(parts).take(order)
