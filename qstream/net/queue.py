"""The queue, bounded in bytes, between the daemon and whatever keeps its own pace; and frames
cut to a size.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from qstream.core.frame import Frame
from qstream.net.background import until, wait_for_event
from qstream.net.counters import Link

T = TypeVar("T")

BATCH_BYTES = 2**17
OBJECT_BYTES = 256
"""What Python's own objects add to an item, or to an array."""


class BoundedQueue(Generic[T]):
    """First in, first out. The queues of one link share its `limits.queue_bytes`.

    A writer asks `is_full`, and then drops and counts, or waits. So one item may pass the limit,
    and none is too large ever to enter.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._entries: deque[tuple[T, int]] = deque()
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[tuple[T, int]]:
        """Each item and the size that it was given, oldest first."""
        return iter(self._entries)

    @property
    def is_full(self) -> bool:
        return self._link.queued_bytes >= self._link.limits.queue_bytes

    @property
    def first(self) -> T:
        return self._entries[0][0]

    def put(self, item: T, size: int, *, front: bool = False) -> None:
        (self._entries.appendleft if front else self._entries.append)((item, size))
        self._link.queued_bytes += size + OBJECT_BYTES
        self._filled.set()

    def pop(self) -> T:
        item, size = self._entries.popleft()
        self._link.queued_bytes -= size + OBJECT_BYTES
        return item

    def take(self, budget: float = BATCH_BYTES) -> list[T]:
        """The oldest item, if there is one, and as many more as fit in `budget` bytes with it."""
        taken: list[T] = []
        while self._entries:
            budget -= self._entries[0][1] + OBJECT_BYTES
            if budget < 0 and taken:
                break
            taken.append(self.pop())
        return taken

    def replace(self, substitutes: Mapping[T, tuple[T, int]]) -> None:
        """Put other items, with their sizes, in the places of those that are still queued."""
        for _ in range(len(self)):
            entry = self._entries[0]
            self.put(*substitutes.get(self.pop(), entry))

    async def wait(self, deadline: float = math.inf) -> None:
        """Wait for an item, or until `time.monotonic()` is at `deadline`. It always yields."""
        if self._entries:
            await asyncio.sleep(0)
        else:
            self._filled.clear()
            await wait_for_event(self._filled, deadline)

    async def wait_for_room(self) -> None:
        """Back-pressure: wait while the link's queues are full."""
        await until(lambda: not self.is_full)


def footprint(frame: Frame) -> int:
    """About the bytes of memory that a frame holds, with a time for each row."""
    return sum([values.nbytes + OBJECT_BYTES for values in frame.fields.values()]) + 8 * len(frame)


def detached(frame: Frame) -> Frame:
    """A copy to keep. A result is a view, which would hold its whole batch in memory."""
    fields = {name: values.copy() for name, values in frame.fields.items()}
    t = frame.t.copy() if isinstance(frame.t, np.ndarray) else frame.t
    return replace(frame, fields=fields, t=t)


def pieces(frame: Frame, size: int, most: int) -> list[Frame]:
    """A frame of `size`, in any unit, as pieces of about `most`. One row is never cut.

    >>> [(p.seq, len(p)) for p in pieces(Frame("a", {"x": np.ones(5)}, seq=0), 5, 2)]
    [(0, 2), (2, 2), (4, 1)]
    """
    rows = len(frame)
    if size <= most or rows <= 1 or not frame.can_be_cut:
        return [frame]
    step = max(rows * most // size, 1)
    return [frame.cut(start, start + step) for start in range(0, rows, step)]


def encoded_pieces(
    frame: Frame, encode: Callable[[Frame], bytes], most: int
) -> Iterator[tuple[Frame, bytes]]:
    """Pieces with their payloads, of at most `most` bytes unless they can be cut no further."""
    payload = encode(frame)
    # Each piece has a header of its own, so it aims a little lower.
    parts = pieces(frame, len(payload), most * 7 // 8) if len(payload) > most else [frame]
    if len(parts) == 1:
        yield frame, payload
    else:
        for part in parts:
            yield from encoded_pieces(part, encode, most)
