"""Serves the page and `/api`. However many browsers are open, they cost a fixed share of a core."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from pydantic_core import to_json

from qstream.core.settings import parse_duration
from qstream.daemon.archiver import Archiver
from qstream.daemon.web import documents, history
from qstream.daemon.web.access import Access
from qstream.daemon.web.documents import Document
from qstream.engine.snapshot import Key
from qstream.monitoring.status import Status
from qstream.monitoring.turns import in_turns

CPU_SHARE = 0.005
"""The part of a core that keeping one document fresh may take,"""
LONGEST_REUSE = 4.0
"""unless it would then be older than this many seconds."""
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
}

_Handler = Callable[[web.Request], Awaitable[web.Response]]


class Page:
    def __init__(self, access: Access, status: Status, archiver: Archiver) -> None:
        self._access, self._status, self._archiver = access, status, archiver
        self._listing_turn, self._stream_turn = asyncio.Lock(), asyncio.Lock()
        """Apart, since a stream's history may wait for the disk."""
        self._fresh: dict[Hashable, tuple[bytes, float]] = {}
        """Documents, each with the time until which it is used again."""

    def routes(self) -> Iterator[web.RouteDef]:
        handlers: dict[str, _Handler] = {
            "/api/streams": partial(self._listing, "streams", self._streams),
            "/api/alarms": partial(self._listing, "alarms", documents.alarms),
            "/api/stream": self._stream,
        }
        for file in (files(__package__) / "static").iterdir():
            path = "/" if file.name == "index.html" else f"/static/{file.name}"
            handlers[path] = partial(_file, file.read_bytes(), _TYPES[PurePath(file.name).suffix])
        return (web.get(path, partial(self._guarded, each)) for path, each in handlers.items())

    async def _guarded(self, handler: _Handler, request: web.Request) -> web.Response:
        self._access.check_page(request)
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    def _streams(self, status: Status) -> Iterator[Document]:
        return documents.streams(status, self._archiver.earlier)

    async def _listing(
        self, name: str, rows: Callable[[Status], Iterator[Document]], _: web.Request
    ) -> web.Response:
        def pieces() -> Iterator[bytes]:
            yield _encode(documents.daemon(self._status) | {name: []})[:-2]
            for number, row in enumerate(rows(self._status)):
                yield b"," * (number > 0) + _encode(row)
            yield b"]}"

        async def write(costs: list[float]) -> bytes:
            return b"".join([piece async for piece in in_turns(_timed(pieces(), costs))])

        return await self._reused(self._listing_turn, name, write)

    async def _stream(self, request: web.Request) -> web.Response:
        key = Key(request.query.get("stage", ""), request.query.get("stream", ""))
        try:
            span = parse_duration(request.query.get("span", "0s"))
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"span: {error}\n") from None

        async def write(costs: list[float]) -> bytes:
            status, earlier, began = self._status, self._archiver.earlier, time.process_time()
            past = await history.read(self._archiver, status, key, span)
            stream = documents.stream(status, earlier, key)
            body = _encode(documents.daemon(status) | {"stream": stream and stream | past})
            costs.append(time.process_time() - began)
            return body

        return await self._reused(self._stream_turn, (key, span), write)

    async def _reused(
        self, turn: asyncio.Lock, key: Hashable, write: Callable[[list[float]], Awaitable[bytes]]
    ) -> web.Response:
        """`write` makes the document, and lists the seconds that this took."""
        async with turn:
            now, interruptions = time.monotonic(), self._status.alarms.interruptions
            key = key, interruptions
            self._fresh = {name: each for name, each in self._fresh.items() if each[1] > now}
            body, _ = self._fresh.get(key, (None, None))
            if body is None:
                costs: list[float] = []
                body = await write(costs)
                self._fresh[key] = body, now + min(sum(costs) / CPU_SHARE, LONGEST_REUSE)
            if self._status.alarms.interruptions != interruptions:
                raise web.HTTPServiceUnavailable(text="the daemon was interrupted; ask again\n")
            return web.Response(body=body, content_type="application/json")


def _timed(pieces: Iterator[bytes], costs: list[float]) -> Iterator[bytes]:
    began = time.perf_counter()
    for piece in pieces:
        costs.append(time.perf_counter() - began)
        yield piece
        began = time.perf_counter()


def _encode(document: Document) -> bytes:
    return to_json(document, inf_nan_mode="null")


async def _file(body: bytes, content_type: str, _: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8")
