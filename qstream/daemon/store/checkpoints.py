"""Each stream's newest checkpoint and the one before, which are never in the same file."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from qstream.core.errors import InputError
from qstream.daemon.store.database import Database
from qstream.daemon.store.folder import Folder, damaged_name
from qstream.engine.snapshot import Key, Snapshot
from qstream.formats import checkpoint
from qstream.migration import state_folder
from qstream.monitoring.status import CheckpointCounts

log = logging.getLogger(__name__)

_FILES = ("checkpoints-0.sqlite", "checkpoints-1.sqlite")
_TABLES = {
    "checkpoints": "stage, stream, serial, saved_at, data, PRIMARY KEY (stage, stream)",
    "forgotten": "stem PRIMARY KEY",  # Files of format 1 that must not be read again.
}
_OF_KEY = "FROM checkpoints WHERE stage = ? AND stream = ?"


class CheckpointStore:
    """A stream's checkpoints are numbered, and the number's parity chooses the file.

    Any thread may `load`. One at a time may write: `repair`, then `write`.
    """

    def __init__(self, folder: Folder, counts: CheckpointCounts) -> None:
        self._folder, self._counts = folder, counts
        self._files = [Database(folder, name, _TABLES, counts, bulk=True) for name in _FILES]
        self.unmigrated = dict.fromkeys(state_folder.find(folder.path))
        """The stems of format 1 that have no checkpoint here yet, newest first."""
        self._newest: dict[Key, tuple[int, float]] = {}
        """The serial and the time of each stream's newest checkpoint."""
        self._damaged: dict[tuple[Key, int], bytes | None] = {}
        """The rows to set aside, by stream and file."""
        for stem in self.unmigrated:
            for path in state_folder.files_of(folder.path, stem):
                with suppress(InputError):  # `load_old` reports damage.
                    checkpoint.refuse_newer(checkpoint.version_of(_header(path)), path, newest=1)

    def open(self) -> None:
        for file in self._files:
            file.open()
        self._read_index()
        forgotten = (row[0] for file in self._files for row in file.read("SELECT * FROM forgotten"))
        self._mark_migrated(self._newest)
        for stem in forgotten:
            self.unmigrated.pop(stem, None)

    def _read_index(self) -> None:
        newest: dict[Key, tuple[int, float]] = {}
        for file in self._files:
            for row in file.rows("checkpoints", "stage, stream, serial, saved_at"):
                if tuple(map(type, row)) != (str, str, int, float):
                    file.report_damage("a row is malformed")
                elif row[2:] > newest.get(key := Key(*row[:2]), ()):
                    newest[key] = row[2:]
        self._newest = newest

    def _mark_migrated(self, keys: Iterable[Key]) -> None:
        for key in keys if self.unmigrated else ():
            self.unmigrated.pop(state_folder.stem_of(*key), None)

    def keys(self) -> list[Key]:
        """The streams that have a checkpoint of today's format, the last saved first."""
        newest = self._newest.copy()
        return sorted(newest, key=lambda key: newest[key][1], reverse=True)

    def load(self, key: Key) -> Snapshot | None:
        """A stream's newest sound checkpoint."""
        if self.unmigrated and (stem := state_folder.stem_of(*key)) in self.unmigrated:
            return self.load_old(stem)
        if key not in self._newest:
            return None
        serial, _ = self._newest[key]
        for index in (serial % 2, 1 - serial % 2):
            if (key, index) not in self._damaged and (snapshot := self._load_row(key, index)):
                return snapshot
        return None

    def load_old(self, stem: str) -> Snapshot | None:
        """The newer sound file of format 1, in today's form."""
        for path in state_folder.files_of(self._folder.path, stem):
            try:
                snapshot: Snapshot = checkpoint.decode(path.read_bytes())
                snapshot["key"][0] = state_folder.stage_of(stem)
                if state_folder.stem_of(*snapshot["key"]) != stem:
                    raise InputError("it is another stream's")
                return snapshot
            except (InputError, OSError) as error:
                log.error("the checkpoint %s is damaged, and is passed over: %s", path, error)
                self._counts.damaged += 1
        self.unmigrated.pop(stem, None)
        return None

    def _load_row(self, key: Key, index: int) -> Snapshot | None:
        file = self._files[index]
        for (data,) in file.read(f"SELECT CAST(data AS BLOB) {_OF_KEY}", *key):
            try:
                snapshot: Snapshot = checkpoint.decode(data or b"")
                if Key(*snapshot["key"]) != key:
                    raise InputError("it is another stream's")
                return snapshot
            except (InputError, checkpoint.NewerFormatError) as error:
                # The file's own format was checked, so a row can't be newer.
                log.error(
                    "a checkpoint of stage %r on %r in %s is set aside: %s", *key, file.path, error
                )
                self._counts.damaged += 1
                self._damaged[key, index] = data
        return None

    def repair(self) -> None:
        """Make again what was removed, and set aside what is damaged."""
        if not self._damaged and all(file.is_sound for file in self._files):
            return
        for file in self._files:
            file.prepare()
        for (key, index), data in list(self._damaged.items()):
            file = self._files[index]
            aside = damaged_name(self._folder.path / state_folder.stem_of(*key))
            with suppress(OSError):
                self._folder.create(aside)
                aside.write_bytes(data or b"")
            file.execute(f"DELETE {_OF_KEY}", *key)
            file.commit()
            del self._damaged[key, index]
        self._read_index()

    def write(self, checkpoints: Mapping[Key, bytes], now: float) -> None:
        """Store each in place of its stream's older one, with one transaction on each file."""
        serials = {key: self._newest.get(key, (-1,))[0] + 1 for key in checkpoints}
        for index, file in enumerate(self._files):
            own = [key for key, serial in serials.items() if serial % 2 == index]
            try:
                file.replace(
                    "checkpoints", [(*key, serials[key], now, checkpoints[key]) for key in own]
                )
                file.commit()
            except OSError:
                file.rollback()
                raise
            self._newest.update({key: (serials[key], now) for key in own})
            self._mark_migrated(own)

    def merge_logs(self) -> None:
        for file in self._files:
            file.merge_log()

    def forget(self, keys: Iterable[Key]) -> None:
        self.repair()
        for key in keys:
            for file in self._files:
                file.execute(f"DELETE {_OF_KEY}", *key)
                file.replace("forgotten", [(state_folder.stem_of(*key),)])
            self._newest.pop(key, None)
            self._mark_migrated([key])
        for file in self._files:
            file.commit()

    def close(self) -> None:
        for file in self._files:
            file.close()


def _header(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(checkpoint.HEADER_BYTES)
    return b""
