"""CPU a sample through the daemon, by each way in and out: `python -m benchmarks.ways`."""

import io
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import reduce
from operator import xor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import zmq
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from qstream.formats.columns import typed_columns
from qstream.formats.csv_lines import CsvLines
from qstream.frame import Frame
from qstream.transports.zeromq import write_parts
from testbed.live import LiveDaemon, free_port, wait_until
from testbed.load import connected

ROWS, WARM_ROWS, STREAMS = 40_000, 2_000, 1000
SITE = """
[sources.bus]
type = "zeromq"
socket = "pull"
bind = "$source"

[sources.broker]
type = "mqtt"
port = {mqtt}
topics = "mast/#"
qos = 0
time = "time"
fields.wind = {{ speed = "speed", direction = "direction", unit = "m/s,deg" }}

[stages.ahead]
task = "forecast"
rate = 20

[limits]
queue_bytes = 268435456  # The burst must not overflow a slow sink.
"""
_rng = np.random.default_rng(0)
SPEED = (8 + _rng.normal(size=ROWS + WARM_ROWS)).round(2).tolist()
BEARING = _rng.integers(200, 260, ROWS + WARM_ROWS).tolist()
TIMES = (time.time() // 1 + np.arange(ROWS + WARM_ROWS) / 20).tolist()
Send = Callable[[range], None]


def nmea(n: int) -> str:
    text = f"WIMWV,{BEARING[n]},R,{SPEED[n]},M,A"
    return f"${text}*{reduce(xor, text.encode()):02X}"


def document(n: int) -> str:
    return json.dumps({"time": TIMES[n], "speed": SPEED[n], "direction": BEARING[n]})


LINES = {
    "delimited": (
        'names = "time,speed,direction"',
        lambda n: f"{TIMES[n]},{SPEED[n]},{BEARING[n]}",
    ),
    "nmea": ("", nmea),
    "json": ('time = "time"\nfields.wind = { speed = "speed", direction = "direction" }', document),
}


def cost(daemon: LiveDaemon, send: Send, done: str = "source_messages_total") -> float:
    """Microseconds of its CPU for each of `ROWS` samples."""
    for rows in (range(WARM_ROWS), range(WARM_ROWS, WARM_ROWS + ROWS)):
        wanted = daemon.total(done) + len(rows)
        began, last = daemon.cpu_seconds, -1.0
        send(rows)
        while (spent := daemon.cpu_seconds) - last > 0.015:  # A scrape would add to it.
            last = spent
            time.sleep(1.0)
        wait_until(lambda wanted=wanted: daemon.total(done) >= wanted)  # type: ignore[misc]
    return 1e6 * (spent - began) / ROWS


def by_zeromq(daemon: LiveDaemon, streams: int) -> Send:
    def parts(n: int) -> list[bytes]:
        fields = {"speed": np.array([SPEED[n]]), "direction": np.array([float(BEARING[n])])}
        return list(write_parts(Frame(f"{streams}/{n % streams}", fields, n // streams, TIMES[n])))

    def send(rows: range) -> None:
        messages = list(map(parts, rows))
        with connected(zmq.PUSH, daemon.source) as sensors:
            sensors.linger, sensors.sndhwm = -1, 0
            for each in messages:
                sensors.send_multipart(each)

    return send


def by_tcp(port: int, line: Callable[[int], str]) -> Send:
    def send(rows: range) -> None:
        with socket.create_connection(("127.0.0.1", port)) as sensor:
            sensor.sendall("".join(f"{line(n)}\r\n" for n in rows).encode())

    return send


def by_mqtt(port: int, topic: str) -> Send:
    def send(rows: range) -> None:
        command = ["mosquitto_pub", "-p", str(port), "-t", topic, "-l"]
        subprocess.run(command, input="\n".join(map(document, rows)), text=True, check=True)

    return send


def bare_paho(port: int) -> tuple[float, float]:
    """Receiving and parsing a document at QoS 0; and publishing a result's at QoS 1."""
    client, heard, confirmed = Client(CallbackAPIVersion.VERSION2), list[object](), list[int]()
    client.on_message = lambda _c, _u, message: heard.append(json.loads(message.payload))
    client.on_publish = lambda _c, _u, number, _r, _p: confirmed.append(number)
    client.max_inflight_messages_set(0)
    client.connect("127.0.0.1", port)
    client.subscribe("bare")
    for _ in range(5):
        client.loop(0.1)
    by_mqtt(port, "bare")(range(ROWS))
    began = time.process_time()
    while len(heard) < ROWS:
        client.loop()
    middle, result = time.process_time(), {f"column_{k}": x for k, x in enumerate(_rng.random(14))}
    for n in range(ROWS):
        client.publish("results", json.dumps(result), 1)
        while n - len(confirmed) > 256:
            client.loop()
    return 1e6 * (middle - began) / ROWS, 1e6 * (time.process_time() - middle) / ROWS


def writers() -> tuple[float, float]:
    """The lines of a forecast's table, as `replay --out` makes them and by Arrow's writer."""
    names = "speed", "speed_lower", "speed_upper", "direction"
    fields = {name: _rng.random(ROWS) for name in names} | {"valid_time": np.array(TIMES[:ROWS])}
    fields |= {name: _rng.random((ROWS, 2)) for name in ("forecast", "lower", "upper")}
    frame = Frame("ahead/mast", fields | {"flag": np.zeros(ROWS, int)}, 0, TIMES[0], 0.05)
    table, began = pa.table(typed_columns(frame)), time.process_time()
    CsvLines(typed_columns(frame)).text()
    middle = time.process_time()
    pyarrow.csv.write_csv(table, io.BytesIO())
    return 1e6 * (middle - began) / ROWS, 1e6 * (time.process_time() - middle) / ROWS


def show(what: str, ours: float, limit: float, of: str) -> None:
    print(f"{what:24} {ours:5.1f} µs, {ours / limit:4.2f} × {of} {limit:.1f}", flush=True)


def main(folder: Path, mqtt: int) -> None:
    site, ports = SITE.format(mqtt=mqtt), {payload: free_port() for payload in LINES}
    for payload, (keys, _) in LINES.items():
        site += f'[sources.{payload}]\ntype = "tcp"\nbind = "127.0.0.1:{ports[payload]}"\n'
        site += f'payload = "{payload}"\n{keys}\n'
    paho_in, paho_out = bare_paho(mqtt)
    ours, arrow = np.min([writers() for _ in range(3)], axis=0)
    show("CSV lines", ours, arrow, "Arrow's writer's")
    with LiveDaemon(folder / "in", site) as daemon:
        message = cost(daemon, by_zeromq(daemon, 1))
        for payload, (_, line) in LINES.items():
            show(f"TCP, {payload}", cost(daemon, by_tcp(ports[payload], line)), message, "ZeroMQ's")
        show("MQTT in, JSON", cost(daemon, by_mqtt(mqtt, "mast/1")), paho_in, "bare paho's")
        many = cost(daemon, by_zeromq(daemon, STREAMS))
    sinks = {
        "A CSV sink adds": ('type = "csv"\ndirectory = "results"', arrow, "Arrow's writer's"),
        "An MQTT sink adds": (
            f'type = "mqtt"\nport = {mqtt}\nformat = "json"',
            paho_out,
            "bare paho's",
        ),
    }
    for what, (keys, *limit) in sinks.items():
        with LiveDaemon(folder / what, f"{site}[sinks.out]\n{keys}\n") as daemon:
            show(
                what, cost(daemon, by_zeromq(daemon, STREAMS), "sink_messages_total") - many, *limit
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        settings = Path(scratch, "mosquitto.conf")
        settings.write_text(
            f"listener {(port := free_port())} 127.0.0.1\n"
            "allow_anonymous true\nmax_queued_messages 0\n"
        )
        with subprocess.Popen(["mosquitto", "-c", settings], stderr=subprocess.DEVNULL) as broker:
            try:
                time.sleep(1)
                main(Path(scratch), port)
            finally:
                broker.terminate()
