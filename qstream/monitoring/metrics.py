"""Every metric that a daemon exports, by its name after `qstream_`. Tasks add their gauges."""

from typing import Literal, NamedTuple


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
