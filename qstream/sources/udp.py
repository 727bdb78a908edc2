"""UDP. A datagram holds whole messages."""

import asyncio
import logging
import socket
import struct
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal, Self

from pydantic import model_validator

from qstream.net.addresses import split_listen
from qstream.sources.carrier import Address, Carrier, Inbox, check_exposure

log = logging.getLogger(__name__)

_BUFFER_BYTES = 2**23
"""Asked of the kernel, which on Linux gives at most `net.core.rmem_max`."""
_DATAGRAMS_AT_ONCE = 2048
_LONGEST_DATAGRAM = 2**16
_SO_MEMINFO = 55
_MEMINFO = struct.Struct("=8I I")
"""Linux's figures of a socket, of which the ninth counts what it has dropped."""


class UdpSource(Carrier):
    """Reads datagrams. On Linux, `net.core.rmem_max` caps its 8 MiB buffer."""

    type: Literal["udp"]
    bind: Address
    """`HOST:PORT` to listen on."""
    trusted_network: bool = False
    """Allows a `bind` that other machines can reach, with no authentication."""
    share: bool = False
    """Lets other programs bind the port. Each gets a broadcast, but only one any other datagram."""

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        check_exposure(self.bind, self.trusted_network)
        return self

    def describe(self) -> str:
        return f"{self.reading.payload} by UDP on {self.bind}"

    @asynccontextmanager
    async def carrying(self, inbox: Inbox) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(*split_listen(self.bind), type=socket.SOCK_DGRAM)
        family, kind, _, _, address = found[0]
        with socket.socket(family, kind) as port:
            for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT) if self.share else ():
                port.setsockopt(socket.SOL_SOCKET, option, 1)
            with suppress(OSError):  # Other systems refuse what Linux only caps.
                port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
            port.bind(address)
            port.setblocking(False)
            loop.add_reader(port, _Receiver(port, inbox).read)
            inbox.link.connected = True
            try:
                yield
            finally:
                loop.remove_reader(port)


class _Receiver:
    def __init__(self, port: socket.socket, inbox: Inbox) -> None:
        self._port, self._inbox, self._dropped = port, inbox, 0

    def read(self) -> None:
        """All that waits: at one for each turn of the loop, a burst would overflow the kernel."""
        with suppress(BlockingIOError):
            for _ in range(_DATAGRAMS_AT_ONCE):
                data, sender = self._port.recvfrom(_LONGEST_DATAGRAM)
                self._inbox.put_whole(sender[0], data)
        if sys.platform == "linux":
            figures = self._port.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size)
            before, self._dropped = self._dropped, _MEMINFO.unpack(figures)[-1]
            if lost := (self._dropped - before) % 2**32:
                link = self._inbox.link
                link.messages += lost
                link.rejected["overflow"] += lost
                advice = "see net.core.rmem_max"
                log.warning("the kernel dropped %d datagrams of %r; %s", lost, link.name, advice)
