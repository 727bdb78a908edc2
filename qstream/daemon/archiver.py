"""Hands what the recorder holds to the archive, off the event loop, and reads it for the page."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from qstream.alarms.table import Update
from qstream.archive.recorder import Entry
from qstream.archive.traces import Newest
from qstream.config import StateSettings
from qstream.daemon.store.archive import Archive
from qstream.daemon.store.folder import Folder, FolderInUseError, UnwritableFolderError
from qstream.engine.snapshot import Key
from qstream.monitoring.status import Status
from qstream.net.background import running

log = logging.getLogger(__name__)

T = TypeVar("T")

WRITE_SECONDS = 15.0
"""What a crash costs. A change of an alarm is written within `_CHECK_SECONDS`."""
_CHECK_SECONDS = 0.5
_BYTES_IN_MEMORY = 2**25
"""The size of an archive that is not kept, which then serves only the page."""
_EARLY_BYTES = 2**22
_MOST_UNWRITTEN_BYTES = 2**26


class Archiver:
    def __init__(self, settings: StateSettings, status: Status) -> None:
        self.settings, self._status = settings, status
        self.earlier: dict[Key, Newest] = {}
        """Each stream's last values before this daemon started."""
        self._thread = ThreadPoolExecutor(1, "archive")
        self._archive = Archive.scratch()
        self._folder: Folder | None = None
        self._unwritten: deque[Entry] = deque()
        status.alarms.subscribers.append(self._note_group)

    def open(self) -> None:
        """Claim a file, or raise if it is of a newer format."""
        if self.settings.keeps_archive:
            self._folder, name = _claim_first_free(self.settings.directory)
            archive = Archive.at(self._folder, name, self._status.archive)
            self._archive.file.close()
            self._archive = archive

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with running(self._keep_writing()):
                yield
        finally:
            await self._write(rows=True)
            await self.read(lambda archive: archive.file.close())
            self._thread.shutdown()
            if self._folder:
                self._folder.close()

    async def read(self, query: Callable[[Archive], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(lambda: query(self._archive)))

    def _note_group(self, update: Update) -> None:
        if update.changed and not update.present.name.stream:
            self._status.recorder.record_group(update.present)

    async def _keep_writing(self) -> None:
        recorder, due = self._status.recorder, time.monotonic() + WRITE_SECONDS
        try:
            self.earlier = await self.read(Archive.newest)
        except (OSError, ValueError) as error:
            log.error("can't read the last values from the archive: %s", error)
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if is_due := time.monotonic() > due:
                due = time.monotonic() + WRITE_SECONDS
            if is_due or recorder.has_news or recorder.waiting_bytes > _EARLY_BYTES:
                await self._write(rows=is_due)

    async def _write(self, *, rows: bool) -> None:
        self._unwritten.append(self._status.recorder.take(rows=rows))
        await asyncio.shield(self.read(self._write_all))

    def _write_all(self, archive: Archive) -> None:
        """A failure is logged, and tried again with the next entry."""
        size = self.settings.archive_bytes if self._folder else _BYTES_IN_MEMORY
        counts, waiting = self._status.archive, self._unwritten
        try:
            while waiting:
                archive.write(waiting[0], size)
                waiting.popleft()
            counts.disk_error = None
        except OSError as error:
            counts.disk_error = error
            log.error("can't write the archive, and filtering goes on: %s", error)
        except Exception:
            log.exception("the archive lacks an entry, which it could not take")
            waiting.popleft()
        while sum(entry.nbytes for entry in list(waiting)) > _MOST_UNWRITTEN_BYTES:
            log.error("the archive will lack what it could not write for so long")
            waiting.popleft()


def _claim_first_free(path: Path) -> tuple[Folder, str]:
    """Each of a cluster's workers that share a folder takes a file of its own."""
    for number in itertools.count(1):
        stem = "archive" if number == 1 else f"archive-{number}"
        folder = Folder(path, f"{stem}.lock")
        try:
            folder.claim()
        except FolderInUseError:
            continue
        except UnwritableFolderError:
            pass  # Each write tries again.
        return folder, f"{stem}.sqlite"
    raise AssertionError
