"""`history`: what a stage learns from recordings before its live feed begins."""

import dataclasses
import glob
import heapq
import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qstream.errors import InputError
from qstream.frame import Frame
from qstream.pipeline.router import Router
from qstream.pipeline.snapshot import ANY_STREAM
from qstream.settings import Limits
from qstream.stages.settings import HistorySettings
from qstream.stages.task import Task

if TYPE_CHECKING:
    from qstream.formats.recording import Recording

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1024


def learn(name: str, task: Task, limits: Limits) -> dict[str, dict[str, Any]]:
    """What each of a stage's groups is to start from. No result or event leaves here."""
    changes = {"alarms": {}, "streams": (*task.streams, ANY_STREAM)}
    router, ends = Router({name: task.model_copy(update=changes)}, limits, live=False), {}
    opened = [(each, _open(name, task, each, limits)) for each in task.history]
    if task.ring or task.side_streams("*"):
        streams = [_frames(task, *each, only) for each in opened for only in each[1].streams]
        frames: Iterator[Frame] = heapq.merge(*streams, key=lambda frame: frame.times()[0])
    else:
        frames = chain.from_iterable(_frames(task, *each) for each in opened)
    for frame in frames:
        router.process([frame], 0.0)
        ends[frame.stream] = None if frame.t is None else float(frame.times()[-1])
    router.tick(0.0, flush=True)

    learned = {}
    for key, group in router.groups.items():
        if not (used := sum(report.used for report in group.reports())):
            cause = group.failure or group.refusal or "no sample is usable"
            raise InputError(f"stage {name} can't use its history: {cause}")
        log.info("stage %r has learned from %d samples of history for %s", name, used, key.group)
        until = max(filter(None, map(ends.get, group.streams)), default=None)
        learned[key.group] = group.snapshot()["learned"] | {"until": until}
    if not learned:
        raise InputError(f"the history of stage {name} has none of its streams; give each 'stream'")
    return learned


def _open(name: str, task: Task, history: HistorySettings, limits: Limits) -> "Recording":
    # The readers load pandas, which a daemon with no history is spared.
    from qstream.formats.files.options import Options
    from qstream.formats.recording import open_recording

    if not (paths := sorted(map(Path, glob.glob(str(history.files))))):  # noqa: PTH207
        raise InputError(f"stage {name}: its history {history.files} matches no file")
    given = history.model_dump(exclude={"files", "stream"}, exclude_defaults=True)
    given |= {"kind": task.roles, "rate": task.rate, "limits": limits}
    try:
        inputs = task.input_fields if task.roles == "columns" else ()
        recording = open_recording(paths, Options(inputs=inputs, **given))
    except InputError as error:
        raise InputError(f"stage {name}: history: {error}") from None
    log.info("stage %r reads its history with %s", name, recording.assumed)
    return recording


def _frames(
    task: Task, history: HistorySettings, recording: "Recording", only: str | None = None
) -> Iterator[Frame]:
    """Under the names of the live streams and their fields."""
    for frame in recording:
        if only in (None, frame.stream):
            prefix = history.stream and history.stream.removesuffix("/")
            parts = (prefix, frame.stream) if history.by else (prefix or ANY_STREAM,)
            fields = frame.fields
            if not fields.keys() & task.input_fields:
                fields = dict(zip(task.input_fields, fields.values(), strict=False))
            live = dataclasses.replace(frame, stream="/".join(filter(None, parts)), fields=fields)
            for start in range(0, len(live), _ROWS_AT_ONCE):
                yield live.cut(start, start + _ROWS_AT_ONCE)
