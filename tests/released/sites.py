"""The daemons whose folders release 0.2.0 wrote, and how they are fed and read, then and now.

Only what the manual promises is used. Never change a site: its folder would not follow.
"""

import json
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np

import qstream
from testbed.live import PULL_AND_PUSH, LiveDaemon
from tests.released import cases
from tests.released.cases import NODES, RING, SAVED, Case

ARCHIVE = "release_0_2"
YEARS = "36500d"
"""For what must not run out between the archive's making and a test."""
FOLLOWED_ROWS, FOLLOWED_END = 300, 320
FLAPPING = "gust/flapping/alarms/raised"


def as_toml(tables, prefix=""):
    return "".join(
        as_toml(value, f"{prefix}{key}.")
        if isinstance(value, dict)
        else f"{prefix}{key} = {json.dumps(value)}\n"
        for key, value in tables.items()
    )


def alarms(field, passed, never):
    """Each is named for its state in the folder."""
    return {
        "raised": {"field": field, "above": passed, "stale": YEARS},
        "cleared": {"field": field, "above": never, "stale": YEARS},
        "unknown": {"field": field, "above": never, "stale": 2},
    }


def logger():
    u, v, _ = cases.storm(2400).T
    speed, direction = np.hypot(u, v), np.degrees(np.arctan2(-u, -v)) % 360
    fields = {"speed": speed, "gust": 1.4 * speed, "direction": direction}
    return {name: cases.rounded(values) for name, values in fields.items()}


def flapping():
    """Two storms, and calm again."""
    return cases.storm(500, 900) + cases.storm(1600, 2000) - cases.wind()


def stage(streams, dt=0.25, following=48, before=(), short=0, **table):
    chosen = {} if "ring" in table else {"streams": list(streams)}
    return Case(table | chosen, streams, dt, following, short=short, before=tuple(before))


def alone(name, fields, **keys):
    return stage({name: fields}, **keys)


def ring(prefix, **keys):
    nodes = {f"{prefix}/{name}": NODES[name] for name in RING}
    return stage(nodes, task="identify", ring=list(nodes), wait=YEARS, **keys)


class Site(NamedTuple):
    stages: dict
    """The `Case` of each."""
    more: str = ""
    """Further tables."""

    def daemon(self, folder, tables, code=None):
        stages = {name: case.stage for name, case in self.stages.items()}
        toml = as_toml({"stages": stages} | tables) + PULL_AND_PUSH + self.more
        return LiveDaemon(folder, toml, code)

    def frames_before(self):
        return [frame for case in self.stages.values() for frame, _ in case.frames_before()]

    def frames_after(self):
        return [frame for case in self.stages.values() for frame in case.frames_after()]


STORM, WINDY = {"wind": cases.storm(2400)}, alarms("speed", 15, 90)
GUST = {"task": "forecast", "target": "gust", "horizon": "4s", "levels": [15]}
LOGGER = {"task": "forecast", "dt": 600.0}
LAST = range(SAVED - 200, SAVED, cases.FRAME)
FOLLOWED = """
[sources.logger]
type = "file"
path = "mast.csv"
payload = "delimited"
stream = "followed"

[stages.table]
task = "forecast"
streams = "followed"
rate = 4
"""
SITES = {
    "forecast": Site(
        {
            "wind": alone("sonic", STORM, task="forecast", horizon=[2, 8], alarms=WINDY),
            "gust": stage(
                {"mast": STORM, "flapping": {"wind": flapping()}},
                alarms={"raised": alarms("upper", 15, 90)["raised"]},
                **GUST,
            ),
            "logger-wind": alone("cup", logger(), horizon="1h", **LOGGER),
            "logger-gust": alone("tower", logger(), **GUST | LOGGER | {"horizon": "30min"}),
        },
        FOLLOWED,
    ),
    "frequency": Site(
        {
            "mains": alone(
                "feeder",
                {"voltage": cases.voltage()},
                dt=0.001,
                following=300,
                task="frequency",
                alarms=alarms("frequency_hz", 50.1, 55),
            )
        }
    ),
    "beamform": Site(
        {
            "beam": alone(
                "line", cases.line_array(), task="beamform", alarms=alarms("output", 1e-6, 1e3)
            ),
            "look": alone("steered", cases.line_array(), task="beamform", look=10, spacing=0.5),
            "dipoles": alone("dipoles", cases.dipoles(), task="beamform"),
        }
    ),
    "direction": Site(
        {
            "finder": alone(
                "line",
                {"x": cases.line_array()["x"]},
                following=300,
                task="direction",
                spacing=0.5,
                every=70,
                alarms=alarms("sources", 1, 3),
            )
        }
    ),
    "identify": Site(
        {
            "network": ring("node", short=20, alarms=alarms("output", 1e-6, 1e3)),
            **{
                rule: alone(rule, cases.system(0, real=True), task="identify", filter=rule)
                for rule in ("nlms", "rls")
            },
        }
    ),
}
CLUSTER = Site(
    {
        "gust": stage(
            {"mast/1": STORM, "mast/4": STORM},  # One for each partition.
            before=range(2000, SAVED, cases.FRAME),
            alarms=alarms("upper", 15, 90),
            **GUST,
        ),
        "network": ring("node", before=LAST),
    }
)


def notifying(folder, *hooks, summary):
    """The tables for a site's sink to these webhooks."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "urls").write_text("\n".join(hook.url for hook in hooks))
    return {"sinks": {"phones": {"type": "notify", "urls_file": "urls", "summary": summary}}}


def clustered(server):
    return {"cluster": {"servers": server.url, "partitions": 2, "retention": YEARS}}


def write_followed(folder, start, stop):
    rows = [",".join(map(str, row)) for row in cases.wind()[start:stop]]
    with (folder / "mast.csv").open("a") as file:
        file.write("".join(f"{line}\n" for line in ["u,v,w"] * (not start) + rows))


def exchange(daemon, frames, counts=None, quiet=30.0):
    """Send frames, and give the results as arrays named STREAM:FIELD.

    It reads until each stream has its count of rows, or else until none has come for `quiet`.
    """
    parts, rows = defaultdict(list), defaultdict(int)
    with qstream.Subscriber(daemon.sink) as results, qstream.Publisher(daemon.source) as sensors:
        sensors.run = "unbroken"  # The sensors ran on while the daemon was down.
        for frame in frames:
            sensors.send_frame(qstream.Frame(**frame))
        while not counts or any(rows[name] < count for name, count in counts.items()):
            try:
                frame = _next_rows(results, quiet)
            except TimeoutError:
                break
            rows[frame.stream] += len(frame)
            for field, values in (
                frame.fields | {"seq": frame.seq + np.arange(len(frame))}
            ).items():
                parts[f"{frame.stream}:{field}"].append(values)
    return {name: np.concatenate(values) for name, values in parts.items()}


def _next_rows(results, seconds):
    deadline = time.monotonic() + seconds
    while (frame := results.receive(timeout=max(deadline - time.monotonic(), 0))).is_event:
        pass
    return frame


def states(daemon):
    return {
        "{stage}/{stream}/alarms/{alarm}".format(**alarm): alarm["state"]
        for alarm in json.loads(daemon.get("/api/alarms"))["alarms"]
    }


def received(daemon):
    """The samples that each stage has counted from each stream."""
    return {
        "{stage}/{stream}".format(**sample.labels): sample.value
        for sample in daemon.samples()
        if sample.name == "qstream_received_samples_total" and "stream" in sample.labels
    }
