import asyncio
import socket
import time
from contextlib import asynccontextmanager

import aiohttp
import numpy as np
import pytest

from qstream.config import MetricsSettings
from qstream.core.errors import InputError
from qstream.daemon.ports import Ports
from qstream.daemon.web import documents, server
from qstream.engine.snapshot import Key
from qstream.monitoring.health import Health
from qstream.monitoring.status import Status
from qstream.net import connections
from qstream.toolkit.counters import Flag
from testbed.live import free_port
from tests.daemon.web.serving import served
from tests.engine.echo import Echo, echo, frame

HIGH = {"high": {"above": 10}}


def watched(**settings):
    status = Status(ready=True)
    status.add_router(router := echo(**settings))
    return status, router


@asynccontextmanager
async def client(status, host="127.0.0.1", **settings):
    port = free_port()
    async with (
        served(MetricsSettings(listen=f"{host}:{port}", **settings), status),
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):
        yield session, port


async def test_a_task_that_declares_no_view_is_drawn_with_its_alarm_and_its_drops():
    (status, router), now = watched(alarms=HIGH), time.time()
    Ports(status).offer(router.process([frame([1, np.nan, 12], 0, "a&b", t=now - 2, dt=1.0)], now))
    async with client(status) as (session, _):
        (row,) = (await (await session.get("/api/streams")).json())["streams"]
        (alarm,) = (await (await session.get("/api/alarms")).json())["alarms"]
        query = {"stage": "echo", "stream": "a&b"}
        stream = (await (await session.get("/api/stream", params=query)).json())["stream"]
        assert (await (await session.get("/api/stream")).json())["stream"] is None
        assert (await session.get("/api/stream?span=soon")).status == 400
    assert (row["stream"], row["state"], row["value"]) == ("a&b", "ok", 12)
    assert row["sparkline"] == [1, None, 12]
    assert (alarm["state"], alarm["value"], alarm["level"]) == ("raised", 12, 10)
    assert stream["panels"][0]["lines"][0]["high"] == [1, None, 12]
    assert stream["panels"][0]["limits"] == [{"alarm": "high", "side": "above", "level": 10}]
    assert (stream["events"][-1]["state"], stream["events"][-1]["peak"]) == ("raised", 12)
    assert stream["dropped"] == {"missing": 1}


def test_only_a_stream_with_fresh_and_usable_results_is_ok():
    status, router = watched(streams=["*", "absent"], alarms=HIGH)
    router.expect(now := time.time())
    router.process([frame([1], stream=name) for name in ("silent", "evicted")], now - 60)
    router.evict(Key("echo", "evicted"))
    router.process([frame([1], stream="late")], now - 5)
    odd = [frame([1], stream="stuck", bad=Flag.STUCK), frame([[[1]]], stream="refused")]
    odd += [frame([1], stream="old", t=now - 7200), frame([np.nan, 1] * 20, stream="halved")]
    router.process([frame([1], stream="fine"), *odd], now)
    status.health[Key("echo", "halved")] = health = Health()
    health.update(router.groups[Key("echo", "halved")], 0.0)
    assert {row["stream"]: row["state"] for row in documents.streams(status, {})} == {
        "absent": "waiting",
        "silent": "silent",
        "evicted": "silent",
        "late": "late",
        "fine": "ok",
        "old": "old data",
        "halved": "dropping",
        "stuck": "stuck",
        "refused": "no results",
    }


def test_a_view_that_fails_costs_no_result(monkeypatch, caplog):
    monkeypatch.setattr(Echo, "view", lambda *_: 1 / 0)
    _, router = watched()
    assert len(router.process([frame([1])], time.time())) == 1
    assert "ZeroDivisionError" in caplog.text


def test_history_outlives_a_reload_but_not_its_stream():
    (status, router), now = watched(), time.time()
    router.process([frame([1], 0, t=now - 1)], now)
    router.configure({"echo": Echo(gain=2)}, router.limits, now)
    router.process([frame([2], 1, t=now)], now)
    assert next(documents.streams(status, {}))["sparkline"] == [1, 2]
    status.recorder.keep_only(set())
    assert not status.recorder.streams


@pytest.mark.parametrize("path", ["/", "/api/streams", "/api/alarms", "/api/stream"])
@pytest.mark.parametrize(
    ("host", "settings", "headers", "expected"),
    [
        ("127.0.0.1", {}, {"Host": "localhost:1"}, 200),
        ("127.0.0.1", {}, {"Host": "[::1]:1"}, 200),
        ("127.0.0.1", {}, {"Host": "localhost.example.org"}, 403),
        ("0.0.0.0", {}, {}, 403),
        ("0.0.0.0", {"trusted_network": True}, {"Host": "mast.example.org"}, 200),
        ("0.0.0.0", {"token_env": "TOKEN"}, {}, 401),
        ("0.0.0.0", {"token_env": "TOKEN"}, {"Authorization": "Bearer wrong"}, 401),
        ("0.0.0.0", {"token_env": "TOKEN"}, {"Authorization": "Bearer secret"}, 200),
    ],
)
async def test_who_may_read_the_page(path, host, settings, headers, expected, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    async with client(Status(), host, **settings) as (session, _):
        assert (await session.get(path, headers=headers)).status == expected
        is_open = host == "0.0.0.0" and not settings  # As a Prometheus elsewhere needs.
        metrics = await session.get("/metrics", headers=headers)
        assert metrics.status == (200 if is_open else expected)
        assert (await session.get("/healthz", headers=headers)).status == 200


def test_a_token_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="not set"):
        MetricsSettings(token_env="NO_SUCH_VARIABLE").read_token()


async def test_a_reader_that_stops_reading_is_dropped_and_delays_no_other(monkeypatch):
    monkeypatch.setattr(server, "READERS", connections.Policy(256, 1.0, 1.0, 1.0))
    monkeypatch.setattr(connections, "CHECK_SECONDS", 0.1)
    monkeypatch.setattr(documents, "alarms", lambda _: iter([{"filler": "x" * 2**25}]))
    async with client(Status()) as (session, port):
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"GET /api/alarms HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert (await session.get("/api/streams")).status == 200
            await asyncio.sleep(2.5)
            stalled.settimeout(10)
            assert len(await asyncio.to_thread(stalled.makefile("rb").read)) < 2**25
