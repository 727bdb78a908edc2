"""Ways out, with a module for each `type`."""

# Named by path, so that a process loads only the sinks that it uses.
SINKS = {
    "zeromq": "qstream.sinks.zeromq:ZeroMQSink",
    "mqtt": "qstream.sinks.mqtt:MqttSink",
    "gnuradio": "qstream.sinks.gnuradio:GnuRadioSink",
    "csv": "qstream.sinks.csv:CsvSink",
    "sigmf": "qstream.sinks.sigmf:SigmfSink",
    "notify": "qstream.notifier.settings:NotifySink",
    "command": "qstream.notifier.settings:CommandSink",
    "heartbeat": "qstream.sinks.heartbeat:HeartbeatSink",
}
