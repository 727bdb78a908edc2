# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: a healthy daemon with the usual blemishes is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="qstream", instance="a"}', values: 1x60}
      - {series: 'qstream_ready{job="qstream", instance="a"}', values: 0 1x59}
      - {series: 'qstream_source_connected{job="qstream", instance="a", source="in"}', values: 1x60}
      - {series: 'qstream_sink_connected{job="qstream", instance="a", sink="out"}', values: 1x60}
      - {series: 'qstream_sink_missed_rows_total{job="qstream", instance="a", sink="out"}', values: 0x10 50x50}
      - {series: 'qstream_checkpoints_total{job="qstream", instance="a", outcome="written"}', values: 0+2x60}
      - {series: 'qstream_checkpoints_total{job="qstream", instance="a", outcome="failed"}', values: 0x60}
      - {series: 'qstream_rejected_messages_total{job="qstream", instance="a", source="in", reason="echo"}', values: 0+60x60}
      - {series: 'qstream_rejected_messages_total{job="qstream", instance="a", source="in", reason="malformed"}', values: 0x10 1x50}
      - {series: 'qstream_over_limit_samples_total{job="qstream", instance="a"}', values: 0x60}
      - {series: 'qstream_stream_up{job="qstream", instance="a", stage="s", stream="m"}', values: 0 1x59}
      - {series: 'qstream_received_samples_total{job="qstream", instance="a", stage="s", stream="m"}', values: 0+1200x60}
      - {series: 'qstream_lost_samples_total{job="qstream", instance="a", stage="s", stream="m"}', values: 0+12x60}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="a", stage="s", stream="m", reason="spike"}', values: 0+12x60}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="a", stage="s", stream="m", reason="repeat"}', values: 0+300x60}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="a", stage="s", stream="m", reason="stuck"}', values: 0x10 600x50}
      - {series: 'qstream_stream_events_total{job="qstream", instance="a", stage="s", stream="m", event="diverged"}', values: 0x10 1x50}
      - {series: 'qstream_nmse{job="qstream", instance="a", stage="s", stream="m"}', values: 30 0.4x59}
      - {series: 'qstream_forecast_skill{job="qstream", instance="a", stage="s", stream="m"}', values: -0.2x10 0.1x50}
      - {series: 'qstream_alarm_state{job="qstream", instance="a", stage="s", stream="m", alarm="gale"}', values: -1 0x59}
    promql_expr_test: &never_fired
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: counters that step back to a checkpoint are quiet, whatever their past
    interval: 1m
    input_series:
      - {series: 'up{job="qstream", instance="a"}', values: 1x60}
      - {series: 'qstream_received_samples_total{job="qstream", instance="a", stage="s", stream="m"}', values: 1000000+1200x20 1023000+1200x40}
      - {series: 'qstream_lost_samples_total{job="qstream", instance="a", stage="s", stream="m"}', values: 500000+1x20 500019+1x40}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="a", stage="s", stream="m", reason="missing"}', values: 200000+1x20 200019+1x40}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="a", stage="s", stream="m", reason="stuck"}', values: 700000+1x20 700019+1x40}
      - {series: 'qstream_stream_events_total{job="qstream", instance="a", stage="s", stream="m", event="diverged"}', values: 9x19 10 9x40}
    promql_expr_test: *never_fired

  - name: a stream that moves to another worker is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="qstream", instance="a"}', values: 1x60}
      - {series: 'qstream_ready{job="qstream", instance="a"}', values: 1x60}
      - {series: 'qstream_ready{job="qstream", instance="b"}', values: 1x60}
      - {series: 'qstream_stream_up{job="qstream", instance="a", stage="s", stream="m"}', values: 1x20 0 0 stale}
      - {series: 'qstream_stream_up{job="qstream", instance="b", stage="s", stream="m"}', values: _x21 1x40}
      - {series: 'qstream_received_samples_total{job="qstream", instance="a", stage="s", stream="m"}', values: 1000000+1200x20 stale}
      - {series: 'qstream_received_samples_total{job="qstream", instance="b", stage="s", stream="m"}', values: _x21 1025200+1200x40}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="a", stage="s", stream="m", reason="missing"}', values: 200000x20 stale}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="b", stage="s", stream="m", reason="missing"}', values: _x21 200000x40}
    promql_expr_test: *never_fired

  - name: no daemon is scraped at all
    interval: 1m
    alert_rule_test:
      - alertname: QstreamDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: qstream}
            exp_annotations: {summary: The daemon does not answer.}

  - name: faults of a daemon
    interval: 1m
    input_series:
      - {series: 'up{job="qstream", instance="a"}', values: 1 0x20}
      - {series: 'qstream_ready{job="qstream", instance="b"}', values: 0x20}
      - {series: 'qstream_source_connected{job="qstream", instance="c", source="in"}', values: 1 0x20}
      - {series: 'qstream_sink_connected{job="qstream", instance="c", sink="out"}', values: 1 0x20}
      - {series: 'qstream_checkpoints_total{job="qstream", instance="c", outcome="failed"}', values: 0+2x20}
      - {series: 'qstream_rejected_messages_total{job="qstream", instance="c", source="in", reason="malformed"}', values: 0+5x20}
      - {series: 'qstream_over_limit_samples_total{job="qstream", instance="c"}', values: 0+5x20}
      - {series: 'qstream_sink_missed_rows_total{job="qstream", instance="c", sink="out"}', values: 0+5x20}
    alert_rule_test:
      - alertname: QstreamDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: qstream, instance: a}
            exp_annotations: {summary: "The daemon does not answer."}
      - alertname: QstreamNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: qstream, instance: b}
            exp_annotations: {summary: "The daemon answers, but is not reading its sources."}
      - alertname: QstreamConnectionLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: qstream, instance: c, source: in}
            exp_annotations: {summary: "in has lost its broker, peer or disk."}
          - exp_labels: {severity: critical, job: qstream, instance: c, sink: out}
            exp_annotations: {summary: "out has lost its broker, peer or disk."}
      - alertname: QstreamCheckpointFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream, instance: c}
            exp_annotations: {summary: "Checkpoints can't be written."}
      - alertname: QstreamMessagesRejected
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream, source: in, reason: malformed}
            exp_annotations: {summary: "in keeps rejecting messages: malformed."}
      - alertname: QstreamTooManyStreams
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream, instance: c}
            exp_annotations: {summary: "New streams are refused, since limits.streams is reached."}
      - alertname: QstreamResultsMissed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream, sink: out}
            exp_annotations: {summary: "out keeps missing results."}

  - name: faults of a stream
    interval: 1m
    input_series:
      - {series: 'qstream_ready{job="qstream", instance="a"}', values: 1x40}
      - {series: 'qstream_stream_up{job="qstream", instance="a", stage="s", stream="dead"}', values: 1 0x40}
      - {series: 'qstream_stream_up{job="qstream", instance="a", stage="t", stream="dead"}', values: 1 0x40}
      - {series: 'qstream_received_samples_total{job="qstream", instance="a", stage="s", stream="iced"}', values: 0+1200x40}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="a", stage="s", stream="iced", reason="stuck"}', values: 0x15 1200+1200x25}
      - {series: 'qstream_received_samples_total{job="qstream", instance="a", stage="s", stream="wet"}', values: 0+1200x40}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="a", stage="s", stream="wet", reason="spike"}', values: 0+40x40}
      - {series: 'qstream_dropped_samples_total{job="qstream", instance="a", stage="s", stream="wet", reason="missing"}', values: 0+40x40}
      - {series: 'qstream_received_samples_total{job="qstream", instance="a", stage="s", stream="far"}', values: 0+1000x40}
      - {series: 'qstream_lost_samples_total{job="qstream", instance="a", stage="s", stream="far"}', values: 0+200x40}
      - {series: 'qstream_nmse{job="qstream", instance="a", stage="s", stream="wild"}', values: 1 50x40}
      - {series: 'qstream_stream_events_total{job="qstream", instance="a", stage="s", stream="reset", event="diverged"}', values: 0+1x40}
      # It moves half way through, which must not start the 30 minutes again.
      - {series: 'qstream_forecast_skill{job="qstream", instance="a", stage="s", stream="poor"}', values: -0.1x15 stale}
      - {series: 'qstream_forecast_skill{job="qstream", instance="b", stage="s", stream="poor"}', values: _x16 -0.1x25}
      - {series: 'qstream_alarm_state{job="qstream", instance="a", stage="s", stream="windy", alarm="gale"}', values: 0 1x40}
    alert_rule_test:
      - alertname: QstreamSensorSilent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: qstream, stream: dead}
            exp_annotations: {summary: "dead has stopped sending."}
      - alertname: QstreamSensorStuck
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: critical, job: qstream, stream: iced}
            exp_annotations: {summary: "iced keeps sending the same reading."}
      - alertname: QstreamSamplesDropped
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream, stage: s, stream: wet}
            exp_annotations: {summary: "s can't use over 5% of wet."}
      - alertname: QstreamSamplesLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream, stream: far}
            exp_annotations: {summary: "Over 5% of far never arrives."}
      - alertname: QstreamFilterDiverging
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream, stage: s, stream: wild}
            exp_annotations: {summary: "s diverges on wild."}
          - exp_labels: {severity: warning, job: qstream, stage: s, stream: reset}
            exp_annotations: {summary: "s diverges on reset."}
      - alertname: QstreamForecastBehindPersistence
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream, stage: s, stream: poor}
            exp_annotations: {summary: "Repeating the last value of poor beats s."}
      - alertname: QstreamAlarmRaised
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream, stage: s, stream: windy, alarm: gale}
            exp_annotations: {summary: "gale is raised on windy."}

  - name: a cluster that hands a partition on and catches up is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="qstream", instance="a"}', values: 1x60}
      - {series: 'qstream_cluster_partitions{job="qstream", instance="a"}', values: 2x60}
      - {series: 'qstream_cluster_unlike_workers{job="qstream", instance="a"}', values: 0x20 1x3 0x37}
      - {series: 'qstream_partition_owned{job="qstream", instance="a", partition="0"}', values: 1x60}
      - {series: 'qstream_partition_owned{job="qstream", instance="a", partition="1"}', values: 1x20 stale}
      - {series: 'qstream_partition_owned{job="qstream", instance="b", partition="1"}', values: _x21 1x40}
      - {series: 'qstream_partition_lag_seconds{job="qstream", instance="a", partition="0"}', values: 0x20 60 40 0x38}
      - {series: 'qstream_discarded_messages_total{job="qstream", instance="a"}', values: 0x60}
    promql_expr_test: *never_fired

  - name: a cluster in trouble
    interval: 1m
    input_series:
      - {series: 'qstream_cluster_partitions{job="qstream", instance="a"}', values: 2x20}
      - {series: 'qstream_cluster_unlike_workers{job="qstream", instance="a"}', values: 1x20}
      - {series: 'qstream_partition_owned{job="qstream", instance="a", partition="0"}', values: 1x20}
      - {series: 'qstream_partition_lag_seconds{job="qstream", instance="a", partition="0"}', values: 0+20x20}
      - {series: 'qstream_discarded_messages_total{job="qstream", instance="a"}', values: _x5 7x15}
    alert_rule_test:
      - alertname: QstreamPartitionUnowned
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: qstream}
            exp_annotations: {summary: "Some partitions have no worker."}
      - alertname: QstreamClusterBehind
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream}
            exp_annotations: {summary: "The workers are over 30 s behind."}
      - alertname: QstreamFramesDiscarded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: qstream}
            exp_annotations: {summary: "Retention has discarded frames that no worker had read."}
      - alertname: QstreamWorkersDiffer
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: qstream}
            exp_annotations: {summary: "The workers do not all have the same stages."}

  - name: an alarm that loses its evidence, and a sink that drops an event
    interval: 1m
    input_series:
      - {series: 'up{job="qstream", instance="a"}', values: 1x10}
      - {series: 'qstream_alarm_state{job="qstream", instance="a", stage="s", stream="m", alarm="gale"}', values: 0x4 -1x5}
      - {series: 'qstream_sink_missed_events_total{job="qstream", instance="a", sink="out"}', values: 0x4 1x5}
    alert_rule_test:
      - {alertname: QstreamAlarmUnknown, eval_time: 6m, exp_alerts: []}
      - alertname: QstreamAlarmUnknown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: qstream, stage: s, stream: m, alarm: gale, severity: critical}
            exp_annotations: {summary: gale has no evidence on m.}
      - alertname: QstreamEventsMissed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: qstream, sink: out, severity: critical}
            exp_annotations: {summary: out has dropped events.}
