"""A daemon's web server: `/metrics`, `/healthz`, `/readyz` and the live page."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from qstream.config import MetricsSettings
from qstream.daemon.page.routes import Page
from qstream.monitoring.collector import collect
from qstream.monitoring.status import Status
from qstream.transports.addresses import split_listen

SLOWEST_READER = 60.0
_TEXT_FORMAT = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


class _Probes:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._turn = asyncio.Lock()

    async def metrics(self, request: web.Request) -> web.StreamResponse:
        async with self._turn:  # However many ask at once, a sample waits for one slice.
            page = await collect(self._status)
        response = web.StreamResponse(headers=_TEXT_FORMAT)
        response.content_length = sum(map(len, page))
        with suppress(ConnectionError):  # A scraper that gave up is no fault of ours.
            await response.prepare(request)
            for piece in page:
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
async def _in_time(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Hang up on a reader that stops reading, so that it holds no memory."""
    try:
        async with asyncio.timeout(SLOWEST_READER):
            response = await handler(request)
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()
            return response
    except TimeoutError:
        if request.transport:
            request.transport.abort()
        raise web.HTTPRequestTimeout from None


@asynccontextmanager
async def serving(settings: MetricsSettings, status: Status) -> AsyncIterator[None]:
    pages, app, listen = _Probes(status), web.Application(middlewares=[_in_time]), settings.listen
    app.add_routes(Page(settings, status).routes())
    app.router.add_get("/metrics", pages.metrics, allow_head=False)
    app.router.add_get("/healthz", pages.health)
    app.router.add_get("/readyz", pages.readiness)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_listen(listen)).start()
        except OSError as error:
            cause = (error.strerror or str(error)).rpartition(": ")[2]
            raise OSError(f"metrics: can't listen on {listen}: {cause}") from None
        yield
    finally:
        await runner.cleanup()
