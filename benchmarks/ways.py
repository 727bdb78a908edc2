"""The daemon's CPU time a sample, by each way in and out: `python -m benchmarks.ways`.

One stream goes through the default forecaster. A way in has no sink; a way out is fed by ZeroMQ.
"""

import http.client
import io
import json
import os
import pty
import socket
import tempfile
import time
import tty
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial, reduce
from operator import xor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import zmq
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

import qstream
from benchmarks import long_table
from benchmarks.measure import Row, beside_limit, best_seconds, rounded, show, sized, table
from qstream.formats import message
from qstream.formats.columns import typed_columns
from qstream.formats.csv_lines import CsvLines
from testbed.broker import Broker
from testbed.live import LiveDaemon, free_port, wait_until
from testbed.load import connected, gusty_wind

BLOCK, PACE = 256, 500
"""The samples in a large message, and the messages a second that come one by one."""
PACED, SINGLES, BLOCKS = sized((500, 10_000, 300), (20, 200, 2))
SITE = """
[stages.ahead]
task = "forecast"
rate = 20

[limits]
queue_bytes = 268435456  # The burst must not overflow a slow sink.
"""
WIND = gusty_wind(2**16).round(2)
_START = time.time() // 1


def _samples(rows: range) -> Iterator[tuple[float, ...]]:
    return ((_START + n / 20, *WIND[n % len(WIND)].tolist()) for n in rows)


def as_csv(rows: range) -> bytes:
    return "".join("{},{},{},{}\r\n".format(*each) for each in _samples(rows)).encode()


def as_json(rows: range) -> bytes:
    documents = (dict(zip(("time", *"uvw"), each, strict=True)) for each in _samples(rows))
    return "".join(f"{json.dumps(each)}\n" for each in documents).encode()


def as_nmea(rows: range) -> bytes:
    texts = (f"WIMWV,{200 + 5 * v:.0f},R,{abs(u)},M,A" for _, u, v, _ in _samples(rows))
    return "".join(f"${text}*{reduce(xor, text.encode()):02X}\r\n" for text in texts).encode()


def as_floats(rows: range) -> bytes:
    return WIND.take(rows, axis=0, mode="wrap").astype("<f4").tobytes()


def as_message(rows: range) -> bytes:
    fields = {"wind": WIND.take(rows, axis=0, mode="wrap")}
    return message.encode(qstream.Frame("mast", fields, rows[0], _START + rows[0] / 20))


Send = Callable[[bytes], object]


class Sensor(NamedTuple):
    """The keys of a source, and how to reach it once the daemon runs."""

    keys: str
    connect: Callable[[], Send]


class Site:
    """Makes the sensors of one daemon. Its `stack` closes them."""

    def __init__(self, stack: ExitStack, folder: Path, broker: int) -> None:
        self.stack, self.folder, self._broker = stack, folder, broker
        self.daemon, self._port = LiveDaemon(folder), free_port()
        self._bind = f'bind = "127.0.0.1:{self._port}"'

    def zeromq(self) -> Sensor:
        push = self._push()
        keys = 'type = "zeromq"\nsocket = "pull"\nbind = "$source"'
        return Sensor(keys, lambda: lambda data: push.send_multipart([b"mast", data]))

    def gnuradio(self) -> Sensor:
        keys = 'type = "gnuradio"\nsocket = "pull"\nbind = "$source"\nitem = "float"\nlength = 3'
        return Sensor(f"{keys}\nfields.wind = [0, 1, 2]", lambda: self._push().send)

    def _push(self) -> zmq.Socket[bytes]:
        return self.stack.enter_context(connected(zmq.PUSH, self.daemon.source, 0))

    def mqtt(self) -> Sensor:
        def connect() -> Send:
            client = paho(self._broker)
            client.loop_start()
            self.stack.callback(client.loop_stop)
            self.stack.callback(client.disconnect)
            return partial(client.publish, "mast", qos=1)

        return Sensor(f'type = "mqtt"\nport = {self._broker}\ntopics = "mast"', connect)

    def tcp(self) -> Sensor:
        return Sensor(f'type = "tcp"\n{self._bind}', lambda: self._socket(socket.SOCK_STREAM))

    def udp(self) -> Sensor:
        def connect() -> Send:
            send = self._socket(socket.SOCK_DGRAM)
            # Nothing holds a sender of datagrams back, so it waits as long as they should take.
            return lambda data: (send(data), time.sleep(len(data) * 4e-7))

        return Sensor(f'type = "udp"\n{self._bind}', connect)

    def _socket(self, kind: int) -> Send:
        sensor = self.stack.enter_context(socket.socket(type=kind))
        sensor.connect(("127.0.0.1", self._port))
        return sensor.sendall

    def http(self) -> Sensor:
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        self.stack.enter_context(closing(connection))

        def post(data: bytes) -> None:
            connection.request("POST", "/", data)
            connection.getresponse().read()

        return Sensor(f'type = "http"\n{self._bind}', lambda: post)

    def serial(self) -> Sensor:
        sensor, port = pty.openpty()
        tty.setraw(port)
        self.stack.callback(os.close, port)
        send = self._writer(sensor)
        return Sensor(f'type = "serial"\nport = "{os.ttyname(port)}"', lambda: send)

    def stdin(self) -> Sensor:
        os.mkfifo(path := self.folder / "pipe")
        send = self._writer(os.open(path, os.O_RDWR))
        self.daemon.prefix = ["sh", "-c", f'exec "$@" < {path}', "sh"]
        return Sensor('type = "stdin"', lambda: send)

    def file(self) -> Sensor:
        send = self._writer(os.open(self.folder / "mast.csv", os.O_WRONLY | os.O_CREAT))
        return Sensor('type = "file"\npath = "mast.csv"', lambda: send)

    def _writer(self, descriptor: int) -> Send:
        file = self.stack.enter_context(os.fdopen(descriptor, "wb"))
        return lambda data: (file.write(data), file.flush())


class Way(NamedTuple):
    name: str
    sensor: Callable[[Site], Sensor] = Site.zeromq
    encode: Callable[[range], bytes] = as_message
    payload: str = ""
    sink: str = ""
    share: float = 1.0
    """Of the usual bursts, for a way that is slow."""


_CSV = as_csv, 'payload = "delimited"\nnames = "time,u,v,w"'
_JSON = as_json, 'payload = "json"'
_NMEA = as_nmea, 'payload = "nmea"'
_RAW = as_floats, 'payload = "raw"\nformat = "float_le"\nchannels = 3\nfield = "wind"\nrate = 20'
_PUSH = 'socket = "push"\nbind = "$sink"\nstreams = "ahead/mast"'
MQTT_IN = Way("In: MQTT, JSON", Site.mqtt, *_JSON, share=0.5)
MQTT_OUT = Way("Out: MQTT, JSON", sink='type = "mqtt"\nport = $broker\nformat = "json"', share=0.25)
WAYS = [
    ZEROMQ := Way("In: ZeroMQ"),
    Way("In: GNU Radio", Site.gnuradio, as_floats),
    Way("In: MQTT, msgpack", Site.mqtt, share=0.5),
    MQTT_IN,
    Way("In: TCP, CSV", Site.tcp, *_CSV),
    Way("In: TCP, JSON", Site.tcp, *_JSON),
    Way("In: TCP, raw", Site.tcp, *_RAW),
    Way("In: serial, NMEA", Site.serial, *_NMEA),
    Way("In: UDP, CSV", Site.udp, *_CSV, share=0.5),
    Way("In: HTTP, JSON", Site.http, *_JSON, share=0.1),
    Way("In: standard input, CSV", Site.stdin, *_CSV),
    Way("In: a growing file, CSV", Site.file, *_CSV),
    Way("Out: ZeroMQ", sink=f'type = "zeromq"\n{_PUSH}'),
    Way("Out: GNU Radio", sink=f'type = "gnuradio"\n{_PUSH}\nfield = "speed"'),
    Way("Out: MQTT, msgpack", sink='type = "mqtt"\nport = $broker', share=0.5),
    MQTT_OUT,
    Way("Out: CSV", sink='type = "csv"\ndirectory = "results"'),
    Way("Out: SigMF", sink='type = "sigmf"\ndirectory = "results"\nfield = "speed"'),
]


class Costs(NamedTuple):
    """In µs a sample."""

    paced: float
    singles: float
    blocks: float


class Meter:
    def __init__(self, daemon: LiveDaemon, way: Way, send: Send) -> None:
        self._daemon, self._way, self._send = daemon, way, send
        self._sent, self._received = 0, 0.0

    def microseconds(self, count: int, size: int, pause: float = 0.0) -> float:
        """For each sample that arrives. UDP can lose some, and a cable the line after a pause."""
        starts = range(self._sent, self._sent + count * size, size)
        messages = [self._way.encode(range(start, start + size)) for start in starts]
        self._sent, before = starts.stop, self._received
        began, spent = time.perf_counter(), self._daemon.cpu_seconds
        for number, data in enumerate(messages):
            if (early := began + number * pause - time.perf_counter()) > 0:
                time.sleep(early)
            self._send(data)
        if not before:  # A file's first poll may be a second away.
            wait_until(lambda: self._daemon.total("received_samples_total"))
        ended = self._finish(before + count * size)
        if self._received - before < count * size / 2:
            raise RuntimeError(f"{self._way.name} has lost samples:\n{self._daemon.log[-2000:]}")
        return 1e6 * (ended - spent) / (self._received - before)

    def _finish(self, wanted: float) -> float:
        """The daemon's CPU time once it has sent on all that it will get."""
        has_waited = False
        while True:
            spent, last, totals = self._when_idle(), self._received, defaultdict[str, float](float)
            for sample in self._daemon.samples():
                totals[sample.name.removeprefix("qstream_")] += sample.value
            if totals["sink_missed_rows_total"]:
                raise RuntimeError(f"{self._way.name} has missed rows")
            self._received = totals["received_samples_total"]
            is_late = self._received < wanted and (self._received > last or not has_waited)
            has_waited = is_late or bool(totals["sink_queued_bytes"])
            if not has_waited:
                return spent
            time.sleep(0.5)

    def _when_idle(self) -> float:
        """A scrape adds to its time, so it is not asked before."""
        spent = -1.0
        while (later := self._daemon.cpu_seconds) - spent > 0.005:
            spent = later
            time.sleep(0.1)
        return later


def measure(way: Way, broker: int) -> Costs:
    with ExitStack() as stack:
        site = Site(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())), broker)
        sensor, daemon = way.sensor(site), site.daemon
        sink = way.sink and f"[sinks.out]\n{way.sink}".replace("$broker", str(broker))
        daemon.write(f"{SITE}[sources.mast]\n{sensor.keys}\n{way.payload}\n{sink}")
        stack.enter_context(connected(zmq.PULL, daemon.sink, 0))
        stack.enter_context(daemon)
        wait_until(lambda: daemon.total("source_connected"))
        wait_until(lambda: daemon.total("sink_connected") == bool(sink))
        meter = Meter(daemon, way, sensor.connect())
        meter.microseconds(1, BLOCK)  # Opens the stream.
        return Costs(
            meter.microseconds(PACED, 1, 1 / PACE),
            meter.microseconds(int(way.share * SINGLES), 1),
            meter.microseconds(max(int(way.share * BLOCKS), 1), BLOCK),
        )


def paho(port: int) -> Client:
    client = Client(CallbackAPIVersion.VERSION2)
    client.max_inflight_messages_set(0)
    client.connect("127.0.0.1", port)
    return client


def bare_paho(port: int) -> tuple[float, float]:
    """The µs to publish a result's document at QoS 1, and to receive and parse one."""
    writer, reader, heard, confirmed = paho(port), paho(port), list[object](), list[int]()
    reader.on_message = lambda _c, _u, packet: heard.append(json.loads(packet.payload))
    writer.on_publish = lambda _c, _u, number, _r, _p: confirmed.append(number)
    reader.subscribe("bare", qos=1)
    for _ in range(3):
        reader.loop(0.1)
    count, result = SINGLES // 2, {f"column_{k}": 1 / (k + 7) for k in range(14)}

    def publish(topic: str, document: Callable[[], bytes | str]) -> None:
        confirmed.clear()
        for n in range(count):
            writer.publish(topic, document(), 1)
            while n - len(confirmed) > 256:
                writer.loop()
        while len(confirmed) < count:
            writer.loop()

    began = time.process_time()
    publish("results", partial(json.dumps, result))
    out = time.process_time() - began
    publish("bare", partial(as_json, range(1)))
    began = time.process_time()
    while len(heard) < count:
        reader.loop()
    return 1e6 * out / count, 1e6 * (time.process_time() - began) / count


def csv_lines() -> Row:
    """A forecast's table, as the sink and `replay --out` make its lines."""
    frame = qstream.Pipeline({"a": {"task": "forecast"}}).run({"wind": WIND}, dt=0.05)["a/stream"]
    columns = pa.table(typed_columns(frame))
    seconds = best_seconds(
        lambda: CsvLines(typed_columns(frame)).text(),
        lambda: pyarrow.csv.write_csv(columns, io.BytesIO()),
        rounds=3,
    )
    ours, arrow = 1e6 * np.array(seconds) / len(frame)
    return beside_limit("A line of CSV", ours, "Arrow's writer", arrow, "µs")


def replay(count: int = sized(500_000, 100_000)) -> Row:
    long_table.replay(100)  # Compiles the kernels, if they are not cached.
    start, whole = long_table.replay(100), long_table.replay(count)
    each = rounded(1e6 * (whole.seconds - start.seconds) / count)
    return Row(
        "`replay` of a logger's file", f"{each} µs a row, and {start.seconds:.1f} s to start"
    )


def run() -> tuple[str, list[Row]]:
    """The table of the ways, and the rows that have a limit."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder), "max_queued_messages 0") as broker,
    ):
        paho_out, paho_in = bare_paho(broker.port)
        costs = {way: measure(way, broker.port) for way in WAYS}
    added = costs[MQTT_OUT].singles - costs[ZEROMQ].singles
    rows = [
        beside_limit("JSON from MQTT", costs[MQTT_IN].singles, "bare paho", paho_in, "µs"),
        beside_limit("What an MQTT sink of JSON adds", added, "bare paho", paho_out, "µs"),
        csv_lines(),
        replay(),
    ]
    head = ["µs a sample", f"Singly, {PACE} a second", "Singly, in a burst", f"{BLOCK} at a time"]
    return table(head, ([way.name, *map(rounded, each)] for way, each in costs.items())), rows


if __name__ == "__main__":
    ways, limits = run()
    print(ways, end="\n\n")
    show(limits)
