"""Every metric that a daemon exports, and a scrape of them in slices that delay no sample."""

import asyncio
import itertools
import logging
import platform
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import Literal, NamedTuple, TypeAlias

from prometheus_client import PROCESS_COLLECTOR, generate_latest

from qstream.alarms.state import AlarmState
from qstream.engine.counters import REASONS, Report
from qstream.engine.group import Group
from qstream.engine.router import Evicted
from qstream.monitoring.status import LATENCY_BOUNDS, CheckpointCounts, Latency, Status
from qstream.monitoring.turns import in_turns
from qstream.toolkit.counters import DROP_REASONS
from qstream.toolkit.outputs import Gauge
from qstream.toolkit.task import gauge_meanings

log = logging.getLogger(__name__)

Series: TypeAlias = tuple[str, str, float]
"""A name in `METRICS`, what follows the name on its line, and a value."""

_NO_DROPS = dict.fromkeys((*DROP_REASONS, *REASONS), 0)
"""Counters start from zero, so that `rate()` sees the first event."""
_BUILD = {"version": version("qstream"), "python": platform.python_version()}


class Metric(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    meaning: str


def counter(meaning: str) -> Metric:
    return Metric("counter", meaning)


def gauge(meaning: str) -> Metric:
    return Metric("gauge", meaning)


METRICS = {
    # A stage's account of a stream
    "received_samples_total": counter("Samples that arrived: used + queued + dropped."),
    "samples_total": counter("Samples that the stage used."),
    "queued_samples": gauge("Samples that wait for other streams, or for their rate to show."),
    "dropped_samples_total": counter("Samples that arrived and were not used, by `reason`."),
    "lost_samples_total": counter("Samples in gaps, which never arrived."),
    "passed_over_rounds_total": counter("Rounds of a ring that went without this node."),
    "stream_events_total": counter("Gaps, late frames, restarts, resets and the like, by `event`."),
    "last_sample_timestamp_seconds": gauge("When the last frame arrived, in Unix time."),
    "stream_up": gauge("1 while frames arrive at their usual pace, 0 once they are overdue."),
    # Its filter
    "scored_samples_total": counter("Samples whose error is known."),
    "held_samples_total": counter("Samples that taught the filter nothing, as it was in a hold."),
    "squared_error_total": counter("Sum of the squared errors of the scored samples."),
    "mse": gauge("Recent mean squared error."),
    "nmse": gauge("Recent mean squared error over the variance of the signal."),
    "alarm_state": gauge("For each `alarm`: 1 raised, 0 cleared, -1 unknown."),
    # Stages
    "stage_info": gauge("1, with the stage's `task` as a label."),
    "latency_seconds": Metric("histogram", "From reading a message to offering its result."),
    "unmatched_samples_total": counter("Samples of streams that no stage matches."),
    "over_limit_samples_total": counter("Samples of streams beyond limits.streams."),
    # Sources and sinks
    "source_disconnections_total": counter("Times that a source lost its port or its peer."),
    "source_connected": gauge("1 while the source is listening, or connected to its peer."),
    "source_messages_total": counter("Messages received, whether usable or not."),
    "source_queued_bytes": gauge("Bytes received and not yet processed."),
    "rejected_messages_total": counter("Messages that gave no frame, by `reason`."),
    "sink_connected": gauge("1 while the sink can deliver."),
    "sink_messages_total": counter("Messages sent."),
    "sink_queued_bytes": gauge("Bytes of results that wait to be sent."),
    "sink_missed_rows_total": counter("Rows of results that could not be delivered."),
    "sink_missed_events_total": counter("Events and alarm states that could not be delivered."),
    "open_connections": gauge("Connections that a `listener` holds."),
    "closed_connections_total": counter("Connections that a `listener` closed, by `reason`."),
    # A cluster's worker
    "cluster_partitions": gauge("Partitions of the cluster."),
    "cluster_workers": gauge("Workers that this one hears, itself included."),
    "cluster_unlike_workers": gauge("Workers whose stages differ from this one's."),
    "partition_owned": gauge("1 for each partition of this worker, or 0 while it restores it."),
    "partition_lag_messages": gauge("Messages on NATS that are not yet processed."),
    "partition_lag_seconds": gauge("Age of the oldest message that is not yet processed."),
    "partitions_taken_total": counter("Partitions that this worker has taken."),
    "discarded_messages_total": counter("Messages that retention discarded before they were read."),
    # A ring's node
    "ring_silent_nodes": gauge("Nodes of the ring that this one does not hear."),
    "ring_recoveries_total": counter("Times that lost weights were restored from their last copy."),
    "ring_out_of_turn_samples_total": counter("Samples used without waiting for their round."),
    # The daemon
    "build_info": gauge("1, with the labels `version` and `python`."),
    "ready": gauge("1 while the sources are being read."),
    "compiling": gauge("1 while kernels are being compiled."),
    "plain_python_stages": gauge("Stages that run slowly, as their kernels are not compiled."),
    "reloads_total": counter("Reloads of the configuration, by `outcome`."),
    "checkpoints_total": counter("Checkpoints, by `outcome`: written, failed or damaged."),
    "checkpoint_success_timestamp_seconds": gauge("When all that had changed was last saved."),
}


async def collect(status: Status) -> list[bytes]:
    """The page for a scrape, in pieces. Each stream is read at once, so its counters balance."""
    tasks = (task for router in status.routers for task in router.tasks.values())
    meanings = (each for task in tasks for each in gauge_meanings(task).items())
    metrics = {name: gauge(text) for name, text in meanings} | METRICS
    lines: defaultdict[str, list[str]] = defaultdict(list)
    async for part in in_turns(_parts(status)):
        for name, labels, value in part:
            lines[name].append(f"qstream_{name}{labels} {value}\n")

    page = [generate_latest(PROCESS_COLLECTOR)]
    for name, (kind, meaning) in metrics.items():
        if family := "".join(lines.pop(name, ())):
            header = f"# HELP qstream_{name} {meaning}\n# TYPE qstream_{name} {kind}\n"
            page.append((header + family).encode(errors="replace"))
            await asyncio.sleep(0)
    return page


def _parts(status: Status) -> Iterator[Iterable[Series]]:
    # Both lists at one instant, or a group that left memory meanwhile would be listed twice.
    held = [(each, dict(each.groups), dict(each.evicted)) for each in status.routers]
    owned = status.cluster.owned.values() if status.cluster else ()
    epochs = {ownership.router: ownership.epoch for ownership in owned}
    yield from (_daemon(status), _stages(status), _links(status), _peers(status))
    yield _listeners(status)
    yield from map(_alarm, status.alarms)
    for router, groups, evicted in held:
        # A group that is closed during the scrape no longer owns its slots.
        live = (_group(group) for key, group in groups.items() if router.groups.get(key) is group)
        for part in itertools.chain(live, map(_evicted, evicted.values())):
            yield _during(epochs[router], part) if router in epochs else part


def _during(epoch: int, part: Iterable[Series]) -> Iterator[Series]:
    """Counts move with a stream. Without this label, they would leap when it came back."""
    for name, labels, value in part:
        yield name, f'{labels[:-1]},tenure="{epoch}"}}', value


def labelled(**labels: object) -> str:
    """Labels as they follow a name. One that is None is left out.

    >>> print(labelled(stream='the "north" mast', node=None))
    {stream="the \\"north\\" mast"}
    """
    pairs = [f'{key}="{_escape(str(text))}"' for key, text in labels.items() if text is not None]
    return "{" + ",".join(pairs) + "}"


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _split(name: str, labels: str, key: str, counts: Mapping[str, int]) -> Iterator[Series]:
    """A series for each count, whose word (one of ours, so plain) is one more label."""
    for word, count in counts.items():
        yield name, f'{labels[:-1]},{key}="{word}"}}', count


def _group(group: Group) -> Iterator[Series]:
    now, (stage, name) = time.time(), group.key
    live: dict[int | None, str] = {} if group.is_silent(now) else {None: name}
    for report in group.reports():
        up = now - report.last_seen <= report.silent_after
        yield from _counters(report, up)
        if up:
            live[report.node] = report.stream
    for metric, value, node, own in _gauges(group) if live else ():
        if node in live:
            yield metric, labelled(stage=stage, stream=live[node], node=node, **dict(own)), value


def _evicted(last: Evicted) -> Iterator[Series]:
    for report in last.reports:
        yield from _counters(report, up=False)


def _alarm(alarm: AlarmState) -> Iterator[Series]:
    yield "alarm_state", labelled(**alarm.name._asdict()), alarm.state


def _gauges(group: Group) -> list[Gauge]:
    try:
        return group.gauges()
    except Exception:  # One stream's fault must not blind the operator to all the others.
        log.exception("stage %r can't read its gauges on %r", *group.key)
        return []


def _counters(report: Report, up: bool) -> Iterator[Series]:
    labels = labelled(stage=report.stage, stream=report.stream, node=report.node)
    yield "received_samples_total", labels, report.received
    yield "samples_total", labels, report.used
    yield "queued_samples", labels, report.queued
    yield from _split("dropped_samples_total", labels, "reason", _NO_DROPS | report.dropped)
    yield "lost_samples_total", labels, report.lost
    if report.passed_over:
        yield "passed_over_rounds_total", labels, report.passed_over
    yield from _split("stream_events_total", labels, "event", report.events)
    yield "last_sample_timestamp_seconds", labels, report.last_seen
    yield "stream_up", labels, int(up)
    yield "scored_samples_total", labels, report.scored
    yield "held_samples_total", labels, report.held
    yield "squared_error_total", labels, report.squared_error
    if up and report.scored:
        yield "mse", labels, report.recent_mse
        if report.recent_variance > 0:
            yield "nmse", labels, report.recent_mse / report.recent_variance


def _stages(status: Status) -> Iterator[Series]:
    routers = status.routers
    tasks = {name: each.task for router in routers for name, each in router.tasks.items()}
    for stage, task in tasks.items():
        yield "stage_info", labelled(stage=stage, task=task), 1
        yield from _latency(stage, status.latency.get(stage) or Latency())
    yield "unmatched_samples_total", "", sum(router.unmatched for router in routers)
    yield "over_limit_samples_total", "", sum(router.over_limit for router in routers)


def _latency(stage: str, latency: Latency) -> Iterator[Series]:
    bounds = (*LATENCY_BOUNDS, "+Inf")
    for bound, count in zip(bounds, itertools.accumulate(latency.counts), strict=True):
        yield "latency_seconds", "_bucket" + labelled(stage=stage, le=bound), count
    yield "latency_seconds", "_sum" + labelled(stage=stage), latency.seconds
    yield "latency_seconds", "_count" + labelled(stage=stage), sum(latency.counts)


def _links(status: Status) -> Iterator[Series]:
    nats = {peers.link.name: peers.link for peers in (status.cluster, status.node) if peers}
    for role, links in (("source", status.sources | nats), ("sink", status.sinks)):
        for name, link in links.items():
            labels = labelled(**{role: name})
            yield f"{role}_connected", labels, int(link.connected)
            yield f"{role}_messages_total", labels, link.messages
            yield f"{role}_queued_bytes", labels, link.queued_bytes
            if role == "sink":
                yield "sink_missed_rows_total", labels, link.missed
                yield "sink_missed_events_total", labels, link.missed_events
            else:
                yield "source_disconnections_total", labels, link.disconnections
                rejected = {"malformed": 0, **link.rejected}
                yield from _split("rejected_messages_total", labels, "reason", rejected)


def _listeners(status: Status) -> Iterator[Series]:
    listeners = {"metrics": status.connections}
    for table, links in (("sources", status.sources), ("sinks", status.sinks)):
        listeners |= {
            f"{table}.{n}": link.connections for n, link in links.items() if link.connections
        }
    for name, counts in listeners.items():
        labels, closed = labelled(listener=name), {"refused": 0, **counts.closed}
        yield "open_connections", labels, counts.open
        yield from _split("closed_connections_total", labels, "reason", closed)


def _peers(status: Status) -> Iterator[Series]:
    if cluster := status.cluster:
        yield "cluster_partitions", "", cluster.partitions
        yield "cluster_workers", "", cluster.workers
        yield "cluster_unlike_workers", "", cluster.unlike
        yield "partitions_taken_total", "", cluster.taken
        yield "discarded_messages_total", "", cluster.discarded
        for number, owned in cluster.owned.items():
            labels, now = labelled(partition=number), time.time()
            yield "partition_owned", labels, int(owned.router is not None)
            yield "partition_lag_messages", labels, owned.backlog
            yield "partition_lag_seconds", labels, max(now - (owned.behind_since or now), 0.0)
    if node := status.node:
        yield "ring_silent_nodes", "", node.nodes - node.live
        yield "ring_recoveries_total", "", node.recovered
        yield "ring_out_of_turn_samples_total", "", node.out_of_turn


def _daemon(status: Status) -> Iterator[Series]:
    yield "build_info", labelled(**_BUILD), 1
    yield "ready", "", int(status.ready)
    yield "compiling", "", int(status.compiling)
    yield "plain_python_stages", "", len(status.plain)
    for outcome in ("applied", "refused"):
        yield "reloads_total", labelled(outcome=outcome), status.reloads[outcome]
    checkpoints = status.checkpoints or CheckpointCounts()
    for outcome in ("written", "failed", "damaged"):
        yield "checkpoints_total", labelled(outcome=outcome), getattr(checkpoints, outcome)
    if status.checkpoints:
        yield "checkpoint_success_timestamp_seconds", "", checkpoints.last_success
