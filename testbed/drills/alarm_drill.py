"""Storms and dead sensors amid faults of a daemon, a cluster and their servers. No reader may say
`cleared` for longer than docs/guarantees.md allows, and each round must end on the truth.

python -m testbed.drills.alarm_drill [--rounds 200] [--parts 5] [--seed 0]
"""

import argparse
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from testbed import fleet
from testbed.broker import Broker
from testbed.drills import alarm_listeners as listeners
from testbed.drills.alarm_judge import GROUP, Cause, Fault, Record, Sensor, Verdict, Weather
from testbed.live import LiveDaemon, free_port, wait_until
from testbed.readers import CALM, STORM, GustFeed, Relay, Webhook, WrongClock

DAEMON_FAULTS = (
    *("none", "kill -9", "restart", "short freeze", "long freeze"),
    *("clock step", "reload", "broker restart", "full queue"),
)
CLUSTER_FAULTS = ("worker killed", "worker stopped", "worker frozen", "dead NATS")
BRIEF, USUAL = Sensor(hold=0, stale=4), Sensor(hold=1, stale=30)
"""A short `stale` keeps the rounds short, but would hide a reader that waits for it."""
SENSORS = {"brief/1": BRIEF, "brief/2": BRIEF, "brief/4": BRIEF, "usual/1": USUAL}
_WIND = {Weather.CALM: CALM, Weather.STORM: STORM, Weather.DEAD: None}
_PARTITIONS = 4
_SETTLE_SECONDS = 45.0
_STAGE = """
[stages.{name}]
task = "forecast"
streams = "{name}/*"
target = "gust"
horizon = "2s"
alarms.high = {{ field = "gust", above = {level}, hold = {sensor.hold}, stale = {sensor.stale} }}
"""
_ENDS = """
[sources.masts]
type = "zeromq"
connect = "{feed}"

[sinks.programs]
type = "zeromq"
bind = "$sink"
streams = "*/alarms/*"

[sinks.broker]
type = "mqtt"
port = {port}
client_id = "{name}"
format = "json"
every = {every}

[sinks.relay]
type = "command"
command = ["{folder}/relay"]

[sinks.phone]
type = "notify"
urls_file = "{folder}/urls"
summary = 3

[limits]
queue_bytes = 16384
"""


class Drill:
    """One daemon or two workers, with their sensors and readers."""

    def __init__(self, folder: Path, seed: int, *, is_cluster: bool) -> None:
        self._folder, self._random = folder, random.Random(seed)
        self._nats = fleet.Server(folder / "nats") if is_cluster else None
        self._broker, self._clock = Broker(folder), WrongClock(folder / "clock")
        self._feed = GustFeed(f"tcp://127.0.0.1:{free_port()}", {}, time.time)
        self._record = Record(SENSORS, has_group=not is_cluster)
        self._daemons: dict[str, LiveDaemon] = {}
        self._readers: list[listeners.Reader] = []
        self._counts = Counter[str]()

    def _configuration(self, name: str) -> str:
        """Each has other levels, and may reopen the MQTT sink."""
        level, every = self._random.choice([14, 15, 16]), self._random.choice([0, 0.01])
        toml = _ENDS.format(
            feed=self._feed.address,
            port=self._broker.port,
            name=name,
            every=every,
            folder=self._folder,
        )
        for stage, sensor in ("brief", BRIEF), ("usual", USUAL):
            toml += _STAGE.format(name=stage, level=level, sensor=sensor)
        if self._record.has_group:
            members = [f"{each.partition('/')[0]}/{each}/alarms/high" for each in SENSORS]
            toml += f"[groups.{GROUP}]\nalarms = {members}\n"
        if self._nats:
            toml += f'[cluster]\nservers = "{self._nats.url}"\npartitions = {_PARTITIONS}\n'
        return toml

    def _open(self, stack: ExitStack) -> None:
        for server in filter(None, (self._broker, self._nats)):
            stack.enter_context(server)
        relay, hook = Relay(self._folder / "relay"), stack.enter_context(Webhook(free_port()))
        (self._folder / "urls").write_text(hook.url)
        for name in "ab" if self._nats else "a":
            daemon = LiveDaemon(self._folder / name, self._configuration(name))
            daemon.environment = self._clock.environment
            self._daemons[name] = stack.enter_context(daemon)
        daemons = list(self._daemons.values())
        self._readers = [
            listeners.Mqtt(self._broker.port, self._clock),
            listeners.ZeroMq(daemons, self._clock),
            listeners.Phone(hook, self._record.truth()),
            listeners.Command(relay),
            listeners.Api(daemons),
            listeners.Metrics(daemons),
        ]
        for reader in self._readers:
            stack.enter_context(reader.listening())
        self._feed.wind |= dict.fromkeys(SENSORS, CALM)
        stack.enter_context(self._feed)

    def run(self, faults: Sequence[str]) -> Verdict:
        with ExitStack() as stack:
            self._open(stack)
            wrong = self._settle("the start")
            for fault in faults:
                self._change_weather()
                self._inflict(fault)
                self._counts[fault] += 1
                wrong += self._settle(fault)
            verdict = self._record.judge(self._readers)
        if any("Traceback" in daemon.log for daemon in self._daemons.values()):
            wrong.append("a log has a traceback")
        verdict.wrong = [f"{self._folder.name}: {each}" for each in (*verdict.wrong, *wrong)]
        return verdict + Verdict(self._counts)

    def _change_weather(self, longest_pause: float = 1.0) -> None:
        for name in self._random.sample(list(SENSORS), 2):
            kinds = [Weather.CALM, Weather.CALM, Weather.STORM, Weather.STORM]
            weather = self._random.choice(kinds + [Weather.DEAD] * (SENSORS[name] == BRIEF))
            self._feed.wind[name] = _WIND[weather]
            self._record.note_weather(name, weather)
        time.sleep(self._random.uniform(0, longest_pause))

    def _inflict(self, fault: str) -> None:
        name, daemon = self._random.choice(list(self._daemons.items()))
        uniform, process = self._random.uniform, daemon.process
        match fault:
            case "kill -9" | "worker killed":
                stop = partial(daemon.stop, signal.SIGKILL)
                self._interrupt(Cause.CRASH, stop, uniform(0, 6), daemon.start)
            case "restart" | "worker stopped":
                self._interrupt(Cause.SIGTERM, daemon.stop, uniform(0, 4), daemon.start)
            case "short freeze" | "worker frozen":
                self._interrupt(Cause.FREEZE, process.suspend, uniform(1, 9), process.resume)
            case "long freeze":
                self._interrupt(Cause.FREEZE, process.suspend, uniform(12, 20), process.resume)
            case "dead NATS":
                assert self._nats
                self._interrupt(Cause.NATS, self._nats.kill, uniform(1, 10), self._nats.start)
            case "broker restart":
                self._interrupt(Cause.BROKER, self._broker.kill, uniform(0, 6), self._broker.start)
            case "full queue":
                self._interrupt(Cause.BROKER, partial(self._fill, daemon), 1, self._broker.start)
            case "clock step":
                self._clock.set(self._random.choice([-40 * 86400, -3600, -20, 20, 3600]))
                self._change_weather()
            case "reload":
                daemon.write(self._configuration(name))
                process.send_signal(signal.SIGHUP)
                self._change_weather()

    def _interrupt(
        self, cause: Cause, begin: Callable[[], object], seconds: float, end: Callable[[], object]
    ) -> None:
        """The weather changes early in the fault, so that old samples precede the new."""
        began = time.monotonic()
        begin()
        time.sleep(before := self._random.uniform(0, min(seconds, 2.0)))
        self._change_weather(0)
        time.sleep(seconds - before)
        # Whichever worker fails, the other may lose the feed that it wrote.
        cause = Cause.WORKER if self._nats and cause is not Cause.NATS else cause
        self._record.faults.append(Fault(cause, began, time.monotonic()))
        end()

    def _fill(self, daemon: LiveDaemon) -> None:
        missed = daemon.total("sink_missed_rows_total")
        self._broker.kill()
        for _ in range(60):
            time.sleep(0.25)
            if daemon.total("sink_missed_rows_total") > missed:
                self._counts["queue seen full"] += 1
                return

    def _settle(self, fault: str) -> list[str]:
        """Wait until every reader has said the truth for a second. Gives those that don't."""
        truth, began = self._record.truth(), time.monotonic()
        last_wrong, ended = began, f"after {fault} at {time.strftime('%T', time.gmtime())} UTC"
        while (now := time.monotonic()) < last_wrong + 1.0:
            wrong = [reader for reader in self._readers if reader.says() != truth]
            if wrong and now > began + _SETTLE_SECONDS:
                return [f"{ended}, {r.name} says {r.says()}, not {truth}" for r in wrong]
            last_wrong = now if wrong else last_wrong
            time.sleep(0.1)
        if self._nats:
            wait_until(lambda: fleet.is_balanced(self._daemons.values(), _PARTITIONS))
        return []


def drill(folder: Path, faults: Sequence[str], seed: int) -> Verdict:
    """One round for each of `faults`, which are all a daemon's or all a cluster's."""
    (folder := folder / f"seed {seed}").mkdir()
    return Drill(folder, seed, is_cluster=faults[0] in CLUSTER_FAULTS).run(faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--parts", type=int, default=5, help="at once; every third is a cluster")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.parts) as pool:
        parts = []
        for part in range(options.parts):
            kinds, seed = CLUSTER_FAULTS if part % 3 == 1 else DAEMON_FAULTS, options.seed + part
            rounds = len(range(part, options.rounds, options.parts))
            faults = [kinds[(part + n) % len(kinds)] for n in range(rounds)]
            random.Random(seed).shuffle(faults)
            folder = options.keep or Path(scratch)
            parts.append(pool.submit(drill, folder, faults, seed))
        verdict = sum((part.result() for part in parts), Verdict())
    print(verdict)
    raise SystemExit(bool(verdict.wrong))


if __name__ == "__main__":
    main()
