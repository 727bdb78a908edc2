"""A sign of life for a service that raises the alarm when the whole machine is dead."""

import asyncio
import logging
import time
from contextlib import AbstractAsyncContextManager
from typing import Literal, Self

import aiohttp
from pydantic import Field, model_validator
from yarl import URL

from qstream.core.errors import InputError
from qstream.core.settings import LocalPath, Names, Seconds
from qstream.net.background import running
from qstream.net.credentials import read_secret
from qstream.net.link import SinkSettings
from qstream.net.outbox import Outbox

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10.0


class HeartbeatSink(SinkSettings):
    """Sends a GET while the daemon works, as Healthchecks and Uptime Kuma expect."""

    type: Literal["heartbeat"]
    url_env: str | None = None
    """The environment variable that holds the URL."""
    url_file: LocalPath | None = None
    """Or the file that holds it."""
    every: Seconds = Field(default=60.0, gt=0)
    """The time between requests."""
    streams: Names = Field(default=(), max_length=0)
    """It takes no results."""

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if (self.url_env is None) == (self.url_file is None):
            raise ValueError("give one of url_env and url_file")
        return self

    def describe(self) -> str:
        return (
            f"a heartbeat every {self.every:g} s to the URL in {self.url_file or 'the environment'}"
        )

    def check(self) -> None:
        self._url()

    def _url(self) -> URL:
        """It is a secret, so no error quotes it."""
        text = (read_secret("url", self.url_env, self.url_file) or "").strip()
        try:
            url = URL(text)
            if url.scheme in ("http", "https") and url.host and len(text.split()) == 1:
                return url
        except ValueError:
            pass
        raise InputError("expected one URL that begins with https:// or http://")

    def sending(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:
        return running(self._beat(outbox))

    async def _beat(self, outbox: Outbox) -> None:
        link, timeout = outbox.link, aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
            while True:
                began, pause = time.monotonic(), min(self.every, 0.25)
                if outbox.alarms.is_working:
                    failure = await self._get(session)
                    link.connected, link.messages = not failure, link.messages + (not failure)
                    pause = min(self.every, _TIMEOUT_SECONDS) if failure else self.every
                    if failure:
                        log.warning("sink %r can't send its heartbeat: %s", link.name, failure)
                await asyncio.sleep(began + pause - time.monotonic())

    async def _get(self, session: aiohttp.ClientSession) -> str | None:
        """Why it failed, if it did. The URL is read each time, so that it can be renewed."""
        try:
            async with session.get(self._url()) as response:
                return None if response.ok else f"the answer is {response.status}"
        except InputError as error:
            return str(error)
        except (aiohttp.ClientError, OSError) as error:
            return f"it can't be reached ({type(error).__name__})"
