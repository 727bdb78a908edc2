"""`qstream state`: what a daemon has saved."""

import json
import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qstream.cli.terminal import printable
from qstream.core.errors import InputError

if TYPE_CHECKING:
    from qstream.core.arrays import Array
    from qstream.daemon.store import Store
    from qstream.engine.snapshot import Key, Snapshot

state = typer.Typer(
    help="List saved streams and alarm events, export weights, or forget a stream.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Place = Annotated[
    Path, typer.Argument(metavar="PLACE", help="A state folder, or a configuration that has one.")
]
Stream = Annotated[str | None, typer.Argument(help="A stream's name, or 'ring' for a ring.")]
Stage = Annotated[str | None, typer.Option(help="Only this stage.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]
_WEIGHTS = ("weights", "h")


@state.command("list")
def list_streams(
    place: Place, stream: Stream = None, stage: Stage = None, as_json: AsJson = False
) -> None:
    """List each stage's saved streams."""
    with _open(place) as store:
        rows = [_describe(key, saved) for key, saved in _saved(store, stream, stage)]
    _show(rows, as_json, "no stream is saved")


@state.command()
def events(
    place: Place,
    stream: Stream = None,
    stage: Stage = None,
    last: Annotated[int, typer.Option(min=1, max=10**9, help="How many to show.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List the last changes of alarms, oldest first."""
    from qstream.alarms.state import STATUS

    with _open(place) as store:
        history = store.events.history(last, stage, stream)
    rows = [
        {"time": event.t, "stage": event.stage, "stream": event.group, "alarm": event.alarm}
        | {"number": event.number, "state": STATUS[event.state]}
        | {"value": _plain(event.value), "reason": event.reason}
        for event in reversed(history)
    ]
    _show(rows, as_json, "no alarm event is stored")


@state.command()
def export(
    place: Place,
    stream: Stream = None,
    stage: Stage = None,
    out: Annotated[
        Path | None, typer.Option(help="A .npz or .json file; otherwise JSON is printed.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every saved array of the task, not only its weights.")
    ] = False,
) -> None:
    """Export the weights of one stage on one stream."""
    import numpy as np

    from qstream.core import named

    if out and out.suffix.lower() not in (".npz", ".json"):
        raise InputError(f"--out must end in .npz or .json, got {out.name!r}")
    with _open(place) as store:
        keys = _find(store, stream, stage, required=True)
        if len(keys) > 1:
            raise InputError(f"name one stream and --stage; there are {_some(keys)}")
        learned = (store.load(keys[0]) or {}).get("learned") or {}
    if not (arrays := named.by_field(learned.get("state", {}))):
        raise InputError(f"{_some(keys)} has learned nothing")
    weights = {name: a for name, a in arrays.items() if name.rpartition(".")[2] in _WEIGHTS}
    if not (chosen := arrays if everything else weights):
        raise InputError(f"{_some(keys)} has no weights; --all exports {', '.join(arrays)}")
    if out and out.suffix.lower() == ".npz":
        with out.open("wb") as file:
            np.savez(file, **chosen)  # type: ignore[arg-type]
        return
    text = json.dumps({name: _as_lists(np.asarray(values)) for name, values in chosen.items()})
    if out:
        out.write_text(f"{text}\n", encoding="utf-8")
    else:
        print(text)


@state.command()
def forget(
    place: Place,
    stream: Stream = None,
    stage: Stage = None,
    silent_for: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Only streams silent so long, as in 90d.")
    ] = None,
) -> None:
    """Forget what was learned and counted, and the alarms. The daemon must be stopped."""
    from qstream.core.settings import parse_duration
    from qstream.daemon.store.folder import FolderInUseError

    if stream is None and stage is None and silent_for is None:
        raise InputError("say what to forget: a stream, --stage or --silent-for")
    try:
        since = None if silent_for is None else time.time() - parse_duration(silent_for)
    except ValueError as error:
        raise InputError(f"--silent-for: {error}") from None
    try:
        store = _open(place, writing=True)
    except FolderInUseError:
        raise OSError("a daemon is running there, and would save it again; stop it first") from None
    with store:
        keys = _find(store, stream, stage, required=since is None)
        if since is not None:
            keys = [key for key in keys if (_last_seen(store.load(key) or {}) or math.inf) < since]
        store.forget(keys)
    for key in keys:
        print(f"forgot {_some([key])}")
    if not keys:
        print(f"no stream has been silent for {silent_for}")


def _open(place: Path, *, writing: bool = False) -> "Store":
    from qstream.config import read_tables, state_settings
    from qstream.daemon.store import Store

    if place.is_file():
        if "cluster" in (tables := read_tables(place)):
            raise InputError("a cluster keeps its state on NATS, which this command does not read")
        place = state_settings(place, tables).directory
    if not place.is_dir():
        raise InputError(f"there is no state folder {place}")
    if not any(
        path.suffix in (".sqlite", ".latest", ".previous") or path.name == "lock"
        for path in place.iterdir()
    ):
        raise InputError(f"{place} is not a state folder")
    return Store(place, writing=writing)


def _find(
    store: "Store", stream: str | None, stage: str | None, *, required: bool = False
) -> list["Key"]:
    keys = sorted(key for key in store.find(stream) if stage in (None, key.stage))
    if required and not keys:
        named = {"stream": stream, "stage": stage}
        asked = "".join(f" of the {kind} {name!r}" for kind, name in named.items() if name)
        raise InputError(
            f"there is no saved state{asked}; `qstream state list` shows what there is"
        )
    return keys


def _saved(
    store: "Store", stream: str | None, stage: str | None
) -> Iterator[tuple["Key", "Snapshot"]]:
    for key in _find(store, stream, stage):
        if saved := store.load(key):
            yield key, saved


def _last_seen(saved: "Snapshot") -> float | None:
    times = (member["counters"]["last_seen"] for member in saved.get("members", {}).values())
    return max(times, default=0.0) or None


def _describe(key: "Key", saved: "Snapshot") -> dict[str, Any]:
    from qstream.alarms.state import STATUS

    return {
        "stage": key.stage,
        "stream": key.group,
        "task": (saved.get("learned") or {}).get("task"),
        "received": sum(each["counters"]["received"] for each in saved.get("members", {}).values()),
        "last_seen": _last_seen(saved),
        "alarms": {name: STATUS[each["state"]] for name, each in saved.get("alarms", {}).items()},
    }


def _some(keys: list["Key"]) -> str:
    named = ", ".join(f"stage {key.stage!r} on {key.group!r}" for key in keys[:5])
    return named + (f" and {len(keys) - 5} more" if len(keys) > 5 else "")


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_lists(values: "Array") -> Any:
    if values.dtype.kind == "c":
        return {"real": _as_lists(values.real), "imag": _as_lists(values.imag)}
    return _plain((values.astype(str) if values.dtype.kind == "S" else values).tolist())


def _show(rows: list[dict[str, Any]], as_json: bool, if_none: str) -> None:
    if as_json or not rows:
        print(json.dumps(rows, indent=2) if as_json else if_none)
        return
    lines = [[name.replace("_", " ").upper() for name in rows[0]]]
    lines += [[printable(_cell(*each)) for each in row.items()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{alarm} {status}" for alarm, status in value.items())
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if name != "value" and 0 <= value < 1e11:
        return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return f"{value:g}"
