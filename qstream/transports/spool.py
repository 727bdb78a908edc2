"""Room on disk for a burst of results that a file sink can't format as fast as it comes."""

import asyncio
import mmap
import tempfile
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from qstream.arrays import Array
from qstream.frame import Frame
from qstream.transports.outbox import Outbox
from qstream.transports.tasks import in_thread

MOST_QUEUES = 32
"""The bound on what is spooled, as a multiple of `limits.queue_bytes`."""
_SPOOLED_BYTES = 2048
"""What a spooled frame still takes in memory."""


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
