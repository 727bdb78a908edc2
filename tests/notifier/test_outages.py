"""What the relay and the phone are told when the daemon, its notifier or its clock fails."""

import os
import signal
import socket
import time

import pytest

from testbed.live import free_port, wait_until
from testbed.readers import CALM, STORM, Webhook
from tests.notifier.sites import last_told, seconds_until, served, site


def recoveries(phone):
    return [text for text in phone.texts if "working again" in text]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_daemon_that_ends_leaves_unknown_and_a_restart_costs_two_messages(tmp_path, how):
    wind = dict.fromkeys(map(str, range(12)), CALM)
    with site(tmp_path, wind) as at:
        relay, phone, daemon = at.relay, at.phone, at.daemon
        wait_until(lambda: {relay.status(name) for name in wind} == {"cleared"})
        notifier, ended = daemon.notifier(), time.time()
        assert not {"numpy", "numba", "pydantic_core"} & {
            part for each in notifier.memory_maps() for part in each.path.split("/")
        }
        notifier.terminate()  # As systemd does, to every process of a service.
        daemon.stop(how)
        if how == signal.SIGKILL:
            wait_until(lambda: not notifier.is_running() or notifier.status() == "zombie", 10)
        assert {relay.status(name) for name in wind} == {"unknown"}
        assert next(run.time for run in relay.runs if run.time > ended) - ended < 2
        (message,) = phone.texts
        assert message.startswith("qstream has stopped, so 12 alarms are unknown")

        daemon.start()
        wait_until(lambda: recoveries(phone))
        assert {relay.status(name) for name in wind} == {"cleared"}
        assert len(phone.texts) == 2 and "Its alarms: 12 cleared," in phone.texts[1]
        wind["3"] = STORM
        wait_until(lambda: last_told(phone.texts, "3") == "raised")
    said = "measured gust {} knots (alarm above 30 knots)"
    value = phone.texts[2].split()[7]
    assert 30 < float(value) < 50 and said.format(value) in phone.texts[2]
    assert f"alarm 'high' on 'gusts/3' is raised: {said.format(value)}" in daemon.log


def test_a_frozen_daemon_is_unknown_and_tells_no_old_calm_when_it_thaws(tmp_path):
    wind, alive = {"a": CALM, "b": CALM}, Webhook(free_port())
    (tmp_path / "alive").write_text(f"http://127.0.0.1:{alive.port}/ping")
    heartbeat = '[sinks.alive]\ntype = "heartbeat"\nurl_file = "alive"\nevery = 0.2'
    with alive, site(tmp_path, wind, heartbeat) as at:
        relay, phone, daemon = at.relay, at.phone, at.daemon
        wait_until(lambda: relay.status("a") == relay.status("b") == "cleared" and alive.gets)
        daemon.process.suspend()
        frozen, runs = time.monotonic(), len(relay.runs)
        time.sleep(2)  # These calm samples wait in the socket.
        wind["a"] = STORM
        wait_until(lambda: relay.status("a") == "unknown" and phone.texts, 13)
        assert phone.texts[0].startswith("qstream has stopped answering, so 2 alarms are unknown")
        assert alive.gets[-1] < frozen + 1

        daemon.process.resume()
        assert (served(daemon) or {}).get("a") != "cleared"
        wait_until(lambda: recoveries(phone) and alive.gets[-1] > frozen + 1)
        assert [run.status for run in relay.runs[runs:] if run.stream == "a"].count("cleared") == 0
        assert served(daemon) == {"a": "raised", "b": "cleared"}
    assert [text.partition(":")[0] for text in phone.texts[1:3]] == [
        "high is raised at a",
        "qstream is working again. Its alarms",
    ]
    assert "1 raised, 1 cleared" in phone.texts[2]


def test_a_notifier_that_dies_is_replaced_and_repeats_no_message(tmp_path):
    with site(tmp_path, wind := {"a": CALM}) as at:
        wait_until(lambda: at.relay.status() == "cleared")
        (first := at.daemon.notifier()).kill()
        wind["a"] = STORM
        wait_until(lambda: at.relay.status() == "raised" and at.phone.texts)
        assert at.daemon.notifier().pid != first.pid
        assert len(at.phone.texts) == 1
        wait_until(lambda: at.daemon.total("sink_connected") == 2)


def test_a_stopping_daemon_has_the_last_word_though_its_notifier_has_failed(tmp_path):
    with site(tmp_path, {"a": CALM}) as at:
        wait_until(lambda: at.relay.status() == "cleared")
        (notifier := at.daemon.notifier()).suspend()
        at.daemon.process.terminate()
        wait_until(lambda: "is unknown" in at.daemon.log or "stopping" in at.daemon.log)
        notifier.kill()  # As the daemon would itself, after 11 s.
        assert at.daemon.process.wait(30) == 0
        assert at.relay.status() == "unknown"
        assert at.phone.texts[-1].startswith("qstream has stopped")


def test_a_dead_daemons_notifier_gives_way_to_the_next_daemons(tmp_path):
    wind = dict.fromkeys(map(str, range(6)), STORM)
    slow = '[ "$QSTREAM_REASON" = stopped ] && sleep 1.5; true'
    with site(tmp_path, wind, after=slow) as at:
        wait_until(lambda: {at.relay.status(name) for name in wind} == {"raised"})
        old = at.daemon.notifier()
        at.daemon.stop(signal.SIGKILL)
        at.daemon.start()
        wait_until(lambda: not old.is_running() or old.status() == "zombie", 10)
        wait_until(lambda: {at.relay.status(name) for name in wind} == {"raised"})
        statuses = [run.status for run in at.relay.runs]
    last_word = statuses.index("unknown", statuses.index("raised") + 5)
    assert "unknown" not in statuses[statuses.index("raised", last_word) :]


def test_the_machines_clock_steps_back_and_a_calm_clears_as_usual(tmp_path):
    with site(tmp_path, wind := {"a": STORM}, stamped=True) as at:
        wait_until(lambda: at.relay.status() == "raised")
        at.clock.set(-3600)
        wind["a"] = CALM
        assert seconds_until(lambda: at.relay.status() == "cleared") < 20
        assert "set by -3600 s" in at.daemon.log


def test_a_start_with_the_clock_back_and_the_sensor_dead_is_never_cleared(tmp_path):
    with site(tmp_path, wind := {"a": CALM}, "[state]\ninterval = 0.2", alarm="stale = 2") as at:
        wait_until(lambda: at.relay.status() == "cleared")
        time.sleep(0.5)
        at.daemon.stop(signal.SIGKILL)
        wind["a"] = None
        wait_until(lambda: at.relay.status() == "unknown")
        runs = len(at.relay.runs)
        at.clock.set(-40 * 86400)
        at.daemon.start()
        wait_until(lambda: served(at.daemon) == {"a": "unknown"})
        wait_until(lambda: last_told(at.phone.texts, "a") == "unknown")
        assert {run.status for run in at.relay.runs[runs:]} == {"unknown"}
        assert "at a: silent" in "".join(at.phone.texts)


def test_a_known_sensor_keeps_its_place_when_new_names_fill_the_limit(tmp_path):
    with site(tmp_path, wind := {"known": CALM}, "[limits]\nstreams = 3\nidle = 0.1") as at:
        wait_until(lambda: at.relay.status() == "cleared")
        at.daemon.stop()
        wind |= {"known": None} | {f"new {n}": CALM for n in range(5)}
        at.daemon.start()
        wait_until(lambda: at.daemon.total("over_limit_samples_total"))
        wind["known"] = STORM
        wait_until(lambda: at.relay.status("known") == "raised")


def test_systemd_hears_of_readiness_and_is_fed_until_the_daemon_freezes(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0qstream-test-{os.getpid()}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@qstream-test-{os.getpid()}")
        monkeypatch.setenv("WATCHDOG_USEC", "400000")

        def heard(seconds):
            systemd.settimeout(seconds)
            try:
                return systemd.recv(100)
            except TimeoutError:
                return None

        monkeypatch.setattr("testbed.live.LiveDaemon.start", lambda self: self.launch() or self)
        with site(tmp_path, {}) as at:
            wait_until(lambda: heard(1) == b"READY=1", 240)
            assert at.daemon.get("/readyz") and heard(5) == b"WATCHDOG=1"
            at.daemon.process.suspend()
            wait_until(lambda: heard(1) is None, 5)
            at.daemon.process.terminate()
            at.daemon.process.resume()
            wait_until(lambda: heard(1) == b"STOPPING=1")
            assert at.daemon.process.wait(30) == 0
