"""A file that a logger keeps writing, followed across rotation and across the daemon's restarts."""

import asyncio
import logging
import os
import time
from contextlib import AbstractAsyncContextManager, closing
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

from qstream.errors import InputError
from qstream.settings import LocalPath
from qstream.transports.carriers.carrier import Carrier
from qstream.transports.carriers.inbox import Connection, Inbox
from qstream.transports.carriers.tail import PACKED, Tail
from qstream.transports.link import Context
from qstream.transports.retry import retry
from qstream.transports.saved import Saved
from qstream.transports.tasks import running, until

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


class FileSource(Carrier):
    """Follows a logger's growing file. Not in a cluster."""

    type: Literal["file"]
    path: LocalPath
    """The file. `*` stands for the date or number in a logger's changing names."""
    is_live: ClassVar[bool] = False
    _folder: Path | None = None

    def attach(self, context: Context) -> None:
        if context.peers:
            raise ValueError(
                f"[{context.peers}] keeps no place in a file; `qstream send` it to a source"
            )
        self._folder = context.folder

    def describe(self) -> str:
        return f"{self.reading.payload} in {self.path}, as it grows"

    def check(self) -> None:
        """A file that is absent may yet be written."""
        if self.path.name.endswith("*") or "*" in str(self.path.parent):
            raise InputError("`*` belongs within the file's name, as in mast_*.dat")
        if self.path.suffix in PACKED or (self.path.exists() and not self.path.is_file()):
            raise InputError(
                f"{self.path} is not a plain file; for a recording, use `qstream send`"
            )
        if self.path.exists() and not os.access(self.path, os.R_OK):
            raise InputError(f"can't read {self.path}")

    def carrying(self, inbox: Inbox) -> AbstractAsyncContextManager[None]:
        return running(retry(f"follow {self.path}", partial(self._follow, inbox)))

    async def _follow(self, inbox: Inbox) -> None:
        link = inbox.link
        await until(lambda: not inbox.queue)
        saved = link.place or Saved.read(self._folder, f"source-{link.name}")
        known = saved.content if saved.content.get("path") == self.path.name else {}
        connection = Connection(inbox)
        with closing(Tail(self.path, known)) as tail:
            try:
                start = await asyncio.to_thread(tail.begin)
                inbox.resume(Saved(None, known), start)
                link.connected = True
                while not link.closing:
                    began = time.monotonic()
                    data, is_new = await asyncio.to_thread(tail.read)
                    if is_new:
                        log.info("source %r now reads %s", link.name, tail.name)
                        connection.close()
                        connection = Connection(inbox)
                    if data:
                        messages = connection.framing.feed(data)
                        place = Saved(saved.path, tail.place(len(connection.framing.held)))
                        inbox.put(link.name, messages, place=place, written=tail.written)
                        await until(lambda: not inbox.queue)
                    else:  # A large folder is listed less often.
                        spent = time.monotonic() - began
                        await asyncio.sleep(min(max(_POLL_SECONDS, 10 * spent), 1.0))
            finally:
                link.connected = False
