import asyncio
import json
import re
import signal
import sys
import time

import numpy as np
import pytest
import zmq

from qstream.alarms.state import Level
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.net.background import running
from qstream.net.zeromq import write_parts
from qstream.notifier import commands
from qstream.notifier.protocol import CommandSetup, StatusReport
from testbed.live import wait_until
from testbed.load import connected
from testbed.readers import CALM, STORM, Relay
from tests.net.waiting import state_of, until
from tests.notifier.sites import site
from tests.sources.instruments import AWKWARD, configured


def test_one_relay_for_three_cranes_shows_the_worst(tmp_path):
    with site(tmp_path, wind := dict.fromkeys("abc", STORM)) as at:
        wait_until(lambda: {at.relay.status(name) for name in wind} == {"raised"})
        before, wind["b"] = len(at.relay.runs), CALM
        wait_until(lambda: at.relay.status("b") == "cleared" and at.relay.status() == "raised")
        assert {run.worst for run in at.relay.runs[before:]} == {"raised"}
        wind |= dict.fromkeys(wind, CALM)
        wait_until(lambda: at.relay.runs[-1][3:] == ("cleared", "cleared"))

        at.daemon.write(at.toml.replace(f'"{at.relay.path}"', '"true"'))
        at.daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: {at.relay.status(name) for name in wind} == {"unknown"})


@pytest.mark.parametrize(("others", "after"), [(2, "sleep 600"), (3000, "sleep 0.01")])
def test_a_storm_overtakes_runs_that_hang_and_a_flood_of_new_names(tmp_path, others, after):
    after = f'[ "$QSTREAM_STREAM" = third ] || {after}'
    with site(tmp_path, wind := {"third": CALM}, after=after) as at:
        wait_until(lambda: at.relay.status() == "cleared")
        with connected(zmq.PUSH, at.daemon.source, queue=0) as push:
            for name in range(others):
                calm = Frame(str(name), {"speed": CALM + np.arange(30) % 7 / 10}, 0, dt=1.0)
                push.send_multipart(write_parts(calm))
            wait_until(lambda: at.daemon.log.count("is cleared") > others, 30)
        wind["third"] = STORM
        wait_until(lambda: "'gusts/third' is raised" in at.daemon.log)
        raised = time.time()
        wait_until(lambda: at.relay.status("third") == "raised")
        runs = [run for run in at.relay.runs if run.status == "raised"]
        assert runs[0].time - raised < 2
        at.daemon.notifier().kill()  # Its last word would take its full time.


def sink(*command, timeout=30.0, repeat=None):
    setup = CommandSetup(re.compile(".*"), tuple(map(str, command)), timeout, repeat)
    return commands.Commands("out", setup)


RECORD = """
import json, os, pathlib, sys
path = pathlib.Path(sys.argv[1])
first = not path.exists()
with path.open("a") as file:
    print(json.dumps({k: v for k, v in os.environ.items() if "QSTREAM" in k}), file=file)
sys.exit(first)
"""


async def test_a_program_gets_the_values_and_another_try(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "RETRY_SECONDS", 0.05)
    relay = sink(sys.executable, "-c", RECORD, path := tmp_path / "runs; $(id)")
    level = Level("upper", "above", 15.0, "m/s", "km/h", 1 / 3.6)
    async with running(relay.run()):
        relay.take(state_of(AWKWARD, 0, 1, level=level))
        await until(lambda: relay.counts.messages)
        relay.take(state_of(AWKWARD, 0, 1, level=level))
        relay.take(state_of(AWKWARD, 1, 0, level=level))
        await until(lambda: relay.counts.messages == 2)
    runs = list(map(json.loads, path.read_text().splitlines()))
    assert [run["QSTREAM_STATUS"] for run in runs] == ["raised", "raised", "cleared"]
    said = [runs[0][f"QSTREAM_{key}"] for key in ("STREAM", "ALARM", "VALUE", "LIMIT", "UNIT")]
    assert (said, relay.counts.missed) == ([AWKWARD, "high", "72", "54", "km/h"], 1)


async def test_a_program_that_is_behind_gets_a_passed_storm_but_no_passed_calm(tmp_path):
    script = Relay(tmp_path / "relay")
    relay = sink(script.path)
    for number, state in enumerate((0, 1, 0, -1)):
        relay.take(state_of("a", number, state))
    async with running(relay.run()):
        await until(lambda: relay.is_done)
    assert [run.status for run in script.runs] == ["raised", "unknown"]


async def test_a_run_that_was_ended_for_a_graver_one_is_made_again(tmp_path):
    script = Relay(tmp_path / "relay", f'[ -e "{tmp_path}/free" ] || sleep 600')
    relay = sink(script.path)
    async with running(relay.run()):
        relay.take(state_of("a", 0, 0))
        await until(lambda: script.runs)
        await asyncio.sleep(0.1)
        (tmp_path / "free").touch()
        relay.take(state_of("b", 0, 1))
        await until(lambda: relay.is_done)
    assert [run[1::2] for run in script.runs] == [("a", "cleared"), ("b", "raised")] * 2
    assert [run.worst for run in script.runs] == ["cleared", *["raised"] * 3]


async def test_repeats_feed_a_watchdog_only_while_the_daemon_works(tmp_path):
    script = Relay(tmp_path / "relay")
    relay = sink(script.path, repeat=0.01)
    async with running(relay.run()):
        relay.take(state_of("a", 0, 0))
        relay.review(StatusReport([], True, {}, 0))
        await until(lambda: len(script.runs) > 3)
        relay.review(StatusReport([], False, {}, 0))
        await until(lambda: relay.is_done)
        runs = len(script.runs)
        await asyncio.sleep(0.4)
    assert len(script.runs) == runs


async def test_a_program_that_hangs_is_ended(tmp_path):
    relay = sink("sleep", "600", timeout=0.1)
    async with running(relay.run()):
        relay.take(state_of("a", 0, 1))
        await until(lambda: relay.counts.missed)
    assert not relay.counts.connected
    with pytest.raises(InputError, match="write a list"):
        configured(tmp_path, sinks={"a": {"type": "command", "command": "sleep 1"}}).sinks[
            "a"
        ].check()


async def test_a_run_that_a_service_manager_terminates_is_made_again_at_once(tmp_path):
    script = f"cd {tmp_path}; mkdir tried && kill -TERM $$; touch done"
    relay = sink("sh", "-c", script)
    relay.take(state_of("a", 0, -1))
    async with running(relay.run()):
        await until(lambda: relay.is_done)
    assert (tmp_path / "done").exists()
