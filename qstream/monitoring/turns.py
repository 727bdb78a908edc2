"""Long reads of the daemon's state, in slices that delay no sample."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

Item = TypeVar("Item")

SLICE_SECONDS = 0.001


async def in_turns(items: Iterable[Item]) -> AsyncIterator[Item]:
    """The items, with a turn for the event loop between some. A thread would instead fight the
    loop for the GIL at every socket call."""
    pause = time.perf_counter() + SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > pause:
            await asyncio.sleep(0)
            pause = time.perf_counter() + SLICE_SECONDS
