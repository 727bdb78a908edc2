"""The options with which commands read files, and what they say about them."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from qstream.cli.terminal import busy, say
from qstream.core.errors import InputError

if TYPE_CHECKING:
    from qstream.core.frame import Frame
    from qstream.decode.options import Options
    from qstream.recordings.recording import Recording

Files = Annotated[
    list[Path], Argument(metavar="FILE", help="Recordings, which are joined in time order.")
]
Stream = Annotated[
    str | None,
    Option(metavar="NAME", help="The stream's name (the file's), or a prefix for those of --by."),
]
_OPTIONS = {
    "columns": ("A,B,C", "The samples' columns, by name or number; or with roles: speed=A,gust=B."),
    "reference": ("A,B", "The columns of an array's or network's wanted signal."),
    "by": ("COLUMN", "Split the table into streams."),
    "rate": ("RATE", "Samples a second, or the time between them: 20, or 10min."),
    "units": ("A,B", "Such as mph or kV; or with roles: speed=0.1m/s,direction=rad."),
    "missing": ("A,B", "Numbers that mean no value: -1,999."),
    "timezone": ("ZONE", "For times with no zone: Europe/Berlin, +01:00."),
    "time": ("A,B", "The columns of the time, or none."),
    "dates": ("ORDER", "dmy, mdy or ymd."),
    "flag": ("COLUMN", "A sonic's fault flag, or none."),
    "sheet": ("NAME", "The sheet of a workbook."),
    "checksum": ("optional", "Read NMEA sentences that have no checksum."),
    "encoding": ("NAME", "The text's encoding, if not UTF-8."),
}


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show the reader's options as a command's own. They come to it in its `**given`."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[str | None, Option(f"--{name}", metavar=metavar, help=text)],
        )
        for name, (metavar, text) in _OPTIONS.items()
    ]
    command.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    return command


def split(names: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in names.split(",")) if names else ()


def wanted_by(task: str | None) -> dict[str, Any]:
    """The reader's options for the samples that a task takes, with its default settings."""
    if task is None:
        return {}
    from qstream.tasks import task_class

    chosen = task_class(task)
    inputs = chosen.model_construct().input_fields if chosen.roles == "columns" else ()
    return {"kind": chosen.roles, "inputs": inputs}


def options(**given: Any) -> "Options":
    """The reader's options, from a command's."""
    from pydantic import ValidationError

    from qstream.core.settings import explain, parse_duration
    from qstream.decode.options import Options

    if isinstance(rate := given.get("rate"), str):
        try:
            hertz = rate.lower().removesuffix("hz")
            given["rate"] = 1 / parse_duration(rate) if hertz[-1:].isalpha() else float(hertz)
        except (ValueError, ZeroDivisionError):
            raise InputError(
                f"--rate takes a number of hertz, or a duration such as 10min, got {rate!r}"
            ) from None
    try:
        chosen = Options(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"--{explain(error)}") from None
    chosen.check()
    return chosen


def read(files: list[Path], **given: Any) -> "Recording":
    """Open the files, and say what was assumed. For the kind "columns", give `inputs`."""
    from qstream.recordings.recording import open_recording

    with busy("Reading"):
        recording = open_recording(files, options(**given))
    say(f"Assumed: {recording.assumed}")
    return recording


def stream_names(recording: "Recording", stream: str | None, by: str | None) -> dict[str, str]:
    """What to call each of the recording's streams."""
    from qstream.core.settings import first_sensor

    if stream is None:
        return {name: name for name in recording.streams}
    if by in (None, "none") and len({first_sensor(name) for name in recording.streams}) == 1:
        return {name: stream + name.removeprefix(first_sensor(name)) for name in recording.streams}
    return {name: f"{stream.removesuffix('/')}/{name}" for name in recording.streams}


def renamed(frames: Iterable["Frame"], names: Mapping[str, str]) -> Iterator["Frame"]:
    """Frames under those names. A stream that a logger began after the opening is not read."""
    for frame in frames:
        if frame.stream in names:
            yield dataclasses.replace(frame, stream=names[frame.stream])


def warn(recording: "Recording") -> None:
    for warning in recording.warnings:
        say(f"Warning: {warning}")
