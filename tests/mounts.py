"""Real read-only and full disks, in a mount namespace that only one command sees."""

import functools
import shlex
import subprocess

import pytest

_UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


@functools.cache
def _is_allowed():
    probe = shlex.join([*_UNSHARE, "mount", "-t", "tmpfs", "none", "/tmp"])
    return subprocess.run(probe, shell=True, capture_output=True).returncode == 0


def after(*steps):
    """The prefix of a command that runs with no privilege, after these lines of shell."""
    if not _is_allowed():
        pytest.skip("this user can't make a mount namespace")
    script = " && ".join([*steps, 'exec setpriv --bounding-set=-all --inh-caps=-all "$@"'])
    return [*_UNSHARE, "sh", "-c", script, "sh"]


def read_only(folder):
    return f"mount --rbind {folder} {folder} && mount -o remount,bind,ro {folder}"


def small(folder):
    return f"mount -t tmpfs -o size=1m none {folder}"
