"""Background work: running it, waiting for it, and trying it again."""

import asyncio
import concurrent.futures
import logging
import math
import random
import ssl
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS = 0.005

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5.0

# OpenSSL's X509_V_ERR codes, from INVALID_CA to CA_CERT_MISSING_KEY_USAGE, of X509_STRICT checks.
_STRICT_CHECKS = range(79, 93)
_STRICT_ADVICE = (
    "From Python 3.13, certificates must follow RFC 5280. Issue the CA's again, with the same key "
    "and subject and `-addext keyUsage=critical,keyCertSign,cRLSign`; see Certificates in "
    "docs/operations.md"
)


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


async def retry(
    purpose: str,
    attempt: Callable[[], Awaitable[T]],
    errors: tuple[type[Exception], ...] = (OSError,),
    longest: float = LONGEST_PAUSE,
) -> T:
    """Call `attempt` until it returns. Each of `errors` is logged as "can't `purpose`".

    The pause doubles up to `longest` seconds. An attempt that lasted, such as a connection that
    served for a while, makes it short again.
    """
    pause = first = min(FIRST_PAUSE, longest)
    while True:
        began = time.monotonic()
        try:
            return await attempt()
        except* errors as group:
            message, kind = "can't %s, and will try again: %s", {"kind": purpose}
            log.warning(message, purpose, cause_of(group), extra=kind)
        if time.monotonic() - began > 2 * longest:
            pause = first
        await asyncio.sleep(pause * random.uniform(0.5, 1.0))
        pause = min(2 * pause, longest)


def cause_of(error: BaseException) -> str:
    """An error in words, with its cure where that is known."""
    if isinstance(error, BaseExceptionGroup):
        return cause_of(error.exceptions[0])
    if isinstance(error, ssl.SSLCertVerificationError) and error.verify_code in _STRICT_CHECKS:
        return f"{error.verify_message}. {_STRICT_ADVICE}"
    return str(error) or type(error).__name__
