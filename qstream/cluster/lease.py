"""The right to work on a partition.

One record names both the owner and the checkpoint, and changes only by compare-and-set. A takeover
is such a change, so after it no former owner can save. Heartbeats renew the lease.
"""

from contextlib import suppress

from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue
from pydantic import BaseModel

from qstream.cluster.connection import TRANSIENT
from qstream.cluster.membership import Membership
from qstream.net.background import until


class Assignment(BaseModel):
    """A worker's heartbeat."""

    epochs: dict[int, int]
    """Its partitions, each with its fencing token: the record's revision when it took them."""
    feeds: dict[str, int]
    """The shared feeds that it receives, each with its term as leader, or 0."""
    stages: str
    """A digest of its stages' settings."""


class LeaseRecord(BaseModel):
    owner: str | None = None
    checkpoint: list[int] = []
    """The positions of its pieces in the partition's log of state."""


class LeaseLostError(Exception):
    """Another worker has the partition."""


class Lease:
    def __init__(self, bucket: KeyValue, number: int, membership: Membership[Assignment]) -> None:
        self.epoch, self.record = 0, LeaseRecord()
        self.was_released = True
        """Whether its owner before the last claim had let it go."""
        self._bucket, self._number, self._membership = bucket, number, membership
        self._key = f"partition.{number}"
        self._revision = self._unchanged_since = self._last_tried = 0

    async def claim(self) -> bool:
        """Take a partition that no heartbeat lists, if its record agrees that it is free."""
        membership, seen = self._membership, self._revision
        with suppress(*TRANSIENT):
            await self._read()
            if (
                self._revision != seen
                or membership.beats - self._last_tried > membership.expiry_beats
            ):
                self._unchanged_since = membership.beats
            self._last_tried = membership.beats
            expired = membership.beats - self._unchanged_since > membership.expiry_beats
            owner = self.record.owner
            if owner in (None, membership.name) or expired or membership.has_expired(owner or ""):
                await self._write(membership.name, self.record.checkpoint)
                self.epoch, self.was_released = self._revision, owner is None
                return True
        return False

    async def hold(self) -> None:
        """Wait while the lease is in doubt, and raise if another worker has taken it."""
        await until(lambda: self._membership.is_current)
        for peer in self._membership.peers.values():
            if peer.payload.epochs.get(self._number, 0) > self.epoch:
                raise LeaseLostError

    async def confirm(self) -> None:
        """Ask the server. This also settles a write whose answer was lost."""
        await self._read()
        if self.record.owner != self._membership.name:
            raise LeaseLostError

    async def commit(self, checkpoint: list[int], *, release: bool) -> None:
        await self.confirm()
        try:
            await self._write(None if release else self._membership.name, checkpoint)
        except KeyWrongLastSequenceError:
            raise LeaseLostError from None

    async def _read(self) -> None:
        try:
            entry = await self._bucket.get(self._key)
        except KeyNotFoundError as absence:
            self.record, self._revision = (
                LeaseRecord(),
                absence.entry.revision if absence.entry else 0,
            )
        else:
            self.record = LeaseRecord.model_validate_json(entry.value or b"{}")
            self._revision = entry.revision or 0

    async def _write(self, owner: str | None, checkpoint: list[int]) -> None:
        record = LeaseRecord(owner=owner, checkpoint=checkpoint)
        data = record.model_dump_json().encode()
        self._revision = await self._bucket.update(self._key, data, self._revision)
        self.record = record
