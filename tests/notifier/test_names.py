"""Alarms that must exist before any sample, and states that must not reach a broker."""

import json
import os
import time

from testbed.live import LiveDaemon, wait_until
from testbed.readers import CALM, STORM
from tests.notifier.sites import STAGE, served, site

GUSTS = STAGE.format(alarm="hold = 0")


def test_a_topic_named_in_full_that_never_sends_is_unknown(tmp_path, mosquitto):
    source = f'[sources.in]\ntype = "mqtt"\nport = {mosquitto.start().port}\n'
    source += 'topics = ["a", "b", "$share/site/c", "more/#"]\nfields.wind = { speed = "s" }\n'
    with LiveDaemon(tmp_path, source + GUSTS + "rate = 1") as daemon:
        wait_until(lambda: daemon.total("source_connected"))
        for topic in "ab":
            mosquitto.publish(topic, *(json.dumps({"s": CALM + n / 50}) for n in range(30)))
        wait_until(lambda: served(daemon) == {"a": "cleared", "b": "cleared", "c": "unknown"})
        assert '"reason":"no samples yet"' in daemon.get("/api/alarms")


def test_the_storms_of_an_old_file_do_not_reach_home_assistant(tmp_path, mosquitto):
    began, path = time.time() - 20 * 3600, tmp_path / "mast.csv"
    speeds = [(STORM if n // 50 % 2 else CALM) + n % 7 / 10 for n in range(450)]
    path.write_text(
        "time,speed\n" + "".join(f"{began + n:.0f},{s}\n" for n, s in enumerate(speeds))
    )
    os.utime(path, (began + 450, began + 450))
    mosquitto.start().collect("+/+/alarms/+")
    toml = f'[sources.mast]\ntype = "file"\npath = "{path}"\npayload = "delimited"\n{GUSTS}'
    toml += f'[sinks.home]\ntype = "mqtt"\nport = {mosquitto.port}\ndiscovery = true\n'
    with LiveDaemon(tmp_path, toml) as daemon:
        wait_until(lambda: daemon.total("received_samples_total") == len(speeds))
        # A slow daemon lets a storm expire between two turns, and raises it again.
        wait_until(lambda: daemon.log.count("is raised") >= 4)
        wait_until(lambda: "is unknown: silent" in daemon.log.rpartition("is cleared")[2])
        wait_until(lambda: '"silent"' in "".join(mosquitto.retained("+/+/alarms/+").values()))
        assert {json.loads(line)["status"] for line in mosquitto.drain("+/+/alarms/+")} == {
            "unknown"
        }


def test_a_stream_with_the_name_of_anothers_alarm_is_refused_by_name(tmp_path):
    with site(tmp_path, {"a": STORM, "a/alarms/high": CALM}) as at:
        wait_until(lambda: "the stream 'a/alarms/high' is refused" in at.daemon.log)
        wait_until(lambda: served(at.daemon) == {"a": "raised"})
        assert at.daemon.total("unmatched_samples_total")
