"""Looking at a recording: a logger's file is followed, and any other stands for a live feed."""

import shlex
from pathlib import Path

from qstream.cli import reading
from qstream.cli.init.writing import Found
from qstream.decode.roles.role import ASSUMED
from qstream.recordings.recording import Recording

_TASKS = {"wind": "forecast", "voltage": "frequency", "array": "beamform", "network": "identify"}
_ADDRESS = "tcp://127.0.0.1:5555"


def look(path: Path, task: str | None, options: dict[str, str]) -> Found:
    recording = reading.read([path], **reading.wanted_by(task), **options)
    first = next(iter(recording))
    task = task or _TASKS[recording.kind]
    stage: dict[str, object] = {**recording.orientation}
    if task == "frequency" and not first.dt:
        stage["rate"] = reading.options(**options).rate
    found = Found(f"{recording.kind} in {path}", {}, list(first.fields), first.dt, task, stage)
    if recording.kind == "wind" and (keys := _follows(path, recording, options)):
        source = {"type": "file", "path": str(path.absolute()), **keys}
        return found._replace(source=source, advice="It is read from its start, and as it grows.")
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    send = shlex.join(["qstream", "send", str(path), "--to", _ADDRESS, *words])
    advice = f"To try it: {send}. For the sensor itself, see docs/data.md."
    return found._replace(source={"type": "zeromq", "bind": _ADDRESS}, advice=advice)


def _follows(path: Path, recording: Recording, options: dict[str, str]) -> dict[str, object] | None:
    """The keys of a `file` source, if the recording is plain lines in time order."""
    table = recording.sheets[0].table
    is_plain = table.file.name.name == path.name and len(recording.sheets) == 1
    if not is_plain or table.payload is None or not recording.is_in_order:
        return None
    keys = {key: value for key, value in options.items() if key != "rate"}
    if table.payload["payload"] == "nmea":
        keys.pop("columns", None)  # Its `wind` says the same.
    timing = recording.sheets[0].timing
    if any(not date[:4].isdigit() for date in timing.first_dates):
        keys["dates"] = timing.date_order
    has_vane = (
        role.name == "direction"
        for role in recording.sheets[0].signal.roles
        if role.unit_evidence == ASSUMED
    )
    if any(has_vane):  # The whole file has shown its unit.
        keys["units"] = ",".join(filter(None, [keys.get("units"), "direction=deg"]))
    return {**table.payload, **keys}
