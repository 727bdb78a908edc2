"""A daemon's web server: `/metrics`, `/healthz`, `/readyz` and the live page."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from qstream.config import MetricsSettings
from qstream.daemon.archiver import Archiver
from qstream.daemon.web.access import Access
from qstream.daemon.web.routes import Page
from qstream.monitoring.metrics import collect
from qstream.monitoring.status import Status
from qstream.net.connections import READERS, Connections
from qstream.net.web_server import note_whole, serving_app

_TEXT_FORMAT = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


class _Probes:
    def __init__(self, access: Access, status: Status) -> None:
        self._access, self._status = access, status
        self._turn = asyncio.Lock()

    async def metrics(self, request: web.Request) -> web.StreamResponse:
        self._access.check_metrics(request)
        async with self._turn:  # However many ask at once, a sample waits for one slice.
            interruptions = self._status.alarms.interruptions
            page = await collect(self._status)
        response = web.StreamResponse(headers=_TEXT_FORMAT)
        response.content_length = sum(map(len, page))
        with suppress(ConnectionError):  # A scraper that gave up is no fault of ours.
            await response.prepare(request)
            for piece in page:
                if self._status.alarms.interruptions != interruptions:
                    response.force_close()  # Its alarms' states are from before a freeze.
                    break
                await response.write(piece)
                await asyncio.sleep(0)
        return response

    async def health(self, _: web.Request) -> web.Response:
        """The loop that answers is the one that filters, so any answer is a sign of life."""
        return web.Response(text="ok\n")

    async def readiness(self, _: web.Request) -> web.Response:
        if not self._status.ready:
            raise web.HTTPServiceUnavailable(text="not ready\n")
        return web.Response(text="ready\n")


@web.middleware
async def _note_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A reader that stops reading begins no further request, and so is closed as idle."""
    note_whole(request)
    return await handler(request)


@asynccontextmanager
async def serving(
    settings: MetricsSettings, status: Status, archiver: Archiver
) -> AsyncIterator[Access]:
    access, app = Access(settings), web.Application(middlewares=[_note_request])
    probes, listen = _Probes(access, status), settings.listen
    app.add_routes(Page(access, status, archiver).routes())
    app.router.add_get("/metrics", probes.metrics, allow_head=False)
    app.router.add_get("/healthz", probes.health)
    app.router.add_get("/readyz", probes.readiness)
    connections = Connections("the metrics port", status.connections, READERS)
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(
                serving_app(app, listen, connections, cancels_handlers=True)
            )
        except OSError as error:
            cause = (error.strerror or str(error)).rpartition(": ")[2]
            raise OSError(f"metrics: can't listen on {listen}: {cause}") from None
        yield access
