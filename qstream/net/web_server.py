"""An HTTP server whose connections are bounded, and whose log quotes no request."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import cast

from aiohttp import web
from aiohttp.abc import AbstractAccessLogger
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from qstream.core.errors import RefusalError
from qstream.net.connections import Connections, listening

log = logging.getLogger(__name__)

_NO_SLASH = re.compile(rb"\A((?:GET|POST) )(?![/*]|https?:)")
"""A weather station sends its path as the user typed it."""
_silent = logging.Logger(__name__, logging.CRITICAL)
"""aiohttp's own messages quote requests, and so their tokens."""


@asynccontextmanager
async def serving_app(
    app: web.Application,
    address: str,
    connections: Connections,
    *,
    cancels_handlers: bool,
    on_unparsed: Callable[[str], None] = lambda _: None,
) -> AsyncIterator[None]:
    """If it `cancels_handlers`, a request is given up when its client has gone.

    `on_unparsed` is given the address of a client whose bytes were no request.
    """

    class Unparsed(AbstractAccessLogger):
        def log(self, request: web.BaseRequest, response: web.StreamResponse, time: float) -> None:
            if not isinstance(request, web.Request) or request.method == "UNKNOWN":
                on_unparsed(request.remote or "")

    app.middlewares.append(_log_faults)
    runner = web.AppRunner(
        app,
        access_log=_silent,
        access_log_class=Unparsed,
        logger=_silent,
        shutdown_timeout=0.2,
        handler_cancellation=cancels_handlers,
        keepalive_timeout=10**9,  # What is idle is for `connections` to say.
    )
    await runner.setup()
    server = cast(web.Server, runner.server)
    try:
        with connections.watching():
            async with listening(address, lambda: _Watched(server(), connections)):
                yield
    finally:
        await runner.cleanup()


def note_whole(request: web.Request) -> None:
    """All of a request has come, and its client counts as one that has sent."""
    if watched := _watching(request):
        watched.connections.note_message(watched.client)
        watched.connections.note_unfinished(watched.client, 0)


async def read_body(request: web.Request, longest: int) -> bytes | RefusalError:
    body = bytearray()
    try:
        async for piece in request.content.iter_any():
            body += piece
            if len(body) > longest:
                return RefusalError("size", f"a body has at most {longest} bytes")
            if watched := _watching(request):  # A compressed body is more than the bytes that came.
                size = max(len(body), watched.connections.unfinished(watched.client))
                watched.connections.note_unfinished(watched.client, size)
    except (OSError, web.RequestPayloadError, HttpProcessingError) as error:
        error.__traceback__ = None  # Or a cycle keeps all that came until a full collection.
        return RefusalError("cut_line", "a body was cut short or damaged")
    note_whole(request)
    return bytes(body)


@web.middleware
async def _log_faults(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException:
        raise
    except Exception:
        log.exception("can't answer a request")
        raise


class _Watched(asyncio.Protocol):
    """Passes a connection on to aiohttp, which says nothing of one until its headers have ended."""

    def __init__(self, inner: asyncio.Protocol, connections: Connections) -> None:
        self._inner, self.connections = inner, connections

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._inner.connection_made(transport)
        self.client = self.connections.admit_transport(transport)

    def data_received(self, data: bytes) -> None:
        if not self.connections.unfinished(self.client):
            data = _NO_SLASH.sub(rb"\1/", data, 1)
        self._inner.data_received(data)
        size = self.connections.unfinished(self.client) + len(data)
        self.connections.note_unfinished(self.client, size)

    def connection_lost(self, error: Exception | None) -> None:
        self.connections.remove(self.client)
        self._inner.connection_lost(error)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


def _watching(request: web.Request) -> _Watched | None:
    """None once the client has gone."""
    return cast(_Watched, request.transport.get_protocol()) if request.transport else None
