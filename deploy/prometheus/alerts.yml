# docs/operations.md says what to do about each alert.
#
# Alerts on a stream drop `instance`, so they hold steady when it moves between workers. After a
# crash its counters step back to their checkpoint, which rate() would take for a restart from
# zero: hence each `unless resets()`.

groups:
  - name: qstream-daemon
    rules:
      - alert: QstreamDown
        expr: up{job="qstream"} == 0 or absent(up{job="qstream"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer.

      - alert: QstreamNotReady
        expr: qstream_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The daemon answers, but is not reading its sources.

      - alert: QstreamConnectionLost
        expr: qstream_source_connected == 0 or qstream_sink_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }}{{ $labels.sink }} has lost its broker, peer or disk."

      - alert: QstreamCheckpointFailing
        expr: sum by (job, instance) (increase(qstream_checkpoints_total{outcome="failed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Checkpoints can't be written.

      - alert: QstreamMessagesRejected
        expr: |
          sum by (job, source, reason) (
            rate(qstream_rejected_messages_total{reason!~"echo|filtered|repeat|retained"}[5m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} keeps rejecting messages: {{ $labels.reason }}."

      - alert: QstreamTooManyStreams
        expr: rate(qstream_over_limit_samples_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: New streams are refused, since limits.streams is reached.

      - alert: QstreamResultsMissed
        expr: sum by (job, sink) (rate(qstream_sink_missed_rows_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} keeps missing results."

      - alert: QstreamEventsMissed
        expr: sum by (job, sink) (increase(qstream_sink_missed_events_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sink }} has dropped events."

  - name: qstream-streams
    rules:
      - alert: QstreamSensorSilent
        # A daemon that is starting has not listened yet.
        expr: max by (job, stream) (qstream_stream_up and on (job, instance) qstream_ready == 1) == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} has stopped sending."

      - alert: QstreamSensorStuck
        expr: |
          max by (job, stream) (
            rate(qstream_dropped_samples_total{reason="stuck"}[15m])
            / ignoring (reason) rate(qstream_received_samples_total[15m])
            unless resets(qstream_received_samples_total[15m]) > 0
          ) > 0.5
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} keeps sending the same reading."

      - alert: QstreamSamplesDropped
        expr: |
          sum by (job, stage, stream) (
            rate(qstream_dropped_samples_total{reason!~"repeat|stuck"}[15m])
            unless ignoring (reason) resets(qstream_received_samples_total[15m]) > 0
          )
          / sum by (job, stage, stream) (rate(qstream_received_samples_total[15m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stage }} can't use over 5% of {{ $labels.stream }}."

      - alert: QstreamSamplesLost
        expr: |
          max by (job, stream) (
            rate(qstream_lost_samples_total[15m])
            / (rate(qstream_lost_samples_total[15m]) + rate(qstream_received_samples_total[15m]))
            unless resets(qstream_received_samples_total[15m]) > 0
          ) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of {{ $labels.stream }} never arrives."

      - alert: QstreamFilterDiverging
        expr: |
          max by (job, stage, stream) (qstream_nmse) > 10
          or sum by (job, stage, stream) (
            increase(qstream_stream_events_total{event="diverged"}[15m])
            unless resets(qstream_stream_events_total{event="diverged"}[15m]) > 0
          ) >= 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stage }} diverges on {{ $labels.stream }}."

      - alert: QstreamForecastBehindPersistence
        expr: min by (job, stage, stream) (qstream_forecast_skill) < -0.02
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Repeating the last value of {{ $labels.stream }} beats {{ $labels.stage }}."

      - alert: QstreamAlarmRaised
        expr: max by (job, stage, stream, alarm) (qstream_alarm_state) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.alarm }} is raised on {{ $labels.stream }}."

      - alert: QstreamAlarmUnknown
        expr: max by (job, stage, stream, alarm) (qstream_alarm_state) == -1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.alarm }} has no evidence on {{ $labels.stream }}."

  - name: qstream-cluster
    rules:
      - alert: QstreamPartitionUnowned
        expr: |
          max by (job) (qstream_cluster_partitions)
          unless max by (job) (qstream_cluster_partitions)
            == sum by (job) (max by (job, partition) (qstream_partition_owned))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some partitions have no worker.

      - alert: QstreamClusterBehind
        expr: max by (job) (qstream_partition_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The workers are over 30 s behind.

      - alert: QstreamFramesDiscarded
        # A worker counts them as it starts, which may be before its first scrape.
        expr: |
          sum by (job) (
            increase(qstream_discarded_messages_total[10m]) > 0
            or qstream_discarded_messages_total unless qstream_discarded_messages_total offset 10m
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Retention has discarded frames that no worker had read.

      - alert: QstreamWorkersDiffer
        expr: max by (job) (qstream_cluster_unlike_workers) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The workers do not all have the same stages.
