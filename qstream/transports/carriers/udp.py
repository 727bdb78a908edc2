"""UDP. A datagram holds whole messages."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any, Literal, Self

from pydantic import model_validator

from qstream.transports.addresses import split_listen
from qstream.transports.carriers.carrier import Address, Carrier, check_exposure
from qstream.transports.carriers.inbox import Inbox


class UdpSource(Carrier):
    type: Literal["udp"]
    bind: Address
    trusted_network: bool = False

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        check_exposure(self.bind, self.trusted_network)
        return self

    def describe(self) -> str:
        return f"{self.reading.payload} by UDP on {self.bind}"

    @asynccontextmanager
    async def carrying(self, inbox: Inbox) -> AsyncIterator[None]:
        class Receiver(asyncio.DatagramProtocol):
            def datagram_received(self, data: bytes, sender: tuple[Any, ...]) -> None:
                inbox.put_whole(sender[0], data)

        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_datagram_endpoint(Receiver, split_listen(self.bind))
        with closing(transport):
            inbox.link.connected = True
            yield
        await asyncio.sleep(0)  # The socket closes on the loop's next turn.
