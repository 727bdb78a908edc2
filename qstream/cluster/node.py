"""The engine of one node of a ring with no centre: samples stay here, and only weights travel."""

import hashlib
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, cast

import numpy as np
from pydantic import BaseModel

from qstream.cluster.connection import connected, retry_request
from qstream.cluster.membership import Member, Membership
from qstream.cluster.token import RingToken, TokenLog, upgraded
from qstream.config import Config
from qstream.config.cluster import NodeSettings
from qstream.core.frame import Frame
from qstream.daemon.engine import LocalEngine
from qstream.daemon.ports import Take
from qstream.monitoring.status import NodeStatus, Status
from qstream.net.background import running
from qstream.net.link import Link, Offer, Received, SourceSettings
from qstream.net.queue import BoundedQueue, footprint
from qstream.tasks.identify import Identify, RingNode

log = logging.getLogger(__name__)

# In units of the stage's `wait`, the ages at which samples stop waiting:
_FOR_THEIR_ROUND = 2
_FOR_THE_WEIGHTS = 4


class _Waiting(NamedTuple):
    seq: int
    frame: Frame
    arrived: float


class SampleBuffer:
    """A sample belongs to the round of its `seq`; without one, to the round after the last."""

    def __init__(self, link: Link) -> None:
        self.queue = BoundedQueue[_Waiting](link)
        self.rows = self._next_seq = self._offset = 0

    def add(self, frame: Frame) -> None:
        seq = self._next_seq if frame.seq is None else frame.seq
        self._next_seq, self.rows = seq + len(frame), self.rows + len(frame)
        self.queue.put(_Waiting(seq, frame, time.monotonic()), footprint(frame))

    @property
    def age(self) -> float | None:
        """How long the oldest has waited."""
        return time.monotonic() - self.queue.first.arrived if self.queue else None

    @property
    def first_round(self) -> int:
        return self.queue.first.seq + self._offset

    def take_due(self, number: int) -> list[Frame]:
        """The sample of this round, and any that missed an earlier one."""
        frames = []
        while self.queue and (due := number + 1 - self.first_round) > 0:
            seq, frame, arrived = self.queue.pop()
            if due < len(frame) and frame.can_be_cut:
                frame, rest = frame.cut(0, due), frame.cut(due)
                self.queue.put(_Waiting(seq + due, rest, arrived), footprint(rest), front=True)
            frames.append(frame)
            self.rows -= len(frame)
        return frames

    def take_all(self, number: int | None = None) -> list[Frame]:
        """Everything. With a round's `number`, the next sample will belong to the round after."""
        self.rows = 0
        if number is not None:
            self._offset = number + 1 - self._next_seq
        return [waiting.frame for waiting in self.queue.take(float("inf"))]


class NodeHeartbeat(BaseModel):
    age: float | None
    """How long its oldest sample has waited for the weights."""


class NodeEngine(Member):
    def __init__(
        self, settings: NodeSettings, config: Config, status: Status, offer: Offer
    ) -> None:
        super().__init__()
        settings.check()
        ((stage, whole),) = config.stages.items()
        self._settings, self._name = settings, settings.stream
        self._ring, self._wait = whole.ring, whole.wait
        self._task = RingNode.of(cast(Identify, whole), self._name)
        self._stages = {stage: self._task}
        self._local = LocalEngine(config.model_copy(update={"stages": self._stages}), status, offer)
        (self._router,) = status.routers
        # Weights of another kind or size belong to another ring.
        kind = f"{self._task.filter.type} {self._task.filter.taps}"
        digest = hashlib.sha256(f"{stage} {kind}".encode()).hexdigest()[:12]
        self._subject = f"{settings.name}.ring.{digest}"
        self._counts = status.node = NodeStatus(Link("[node]", config.limits), len(self._ring))
        self._samples = SampleBuffer(self._counts.link)
        self._awaited = True
        self._membership: Membership[NodeHeartbeat]

    def configure(self, config: Config) -> None:
        self._counts.link.limits = config.limits
        self._local.configure(config.model_copy(update={"stages": self._stages}))

    async def start(self) -> None:
        await super().start()
        await self._local.start()

    def begin_stop(self) -> None:
        self._local.begin_stop()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._local.running():
            async with super().running():
                yield
            await self._process(self._samples.take_all())

    def intake(self, source: SourceSettings, link: Link) -> Take:
        return self._take

    async def _take(self, frames: Sequence[Frame]) -> None:
        for frame in filter(len, frames):
            if frame.stream == self._name:
                self._samples.add(frame)
                self._awaited = True
            else:
                await self._process([frame])  # It counts them as unmatched.
        await self._samples.queue.wait_for_room()

    async def _process(self, frames: list[Frame]) -> None:
        await self._local.take(Received(frames, time.monotonic()))

    def _load_weights(self) -> None:
        """Start from this node's checkpoint, in case the server has lost the ring's weights."""
        self._router.readmit([self._name], time.time())
        for group in self._router.groups.values():
            with suppress(TypeError, KeyError, ValueError):  # Nothing is saved, or another shape.
                weights = group.snapshot()["learned"]["state"]["filter.weights"]
                raw = self._task.filter.build(nodes=1).from_weights(weights)
                self._task.shared_weights[...] = raw

    async def _serve(self) -> None:
        self._load_weights()
        async with connected(self._settings) as client:
            token_log = TokenLog(client, self._subject, self._name, self._settings.copies)
            await retry_request("set up JetStream (is it enabled?)", token_log.declare)
            await token_log.listen()
            beats = f"{self._subject}.nodes"
            self._membership = Membership(client, beats, self._name, self._wait, self._heartbeat)
            async with running(self._membership.run()):
                self._joined.set()
                await retry_request("pass the weights", lambda: self._circulate(token_log))

    async def _circulate(self, token_log: TokenLog) -> None:
        await self._learn_alone_if_cut_off()
        if not self._leaving.is_set():  # The server may have come back empty.
            await token_log.declare()
        while not self._leaving.is_set():
            await self._turn(token_log)
            await self._learn_alone_if_cut_off()

    async def _learn_alone_if_cut_off(self) -> None:
        if self._has_waited(_FOR_THE_WEIGHTS):
            log.warning("the weights have not come, so this node goes on alone")
            self._counts.out_of_turn += self._samples.rows
            await self._process(self._samples.take_all())

    def _heartbeat(self) -> NodeHeartbeat:
        counts = self._counts
        if self._joined.is_set():
            counts.link.connected = self._membership.is_current
            counts.live = 1 + len(self._membership.peers.keys() & self._ring)
        return NodeHeartbeat(age=self._samples.age)

    async def _turn(self, token_log: TokenLog) -> None:
        """Learn and pass the weights on if they come, or if they are lost just before this node."""
        revision, token = await token_log.wait(self._membership.period)
        if token and token.format == 1:
            token = upgraded(token, self._task)
        if token is None or not self._is_valid(token):
            token = RingToken(self._ring[0], None, 0, self._task.shared_weights.tobytes())
        lost = token.holder != self._name
        if lost:
            wanted = self._samples.rows or self._others_age() is not None
            gone = token.holder not in self._ring or self._membership.has_expired(token.holder)
            token = self._forward(token)
            if not (wanted and gone and token.holder == self._name):
                return
        await self._wait_for_sample(token)
        token = await self._learn(token)
        if await token_log.pass_on(self._forward(token), revision):
            self._counts.link.messages += 1
            self._counts.recovered += lost

    def _is_valid(self, token: RingToken) -> bool:
        fits = len(token.weights) == self._task.shared_weights.nbytes
        return fits and bool(np.isfinite(np.frombuffer(token.weights)).all())

    def _forward(self, token: RingToken) -> RingToken:
        """The token as addressed to the next node that is alive."""
        ring = self._ring
        here = ring.index(token.holder) if token.holder in ring else -1
        places = (place % len(ring) for place in range(here + 1, here + 1 + len(ring)))
        there = next(place for place in places if not self._membership.has_expired(ring[place]))
        number = None if token.round is None else token.round + (there <= here)
        return token._replace(holder=ring[there], round=number)

    async def _wait_for_sample(self, token: RingToken) -> None:
        """Keep the weights until a sample comes, or the other nodes have waited long enough."""
        while not self._samples.rows and not self._leaving.is_set():
            age = self._others_age()
            if age is not None and age >= self._wait:
                self._awaited = False
            # When every sensor is silent, the weights rest rather than spin.
            if not self._awaited and (age is not None or token.idle < len(self._ring)):
                return
            await self._samples.queue.wait(time.monotonic() + self._membership.period)

    async def _learn(self, token: RingToken) -> RingToken:
        samples, number, weights = self._samples, token.round, self._task.shared_weights
        frames = []
        if samples.rows:
            number = samples.first_round if number is None else number
            frames = samples.take_due(number)
        if self._has_waited(_FOR_THEIR_ROUND):  # The ring is too slow, or counts differently.
            self._counts.out_of_turn += samples.rows
            frames += samples.take_all(number)
        weights[...] = np.frombuffer(token.weights).reshape(weights.shape)
        await self._process(frames)
        return RingToken(self._name, number, 0 if frames else token.idle + 1, weights.tobytes())

    def _has_waited(self, waits: int) -> bool:
        return (self._samples.age or 0.0) > waits * self._wait

    def _others_age(self) -> float | None:
        ages = [peer.payload.age for peer in self._membership.peers.values()]
        return max((age for age in ages if age is not None), default=None)
