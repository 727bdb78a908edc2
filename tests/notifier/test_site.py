"""The manual's site, run as it is written."""

import json
import signal
import threading
from contextlib import ExitStack

import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client

from testbed.live import LiveDaemon, free_port, wait_until
from testbed.readers import CALM, STORM, Webhook
from tests.notifier.sites import served
from tests.test_manual import ROOT, blocks

PAGE = ROOT / "docs/site.md"


def blow(port, wind, stop):
    """A hundred times faster than life."""
    client, random = Client(CallbackAPIVersion.VERSION2), np.random.default_rng(0)
    client.connect("127.0.0.1", port)
    while not stop.wait(0.01):
        for topic, mean in wind.copy().items():
            client.publish(topic, json.dumps({"speed": mean + 0.3 * random.normal()}))
    client.disconnect()


def test_three_cranes_with_their_crews_a_spare_a_beacon_and_a_heartbeat(tmp_path, mosquitto):
    def lamps():
        paths = (tmp_path / f"{colour}.lamp" for colour in ("amber", "red"))
        return [path.read_text().strip() if path.exists() else None for path in paths]

    def titles(crew):
        return {post["title"] for _, post in crew.posts}

    (toml,), (script,) = blocks(PAGE, "toml"), blocks(PAGE, "sh")
    (tmp_path / "lamp").write_text(script)
    (tmp_path / "lamp").chmod(0o755)
    wind, stop = dict.fromkeys(["crane1/main", "crane1/spare", "crane2"], CALM), threading.Event()
    with ExitStack() as stack:
        *crews, alive = (stack.enter_context(Webhook(free_port())) for _ in range(4))
        daemon = LiveDaemon(tmp_path, toml.replace("1883", str(mosquitto.start().port)))
        daemon.environment = {f"CREW_{n}": crew.url for n, crew in enumerate(crews, 1)}
        daemon.environment["QSTREAM_HEARTBEAT"] = f"http://127.0.0.1:{alive.port}/ping"
        stack.enter_context(daemon)
        (sensors := threading.Thread(target=blow, args=(mosquitto.port, wind, stop))).start()
        stack.callback(sensors.join)
        stack.callback(stop.set)

        wait_until(lambda: (served(daemon) or {}).get("crane1_amber") == "cleared" and alive.gets)
        assert lamps() == ["on", "on"]  # The third crane has not been heard.
        wind["crane3"] = CALM
        wait_until(lambda: lamps() == ["off", "off"])
        assert not any(crew.posts for crew in crews)

        del wind["crane1/main"]
        wind["crane2"] = STORM
        wait_until(lambda: lamps() == ["on", "on"] and len(crews[1].posts) == 2)
        assert titles(crews[1]) == {"amber is raised at crane2", "red is raised at crane2"}
        assert "red is raised at crane2: measured gust 4" in "".join(crews[1].texts)
        wind["crane2"] = CALM
        wait_until(lambda: daemon.log.count("'gusts/crane1/main' is unknown: silent") == 2)
        wait_until(lambda: lamps() == ["off", "off"])
        assert not (crews[0].posts or crews[2].posts)

        wind["crane1/spare"] = STORM
        wait_until(lambda: lamps() == ["on", "on"] and "crane1_red is raised" in titles(crews[0]))
        assert "red is raised at crane1/spare, measured gust" in "".join(crews[0].texts)
        wind["crane1/spare"] = CALM
        wait_until(lambda: lamps() == ["off", "off"])
        daemon.stop(signal.SIGKILL)
        wait_until(lambda: lamps() == ["on", "on"], 2)
        wait_until(lambda: all("has stopped, so 2 alarms" in "".join(c.texts) for c in crews))
