"""The part of `/api/stream` that tells of the past: graphs, alarms' history and events."""

import asyncio
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qstream.alarms.state import STATUS, UNKNOWN
from qstream.archive.events import event_words
from qstream.archive.recorder import Recorded
from qstream.archive.rows import TEN_MINUTES, SummaryRows
from qstream.archive.schema import index_of
from qstream.archive.spans import AlarmSpan, episodes
from qstream.archive.traces import DETAIL_SECONDS, Newest
from qstream.daemon.archiver import Archiver
from qstream.daemon.store.archive import Archive, under
from qstream.daemon.web.documents import Document, newest_of
from qstream.engine.snapshot import Key
from qstream.monitoring.status import Status
from qstream.toolkit.evidence import Evidence
from qstream.toolkit.task import alarms_of

SPANS = (300.0, 3600.0, 86400.0)
"""By default, the first that holds 50 samples."""
MOST_POINTS = 720
MOST_EVENTS = 50
_PATIENCE_SECONDS = 2.5


async def read(archiver: Archiver, status: Status, key: Key, span: float | None) -> Document:
    """The graphs reach back `span` seconds from the stream's last results."""
    newest = newest_of(status, archiver.earlier, key)
    own = status.recorder.streams.get("/".join(key)) or Recorded(key)
    status.recorder.close_row(own)
    detail, present = own.detail(), [replace(each.span) for each in own.alarms.values()]
    tasks = (router.tasks[key.stage] for router in status.routers if key.stage in router.tasks)
    alarms = alarms_of(task) if (task := next(tasks, None)) else {}
    span = span or next((s for s in SPANS if s >= 50 * (newest.dt if newest else 0)), math.inf)

    def look_up(archive: Archive) -> Document:
        rows = newest and _rows(archive, key, newest, detail, span)
        panels = list(_panels(newest, rows, alarms)) if newest and rows else []
        spans = archive.last_spans(key, MOST_EVENTS) + [s for s in present if s.seconds >= 0]
        changes = [*_changes(spans), *_events(archive, key)]
        events = sorted(changes, key=lambda event: event["t"])[-MOST_EVENTS:]
        return {"span": span, "panels": panels, "events": events}

    try:
        return await asyncio.wait_for(archiver.read(look_up), _PATIENCE_SECONDS)
    except OSError as error:  # The present is shown all the same.
        return {"span": span, "panels": [], "events": [], "lacks": str(error) or "the disk is slow"}


def _rows(
    archive: Archive, key: Key, newest: Newest, detail: SummaryRows | None, span: float
) -> SummaryRows:
    schema, start = newest.schema, newest.t - span
    rows = detail or SummaryRows.zeros(0, len(schema.values))
    stop = float(rows.heads["t"][0]) if rows else newest.t + DETAIL_SECONDS
    if start + DETAIL_SECONDS < stop:
        fine = span < MOST_POINTS * TEN_MINUTES
        for _, parts in archive.rows(start, stop, fine=fine, key=key):
            rows = SummaryRows.joined([under(schema, parts), rows])
    t = (rows := rows[rows.heads["t"] >= start]).heads["t"]
    seconds = max(DETAIL_SECONDS, np.ptp(t) / MOST_POINTS if len(t) else 0.0)
    return rows.merged(seconds, schema.origins)


def _panels(newest: Newest, rows: SummaryRows, alarms: dict[str, Evidence]) -> Iterator[Document]:
    t, until = rows.heads["t"], rows.heads["until"]
    # A point with no values stands in each gap, so that no line is drawn across one.
    gaps = 1 + np.flatnonzero(t[1:] - until[:-1] > max(2 * newest.dt, 1.0, np.ptp(t) / MOST_POINTS))
    times = np.insert(t, gaps, until[gaps - 1]).tolist()
    low, mean, high = (
        np.insert(rows.column(name), gaps, np.nan, axis=0) for name in ("low", "mean", "high")
    )
    for panel in newest.schema.panels:
        lines = []
        for line, k in ((line, index_of(line)) for line in panel.lines):
            lows, highs = (mean, mean) if newest.schema.values[k].is_compass else (low, high)
            lines.append(
                {"label": line.label, "style": line.style, "ahead": line.ahead * newest.dt}
                | {"low": lows[:, k].tolist(), "high": highs[:, k].tolist()}
                | {"newest": newest.values[k]}
            )
        limits = [
            {"alarm": name, "side": alarm.level.side, "level": alarm.threshold}
            for name, alarm in alarms.items()
            if panel.shows(alarm)
        ]
        is_empty = np.isnan(high[:, list(map(index_of, panel.lines))]).all()
        if panel is newest.schema.panels[0] or not is_empty:
            names = {"title": panel.title, "unit": panel.unit}
            yield names | {"t": times, "lines": lines, "limits": limits}


def _changes(spans: list[AlarmSpan]) -> Iterator[Document]:
    following: dict[str, float] = {}
    for each in reversed(episodes(spans)):
        alarm, ended = each.name.alarm, following.get(each.name.alarm, math.nan)
        seconds = ended - each.since if each.state == UNKNOWN and not each.ending else each.seconds
        if each.state == UNKNOWN and each.ending and not seconds:
            continue  # Samples came that were stamped before it.
        yield {"t": each.since, "alarm": alarm, "state": STATUS[each.state]} | {
            "value": each.value,
            "reason": each.reason,
            "seconds": seconds if seconds >= 0 else None,
            "is_last": alarm not in following,
            "peak": each.peak,
            "peak_unit": each.peak_unit,
        }
        following[alarm] = each.since


def _events(archive: Archive, key: Key) -> Iterator[Document]:
    for _, t, fields in archive.events(key, most=MOST_EVENTS):
        yield fields | {"t": t, "alarm": None, "detail": event_words(fields)}
