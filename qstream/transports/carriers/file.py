"""A file that a logger keeps writing, followed across rotation and across the daemon's restarts."""

import asyncio
import glob
import logging
import os
import re
import time
from contextlib import AbstractAsyncContextManager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal

from qstream.errors import InputError
from qstream.settings import LocalPath
from qstream.transports.carriers.carrier import READ_BYTES, Carrier
from qstream.transports.carriers.inbox import Connection, Inbox
from qstream.transports.link import Context
from qstream.transports.retry import retry
from qstream.transports.saved import Saved
from qstream.transports.tasks import running, until

log = logging.getLogger(__name__)

_CHUNK_BYTES = 2**14
"""A checkpoint may fall within a chunk, whose rows a stream must then remember as repeats."""
_MARK_BYTES = 512
_POLL_SECONDS = 0.1
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")


class FileSource(Carrier):
    type: Literal["file"]
    path: LocalPath
    """In its name, `*` stands for the date or number by which a logger tells its files apart."""
    is_live: ClassVar[bool] = False
    _folder: Path | None = None

    def attach(self, context: Context) -> None:
        if context.peers:
            raise ValueError(
                f"[{context.peers}] keeps no place in a file; `qstream send` it to a source"
            )
        self._folder = context.folder

    def describe(self) -> str:
        return f"{self.reading.payload} in {self.path}, as it grows"

    def check(self) -> None:
        """A file that is absent may yet be written."""
        if self.path.name.endswith("*") or "*" in str(self.path.parent):
            raise InputError("`*` belongs within the file's name, as in mast_*.dat")
        if self.path.suffix in _PACKED or (self.path.exists() and not self.path.is_file()):
            raise InputError(
                f"{self.path} is not a plain file; for a recording, use `qstream send`"
            )
        if self.path.exists() and not os.access(self.path, os.R_OK):
            raise InputError(f"can't read {self.path}")

    def carrying(self, inbox: Inbox) -> AbstractAsyncContextManager[None]:
        return running(retry(f"follow {self.path}", partial(self._follow, inbox)))

    async def _follow(self, inbox: Inbox) -> None:
        link = inbox.link
        await until(lambda: not inbox.queue)
        saved = link.place or Saved.read(self._folder, f"source-{link.name}")
        known = saved.content if saved.content.get("path") == self.path.name else {}
        connection = Connection(inbox)
        with closing(_Tail(self.path, known)) as tail:
            try:
                start = await asyncio.to_thread(tail.begin)
                inbox.resume(Saved(None, known), start)
                link.connected = True
                while not link.closing:
                    began = time.monotonic()
                    data, is_new = await asyncio.to_thread(tail.read)
                    if is_new:
                        log.info("source %r reads %s from its start", link.name, tail.name)
                        connection.close()
                        connection = Connection(inbox)
                    if data:
                        messages = connection.framing.feed(data)
                        place = Saved(saved.path, tail.place(len(connection.framing.held)))
                        inbox.put(link.name, messages, place=place, written=tail.written)
                        await until(lambda: not inbox.queue)
                    else:  # A large folder is listed less often.
                        spent = time.monotonic() - began
                        await asyncio.sleep(min(max(_POLL_SECONDS, 10 * spent), 1.0))
            finally:
                link.connected = False


class _Tail:
    """A position in a series of files.

    A file is known by its bytes before that position, so it may be renamed, copied or replaced.
    """

    def __init__(self, path: Path, place: dict[str, Any]) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self.name: str = place.get("name", "")
        self._offset: int = place.get("offset", 0)
        self._mark = bytes.fromhex(place.get("mark", ""))
        self._modified: int = place.get("modified", 0)
        self._held: int = place.get("held", 0)
        self._backlog = 0
        """The bytes that the file held before it was first read."""

    @property
    def written(self) -> float | None:
        """The time of the file, if the last bytes read were of that backlog."""
        return self._modified / 1e9 if self._offset <= self._backlog else None

    def place(self, held: int) -> dict[str, Any]:
        """The last `held` bytes are of an unfinished message, and are to be read again."""
        own = {"name": self.name, "offset": self._offset, "mark": self._mark.hex(), "held": held}
        return own | {"path": self._path.name, "modified": self._modified}

    def begin(self) -> bytes:
        """Find the saved place. Gives the start of its file."""
        if not self._offset:
            if not (series := self._series()):
                raise FileNotFoundError("there is no such file yet")
            self._backlog = series[-1].stat().st_size
            return b""
        if (own := self._find_own(self._series(), anywhere=True)) is None:
            log.warning("%s is gone, with any rows that it gained while unread", self.name)
            return b""
        file = self._open(own)
        self._offset -= self._held
        length = min(self._offset, _MARK_BYTES)
        self._mark = os.pread(file.fileno(), length, self._offset - length)
        return os.pread(file.fileno(), min(self._offset, READ_BYTES), 0)

    def read(self) -> tuple[bytes, bool]:
        """The next bytes, if any, and whether they begin a file."""
        if data := self._more():
            return data, False
        # If it was copied and truncated during the first search, the second lists the copy.
        own = self._find_own(series := self._series()) or self._find_own(series := self._series())
        if own and own.stat().st_size > self._offset:
            self._open(own)
            return self._more(), False
        following = next((each for each in self._after(own, series) if each.stat().st_size), None)
        if following is None:
            return b"", False
        if data := self._more():  # Its writer may have ended it since we looked.
            return data, False
        self._backlog *= not self.name
        self._open(following)
        self._offset, self._mark = 0, b""
        return self._more(), True

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _open(self, path: Path) -> BinaryIO:
        file = path.open("rb")
        self.close()
        self._file, self.name = file, path.name
        return file

    def _more(self) -> bytes:
        if self._file is None:
            return b""
        modified = os.fstat(self._file.fileno()).st_mtime_ns
        data = os.pread(self._file.fileno(), _CHUNK_BYTES, self._offset)
        if not self._is_own(self._file):  # Asked last, since it may be truncated at any moment.
            return b""
        self._offset, self._mark = self._offset + len(data), (self._mark + data)[-_MARK_BYTES:]
        self._modified = modified
        return data

    def _is_own(self, file: BinaryIO) -> bool:
        length = len(self._mark)
        return os.pread(file.fileno(), length, self._offset - length) == self._mark

    def _series(self) -> list[Path]:
        """The files, oldest first: by name under a pattern, or else its backups and itself."""
        folder, pattern = self._path.parent, glob.escape(self._path.name).replace("[*]", "*")
        if "*" in self._path.name:
            return sorted(folder.glob(pattern), key=lambda each: _in_order(each.name))
        backups = (each for each in folder.glob(f"{pattern}[.-]*") if each.suffix not in _PACKED)
        recent = [
            (at, each) for each in backups if (at := each.stat().st_mtime_ns) >= self._modified
        ]
        return [each for _, each in sorted(recent)] + [self._path] * self._path.exists()

    def _find_own(self, series: list[Path], *, anywhere: bool = False) -> Path | None:
        """Under its own name if it is still there, or else whichever has our bytes."""
        folder = self._path.parent
        others = [] if "*" in self._path.name else series[::-1]
        everywhere = sorted(folder.iterdir()) if anywhere else []
        named = self._path if "*" not in self._path.name else folder / self.name
        for path in (named, *others, *everywhere) if self._offset else ():
            with suppress(OSError):
                if path.is_file() and path.stat().st_size >= self._offset:
                    with path.open("rb") as file:
                        if self._is_own(file):
                            return path
        return None

    def _after(self, own: Path | None, series: list[Path]) -> list[Path]:
        if not self.name:
            return series[-1:]
        if "*" in self._path.name:
            later = [each for each in series if _in_order(each.name) > _in_order(self.name)]
            return later if own else [each for each in series if each.name == self.name] + later
        return series[series.index(own) + 1 :] if own in series else series


def _in_order(name: str) -> list[str]:
    """So that 10 comes after 9."""
    return [part.zfill(32) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
