"""Listening to a broker's topics."""

import asyncio
import time
from collections import defaultdict
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import MQTTMessage
from pydantic import ValidationError

from qstream.cli.init.sniffing import attempt, best_guess, documents
from qstream.cli.init.writing import Found, interval_of
from qstream.cli.terminal import say
from qstream.core.errors import InputError, RefusalError
from qstream.core.settings import Limits, explain
from qstream.decode.roles.spelling import as_number
from qstream.formats import message
from qstream.net.background import running, until
from qstream.net.link import Link
from qstream.net.mqtt import Connection, keep_connected
from qstream.sources.mqtt import MqttSource

_ENOUGH = 6
_MOST_TOPICS = 1000


def look(address: str, topic: str, units: str | None, seconds: float) -> Found:
    source = _read_address(address) | {"topics": [topic]}
    try:
        settings = MqttSource.model_validate(source)
    except ValidationError as error:
        raise InputError(explain(error)) from None
    settings.check()
    say(f"Listening to {settings.describe()}")
    topics = asyncio.run(_listen(settings, seconds))
    for name, heard in topics.items():
        dt = interval_of([arrival for arrival, _ in heard])
        try:
            frame = message.decode(name, heard[-1][1], Limits())
        except RefusalError:
            pass
        else:
            task = "frequency" if "voltage" in frame.fields else "forecast"
            summary = f"qstream's own messages on {name}"
            return Found(summary, source, list(frame.fields), frame.dt or dt, task)
        guesses = [*documents(heard, units), best_guess(_lines(heard), units).keys]
        if name == topic and as_number(heard[-1][1]) >= 0:
            bare = {"speed": "@", "unit": units or "m/s"}
            guesses.append({"payload": "json", "fields": {"wind": bare}})
        for keys in guesses:
            messages = heard if keys["payload"] == "json" else _lines(heard)
            if samples := attempt(keys, messages).samples:
                fields = list(samples[-1][1].fields)
                summary = f"{keys['payload']} with {', '.join(fields)} on {name}"
                advice = "Check the unit: with none in a key's name, a speed is taken as m/s."
                dt = interval_of([arrival for arrival, _ in samples])
                return Found(summary, source | keys, fields, dt, advice=advice)
    heard_of = f"in {', '.join(list(topics)[:5])}; see docs/data.md" if topics else ""
    raise InputError(f"found no wind {heard_of or f'or any message in {seconds:g} s; see --for'}")


def _lines(heard: list[tuple[float, bytes]]) -> list[tuple[float, bytes]]:
    return [(arrival, line) for arrival, payload in heard for line in payload.splitlines() if line]


def _read_address(address: str) -> dict[str, Any]:
    try:
        url = urlsplit(address)
        if url.scheme in ("mqtt", "mqtts") and url.hostname and not url.password:
            keys = {"type": "mqtt", "host": url.hostname, "port": url.port}
            keys |= {"tls": True} if url.scheme == "mqtts" else {}
            user = {"username": unquote(url.username or ""), "password_env": "MQTT_PASSWORD"}
            return keys | user if url.username else keys
    except ValueError:
        pass
    raise InputError("a broker is mqtt[s]://[USER@]HOST[:PORT], with any password in MQTT_PASSWORD")


async def _listen(settings: MqttSource, seconds: float) -> dict[str, list[tuple[float, bytes]]]:
    topics = defaultdict[str, list[tuple[float, bytes]]](list)

    def receive(packet: MQTTMessage) -> None:
        if len(topics) < _MOST_TOPICS and len(heard := topics[packet.topic]) < _ENOUGH:
            heard.append((time.monotonic(), bytes(packet.payload)))

    async def subscribe(connection: Connection) -> None:
        connection.on_message = receive
        await connection.subscribe(settings.topics, 0)

    async with running(keep_connected(settings, Link("init"), subscribe)):
        await until(lambda: min(map(len, topics.values()), default=0) >= _ENOUGH, seconds)
    return topics
