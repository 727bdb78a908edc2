"""A frequency stage under the pipeline, as these tests drive it."""

from pathlib import Path

import numpy as np
import pytest

from qstream.core.frame import Frame
from qstream.engine.router import Router
from qstream.engine.snapshot import Key
from qstream.tasks.frequency import Frequency
from sensors.grid import Grid

RATE = 3200
KEY = Key("f", "grid")
_SHARED = Path(__file__).parents[4] / "shared"


def shared(name):
    if not (_SHARED / name).exists():
        pytest.skip(f"../shared/{name} is absent")
    return _SHARED / name


def record(seconds=1.0, **options):
    grid = Grid(**{"seed": 1} | options)
    return grid.read(round(seconds * grid.rate))


class Run:
    """A stage and all that it has given. The columns of its results are attributes."""

    def __init__(self, voltage=None, rate=RATE, *, start=0.0, saved=None, **settings):
        self.task, self.dt, self.start = Frequency(**settings), 1 / rate, start
        self.router = Router({"f": self.task}, load=lambda _: saved)
        self.rows, self.events, self.changes, self.next = [], [], [], 0
        self._summary = self.task.summary()
        if voltage is not None:
            self.feed(voltage)

    def feed(self, voltage, *, seq=None, run=None):
        seq = self.next if seq is None else seq
        fields = {"voltage": np.ascontiguousarray(voltage)}
        frame = Frame("grid", fields, seq, self.start + seq * self.dt, self.dt, run)
        self.next = seq + len(voltage)
        results = self.router.process([frame], self.next * self.dt)
        assert self.group.failure is None
        self.changes += results.alarm_events()
        for rows in (frame for batch in results.batches for frame in batch.in_full() if len(frame)):
            self.rows.append(rows)
            self._summary.add(rows, {}, None)
        for event in (event.frame for event in results.events if event.alarm is None):
            self.events.append(event)
            self._summary.events.add(event)
        return self

    def __getattr__(self, name):
        return np.concatenate([rows.fields[name] for rows in self.rows])

    @property
    def t(self):
        return np.concatenate([rows.t for rows in self.rows])

    @property
    def trusted(self):
        return self.flag == 0

    @property
    def group(self):
        return self.router.groups[KEY]

    @property
    def report(self):
        return next(self.group.reports())

    def figures(self, node=None):
        return list(self._summary.figures(self.group.stream(), node))

    def summary(self, node=None):
        return {figure.name: figure.value for figure in self.figures(node)}

    def gauges(self):
        self.group.refresh_slow_gauges()
        return {(g.name, *dict(g.labels).values()): g.value for g in self.group.gauges()}

    def states(self, alarm):
        """Each change of an alarm, as (state, time)."""
        return [(change.state, change.t) for change in self.changes if change.alarm == alarm]

    def worst(self, grid):
        return np.abs(self.frequency_hz - grid.frequency_at(self.t))[self.trusted].max()

    def flags(self, start, stop):
        return set(self.flag[(self.t > start) & (self.t < stop)].tolist())
