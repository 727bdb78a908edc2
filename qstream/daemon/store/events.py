"""Alarm events, in a file of their own so that they never wait for checkpoints."""

import math
import threading
from collections.abc import Iterable

from qstream.alarms.state import UNKNOWN
from qstream.daemon.store.database import Database, Row
from qstream.daemon.store.folder import Folder
from qstream.engine.snapshot import AlarmEvent, Key
from qstream.monitoring.status import CheckpointCounts

HISTORY = 100_000
"""The events that are kept, besides each alarm's newest."""
_MOST_UNWRITTEN = 10_000
"""Those of the history that are tried again after a failure."""
_COLUMNS = "stage, stream, alarm, number, t, state, value, reason"
_TABLES = {
    "history": _COLUMNS,
    # An alarm's newest known state counts even when it is unknown, for the sake of hysteresis.
    "newest": f"{_COLUMNS}, known, PRIMARY KEY (stage, stream, alarm, known)",
}


class EventStore:
    """One thread may `add` and read while another does `flush`."""

    def __init__(self, folder: Folder, counts: CheckpointCounts) -> None:
        self._file = Database(folder, "events.sqlite", _TABLES, counts)
        self._newest: dict[Key, dict[tuple[str, bool], AlarmEvent]] = {}
        self._unwritten: list[AlarmEvent] = []
        self._changed: set[Key] = set()
        self._last_added: set[Row] = set()
        self._lock = threading.Lock()

    def open(self) -> None:
        self._file.open()
        self._remember(self._events(self._file.rows("newest", _COLUMNS)))
        self._changed.clear()

    def _events(self, rows: list[Row]) -> list[AlarmEvent]:
        events = [AlarmEvent._make(math.nan if v is None else v for v in row) for row in rows]
        kinds = tuple(AlarmEvent.__annotations__.values())
        sound = [event for event in events if tuple(map(type, event)) == kinds]
        if len(sound) < len(events):
            self._file.report_damage("a row is malformed")
        return sound

    def _remember(self, events: Iterable[AlarmEvent]) -> None:
        for event in events:
            self._changed.add(key := Key(event.stage, event.group))
            self._newest.setdefault(key, {})[event.alarm, event.state != UNKNOWN] = event

    def add(self, events: list[AlarmEvent]) -> None:
        """Events that were just added, as by a caller that was then cancelled, count once."""
        before, self._last_added = self._last_added, {event[:5] for event in events}
        events = [event for event in events if event[:5] not in before]
        with self._lock:
            self._remember(events)
            self._unwritten += events
            del self._unwritten[:-HISTORY]

    def __contains__(self, key: object) -> bool:
        return key in self._newest

    def keys(self) -> list[Key]:
        return list(self._newest)

    def newest(self, key: Key) -> list[AlarmEvent]:
        """Each alarm's last event of a known state, and its last of an unknown one, in order."""
        return sorted(self._newest.get(key, {}).values())

    def history(
        self, most: int, stage: str | None = None, stream: str | None = None
    ) -> list[AlarmEvent]:
        """The last events that were written, newest first."""
        chosen = "stage = coalesce(?, stage) AND stream = coalesce(?, stream)"
        query = f"SELECT {_COLUMNS} FROM history WHERE {chosen} ORDER BY rowid DESC LIMIT ?"
        return self._events(self._file.read(query, stage, stream, most))

    def flush(self) -> None:
        """Write what was added, durably. After an `OSError`, the next call tries it again."""
        with self._lock:
            events, self._unwritten = self._unwritten, []
            keys, self._changed = self._changed if self._file.is_sound else {*self._newest}, set()
            newest = [(*e, e.state != UNKNOWN) for key in keys for e in self.newest(key)]
        try:
            self._file.prepare()
            self._file.replace("newest", newest)
            self._file.replace("history", events)
            if events:
                last = "SELECT max(rowid) FROM history"
                self._file.execute(f"DELETE FROM history WHERE rowid <= ({last}) - ?", HISTORY)
            self._file.commit()
        except OSError:
            self._file.rollback()
            with self._lock:
                self._unwritten[:0] = events[-_MOST_UNWRITTEN:]
                self._changed |= keys
            raise

    def forget(self, keys: Iterable[Key]) -> None:
        self._file.prepare()
        for key in keys:
            self._newest.pop(key, None)
            for table in _TABLES:
                self._file.execute(f"DELETE FROM {table} WHERE stage = ? AND stream = ?", *key)
        self._file.commit()

    def close(self) -> None:
        self._file.close()
