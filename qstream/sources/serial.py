"""A serial port, which may be unplugged and plugged in again at any time."""

import asyncio
import logging
import os
import statistics
import termios
import time
from collections import deque
from contextlib import AbstractAsyncContextManager, closing
from functools import partial
from typing import Literal, Self

import serial
from pydantic import Field, model_validator

from qstream.core.errors import InputError
from qstream.core.settings import LocalPath
from qstream.net.background import in_thread, retry, running, wait_for_event
from qstream.sources.carrier import QUIET_SECONDS, READ_BYTES, ByteStream, Carrier, Inbox

log = logging.getLogger(__name__)

_LONGEST_RETRY = 1.0


class SerialSource(Carrier):
    """Reads a serial port."""

    type: Literal["serial"]
    port: LocalPath
    """The device, such as `/dev/ttyUSB0`."""
    baud: int = Field(default=9600, ge=50, le=12_000_000)
    """Its speed."""
    bits: str = Field(default="8N1", pattern="^[5-8][NEO][12]$")
    """Data bits, parity and stop bits."""

    @model_validator(mode="after")
    def _check_payload(self) -> Self:
        if self.reading.payload == "raw":
            raise ValueError("a serial port may be joined in mid-sample, so it can't carry raw")
        return self

    def describe(self) -> str:
        return f"{self.reading.payload} on {self.port} at {self.baud} baud, {self.bits}"

    def check(self) -> None:
        """A port that is absent may yet be plugged in."""
        if self.port.exists() and not self.port.is_char_device():
            raise InputError(f'{self.port} is no serial port; for a file, use type = "file"')
        if self.port.exists() and not os.access(self.port, os.R_OK | os.W_OK):
            raise InputError(f"{self.port} is not open to this user; join its group, often dialout")

    def carrying(self, inbox: Inbox) -> AbstractAsyncContextManager[None]:
        listen = partial(self._listen, inbox)
        errors = OSError, ValueError, termios.error
        return running(retry(f"read {self.port}", listen, errors, _LONGEST_RETRY))

    def open_port(self) -> serial.Serial:
        size, parity, stop = tuple(self.bits)
        return serial.Serial(
            str(self.port), self.baud, int(size), parity, int(stop), timeout=0, exclusive=True
        )

    async def _listen(self, inbox: Inbox) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        with await in_thread(self.open_port) as port, closing(_Wire(inbox)) as wire:
            log.info("source %r has opened %s", inbox.link.name, self.port)
            inbox.link.connected = True
            try:
                while True:
                    await inbox.queue.wait_for_room()
                    readable.clear()
                    loop.add_reader(port.fileno(), readable.set)
                    await wait_for_event(readable, time.monotonic() + QUIET_SECONDS)
                    loop.remove_reader(port.fileno())
                    wire.feed(port.read(READ_BYTES))
            finally:
                loop.remove_reader(port.fileno())
                inbox.link.connected = False
                inbox.link.disconnections += 1


class _Wire:
    """A cable that is pulled from a port shows only as a silence, after which any byte may come.

    So a pause breaks the line if one was under way, or if it is twice the sender's usual one.
    """

    def __init__(self, inbox: Inbox) -> None:
        self._inbox, self._connection = inbox, ByteStream(inbox, midway=True)
        self._pauses = 0
        self._lengths = deque[int](maxlen=7)
        """Of the last silences, in pauses; and 0 for each long spell of sending without any."""
        self._resumed = time.monotonic()

    def feed(self, data: bytes) -> None:
        """No data stands for a pause."""
        if not data:
            self._pauses += 1
            usual = statistics.median_low(self._lengths or [0])
            if self._connection.framing.held or self._pauses > 2 * usual:
                self.close()
                self._connection = ByteStream(self._inbox, midway=True)
            return
        if self._pauses or time.monotonic() - self._resumed > 5 * QUIET_SECONDS:
            self._lengths.append(self._pauses)
            self._pauses, self._resumed = 0, time.monotonic()
        self._connection.feed(data)

    def close(self) -> None:
        self._connection.close()
