"""A daemon whose machine code is missing, damaged, or can't be made or kept."""

import contextlib
import shutil
import signal
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
import psutil
import pytest

import qstream
from qstream import Frame, InputError, Publisher, Subscriber, Task, compiled
from qstream.config import parse
from qstream.core import cache, native
from qstream.core.compiler import kernel, plain_python
from qstream.core.settings import Limits
from qstream.daemon.compiling import rehearse
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon, free_port, wait_until
from testbed.readers import CALM, STORM, Anemometers, Relay
from tests.notifier import sites

WIND = np.random.default_rng(0).normal(size=(100_000, 3))
CRANE = """
[stages.gusts]
task = "forecast"
streams = "crane"
target = "gust"
horizon = "5s"
alarms.stop = { above = 20 }
"""
SUM = '[stages.sum]\ntask = "tests.daemon.test_starting:{}"\nstreams = "x"\n'


class State(NamedTuple):
    total: np.ndarray


class Sum(qstream.Task):
    input_fields = ("x",)
    output_fields = ("sum",)

    def start(self, layout):
        return State(np.zeros(1))

    @staticmethod
    @qstream.compiled
    def run(constants, state, segment):
        for n in range(len(segment.t)):
            state.total[0] += segment.inputs[0][n, 0]
            segment.outputs[0][n, 0] = state.total[0]


class OnlyPython(Sum):
    @staticmethod
    @qstream.compiled
    def run(constants, state, segment):
        Sum.run(constants, state, segment)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def forecast_cache(request):
    """A cache of its own, copied from the suite's, in which the forecast is compiled."""
    config = parse({"stages": {"a": {"task": "forecast", "alarms": {"a": {"above": 1}}}}})
    rehearse("a", config.stages["a"], config.limits)
    suites = cache.writable_folder()
    own = request.getfixturevalue("empty_cache")
    return shutil.copytree(suites, own, ignore=shutil.ignore_patterns("*.pyc", "*.partial"))


@contextlib.contextmanager
def launched(daemon):
    """It is ready, and maybe still compiling."""
    daemon.launch()
    try:
        wait_until(daemon.is_ready)
        yield daemon
    finally:
        daemon.__exit__()


def compilers(daemon):
    return [child for child in daemon.process.children() if "compiling" in child.cmdline()[-1]]


def add(daemon, subscriber, x):
    with Publisher(daemon.source) as publisher:
        publisher.send_frame(Frame("x", {"x": np.array([x])}, t=time.time()))
    return subscriber.receive("sum/x", timeout=60).fields["sum"].item()


def test_a_storm_is_raised_while_it_compiles_beside_a_feed_too_fast_for_it(tmp_path, empty_cache):
    fast = f"tcp://127.0.0.1:{free_port()}"
    toml = f'[sources.fast]\ntype = "zeromq"\nsocket = "pull"\nbind = "{fast}"\n'
    with launched(LiveDaemon(tmp_path, toml + PULL_AND_PUSH + FORECAST + CRANE)) as daemon:
        wait_until(lambda: compilers(daemon))
        (child,) = compilers(daemon)
        child.suspend()  # So that the test can't outlast it.
        with Publisher(fast) as flood, Publisher(daemon.source) as crane:
            flood.send_frame(Frame("mast/1", {"wind": WIND}, 0))
            wait_until(lambda: daemon.total("samples_total", stream="mast/1"))
            crane.send_frame(Frame("crane", {"wind": 30 + WIND[:40]}, t=time.time() - 4, dt=0.1))
            wait_until(lambda: daemon.total("alarm_state") == 1)
        assert daemon.total("samples_total", stream="mast/1") < len(WIND)
        assert daemon.is_compiling()
        child.resume()
        daemon.stop(signal.SIGKILL)
        psutil.wait_procs([child], timeout=20)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert not list(empty_cache.glob("loop_*"))


def test_damage_is_compiled_again_and_the_switch_loses_no_sample(tmp_path, forecast_cache):
    for entry in forecast_cache.glob("_write_*.nbc"):
        entry.write_bytes(b"")

    daemon, rows = LiveDaemon(tmp_path, PULL_AND_PUSH + FORECAST + CRANE), []
    with launched(daemon), Subscriber(daemon.sink) as results, Publisher(daemon.source) as sensor:

        def forecast_more():
            seq = len(rows)
            sensor.send_frame(Frame("mast/1", {"wind": WIND[seq : seq + 1]}, seq))
            rows.append(results.receive("ahead/mast/1", timeout=60))
            return not daemon.is_compiling()

        assert not forecast_more()
        wait_until(forecast_more, 240)
        for _ in range(100):
            forecast_more()
        assert daemon.stop() == 0
    assert [(row.seq, len(row)) for row in rows] == [(n, 1) for n in range(len(rows))]
    expected = qstream.forecast(WIND[: len(rows)], horizon=2).forecast
    np.testing.assert_allclose(np.vstack([r.fields["forecast"] for r in rows]), expected, atol=0.01)
    assert "is damaged, and is compiled again" in daemon.log
    assert "compiling qstream" not in daemon.log  # The daemon itself compiled nothing.

    before = len(daemon.log)
    with launched(daemon):
        assert not compilers(daemon)
    assert "compiling" not in daemon.log[before:]


def test_a_reloads_new_stage_works_at_once_and_outlives_its_compiler(tmp_path, forecast_cache):
    def reload(count):
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: daemon.log.count("reloaded") == count)

    with LiveDaemon(tmp_path) as daemon, Subscriber(daemon.sink) as results:
        daemon.write(PULL_AND_PUSH + FORECAST + SUM.format("Sum"))
        reload(1)
        wait_until(lambda: compilers(daemon))
        compilers(daemon)[0].kill()
        wait_until(lambda: "can't compile, so going on slowly as plain Python: sum" in daemon.log)
        assert add(daemon, results, 1.0) == 1
        assert (daemon.total("compiling"), daemon.total("plain_python_stages")) == (0, 1)

        with Publisher(daemon.source) as publisher:
            publisher.send_frame(Frame("mast/1", {"wind": WIND[:500]}, 0))
        blocks = []
        while sum(map(len, blocks)) < 500:
            blocks.append(results.receive("ahead/mast/1", timeout=60).fields["forecast"])
        compiled = qstream.forecast(WIND[:500], horizon=2).forecast
        np.testing.assert_array_equal(np.vstack(blocks), compiled)

        reload(2)
        wait_until(lambda: "now at full speed" in daemon.log, 120)
        assert add(daemon, results, 2.0) == 3


def test_a_relay_is_never_cleared_by_a_start_in_a_storm_after_an_upgrade(tmp_path):
    relay, wind = Relay(tmp_path / "relay"), {"mast": CALM}
    sink = f'[sinks.relay]\ntype = "command"\ncommand = ["{relay.path}"]\n'
    daemon = LiveDaemon(tmp_path, sites.SOURCE + sites.STAGE.format(alarm="hold = 0") + sink)
    with daemon, Anemometers(daemon.source, wind):
        wait_until(lambda: relay.status() == "cleared")
        daemon.stop()
    before, daemon.environment = len(relay.runs), {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    with Anemometers(daemon.source, {"mast": STORM}), launched(daemon):
        wait_until(lambda: relay.status() == "raised")
        assert daemon.is_compiling()
    assert "cleared" not in [run.status for run in relay.runs[before:]]
    assert "silent" not in daemon.log


def test_a_task_that_cannot_be_compiled_runs_anyway(tmp_path, forecast_cache):
    daemon = LiveDaemon(tmp_path, PULL_AND_PUSH + SUM.format("OnlyPython"))
    with daemon, Subscriber(daemon.sink) as results:
        assert add(daemon, results, 1.0) == 1
    assert "Untyped global name 'Sum'" in daemon.log


def test_after_the_compile_command_a_daemon_compiles_nothing(tmp_path, forecast_cache):
    daemon = LiveDaemon(tmp_path, PULL_AND_PUSH + SUM.format("Sum"))
    command = [sys.executable, "-m", "qstream", "compile", daemon.path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compiling tests.daemon.test_starting.run" in done.stderr
    with launched(daemon), Subscriber(daemon.sink) as results:
        assert add(daemon, results, 1.0) == 1
    assert "compiling" not in daemon.log


def one():
    return 1


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-9], lambda data: data[:-999] + bytes(999)]
)
def test_a_damaged_entry_is_compiled_again(damage, empty_cache, caplog):
    caplog.set_level("WARNING", cache.log.name)
    kernel(one)()
    (entry,) = empty_cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert kernel(one)() == kernel(one)() == 1
    assert (caplog.text.count("is damaged"), caplog.text.count("compiling")) == (1, 2)


def test_running_as_plain_python_changes_the_name_of_no_entry(monkeypatch):
    def entry():
        return kernel(lambda: native.call(0, ())).__qualname__

    before = entry()
    monkeypatch.setattr(native, "_PLAIN_FUNCTIONS", [*native._PLAIN_FUNCTIONS, one])
    assert entry() == before


def test_with_nowhere_to_write_it_compiles_in_memory(tmp_path, monkeypatch, caplog):
    caplog.set_level("WARNING", cache.log.name)
    monkeypatch.setattr(cache, "unsaved", set())
    monkeypatch.setenv("NUMBA_CACHE_DIR", f"{__file__}/cache")
    assert kernel(one)() == 1
    assert "can't be saved" in caplog.text


@pytest.mark.parametrize(
    ("table", "fields", "dt"),
    [
        ({"task": "forecast", "target": "gust", "horizon": "5s"}, {"wind": WIND[:99]}, 0.05),
        ({"task": "forecast"}, {"wind": WIND[:99].reshape(33, 3, 3)}, 0.05),
        ({"task": "forecast", "horizon": "1h"}, {"speed": np.ones(99)}, 600.0),
        ({"task": "beamform"}, dict.fromkeys("xd", np.ones((9, 1))), None),
        (
            {"task": "identify", "filter": "lms"},
            dict.fromkeys("xd", np.ones((9, 2), complex)),
            None,
        ),
    ],
)
def test_a_rehearsal_reaches_every_rule_that_a_sensor_can(table, fields, dt, monkeypatch):
    def note(loop):
        rules.add(loop)
        return address(loop)

    rules, address = set(), native._plain_address
    monkeypatch.setattr(native, "_plain_address", note)
    config = parse({"stages": {"a": table}})
    with plain_python():
        rehearse("a", config.stages["a"], config.limits)
        rehearsed = rules.copy()
        assert qstream.Pipeline(config.stages).run(fields, dt=dt)
    assert rules == rehearsed != set()


def test_a_hang_up_during_the_imports_is_a_reload_once_ready(tmp_path):
    def imports_numpy():
        return any("numpy" in each.path for each in daemon.process.memory_maps())

    daemon = LiveDaemon(tmp_path)
    daemon.launch()
    try:
        wait_until(imports_numpy)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in daemon.log or daemon.process.poll() is not None)
        assert daemon.stop() == 0
    finally:
        daemon.__exit__()


def test_a_task_that_cant_compile_is_refused_in_one_line_that_names_the_place():
    with pytest.raises(InputError, match=r"^stage odd can't run: .*spell.*line \d+\)$") as refusal:
        rehearse("odd", Misspelt(), Limits())
    assert "test_starting.py" in str(refusal.value) and len(str(refusal.value)) < 500


@compiled
def misspelt(x):
    return x.spell()


class Misspelt(Task):
    task: str = "misspelt"
    input_fields, output_fields = ("x",), ("y",)

    def start(self, layout):
        return (np.zeros(1),)

    @staticmethod
    @compiled
    def run(constants, state, segment):
        segment.outputs[0][0, 0] = misspelt(segment.inputs[0])
