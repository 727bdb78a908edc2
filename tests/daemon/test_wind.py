"""Wind forecasts in a live daemon, against `replay` of the same samples."""

import json

import numpy as np
import pandas as pd

from qstream import Frame, Publisher, Subscriber
from testbed.live import PULL_AND_PUSH, LiveDaemon, wait_until
from tests.cli.calls import replay
from tests.cli.test_replay_wind import write_logger
from tests.tasks.forecast.weather import DT, START, records

PAST, ROWS = 1500, 1700
STAGE = """
[stages.ahead]
task = "forecast"
streams = "mast"
inputs = ["upwind"]
horizon = ["10min", "1h", "6h"]
levels = [8, "30 knots"]
wait = 30
history = [{ files = "mast.csv", stream = "mast" }, { files = "upwind.csv", stream = "upwind" }]
alarms.likely = { field = "probability", component = 2, above = 0.5 }
"""


def test_history_inputs_levels_and_horizons_live_are_as_in_a_replay(tmp_path):
    sites = dict(zip(("mast", "upwind"), (each.fields for each in records(ROWS)), strict=True))
    tables = {n: pd.read_csv(write_logger(tmp_path / "all.csv", **f)) for n, f in sites.items()}
    pd.concat(tables, names=["site"]).reset_index(0).to_csv(tmp_path / "all.csv", index=False)
    for name, table in tables.items():
        table[:PAST].to_csv(tmp_path / f"{name}.csv", index=False)

    daemon, rows, events = LiveDaemon(tmp_path, PULL_AND_PUSH + STAGE), [], []
    with daemon, Subscriber(daemon.sink) as subscriber, Publisher(daemon.source) as publisher:
        for n in range(PAST, ROWS):
            for name in sorted(sites, reverse=n % 3 == 0):
                fields = {role: values[n : n + 1] for role, values in sites[name].items()}
                publisher.send_frame(Frame(name, fields, t=START + DT * n, dt=DT, run="0/played"))
        while sum(map(len, rows)) < ROWS - PAST:
            frame = subscriber.receive(timeout=60)
            (rows if frame.stream == "ahead/mast" else events).append(frame)
        assert daemon.total("events_total", event="missing_input") == 0

    out = "--out", tmp_path / "out.csv"
    replay(tmp_path / "all.csv", "--by", "site", "--config", daemon.path, *out)
    expected = pd.read_csv(tmp_path / "out.csv")[PAST:]
    for name in ("forecast", "speed", "speed_upper", "probability"):
        live = np.concatenate([frame.fields[name] for frame in rows]).reshape(len(expected), -1)
        np.testing.assert_allclose(live, expected.filter(regex=rf"^{name}(_\d)+$"), 1e-6, 1e-9)
    assert min(frame.times()[0] for frame in events) >= START + DT * PAST


ON_MQTT = """
[sources.cup]
type = "mqtt"
port = $port
topics = ["cup"]
time = "time"
fields = { wind = { speed = "s", unit = "mph" } }

[stages.gusts]
task = "forecast"
target = "gust"
horizon = "10s"
alarms.bound = { above = 15, clear = 12 }
alarms.mean = { field = "speed", above = 15 }

[sinks.out]
type = "zeromq"
socket = "push"
bind = "$sink"
"""


def test_a_cup_alone_on_mqtt_with_no_stated_rate_raises_a_gust_alarm(tmp_path, mosquitto):
    daemon = LiveDaemon(tmp_path, ON_MQTT.replace("$port", str(mosquitto.start().port)))
    speeds = [9 + n % 3 / 2 for n in range(60)] + [47.0, 47.5] * 3
    with daemon, Subscriber(daemon.sink) as subscriber:
        wait_until(lambda: daemon.total("source_connected"))
        lines = (json.dumps({"time": START + n, "s": s}) for n, s in enumerate(speeds))
        mosquitto.publish("cup", *lines)
        raised = {}
        while len(raised) < 2:
            event = subscriber.receive("*/alarms/*", timeout=30)
            for t in event.times()[event.fields["state"] == 1]:
                raised.setdefault(event.stream.rpartition("/")[2], t - START)
    assert raised == {"bound": 60, "mean": 60}
