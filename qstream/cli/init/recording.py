"""Looking at a recording: a logger's file is followed, and any other stands for a live feed."""

import shlex
from pathlib import Path

import numpy as np

from qstream.cli import reading
from qstream.cli.init.sniffing import attempt, best_guess
from qstream.cli.init.writing import Found
from qstream.frame import Frame

_TASKS = {"wind": "forecast", "voltage": "frequency", "array": "beamform", "network": "identify"}
_LIVE_KEYS = {"columns", "units", "timezone", "time", "flag"}
_ADDRESS = "tcp://127.0.0.1:5555"


def look(path: Path, task: str | None, options: dict[str, str]) -> Found:
    recording = reading.read([path], **reading.wanted_by(task), **options)
    first = next(iter(recording))
    task = task or _TASKS[recording.kind]
    stage: dict[str, object] = {**recording.orientation}
    if task == "frequency" and not first.dt:
        stage["rate"] = reading.options(**options).rate
    found = Found(f"{recording.kind} in {path}", {}, list(first.fields), first.dt, task, stage)
    if recording.kind == "wind" and (keys := _follows(path, options, first)):
        source = {"type": "file", "path": str(path.absolute()), **keys}
        return found._replace(source=source, advice="It is read from its start, and as it grows.")
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    send = shlex.join(["qstream", "send", str(path), "--to", _ADDRESS, *words])
    advice = f"To try it: {send}. For the sensor itself, see docs/instruments.md."
    return found._replace(source={"type": "zeromq", "bind": _ADDRESS}, advice=advice)


def _follows(path: Path, options: dict[str, str], first: Frame) -> dict[str, object] | None:
    """The keys of a `file` source, if it would read the first rows as `replay` does."""
    if options.keys() - _LIVE_KEYS - {"rate"}:
        return None
    with path.open("rb") as file:
        heard = [(0.0, line) for line in file.read(2**16).splitlines()[:-1] if line]
    keys = {key: options[key] for key in options.keys() & _LIVE_KEYS}
    try:
        guess = (
            attempt({"payload": "delimited", **keys}, heard) if keys else best_guess(heard, None)
        )
    except ValueError:
        return None
    frames = [frame for _, frame in guess.samples[: len(first)]]
    if not frames or frames[0].fields.keys() != first.fields.keys():
        return None
    for name, values in first.fields.items():
        live = np.concatenate([frame.fields[name] for frame in frames])
        if not np.array_equal(live, values[: len(live)], equal_nan=True):
            return None
    return guess.keys
