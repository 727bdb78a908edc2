"""Keeps a dead daemon's notifier from speaking after that of the daemon which replaces it.

Each binds a name in Linux's abstract namespace, which needs no disk and is freed at its exit. The
newer one asks for the name by connecting to it.
"""

import asyncio
import errno
import hashlib
import logging
import os
import socket
import struct
import time
from contextlib import suppress

log = logging.getLogger(__name__)

_LONGEST_WAIT = 3.0
_CREDENTIALS = struct.Struct("iII")


class Succession:
    def __init__(self, identity: str) -> None:
        digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]
        self._name = f"\0qstream-notifier-{os.getuid()}-{digest}"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        self._is_bound = False

    async def claim(self) -> None:
        """Wait until any earlier notifier has exited."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while self._is_taken():
            if time.monotonic() > deadline:
                log.warning("an earlier notifier does not give way")
                return
            with socket.socket(socket.AF_UNIX) as request, suppress(OSError):
                request.setblocking(False)
                request.connect(self._name)
            await asyncio.sleep(0.05)

    def _is_taken(self) -> bool:
        try:
            self._socket.bind(self._name)
        except OSError as error:
            return error.errno == errno.EADDRINUSE
        self._socket.listen()
        self._is_bound = True
        return False

    def has_successor(self) -> bool:
        """Whether a newer notifier of the same user has asked for the name."""
        with suppress(BlockingIOError):
            while self._is_bound:
                with self._socket.accept()[0] as request:
                    peer = request.getsockopt(
                        socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
                    )
                if _CREDENTIALS.unpack(peer)[1] == os.getuid():
                    return True
        return False
