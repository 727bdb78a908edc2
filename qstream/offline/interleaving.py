"""The streams of a table in time order, as they would arrive live, however the table is sorted."""

import heapq
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager

from qstream.frame import Frame

_STORED_BYTES = 2**15
"""Of one frame on the disk. One such frame of each stream is in memory."""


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
