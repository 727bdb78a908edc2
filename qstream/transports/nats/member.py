"""The life cycle of a worker or a node: join once the kernels are ready, and leave in order."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from qstream.transports.tasks import running

log = logging.getLogger(__name__)

_LEAVING_SECONDS = 8.0


class Member(ABC):
    def __init__(self) -> None:
        self._begun, self._ended = asyncio.Event(), asyncio.Event()
        self._joined, self._leaving = asyncio.Event(), asyncio.Event()

    @abstractmethod
    async def _serve(self) -> None:
        """Connect, set `_joined`, and work until `_leaving` is set."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with running(self._live()):
            yield
            self._leaving.set()
            if self._joined.is_set():
                try:
                    await asyncio.wait_for(self._ended.wait(), _LEAVING_SECONDS)
                except TimeoutError:
                    log.warning("NATS did not answer in time, so this process leaves unannounced")

    async def start(self) -> None:
        self._begun.set()
        await self._joined.wait()

    async def _live(self) -> None:
        await self._begun.wait()
        await self._serve()
        self._ended.set()
