"""HTTP: each request holds whole messages, as a weather station uploads them."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import ClassVar, Literal, Self

from aiohttp import web
from pydantic import model_validator

from qstream.core.errors import InputError, RefusalError
from qstream.net.connections import HTTP_SENSORS, Connections
from qstream.net.credentials import TokenSettings, is_authorised
from qstream.net.link import Context
from qstream.net.web_server import read_body, serving_app
from qstream.sources.carrier import CLOSED, Address, Carrier, Inbox, check_exposure

_LONGEST_BODY = 2**20
_LONGEST_WAIT = 30.0
_OF_A_BROWSER = ("Origin", "Referer", "Sec-Fetch-Site")
"""Any web page can have a browser send to loopback."""


class HttpSource(TokenSettings, Carrier):
    """Takes a POST or PUT of up to 1 MiB on any path, and a `form` by GET too."""

    type: Literal["http"]
    bind: Address
    """`HOST:PORT` to listen on."""
    acknowledges: ClassVar[bool] = True
    _token: bytes | None = None

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        cure = "token_env, token_file or trusted_network = true"
        check_exposure(self.bind, self.has_token or self.trusted_network, cure)
        return self

    def attach(self, context: Context) -> None:
        with suppress(InputError):  # For `check` to report.
            self._token = self.read_token()  # So that a reload follows an edit of its file.

    def describe(self) -> str:
        return f"{self.reading.payload} by HTTP on {self.bind}{' with a token' * self.has_token}"

    def check(self) -> None:
        self.read_token()

    @asynccontextmanager
    async def carrying(self, inbox: Inbox) -> AsyncIterator[None]:
        token, longest = self.read_token(), max(_LONGEST_BODY, self.reading.payload_bytes)

        def refuse(request: web.Request, status: int, reason: str, why: str) -> web.Response:
            inbox.put(inbox.topic_of(request.remote), [RefusalError(reason, why)])
            return web.Response(status=status, text=f"{why}\n")

        async def receive(request: web.Request) -> web.Response:
            if token and not _shows(request, token):
                return refuse(request, 401, "token", "the token is wrong or absent")
            if not token and any(name in request.headers for name in _OF_A_BROWSER):
                return refuse(request, 403, "token", "a browser needs a token")
            if request.method not in ("GET", "POST", "PUT"):
                return refuse(request, 405, "malformed", "a source takes GET, POST or PUT")
            body = await read_body(request, longest)
            if isinstance(body, RefusalError):
                return refuse(
                    request, 413 if body.reason == "size" else 400, body.reason, str(body)
                )
            if self.reading.payload == "form" and not body.strip():
                body = request.rel_url.raw_query_string.encode(errors="replace")
            if not body.strip():
                return refuse(request, 400, "malformed", "a request has no message")
            if inbox.link.closing:
                return refuse(request, 503, "closed", "the source is closing")
            return await _hand_over(inbox, request.remote or "", body)

        def count_unparsed(sender: str) -> None:
            inbox.put(inbox.topic_of(sender), [RefusalError("malformed", "not an HTTP request")])

        app, link = web.Application(), inbox.link
        app.router.add_route("*", "/{path:.*}", receive)
        name = f"source {link.name!r}"
        connections = Connections(name, link.count_connections(), HTTP_SENSORS, longest)
        # A station may hang up as soon as it has sent.
        async with serving_app(
            app, self.bind, connections, cancels_handlers=False, on_unparsed=count_unparsed
        ):
            link.connected = True
            yield


async def _hand_over(inbox: Inbox, sender: str, body: bytes) -> web.Response:
    """200 means that the stages have taken every sample in it."""
    outcomes: asyncio.Queue[RefusalError | None] = asyncio.Queue()
    if not inbox.put_whole(sender, body, outcomes.put_nowait):
        return web.Response(status=503, text="the queue is full\n")
    try:
        async with asyncio.timeout(_LONGEST_WAIT):
            refusal = await outcomes.get()
    except TimeoutError:
        return web.Response(status=503, text="it has yet to be taken\n")
    if refusal is None:
        return web.Response()
    return web.Response(status=503 if refusal is CLOSED else 400, text=f"{refusal}\n")


def _shows(request: web.Request, token: bytes) -> bool:
    """In its header, or as a level of the path, which is all that some stations can set."""
    levels = (level.encode(errors="replace") for level in request.path.split("/"))
    in_path = any(hmac.compare_digest(level, token) for level in levels)
    return in_path or is_authorised(request.headers.get("Authorization", ""), token)
