import logging
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from testbed import live

# Tests run side by side, and small matrices gain nothing from threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from qstream.core.compiler import plain_python
from qstream.core.garbage import collect_rarely
from tests.mosquitto import mosquitto  # noqa: F401

collect_rarely()

# Which test is the first to compile something is a matter of chance.
logging.getLogger("qstream.core.cache").setLevel(logging.ERROR)

RECORDINGS = Path(__file__).parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--plain", action="store_true", help="run the stages as plain Python")


def pytest_collection_modifyitems(items):
    """The files that take longest go first, so that no worker is left alone with one at the end."""
    ranks = {"notifier": 0, "daemon": 1, "web": 1, "cluster": 2, "monitoring": 2, "archive": 2}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, 3))


@pytest.fixture(autouse=True)
def _plain_if_asked(request):
    with plain_python() if request.config.getoption("plain") else nullcontext():
        yield


@pytest.fixture(params=["compiled", "plain"])
def both_ways(request):
    """Runs a test twice: with compiled kernels, and as plain Python, as a daemon begins."""
    with plain_python(request.param == "plain"):
        yield


@pytest.fixture(scope="session")
def recordings():
    if not RECORDINGS.is_dir():
        pytest.skip("the real recordings are not beside this checkout")
    return RECORDINGS


@pytest.fixture(scope="session")
def program():
    """Finds an installed program. Its absence skips the test, except in CI."""

    def find(name):
        path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture(scope="session")
def free_port():
    return live.free_port
