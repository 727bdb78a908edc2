"""Sockets and brokers, one module per transport."""

# Named by path, so that a process loads only the transports that it uses.
SOURCES = {
    "zeromq": "qstream.transports.zeromq:ZeroMQSource",
    "mqtt": "qstream.transports.mqtt:MqttSource",
    "gnuradio": "qstream.transports.gnuradio:GnuRadioSource",
    "serial": "qstream.transports.carriers.serial_port:SerialSource",
    "tcp": "qstream.transports.carriers.tcp:TcpSource",
    "udp": "qstream.transports.carriers.udp:UdpSource",
    "stdin": "qstream.transports.carriers.stdin:StdinSource",
    "http": "qstream.transports.carriers.http:HttpSource",
    "file": "qstream.transports.carriers.file:FileSource",
}
SINKS = {
    "zeromq": "qstream.transports.zeromq:ZeroMQSink",
    "mqtt": "qstream.transports.mqtt:MqttSink",
    "gnuradio": "qstream.transports.gnuradio:GnuRadioSink",
    "csv": "qstream.transports.csv_files:CsvSink",
    "sigmf": "qstream.transports.sigmf_files:SigmfSink",
    "notify": "qstream.notifier.settings:NotifySink",
    "command": "qstream.notifier.settings:CommandSink",
    "heartbeat": "qstream.transports.heartbeat:HeartbeatSink",
}
