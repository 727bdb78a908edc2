"""Workers and nodes as members: they join, send heartbeats with a payload, and leave in order.

A peer's silence is counted in this member's own heartbeats that the server echoed. So no clocks are
compared, and neither a pause here nor a server's outage makes the peers expire.
"""

import asyncio
import logging
import math
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Generic, NamedTuple, TypeVar

from nats.aio.client import Client
from nats.aio.msg import Msg
from pydantic import BaseModel, ValidationError

from qstream.cluster.connection import TRANSIENT
from qstream.net.background import running

log = logging.getLogger(__name__)

Payload = TypeVar("Payload", bound=BaseModel)

_LONGEST_PERIOD, _SHORTEST_PERIOD = 0.2, 0.02

_LEAVING_SECONDS = 8.0


class Heartbeat(BaseModel, Generic[Payload]):
    name: str
    nonce: str
    payload: Payload | None
    """None when the member leaves."""


class PeerState(NamedTuple, Generic[Payload]):
    payload: Payload
    beats: int
    time: float


class Membership(Generic[Payload]):
    def __init__(
        self, client: Client, subject: str, name: str, lease: float, report: Callable[[], Payload]
    ) -> None:
        self.name, self.lease = name, lease
        self.period = min(max(lease / 10, _SHORTEST_PERIOD), _LONGEST_PERIOD)
        self.peers: dict[str, PeerState[Payload]] = {}
        self.beats = self.lapses = 0
        """Heartbeats echoed; and times that this member's own lease ran out."""
        self.expiry_beats = math.ceil(lease / self.period) + 1
        """Heartbeats that outlast another member's lease."""
        self._client, self._subject, self._report = client, subject, report
        self._form: type[Heartbeat[Payload]] = Heartbeat.__class_getitem__(type(report()))  # type: ignore[assignment]
        self._nonce, self._echo = "", asyncio.Event()
        self._expiry = 0.0

    @property
    def is_current(self) -> bool:
        """Whether the others still count this member as alive, and it knows who they are."""
        return self.beats > 2 and time.monotonic() < self._expiry

    def has_expired(self, name: str) -> bool:
        return name != self.name and name not in self.peers and self.beats >= self.expiry_beats

    async def run(self) -> None:
        """Send heartbeats until cancelled, then announce the departure."""
        await self._client.subscribe(self._subject, cb=self._receive)
        try:
            while not self._client.is_closed:
                began = time.monotonic()
                if self._client.is_connected:
                    with suppress(*TRANSIENT):
                        await self._beat(began)
                await asyncio.sleep(began + self.period - time.monotonic())
        finally:
            with suppress(*TRANSIENT):
                await self._send(None)
        raise ConnectionError(f"NATS has closed the connection for good: {self._client.last_error}")

    async def _beat(self, began: float) -> None:
        self._nonce = secrets.token_hex(4)
        self._echo.clear()
        await self._send(self._report())
        async with asyncio.timeout(max(self.lease / 2, 0.5)):
            await self._echo.wait()
        self.lapses += time.monotonic() > self._expiry
        self.beats, self._expiry = self.beats + 1, began + self.lease
        for name, peer in list(self.peers.items()):
            if self.beats - peer.beats > self.expiry_beats:
                log.warning("%r has been silent for over %g s", name, self.lease)
                del self.peers[name]

    async def _send(self, payload: Payload | None) -> None:
        beat = self._form(name=self.name, nonce=self._nonce, payload=payload)
        await self._client.publish(self._subject, beat.model_dump_json().encode())

    async def _receive(self, message: Msg) -> None:
        try:
            beat = self._form.model_validate_json(message.data)
        except ValidationError:
            log.warning("a message on %s is not a heartbeat", self._subject)
            return
        if beat.name == self.name:
            if beat.nonce == self._nonce:
                self._echo.set()
        elif beat.payload is None:
            self.peers.pop(beat.name, None)
        else:
            self.peers[beat.name] = PeerState(beat.payload, self.beats, time.monotonic())


class Member(ABC):
    """The life cycle of a worker or a node: join once the kernels are ready, and leave in order."""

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
