"""A real `qstream run` in a child process, for the benchmarks and the tests."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

_claims: deque[socket.socket] = deque()
_MOST_CLAIMS = 200
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    """A loopback port that nothing listens on, and that no other caller has lately been given.

    It is below those that the system gives to connections. A name among the abstract sockets
    claims it against other processes.
    """
    while True:
        port, claim = 10_000 + secrets.randbelow(22_000), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0qstream-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _MOST_CLAIMS:
            _claims.popleft().close()
        return port


def wait_until(condition: Callable[[], object], seconds: float = 60.0) -> None:
    """A costly condition, such as a scrape, is asked less often, and leaves the CPU to others."""
    deadline, spent = time.monotonic() + seconds, time.thread_time()
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true in {seconds} s")
        time.sleep(min(max(10 * (time.thread_time() - spent), 0.02), 0.2))
        spent = time.thread_time()


def cpu_seconds(process: psutil.Process) -> float:
    """Where the kernel tells, to the nanosecond, which `cpu_times` is not."""
    nanoseconds = 0
    for thread in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
        with suppress(OSError):  # It has just ended.
            nanoseconds += int(thread.read_text().split()[0])
    return nanoseconds / 1e9 or float(sum(process.cpu_times()[:2]))


PULL_AND_PUSH = """
[sources.in]
type = "zeromq"
socket = "pull"
bind = "$source"

[sinks.out]
type = "zeromq"
socket = "push"
bind = "$sink"
"""
FORECAST = """
[stages.ahead]
task = "forecast"
streams = "mast/*"
horizon = 2
"""


class LiveDaemon:
    """Runs a configuration in `folder`, with `$source` and `$sink` standing for free addresses."""

    def __init__(
        self, folder: Path, toml: str = PULL_AND_PUSH + FORECAST, code: Path | None = None
    ) -> None:
        """`code` is another checkout to run."""
        self._code = code
        self.prefix: list[str] = []
        """A command that sets up the daemon's surroundings, and then executes it."""
        self.environment: dict[str, str] = {}
        """Besides ours."""
        self.source, self.sink = (f"tcp://127.0.0.1:{free_port()}" for _ in range(2))
        self.listen = f"127.0.0.1:{free_port()}"
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.state = folder / "qstream.toml", folder / "state"
        self._log = folder / "qstream.log"
        self.write(toml)

    def write(self, toml: str) -> None:
        toml = toml.replace("$source", self.source).replace("$sink", self.sink)
        self.path.write_text(f'{toml}\n[metrics]\nlisten = "{self.listen}"\n', encoding="utf-8")

    def launch(self) -> None:
        with self._log.open("ab") as log:
            command = [*self.prefix, sys.executable, "-m", "qstream", "run", str(self.path)]
            self.process = psutil.Popen(
                command,
                cwd=self._code,
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def start(self) -> Self:
        """Launch it and wait until it is ready, and runs compiled code."""
        self.launch()
        wait_until(lambda: self.is_ready() and not self.is_compiling(), 240.0)
        return self

    def is_compiling(self) -> bool:
        with suppress(urllib.error.HTTPError):  # It may want a token.
            return "\nqstream_compiling 1" in self.get("/metrics")
        return False

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"the daemon has exited:\n{self.log}")
        try:
            self.get("/readyz")
        except OSError:
            return False
        return True

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return int(self.process.wait(30))

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def notifier(self) -> psutil.Process | None:
        for child in self.process.children():
            with suppress(psutil.Error):
                if "qstream.notifier" in child.cmdline():
                    return child
        return None

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            self.stop(signal.SIGKILL)

    @property
    def log(self) -> str:
        return self._log.read_text(encoding="utf-8")

    @property
    def megabytes(self) -> float:
        return float(self.process.memory_info().rss) / 1e6

    @property
    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process)

    def get(self, path: str) -> str:
        with _OPENER.open(f"http://{self.listen}{path}", timeout=30) as response:
            return str(response.read().decode())

    def samples(self) -> list[Sample]:
        families = text_string_to_metric_families(self.get("/metrics"))
        return [sample for family in families for sample in family.samples]

    def total(self, name: str, **labels: str) -> float:
        """The sum of the series `qstream_<name>` that have these labels."""
        wanted = (s for s in self.samples() if s.name == f"qstream_{name}")
        return sum(s.value for s in wanted if labels.items() <= s.labels.items())

    def imbalance(self) -> float:
        """How far received is from used + queued + dropped, summed over every account."""
        signs = {
            "qstream_received_samples_total": 1,
            "qstream_samples_total": -1,
            "qstream_queued_samples": -1,
            "qstream_dropped_samples_total": -1,
        }
        balances: Counter[tuple[str, str]] = Counter()
        for name, labels, value, *_ in self.samples():
            if name in signs and "stream" in labels:
                balances[labels["stage"], labels["stream"]] += signs[name] * int(value)
        if not balances:
            raise RuntimeError("the daemon has no account to balance")
        return sum(map(abs, balances.values()))


@contextmanager
def fresh_daemon(toml: str = PULL_AND_PUSH + FORECAST) -> Iterator[LiveDaemon]:
    with tempfile.TemporaryDirectory() as folder, LiveDaemon(Path(folder), toml) as daemon:
        yield daemon
