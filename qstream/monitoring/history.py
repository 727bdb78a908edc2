"""What the live page shows of the recent past: each stream's lines, errors and events."""

import logging
import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from qstream.alarms.state import STATUS
from qstream.arrays import Floats
from qstream.batch import SEGMENT, Batch
from qstream.monitoring.peaks import PeakStore
from qstream.pipeline.group import Group
from qstream.pipeline.results import Event, Results
from qstream.pipeline.router import Router
from qstream.stages.task import Layout, Task
from qstream.stages.view import Line, Panel

log = logging.getLogger(__name__)

MOST_EVENTS = 20
"""Those kept of each stream."""
ERRORS = Panel("Error and MSD", "dB", (Line("MSE", "mse"), Line("MSD", "msd", style="dashed")))


class View:
    """A task's panels for one layout, and the distinct values that their lines draw."""

    def __init__(self, panels: tuple[Panel, ...]) -> None:
        self.panels = panels
        lines = {(line.field, line.component): line for each in panels for line in each.lines}
        self.sources, self._lines = list(lines), list(lines.values())
        self.newest_only = np.array([line.style == "dots" for line in lines.values()], bool)

    def place(self, line: Line) -> int:
        return self.sources.index((line.field, line.component))

    def values(self, rows: Batch) -> Floats:
        columns, values = rows.fields | rows.unpublished, np.empty((len(self.sources), len(rows.t)))
        for row, line in zip(values, self._lines, strict=True):
            row[:] = line.values(columns[line.field])
        return values


@dataclass(slots=True)
class Past:
    """That of one stage on one stream. `trace` and `errors` are slots of the store."""

    view: View | None = None
    trace: int | None = None
    errors: int | None = None
    events: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=MOST_EVENTS))


class History:
    def __init__(self) -> None:
        self.store = PeakStore()
        self.streams: dict[str, Past] = {}
        """By the name of their results."""
        self._views: dict[tuple[str, Layout], tuple[Task, View]] = {}
        self._errors = View((ERRORS,))

    def record(self, router: Router, results: Results) -> None:
        """Keep what a router has just made. A fault costs only the page."""
        try:
            for event in results.events:
                self._record_event(event)
            for rows in results.batches:
                stage = rows.streams[0].partition("/")[0]
                self._record_rows(rows, self._view(stage, router.tasks[stage], rows.layout))
        except Exception:
            log.exception("the live page can't keep some results")

    def _view(self, stage: str, task: Task, layout: Layout) -> View:
        before, view = self._views.get((stage, layout), (None, None))
        if before is not task or view is None:
            panels = tuple(_live(task.view(layout)))
            view = view if view and view.panels == panels else View(panels)
            self._views[stage, layout] = task, view
        return view

    def _record_rows(self, rows: Batch, view: View) -> None:
        known = map(self.streams.get, rows.streams)
        slots = [past.trace if past and past.view is view else -1 for past in known]
        if -1 in slots:
            slots = [self._trace(name, view) for name in rows.streams]
        flag = rows.fields["flag"].reshape(len(rows.t), -1)
        t = np.ascontiguousarray(rows.t)
        self.store.write(
            np.array(slots), rows.segments, t, flag, view.values(rows), view.newest_only
        )

    def _trace(self, name: str, view: View) -> int:
        past = self._past(name)
        if past.view is not view or past.trace is None:
            if past.trace is not None:
                self.store.remove(past.trace)
            past.view, past.trace = view, self.store.add(len(view.sources))
        return past.trace

    def _past(self, name: str) -> Past:
        return self.streams.get(name) or self.streams.setdefault(name, Past())

    def _record_event(self, event: Event) -> None:
        frame = event.frame
        if not len(frame) or (event.alarm and frame.fields["repeat"][0]):
            return
        frame = frame.cut(max(len(frame) - MOST_EVENTS, 0))
        words: dict[str, Any] = (frame.words or {}) | ({"state": STATUS} if event.alarm else {})
        for row, t in enumerate(frame.times().tolist()):
            values = {name: column[row].tolist() for name, column in frame.fields.items()}
            values |= {name: words[name][values[name]] for name in words.keys() & values.keys()}
            if event.alarm:
                values = {name: values[name] for name in ("state", "value", "reason")}
            self._past("/".join(event.key)).events.append({"t": t, "alarm": event.alarm} | values)

    def record_errors(self, group: Group, now: float) -> None:
        """Add a stream's present MSE and MSD, as the means over its nodes."""
        powers = (
            [float(node["recent_error"]) for node in group.nodes if node["scored"]],
            [gauge.value for gauge in group.gauges() if gauge.name == "msd"],
        )
        if any(powers):
            past = self._past(group.name)
            past.errors = self.store.add(len(powers)) if past.errors is None else past.errors
            self._write_errors(past.errors, now, [decibels(fmean(p or [0])) for p in powers])

    def _write_errors(self, slot: int, t: float, values: list[float]) -> None:
        segments, flag = np.zeros(1, SEGMENT), np.zeros((1, 1), np.int64)
        segments["count"] = 1
        columns = np.array([t]), flag, np.array(values).reshape(-1, 1), self._errors.newest_only
        self.store.write(np.array([slot]), segments, *columns)

    def compile(self) -> None:
        self._write_errors(slot := self.store.add(len(ERRORS.lines)), 0.0, [0.0, 0.0])
        self.store.remove(slot)

    def keep_only(self, names: Collection[str]) -> None:
        """Free the memory of all other streams."""
        for name in self.streams.keys() - names:
            past = self.streams.pop(name)
            for slot in {past.trace, past.errors} - {None}:
                self.store.remove(slot or 0)
        in_use = {past.view for past in self.streams.values()}
        self._views = {key: each for key, each in self._views.items() if each[1] in in_use}


def _live(panels: Iterable[Panel]) -> Iterator[Panel]:
    for panel in panels:
        if lines := tuple(line for line in panel.lines if line.live):
            yield panel._replace(lines=lines)


def decibels(power: float | None) -> float:
    return 10 * math.log10(power) if power and power > 0 else math.nan
