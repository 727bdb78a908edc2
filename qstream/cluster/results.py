"""Stores a partition's results exactly once.

Each message carries its id, and is stored only if the log ends where its writer believes. After
any doubt, the id of the last message says where to go on. No window of time limits this.
"""

import functools
import logging
from typing import NamedTuple

from qstream.cluster.connection import retry_request
from qstream.cluster.entries import payloads
from qstream.cluster.lease import Lease
from qstream.cluster.log import JetStreamLog, only_after, subject_token
from qstream.cluster.state import EntryId, Step
from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.net.link import Link

log = logging.getLogger(__name__)

ID_HEADER = "Qstream-Mark"
_subject_token = functools.lru_cache(2**16)(subject_token)


class ResultId(NamedTuple):
    entry: EntryId
    serial: int
    """Counts the messages that came of that entry."""


class _Result(NamedTuple):
    id: ResultId
    subject: str
    payload: bytes


class ResultWriter:
    def __init__(self, kept: JetStreamLog, lease: Lease, link: Link) -> None:
        self.stored = ResultId(EntryId(0.0, 0), 0)
        self.waiting_bytes = 0
        self._log, self._lease, self._link = kept, lease, link
        self._end, self._in_doubt = 0, False
        self._last = self.stored
        self._messages: list[_Result] = []
        self._frames: list[Frame] = []

    async def locate(self) -> None:
        """Learn what is stored."""
        self._end, last = await retry_request("find the last result", self._log.last)
        if last and (text := (last.headers or {}).get(ID_HEADER)):
            clock, position, serial = text.split()
            found = ResultId(EntryId(float(clock), int(position)), int(serial))
            self.stored = max(self.stored, found)

    def add_after_last(self, frames: list[Frame]) -> None:
        """Queue results that no entry caused. All before them must have been stored."""
        self._last = self.stored
        self.add([(self.stored.entry, frame) for frame in frames])

    def add(self, results: Step) -> None:
        """Queue results, except those that an earlier owner stored."""
        for entry, frame in results:
            if entry < self.stored.entry:
                continue
            subject = f"{self._log.subject}.{_subject_token(frame.stream)}"
            try:
                for payload in payloads(frame):
                    serial = self._last.serial if entry == self._last.entry else 0
                    self._last = ResultId(entry, serial + 1)
                    if self._last > self.stored:
                        self._messages.append(_Result(self._last, subject, payload))
                        self.waiting_bytes += len(payload)
            except RefusalError as refusal:
                self._link.reject(refusal, frame.stream)
            if self._last > self.stored:
                self._frames.append(frame)

    async def store(self) -> list[Frame]:
        """Wait until all that is queued is stored, and give it for the other sinks."""
        if self._messages:
            await retry_request("store results", self._store)
        await self._lease.hold()
        frames, self._frames, self.waiting_bytes = self._frames, [], 0
        return frames

    async def _store(self) -> None:
        await self._lease.hold()
        if self._in_doubt:
            await self._lease.confirm()
            await self.locate()
        self._in_doubt = True
        self._messages = [each for each in self._messages if each.id > self.stored]
        if self._messages:
            await self._send()
        self._messages, self._in_doubt = [], False

    async def _send(self) -> None:
        """Only the last needs an answer, since it can't be stored unless all before it were."""
        publish, last = self._log.client.publish, self._messages[-1]
        for end, each in enumerate(self._messages, self._end):
            headers = only_after(end)
            headers[ID_HEADER] = "{!r} {} {}".format(*each.id.entry, each.id.serial)
            if each is last:
                self._end = await self._log.append(each.payload, each.subject, headers)
            else:
                await publish(each.subject, each.payload, headers=headers)
        self.stored = last.id
