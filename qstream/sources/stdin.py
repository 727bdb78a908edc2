"""Standard input, for a program that is piped into the daemon."""

import asyncio
import logging
import os
import select
from contextlib import AbstractAsyncContextManager
from typing import Literal

from qstream.net.background import running
from qstream.sources.carrier import READ_BYTES, ByteStream, Carrier, Inbox

log = logging.getLogger(__name__)

_STDIN = 0
_unfinished = bytearray()
"""The pipe outlasts a reload, so the message that was under way must too."""


class StdinSource(Carrier):
    """Reads standard input. When that ends, the daemon stays up and its alarms turn unknown."""

    type: Literal["stdin"]

    def describe(self) -> str:
        return f"{self.reading.payload} on standard input"

    def carrying(self, inbox: Inbox) -> AbstractAsyncContextManager[None]:
        return running(_read(inbox))


async def _read(inbox: Inbox) -> None:
    link, connection = inbox.link, ByteStream(inbox)
    connection.feed(bytes(_unfinished))
    link.connected = True
    while not link.closing:
        await inbox.queue.wait_for_room()
        # The event loop can't watch a regular file, and a read in a thread can't be cancelled.
        if any(await asyncio.to_thread(select.select, [_STDIN], [], [], 0.2)):
            if not (data := os.read(_STDIN, READ_BYTES)):
                log.warning("standard input has ended, so source %r has no more", link.name)
                connection.close()
                _unfinished.clear()
                link.connected = False
                link.disconnections += 1
                return
            connection.feed(data)
            _unfinished[:] = connection.framing.held
