"""Writes `release_0_2.tar.xz`, from real daemons of commit a94310c and a real NATS server:

git worktree add ../release a94310c
python -m tests.released.generate_0_2 ../release
"""

import asyncio
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from qstream.config import load
from testbed import fleet
from testbed.live import free_port, wait_until
from testbed.readers import Webhook
from tests.released import cases, sites, tarball

QUIET = 5.0
"""Longer than the alarms named "unknown" take to become so."""


def state(release, *words):
    command = [sys.executable, "-m", "qstream", "state", *words]
    return subprocess.run(command, cwd=release, capture_output=True, text=True).stdout


def stored(release, folder):
    """What the release's `qstream state` shows."""
    facts = {
        name: json.loads(state(release, name, folder, "--json")) for name in ("list", "events")
    }
    for row in facts["list"]:
        exported = state(release, "export", folder, row["stream"], "--stage", row["stage"])
        row["weights"] = json.loads(exported or "{}").get("filter.weights")
    return facts


def feed(daemon, frames):
    """Give the results, once the daemon has counted every sample."""
    total = daemon.total("received_samples_total")
    total += sum(len(next(iter(frame["fields"].values()))) for frame in frames)
    results = sites.exchange(daemon, frames, quiet=QUIET)
    wait_until(lambda: daemon.total("received_samples_total") >= total, 240)
    return results


def write_site(site, release, work, out):
    """One URL is down throughout, and the other from before the last changes."""
    first, second = Webhook(free_port()), Webhook(free_port())
    daemon = site.daemon(work, sites.notifying(work, first, second, summary="1h"), release)
    if site.more:
        sites.write_followed(work, 0, sites.FOLLOWED_ROWS)
    frames = site.frames_before()
    last = cases.SAVED - cases.FRAME
    with daemon:
        with first:
            feed(daemon, [frame for frame in frames if frame["seq"] < last])
        feed(daemon, [frame for frame in frames if frame["seq"] >= last])
        facts = {"states": sites.states(daemon)}
        assert daemon.stop() == 0, daemon.log
    shutil.copytree(daemon.state, out / "state")
    facts |= stored(release, daemon.state) | {"urls": [first.url, second.url]}
    facts["told"] = first.texts
    with daemon, first, second:
        if site.more:
            sites.write_followed(work, sites.FOLLOWED_ROWS, sites.FOLLOWED_END)
        write_expected(daemon, site, facts, out)


def write_expected(daemon, site, facts, out):
    np.savez(out / "results.npz", **feed(daemon, site.frames_after()))
    facts["received"] = sites.received(daemon)
    (out / "facts.json").write_text(json.dumps(facts))


async def counts_on_nats(daemon):
    async with fleet.outside(load(daemon.path)) as cluster:
        return {name: len(results) for name, results in (await cluster.results()).items()}


def write_cluster(release, work, out):
    """The worker is killed, so that its logs have frames that its checkpoints lack."""
    frames, last = sites.CLUSTER.frames_before(), cases.SAVED - cases.FRAME
    with fleet.Server(work / "nats") as server:
        daemon = sites.CLUSTER.daemon(work / "worker", sites.clustered(server), release)
        for part, how in (False, signal.SIGTERM), (True, signal.SIGKILL):
            with daemon:
                wait_until(lambda: len(fleet.owned(daemon)) == 2)
                feed(daemon, [frame for frame in frames if (frame["seq"] >= last) == part])
                facts = {"states": sites.states(daemon)}
                daemon.stop(how)
        facts["on_nats"] = asyncio.run(counts_on_nats(daemon))
        server.kill(signal.SIGINT)
        shutil.copytree(server.folder / "store", out / "store")
        with server, daemon:
            wait_until(lambda: len(fleet.owned(daemon)) == 2)
            write_expected(daemon, sites.CLUSTER, facts, out)


def main(release):
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as out:
        for name, site in sites.SITES.items():
            write_site(site, release, Path(work, name), Path(out, name))
        write_cluster(release, Path(work, "cluster"), Path(out, "cluster"))
        tarball.write(sites.ARCHIVE, Path(out))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
