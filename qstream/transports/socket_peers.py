"""The connections of a bound ZeroMQ socket, which ZeroMQ accepts without limit."""

import math
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import zmq

from qstream.transports.connections import Client, Connections, Policy

HANDSHAKE_SECONDS = 10
"""After which ZeroMQ closes a connection that has not greeted it."""
POLICY = Policy(math.inf, math.inf, math.inf, math.inf)
"""A thousand sensors may have a connection each, and a subscriber never sends."""


class Peers:
    """Follows a monitor's events. The event of a handshake does not say whose it was."""

    def __init__(self, connections: Connections, bind: str) -> None:
        self._connections, self._bind = connections, bind
        self._clients: dict[int, Client] = {}
        """By descriptor."""
        self._new: dict[int, Client] = {}
        """Those that may have yet to greet, oldest first."""
        self._handshakes = 0
        """Among the new."""

    def __len__(self) -> int:
        return len(self._clients)

    def take(self, event: int, descriptor: int) -> None:
        if event == zmq.EVENT_ACCEPTED:
            peer = self._peer_of(descriptor)
            address = peer[0] if isinstance(peer, tuple) else ""
            client = self._connections.admit(address, partial(self._hang_up, descriptor, peer))
            self._clients[descriptor] = self._new[descriptor] = client
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._handshakes += 1
        elif event == zmq.EVENT_DISCONNECTED and descriptor in self._clients:
            client = self._clients.pop(descriptor)
            timed_out = self._new.pop(descriptor, None) and _age(client) > 0.9 * HANDSHAKE_SECONDS
            self._connections.remove(client, "idle" if timed_out else None)

    def settle(self) -> None:
        """Find who has greeted: all, if the counts agree; or else those that outlast the limit."""
        while self._new:
            descriptor, client = next(iter(self._new.items()))
            if self._handshakes < len(self._new) and _age(client) < HANDSHAKE_SECONDS + 1:
                return
            del self._new[descriptor]
            self._handshakes = max(self._handshakes - 1, 0)
            self._connections.note_message(client)
            client.is_exempt = True
        self._handshakes = 0

    def _peer_of(self, descriptor: int) -> object:
        """None if ZeroMQ has closed the descriptor, which may be some other file's by now."""
        with suppress(OSError), _borrowed(descriptor) as connection:
            own = connection.getsockname()
            if isinstance(own, tuple):
                is_ours = self._bind.startswith("tcp:") and own[1] == urlsplit(self._bind).port
            else:
                is_ours = self._bind == "ipc://" + os.fsdecode(own).replace("\0", "@")
            return connection.getpeername() if is_ours else None
        return None

    def _hang_up(self, descriptor: int, peer: object) -> None:
        """ZeroMQ has no call for this. It finds the connection ended, and closes the descriptor."""
        if peer is not None and self._peer_of(descriptor) == peer:
            with suppress(OSError), _borrowed(descriptor) as connection:
                connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    connection = socket.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()


def _age(client: Client) -> float:
    return time.monotonic() - client.heard_at
