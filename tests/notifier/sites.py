"""A real daemon between anemometers and a relay and a phone."""

import json
import re
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from testbed.live import LiveDaemon, free_port, wait_until
from testbed.readers import Anemometers, Relay, Webhook, WrongClock

SOURCE = """
[sources.masts]
type = "zeromq"
socket = "pull"
bind = "$source"
"""
STAGE = """
[stages.gusts]
task = "forecast"
target = "gust"
horizon = "10s"
alarms.high = {{ field = "gust", above = "30 knots", {alarm} }}
"""
READERS = """
[sinks.relay]
type = "command"
command = ["{relay}"]

[sinks.phone]
type = "notify"
urls_file = "{urls}"
"""


def readers(folder, relay, *urls):
    (folder / "urls").write_text("\n".join(urls))
    return READERS.format(relay=relay.path, urls=folder / "urls")


@contextmanager
def site(folder, wind, more="", *, alarm="hold = 0", after="", urls=(), stamped=False, **webhook):
    """`more` follows the table of the phone's sink."""
    with ExitStack() as stack:
        relay, clock = Relay(folder / "relay", after), WrongClock(folder / "clock")
        phone = stack.enter_context(Webhook(free_port(), **webhook))
        toml = SOURCE + STAGE.format(alarm=alarm) + readers(folder, relay, phone.url, *urls)
        daemon = LiveDaemon(folder, toml + more)
        daemon.environment = clock.environment
        stack.enter_context(daemon)
        stack.enter_context(Anemometers(daemon.source, wind, clock.time if stamped else None))
        yield SimpleNamespace(daemon=daemon, relay=relay, phone=phone, clock=clock, toml=toml)
        assert "Traceback" not in daemon.log


def seconds_until(condition, longest=30):
    began = time.monotonic()
    wait_until(condition, longest)
    return time.monotonic() - began


def last_told(texts, stream):
    """The state of the last line that names a stream."""
    found = re.findall(rf"is (\w+) at {re.escape(stream)}(?:[:,]|$)", "\n".join(texts), re.M)
    return found[-1] if found else None


def served(daemon):
    """The states by stream, or by a group's name, if `/api` and `/metrics` agree."""
    rows = json.loads(daemon.get("/api/alarms"))["alarms"]
    api = {row["stream"] or row["alarm"]: row["state"] for row in rows}
    words = {1: "raised", 0: "cleared", -1: "unknown"}
    series = (each for each in daemon.samples() if each.name == "qstream_alarm_state")
    metrics = {s.labels["stream"] or s.labels["alarm"]: words[s.value] for s in series}
    return api if api == metrics else None
