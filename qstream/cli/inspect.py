"""`qstream inspect`: what a recording is read as, without running a filter."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from qstream.cli import reading
from qstream.cli.terminal import busy, printable
from qstream.core.errors import InputError

if TYPE_CHECKING:
    from qstream.decode.options import Options
    from qstream.recordings.inspection import ColumnReport
    from qstream.recordings.recording import Recording

_HEADINGS = ("column", "role", "unit", "range", "missing")
_RESULT_UNITS = {"wind": " m/s", "voltage": " V"}


@reading.with_options
def inspect(
    files: reading.Files,
    task: Annotated[
        str | None, Option("--task", metavar="TASK", help="Look for the samples of this task.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
    **given: str | None,
) -> None:
    """Show each column's role, unit, range and missing share, and the clock."""
    from qstream.recordings.inspection import report_columns
    from qstream.recordings.recording import open_recording

    options = reading.options(**reading.wanted_by(task), **given)
    try:
        with busy("Reading"):
            recording = open_recording(files, options)
    except InputError:
        # The columns are what a user needs in order to answer a refusal.
        with suppress(InputError):
            print(_table(_without_roles(files, options), "") if not as_json else "", end="")
        raise
    with busy("Reading"):
        columns, streams = report_columns(recording.sheets), _streams(recording)
    if as_json:
        found = {"columns": list(map(dataclasses.asdict, columns)), "streams": streams}
        print(json.dumps(found | {"assumed": recording.assumed, "warnings": recording.warnings}))
        return
    print(_table(columns, _RESULT_UNITS.get(recording.kind, "")))
    for line in (*recording.assumed.split("; "), *map(_describe, streams)):
        print(printable(line))
    reading.warn(recording)


def _without_roles(files: list[Path], options: "Options") -> list["ColumnReport"]:
    from qstream.recordings.inspection import report_columns
    from qstream.recordings.readers import list_files, open_tables

    return report_columns(list(open_tables(list_files(files[0], options)[:1], options)))


def _streams(recording: "Recording") -> list[dict[str, Any]]:
    streams: dict[str, dict[str, Any]] = {}
    due: dict[str, tuple[object, int]] = {}
    for frame in recording:
        times = [None, None] if frame.t is None else frame.times()[[0, -1]].tolist()
        first = {"stream": frame.stream, "samples": 0, "start": times[0], "dt": frame.dt}
        stream = streams.setdefault(frame.stream, first | {"gaps": 0, "absent": 0, "restarts": 0})
        seq = frame.seq or 0
        run, expected = due.get(frame.stream, (frame.run, seq))
        due[frame.stream] = frame.run, seq + len(frame)
        stream["samples"] += len(frame)
        stream["end"] = times[1]
        stream["restarts"] += run != frame.run
        stream["gaps"] += seq > expected
        stream["absent"] += seq - expected
    for name, stream in streams.items():
        stream["dropped"] = dict(recording.dropped[name])
        stream["station"] = recording.records[name].station if name in recording.records else None
    return list(streams.values())


def _describe(stream: dict[str, Any]) -> str:
    from qstream.cli.clock import TimeFormat

    name = stream["stream"] + (f" ({stream['station']})" if stream["station"] else "")
    said = f"{name}: {stream['samples']:,} samples"
    if stream["start"] is not None:
        clock = TimeFormat.starting_at(stream["start"])
        said += f" from {clock.write(stream['start'])} to {clock.write(stream['end'])}"
    counts = {key: stream[key] for key in ("gaps", "absent", "restarts")} | stream["dropped"]
    return said + "".join(f", {key} {count:,}" for key, count in counts.items() if count)


def _table(columns: Sequence["ColumnReport"], unit: str) -> str:
    rows = [_HEADINGS, *(tuple(map(printable, _cells(column, unit))) for column in columns)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def _cells(column: "ColumnReport", unit: str) -> Iterator[str]:
    yield column.name[:60]
    for what, evidence in ((column.role, column.evidence), (column.unit, column.unit_evidence)):
        yield f"{what}, {evidence}" if what and evidence else (what or "-")[:40]
    unit = "°" if column.role == "direction" else unit
    converted = unit if column.evidence and column.unit else ""
    yield "-" if column.low is None else f"{column.low:.6g} to {column.high:.6g}{converted}"
    yield f"{column.missing / max(column.rows, 1):.1%}"
