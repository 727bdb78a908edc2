"""Token passing: the token carries the shared weights round the ring.

Passing it on is a compare-and-set on a short log, and the server hands the neighbour only what it
has stored. So a lost token restarts from its last copy, and of two tokens only one is accepted.
"""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

import msgpack
import numpy as np
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import RePublish
from nats.js.errors import APIError

from qstream.cluster.log import WRONG_SEQUENCE, JetStreamLog, only_after, subject_token
from qstream.formats.checkpoint import NewerFormatError
from qstream.migration.filters import convert_weights
from qstream.net.background import wait_for_event
from qstream.tasks.identify import RingNode

FORMAT = 2
_COPIES_KEPT = 1024


class RingToken(NamedTuple):
    """All that leaves a node, besides its heartbeat."""

    holder: str
    round: int | None
    """The `seq` of the samples that it comes for; None until the first."""
    idle: int
    """Nodes in a row that had no sample for it."""
    weights: bytes
    """The filter's raw array. A change to its layout needs a new `FORMAT`."""
    format: int = FORMAT


class TokenLog:
    """One node's access to the token. Each comes with its revision."""

    def __init__(self, client: Client, subject: str, node: str, replicas: int) -> None:
        self._log, self._node = JetStreamLog(client, f"{subject}.kept"), node
        self._passed, self._replicas = f"{subject}.passed", replicas
        self._latest: tuple[int, bytes] = (0, b"")
        self._arrived = asyncio.Event()

    async def declare(self) -> None:
        relay = RePublish(src=f"{self._log.subject}.>", dest=f"{self._passed}.>")
        await self._log.declare(self._replicas, max_msgs=_COPIES_KEPT, republish=relay)

    async def listen(self) -> None:
        await self._log.client.subscribe(
            f"{self._passed}.{subject_token(self._node)}", cb=self._receive
        )

    async def _receive(self, message: Msg) -> None:
        self._latest = int((message.headers or {})["Nats-Sequence"]), message.data
        self._arrived.set()

    async def wait(self, seconds: float) -> tuple[int, RingToken | None]:
        """The token as it is passed to this node; after `seconds`, its last copy if any."""
        await wait_for_event(self._arrived, time.monotonic() + seconds)
        if not self._arrived.is_set():
            revision, last = await self._log.last()
            if not self._arrived.is_set():
                return revision, _decode(last.data if last else None)
        self._arrived.clear()
        return self._latest[0], _decode(self._latest[1])

    async def pass_on(self, token: RingToken, revision: int) -> bool:
        """Whether the ring took it, rather than having gone on without this node."""
        subject = f"{self._log.subject}.{subject_token(token.holder)}"
        if self._latest[0] <= revision:
            self._arrived.clear()  # The one just used, which was also found as the last copy.
        try:
            await self._log.append(msgpack.packb(token), subject, only_after(revision))
        except APIError as error:
            if error.err_code != WRONG_SEQUENCE:
                raise
            return False
        return True


def _decode(data: bytes | None) -> RingToken | None:
    with suppress(ValueError, TypeError):
        match msgpack.unpackb(data):
            case [_, _, _, _, int(version), *_] if version > FORMAT:
                raise NewerFormatError(f"the ring's weights have format {version}; upgrade qstream")
            case [str(holder), int() | None as number, int(idle), bytes(weights), *version]:
                return RingToken(holder, number, idle, weights, FORMAT if version else 1)
    return None


def upgraded(token: RingToken, task: RingNode) -> RingToken | None:
    """A token of format 1 in the present one, unless it does not fit the task."""
    name, ring = task.filter.type, task.filter.build(nodes=1)
    with suppress(ValueError, KeyError):
        raw = np.frombuffer(token.weights).reshape(2 if name == "incaapa" else 1, -1)
        weights = ring.from_weights(convert_weights(name, raw, ring.taps))
        return token._replace(weights=weights.tobytes(), format=FORMAT)
    return None
