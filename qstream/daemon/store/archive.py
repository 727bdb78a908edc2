"""The archive's file: format 1.

    journal   the newest rows of all streams, as they were written
    blocks    each series' rows of ten minutes, packed from the journal about once an hour
    minutes   the same block in rows of one minute, until the archive needs the room
    series    the stage, stream, schema and last results of each
    schemas   each `Schema.text`
    spans     each `AlarmSpan`
    events    the tasks' own
    clock     the count of writes, and the time of the last
    dropped   where the rows end that were last dropped for want of room

Rows are the bytes of `rows.HEAD` and `rows.CELL`. What is oldest goes by the order of writing and
never by a time, so that no clock can erase anything.
"""

import functools
import itertools
import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from qstream.alarms.state import REMOVED, UNKNOWN, AlarmName, Level
from qstream.archive.events import TaskEvent
from qstream.archive.recorder import Entry
from qstream.archive.rows import MINUTE, NO_VALUE, TEN_MINUTES, SummaryRows
from qstream.archive.schema import Schema
from qstream.archive.spans import AlarmSpan
from qstream.archive.traces import Newest
from qstream.daemon.store.database import Database, Format, Row, ScratchDatabase
from qstream.daemon.store.folder import Folder
from qstream.engine.snapshot import Key
from qstream.formats.columns import iso_times
from qstream.monitoring.status import CheckpointCounts

log = logging.getLogger(__name__)

FORMAT = Format("archive", 1)
_ROWS = "start, stop, heads, cells"
_TABLES = {
    "journal": f"id INTEGER PRIMARY KEY, schema, {_ROWS}",
    "blocks": f"id INTEGER PRIMARY KEY, series, {_ROWS}, UNIQUE (series, stop, start, id)",
    "minutes": "id INTEGER PRIMARY KEY, heads, cells",
    "series": "id INTEGER PRIMARY KEY, stage, stream, schema, t, dt, written, newest",
    "schemas": "id INTEGER PRIMARY KEY, text",
    "spans": "serial, stage, stream, alarm, state, since, start, stop, level, value, reason, "
    "ending, peak, peak_unit, PRIMARY KEY (stage, stream, start, alarm, state)",
    "events": "serial, stage, stream, t, fields, UNIQUE (stage, stream, t, fields)",
    "clock": "id INTEGER PRIMARY KEY, serial, written",
    "dropped": "id INTEGER PRIMARY KEY, until",
}
_IDS_PER_WRITE = 2**24
_JOURNAL_WRITES, _JOURNAL_BYTES = 240, 2**25
_BLOCK_ROWS = 1024
_SHARE_IN_MINUTES = 0.1
"""Of a full archive's history. That takes about half of its size."""
_SHARE_AT_ONCE = 0.01

Parts = list[tuple[Schema, SummaryRows]]
"""A stream's rows under each schema that it has had."""


class Archive:
    """One thread at a time uses it. Failures are raised as `OSError`."""

    def __init__(self, file: Database | ScratchDatabase) -> None:
        self.file = file
        self._schemas: dict[int, Schema] = {}
        self._ids = itertools.count()
        file.open()

    @classmethod
    def at(cls, folder: Folder, name: str, counts: CheckpointCounts) -> Self:
        return cls(Database(folder, name, _TABLES, counts, form=FORMAT))

    @classmethod
    def scratch(cls) -> Self:
        return cls(ScratchDatabase(_TABLES))

    @staticmethod
    def find(folder: Path) -> list[Path]:
        """A daemon's file, or those of a cluster's workers."""
        return sorted(folder.glob("archive*.sqlite"))

    def write(self, entry: Entry, most_bytes: float = math.inf) -> None:
        """Add an entry, wholly or not at all, and keep within the size."""
        try:
            self.file.prepare()
            # What is dropped goes a write at a time, so a backlog must not be a single one.
            for part in entry.parts(most_bytes / 16):
                self._write(part, most_bytes)
            self.file.commit()
        except BaseException:
            self.file.rollback()
            raise

    def _write(self, entry: Entry, most_bytes: float) -> None:
        file = self.file
        serial = 1 + sum(each for (each,) in file.execute("SELECT serial FROM clock"))
        self._ids = itertools.count(serial * _IDS_PER_WRITE)
        self._add(entry, serial)
        totals = "count(DISTINCT id / ?), total(length(heads) + length(cells))"
        ((writes, size),) = file.execute(f"SELECT {totals} FROM journal", _IDS_PER_WRITE)
        is_full = self._size("freelist_count") > most_bytes
        if is_full or writes >= _JOURNAL_WRITES or size > min(_JOURNAL_BYTES, most_bytes / 16):
            self._pack()
            self._make_room(serial, most_bytes)

    def _add(self, entry: Entry, serial: int) -> None:
        file, now = self.file, time.time()
        series = [
            (number, *key, last.schema.number, last.t, last.dt, now, _floats(last.values))
            for number, (key, last) in entry.series.items()
        ]
        file.replace("clock", [(0, serial, now)])
        file.replace("series", series)
        for schema, parts in entry.rows.items():
            file.execute("INSERT OR IGNORE INTO schemas VALUES (?, ?)", schema.number, schema.text)
            file.replace("journal", [self._block(schema.number, SummaryRows.joined(parts))])
        file.replace("spans", [(serial, *_span_row(span)) for span in entry.spans])
        events = [(serial, *key, t, json.dumps(fields)) for key, t, fields in entry.events]
        file.replace("events", events)

    def _block(self, owner: int, rows: SummaryRows) -> Row:
        extent = float(rows.heads["t"].min()), float(rows.heads["until"].max())
        return next(self._ids), owner, *extent, *rows.to_bytes()

    def _pack(self) -> None:
        file, blocks, minutes = self.file, [], []
        self._read_schemas(file.execute("SELECT * FROM schemas"))
        journal = file.execute("SELECT schema, heads, cells FROM journal ORDER BY id")
        for series, (schema, rows) in self._by_series(journal).items():
            rows = rows.merged(MINUTE, schema.origins)
            for first in range(0, len(rows), _BLOCK_ROWS):
                fine = rows[first : first + _BLOCK_ROWS]
                coarse = fine.merged(TEN_MINUTES, schema.origins)
                blocks.append(self._block(series, coarse))
                minutes += [(blocks[-1][0], *fine.to_bytes())] * (len(coarse) < len(fine))
        file.execute("DELETE FROM journal")
        file.replace("blocks", blocks)
        file.replace("minutes", minutes)

    def _size(self, *less: str) -> int:
        page, pages, *free = (
            self.file.execute(f"PRAGMA {name}")[0][0] for name in ("page_size", "page_count", *less)
        )
        return int(page * (pages - sum(free)))

    def _make_room(self, serial: int, most_bytes: float) -> None:
        file, room = self.file, most_bytes - min(_JOURNAL_BYTES, most_bytes / 16)
        while self._size("freelist_count") > room:
            oldest = min(map(self._oldest, ("blocks", "spans", "events")))
            minutes, history = self._oldest("minutes"), serial - oldest
            if history < 0:
                break
            step = 1 + int(_SHARE_AT_ONCE * history)
            if minutes < oldest + step or serial - minutes > _SHARE_IN_MINUTES * history:
                until = self._delete("minutes", minutes + step)
                log.info(
                    "the archive is full, so its rows up to %s now span ten minutes", _iso(until)
                )
                continue
            until = self._delete("blocks", oldest + step)
            for table in ("spans", "events"):
                file.execute(f"DELETE FROM {table} WHERE serial < ?", oldest + step)
            file.execute("DELETE FROM series WHERE id NOT IN (SELECT series FROM blocks)")
            file.replace("dropped", [(0, until)] * math.isfinite(until))
            log.warning("the archive is full, so what it held up to %s is dropped", _iso(until))
        if self._size() > most_bytes:
            for _ in range(file.execute("PRAGMA freelist_count")[0][0]):
                file.execute("PRAGMA incremental_vacuum(1)")  # Python runs only its first step.

    def _oldest(self, table: str) -> float:
        """The write that a table's first row came of."""
        serial = "serial" if table in ("spans", "events") else f"id / {_IDS_PER_WRITE}"
        found = self.file.execute(f"SELECT {serial} FROM {table} ORDER BY rowid LIMIT 1")
        return found[0][0] if found else math.inf

    def _delete(self, table: str, serial: float) -> float:
        """Delete the blocks from before a write. Gives the time at which the last one ends."""
        last = "SELECT stop FROM blocks WHERE id < ? ORDER BY id DESC LIMIT 1"
        found = self.file.execute(last, serial * _IDS_PER_WRITE)
        self.file.execute(f"DELETE FROM {table} WHERE id < ?", serial * _IDS_PER_WRITE)
        return found[0][0] if found else math.nan

    def dropped_until(self) -> float:
        return max((t for (t,) in self.file.read("SELECT until FROM dropped")), default=-math.inf)

    def salvaged(self) -> "Archive":
        """A copy of all that can be read of a damaged file, in rows of ten minutes."""
        assert isinstance(self.file, Database)
        copy = self.scratch()
        for table in _TABLES.keys() - {"minutes"}:
            copy.file.replace(table, self.file.rows(table))
        return copy

    def _read_schemas(self, rows: list[Row]) -> None:
        self._schemas |= {n: Schema.from_text(text) for n, text in rows if n not in self._schemas}

    def _by_series(self, journal: list[Row]) -> dict[int, tuple[Schema, SummaryRows]]:
        found: dict[int, tuple[Schema, SummaryRows]] = {}
        for number in {row[0] for row in journal} & self._schemas.keys():
            schema, own = self._schemas[number], [row[1:] for row in journal if row[0] == number]
            rows = SummaryRows.from_bytes(own, len(schema.values))
            found |= {series: (schema, its) for series, its in rows.by_series()}
        return found

    def _series(self, key: Key | None = None) -> dict[Key, dict[int, Schema]]:
        self._read_schemas(self.file.read("SELECT * FROM schemas"))
        found = defaultdict[Key, dict[int, Schema]](dict)
        query = (
            "SELECT id, stage, stream, schema FROM series"
            + " WHERE stage = ? AND stream = ?" * bool(key)
        )
        for number, stage, stream, schema in self.file.read(query, *key or ()):
            if schema in self._schemas:
                found[Key(stage, stream)][number] = self._schemas[schema]
        return found

    def rows(
        self, start: float, stop: float, *, fine: bool, key: Key | None = None
    ) -> Iterator[tuple[Key, Parts]]:
        """Each stream's rows that reach into a period, in no order.

        They are of ten minutes, unless `fine` or near an end of the period, where there are finer.
        """
        heads, cells = (
            f"coalesce((SELECT {name} FROM minutes WHERE (?4 OR start < ?2 OR stop > ?3)"
            f" AND id = blocks.id), {name})"
            for name in ("heads", "cells")
        )
        query = (
            f"SELECT {heads}, {cells} FROM blocks WHERE series = ?1 AND stop >= ?2 AND start < ?3"
        )
        streams = self._series(key)
        recent = "SELECT schema, heads, cells FROM journal WHERE stop >= ? AND start < ?"
        journal = self._by_series(self.file.read(recent, start, stop))
        for stream, series in streams.items():
            parts = []
            for number, schema in series.items():
                blocks = self.file.read(query, number, start, stop, fine)
                blocks += [journal[number][1].to_bytes()] if number in journal else []
                rows = SummaryRows.from_bytes(blocks, len(schema.values))
                is_within = (rows.heads["until"] >= start) & (rows.heads["t"] < stop)
                parts.append((schema, rows if is_within.all() else rows[is_within]))
            if any(rows for _, rows in parts) or any(self._began(each, stop) for each in series):
                yield stream, parts

    def _began(self, series: int, before: float) -> bool:
        query = "SELECT 1 FROM blocks WHERE series = ? AND start < ? LIMIT 1"
        return bool(self.file.read(query, series, before))

    def newest(self) -> dict[Key, Newest]:
        """Each stream's last results."""
        self._read_schemas(self.file.read("SELECT * FROM schemas"))
        query = "SELECT stage, stream, schema, newest, t, dt FROM series ORDER BY written"
        return {
            Key(stage, stream): Newest(self._schemas[n], np.frombuffer(last, "<f8").tolist(), t, dt)
            for stage, stream, n, last, t, dt in self.file.read(query)
            if n in self._schemas
        }

    def extent(self) -> tuple[float, float]:
        """From the first sample to the last; and on, if the daemon ran for long without any."""
        both = "SELECT start, stop FROM journal UNION ALL SELECT start, stop FROM blocks"
        silent = "(SELECT written FROM clock) - (SELECT max(written) FROM series)"
        query = f"SELECT min(start), max(stop), {silent} FROM ({both})"
        for start, stop, silence in self.file.read(query):
            if start is not None:
                return start, stop + (silence if (silence or 0) > TEN_MINUTES else 0)
        return math.inf, -math.inf

    def spans(self, start: float, stop: float) -> list[AlarmSpan]:
        """Those that reach into a period, and the last before its end of each alarm then set."""
        last = "SELECT max(rowid) FROM spans WHERE start < ?2 GROUP BY stage, stream, alarm"
        chosen = f"(stop >= ?1 AND start < ?2 AND state != {UNKNOWN}) OR rowid IN ({last})"
        query = f"SELECT * FROM spans WHERE ({chosen}) AND reason != ?3"
        return _spans(self.file.read(query, start, stop, REMOVED))

    def last_spans(self, key: Key, most: int) -> list[AlarmSpan]:
        query = "SELECT * FROM spans WHERE stage = ? AND stream = ? ORDER BY start DESC LIMIT ?"
        return _spans(self.file.read(query, *key, most)[::-1])

    def events(
        self, key: Key, start: float = -math.inf, stop: float = math.inf, most: int = -1
    ) -> list[TaskEvent]:
        """The last in a period, oldest first."""
        query = "SELECT t, fields FROM events WHERE stage = ? AND stream = ? AND t >= ? AND t < ?"
        found = self.file.read(f"{query} ORDER BY t DESC LIMIT ?", *key, start, stop, most)
        return [TaskEvent(key, t, json.loads(fields)) for t, fields in reversed(found)]


def under(schema: Schema, parts: Parts) -> SummaryRows:
    """Rows of any schemas as one's. A value that a schema lacks is absent from its rows."""
    alike = []
    for own, rows in parts:
        if own.number != schema.number:
            places = {value[:2]: k for k, value in enumerate(own.values)}
            cells = np.column_stack([rows.cells, np.full(len(rows), NO_VALUE)])
            chosen = [places.get(value[:2], -1) for value in schema.values]
            rows = SummaryRows(rows.heads, cells.take(chosen, axis=1))
        alike.append(rows)
    empty = SummaryRows.zeros(0, len(schema.values))
    return alike[0] if len(alike) == 1 else SummaryRows.joined([empty, *alike])


def _iso(t: float) -> str:
    return str(iso_times(np.array([t]))[0]) if math.isfinite(t) else "its first rows"


def _floats(values: list[float]) -> bytes:
    return np.array(values, "<f8").tobytes()


def _span_row(span: AlarmSpan) -> Row:
    times = span.since, span.start, span.stop
    rest = span.value, span.reason, span.ending, span.peak, span.peak_unit
    return *span.name, span.state, *times, _level_text(span.level), *rest


@functools.lru_cache(1024)
def _level_text(level: Level) -> str:
    return json.dumps(level)


def _spans(rows: list[Row]) -> list[AlarmSpan]:
    levels = {text: Level._make(json.loads(text)) for text in {row[8] for row in rows}}
    found = []
    for row in rows:
        known: list[Any] = [math.nan if value is None else value for value in row]
        _, stage, stream, alarm, state, since, start, stop, level, *rest = known
        name = AlarmName(stage, stream, alarm)
        found.append(AlarmSpan(name, state, since, start, stop, levels[level], *rest))
    return found
