from typing import TYPE_CHECKING, Annotated

from typer import Option

from qstream.cli.options import ConfigFile
from qstream.cli.terminal import printable
from qstream.core.errors import InputError

if TYPE_CHECKING:
    from qstream.config import Config


def check(
    path: ConfigFile,
    notify: Annotated[bool, Option("--notify", help="Also send a test to every URL.")] = False,
) -> None:
    """Build all that `run` would, short of the network, and say what would run."""
    from qstream.config import load
    from qstream.daemon.service import check_startable

    config = load(path)
    check_startable(config)
    for line in config.describe():
        print(printable(line))
    if notify:
        _send_tests(config)


def _send_tests(config: "Config") -> None:
    from qstream.notifier.services import Exchange, Notification, SendResult
    from qstream.notifier.settings import NotifySink

    sinks = {name: sink for name, sink in config.sinks.items() if isinstance(sink, NotifySink)}
    if not sinks:
        raise InputError('--notify needs a sink with type = "notify"')
    failures = []
    for name, sink in sinks.items():
        text = f"This is a test of qstream's sink {name}. Its alarms will come this way."
        for service in sink.services():
            outcome = service.send(Notification("test", "A test of qstream", text), Exchange())
            if outcome is SendResult.DELIVERED:
                print(f"sink {name}: sent a test to {service.label}")
            else:
                failures.append(f"sink {name}: {service.label}: {outcome.value}")
    if failures:
        raise OSError("\n".join(failures))
