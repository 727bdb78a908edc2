"""Workers and nodes, against a real NATS server."""

import asyncio
import importlib.util
import math
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qstream import Frame, InputError
from qstream.cluster.connection import connected
from qstream.cluster.log import JetStreamLog
from qstream.cluster.worker import shares
from qstream.config import load, parse
from qstream.core.settings import Limits
from qstream.formats import message
from qstream.monitoring.metrics import METRICS
from testbed import fleet
from testbed.drills import failover, ring
from testbed.live import FORECAST, LiveDaemon, wait_until
from testbed.load import gusty_wind
from tests.monitoring.prometheus import scraping
from tests.monitoring.test_demo import OF_PEERS, without_data

WIND = gusty_wind(2000)
STAGES = {"s": {"task": "forecast"}}


@pytest.fixture(autouse=True)
def nats_is_installed(program):
    program("nats-server")


def worker(folder, server, *lines):
    table = "\n".join(("[cluster]", f'servers = ["{server.url}"]', "partitions = 2", *lines))
    return LiveDaemon(folder / "worker", table + FORECAST)


def frames(stream, start, stop, rows=100):
    return [
        Frame(stream, {"wind": WIND[n : n + rows]}, n, 1e9 + n, 1.0)
        for n in range(start, stop, rows)
    ]


async def test_results_appear_once_and_to_the_bit_through_every_mishap(tmp_path):
    outcome = await failover.run(tmp_path, short=True)
    assert outcome.results > 1000
    assert outcome.wrong == 0
    assert np.isfinite(list(outcome.outages.values())).all()


def test_nodes_in_processes_match_the_ring_in_one_and_outlast_a_death(tmp_path):
    outcome = ring.run(tmp_path, count=3)
    assert outcome.differing == 0
    assert outcome.msd_db[0] > outcome.msd_db[1] + 3 > outcome.msd_db[2] + 6


async def test_a_bad_message_harms_no_other_and_the_dashboard_has_its_row(program, tmp_path):
    with (
        fleet.Server(tmp_path / "nats") as server,
        worker(tmp_path, server) as daemon,
        scraping(daemon.listen, program("prometheus"), tmp_path) as prometheus,
    ):
        config, sent = load(daemon.path), frames("mast/a.b *>", 0, 500)
        async with fleet.outside(config) as cluster:
            for logs in cluster.logs:
                await logs.frames.append(b"\xc1", f"{logs.frames.subject}.mast/bad")
                await logs.frames.append(b"\xc1")
            for frame in sent:
                await cluster.send(frame)
            await cluster.wait_for(len(sent))
            stored = await cluster.results()
        payloads = {name: [each.payload for each in kept] for name, kept in stored.items()}
        assert payloads == fleet.alone(config, sent)
        wait_until(lambda: daemon.total("rejected_messages_total") == 4)
        wait_until(lambda: not without_data(prometheus, of_peers=True))
        exported = {sample.name for sample in daemon.samples()}
    own = {f"qstream_{name}" for name in METRICS if not name.startswith("ring")}
    assert set(filter(OF_PEERS.match, own)) <= exported


async def test_frames_that_retention_discarded_unread_are_counted(tmp_path):
    with fleet.Server(tmp_path / "nats") as server, worker(tmp_path, server) as daemon:
        async with fleet.outside(load(daemon.path)) as cluster:
            first, *lost, last = frames("mast/1", 0, 500)
            await cluster.send(first)
            await cluster.wait_for(1)
            assert await asyncio.to_thread(daemon.stop) == 0
            for frame in (*lost, last):
                await cluster.send(frame)
            log = cluster.logs[cluster.partitioning.of("mast/1")].frames
            await log.trim(before=(await log.last())[0])
            await asyncio.to_thread(daemon.start)
            await cluster.wait_for(2)
        wait_until(lambda: daemon.total("received_samples_total") == 200)
        assert daemon.total("discarded_messages_total") == 3
        assert daemon.total("lost_samples_total") == 300


@pytest.mark.parametrize("published_first", [0, 700])
async def test_a_worker_reads_on_after_the_servers_store_is_put_back(published_first, tmp_path):
    """The worker comes back either to a log that ends early, or to one that has grown again."""
    store, copy = tmp_path / "nats" / "store", tmp_path / "copy"
    sent = frames("mast/1", 0, 1210, rows=1)
    with fleet.Server(tmp_path / "nats") as server, worker(tmp_path, server) as daemon:
        async with fleet.outside(load(daemon.path)) as cluster:

            async def publish(frames):
                for frame in frames:
                    await cluster.send(frame)

            await publish(sent[:10])
            await cluster.wait_for(10)
            server.kill(signal.SIGINT)
            shutil.copytree(store, copy)
            server.start()
            await publish(sent[10:510])
            await cluster.wait_for(510)
            daemon.process.suspend()
            server.kill()
            shutil.rmtree(store)
            copy.rename(store)
            server.start()
            await publish(sent[510 : 510 + published_first])
            daemon.process.resume()
            await asyncio.sleep(0 if published_first else 1.5)
            await publish(sent[510 + published_first :])
            await cluster.wait_for(710)
            stored = (await cluster.results())["ahead/mast/1"]
        assert "has lost messages" in daemon.log
    seqs = [message.decode("", each.payload, Limits()).seq for each in stored]
    assert seqs == [*range(10), *range(510, 1210)]


@pytest.mark.parametrize("stored", [math.inf, 1e9])
async def test_a_reader_never_starts_past_the_end_and_deletes_its_consumer(stored, tmp_path):
    """NATS 2.9 would move such a start back by itself; 2.11 would wait for it."""
    with fleet.Server(tmp_path / "nats") as server:
        config = parse({"cluster": {"servers": server.url}, "stages": STAGES})
        async with connected(config.cluster) as client:
            log, jetstream = JetStreamLog(client, "frames"), client.jetstream()
            await log.declare(1)
            async with log.reading(500, stored) as reader:
                (consumer,) = await jetstream.consumers_info(log.name)
                assert (consumer.config.opt_start_seq or 0) <= 1
                await log.append(b"next")
                assert [entry.data for entry in await reader.read(10)] == [b"next"]
            async with asyncio.timeout(10):
                while await jetstream.consumers_info(log.name):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)


async def test_a_password_and_tls_are_used_and_never_shown(program, tmp_path, monkeypatch, caplog):
    key, cert = tmp_path / "server.key", tmp_path / "server.pem"
    command = [program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=n"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    secured = f'tls {{ cert_file: "{cert}", key_file: "{key}" }}'
    account = "authorization { user: mast, password: sesame }"

    async def join(server, password, **keys):
        monkeypatch.setenv("NATS_PASSWORD", password)
        keys |= {"servers": server.url, "username": "mast", "password_env": "NATS_PASSWORD"}
        async with connected(parse({"cluster": keys, "stages": STAGES}).cluster) as client:
            return client.is_connected

    with fleet.Server(tmp_path / "nats", secured, account) as server:
        assert await join(server, "sesame", tls=True, ca_file=str(cert))
        with pytest.raises(InputError, match="Authorization") as refusal:
            await join(server, "barley", tls=True, ca_file=str(cert))
        with pytest.raises(InputError, match="certificate"):
            await join(server, "sesame", tls=True)
    with (
        fleet.Server(tmp_path / "plain", account) as server,
        pytest.raises(InputError, match="TLS"),
    ):
        await join(server, "sesame", tls=True, ca_file=str(cert))
    assert not {"sesame", "barley"} & {*f"{caplog.text} {refusal.value}".split()}


def test_without_the_extra_a_daemon_loads_and_a_cluster_says_what_to_install(monkeypatch):
    script = "import sys; sys.modules['nats'] = None; import qstream.daemon.service"
    subprocess.run([sys.executable, "-c", script], check=True)
    monkeypatch.setitem(sys.modules, "nats", None)
    assert importlib.util.find_spec("nats") is None
    with pytest.raises(InputError, match=r"pip install '\.\[cluster\]'"):
        parse({"cluster": {}, "stages": STAGES})


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("abcd-"), min_size=1, max_size=20))
def test_workers_reach_even_shares_in_two_steps_and_never_want_the_same_partition(owners):
    held = {name: {n for n, owner in enumerate(owners) if owner == name} for name in "abcd"}
    for _ in range(2):
        held = shares(held, len(owners))
        assert sum(map(len, held.values())) == len(set().union(*held.values()))
    sizes = sorted(map(len, held.values()))
    assert (sum(sizes), sizes[-1] - sizes[0] <= 1) == (len(owners), True)
