"""A file that a logger keeps writing, followed across rotation and across the daemon's restarts."""

import asyncio
import glob
import logging
import os
import re
import time
from contextlib import AbstractAsyncContextManager, closing, suppress
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal

from qstream.core.errors import InputError
from qstream.core.settings import LocalPath
from qstream.net.background import retry, running, until
from qstream.net.link import Context
from qstream.net.saved import StateFile
from qstream.sources.carrier import READ_BYTES, ByteStream, Carrier, Inbox

log = logging.getLogger(__name__)

PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_CHUNK_BYTES = 2**14
"""A checkpoint may fall within a chunk, whose rows a stream must then remember as repeats."""
_MARK_BYTES = 512
_SHORTEST_MARK = 128
"""Fewer bytes could be a header, or rows that come again by chance."""
_SEARCH_BYTES = 2**20
_NAMES_COMPARED = 8
_STAMP = re.compile(rb'^"?(\d{4}-\d\d-\d\d[ T][\d:.]{5,}|1\d{9}(?:\d{3})?)\b', re.MULTILINE)
"""One that starts a row, and sorts as text. The mapper reads the others, too late to choose."""

_POLL_SECONDS = 0.1


class Tail:
    """A position in a series of files.

    A file is known by its bytes before that position, so it may be renamed, copied or replaced.
    """

    def __init__(self, path: Path, position: dict[str, Any]) -> None:
        self._path, self._is_pattern = path, "*" in path.name
        self._file: BinaryIO | None = None
        self.name: str = position.get("name", "")
        self._offset: int = position.get("offset", 0)
        self._mark = bytes.fromhex(position.get("mark", ""))
        self._modified: int = position.get("modified", 0)
        self._held: int = position.get("held", 0)
        self._is_behind = False
        """Whether it has yet to reach the end, since it began."""
        self._left: list[Any] = position.get("left", [])
        """The name, offset and mark of the file before this one, in case that grows again."""

    @property
    def written(self) -> float | None:
        """The time of the file, if the last bytes read were of a backlog."""
        return self._modified / 1e9 if self._is_behind else None

    def position(self, held: int) -> dict[str, Any]:
        """The last `held` bytes are of an unfinished message, and are to be read again."""
        own = {"name": self.name, "offset": self._offset, "mark": self._mark.hex(), "held": held}
        return own | {"path": self._path.name, "modified": self._modified, "left": self._left}

    def begin(self) -> bytes:
        """Find the saved position. Gives the start of its file."""
        self._is_behind = True
        if not self._offset:
            if not self._series():
                raise FileNotFoundError("there is no such file yet")
            return b""
        if (own := self._find_own(self._series(), anywhere=True) or self._find_trimmed()) is None:
            log.warning("%s is gone, with any rows that it gained while unread", self.name)
            return b""
        file = self._open(own)
        self._offset -= self._held
        length = min(self._offset, _MARK_BYTES)
        self._mark = os.pread(file.fileno(), length, self._offset - length)
        return os.pread(file.fileno(), min(self._offset, READ_BYTES), 0)

    def read(self) -> tuple[bytes, bool]:
        """The next bytes, if any, and whether they are of another file."""
        if data := self._more():
            return data, False
        # If it was copied and truncated during the first search, the second lists the copy.
        own = self._find_own(series := self._series()) or self._find_own(series := self._series())
        own = own or self._find_trimmed()
        if own and own.stat().st_size > self._offset:
            self._open(own)
            return self._more(), False
        if self._return_to_left():
            return self._more(), True
        following = next((each for each in self._after(own, series) if each.stat().st_size), None)
        if following is None:
            self._is_behind = False
            return b"", False
        if data := self._more():  # Its writer may have ended it since we looked.
            return data, False
        left = [self.name, self._offset, self._mark.hex()] * bool(own and self._is_pattern)
        self._open(following)
        if left and self._file and self._is_own(self._file):  # A copy, which has grown since.
            return self._more(), False
        self._offset, self._mark, self._left = 0, b"", left
        return self._more(), True

    def _return_to_left(self) -> bool:
        if not self._left:
            return False
        name, offset, mark = self._left
        path = self._path.parent / name
        with suppress(OSError):
            if path.stat().st_size > offset and _bytes_before(path, offset).hex().endswith(mark):
                self._left = [self.name, self._offset, self._mark.hex()]
                self._open(path)
                self._offset, self._mark = offset, bytes.fromhex(mark)
                return True
        return False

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
        if modified != self._modified and (backup := self._backup_past_header()):
            self._open(backup)
            return self._more()
        self._offset, self._mark = self._offset + len(data), (self._mark + data)[-_MARK_BYTES:]
        self._modified = modified
        return data

    def _backup_past_header(self) -> Path | None:
        """Our file, if it was rotated when we had read only its header, which the next has too."""
        if self.name != self._path.name or self._offset > _CHUNK_BYTES or not self._modified:
            return None
        for path in self._series()[:-1]:
            with suppress(OSError), path.open("rb") as file:
                status = os.fstat(file.fileno())
                has_grown = status.st_mtime_ns > self._modified and status.st_size > self._offset
                if has_grown and self._is_own(file):
                    return path
        return None

    def _is_own(self, file: BinaryIO) -> bool:
        length = len(self._mark)
        return os.pread(file.fileno(), length, self._offset - length) == self._mark

    def _series(self) -> list[Path]:
        """The files, oldest first: by name under a pattern, or else its backups and itself."""
        folder, pattern = self._path.parent, glob.escape(self._path.name).replace("[*]", "*")
        if self._is_pattern:
            return sorted(folder.glob(pattern), key=lambda each: _in_order(each.name))
        backups = (each for each in folder.glob(f"{pattern}[.-]*") if each.suffix not in PACKED)
        dated = sorted((each.stat().st_mtime_ns, _in_order(each.name), each) for each in backups)
        recent = [each for modified, _, each in dated if modified >= self._modified]
        return recent + [self._path] * self._path.exists()

    def _find_own(self, series: list[Path], *, anywhere: bool = False) -> Path | None:
        """Under its own name if it is still there, or else whichever has our bytes."""
        folder = self._path.parent
        others = [] if self._is_pattern else series[::-1]
        everywhere = sorted(folder.iterdir()) if anywhere else []
        named = self._path if not self._is_pattern else folder / self.name
        for path in (named, *others, *everywhere) if self._offset else ():
            with suppress(OSError):
                if path.is_file() and path.stat().st_size >= self._offset:
                    with path.open("rb") as file:
                        if self._is_own(file):
                            return path
        return None

    def _find_trimmed(self) -> Path | None:
        """Our file, if rows were cut from its head. The position moves with our bytes."""
        path = self._path.parent / self.name if self._is_pattern else self._path
        if len(self._mark) < _SHORTEST_MARK:
            return None
        with suppress(OSError), path.open("rb") as file:
            # The trimming may have taken the start of the mark too.
            mark = self._mark[-max(len(self._mark) // 2, _SHORTEST_MARK) :]
            end = min(self._offset, os.fstat(file.fileno()).st_size)
            for stop in range(end, 0, -_SEARCH_BYTES):
                start = max(stop - _SEARCH_BYTES - len(mark), 0)
                if (found := os.pread(file.fileno(), stop - start, start).rfind(mark)) >= 0:
                    self._offset, self._mark = start + found + len(mark), mark
                    self._open(path)
                    return path
        return None

    def _after(self, own: Path | None, series: list[Path]) -> list[Path]:
        if not self.name:
            newest = series[-_NAMES_COMPARED:] if self._is_pattern else series[-1:]
            return newest and [reduce(lambda a, b: b if _follows(b, a) else a, newest)]
        if self._is_pattern:
            later = [each for each in series if _in_order(each.name) > _in_order(self.name)]
            if own:
                unread = (each for each in later if [each.name] != self._left[:1])
                return list(islice((each for each in unread if _follows(each, own)), 1))
            return [each for each in series if each.name == self.name] + later
        return series[series.index(own) + 1 :] if own in series else series


def _follows(later: Path, earlier: Path) -> bool:
    """Whether a file under a later name is the logger's next, and no copy or old file."""
    ours, theirs = earlier.stat(), later.stat()
    end = _bytes_before(later, theirs.st_size)
    if end == _bytes_before(earlier, theirs.st_size):
        return False
    last, other = (
        _STAMP.findall(each)[-1:] for each in (_bytes_before(earlier, ours.st_size), end)
    )
    return other > last if last and other else theirs.st_mtime_ns >= ours.st_mtime_ns


def _bytes_before(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        length = min(offset, _MARK_BYTES)
        return os.pread(file.fileno(), length, offset - length)


def _in_order(name: str) -> list[str]:
    """So that 10 comes after 9."""
    return [part.zfill(32) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


class FileSource(Carrier):
    """Follows a logger's growing file. Not in a cluster."""

    type: Literal["file"]
    path: LocalPath
    """The file. `*` stands for the date or number in a logger's changing names."""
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
        if self.path.suffix in PACKED or (self.path.exists() and not self.path.is_file()):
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
        saved = link.position or StateFile.read(self._folder, f"source-{link.name}")
        known = saved.content if saved.content.get("path") == self.path.name else {}
        connection = ByteStream(inbox)
        with closing(Tail(self.path, known)) as tail:
            try:
                start = await asyncio.to_thread(tail.begin)
                inbox.resume(StateFile(None, known), start)
                link.connected = True
                while not link.closing:
                    began = time.monotonic()
                    data, is_new = await asyncio.to_thread(tail.read)
                    if is_new:
                        log.info("source %r now reads %s", link.name, tail.name)
                        connection.close()
                        connection = ByteStream(inbox)
                    if data:
                        messages = connection.framing.feed(data)
                        position = StateFile(
                            saved.path, tail.position(len(connection.framing.held))
                        )
                        inbox.put(link.name, messages, position=position, written=tail.written)
                        await until(lambda: not inbox.queue)
                    else:  # A large folder is listed less often.
                        spent = time.monotonic() - began
                        await asyncio.sleep(min(max(_POLL_SECONDS, 10 * spent), 1.0))
            finally:
                link.connected = False
