"""Every kind of reader of alarms, each noting what it is told, as the manual says to take it."""

import enum
import json
import math
import re
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from http.client import HTTPException
from typing import NamedTuple

import msgpack
import numpy as np
import paho.mqtt.client as mqtt
import zmq

from testbed.live import LiveDaemon
from testbed.load import connected
from testbed.readers import Relay, Webhook, WrongClock

_STATUS = {1: "raised", 0: "cleared", -1: "unknown"}
_POLL_SECONDS = 0.2


class Kind(enum.IntEnum):
    """The columns of the manual's table of delays."""

    NOTIFIED = 0
    SUBSCRIBED = 1
    POLLING = 2


class Word(NamedTuple):
    time: float
    status: str
    expires: float = math.inf
    """Both are on the monotonic clock."""


class Reader(ABC):
    name: str
    kind: Kind

    def __init__(self) -> None:
        self.words: dict[str, list[Word]] = defaultdict(list)
        """By stream, or by a group's name."""
        self.contradictions: list[str] = []

    @abstractmethod
    def listening(self) -> AbstractContextManager[object]: ...

    def says(self) -> dict[str, str]:
        now, last = time.monotonic(), {name: each[-1] for name, each in self._heard()}
        return {name: w.status if now <= w.expires else "unknown" for name, w in last.items()}

    def _heard(self) -> list[tuple[str, list[Word]]]:
        return [each for each in self.words.copy().items() if each[1]]

    def cleared_spans(self, name: str) -> Iterator[tuple[float, float]]:
        words = self.words[name].copy()
        ends = [*(word.time for word in words[1:]), time.monotonic()]
        for word, end in zip(words, ends, strict=False):
            if word.status == "cleared" and word.expires > word.time:
                yield word.time, min(end, word.expires)


@contextmanager
def _repeating(step: Callable[[], None], pause: float) -> Iterator[None]:
    def repeat() -> None:
        while not stop.wait(pause):
            step()

    stop = threading.Event()
    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class _Subscriber(Reader):
    """It shares the daemon's clock, and honours `expires`."""

    kind = Kind.SUBSCRIBED

    def __init__(self, clock: WrongClock) -> None:
        super().__init__()
        self._clock = clock
        self._numbered: dict[tuple[str, int], int] = {}

    def _take(self, topic: str, seq: int | None, state: int, expires: float) -> None:
        place, _, alarm = topic.partition("/alarms/")
        name, now = place.partition("/")[2] or alarm, time.monotonic()
        self.words[name].append(Word(now, _STATUS[state], now + expires - self._clock.time()))
        if seq is not None and self._numbered.setdefault((name, seq), state) != state:
            self.contradictions.append(f"{self.name} has two states for event {seq} of {name}")


class Mqtt(_Subscriber):
    name = "MQTT"

    def __init__(self, port: int, clock: WrongClock) -> None:
        super().__init__(clock)
        self._port = port

    def _on_message(self, _client: object, _data: object, message: mqtt.MQTTMessage) -> None:
        if "/alarms/" in message.topic:
            row = json.loads(message.payload)
            expires = datetime.fromisoformat(row["expires"]).timestamp()
            self._take(message.topic, row.get("seq"), row["state"], expires)

    @contextmanager
    def listening(self) -> Iterator[None]:
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_message, client.on_connect = self._on_message, lambda *_: client.subscribe("#", 1)
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", self._port)
        client.loop_start()
        try:
            yield
        finally:
            client.disconnect()
            client.loop_stop()


class ZeroMq(_Subscriber):
    name = "ZeroMQ"

    def __init__(self, daemons: Sequence[LiveDaemon], clock: WrongClock) -> None:
        super().__init__(clock)
        self._addresses = [daemon.sink for daemon in daemons]

    @contextmanager
    def listening(self) -> Iterator[None]:
        def receive() -> None:
            while socket.poll(100):
                topic, payload = socket.recv_multipart()
                message = msgpack.unpackb(payload)
                state, expires = (
                    np.frombuffer(block["data"], block["dtype"]).item()
                    for block in map(message["fields"].get, ("state", "expires"))
                )
                self._take(topic.decode(), message.get("seq"), state, expires)

        with connected(zmq.SUB, self._addresses[0]) as socket:
            for address in self._addresses[1:]:
                socket.connect(address)
            socket.subscribe(b"")
            with _repeating(receive, 0):
                yield


class Phone(Reader):
    """A person for whom no news is good news, and who takes a recovery to undo its outage."""

    name, kind = "webhook", Kind.NOTIFIED
    _ALARM = re.compile(r"(\w+) is (raised|cleared|unknown)(?: at ([\w/]+))?")

    def __init__(self, hook: Webhook, names: Iterable[str]) -> None:
        super().__init__()
        self._hook, self._named = hook, dict.fromkeys(names, "cleared")
        """The state that each was last given by name."""
        self._believe(self._named)

    def _believe(self, states: dict[str, str]) -> None:
        for name, status in states.items():
            self.words[name].append(Word(time.monotonic(), status))

    def _read(self, post: dict[str, str]) -> int:
        for line in post["message"].splitlines():
            if line.startswith("qstream has stopped"):
                self._believe(dict.fromkeys(self._named, "unknown"))
            elif line.startswith("qstream is working again"):
                self._believe(self._named)
            elif found := self._ALARM.match(line):
                self._named[name := found[3] or found[1]] = found[2]
                self._believe({name: found[2]})
        return 200

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._hook.answer = self._read
        yield


class Command(Reader):
    """A relay for each alarm."""

    name, kind = "command", Kind.NOTIFIED

    def __init__(self, relay: Relay) -> None:
        super().__init__()
        self._relay, self._runs = relay, 0

    def _read(self) -> None:
        for run in self._relay.runs[self._runs :]:
            ran = run.time - time.time() + time.monotonic()
            self.words[run.stream or run.alarm].append(Word(ran, run.status))
            self._runs += 1

    def listening(self) -> AbstractContextManager[None]:
        return _repeating(self._read, _POLL_SECONDS)


class _Poller(Reader):
    """It asks every daemon. An answer speaks only of the moment at which it arrives."""

    kind = Kind.POLLING

    def __init__(self, daemons: Sequence[LiveDaemon]) -> None:
        super().__init__()
        self._daemons = daemons

    @abstractmethod
    def _ask(self, daemon: LiveDaemon) -> dict[str, str]: ...

    def _poll(self, daemon: LiveDaemon) -> None:
        with suppress(OSError, HTTPException):
            for name, status in self._ask(daemon).items():
                self.words[name].append(Word(time.monotonic(), status))

    def says(self) -> dict[str, str]:
        recent = time.monotonic() - 1.0
        return {name: words[-1].status for name, words in self._heard() if words[-1].time > recent}

    def cleared_spans(self, name: str) -> Iterator[tuple[float, float]]:
        return ((began, began) for began, _ in super().cleared_spans(name))

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            for daemon in self._daemons:
                stack.enter_context(_repeating(partial(self._poll, daemon), _POLL_SECONDS))
            yield


class Api(_Poller):
    name = "/api"

    def _ask(self, daemon: LiveDaemon) -> dict[str, str]:
        rows = json.loads(daemon.get("/api/alarms"))["alarms"]
        return {row["stream"] or row["alarm"]: row["state"] for row in rows}


class Metrics(_Poller):
    name = "/metrics"

    def _ask(self, daemon: LiveDaemon) -> dict[str, str]:
        lines = re.findall(r"^qstream_alarm_state\{(.*)\} (\S+)", daemon.get("/metrics"), re.M)
        rows = ((dict(re.findall(r'(\w+)="(.*?)"', labels)), value) for labels, value in lines)
        return {row["stream"] or row["alarm"]: _STATUS[int(float(value))] for row, value in rows}
