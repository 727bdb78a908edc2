"""What the file sinks share: a folder for each stream, rotation, and a disk that may fail."""

import asyncio
import hashlib
import itertools
import logging
import math
import mmap
import re
import tempfile
import time
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from qstream.core.arrays import Array
from qstream.core.batch import Batch
from qstream.core.clock import uptime
from qstream.core.errors import DISK_FAULTS
from qstream.core.frame import Frame
from qstream.core.settings import LocalPath, Seconds
from qstream.engine.results import Results
from qstream.formats.columns import layout
from qstream.net.addresses import check_folder
from qstream.net.background import in_thread, running
from qstream.net.link import BATCH_BYTES, Link, SinkSettings
from qstream.net.outbox import Outbox
from qstream.net.queue import OBJECT_BYTES
from qstream.net.saved import StateFile

log = logging.getLogger(__name__)

MOST_QUEUES = 32
"""The bound on what is spooled, as a multiple of `limits.queue_bytes`."""
_SPOOLED_BYTES = 2048
"""What a spooled frame still takes in memory."""

_PERIODS = 100
"""In one `keep` of running time."""
_SAVE_SECONDS = 600.0
_FILE_TIME_LAG = 0.1
"""A file's time comes from a coarser clock."""

_GATHER_SECONDS, _LONGEST_GATHER = 0.2, 0.8
_SHORT_BYTES = 2**13
_WRITE_BYTES = 8 * BATCH_BYTES
_LONGEST_LEVEL = 200
_OWN_STEM = re.compile(r"\d{8}T\d{6}Z(_\d+)?")


async def spool(outbox: Outbox, folder: Path) -> None:
    """Whenever an eighth of the queue is long frames, move their arrays to a nameless file.

    They are mapped back into memory, and keep their places in the queue. The file goes when its
    last frame has been written.
    """
    link, maps = outbox.link, weakref.WeakSet[mmap.mmap]()
    while True:
        await asyncio.sleep(0.01 if outbox.rows else 0.05)
        limit = link.limits.queue_bytes
        if link.queued_bytes < limit / 8 or sum(map(len, maps)) > MOST_QUEUES * limit:
            continue
        long = {frame: size for frame, size in outbox.rows if size > 4 * _SPOOLED_BYTES}
        if sum(long.values()) >= limit / 8:
            with suppress(OSError):  # The sink itself reports a full disk.
                mapped, frames = await in_thread(partial(_mapped, list(long), folder))
                maps.add(mapped)
                sized = ((frame, _SPOOLED_BYTES) for frame in frames)
                outbox.rows.replace(dict(zip(long, sized, strict=True)))
                continue
        await asyncio.sleep(0.2)


def _mapped(frames: list[Frame], folder: Path) -> tuple[mmap.mmap, list[Frame]]:
    def arrays(frame: Frame) -> list[Array]:
        return [*frame.fields.values(), *([frame.t] if isinstance(frame.t, np.ndarray) else [])]

    with tempfile.TemporaryFile(dir=folder) as file:
        # One write, since each would wait its turn for the interpreter afterwards.
        file.write(b"".join(values.tobytes() for frame in frames for values in arrays(frame)))
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    offset, copies = 0, []
    for frame in frames:
        views: list[Array] = []
        for values in arrays(frame):
            views.append(np.ndarray(values.shape, values.dtype, mapped, offset))
            offset += values.nbytes
        t = views.pop() if isinstance(frame.t, np.ndarray) else frame.t
        copies.append(replace(frame, fields=dict(zip(frame.fields, views, strict=True)), t=t))
    return mapped, copies


class Retention:
    """Counts running time, and the lowest reading of the clock in each period of it.

    A file that was written within the last `keep` of running time can't be dated before those.
    """

    def __init__(self, folder: Path, keep: float) -> None:
        self._keep, self._saved = keep, StateFile.read(folder, ".running-time")
        self._lowest: list[tuple[float, float]]
        """The end of each period, and its lowest reading."""
        try:
            content = self._saved.content
            self._lowest = [(float(end), float(low)) for end, low in content.get("lowest", ())]
            self._saved_at = float(content.get("seconds", 0))
        except (TypeError, ValueError) as error:
            self._saved.set_aside(error)
            self._lowest, self._saved_at = [], 0.0
        self._origin = uptime() - self._saved_at

    def read_clock(self) -> None:
        """Call it before writing."""
        running, now = uptime() - self._origin, time.time()
        end, low = self._lowest[-1] if self._lowest else (-math.inf, now)
        if running > end:
            self._lowest = [each for each in self._lowest if each[0] > running - self._keep]
            self._lowest.append((running + self._keep / _PERIODS, now))
        elif now < low:
            self._lowest[-1] = end, now
        elif running < self._saved_at + _SAVE_SECONDS:
            return
        self.save()

    def cutoff(self) -> float:
        """Files that are dated before this may be deleted."""
        if (since := uptime() - self._origin - self._keep) < 0:
            return -math.inf
        readings = (low - _FILE_TIME_LAG for end, low in self._lowest if end > since)
        return min([time.time() - self._keep, *readings])

    def save(self) -> None:
        self._saved_at = uptime() - self._origin
        self._saved._replace(content={"seconds": self._saved_at, "lowest": self._lowest}).write()


class FilePiece(NamedTuple):
    """One stream's rows of one shape, ready to be added to its volume."""

    stream: str
    shape: object
    messages: int
    rows: int
    append: Callable[["Volume"], None]


class Volume(ABC):
    """One stream's file between two rotations. It is never held open."""

    suffixes: tuple[str, ...]
    """Of its files, the one with the samples first."""
    takes_batches = False

    def __init__(self, stem: Path) -> None:
        self.path = stem.with_suffix(self.suffixes[0])
        self.size = 0

    @abstractmethod
    def append(self, frames: list[Frame]) -> None:
        """Write frames of one shape, wholly or not at all."""

    @classmethod
    def pieces_of(cls, batches: list[Batch]) -> Iterable[FilePiece]:
        """Only if it `takes_batches`."""
        return ()

    def is_full(self, most_bytes: int) -> bool:
        return self.size >= most_bytes

    def _write(self, data: bytes) -> None:
        with self.path.open("ab", buffering=0) as file:
            try:
                rest = memoryview(data)
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                file.truncate(self.size)  # Half a row would spoil the next one too.
                raise
        self.size += len(data)


_VolumeKind: TypeAlias = type[Volume]  # In a sink, `type` is a key.


class FileSink(SinkSettings):
    directory: LocalPath
    """The folder to write in."""
    rotate: Seconds = Field(default=86400.0, gt=0)
    """A new file begins at each multiple of this, in UTC."""
    max_bytes: int = Field(default=2**30, ge=1024)
    """A new file begins once this size is passed."""
    keep: Seconds | None = Field(default=None, gt=0)
    """When a stream starts a new file, its files that are older than this are deleted, those of
    alarms too. They must be that old by the clock, and by the sink's running time."""
    volume: ClassVar[_VolumeKind]
    takes_repeats = False

    def check(self) -> None:
        check_folder(self.directory, may_be_made=True, tolerated=DISK_FAULTS)

    @asynccontextmanager
    async def sending(self, outbox: Outbox) -> AsyncIterator[None]:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if error.errno not in DISK_FAULTS:
                raise
        outbox.link.connected = True
        files = _Files(self, outbox.link)
        waiting = _Batches(outbox)
        outbox.send_now = waiting.keep if self.volume.takes_batches else None
        try:
            async with (
                running(_record(files, outbox, waiting)),
                running(spool(outbox, self.directory)),
            ):
                yield
        finally:
            outbox.send_now = None
            await in_thread(files.close)


class _Batches:
    """Short results wait as they came, since a frame for each would cost more than its line."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox, self._batches, self._bytes = outbox, list[Batch](), 0

    def keep(self, results: Sequence[Frame]) -> Sequence[Frame]:
        """Gives what is left for the outbox's own queue."""
        if not isinstance(results, Results):
            return results
        batches = [each for each in results.batches if len(each)]
        arrays = (a for b in batches for a in (b.segments, b.t, *b.fields.values()))
        size = sum(array.nbytes + OBJECT_BYTES for array in arrays)
        is_long = size > _SHORT_BYTES * sum(map(len, batches))
        if is_long or self._bytes + size > self._outbox.link.limits.queue_bytes / 2:
            return results
        self._batches += [replace(each, unpublished={}) for each in batches]
        self._bytes += size
        self._outbox.in_flight += _rows_in(batches)
        return ()

    def take(self) -> list[Batch]:
        batches, self._batches, self._bytes = self._batches, [], 0
        return batches


def _rows_in(batches: list[Batch]) -> int:
    return sum(int(batch.segments["count"].sum()) for batch in batches)


async def _record(files: "_Files", outbox: Outbox, waiting: _Batches) -> None:
    link = outbox.link
    while True:
        await outbox.wait(time.monotonic() + _GATHER_SECONDS)
        batches, frames = waiting.take(), outbox.take(_WRITE_BYTES, _value_bytes)
        if not (batches or frames):
            continue
        took_all = not outbox
        lost, failed, error = await in_thread(partial(files.write, batches, frames))
        link.connected, link.disk_error = error is None, error
        if error:
            log.error("sink %r can't write, and counts the rows: %s", link.name, error)
        events = [frame for frame in failed if frame.is_event]
        link.missed += lost + sum(map(len, failed)) - len(events)
        outbox.settle(_rows_in(batches) + sum(map(len, frames)) - len(events))
        outbox.put_back(events)
        if error or took_all:  # Each file costs as much as a dozen rows.
            await asyncio.sleep(min(max(_GATHER_SECONDS, files.touched / 1000), _LONGEST_GATHER))


def _value_bytes(frame: Frame) -> int:
    """Without Python's overhead. A file costs as much as dozens of rows, so many streams of single
    samples keep up only if each has many in a batch."""
    return sum(values.nbytes for values in frame.fields.values())


class _Files:
    """The current file of each stream. Only one thread at a time uses it."""

    def __init__(self, settings: FileSink, link: Link) -> None:
        self._settings, self._link = settings, link
        self._volumes: OrderedDict[str, tuple[object, Volume]] = OrderedDict()
        self.touched = 0
        """Files, in the last write."""
        self._retention = Retention(settings.directory, settings.keep) if settings.keep else None

    def close(self) -> None:
        if self._retention:
            self._retention.save()

    def write(
        self, batches: list[Batch], frames: list[Frame]
    ) -> tuple[int, list[Frame], OSError | None]:
        """What could not be written: the batches' rows, the frames, and the last reason why."""
        lost, cause, self.touched = 0, None, 0
        if self._retention:
            self._retention.read_clock()
        for piece in self._settings.volume.pieces_of(batches):
            try:
                piece.append(self._current(piece.stream, piece.shape))
                self._link.messages += piece.messages
            except OSError as error:
                lost, cause = lost + piece.rows, error
        by_stream = defaultdict(list)
        for frame in self._settings.select(frames):  # Some may have been queued before a reload.
            by_stream[frame.stream].append(frame)
        failed = []
        for stream, its_frames in by_stream.items():
            for shape, alike in itertools.groupby(its_frames, lambda f: (f.dt, layout(f))):
                run = list(alike)
                try:
                    self._current(stream, shape).append(run)
                    self._link.messages += len(run)
                except OSError as error:
                    failed += run
                    cause = error
        return lost, failed, cause

    def _current(self, stream: str, shape: object) -> Volume:
        self.touched += 1
        now = time.time()
        edition = (shape, now // self._settings.rotate)
        known, volume = self._volumes.pop(stream, (None, None))
        if (
            volume is None
            or edition != known
            or volume.is_full(self._settings.max_bytes)
            or volume.size != _size_on_disk(volume.path)  # Someone has moved or changed it.
        ):
            volume = self._begin(self._settings.directory / folder_of(stream), now)
        self._volumes[stream] = edition, volume
        if len(self._volumes) > self._link.most_names:
            self._volumes.popitem(last=False)
        return volume

    def _begin(self, folder: Path, now: float) -> Volume:
        kind = self._settings.volume
        folder.mkdir(parents=True, exist_ok=True)
        if self._retention:
            self._delete_before(self._retention.cutoff(), folder)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
        volume, numbers = kind(folder / stamp), itertools.count(1)
        while volume.path.exists():
            volume = kind(folder / f"{stamp}_{next(numbers):03}")
        volume.path.touch(exist_ok=False)
        return volume

    def _delete_before(self, cutoff: float, folder: Path) -> None:
        suffixes = self._settings.volume.suffixes
        for path in sorted(folder.glob(f"*{suffixes[0]}")):
            if _OWN_STEM.fullmatch(path.stem) and path.stat().st_mtime < cutoff:
                for suffix in suffixes:
                    path.with_suffix(suffix).unlink(missing_ok=True)
                log.info("sink %r deleted %s, which was older than its keep", self._link.name, path)


def _size_on_disk(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return None


def folder_of(stream: str) -> Path:
    """A relative path, with a level for each of the name's, that no other name has.

    >>> folder_of("ahead/../mast 1//Tromsø").as_posix()
    'ahead/%2E%2E/mast%201/%/Tromsø'
    """
    return Path(*map(_folder_name, stream.split("/")))


def _folder_name(level: str) -> str:
    name = re.sub(r"[^\w-]|^-", lambda match: "%" + match[0].encode().hex("%").upper(), level)
    if len(name.encode()) > _LONGEST_LEVEL:
        return f"{name[:40]}~{hashlib.sha256(level.encode()).hexdigest()[:32]}"
    return name or "%"
