"""One SQLite file in write-ahead mode, which is made again if it is removed or damaged."""

import logging
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from qstream.daemon.store.folder import Folder, damaged_name, inode, sync
from qstream.formats import checkpoint
from qstream.monitoring.status import CheckpointCounts

log = logging.getLogger(__name__)

Row: TypeAlias = tuple[Any, ...]

_APPLICATION_ID = int.from_bytes(b"qstr")
_BUSY_SECONDS = 1.0
_UNTOUCHED = "mode=ro&immutable=1"
_MOST_PARAMETERS = 999
"""SQLite's limit for one statement, before its version 3.32."""
_LONG_LOG_BYTES = 2**26
_SCRATCH_KIB = 2**16
_MOST_UNREADABLE_ROWS = 7000
_FAILURES = (sqlite3.DatabaseError, UnicodeDecodeError)  # A message may quote a damaged schema.
_NOT_DAMAGE = ("BUSY", "CANTOPEN", "FULL", "IOERR", "LOCKED", "PERM", "READONLY_", "TOOBIG")


class Format(NamedTuple):
    name: str
    version: int


CHECKPOINTS = Format("checkpoint", checkpoint.VERSION)


class Database:
    """Any thread may `read`, and never waits for a transaction. One thread at a time may write.

    `tables` gives each table's columns. One for `bulk` has large pages, and merges its log only
    when told to. Failures are raised as `OSError`.
    """

    def __init__(
        self,
        folder: Folder,
        name: str,
        tables: dict[str, str],
        counts: CheckpointCounts,
        *,
        bulk: bool = False,
        form: Format = CHECKPOINTS,
    ) -> None:
        self.path, self._format = folder.path / name, form
        self._folder, self._tables, self._counts = folder, tables, counts
        self._page_bytes, self._log_pages = (2**14, 0) if bulk else (2**12, 1000)
        self._log = _beside(self.path, "-wal")
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        self._reading = threading.Lock()
        self._inodes: tuple[int | None, int | None] = (None, None)
        self._damage: str | None = None
        # This way of opening touches nothing. It ignores the log, so only `open` can tell damage.
        with suppress(*_FAILURES), closing(self._connect(_UNTOUCHED)) as file:
            self._check_format(file)

    def open(self) -> None:
        """Begin to read. This changes no content, and needs no room on the disk."""
        if not self.path.exists():
            return
        with self._guarded(tolerate_damage=True):
            logged = self._log.exists()
            try:
                self._open_reader("mode=ro" if logged else _UNTOUCHED)
            except sqlite3.OperationalError as error:
                if not logged or error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    raise
                self._open_reader(_UNTOUCHED)  # The disk can't take the log's index.
                if self._log.stat().st_size:
                    log.error("%s is read without its latest changes: %s", self.path, error)

    def read(self, query: str, *parameters: object) -> list[Row]:
        """The rows of a query. Damage gives none, and is repaired by the next `prepare`."""
        with self._reading, self._guarded(tolerate_damage=True):
            if self._reader:
                return self._reader.execute(query, parameters).fetchall()
        return []

    def rows(self, table: str, columns: str = "*") -> list[Row]:
        """Every row of a table that can still be read."""
        rows = self.read(f"SELECT {columns} FROM {table}")
        return list(self._readable_rows(table, columns)) if self._damage else rows

    def report_damage(self, cause: str) -> None:
        if self._damage is None:
            self._damage = cause
            self._counts.damaged += 1
            log.error("%s is damaged: %s", self.path, cause)

    @property
    def is_sound(self) -> bool:
        """Whether it is open for writing, in its place, and not known to be damaged."""
        return bool(self._writer) and not self._damage and self._inodes == self._find_inodes()

    def prepare(self) -> None:
        """Make it sound."""
        if self.is_sound:
            return
        self._folder.claim()
        with self._guarded():
            if self._writer or self._damage or not self.path.exists():
                self._rebuild()
            self._open_writer()

    def execute(self, statement: str, *parameters: object) -> list[Row]:
        """Add a statement to the transaction, or begin one with it."""
        with self._guarded():
            if self._writer is None:
                raise OSError(f"{self.path} is not open for writing")
            if not self._writer.in_transaction:
                self._writer.execute("BEGIN IMMEDIATE")
            return self._writer.execute(statement, parameters).fetchall()

    def replace(self, table: str, rows: Sequence[Row]) -> None:
        """Add rows to the transaction. Many share a statement, as each one waits for the GIL."""
        step = _MOST_PARAMETERS // len(rows[0]) if rows else 1
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            values = ",".join([_placeholders(rows[0])] * len(some))
            self.execute(f"REPLACE INTO {table} VALUES {values}", *(v for row in some for v in row))

    def commit(self) -> None:
        with self._guarded():
            if self._writer:
                self._writer.commit()

    def rollback(self) -> None:
        with suppress(sqlite3.Error):
            if self._writer:
                self._writer.rollback()

    def merge_log(self) -> None:
        """Move the write-ahead log into the file. What was committed is safe even if this fails."""
        with suppress(OSError), self._guarded():
            if self._writer:
                self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        # The last to close merges the log, unless it is the reader. That would double a long stop.
        order = [self._reader, self._writer]
        with suppress(OSError):
            if self._log.stat().st_size > _LONG_LOG_BYTES:
                order.reverse()
        with self._reading:
            for connection in filter(None, order):
                connection.close()
            self._reader = self._writer = None

    def _connect(self, access: str, path: Path | None = None) -> sqlite3.Connection:
        uri = f"{(path or self.path).absolute().as_uri()}?{access}"
        return sqlite3.connect(
            uri,
            _BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=0,  # One would hold on to the checkpoints last bound to it.
            uri=True,
        )

    def _check_format(self, connection: sqlite3.Connection) -> None:
        ((application,),) = connection.execute("PRAGMA application_id")
        ((version,),) = connection.execute("PRAGMA user_version")
        if application != _APPLICATION_ID:
            raise sqlite3.DatabaseError("its header is not that of a qstream database")
        checkpoint.refuse_newer(version, self.path, self._format.version, self._format.name)

    def _open_reader(self, access: str) -> None:
        with self._reading:
            if self._reader:
                self._reader.close()
            self._reader = self._connect(access)
            self._check_format(self._reader)

    def _open_writer(self) -> None:
        writer = self._connect("mode=rw")
        try:
            writer.execute("PRAGMA synchronous = FULL")
            writer.execute(f"PRAGMA wal_autocheckpoint = {self._log_pages}")
            self._check_format(writer)
            self._open_reader("mode=ro")
        except BaseException:
            writer.close()
            raise
        self._writer, self._inodes = writer, self._find_inodes()

    def _find_inodes(self) -> tuple[int | None, int | None]:
        return inode(self.path), inode(self._log)

    def _rebuild(self) -> None:
        """Put a new file in its place, with every row that can still be read.

        An open file outlives its name, so a removed folder loses nothing.
        """
        new = _beside(self.path, ".partial")
        new.unlink(missing_ok=True)
        self._folder.create(new)  # SQLite gives the log the same permissions.
        try:
            with closing(self._connect("mode=rw", new)) as file:
                self._fill(file)
        except BaseException:
            new.unlink(missing_ok=True)
            raise
        was_open, aside = bool(self._writer), damaged_name(self.path)
        with self._reading:
            for connection in filter(None, (self._reader, self._writer)):
                connection.close()
            self._reader = self._writer = None
            for suffix in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    _beside(self.path, suffix).rename(_beside(aside, suffix))
            new.rename(self.path)
            self._reader = self._connect(_UNTOUCHED)
        if aside.exists():
            log.error("%s is made again, and the old file set aside as %s", self.path, aside.name)
        elif was_open:
            log.warning("%s was removed, and is made again", self.path)
        self._damage = None
        sync(self._folder.path)

    def _fill(self, file: sqlite3.Connection) -> None:
        file.executescript(
            f"PRAGMA page_size = {self._page_bytes}; PRAGMA journal_mode = MEMORY;"
            f"PRAGMA auto_vacuum = {'NONE' if self._format == CHECKPOINTS else 'INCREMENTAL'};"
            f"BEGIN; PRAGMA application_id = {_APPLICATION_ID};"
            f"PRAGMA user_version = {self._format.version}"
        )
        for table, columns in self._tables.items():
            file.execute(f"CREATE TABLE {table} ({columns})")
            for row in self._readable_rows(table):
                with suppress(sqlite3.IntegrityError):
                    file.execute(f"INSERT INTO {table} VALUES {_placeholders(row)}", row)
        file.commit()
        file.execute("PRAGMA journal_mode = WAL")

    def _readable_rows(self, table: str, columns: str = "*") -> Iterator[Row]:
        self.read("PRAGMA writable_schema = ON")  # With this, SQLite reads a file that was cut.
        query = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
        last = failures = 0
        while self._reader and failures < _MOST_UNREADABLE_ROWS:
            try:
                with self._reading:
                    found = self._reader.execute(query, (last,)).fetchall()
            except _FAILURES:
                # The archive's rowids lie far apart, so a long search takes growing steps.
                last, failures = last + 1 + int(1.005**failures) * (failures > 1000), failures + 1
                continue
            if not found:
                return
            last, failures = max(found[0][0], last + 1), 0
            yield found[0][1:]

    @contextmanager
    def _guarded(self, *, tolerate_damage: bool = False) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            damaged = name == "IOERR_READ" or not name.startswith(_NOT_DAMAGE)
            if damaged:
                self.report_damage(str(error))
            if not (damaged and tolerate_damage):
                raise OSError(f"{self.path}: {error}") from None


class ScratchDatabase:
    """The same tables, for as long as this process lasts. Only what is large touches the disk."""

    is_sound = True

    def __init__(self, tables: dict[str, str]) -> None:
        self._file = sqlite3.connect("", check_same_thread=False)
        self._file.execute(f"PRAGMA cache_size = -{_SCRATCH_KIB}")
        for table, columns in tables.items():
            self._file.execute(f"CREATE TABLE {table} ({columns})")
        self.commit, self.rollback = self._file.commit, self._file.rollback
        self.close = self._file.close

    def open(self) -> None:
        """It is always open."""

    prepare = open

    def execute(self, statement: str, *parameters: object) -> list[Row]:
        return self._file.execute(statement, parameters).fetchall()

    read = execute

    def replace(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            self._file.executemany(f"REPLACE INTO {table} VALUES {_placeholders(rows[0])}", rows)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _placeholders(row: Row) -> str:
    return f"({','.join('?' * len(row))})"
