"""Ways in, with a module for each `type`. A `Carrier` brings bytes, and takes any payload."""

# Named by path, so that a process loads only the sources that it uses.
SOURCES = {
    "zeromq": "qstream.sources.zeromq:ZeroMQSource",
    "mqtt": "qstream.sources.mqtt:MqttSource",
    "gnuradio": "qstream.sources.gnuradio:GnuRadioSource",
    "serial": "qstream.sources.serial:SerialSource",
    "tcp": "qstream.sources.tcp:TcpSource",
    "udp": "qstream.sources.udp:UdpSource",
    "stdin": "qstream.sources.stdin:StdinSource",
    "http": "qstream.sources.http:HttpSource",
    "file": "qstream.sources.file:FileSource",
}
