"""`qstream init`: look at a port, a recording or a topic, and write a configuration for it."""

import shlex
import tomllib
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qstream.cli import reading
from qstream.cli.terminal import printable
from qstream.core.errors import InputError

_URLS = """\
# Where alarms go: one Apprise URL on each line. Keep this file private.
#   ntfys://ntfy.sh/A-TOPIC-THAT-NOBODY-CAN-GUESS
#   mailtos://USER:PASSWORD@example.org?to=you@example.org
#   tgram://BOT-TOKEN/CHAT-ID
#   jsons://example.org/a/webhook
"""


@reading.with_options
def init(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A serial port, a recording, or mqtt://HOST:PORT.")
    ],
    topic: Annotated[str | None, Option(help="For a broker: the topics, such as mast/#.")] = None,
    baud: Annotated[int | None, Option(help="For a port; otherwise usual ones are tried.")] = None,
    task: Annotated[str | None, Option(help="For a recording: the stage's task.")] = None,
    above: Annotated[
        str | None, Option(metavar="LEVEL", help='The wind alarm\'s level ("15 m/s").')
    ] = None,
    notify: Annotated[
        bool, Option("--notify", help="Add notifications, and a file for their URLs.")
    ] = False,
    wait: Annotated[
        float, Option("--for", metavar="SECONDS", min=0, help="How long to listen at most.")
    ] = 30.0,
    output: Annotated[Path, Option(metavar="FILE", help="What to write.")] = Path("qstream.toml"),
    **given: str | None,
) -> None:
    """Look at a serial port, a recording or a broker's topic, and write a configuration for it."""
    from qstream.cli.init import broker, port, recording
    from qstream.cli.init.writing import DEFAULT_LEVEL, URLS_FILE, write_configuration
    from qstream.config import parse

    if output.exists():
        raise InputError(f"{output} exists already; remove it, or name another with --output")
    is_broker, is_port = "://" in source, Path(source).is_char_device()
    if (topic is not None) != is_broker or (baud and not is_port):
        raise InputError("--topic goes with mqtt://HOST:PORT, and --baud with a serial port")
    options = {name: value for name, value in given.items() if value is not None}
    idle = options.keys() - {"units"} | ({"task"} if task else set())
    if idle and (is_broker or is_port):
        raise InputError(f"--{min(idle)} is for a recording")
    if topic is not None:
        found = broker.look(source, topic, options.get("units"), wait)
    elif is_port:
        found = port.look(Path(source), baud, options.get("units"), wait)
    else:
        found = recording.look(Path(source), task, options)

    text = write_configuration(found, above, notify=notify)
    parse(tomllib.loads(text), output.absolute().parent)
    output.write_text(text, encoding="utf-8")
    print(printable(f"Found {found.summary}."))
    print(printable(f"Wrote {output}. Its comments say what to change."))
    if found.task == "forecast" and not above:
        print(f"Its alarm is at {DEFAULT_LEVEL}, since no --above was given.")
    name = shlex.quote(str(output))
    if notify:
        if not (urls := output.with_name(URLS_FILE)).exists():
            urls.touch(0o600)
            urls.write_text(_URLS)
        print(printable(f"Add a URL to {urls}, and try it: qstream check --notify {name}"))
    print(printable(f"Then: qstream run {name}"))
