"""The notifier's memory, and its delays from a storm and from the daemon's end.

python -m benchmarks.notifier
"""

import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import msgpack
import zmq
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink

from testbed.live import LiveDaemon, free_port, wait_until
from testbed.load import connected
from testbed.readers import CALM, STORM, Anemometers, Relay, Webhook

TRIALS = 5
_SITE = """
[sources.masts]
type = "zeromq"
socket = "pull"
bind = "$source"

[sinks.relay]
type = "command"
command = ["./relay"]
streams = "gusts/0/*"

[sinks.phone]
type = "notify"
urls_file = "urls"

[stages.gusts]
task = "forecast"
target = "gust"
horizon = "10s"
alarms.high = { field = "gust", above = 12, stale = 600 }
"""


@contextmanager
def _site(folder: Path) -> Iterator[tuple[LiveDaemon, Relay, Webhook]]:
    """A daemon with a relay, a webhook and a mail server."""
    with ExitStack() as stack:
        hook, mail = stack.enter_context(Webhook(free_port())), free_port()
        (server := Controller(Sink(), "127.0.0.1", mail)).start()
        stack.callback(server.stop)
        daemon, relay = LiveDaemon(folder, _SITE), Relay(folder / "relay")
        mail_url = f"mailto://127.0.0.1:{mail}?from=mast@example.org&to=crew@example.org"
        (folder / "urls").write_text(f"{hook.url}\n{mail_url}")
        yield stack.enter_context(daemon), relay, hook


def _seconds(act: Callable[[], object], has_arrived: Callable[[], object]) -> float:
    began = time.monotonic()
    act()
    wait_until(has_arrived)
    return time.monotonic() - began


def _show(what: str, seconds: list[float]) -> None:
    print(f"{what}: median {statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s")


def _show_memory(what: str, daemon: LiveDaemon) -> None:
    notifier = daemon.notifier()
    assert notifier
    memory = notifier.memory_full_info()
    print(f"{what}: {memory.rss / 1e6:.1f} MB resident, {memory.uss / 1e6:.1f} MB of it unshared")


def _has_told(hook: Webhook, words: str, times: int = 1) -> bool:
    return sum(text.count(words) for text in hook.texts) >= times


def delays(folder: Path) -> None:
    wind: dict[str, float | None] = dict.fromkeys(map(str, range(TRIALS + 1)), CALM)
    with _site(folder) as (daemon, relay, hook), Anemometers(daemon.source, wind):
        wait_until(lambda: relay.status() == "cleared")
        time.sleep(3)  # The notifier loads Apprise.
        seconds = [
            _seconds(partial(wind.update, {n: STORM}), partial(_has_told, hook, f"raised at {n}"))
            for n in list(wind)[1:]
        ]
        _show("From a storm's start to the webhook", seconds)
        _show_memory(f"With {len(wind)} alarms", daemon)
        for how in signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP:
            seconds = []
            for _ in range(TRIALS):
                send = partial(daemon.process.send_signal, how)
                seconds.append(_seconds(send, lambda: relay.status() == "unknown"))
                if how == signal.SIGSTOP:
                    daemon.process.resume()
                else:
                    daemon.process.wait()
                    daemon.start()
                wait_until(lambda: relay.status() == "cleared")
            _show(f"From {how.name} to the relay's unknown", seconds)


def many_alarms(folder: Path, count: int = 10_000) -> None:
    def send(speed: float, seq: int) -> None:
        for stream in range(count):
            for n in range(seq, seq + 20):
                message = {"fields": {"speed": speed + n % 3 / 10}, "seq": n, "dt": 1}
                push.send_multipart([b"%d" % stream, msgpack.packb(message)])

    with _site(folder) as (daemon, relay, hook), connected(zmq.PUSH, daemon.source) as push:
        send(CALM, 0)
        wait_until(lambda: daemon.log.count("is cleared") == count, 300)
        time.sleep(3)
        _show_memory(f"With {count:,} cleared", daemon)
        send(STORM, 20)
        wait_until(partial(_has_told, hook, "is raised", count), 300)
        time.sleep(3)
        _show_memory(f"With {count:,} raised and told", daemon)
        seconds = _seconds(daemon.process.terminate, lambda: relay.status() == "unknown")
        print(f"From SIGTERM to the relay's unknown, with those: {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        delays(Path(scratch) / "few")
        many_alarms(Path(scratch) / "many")
