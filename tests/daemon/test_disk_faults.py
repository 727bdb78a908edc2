"""On a disk that is read-only or full, a daemon raises alarms and tells people of the disk."""

import signal
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from testbed.live import LiveDaemon, free_port, wait_until
from testbed.readers import CALM, STORM, Anemometers, Relay, Webhook
from tests import mounts
from tests.notifier.sites import SOURCE, STAGE, readers

ON_DISK = """
[sinks.tables]
type = "csv"
directory = "disk/results"

[state]
directory = "disk/state"
interval = 0.2
"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "disk").mkdir()
    relay = Relay(tmp_path / "relay")
    with Webhook(free_port()) as phone:
        toml = SOURCE + STAGE.format(alarm="hold = 0") + readers(tmp_path, relay, phone.url)
        daemon = LiveDaemon(tmp_path, toml + ON_DISK)

        def was_told(words):
            return any(words in post["message"] for _, post in phone.posts)

        yield SimpleNamespace(daemon=daemon, relay=relay, was_told=was_told, disk=tmp_path / "disk")
    assert "Traceback" not in daemon.log


@contextmanager
def blowing(daemon, speed):
    with daemon, Anemometers(daemon.source, {"mast": speed}) as sensors:
        yield sensors


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_on_a_read_only_disk_it_resumes_from_what_it_can_read(site, end):
    daemon = site.daemon
    with blowing(daemon, CALM):
        wait_until(lambda: daemon.total("samples_total") > 20)
        written = daemon.total("checkpoints_total", outcome="written")
        wait_until(lambda: daemon.total("checkpoints_total", outcome="written") > written + 1)
        daemon.stop(end)

    daemon.prefix = mounts.after(mounts.read_only(site.disk))
    with daemon:
        wait_until(lambda: daemon.total("samples_total") > 20)
        wait_until(lambda: site.was_told("Read-only file system"))
        with Anemometers(daemon.source, {"mast": STORM}):
            wait_until(lambda: site.relay.status() == "raised" and site.was_told("high is raised"))


def test_people_hear_of_a_full_disk_and_of_its_mending(site):
    daemon = site.daemon
    daemon.prefix = mounts.after(mounts.small(site.disk))
    with blowing(daemon, CALM) as sensors:
        filler = Path(f"/proc/{daemon.process.pid}/root{site.disk}/filler")
        with suppress(OSError):
            filler.write_bytes(bytes(2**20))
        wait_until(lambda: site.was_told("qstream has a fault with its disk"))
        sensors.wind["mast"] = STORM
        wait_until(lambda: site.relay.status() == "raised")
        assert not site.was_told("in order again")
        filler.unlink()
        wait_until(lambda: site.was_told("disk is in order again"))
