"""Storms and dead sensors amid crashes, broker restarts, reloads and full queues. After each, what
subscribers last heard must be the truth.

python -m benchmarks.alarm_drill [ROUNDS [SEED]]
"""

import getpass
import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import msgpack
import numpy as np
import paho.mqtt.client as mqtt
import zmq

from benchmarks.live import LiveDaemon, free_port, wait_until
from benchmarks.load import connected

SENSORS = 5
FAULTS = ("none", "kill -9", "restart", "broker restart", "reload", "full queue")
WEATHER = {"calm": (4.0, 0), "storm": (20.0, 1), "dead": (None, -1)}
"""The wind in each, and the state that it calls for."""
CONFIGURATION = """
[sources.masts]
type = "zeromq"
socket = "pull"
bind = "$source"

[stages.gusts]
task = "forecast"
target = "gust"
horizon = "10s"
alarms.high = {{ field = "upper", above = {level}, clear = 12, hold = 2, stale = 3 }}

[sinks.programs]
type = "zeromq"
bind = "$sink"
streams = "*/alarms/*"

[sinks.broker]
type = "mqtt"
port = {port}
format = "json"
every = {every}

[limits]
queue_bytes = 65536
"""


class Broker:
    """Mosquitto as it is shipped, and so with no memory across a restart."""

    def __init__(self, folder: Path) -> None:
        self.port, self._file = free_port(), folder / "mosquitto.conf"
        lines = (
            f"listener {self.port} 127.0.0.1",
            "allow_anonymous true",
            f"user {getpass.getuser()}",
        )
        self._file.write_text("\n".join(lines))

    def start(self) -> None:
        program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        self._process = subprocess.Popen([program, "-c", self._file], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Heard:
    """Each sensor's last state, by one way or another, and every event by its number."""

    def __init__(self) -> None:
        self.last: dict[int, int] = {}
        self.numbered: dict[tuple[int, int], int] = {}
        self.renumbered = 0

    def add(self, name: str, seq: int | None, state: int) -> None:
        self.last[sensor := int(name.split("/")[1])] = state
        if seq is not None:
            self.renumbered += self.numbered.setdefault((sensor, seq), state) != state


@contextmanager
def over_mqtt(port: int) -> Iterator[Heard]:
    def take(_client: object, _data: object, message: mqtt.MQTTMessage) -> None:
        row = json.loads(message.payload)
        heard.add(message.topic, row["seq"], row["state"])

    heard, client = Heard(), mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message, client.on_connect = take, lambda *_: client.subscribe("+/+/alarms/#", 1)
    client.reconnect_delay_set(1, 1)
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        yield heard
    finally:
        client.disconnect()
        client.loop_stop()


def over_zeromq(address: str) -> dict[int, int]:
    """What a subscriber that joins now is told."""
    heard, deadline = Heard(), time.monotonic() + 10
    with connected(zmq.SUB, address) as subscriber:
        subscriber.subscribe(b"")
        while len(heard.last) < SENSORS and time.monotonic() < deadline and subscriber.poll(10_000):
            name, payload = subscriber.recv_multipart()
            states = np.frombuffer(msgpack.unpackb(payload)["fields"]["state"]["data"], np.int64)
            heard.add(name.decode(), None, int(states[-1]))
    return heard.last


@contextmanager
def blowing(address: str, weather: list[str]) -> Iterator[None]:
    """Each live sensor sends 1 Hz samples, 200 times faster than life."""

    def send() -> None:
        random, seq = np.random.default_rng(0), 0
        with connected(zmq.PUSH, address, queue=20) as push:
            while not stop.wait(0.1):
                for sensor, (mean, _) in enumerate(map(WEATHER.__getitem__, weather)):
                    if mean is not None:
                        speed = mean + 0.3 * random.normal(size=20)
                        block = {"dtype": "<f8", "shape": [20], "data": speed.tobytes()}
                        payload = msgpack.packb({"fields": {"speed": block}, "seq": seq, "dt": 1})
                        with suppress(zmq.Again):
                            push.send_multipart([b"%d" % sensor, payload], zmq.DONTWAIT)
                seq += 20

    stop = threading.Event()
    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def drill(folder: Path, rounds: int, seed: int) -> Counter[str]:
    """The count of each fault, and of the rounds that ended "wrong" or "renumbered" an event."""
    random, weather, counts = np.random.default_rng(seed), ["calm"] * SENSORS, Counter[str]()
    broker = Broker(folder)

    def configuration() -> str:
        level, every = random.choice([14, 15, 16]), random.choice([0, 0, 0.01])
        return CONFIGURATION.format(level=level, port=broker.port, every=every)

    def change_weather() -> None:
        for sensor in random.choice(SENSORS, 2):
            weather[sensor] = str(random.choice(list(WEATHER)))
        time.sleep(random.uniform(0, 0.4))

    with ExitStack() as stack:
        stack.enter_context(broker)
        daemon = stack.enter_context(LiveDaemon(folder, configuration()))
        heard = stack.enter_context(over_mqtt(broker.port))
        stack.enter_context(blowing(daemon.source, weather))
        wait_until(lambda: len(heard.last) == SENSORS)
        for fault in random.permutation(np.resize(FAULTS, rounds)).tolist():
            change_weather()
            if fault in ("kill -9", "restart"):
                daemon.stop(signal.SIGKILL if fault == "kill -9" else signal.SIGTERM)
                change_weather()
                daemon.start()
            elif fault == "reload":
                daemon.write(configuration())
                daemon.process.send_signal(signal.SIGHUP)
            elif fault != "none":
                broker.kill()
                if fault == "full queue" and set(weather) != {"dead"}:
                    missed = daemon.total("sink_missed_rows_total")
                    with suppress(TimeoutError):
                        wait_until(lambda: daemon.total("sink_missed_rows_total") > missed, 20)  # noqa: B023
                        counts["queue seen full"] += 1
                change_weather()
                broker.start()

            truth = {sensor: WEATHER[now][1] for sensor, now in enumerate(weather)}
            counts[fault] += 1
            counts["wrong"] += not _settles(heard, truth, daemon)
        counts["renumbered"], counts["events"] = heard.renumbered, len(heard.numbered)
    return counts


def _settles(heard: Heard, truth: dict[int, int], daemon: LiveDaemon) -> bool:
    """Whether the old subscriber and a new one both come to the truth, and stay with it."""

    def holds() -> bool:
        if heard.last != truth:
            return False
        time.sleep(0.3)
        return heard.last == truth and over_zeromq(daemon.sink) == truth

    try:
        wait_until(holds, 30)
    except TimeoutError:
        late = over_zeromq(daemon.sink)
        print(f"MQTT says {heard.last} and ZeroMQ {late}, but the truth is {truth}", flush=True)
        return False
    return True


if __name__ == "__main__":
    rounds, seed = [*map(int, sys.argv[1:]), *(200, 0)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(drill(Path(scratch), rounds, seed)))
