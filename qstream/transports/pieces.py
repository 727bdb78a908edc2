"""The memory that a frame holds, and cutting it down to a size."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from qstream.frame import Frame
from qstream.transports.queue import OBJECT_BYTES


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
