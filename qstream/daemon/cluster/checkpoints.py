"""A partition's checkpoint on NATS, in as many pieces as its size takes."""

import asyncio
from collections.abc import Iterator

import msgpack

from qstream.daemon.cluster.scheduler import Scheduler
from qstream.daemon.cluster.state import PartitionState
from qstream.errors import InputError
from qstream.transports.nats.connection import retry_request
from qstream.transports.nats.log import JetStreamLog

_PIECE_BYTES = 2**19
_ATTEMPTS = 3
"""A newly chosen leader may not yet show what its peers hold."""


async def write(
    state: PartitionState, log: JetStreamLog, scheduler: Scheduler
) -> tuple[list[int], float]:
    """Store the pieces, and give their positions and the processor time of encoding them."""
    parts = map(msgpack.packb, state.save())
    positions, pending, cost, more = [], bytearray(), 0.0, True
    while more:
        encoded, seconds = await scheduler.take(parts)
        pending += b"".join(encoded)
        cost, more = cost + seconds, bool(encoded)
        while len(pending) >= (_PIECE_BYTES if more else 1):
            positions.append(await log.append(bytes(pending[:_PIECE_BYTES])))
            del pending[:_PIECE_BYTES]
    return positions, cost


async def read(
    state: PartitionState, log: JetStreamLog, positions: list[int], scheduler: Scheduler
) -> None:
    """Restore a partition, or raise an `InputError` that says what is wrong with its checkpoint."""
    unpacker = msgpack.Unpacker(max_buffer_size=0)

    def restore() -> Iterator[None]:
        try:
            for data in unpacker:
                state.restore(data)
                yield
        except (ValueError, TypeError) as error:
            raise InputError(str(error)) from None

    for position in positions:
        unpacker.feed(await _fetch(log, position))
        steps = restore()
        while (await scheduler.take(steps))[0]:
            pass
    if positions and not state.last.position:
        raise InputError("it is cut short")


async def _fetch(log: JetStreamLog, position: int) -> bytes:
    for attempt in range(_ATTEMPTS):
        await asyncio.sleep(attempt)
        if piece := await retry_request("read a checkpoint", lambda: log.get(position)):
            return piece.data or b""
    raise InputError(f"its piece {position} is missing")
