"""What other releases left on a real NATS server."""

import asyncio
from contextlib import asynccontextmanager
from hashlib import sha256

import msgpack
import numpy as np
import pytest
import zmq

from qstream import Frame
from qstream.alarms.state import STATUS
from qstream.cluster.connection import connected
from qstream.cluster.entries import FrameBundle
from qstream.cluster.layout import declare
from qstream.cluster.token import TokenLog
from qstream.config import load
from qstream.core.settings import Limits
from qstream.formats import checkpoint, message
from qstream.net.zeromq import read_parts, write_parts
from testbed import fleet
from testbed.live import PULL_AND_PUSH, LiveDaemon, wait_until
from testbed.load import connected as socket
from tests.released import archive, cases
from tests.released.sites import as_toml


@asynccontextmanager
async def stored(folder, pieces, position):
    """A worker that has not started, and a partition whose checkpoint was made at `position`."""
    with fleet.Server(folder / "nats") as server:
        tables = cases.CLUSTER | {"cluster": {"servers": server.url, "partitions": 1}}
        daemon = LiveDaemon(folder / "worker", as_toml(tables))
        async with fleet.outside(config := load(daemon.path)) as cluster:
            (logs,) = cluster.logs
            leases = await declare(logs.state.client, config.cluster)
            positions = [await logs.state.append(piece) for piece in pieces]
            await leases.put("partition.0", f'{{"checkpoint": {positions}}}'.encode())
            for _ in range(position):
                await logs.frames.append(b"")
            await logs.frames.trim(before=position + 1)
            yield daemon, cluster, leases


async def test_a_released_partition_goes_on_with_its_counts_alarms_and_results(program, tmp_path):
    program("nats-server")
    facts, expected = archive.facts("partition"), archive.results("partition")
    async with stored(tmp_path, archive.partition_pieces(), facts["position"]) as (
        daemon,
        cluster,
        _,
    ):
        # Years have passed, so the node that the ring waits for must come first.
        sent = [Frame(**frame) for frame, _ in reversed(cases.entries_after())]
        bundle = FrameBundle("test", 1, [(each.stream, message.encode(each)) for each in sent])
        await cluster.logs[0].frames.append(bundle.encode())
        with daemon:
            wait_until(lambda: fleet.owned(daemon))
            await cluster.wait_for(len(expected))
            await asyncio.sleep(0.5)
            results, new = await cluster.results(), {each.stream: len(each) for each in sent}
            for report in facts["reports"]:
                stage, stream = report["stage"], report["stream"]
                total = daemon.total("received_samples_total", stage=stage, stream=stream)
                assert total == report["received"] + new[stream]
        assert "relearns" not in daemon.log
        assert "afresh" not in daemon.log

    def column(name, field):
        frames = [message.decode(name, each.payload, Limits()) for each in results[name]]
        return np.concatenate([each.fields[field] for each in frames])

    for name, field in ("network/ring", "output"), ("gusts/mast", "upper"), ("gusts/idle", "upper"):
        np.testing.assert_allclose(column(name, field), expected[name][field], rtol=1e-6)
    for alarm, before in facts["alarms"].items():
        name = f"gusts/mast/alarms/{alarm}"
        frames = (message.decode(name, each.payload, Limits()) for each in results[name])
        found = {(each.seq, STATUS[each.fields["state"].item()]) for each in frames}
        # Rows that are years old keep an alarm raised, but can't keep one cleared.
        is_raised = before["state"] == "raised"
        assert found == {(before["events"] - is_raised, "raised" if is_raised else "unknown")}


@pytest.mark.parametrize("kept", ["token", "checkpoint"])
async def test_a_node_goes_on_from_the_released_weights(kept, program, tmp_path):
    """They are in the ring's token or, if the server has lost that, in the node's own folder."""
    program("nats-server")
    case, (_, _, arrays) = cases.CASES["node"], archive.task_state("node")
    (frame,), ring = case.frames_after(), [case.group, "absent"]
    stage = {key: value for key, value in case.stage.items() if key != "streams"}
    with fleet.Server(tmp_path / "nats") as server:
        tables = {"node": {"servers": server.url, "stream": case.group}}
        tables["stages"] = {"node": stage | {"ring": ring, "weights": True, "wait": 0.5}}
        daemon = LiveDaemon(tmp_path / "node", as_toml(tables) + PULL_AND_PUSH)
        if kept == "checkpoint":
            archive.write_state_folder(daemon.state, "node")
        else:
            async with connected(load(daemon.path).node) as client:
                subject = f"qstream.ring.{sha256(b'node incaapa 4').hexdigest()[:12]}"
                await TokenLog(client, subject, "", 1).declare()
                token = msgpack.packb([case.group, None, 0, arrays["weights"].tobytes()])
                await client.jetstream().publish(f"{subject}.kept.{case.group}", token)
        with daemon, socket(zmq.PUSH, daemon.source) as push, socket(zmq.PULL, daemon.sink) as pull:
            # A missing reference teaches nothing, so the result shows the weights as they were.
            fields = {"x": frame["fields"]["x"][:1], "d": np.array([np.nan])}
            push.send_multipart(write_parts(Frame(**frame | {"fields": fields})))
            assert pull.poll(60_000), daemon.log
            result = read_parts(pull.recv_multipart(), Limits())
    weights = np.stack([result.fields["h"], result.fields["g"]])
    np.testing.assert_allclose(weights.reshape(2, -1), archive.weights("node"), atol=1e-12)


async def test_a_newer_checkpoint_stops_the_worker_and_is_left_alone(
    program, tmp_path, monkeypatch
):
    program("nats-server")
    monkeypatch.setattr(checkpoint, "VERSION", checkpoint.VERSION + 1)
    piece = msgpack.packb(checkpoint.encode({"stages": "", "now": 0.0}))
    async with stored(tmp_path, [piece], 0) as (daemon, cluster, leases):
        daemon.launch()
        try:
            assert await asyncio.to_thread(daemon.process.wait, 240) == 1
        finally:
            daemon.__exit__()
        assert f"format {checkpoint.VERSION}" in daemon.log
        assert "Traceback" not in daemon.log
        assert b'"checkpoint":[1]' in (await leases.get("partition.0")).value
        end, last = await cluster.logs[0].state.last()
        assert (end, last.data) == (1, piece)
