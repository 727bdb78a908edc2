"""The JSON of `/api` that tells of the present. A number that is not finite becomes null."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from qstream.alarms import text
from qstream.alarms.state import NO_SAMPLES, WARMING_UP, AlarmName, AlarmState
from qstream.archive.schema import index_of
from qstream.archive.traces import SHORT, Newest
from qstream.engine.arrivals import EARLIEST_DATE
from qstream.engine.counters import SILENT_INTERVALS, silent_after
from qstream.engine.group import Group
from qstream.engine.router import Router
from qstream.engine.snapshot import Key
from qstream.monitoring.health import Health, decibels
from qstream.monitoring.status import Status
from qstream.toolkit.counters import Flag
from qstream.toolkit.outputs import Gauge
from qstream.toolkit.view import Curve

log = logging.getLogger(__name__)

Document: TypeAlias = dict[str, Any]

LATE_SECONDS = 3.0
OLD_SECONDS = 60.0
"""Data is old if it was so far behind when it came, besides some of its intervals."""
DROPPING_SHARE = 0.1
_OF_A_START = (NO_SAMPLES, WARMING_UP)
"""Until its first event, an alarm has no time."""
_FAULTS = {Flag.STUCK: "stuck", Flag.NO_SIGNAL: "no signal", Flag.BAD_REFERENCE: "bad reference"}
_PASSING = {Flag.MISSING: "missing", Flag.WARMING_UP: "warming up"}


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


def streams(status: Status, earlier: Mapping[Key, Newest]) -> Iterator[Document]:
    return (_summary(status, earlier, router, key) for router, key in _keys(status))


def alarms(status: Status) -> Iterator[Document]:
    return map(_alarm, status.alarms)


def newest_of(status: Status, earlier: Mapping[Key, Newest], key: Key) -> Newest | None:
    """A stream's last results, if need be from before this daemon started."""
    if (own := status.recorder.streams.get("/".join(key))) and (newest := own.newest()):
        return newest
    return earlier.get(key)


def _summary(status: Status, earlier: Mapping[Key, Newest], router: Router, key: Key) -> Document:
    newest, health = newest_of(status, earlier, key), status.health.get(key) or Health()
    document: Document = {"stage": key.stage, "stream": key.group}
    document |= _condition(router, key, newest, health)
    document |= {"skill": health.skill, "msd_db": health.msd, "dropped_share": health.dropped}
    if newest:
        panel = newest.schema.panels[0]
        place = index_of(line := panel.lines[0])
        document |= {"label": line.label, "unit": panel.unit, "value": newest.values[place]}
        if (own := status.recorder.streams.get("/".join(key))) and (rows := own.detail(SHORT)):
            cells = rows.cells[:, place]
            document["sparkline"] = _peaks(cells["low"].tolist(), cells["high"].tolist())
    return document


def _condition(router: Router, key: Key, newest: Newest | None, health: Health) -> Document:
    """A stream's state, and the age of what is known of it."""
    now, group = time.time(), router.groups.get(key)
    if group:
        # A ring is as late as its latest node.
        age, interval = max(group.silence(now), key=lambda each: each[0] / silent_after(each[1]))
    else:
        age, interval = now - min(r.last_seen for r in router.evicted[key].reports), 0.0
    if age >= now:
        return {"state": "waiting", "age": None}

    late = max(LATE_SECONDS, SILENT_INTERVALS * interval)
    is_dated = newest and newest.t > EARLIEST_DATE and newest.run >= 0
    data_age = now - newest.t if newest and is_dated else 0.0
    is_old = bool(newest and data_age - age > OLD_SECONDS + SILENT_INTERVALS * newest.dt)
    document: Document = {"age": data_age if is_old else age}
    cause = group and group.refusal and str(group.refusal)
    if age > late:
        return document | {"state": "silent" if age > silent_after(interval) else "late"}
    if newest and math.isnan(newest.arrival) and not (cause or is_old):
        return document | {"state": "awaiting"}
    if not (newest and now - newest.arrival <= 2 * late + 1):
        return document | {"state": "no results", "cause": cause}
    states = (
        *["old data"] * is_old,
        *(word for flag, word in _FAULTS.items() if newest.flag & flag),
        *["dropping"] * (health.dropped >= DROPPING_SHARE),
        *(word for flag, word in _PASSING.items() if newest.flag & flag),
    )
    return document | {"state": next(iter(states), "ok")}


def _peaks(lows: list[float], highs: list[float]) -> list[float]:
    """The highest values, unless the lowest vary far more, as in a dip."""
    rise, dip = (max(each, default=0) - min(each, default=0) for each in (highs, lows))
    return [float(f"{value:.6g}") for value in (lows if dip > 2 * rise else highs)]


def _alarm(alarm: AlarmState) -> Document:
    level = alarm.level
    return alarm.name._asdict() | {
        "state": alarm.status,
        "reason": alarm.reason or None,
        "since": None if alarm.number < 0 and alarm.reason in _OF_A_START else alarm.t,
        "value": alarm.value,
        "field": level.field,
        "side": level.side,
        "level": level.threshold,
        "unit": level.unit,
        "cause": alarm.cause and text.title(alarm.cause),
    }


def stream(status: Status, earlier: Mapping[Key, Newest], key: Key) -> Document | None:
    """One stream's present; None if there is no such stream."""
    router = next((r for r in status.routers if key in r.groups or key in r.evicted), None)
    if router is None:
        return None
    task, group = router.tasks[key.stage], router.groups.get(key)
    reports = list(group.reports()) if group else router.evicted[key].reports
    states = (status.alarms.get(AlarmName(*key, alarm)) for alarm in task.alarms)
    gauges, curves = _present(group) if group else ([], [])
    return _summary(status, earlier, router, key) | {
        "time": time.time(),
        "task": task.task,
        "curves": [
            {"title": curve.title, "x_label": curve.x_label, "unit": curve.unit}
            | {"x": np.asarray(curve.x, float).tolist(), "marks": curve.marks}
            | {"lines": {name: np.asarray(y, float).tolist() for name, y in curve.lines.items()}}
            for curve in curves
        ],
        "gauges": [
            {"name": name, "value": float(value), "node": node, "labels": dict(labels)}
            for name, value, node, labels in gauges
        ],
        "alarms": [_alarm(each) for each in states if each],
        "samples": {
            name: sum(getattr(report, name) for report in reports)
            for name in ("received", "used", "queued", "lost")
        },
        "dropped": sum((Counter(report.dropped) for report in reports), Counter[str]()),
        "last_refusal": group and group.refusal and str(group.refusal),
    }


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
