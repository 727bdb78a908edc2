"""What became of a stream's samples at a stage: received = used + queued + dropped."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from qstream.core.arrays import Array
from qstream.toolkit.counters import DROP_REASONS

REFUSALS = ("field", "shape", "rate", "size", "error")
REASONS = ("repeat", "late", "misaligned", *REFUSALS)
EVENTS = ("gap", "late", "restart", "clock_jump", "reset", "missing_input")
STREAM_COUNTERS = np.dtype(
    [
        ("received", np.int64),
        ("queued", np.int64),
        ("lost", np.int64),  # Samples in gaps.
        ("passed_over", np.int64),  # Rounds of a ring that went without this stream.
        *((f"dropped_{reason}", np.int64) for reason in REASONS),
        *((f"events_{event}", np.int64) for event in EVENTS),
        ("last_seen", np.float64),
        ("interval", np.float64),  # The usual seconds between arrivals.
    ]
)
"""One record for each stream, up to the task. From there on, each node has `NODE_COUNTERS`."""

SILENT_SECONDS = 10.0
SILENT_INTERVALS = 3


class Report(NamedTuple):
    """The counts of one stage on one stream, or on one node of a ring."""

    stage: str
    stream: str
    node: int | None
    received: int
    used: int
    queued: int
    dropped: dict[str, int]
    """By reason, where there are any."""
    lost: int
    passed_over: int
    events: dict[str, int]
    """Counts of `EVENTS`, and of "diverged"."""
    scored: int
    held: int
    squared_error: float
    squared_signal: float
    recent_mse: float
    recent_variance: float
    last_seen: float
    silent_after: float
    """Seconds without a frame after which the stream counts as silent."""

    def since(self, before: "Report") -> "Report":
        """The counts from an earlier report on."""
        changes: dict[str, Any] = {
            name: getattr(self, name) - getattr(before, name) for name in _SUMS
        }
        dropped = dict(Counter(self.dropped) - Counter(before.dropped))
        events = {name: count - before.events[name] for name, count in self.events.items()}
        return self._replace(dropped=dropped, events=events, **changes)


_COUNTS = ("received", "used", "lost", "passed_over", "scored", "held")
_SUMS = (*_COUNTS, "squared_error", "squared_signal")


def silent_after(interval: float) -> float:
    return max(SILENT_SECONDS, SILENT_INTERVALS * interval)


def as_dict(record: Any) -> dict[str, Any]:
    return dict(zip(record.dtype.names, record.item(), strict=True))


def from_dict(record: Any, values: dict[str, Any]) -> None:
    """Set the fields that were saved."""
    for name in values.keys() & record.dtype.names:
        record[name] = values[name]


def reports(stage: str, streams: dict[str, Any], nodes: Array) -> Iterator[Report]:
    """A report for each node, from the records of one stream or of a ring's, by name."""
    members = [(name, as_dict(record)) for name, record in streams.items()]
    for index, node in enumerate(map(as_dict, nodes)):
        name, stream = members[index % len(members)]
        dropped = {reason: node[reason] for reason in DROP_REASONS}
        # The task saw NaN for the rounds that went without this node.
        dropped["missing"] = max(dropped["missing"] - stream["passed_over"], 0)
        used = node["given"] - stream["passed_over"] - sum(dropped.values())
        dropped |= {reason: stream[f"dropped_{reason}"] for reason in REASONS}
        events = {event: stream[f"events_{event}"] for event in EVENTS}
        yield Report(
            stage=stage,
            stream=name,
            node=index if len(nodes) > 1 else None,
            received=stream["received"],
            used=used,
            queued=stream["queued"],
            dropped={reason: count for reason, count in dropped.items() if count},
            lost=stream["lost"],
            passed_over=stream["passed_over"],
            events=events | {"diverged": node["resets"]},
            scored=node["scored"],
            held=node["held"],
            squared_error=node["error"],
            squared_signal=node["signal"],
            recent_mse=node["recent_error"],
            recent_variance=node["recent_signal"],
            last_seen=stream["last_seen"],
            silent_after=silent_after(stream["interval"]),
        )
