"""`qstream watch`: what a sink publishes, a line for each row."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from qstream.cli.options import Duration, SecretKey, ServerKey
from qstream.cli.terminal import printable, say
from qstream.core.errors import InputError, RefusalError

if TYPE_CHECKING:
    from qstream.client import Subscriber
    from qstream.core.frame import Frame
    from qstream.formats.columns import Columns

_LONGEST_WAIT = 30.0


def watch(
    address: Annotated[
        str, Argument(metavar="ADDRESS", help="A daemon's sink: tcp://127.0.0.1:5556.")
    ],
    streams: Annotated[
        str, Option(metavar="PATTERN", help="The results to show, such as 'ahead/*'.")
    ] = "*",
    as_json: Annotated[bool, Option("--json", help="Print a JSON object a line.")] = False,
    count: Annotated[int | None, Option(metavar="N", min=1, help="Stop after N rows.")] = None,
    duration: Duration = None,
    secret_key: SecretKey = None,
    server_key: ServerKey = None,
) -> None:
    """Print the results that a daemon's sink publishes."""
    from qstream.client import Subscriber
    from qstream.formats.columns import columns, json_rows

    seconds = math.inf if duration is None else duration
    if math.isnan(seconds):
        raise InputError("--for must be a number of seconds")
    write = json_rows if as_json else _text_rows
    with (
        suppress(KeyboardInterrupt),
        Subscriber(address, secret_key=secret_key, server_key=server_key) as subscriber,
    ):
        say(f"Watching {address}")
        frames = _frames(subscriber, streams, time.monotonic() + seconds)
        for line in islice((line for frame in frames for line in write(columns(frame))), count):
            print(line, flush=True)


def _frames(subscriber: "Subscriber", streams: str, deadline: float) -> Iterator["Frame"]:
    from qstream.core.settings import compile_patterns

    wanted = compile_patterns((streams,)).fullmatch
    while (left := deadline - time.monotonic()) > 0:
        try:
            frame = subscriber.receive(timeout=min(left, _LONGEST_WAIT))
        except TimeoutError:
            continue
        except RefusalError as refusal:
            say(f"Skipped a message: {refusal}")
            continue
        if wanted(frame.stream):
            yield frame


def _text_rows(table: "Columns") -> list[str]:
    lines = []
    for row in zip(*table.values(), strict=True):
        cells = dict(zip(table, row, strict=True))
        start = [str(cells.pop("time") or "-"), str(cells.pop("stream"))]
        lines.append(printable(" ".join([*start, *map(_pair, cells.items())])))
    return lines


def _pair(cell: tuple[str, object]) -> str:
    name, value = cell
    return f"{name}={'-' if value is None else value:{'.6g' if isinstance(value, float) else ''}}"
