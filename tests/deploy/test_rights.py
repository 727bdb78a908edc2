"""The quick start under the rights that the unit and the image give, as read from those files.

It runs as the tests' own user with no capability, and all that it must not write is read-only.
"""

import configparser
import json
import os
import re
import shlex
import signal
import socket
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

from testbed.live import wait_until
from tests import mounts

ROOT = Path(__file__).parents[2]
UNIT = configparser.ConfigParser(strict=False, interpolation=None)
UNIT.read(ROOT / "deploy/systemd/qstream.service")
SERVICE = UNIT["Service"]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
SITE = yaml.safe_load((ROOT / "deploy/compose.site.yaml").read_text())["services"]["qstream"]


@contextmanager
def confined(command, environment, *read_only):
    variables = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "PYTHONPATH": str(ROOT)}
    prefix = mounts.after(*map(mounts.read_only, (ROOT, *read_only)))
    variables |= {"HOME": f"{read_only[0]}/no-home"}
    process = psutil.Popen([*prefix, *command], env=environment | variables, cwd="/")
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()
        process.wait()


def test_the_unit_hides_no_device():
    assert not {"privatedevices", "protectclock", "devicepolicy", "deviceallow"} & set(SERVICE)
    assert SERVICE["SupplementaryGroups"] == "dialout"


def test_under_the_units_rights(storm, tmp_path):
    lib, cache = tmp_path / "lib", tmp_path / "cache"
    for name in SERVICE["StateDirectory"].split():
        (lib / name).mkdir(parents=True)
    (cache / SERVICE["CacheDirectory"]).mkdir(parents=True)
    manual = (ROOT / "docs/operations.md").read_text()
    for target in re.search(r"^ln -s (.*) /etc/qstream/$", manual, re.MULTILINE)[1].split():
        (storm.folder / Path(target).name).symlink_to(lib / Path(target).relative_to("/var/lib"))
    storm.configure(storm.port, lib / "qstream/relay")

    start = SERVICE["ExecStart"].replace("/opt/qstream/bin/", "")
    command = shlex.split(start.replace("/etc/qstream", str(storm.folder)))
    environment = dict([SERVICE["Environment"].replace("%C", str(cache)).split("=")])
    environment["WATCHDOG_USEC"] = str(int(SERVICE["WatchdogSec"]) * 10**6)
    environment["NOTIFY_SOCKET"] = f"@qstream-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(environment["NOTIFY_SOCKET"].replace("@", "\0"))
        systemd.settimeout(60)
        with confined(command, environment, storm.folder) as daemon:
            for awaited in (b"READY=1", b"WATCHDOG=1"):
                while systemd.recv(99) != awaited:
                    continue
            wait_until(lambda: storm.times_told("high_wind is raised"))
            wait_until(lambda: list(lib.glob("qstream/results/**/*.csv")))
            daemon.terminate()
            assert daemon.wait(30) == 0
    assert (lib / "qstream/state/events.sqlite").exists()
    assert not storm.times_told("fault")


@pytest.mark.parametrize(("end", "status"), [(signal.SIGKILL, 137), (signal.SIGTERM, 0)])
def test_the_container_ends_after_the_notifiers_last_word(storm, tmp_path, end, status):
    storm.configure(storm.port, relay := storm.folder / "relay")
    source, target = re.search(r"^COPY (\S+entrypoint\S+) (\S+)", DOCKERFILE, re.M).groups()
    assert f"!{source}\n" in (ROOT / "deploy/Dockerfile.dockerignore").read_text()
    entry = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.M)[1])
    command = [word.replace(target, str(ROOT / source)) for word in entry]
    command += shlex.split(SITE["command"].replace("/site", str(storm.folder)))
    pairs = re.search(r"^ENV (.*)", DOCKERFILE, re.M)[1].split()
    environment = dict(pair.split("=") for pair in pairs)
    environment |= {
        k: v.replace("/site", str(storm.folder)) for k, v in SITE["environment"].items()
    }

    (home := tmp_path / "home").mkdir()
    with confined(command, environment, home) as container:
        wait_until(lambda: relay.exists() and relay.read_text().endswith("raised\n"))
        (daemon,) = container.children()
        (container if end == signal.SIGTERM else daemon).send_signal(end)
        assert container.wait(30) == status
        assert relay.read_text().endswith("unknown\n")
        assert storm.times_told("unknown and can't warn you") == 1
