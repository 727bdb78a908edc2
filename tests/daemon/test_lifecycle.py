"""The daemon as a process, over real sockets."""

import json
import signal
import socket

import msgpack
import numpy as np
import pytest
import zmq

import qstream
from qstream import Frame, Publisher, Subscriber
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon, wait_until

WIND = np.random.default_rng(0).normal(size=(3000, 3)).cumsum(axis=0)


def send(daemon, start, stop, step=100, stream="mast/1"):
    with Publisher(daemon.source) as publisher:
        publisher.run = "one run"
        for seq in range(start, stop, step):
            publisher.send_frame(Frame(stream, {"wind": WIND[seq : min(seq + step, stop)]}, seq))


def forecasts(subscriber, rows, streams="ahead/mast/1"):
    blocks = []
    while sum(map(len, blocks)) < rows:
        blocks.append(subscriber.receive(streams, timeout=60).fields["forecast"])
    return np.concatenate(blocks)


@pytest.mark.parametrize(("how", "overlap"), [(signal.SIGTERM, 250), (signal.SIGINT, 0)])
def test_a_restart_in_mid_record_changes_no_forecast(tmp_path, how, overlap):
    daemon = LiveDaemon(tmp_path)
    with daemon, Subscriber(daemon.sink) as subscriber:
        send(daemon, 0, 1234)
        assert daemon.stop(how) == 0  # With samples still on their way in, and results out.
        first = forecasts(subscriber, 1234)
    with daemon, Subscriber(daemon.sink) as subscriber:
        send(daemon, 1234 - overlap, 3000, step=7)
        second = forecasts(subscriber, 3000 - 1234)
        assert daemon.total("dropped_samples_total") == overlap
        assert daemon.imbalance() == 0
    unbroken = qstream.forecast(WIND, horizon=2).forecast
    np.testing.assert_array_equal(np.concatenate([first, second]), unbroken)


def test_bad_input_is_counted_and_harms_no_other_stream(tmp_path):
    toml = PULL_AND_PUSH + FORECAST + '[log]\nformat = "json"'
    with LiveDaemon(tmp_path, toml) as daemon, Subscriber(daemon.sink) as subscriber:
        with zmq.Context() as context, context.socket(zmq.PUSH) as push:
            push.connect(daemon.source)
            for _ in range(100):
                push.send_multipart([b"mast/1", b"\xc1"])
            for name, wind in [
                (b"mast/\x1b[2J\n../..", [1.0, float("inf"), 1.0]),
                (b"mast/2", [1.0] * 9),
                (b"nobody", [1.0]),
            ]:
                push.send_multipart([name, msgpack.packb({"fields": {"wind": wind}})])
        send(daemon, 0, 500)
        expected = qstream.forecast(WIND[:500], horizon=2).forecast
        np.testing.assert_array_equal(forecasts(subscriber, 500), expected)
        wait_until(lambda: daemon.total("dropped_samples_total") == 2)
        assert daemon.total("rejected_messages_total", reason="malformed") == 100
        assert daemon.imbalance() == 0
        assert daemon.stop() == 0
    entries = [json.loads(line) for line in daemon.log.splitlines()]
    assert sum("refused a message" in entry["message"] for entry in entries) == 10
    assert {path.parent for path in tmp_path.rglob("*.sqlite")} == {daemon.state}


def test_sighup_applies_a_good_configuration_and_survives_a_wrong_one(tmp_path):
    def reload(toml, outcome, count):
        daemon.write(toml)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: daemon.log.count(outcome) == count)

    with LiveDaemon(tmp_path) as daemon, Subscriber(daemon.sink) as subscriber:
        send(daemon, 0, 1000)
        first = forecasts(subscriber, 1000)
        reload(PULL_AND_PUSH + FORECAST + "horizen = 3", "old configuration stays", 1)
        taken = f'[sources.more]\ntype = "zeromq"\nbind = "tcp://{daemon.listen}"\n'
        reload(taken + PULL_AND_PUSH + FORECAST, "old configuration stays", 2)
        reload(PULL_AND_PUSH + FORECAST + FORECAST.replace("ahead", "new"), "reloaded", 1)
        send(daemon, 1000, 2000)
        both = np.concatenate([first, forecasts(subscriber, 1000)])
        wait_until(lambda: daemon.total("samples_total", stage="new") == 1000)
    np.testing.assert_array_equal(both, qstream.forecast(WIND[:2000], horizon=2).forecast)


def test_a_dead_sink_stalls_nothing_and_a_sink_can_take_only_the_latest(tmp_path, free_port):
    dead = f'[sinks.dead]\ntype = "zeromq"\nsocket = "push"\nbind = "tcp://127.0.0.1:{free_port()}"'
    toml = f"{PULL_AND_PUSH}every = 0.2\n{FORECAST}{dead}\n[limits]\nqueue_bytes = 65536"
    with LiveDaemon(tmp_path, toml) as daemon, Subscriber(daemon.sink) as subscriber:
        send(daemon, 0, 3000)
        while (latest := subscriber.receive(timeout=60)).seq != 2999:
            assert len(latest) == 1
        missed = [s for s in daemon.samples() if "missed" in s.name and s.value]
        assert [sample.labels["sink"] for sample in missed] == ["dead"]
        assert daemon.stop() == 0


def test_an_idle_stream_leaves_memory_and_resumes(tmp_path):
    toml = PULL_AND_PUSH + FORECAST + "[limits]\nidle = 0.2\nstreams = 1\n[state]\ninterval = 0.1"
    with LiveDaemon(tmp_path, toml) as daemon, Subscriber(daemon.sink) as subscriber:

        def admitted(stream, start, stop):
            send(daemon, start, stop, stream=stream)
            return daemon.total("received_samples_total", stream=stream) >= stop

        send(daemon, 0, 50)
        wait_until(lambda: admitted("mast/2", 0, 1))
        wait_until(lambda: admitted("mast/1", 50, 100))
        expected = qstream.forecast(WIND[:100], horizon=2).forecast
        np.testing.assert_array_equal(forecasts(subscriber, 100), expected)


@pytest.mark.parametrize("port", ["source", "sink", "listen"])
def test_a_port_in_use_is_one_line(tmp_path, port):
    daemon = LiveDaemon(tmp_path)
    number = int(getattr(daemon, port).rpartition(":")[2])
    with socket.create_server(("127.0.0.1", number)):
        daemon.launch()
        assert daemon.process.wait(60) == 1
    (line,) = daemon.log.splitlines()
    assert str(number) in line
    assert "in use" in line
