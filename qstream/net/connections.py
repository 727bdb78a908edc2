"""The bounds on every listener's connections, so that no client can use up files or memory."""

import asyncio
import logging
import resource
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, cast

from qstream.net.addresses import split_listen
from qstream.net.counters import ConnectionCounts

log = logging.getLogger(__name__)

RESERVED_FILES = 256
"""Of those that the process may open, so many are kept for its sinks and its state."""
ASSURED_CONNECTIONS = 8
"""A listener may have so many, however many the others have."""
UNFINISHED_BYTES = 2**25
"""Of messages that have begun to arrive, on all of a listener's connections."""
_SHORTEST_SILENCE = 1.0
"""At the cap, a client that was heard within so many seconds keeps its place."""
CHECK_SECONDS = 1.0
_ACCEPTED_AT_ONCE, _BACKLOG = 8, 2048

_CAUSES = {
    "idle": "it is idle",
    "evicted": "it is silent, and a new client needs its place",
    "refused": "there is no room; more may need a higher limit on open files",
    "unfinished": "too many messages are unfinished, and this one has stalled longest",
}
_TURNS_TO_ACCEPT = 5
"""Of the event loop, from a connection's acceptance until its protocol has begun."""


class Policy(NamedTuple):
    """A listener's cap, and the seconds of silence after which a connection is idle."""

    most: float
    before_first: float
    """Before its first whole message."""
    unknown_interval: float
    """After that, until it has been sending for `known_interval` seconds."""
    known_interval: float
    """From then on. Three of its longest intervals are always allowed."""


READERS = Policy(most=256, before_first=60.0, unknown_interval=60.0, known_interval=60.0)
HTTP_SENSORS = READERS._replace(unknown_interval=3600.0)
TCP_SENSORS = HTTP_SENSORS._replace(before_first=3600.0)
"""A logger may connect long before its first record is due."""


@dataclass(slots=True, eq=False)
class Client:
    address: str
    hang_up: Callable[[], None]
    heard_at: float
    """When its last whole message came, or else when it connected."""
    first_at: float | None = None
    longest_interval: float = 0.0
    is_exempt: bool = False
    """Whether its silence means nothing, as while we do not read it."""

    def is_idle(self, now: float, policy: Policy) -> bool:
        if self.first_at is None:
            return self.is_overdue(now, policy.before_first)
        is_known = self.heard_at - self.first_at >= policy.known_interval
        return self.is_overdue(now, policy.known_interval if is_known else policy.unknown_interval)

    def is_overdue(self, now: float, at_least: float) -> bool:
        return not self.is_exempt and now - self.heard_at > max(3 * self.longest_interval, at_least)


_listeners: set["Connections"] = set()
"""Those that are open. They share the files of one process."""


class Connections:
    """One listener's clients. It is told what they do, and hangs up on those that must go."""

    def __init__(
        self, name: str, counts: ConnectionCounts, policy: Policy, longest_message: int = 0
    ) -> None:
        self._name, self._counts, self._policy = name, counts, policy
        self._clients: set[Client] = set()
        self._never_sent: dict[Client, None] = {}
        """Oldest first."""
        self._unfinished: dict[Client, int] = {}
        """Their bytes, longest stalled first."""
        self._unfinished_bytes, self._most_bytes = 0, max(UNFINISHED_BYTES, 2 * longest_message)
        self._closed_as_idle: dict[str, float] = {}
        """When each address was last heard, so that a sensor with long pauses is closed once."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listeners.add(self)
        self._close_idle([])
        try:
            yield
        finally:
            self._next_check.cancel()
            _listeners.remove(self)
            for client in list(self._clients):
                self.remove(client)

    def admit(self, address: str, hang_up: Callable[[], None]) -> Client:
        """Make room for a new connection, or else hang up on it."""
        client, has_room = Client(address, hang_up, time.monotonic()), self._make_room()
        self._clients.add(client)
        self._never_sent[client] = None
        self._counts.open += 1
        if not has_room:
            self._close(client, "refused")
        return client

    def admit_transport(self, transport: asyncio.BaseTransport) -> Client:
        address = (transport.get_extra_info("peername") or [""])[0]
        return self.admit(address, cast(asyncio.Transport, transport).abort)

    def note_message(self, client: Client) -> None:
        """A whole message has come."""
        now = time.monotonic()
        if client.first_at is None:
            self._never_sent.pop(client, None)
            client.first_at = client.heard_at = self._closed_as_idle.pop(client.address, now)
        client.longest_interval = max(client.longest_interval, now - client.heard_at)
        client.heard_at = now

    def unfinished(self, client: Client) -> int:
        return self._unfinished.get(client, 0)

    def note_unfinished(self, client: Client, size: int) -> None:
        """So many bytes are held of a message that has yet to end."""
        self._unfinished_bytes -= self._unfinished.pop(client, 0)
        if size and client in self._clients:
            self._unfinished[client] = size
            self._unfinished_bytes += size
            while self._unfinished_bytes > self._most_bytes:
                self._close(next(iter(self._unfinished)), "unfinished")

    def remove(self, client: Client, reason: str | None = None) -> None:
        """Its connection has ended, for one of `ConnectionCounts.closed`'s reasons or by itself."""
        if client not in self._clients:
            return
        self._clients.remove(client)
        self._never_sent.pop(client, None)
        self.note_unfinished(client, 0)
        self._counts.open -= 1
        if reason:
            self._counts.closed[reason] += 1
            # A browser or a proxy leaves idle connections as a matter of course.
            level = logging.DEBUG if reason == "idle" else logging.WARNING
            said = self._name, client.address or "a client", _CAUSES[reason]
            log.log(level, "%s hangs up on %s: %s", *said, extra={"kind": reason})

    def _close(self, client: Client, reason: str) -> None:
        self.remove(client, reason)
        client.hang_up()

    def _make_room(self) -> bool:
        """Those that never sent go first, and then the longest overdue. No other has to go."""
        if len(self._clients) < ASSURED_CONNECTIONS:
            return True
        if len(self._clients) >= self._policy.most:
            crowded = self
        elif sum(len(each._clients) for each in _listeners) >= _files_for_connections():
            others = (each for each in _listeners if len(each._clients) > ASSURED_CONNECTIONS)
            crowded = max((self, *others), key=lambda each: len(each._never_sent))
        else:
            return True
        if crowded._never_sent:
            crowded._close(next(iter(crowded._never_sent)), "evicted")
            return True
        now = time.monotonic()
        overdue = [each for each in self._clients if each.is_overdue(now, _SHORTEST_SILENCE)]
        if overdue:
            self._close(min(overdue, key=lambda each: each.heard_at), "evicted")
        return bool(overdue)

    def _close_idle(self, were_idle: list[Client]) -> None:
        """It takes two checks: if it was this process that stood still, it reads between them."""
        now = time.monotonic()
        idle = {each for each in self._clients if each.is_idle(now, self._policy)}
        for client in idle.intersection(were_idle):
            self._remember(client)
            self._close(client, "idle")
        loop = asyncio.get_running_loop()
        self._next_check = loop.call_later(CHECK_SECONDS, self._close_idle, list(idle))

    def _remember(self, client: Client) -> None:
        has_sensors = self._policy.unknown_interval > self._policy.known_interval
        if has_sensors and client.first_at is not None:
            self._closed_as_idle[client.address] = client.heard_at
            if len(self._closed_as_idle) > self._policy.most:
                del self._closed_as_idle[next(iter(self._closed_as_idle))]


@asynccontextmanager
async def listening(address: str, protocol: Callable[[], asyncio.Protocol]) -> AsyncIterator[None]:
    """A TCP server that opens few files beyond those that its protocols have seen."""
    # asyncio accepts a whole backlog before any protocol can refuse one. So it is told of a short
    # one, and the kernel, where a connection waits without a file, of a long one.
    loop, (host, port) = asyncio.get_running_loop(), split_listen(address)
    with closing(
        await loop.create_server(protocol, host, port, backlog=_ACCEPTED_AT_ONCE)
    ) as server:
        for each in server.sockets:
            with each.dup() as listener:
                listener.listen(_BACKLOG)
        try:
            yield
        finally:
            # A client that has been accepted, and has no protocol yet, would be left hanging.
            for each in server.sockets:
                loop.remove_reader(each.fileno())
            for _ in range(_TURNS_TO_ACCEPT):
                await asyncio.sleep(0)


def _files_for_connections() -> int:
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(allowed - RESERVED_FILES, allowed // 2)
