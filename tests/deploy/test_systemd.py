r"""The manual's steps under a real systemd. To make its container and run it, as root in a clone:

debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,procps,python3-venv \
    bookworm /tmp/system
systemd-nspawn -D /tmp/system --bind $PWD:/clone sh -c \
    'python3 -m venv /opt/qstream && /opt/qstream/bin/pip install -c /clone/constraints.txt /clone'
QSTREAM_TEST_SYSTEM=/tmp/system .venv/bin/pytest tests/deploy/test_systemd.py
"""

import grp
import os
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from testbed.live import wait_until

ROOT = Path(__file__).parents[2]
SYSTEM = os.environ.get("QSTREAM_TEST_SYSTEM")
MANUAL = (ROOT / "docs/operations.md").read_text()
CLEAN = """
rm -rf /etc/qstream /etc/systemd/system/qstream.* /var/lib/qstream /var/cache/qstream
rm -f /etc/systemd/system/*/qstream.service
userdel qstream; groupdel gpio; true
"""

pytestmark = pytest.mark.skipif(not SYSTEM, reason="QSTREAM_TEST_SYSTEM names no system to boot")


@contextmanager
def booted(*binds):
    """Gives a function that runs a script in the system, as root."""
    assert Path(SYSTEM, "opt/qstream").is_dir()
    nspawn = ["systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--directory", SYSTEM]
    subprocess.run([*nspawn, "--pipe", "sh", "-c", CLEAN], stdin=subprocess.DEVNULL, check=True)
    options = "--boot", "--console=passive", *(f"--bind={each}" for each in binds)
    machine = psutil.Popen([*nspawn, *options], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def run(script, check=True):
        (first,) = machine.children()
        command = ["nsenter", "--all", f"--target={first.pid}", "sh", "-ec", script]
        variables = {"PATH": "/usr/sbin:/usr/bin", "CLONE": "/clone"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip() if done.returncode == 0 else None

    try:
        wait_until(lambda: [each.name() for each in machine.children()] == ["systemd"])
        wait_until(lambda: run("systemctl is-active multi-user.target", check=False))
        yield run
    finally:
        print(run("journalctl --boot --unit qstream", check=False))
        machine.terminate()
        machine.wait(120)


@pytest.mark.timeout(900)
def test_the_quick_start_as_a_service(storm, tmp_path):
    def unit(key):
        return run(f"systemctl show qstream --value --property {key}")

    def logged(words):
        return run("journalctl --boot --unit qstream").count(words)

    def relay_is(state):
        return relay.read_text().endswith(f"{state}\n")

    storm.configure("/dev/ttyUSB0", "/dev/relay")
    os.chown(storm.port, 0, grp.getgrnam("dialout").gr_gid)
    storm.port.chmod(0o660)
    (relay := tmp_path / "relay").touch(0o660)
    devices = f"{storm.port.resolve()}:/dev/ttyUSB0", f"{relay}:/dev/relay"
    steps = re.search(r"```sh\n(useradd.*?)```", MANUAL, re.DOTALL)[1]

    with booted(f"{ROOT}:/clone", f"{storm.folder}:/site", *devices) as run:
        run(f"cd /site\n{steps}")
        began = time.monotonic()
        wait_until(lambda: storm.times_told("high_wind is raised"))
        print(f"told {time.monotonic() - began:.1f} s after `systemctl enable --now`")
        run("groupadd gpio; chgrp gpio /dev/relay; chmod 660 /dev/relay; usermod -aG gpio qstream")
        run("systemctl restart qstream")
        wait_until(lambda: relay_is("raised"))
        wait_until(lambda: logged("now at full speed"), 600)
        assert run("find /var/lib/qstream/results -name '*.csv'; ls /var/cache/qstream/*.nbc")

        run("systemctl reload qstream")
        wait_until(lambda: logged("reloaded"))
        run("echo wrong >> /etc/qstream/qstream.toml")
        assert run("systemctl reload qstream", check=False) is None
        run("sed -i '$d' /etc/qstream/qstream.toml")

        wait_until(lambda: storm.times_told("working again"))
        for count, signal in enumerate(("KILL", "STOP"), 1):
            runs = relay.read_text().count("unknown")
            run(f"kill -{signal} {unit('MainPID')}")
            wait_until(lambda: unit("NRestarts") == str(count), 120)  # noqa: B023
            assert storm.times_told("can't warn you") == 2  # Later ones wait for the summary.
            assert relay.read_text().count("unknown") > runs
            wait_until(lambda: unit("ActiveState") == "active" and relay_is("raised"))

        run("systemctl stop qstream")
        assert relay_is("unknown")
        assert unit("Result") == "success"
        assert not logged("Traceback")
