"""A gust alarm as its reader sees it: a real daemon, between a sensor and a reader on Mosquitto."""

import json
import signal
import time
from collections import Counter, defaultdict
from datetime import datetime

import numpy as np
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from testbed.broker import Broker
from testbed.live import LiveDaemon, wait_until

CALM, STORM = 4.0, 20.0
START = time.time() // 1 - 7200
HIGH = 'field = "upper", above = 15, clear = 12, stale = "1h"'
STAGES = {
    "plain": HIGH,
    "edited": HIGH,
    "held": f'{HIGH}, hold = "1s"',
    "watched": 'field = "upper", above = 15, stale = 3',
    "speed": 'field = "speed", above = 15',
}
PORTS = """
[sources.masts]
type = "mqtt"
port = {port}
topics = "mast/#"
fields.wind = {{ speed = "s", unit = "mph" }}
time = "t"
seq = "n"

[sinks.readers]
type = "mqtt"
port = {port}
format = "json"
status_topic = "status"

[limits]
idle = 1
"""


class Site:
    def __init__(self, folder, broker):
        self.stages, self._port = dict(STAGES), broker.port
        self.daemon = LiveDaemon(folder, self._configuration())
        self.heard, self._sent = defaultdict(list), Counter()
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda _c, _u, each: self.heard[each.topic].append(each.payload)
        self.client.connect("127.0.0.1", broker.port)
        self.client.subscribe("#", 1)

    def _configuration(self):
        """No stage states a rate, so it comes from the times."""
        return PORTS.format(port=self._port) + "".join(
            f'[stages.{name}]\ntask = "forecast"\ntarget = "gust"\nhorizon = "10s"\n'
            f'streams = "mast/{name}/*"\n' + (f"alarms.high = {{ {alarm} }}\n" if alarm else "")
            for name, alarm in self.stages.items()
        )

    def start(self):
        self.daemon.start()
        wait_until(lambda: self.daemon.total("source_connected"))

    def edit(self, stage, alarm):
        self.stages[stage], reloads = alarm, self.daemon.log.count("reloaded")
        self.daemon.write(self._configuration())
        self.daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.daemon.log.count("reloaded") > reloads)

    def blow(self, sensor, speed, seconds=300, clock=lambda t: t):
        """Send samples of 1 Hz at once, and give the alarm's state once they have results."""
        first, topic = self._sent[sensor], f"{sensor.partition('/')[0]}/mast/{sensor}"
        self._sent[sensor] += seconds
        speeds = speed + 0.05 * np.random.default_rng(first).normal(size=seconds)
        for n, each in enumerate(speeds / 0.44704, first):
            reading = {"s": each, "n": n, "t": clock(START + n)}
            self.client.publish(f"mast/{sensor}", json.dumps(reading), 1)
        wait_until(lambda: self.heard[topic] and json.loads(self.heard[topic][-1])["seq"] == n, 20)

    def states(self, sensor):
        topic = f"{sensor.partition('/')[0]}/mast/{sensor}/alarms/high"
        return list(map(json.loads, self.heard[topic]))

    def events(self, sensor):
        return [(each["seq"], each["status"]) for each in self.states(sensor) if not each["repeat"]]

    def hears(self, sensor, status):
        wait_until(lambda: [each["status"] for each in self.states(sensor)[-1:]] == [status], 30)
        return self.states(sensor)[-1]


@pytest.fixture(scope="module")
def site(program, tmp_path_factory):
    program("mosquitto")
    with Broker(folder := tmp_path_factory.mktemp("site")) as broker:
        site = Site(folder, broker)
        site.client.loop_start()
        try:
            site.start()
            yield site
        finally:
            site.daemon.__exit__()
            site.client.disconnect()
            site.client.loop_stop()
    assert "Traceback" not in site.daemon.log


def test_states_stay_true_and_numbers_unique_through_a_stop_and_a_crash(site):
    site.blow("plain/a", STORM)
    site.hears("plain/a", "raised")
    assert site.daemon.stop() == 0
    site.start()
    site.blow("plain/a", CALM, 900)
    site.hears("plain/a", "cleared")
    site.blow("watched/a", CALM)
    said = site.hears("watched/a", "cleared")

    site.daemon.stop(signal.SIGKILL)
    wait_until(lambda: site.heard["status"][-1] == b"offline")
    assert datetime.fromisoformat(said["expires"]).timestamp() < time.time() + 3
    time.sleep(1)  # Longer than `limits.idle`.
    site.start()
    wait_until(lambda: site.states("watched/a")[-1]["reason"] == "silent")
    assert "restarted" in [each["reason"] for each in site.states("watched/a")]
    assert site.daemon.total("alarm_state", stream="mast/watched/a") == -1
    site.blow("plain/a", STORM, 5)
    site.hears("plain/a", "raised")
    numbers, statuses = zip(*site.events("plain/a"), strict=True)
    assert numbers == tuple(range(len(numbers)))
    assert [each for each in statuses if each != "unknown"] == ["raised", "cleared", "raised"]


def test_a_dead_sensor_is_unknown_despite_stamps_from_next_year_and_a_reload(site):
    site.blow("watched/b", CALM)
    site.blow("watched/b", CALM, 5, lambda t: t + 365 * 86400)
    site.blow("watched/b", CALM)
    site.hears("watched/b", "cleared")
    site.edit("watched", 'field = "upper", above = 16, stale = 3')
    assert site.hears("watched/b", "unknown")["reason"] == "silent"


def test_an_edit_keeps_an_alarm_raised_between_its_levels(site):
    site.blow("edited/a", STORM)
    site.blow("edited/a", 13, 900)
    site.edit("edited", f'{HIGH}, clear_hold = "5s"')
    site.blow("edited/a", 13, 30)
    site.blow("edited/other", STORM, 3)  # Events keep their order, so none can still be under way.
    site.hears("edited/other", "raised")
    assert site.events("edited/a") == [(0, "raised")]


def test_an_alarm_that_is_removed_and_put_back_goes_on_with_its_numbers(site):
    site.blow("edited/b", STORM, 10)
    site.edit("edited", None)
    assert site.hears("edited/b", "unknown")["reason"] == "removed"
    site.edit("edited", HIGH)
    site.blow("edited/b", STORM, 10)
    site.hears("edited/b", "raised")
    assert site.events("edited/b") == [(0, "raised"), (1, "unknown"), (2, "raised")]


def test_a_hold_ends_though_the_devices_clock_has_stopped(site):
    site.blow("held/a", CALM)
    site.hears("held/a", "cleared")
    for _ in range(4):
        site.blow("held/a", STORM, 1, lambda _: START + 299)
        time.sleep(0.7)
    site.hears("held/a", "raised")


def test_a_speed_alone_raises_from_its_first_sample(site):
    site.client.publish("mast/speed/a", json.dumps({"s": 21 / 0.44704, "t": time.time()}), 1)
    assert site.hears("speed/a", "raised")["value"] == pytest.approx(21)
