"""A connection that outlives its servers, and retries of the requests that fail meanwhile."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from nats.aio.client import Client
from nats.errors import Error

from qstream.config.cluster import NatsSettings
from qstream.core.errors import InputError
from qstream.net.background import cause_of, retry

log = logging.getLogger(__name__)

T = TypeVar("T")

TRANSIENT = (Error, TimeoutError, ConnectionError)
"""What a request raises while a server restarts or a leader is chosen."""
REQUEST_SECONDS = 2.0
RETRY_SECONDS = 0.2
MESSAGE_BYTES = 2**20
"""A server's default `max_payload`, which includes the headers."""
PAYLOAD_BYTES = MESSAGE_BYTES - 2**13


@asynccontextmanager
async def connected(settings: NatsSettings) -> AsyncIterator[Client]:
    """Wait for a server for as long as it takes, unless one scheduler us away."""
    client, refusal = Client(), asyncio.get_running_loop().create_future()

    async def report(error: Exception) -> None:
        refused = isinstance(error, ssl.SSLError) or any(
            word in str(error).lower() for word in ("authorization", "permissions", "secure")
        )
        if refused and not refusal.done():
            refusal.set_result(cause_of(error))
        log.warning("NATS: %s", cause_of(error))

    connecting = asyncio.create_task(
        client.connect(
            list(settings.servers),
            name="qstream",
            user=settings.username,
            password=settings.read_password(),
            tls=settings.tls_context(),
            error_cb=report,
            max_reconnect_attempts=-1,
            reconnect_time_wait=RETRY_SECONDS,  # type: ignore[arg-type]
            ping_interval=1,
            max_outstanding_pings=4,
        )
    )
    try:
        await asyncio.wait([connecting, refusal], return_when=asyncio.FIRST_COMPLETED)
        if refusal.done():
            raise InputError(f"can't join {NatsSettings.describe(settings)}: {refusal.result()}")
        await connecting
        if client.max_payload < MESSAGE_BYTES:
            raise InputError(f"the NATS server's max_payload must be at least {MESSAGE_BYTES}")
        yield client
    finally:
        connecting.cancel()
        with suppress(*TRANSIENT, OSError):
            await asyncio.wait_for(client.close(), RETRY_SECONDS)


async def retry_request(purpose: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Try something that is safe to repeat until it succeeds."""
    return await retry(purpose, attempt, TRANSIENT, RETRY_SECONDS)
