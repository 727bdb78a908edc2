"""What a daemon keeps in its state folder: checkpoints and alarm events, in SQLite."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Self

from qstream.daemon.store.checkpoints import CheckpointStore
from qstream.daemon.store.events import EventStore
from qstream.daemon.store.folder import Folder, UnwritableFolderError
from qstream.engine.snapshot import Key, Snapshot, with_event
from qstream.migration.state_folder import stem_of
from qstream.monitoring.status import CheckpointCounts


class Store:
    """With `writing`, it owns its folder until it is closed. Without, it may read beside the owner.

    A folder of a newer format is refused before anything in it is touched. One that can't be
    written is read, and each write tries it again.
    """

    def __init__(self, path: Path, *, writing: bool = False) -> None:
        self.counts = CheckpointCounts()
        self._folder = Folder(path)
        self.checkpoints = CheckpointStore(self._folder, self.counts)
        self.events = EventStore(self._folder, self.counts)
        try:
            if writing:
                with suppress(UnwritableFolderError):
                    self._folder.claim()
            self.checkpoints.open()
            self.events.open()
        except BaseException:
            self.close()
            raise

    def find(self, stream: str | None = None) -> set[Key]:
        """All that is saved, or all of one stream. Files of format 1 must be read to tell."""
        keys = {*self.checkpoints.keys(), *self.events.keys()}
        ending = "" if stream is None else stem_of("", stream)
        for stem in list(self.checkpoints.unmigrated):
            if stem.endswith(ending) and (saved := self.checkpoints.load_old(stem)):
                keys.add(Key(*saved["key"]))
        return {key for key in keys if stream in (None, key.group)}

    def load(self, key: Key) -> Snapshot | None:
        """A stream's newest sound checkpoint, with its alarms as their newest events left them."""
        return reduce(with_event, self.events.newest(key), self.checkpoints.load(key))

    def forget(self, keys: Sequence[Key]) -> None:
        self.checkpoints.forget(keys)
        self.events.forget(keys)

    def close(self) -> None:
        self.checkpoints.close()
        self.events.close()
        self._folder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
