"""The demo, as a user starts it, under a real Prometheus."""

import asyncio
import json
import math
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from qstream.cli.live.showcase import STAGES
from qstream.config import parse
from qstream.daemon.compiling import rehearse
from qstream.monitoring.metrics import collect
from qstream.monitoring.readings import read_page
from qstream.monitoring.status import CheckpointCounts, Status
from testbed.live import free_port, wait_until
from tests.engine.echo import echo, frame
from tests.monitoring.prometheus import DEPLOY, KNOWN, answers, get, scraping

BOARDS = [json.loads(path.read_bytes()) for path in sorted(DEPLOY.glob("grafana/dashboards/*"))]
VARIABLES = {"$stage": ".*", "$stream": ".*", "$__rate_interval": "20s", "$__range": "1m"}
OF_PEERS = re.compile("qstream_(cluster|partition|discarded|ring)")
"""What only a worker or a node exports. The tests of those look for it."""
OF_DIRECTIONS = {"qstream_sources", "qstream_direction_degrees", "qstream_look_degrees"}


@pytest.fixture(scope="module")
def compiled():
    """While it compiles, the demo keeps a second core busy."""
    config = parse({"stages": STAGES})
    for name, task in config.stages.items():
        rehearse(name, task, config.limits)


@contextmanager
def demo(folder, listen, *options, **environment):
    """Run it with `folder` for both its working and its temporary files."""
    command = [sys.executable, "-m", "qstream", "demo", "--metrics", listen, *options]
    environment = os.environ | {"TMPDIR": str(folder), "COLUMNS": "100"} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def expand(query):
    for name, value in VARIABLES.items():
        query = query.replace(name, value)
    return query


def without_data(prometheus, *, of_peers=False):
    """The variables and panels that have a query with no number for an answer."""
    empty, now = [], time.time()
    for board in BOARDS:
        for variable in board["templating"]["list"]:
            if variable["type"] == "query":
                match = re.fullmatch(r"label_values\((.*), (\w+)\)", expand(variable["query"]))
                if not prometheus.ask(f"label/{match[2]}/values", **{"match[]": match[1]}):
                    empty.append(variable["name"])
        for panel in board["panels"]:
            for target in panel.get("targets", ()):
                query, start = expand(target["expr"]), now if target["instant"] else now - 10
                found = prometheus.ask("query_range", query=query, start=start, end=now, step=2)
                values = [float(value) for each in found["result"] for _, value in each["values"]]
                if not any(map(math.isfinite, values)) and bool(OF_PEERS.search(query)) == of_peers:
                    empty.append(panel["title"])
                legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
                assert all(legend <= each["metric"].keys() for each in found["result"]), query
    return empty


async def page_of_what_the_demo_lacks():
    """A ring with a silent node, an alarm and checkpoints."""
    router = echo(ring=["a", "b"], alarms={"high": {"field": "sum", "above": 1}})
    router.process([frame([1, 2], seq=0, stream="a")], time.time())
    router.tick(time.time(), flush=True)
    status = Status(routers=[router], checkpoints=CheckpointCounts())
    return b"".join(await collect(status)).decode()


@pytest.mark.usefixtures("compiled")
def test_errors_fall_in_every_stage_and_nothing_is_left_behind(tmp_path):
    listen, first, latest = f"127.0.0.1:{free_port()}", {}, {}

    def every_error_has_fallen():
        time.sleep(0.2)
        latest.update(read_page(get(f"http://{listen}/metrics")).readings)
        for key, reading in latest.items():
            if "mse" in reading:
                first[key] = max(first.get(key, 0), reading["mse"])
        # The gusts' stage starts settled, from its past.
        fallen = (latest[k]["mse"] < 0.8 * first[k] for k in first if k.stage != "gusts")
        close = (latest[key].get("msd", 1) < 1 for key in first)
        return {key.stage for key in first} == STAGES.keys() and all(fallen) and all(close)

    with demo(tmp_path, listen) as process:
        wait_until(lambda: answers(f"http://{listen}/readyz"), 240)
        wait_until(every_error_has_fallen)
        assert not psutil.Process(process.pid).children()
        crane = json.loads(get(f"http://{listen}/api/stream?stage=gusts&stream=crane"))["stream"]
        assert {"raised", "cleared"} <= {event["state"] for event in crane["events"]}
        # Errors can fall before the table's own first look at them.
        assert any(line.startswith("incaapa") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        process.wait(timeout=30)
        table, notes = process.stdout.read(), process.stderr.read()
    assert process.returncode == 0
    assert notes.count("\n") == 2, notes
    assert "increments" in notes
    assert f"http://{listen}/ " in notes
    assert {line.split()[0] for line in table.splitlines()[-10:]} == STAGES.keys()
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("compiled")
async def test_every_query_has_data_and_every_metric_is_declared(program, tmp_path):
    listen = f"127.0.0.1:{free_port()}"
    with demo(tmp_path, listen), scraping(listen, program("prometheus"), tmp_path) as prometheus:
        wait_until(lambda: answers(f"http://{listen}/readyz"), 240)
        deadline = time.monotonic() + 60
        while empty := without_data(prometheus):
            assert time.monotonic() < deadline, empty
            await asyncio.sleep(2)
        pages = [get(f"http://{listen}/metrics"), await page_of_what_the_demo_lacks()]

    for page in pages:
        check = [program("promtool"), "check", "metrics"]
        await asyncio.to_thread(subprocess.run, check, input=page.encode(), check=True)
    exported = dict(re.findall(r"^# TYPE (qstream_\w+) (\w+)", "".join(pages), re.MULTILINE))
    known = {f"qstream_{name}": kind for name, kind in KNOWN.items()}
    assert exported.items() <= known.items()
    assert {name for name in known.keys() - exported if not OF_PEERS.match(name)} == OF_DIRECTIONS


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_it_while_it_compiles_leaves_no_process(tmp_path, stop):
    listen = f"127.0.0.1:{free_port()}"
    with demo(tmp_path, listen, NUMBA_CACHE_DIR=str(tmp_path)) as process:
        assert process.stderr.readline().startswith("Compiling")
        wait_until(psutil.Process(process.pid).children)
        compilers = psutil.Process(process.pid).children()
        process.send_signal(stop)
        assert process.wait(timeout=60) == 0
        assert "Traceback" not in process.stderr.read()
    assert compilers
    assert not any(compiler.is_running() for compiler in compilers)


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        with demo(tmp_path, listen, "--for", "1") as process:
            _, notes = process.communicate(timeout=60)
    assert process.returncode == 1
    assert notes == f"qstream: metrics: can't listen on {listen}: address already in use\n"
