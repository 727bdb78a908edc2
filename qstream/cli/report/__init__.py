"""`qstream report`: what an archive says of a period."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from qstream.cli.options import ConfigFile
from qstream.cli.terminal import say
from qstream.core.errors import InputError

if TYPE_CHECKING:
    from qstream.daemon.store.archive import Archive


T = TypeVar("T")

_DAMAGED = "The archive is damaged, and this report has only what can still be read."
_DROPPED = "The archive is full, and has dropped what it held up to {until}."
_OF_A_CLUSTER = (
    "Each worker of a cluster keeps its own archive, and this report has only the {count} in its "
    "state folder. Streams and times that other workers had are absent, or count as unknown."
)


def report(
    config: ConfigFile,
    start: Annotated[
        str | None, Option("--from", metavar="TIME", help="The period's start: 2024-05-01.")
    ] = None,
    stop: Annotated[
        str | None, Option("--to", metavar="TIME", help="Its end, which is left out: 2024-06-01.")
    ] = None,
    timezone: Annotated[
        str, Option(metavar="ZONE", help="The zone of all times: Europe/Berlin or +01:00.")
    ] = "UTC",
    out: Annotated[
        Path | None, Option(metavar="HTML", help="The page to write (report.html).")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Report a period's stoppages, availability and peaks, from a daemon's archive."""
    from qstream.cli.clock import TimeFormat, read_time
    from qstream.cli.report import figures
    from qstream.config import read_tables, state_settings
    from qstream.decode.options import parse_zone

    zone, tables = parse_zone(timezone), read_tables(config)
    first = read_time("--from", start, TimeFormat.DATES, timezone)
    last = read_time("--to", stop, TimeFormat.DATES, timezone)
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out}: the name must end in .html")
    if not (state := state_settings(config, tables)).keeps_archive:
        raise InputError(f"{config} keeps no archive: see 'enabled' and 'archive_bytes' in [state]")

    def read(archives: list["Archive"]) -> tuple[figures.Period, list[figures.StreamFigures]]:
        period = figures.period_of(archives, first, last, zone, now=time.time())
        if (dropped := max(archive.dropped_until() for archive in archives)) > first:
            notes["dropped"] = _DROPPED.format(until=period.write(dropped))
        if "cluster" in tables:
            notes["cluster"] = _OF_A_CLUSTER.format(count=len(archives))
        return period, figures.of_streams(archives, period)

    notes: dict[str, str] = {}
    period, streams = _read_archives(state.directory, read, notes)
    figures.add_group_peaks(streams, _members(tables))
    if not streams:
        raise InputError(" ".join(["the archive has nothing of that period.", *notes.values()]))
    for note in notes.values():
        say(note)
    if as_json:
        print(figures.as_json(streams, period))
    if out or not as_json:
        from qstream.cli.report.page import write_page

        write_page(
            out := out or Path("report.html"), config.name, streams, period, list(notes.values())
        )
        say(f"Wrote {out}")


def _read_archives(folder: Path, read: Callable[[list["Archive"]], T], notes: dict[str, str]) -> T:
    """Each is read as it was at one moment, whatever a daemon writes meanwhile."""
    from qstream.daemon.store.archive import Archive
    from qstream.daemon.store.folder import Folder
    from qstream.monitoring.status import CheckpointCounts

    if not (paths := Archive.find(folder)):
        raise InputError(f"there is no archive in {folder} yet; a running daemon writes one")
    with ExitStack() as stack:
        counts, archives = CheckpointCounts(), []
        for path in paths:
            archives.append(archive := Archive.at(Folder(folder), path.name, counts))
            stack.enter_context(closing(archive.file)).read("BEGIN")
        try:
            found = read(archives)
        except InputError:
            if not counts.damaged:  # Otherwise it may only look empty.
                raise
        if not counts.damaged:
            return found
        notes["damaged"] = _DAMAGED
        return read([archive.salvaged() for archive in archives])


def _members(tables: dict[str, Any]) -> dict[str, Sequence[str]]:
    from qstream.alarms.groups import GroupSettings

    members: dict[str, Sequence[str]] = {}
    for name, table in tables.get("groups", {}).items():
        with suppress(ValueError):  # `qstream check` says what is wrong with it.
            members[name] = GroupSettings.model_validate(table).alarms
    return members
