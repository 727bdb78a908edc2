"""The one driver of the router for which no time passes, and the order in which it is fed."""

import heapq
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager

from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.engine.results import Results
from qstream.engine.router import Router
from qstream.toolkit.task import Task

_NOW = 0.0
"""Its clock stands still, so no stream goes stale and no wait runs out before `finish`."""

_STORED_BYTES = 2**15
"""Of one frame on the disk. One such frame of each stream is in memory."""


class OfflineDriver:
    def __init__(self, tasks: Mapping[str, Task], limits: Limits) -> None:
        self.router = Router(tasks, limits, live=False)

    @property
    def joins_streams(self) -> bool:
        """Whether a stage pairs the samples of several streams, which must then be interleaved."""
        return any(task.ring or task.side_streams("*") for task in self.router.tasks.values())

    def feed(self, frame: Frame) -> Results:
        return self.router.process([frame], _NOW)

    def finish(self) -> Results:
        """End the input: the results of samples that still wait for a rate or another stream."""
        return self.router.tick(_NOW, flush=True)

    def raise_refusal(self) -> None:
        """Raise, once, what a daemon would log and count."""
        for group in self.router.groups.values():
            error, group.failure, group.refusal = group.failure or group.refusal, None, None
            if error:
                raise error


def row_bytes(frame: Frame) -> int:
    """The size of one sample, with its time."""
    return 8 + sum(values[0].nbytes for values in frame.fields.values())


def pieces(frame: Frame, rows: int) -> Iterator[Frame]:
    """A frame in pieces of at most `rows` samples, but at least one."""
    rows = max(rows, 1)
    return (frame.cut(start, start + rows) for start in range(0, len(frame), rows))


@contextmanager
def interleaved(
    frames: Iterable[Frame], cut: Callable[[Frame], Iterable[Frame]] = lambda frame: (frame,)
) -> Iterator["Interleaving"]:
    """Sort frames through a temporary file, so that memory does not grow with their number."""
    try:
        with closing(sqlite3.connect("")) as store:
            yield Interleaving(store, frames, cut)
    except sqlite3.OperationalError as error:
        raise OSError(f"can't sort the streams in a temporary file (see TMPDIR): {error}") from None


class Interleaving:
    """Gives the pieces that `cut` makes of each frame. Each stream keeps its own order."""

    def __init__(
        self,
        store: sqlite3.Connection,
        frames: Iterable[Frame],
        cut: Callable[[Frame], Iterable[Frame]],
    ) -> None:
        self.progress = 0.0
        self._store, self._cut = store, cut
        self._numbers: dict[str, int] = {}
        self._samples = 0
        store.execute("CREATE TABLE frames (stream INTEGER, frame BLOB)")
        store.execute("CREATE INDEX streams ON frames (stream)")
        for frame in frames:
            number = self._numbers.setdefault(frame.stream, len(self._numbers))
            self._samples += len(frame)
            stored = pieces(frame, _STORED_BYTES // row_bytes(frame))
            rows = ((number, pickle.dumps(piece)) for piece in stored)
            store.executemany("INSERT INTO frames VALUES (?, ?)", rows)

    def __iter__(self) -> Iterator[Frame]:
        for frame in heapq.merge(*map(self._stream, self._numbers.values()), key=_start):
            self.progress += len(frame) / self._samples
            yield frame

    def _stream(self, number: int) -> Iterator[Frame]:
        query = "SELECT frame FROM frames WHERE stream = ? ORDER BY rowid"
        for (stored,) in self._store.execute(query, (number,)):
            yield from self._cut(pickle.loads(stored))


def _start(frame: Frame) -> float:
    return (frame.seq or 0) if frame.t is None else float(frame.times()[0])
