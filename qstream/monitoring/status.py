"""The plain attributes that a daemon updates as it works, and that a scrape reads."""

import bisect
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from qstream.alarms.table import AlarmTable
from qstream.archive.recorder import Recorder
from qstream.engine.results import Results
from qstream.engine.router import Router
from qstream.engine.snapshot import Key
from qstream.monitoring.health import Health
from qstream.net.counters import ConnectionCounts, Link
from qstream.toolkit.task import Task

LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1.0, 5.0)


@dataclass(slots=True)
class Latency:
    """A histogram of the seconds from reading a message to handing its result to the sinks."""

    counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    """One for each of `LATENCY_BOUNDS` and one for the rest; not cumulative."""
    seconds: float = 0.0

    def observe(self, seconds: float, results: int) -> None:
        self.counts[bisect.bisect_left(LATENCY_BOUNDS, seconds)] += results
        self.seconds += seconds * results


@dataclass(slots=True)
class CheckpointCounts:
    written: int = 0
    failed: int = 0
    damaged: int = 0
    last_success: float = 0.0
    """When a pass last ended with every changed group saved."""
    disk_error: OSError | None = None
    """The last failure to write since then."""


@dataclass(slots=True)
class Ownership:
    """A partition that this worker owns."""

    epoch: int
    """Differs for each owner that the partition has had."""
    router: Router | None = None
    """None until it has replayed what an earlier owner did."""
    backlog: int = 0
    behind_since: float | None = None
    """When the oldest message that is not yet processed was stored."""
    processed_at: float = field(default_factory=time.monotonic)
    saved_at: float = field(default_factory=time.time)


@dataclass(slots=True)
class ClusterStatus:
    link: Link
    """NATS as a source: frames read or refused, and those that wait to be written."""
    partitions: int
    owned: dict[int, Ownership] = field(default_factory=dict)
    workers: int = 1
    unlike: int = 0
    """Workers whose stages differ from this one's."""
    taken: int = 0
    orphans_taken: int = 0
    """Those of the taken partitions that no live worker handed over."""
    discarded: int = 0


@dataclass(slots=True)
class NodeStatus:
    """A node's view of a ring across processes."""

    link: Link
    """NATS as a source: visits of the weights, and the samples that wait for one."""
    nodes: int
    live: int = 1
    recovered: int = 0
    out_of_turn: int = 0


@dataclass(slots=True)
class Status:
    """Read and written on the event loop only."""

    ready: bool = False
    compiling: bool = False
    plain: dict[str, Task] = field(default_factory=dict)
    """The stages that run as plain Python. Unless it is `compiling`, they failed to compile."""
    routers: list[Router] = field(default_factory=list)
    """One, or in a cluster one for each partition that this worker owns."""
    alarms: AlarmTable = field(default_factory=AlarmTable)
    faults: dict[str, str] = field(default_factory=dict)
    """What is wrong with the daemon itself, by subject, such as "disk". People are told."""
    sources: dict[str, Link] = field(default_factory=dict)
    sinks: dict[str, Link] = field(default_factory=dict)
    addresses: dict[tuple[str, str], str] = field(default_factory=dict)
    """Where each source or sink reads or writes, by its role and name."""
    connections: ConnectionCounts = field(default_factory=ConnectionCounts)
    """Those of the page and the metrics."""
    recorder: Recorder = field(default_factory=Recorder)
    health: dict[Key, Health] = field(default_factory=dict)
    latency: defaultdict[str, Latency] = field(default_factory=lambda: defaultdict(Latency))
    """By stage."""
    checkpoints: CheckpointCounts | None = None
    archive: CheckpointCounts = field(default_factory=CheckpointCounts)
    cluster: ClusterStatus | None = None
    node: NodeStatus | None = None
    reloads: Counter[str] = field(default_factory=Counter)
    """By outcome: applied or refused."""

    def add_router(self, router: Router) -> None:
        self.routers.append(router)
        router.observer = self.recorder.record

    def observe_latency(self, results: Results, seconds: float) -> None:
        for batch in results.batches:
            self.latency[batch.streams[0].partition("/")[0]].observe(seconds, len(batch))
