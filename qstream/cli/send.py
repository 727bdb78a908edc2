"""`qstream send`: a recording as a live feed."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qstream.cli import reading
from qstream.cli.options import Destination, SecretKey, ServerKey
from qstream.cli.terminal import busy, say, tracked
from qstream.core.errors import InputError

if TYPE_CHECKING:
    from qstream.core.frame import Frame
    from qstream.recordings.recording import Recording

FRAME_BYTES = 2**16
FRAME_SECONDS = 0.02
"""Of real time, when frames are paced."""


@reading.with_options
def send(
    files: reading.Files,
    to: Destination,
    speed: Annotated[
        float, Option(metavar="X", help="Times real time; 0 is as fast as the daemon takes it.")
    ] = 1.0,
    task: Annotated[
        str | None, Option("--task", metavar="TASK", help="Send the samples that this task reads.")
    ] = None,
    field: Annotated[
        str | None, Option(metavar="NAME", help="The samples' field (wind, voltage or x).")
    ] = None,
    stream: reading.Stream = None,
    secret_key: SecretKey = None,
    server_key: ServerKey = None,
    **given: str | None,
) -> None:
    """Send recordings to a daemon, as their sensors would have."""
    from qstream.client import Publisher
    from qstream.core.batch import PLAYED
    from qstream.core.settings import Limits
    from qstream.formats.message import stream_name
    from qstream.net.addresses import check_address

    if not (speed == 0 or speed >= 1e-6):
        raise InputError(f"--speed must be at least 1e-6, or 0 for no pacing, got {speed:g}")
    check_address(to)
    recording = reading.read(files, field=field, **reading.wanted_by(task), **given)
    if recording.orientation:
        settings = " and ".join(f"{key} = {v!r}" for key, v in recording.orientation.items())
        say(f"For this sonic's directions, the daemon's stage needs {settings}")
    names = reading.stream_names(recording, stream, given["by"])
    for name in names.values():
        try:
            stream_name(name.encode(errors="surrogateescape"), Limits())
        except InputError as error:
            raise InputError(f"can't send as {name!r:.80}: {error}; see --stream") from None

    sent = 0
    with ExitStack() as stack:
        frames = _feed(recording, speed, stack)
        say(f"Sending {', '.join(list(names.values())[:8])}{', ...' * (len(names) > 8)} to {to}")
        stack.enter_context(busy("Sending"))
        publisher = stack.enter_context(Publisher(to, secret_key=secret_key, server_key=server_key))
        for frame in reading.renamed(frames, names):
            publisher.send_frame(dataclasses.replace(frame, run=f"{frame.run}{PLAYED}"))
            sent += len(frame)
    reading.warn(recording)
    unread = sum(recording.dropped.values(), Counter[str]())
    left_out = "".join(f"; left out as {reason}: {count:,}" for reason, count in unread.items())
    say(f"Sent {sent:,} samples{left_out}")


def _feed(recording: "Recording", speed: float, stack: ExitStack) -> Iterable["Frame"]:
    """The recording's frames in the order, and at the pace, in which they are to leave."""
    from qstream.client import pace
    from qstream.offline.driver import interleaved

    if speed and next(iter(recording)).t is None:
        say("With no times and no --rate, the samples go as fast as the daemon takes them")
        speed = 0.0
    cut = functools.partial(_cut, speed=speed)
    frames: Iterable[Frame]
    if len(recording.streams) > 1:
        with tracked(recording, "Sorting") as unsorted:
            frames = stack.enter_context(interleaved(unsorted, cut))
    else:
        frames = itertools.chain.from_iterable(map(cut, recording))
    return pace(frames, speed) if speed else frames


def _cut(frame: "Frame", speed: float) -> Iterator["Frame"]:
    from qstream.offline.driver import pieces, row_bytes

    rows = FRAME_BYTES / row_bytes(frame)
    if speed:
        rows = min(rows, FRAME_SECONDS * speed / frame.dt) if frame.dt else 1
    return pieces(frame, int(rows))
