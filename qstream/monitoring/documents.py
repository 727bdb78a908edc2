"""The JSON of `/api`, which docs/data.md describes. A number that is not finite becomes null."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from qstream.alarms import text
from qstream.alarms.state import AlarmName, AlarmState
from qstream.monitoring.history import ERRORS, Past, View, decibels
from qstream.monitoring.peaks import SPANS, PeakStore
from qstream.monitoring.status import Status
from qstream.pipeline.counters import SILENT_INTERVALS, silent_after
from qstream.pipeline.group import Group
from qstream.pipeline.router import Router
from qstream.pipeline.snapshot import Key
from qstream.stages.counters import Flag
from qstream.stages.gauges import Gauge
from qstream.stages.task import Task, alarms_of
from qstream.stages.view import Curve, Panel

log = logging.getLogger(__name__)

Document: TypeAlias = dict[str, Any]

LATE_SECONDS = 3.0
SPARKLINE = 40
_TROUBLES = {
    Flag.STUCK: "stuck",
    Flag.NO_SIGNAL: "no signal",
    Flag.BAD_REFERENCE: "bad reference",
    Flag.MISSING: "missing",
    Flag.WARMING_UP: "warming up",
}
_BAD = sum(_TROUBLES)


def daemon(status: Status) -> Document:
    """The daemon's own condition, and what it waits for."""
    tasks = {name: task for router in status.routers for name, task in router.tasks.items()}
    peers = {each.link.name: each.link for each in (status.cluster, status.node) if each}
    links = [
        {"role": role, "name": name, "address": status.addresses.get((role, name), "")}
        | {"connected": link.connected, "messages": link.messages}
        | {"rejected": link.rejected, "missed": link.missed}
        for role, named in (("source", status.sources | peers), ("sink", status.sinks))
        for name, link in named.items()
    ]
    return {
        "time": time.time(),
        "ready": status.ready,
        "compiling": status.compiling,
        "plain_python": list(status.plain),
        "stages": [
            {"name": name, "task": task.task, "streams": task.ring or task.streams}
            for name, task in tasks.items()
        ],
        "links": links,
        "unmatched": sum(router.unmatched for router in status.routers),
        "over_limit": sum(router.over_limit for router in status.routers),
    }


def _keys(status: Status) -> Iterator[tuple[Router, Key]]:
    """Each stream that a stage knows. The caller may let samples pass between two."""
    for router, keys in [(each, [*each.groups, *each.evicted]) for each in status.routers]:
        yield from ((router, key) for key in keys if key in router.groups or key in router.evicted)


def streams(status: Status) -> Iterator[Document]:
    return (_summary(status, router, key) for router, key in _keys(status))


def alarms(status: Status) -> Iterator[Document]:
    return map(_alarm, status.alarms)


def _summary(status: Status, router: Router, key: Key) -> Document:
    now, group = time.time(), router.groups.get(key)
    past, store = status.history.streams.get("/".join(key)) or Past(), status.history.store
    if group:
        # A ring is as late as its latest node.
        age, interval = max(group.silence(now), key=lambda each: each[0] / silent_after(each[1]))
    else:
        age, interval = now - min(r.last_seen for r in router.evicted[key].reports), 0.0
    late = max(LATE_SECONDS, SILENT_INTERVALS * interval)
    document: Document = {"stage": key.stage, "stream": key.group, "age": age}
    if age >= now:
        return document | {"state": "waiting", "age": None}
    if age > late:
        document["state"] = "silent" if age > silent_after(interval) else "late"
    elif past.trace is None or now - store.header(past.trace)["arrival"] > 2 * late + 1:
        document |= {"state": "no results", "cause": group and group.refusal and str(group.refusal)}
    else:
        flag = int(store.header(past.trace)["flag"])
        document["state"] = (
            next(w for f, w in _TROUBLES.items() if flag & f) if flag & _BAD else "ok"
        )
    if past.trace is not None and past.view and past.view.panels:
        panel, pairs = past.view.panels[0], store.newest(past.trace, SPARKLINE)
        document |= {"label": panel.lines[0].label, "unit": panel.unit, "sparkline": _peaks(*pairs)}
        document["value"] = float(store.header(past.trace)["value"])
    return document


def _peaks(lows: list[float], highs: list[float]) -> list[float]:
    """The highest values, unless the lowest vary far more, as in a dip."""
    rise, dip = (max(each, default=0) - min(each, default=0) for each in (highs, lows))
    return [float(f"{value:.6g}") for value in (lows if dip > 2 * rise else highs)]


def _alarm(alarm: AlarmState) -> Document:
    level = alarm.level
    return alarm.name._asdict() | {
        "state": alarm.status,
        "reason": alarm.reason or None,
        "since": alarm.t,
        "value": alarm.value,
        "field": level.field,
        "side": level.side,
        "level": level.threshold,
        "unit": level.unit,
        "cause": alarm.cause and text.title(alarm.cause),
    }


def stream(status: Status, key: Key, span: float | None) -> Document | None:
    """All about one stream, at the resolution that suits `span` seconds; None if there is none."""
    router = next((r for r in status.routers if key in r.groups or key in r.evicted), None)
    if router is None:
        return None
    task, group = router.tasks[key.stage], router.groups.get(key)
    past, store = status.history.streams.get("/".join(key)) or Past(), status.history.store
    dt = 0.0 if past.trace is None else float(store.header(past.trace)["dt"])
    span = span or next((each for each in SPANS if each >= 50 * dt), math.inf)
    buffer = next((k for k, each in enumerate(SPANS) if each >= span), len(SPANS) - 1)
    panels: list[Document] = []
    for view, slot in ((past.view, past.trace), (View((ERRORS,)), past.errors)):
        if view and slot is not None:
            panels += _panels(task, view, store, slot, buffer, span)

    reports = list(group.reports()) if group else router.evicted[key].reports
    states = (status.alarms.get(AlarmName(*key, alarm)) for alarm in task.alarms)
    gauges, curves = _present(group) if group else ([], [])
    return _summary(status, router, key) | {
        "time": time.time(),
        "task": task.task,
        "span": span,
        "panels": panels,
        "curves": [
            {"title": curve.title, "x_label": curve.x_label, "unit": curve.unit}
            | {"x": np.asarray(curve.x, float).tolist()}
            | {"lines": {name: np.asarray(y, float).tolist() for name, y in curve.lines.items()}}
            for curve in curves
        ],
        "gauges": [
            {"name": name, "value": float(value), "node": node, "labels": dict(labels)}
            for name, value, node, labels in gauges
        ],
        "alarms": [_alarm(each) for each in states if each],
        "events": list(past.events),
        "samples": {
            name: sum(getattr(report, name) for report in reports)
            for name in ("received", "used", "queued", "lost")
        },
        "dropped": sum((Counter(report.dropped) for report in reports), Counter[str]()),
        "last_refusal": group and group.refusal and str(group.refusal),
    }


def _panels(
    task: Task, view: View, store: PeakStore, slot: int, buffer: int, span: float
) -> Iterator[Document]:
    t, pairs = store.read(slot, buffer)
    first = int(np.searchsorted(t, t[-1] - span)) if len(t) else 0
    dt, times = float(store.header(slot)["dt"]), t[first:].tolist()
    for panel in view.panels:
        lines = []
        for line in panel.lines:
            low, high = pairs[view.place(line), :, first:].tolist()
            style = {"label": line.label, "style": line.style, "ahead": line.ahead * dt}
            lines.append(style | {"low": low, "high": high})
        names = {"title": panel.title, "unit": panel.unit}
        yield names | {"t": times, "lines": lines, "limits": list(_limits(task, panel))}


def _limits(task: Task, panel: Panel) -> Iterator[Document]:
    for name, each in alarms_of(task).items():
        if panel.shows(each):
            yield {"alarm": name, "side": each.level.side, "level": each.threshold}


def _present(group: Group) -> tuple[list[Gauge], list[Curve]]:
    try:
        gauges, live = group.gauges(), group.stream()
        curves = group.task.summary().curves(live) if live else ()
        return gauges, [*_msd_by_node(gauges), *curves]
    except Exception:
        log.exception("stage %r can't read its gauges on %r", *group.key)
        return [], []


def _msd_by_node(gauges: list[Gauge]) -> Iterator[Curve]:
    values = {(name, node): value for name, value, node, _ in gauges}
    if nodes := sorted(node for name, node in values if name == "msd" and node is not None):
        lines = {
            label: np.array([decibels(values.get((name, node))) for node in nodes])
            for name, label in (("msd", "Measured"), ("msd_predicted", "Theory"))
        }
        yield Curve("MSD of each node", "Node", "dB", np.array(nodes), lines)
