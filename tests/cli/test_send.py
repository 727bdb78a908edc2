import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zmq

from qstream import Subscriber
from qstream.core.settings import Limits
from qstream.net.zeromq import read_parts
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon
from tests.cli.calls import (
    T,
    breeze,
    call,
    numbers,
    read_table,
    replay,
    write_sites,
    write_table,
    write_wind,
)

RING = """
[stages.farm]
task = "forecast"
ring = ["farm/a", "farm/b"]
wait = "60s"
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with LiveDaemon(tmp_path_factory.mktemp("daemon"), PULL_AND_PUSH + FORECAST + RING) as running:
        yield running


@pytest.fixture
def rows_alike_live_and_replayed(daemon, tmp_path):
    def compare(*words):
        replay(*words, "--config", daemon.path, "--out", tmp_path / "out.csv")
        rows, frames = read_table(tmp_path / "out.csv"), []
        rows = [{name: cell or "nan" for name, cell in row.items()} for row in rows]
        with Subscriber(daemon.sink) as results:
            assert call("send", *words, "--to", daemon.source, "--speed", 0).status == 0
            while sum(map(len, frames)) < len(rows):
                frames.append(results.receive(timeout=120))
        positions = [frame.seq + n for frame in frames for n in range(len(frame))]
        assert positions == [int(row["seq"]) for row in rows]
        for name in ("forecast", "lower", "upper", "flag"):
            live = np.concatenate([frame.fields[name] for frame in frames])
            np.testing.assert_array_equal(live.reshape(len(rows), -1), numbers(rows, name))
        return len(rows)

    return compare


def test_a_daemon_gives_a_real_record_the_forecasts_of_its_replay(
    rows_alike_live_and_replayed, recordings
):
    path = recordings / "wind/csat3_20hz_toa5.dat"
    assert rows_alike_live_and_replayed(path, "--stream", "mast/real") == 18_000


def test_so_it_does_a_record_with_faults(rows_alike_live_and_replayed, tmp_path):
    wind = breeze(9000)
    wind[3000], wind[4000, 0] = np.nan, 90
    path = write_wind(tmp_path / "mast.csv", wind, lost=range(5000, 5040))
    assert rows_alike_live_and_replayed(path, "--stream", "mast/faulty") == 8960


def test_and_a_loggers_speed_and_direction(rows_alike_live_and_replayed, tmp_path):
    rows = ([T + 600 * n, 9 + n % 4, 200 + n if n % 9 else ""] for n in range(60))
    path = write_table(tmp_path / "logger.csv", "time,speed (knots),direction", rows)
    assert rows_alike_live_and_replayed(path, "--stream", "mast/logger") == 60


def test_and_a_ring(rows_alike_live_and_replayed, tmp_path):
    path = write_sites(tmp_path / "farm.csv", {"a": breeze(3000), "b": breeze(3000, 1)})
    assert rows_alike_live_and_replayed(path, "--by", "site", "--stream", "farm") == 3000


@pytest.fixture
def send():
    """Runs the command against a PULL socket, and gives its outcome and the frames."""
    with zmq.Context() as context, context.socket(zmq.PULL) as source, ThreadPoolExecutor() as pool:
        address = f"tcp://127.0.0.1:{source.bind_to_random_port('tcp://127.0.0.1')}"

        def receive(count):
            frames = []
            while sum(map(len, frames)) < count and source.poll(60_000):
                frames.append(read_parts(source.recv_multipart(), Limits()))
            return frames

        def run(count, *words):
            frames = pool.submit(receive, count)
            return call("send", *words, "--to", address), frames.result()

        yield run


def test_sites_leave_in_time_order_and_no_sooner_than_they_are_due(send, tmp_path):
    path = write_sites(tmp_path / "farm.csv", {"a": breeze(61), "b": breeze(61)})
    began = time.monotonic()
    outcome, frames = send(122, path, "--by", "site", "--speed", 10)
    assert time.monotonic() - began >= 0.6
    starts = [frame.times()[0] for frame in frames]
    assert starts == sorted(starts)
    assert (starts[0], {frame.stream for frame in frames}) == (T, {"a", "b"})
    assert (outcome.status, outcome.out) == (0, "")
    assert "Sent 122 samples" in outcome.err


def test_a_file_without_times_is_not_paced_and_its_field_can_be_named(send, tmp_path):
    path = write_table(tmp_path / "bare.csv", "u,v,w", breeze(5000))
    outcome, frames = send(5000, path, "--field", "sonic")
    np.testing.assert_array_equal(np.vstack([f.fields["sonic"] for f in frames]), breeze(5000))
    assert "as fast as the daemon takes them" in outcome.err


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (("--speed", -1), "--speed"),
        (("--speed", "nan"), "--speed"),
        (("--to", "localhost:5555"), "an address like tcp://"),
        (("--stream", "n" * 300), "see --stream"),
    ],
)
def test_a_wrong_call_is_refused_before_connecting(tmp_path, free_port, words, advice):
    path = write_wind(tmp_path / "mast.csv", breeze(10))
    status, _, err = call("send", path, "--to", f"tcp://127.0.0.1:{free_port()}", *words)
    assert (status, advice in err) == (2, True)
