"""`history`: what a stage learns from recordings before its live feed begins."""

import dataclasses
import glob
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qstream.core.compiler import is_plain, plain_python
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.core.settings import Limits, first_sensor
from qstream.engine.snapshot import ANY_STREAM
from qstream.offline.driver import OfflineDriver, interleaved, pieces
from qstream.toolkit.settings import HistorySettings
from qstream.toolkit.task import Task

if TYPE_CHECKING:
    from qstream.recordings.recording import Recording

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1024


def learn(name: str, task: Task, limits: Limits) -> dict[str, dict[str, Any]]:
    """What each of a stage's groups is to start from. No result or event leaves here."""
    changes = {"alarms": {}, "streams": (*task.streams, ANY_STREAM)}
    driver, ends = OfflineDriver({name: task.model_copy(update=changes)}, limits), {}
    opened = [(each, _open(name, task, each, limits)) for each in task.history]
    frames: Iterable[Frame] = chain.from_iterable(_frames(task, *each) for each in opened)
    with ExitStack() as stack:
        for frame in stack.enter_context(interleaved(frames)) if driver.joins_streams else frames:
            with plain_python(is_plain(task)):  # Its machine code may come part of the way through.
                driver.feed(frame)
            ends[frame.stream] = None if frame.t is None else float(frame.times()[-1])
    with plain_python(is_plain(task)):
        driver.finish()

    learned = {}
    for key, group in driver.router.groups.items():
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
    from qstream.decode.options import Options
    from qstream.recordings.recording import open_recording

    if not (paths := sorted(map(Path, glob.glob(str(history.files))))):  # noqa: PTH207
        raise InputError(f"stage {name}: its history {history.files} matches no file")
    wanted = {"kind": task.roles, "rate": task.rate, "limits": limits}
    try:
        inputs = task.input_fields if task.roles == "columns" else ()
        recording = open_recording(paths, Options.of(history, inputs=inputs, **wanted))
    except InputError as error:
        raise InputError(f"stage {name}: history: {error}") from None
    log.info("stage %r reads its history with %s", name, recording.assumed)
    return recording


def _frames(task: Task, history: HistorySettings, recording: "Recording") -> Iterator[Frame]:
    """Under the names of the live streams and their fields."""
    prefix = history.stream and history.stream.removesuffix("/")
    for frame in recording:
        parts = (prefix, frame.stream) if history.by else (prefix or ANY_STREAM,)
        ending = "" if history.by else frame.stream.removeprefix(first_sensor(frame.stream))
        fields = frame.fields
        if not fields.keys() & task.input_fields:
            fields = dict(zip(task.input_fields, fields.values(), strict=False))
        live = dataclasses.replace(
            frame, stream="/".join(filter(None, parts)) + ending, fields=fields
        )
        yield from pieces(live, _ROWS_AT_ONCE)
