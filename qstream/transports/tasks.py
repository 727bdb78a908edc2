"""Background work, and waiting for it."""

import asyncio
import concurrent.futures
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.005


@asynccontextmanager
async def running(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` beside the body, and stop it afterwards."""
    async with asyncio.TaskGroup() as group:
        task = group.create_task(work)
        try:
            yield
        finally:
            while task.cancel():  # A second time cuts short a wait on a stalled peer.
                await asyncio.wait([task], timeout=0.2)


async def in_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but work that hangs holds up neither other work nor the exit."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def until(condition: Callable[[], object], seconds: float = math.inf) -> None:
    """Poll until `condition` holds, or `seconds` have passed. It is for waits that are rare."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)


async def wait_for_event(event: asyncio.Event, deadline: float = math.inf) -> None:
    """Wait until `event` is set, or `time.monotonic()` is at `deadline`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(deadline - time.monotonic() if deadline < math.inf else None):
            await event.wait()
