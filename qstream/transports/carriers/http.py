"""HTTP: each POST holds whole messages, as a weather station uploads them."""

import hmac
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal, Self

from aiohttp import web
from pydantic import model_validator

from qstream.errors import InputError, RefusalError
from qstream.settings import LocalPath
from qstream.transports.addresses import split_listen
from qstream.transports.carriers.carrier import Address, Carrier, check_exposure
from qstream.transports.carriers.inbox import Inbox
from qstream.transports.credentials import read_secret

_LONGEST_BODY = 2**20
_SHORTEST_TOKEN = 16
_silent = logging.Logger(__name__, logging.CRITICAL)
"""The server's own messages quote requests, and so their tokens."""


class HttpSource(Carrier):
    type: Literal["http"]
    bind: Address
    token_env: str | None = None
    token_file: LocalPath | None = None
    trusted_network: bool = False

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if self.token_env and self.token_file:
            raise ValueError("give one of token_env and token_file")
        guarded = bool(self.token_env or self.token_file or self.trusted_network)
        check_exposure(self.bind, guarded, "token_env, token_file or trusted_network = true")
        return self

    def describe(self) -> str:
        guard = " with a token" if self.token_env or self.token_file else ""
        return f"{self.reading.payload} by HTTP POST on {self.bind}{guard}"

    def check(self) -> None:
        self._read_token()

    def _read_token(self) -> str | None:
        token = read_secret("token", self.token_env, self.token_file)
        if token is not None and len(token.strip()) < _SHORTEST_TOKEN:
            raise InputError(f"a token needs at least {_SHORTEST_TOKEN} characters")
        return token and token.strip()

    @asynccontextmanager
    async def carrying(self, inbox: Inbox) -> AsyncIterator[None]:
        token, longest = self._read_token(), max(_LONGEST_BODY, self.reading.payload_bytes)

        def refuse(request: web.Request, status: int, reason: str, why: str) -> web.Response:
            inbox.put(inbox.topic_of(request.remote), [RefusalError(reason, why)])
            return web.Response(status=status, text=f"{why}\n")

        async def receive(request: web.Request) -> web.Response:
            if token and not _shows(request, token):
                return refuse(request, 401, "token", "the token is wrong or absent")
            if not token and "Origin" in request.headers:  # Any web page can post to loopback.
                return refuse(request, 403, "token", "a browser needs a token")
            try:
                body = await request.read()
            except web.HTTPRequestEntityTooLarge:
                return refuse(request, 413, "size", f"a body has at most {longest} bytes")
            return web.Response(status=200 if inbox.put_whole(request.remote or "", body) else 503)

        app = web.Application(client_max_size=longest)
        app.router.add_post("/{path:.*}", receive)
        runner = web.AppRunner(app, access_log=None, logger=_silent, shutdown_timeout=0.2)
        await runner.setup()
        try:
            await web.TCPSite(runner, *split_listen(self.bind)).start()
            inbox.link.connected = True
            yield
        finally:
            await runner.cleanup()


def _shows(request: web.Request, token: str) -> bool:
    """As a bearer token, or as a level of the path, which is all that some stations can set."""
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    offered = (each.encode(errors="replace") for each in (bearer, *request.path.split("/")))
    return any(hmac.compare_digest(each, token.encode()) for each in offered)
