"""The relay, the phone and Home Assistant as workers and NATS come and go."""

import json
import signal
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from testbed import fleet
from testbed.live import LiveDaemon, free_port, wait_until
from testbed.readers import CALM, STORM, Anemometers, Relay, Webhook
from tests.notifier.sites import SOURCE, STAGE, last_told, readers, seconds_until, served

STREAMS = ("mast/1", "mast/4")
"""One for each partition."""
CLUSTER = '[cluster]\nservers = "{url}"\npartitions = 2\n'
HOME = """
[sinks.home]
type = "mqtt"
port = {port}
discovery = true
every = 1
client_id = "{name}"
"""


@pytest.fixture
def cluster(program, tmp_path):
    """Workers share a relay and a phone, and the first has the source."""
    program("nats-server")
    with ExitStack() as stack:
        server, relay = stack.enter_context(fleet.Server(tmp_path / "nats")), Relay(tmp_path / "r")
        phone, wind = stack.enter_context(Webhook(free_port())), dict.fromkeys(STREAMS, CALM)
        toml = CLUSTER.format(url=server.url) + STAGE.format(alarm="stale = 6")
        toml += readers(tmp_path, relay, phone.url)

        def start(name, more=""):
            worker = stack.enter_context(LiveDaemon(tmp_path / name, toml + SOURCE + more))
            if name == "a":
                stack.enter_context(Anemometers(worker.source, wind))
            return worker

        def all_say(status):
            told = [last_told(phone.texts, name) or "cleared" for name in STREAMS]
            return {*told, *map(relay.status, STREAMS)} == {status}

        yield SimpleNamespace(**locals())


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=lambda how: how.name)
def test_a_worker_that_once_said_raised_says_it_again_after_a_takeover(cluster, how):
    wind, first = cluster.wind, cluster.start("a")
    wind |= dict.fromkeys(wind, STORM)
    wait_until(lambda: cluster.all_say("raised"))
    second = cluster.start("b")
    wait_until(lambda: len(served(first) or ()) == len(served(second) or ()) == 1)
    wind |= dict.fromkeys(wind, CALM)
    wait_until(lambda: cluster.all_say("cleared"))

    (moved,), runs = served(second), len(cluster.relay.runs)
    second.process.send_signal(how)
    wind |= dict.fromkeys(wind, STORM)
    wait_until(lambda: cluster.all_say("raised") and "working again" in cluster.phone.texts[-1])
    if how == signal.SIGSTOP:
        second.process.resume()
        wait_until(lambda: "lost partition" in second.log and fleet.is_balanced([first, second], 2))
        time.sleep(1)
    said = [run.status for run in cluster.relay.runs[runs:] if run.stream == moved]
    assert said[0] == "unknown" and "cleared" not in said
    wait_until(lambda: cluster.all_say("raised"))


def test_the_end_of_a_storm_is_named_though_the_worker_that_told_of_it_has_died(cluster):
    wind, first, second = cluster.wind, cluster.start("a"), cluster.start("b")
    wait_until(lambda: len(served(first) or ()) == len(served(second) or ()) == 1)
    wind |= dict.fromkeys(wind, STORM)
    wait_until(lambda: cluster.all_say("raised"))
    second.stop(signal.SIGKILL)
    wind |= dict.fromkeys(wind, CALM)
    wait_until(lambda: cluster.all_say("cleared"), 20)


def test_when_nats_dies_every_reader_is_unknown_after_stale(cluster):
    worker = cluster.start("a")
    wait_until(lambda: served(worker) == dict.fromkeys(STREAMS, "cleared"))
    cluster.server.kill()
    cluster.wind |= dict.fromkeys(STREAMS, STORM)
    assert seconds_until(lambda: served(worker) == dict.fromkeys(STREAMS, "unknown")) < 6 + 4
    wait_until(lambda: cluster.all_say("unknown"), 5)
    cluster.server.start()
    wait_until(lambda: cluster.all_say("raised"))


def test_a_handover_is_silent_but_for_discovery_and_the_last_worker_says_unknown(
    cluster, mosquitto
):
    def availability():
        entities = map(json.loads, mosquitto.retained("homeassistant/#").values())
        return {entity["availability_topic"] for entity in entities}

    mosquitto.start()
    first = cluster.start("a", HOME.format(port=mosquitto.port, name="a"))
    wait_until(lambda: cluster.all_say("cleared"))
    second = cluster.start("b", HOME.format(port=mosquitto.port, name="b"))
    wait_until(lambda: len(availability()) == 2)
    runs = len(cluster.relay.runs)
    assert second.stop() == 0
    wait_until(lambda: availability() == {"qstream/a/status"})
    assert not cluster.phone.texts and {run.status for run in cluster.relay.runs[runs:]} <= {
        "cleared"
    }

    assert first.stop() == 0
    assert set(map(cluster.relay.status, STREAMS)) == {"unknown"}
    first.start()
    wait_until(lambda: "Its alarms: 2 cleared" in cluster.phone.texts[-1])
    assert len(cluster.phone.texts) == 2
