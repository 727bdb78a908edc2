"""One stage on one stream, with the calls that the array tasks' tests need."""

import numpy as np

from qstream import Frame
from qstream.core import named
from qstream.core.settings import Limits
from qstream.engine.router import Router
from qstream.offline.library import as_samples
from qstream.tasks import read_task


class Staged:
    def __init__(self, task, **keys):
        self.task = read_task({"task": task} | keys)
        self.router, self.summary = (
            Router({"a": self.task}, Limits(), live=False),
            self.task.summary(),
        )
        self.truth, self._next = {}, 0

    def run(self, fields, dt=None, seq=None):
        fields = {name: as_samples(name, values) for name, values in fields.items()}
        frame = Frame("stream", fields, self._next if seq is None else seq, dt=dt)
        self._next, published = frame.seq + len(frame), None
        for rows in self.router.process([frame], 0.0).rows():
            self.summary.add(rows.in_full, {}, None)
            published = rows.published.fields
        (self._group,) = self.router.groups.values()
        if error := self._group.failure or self._group.refusal:
            raise error
        return published

    def after(self, fields, **keywords):
        self.run(fields, **keywords)
        return self

    @property
    def stream(self):
        return self._group.stream()._replace(truth=self.truth)

    @property
    def weights(self):
        return self.task.learned(self.stream).weights

    def gauge(self, name, reference=None):
        """By node."""
        self._group.truth = self.truth
        self._group.refresh_slow_gauges()
        found = self._group.gauges()
        wanted = name, reference
        return {
            g.node: g.value for g in found if (g.name, dict(g.labels).get("reference")) == wanted
        }

    def curve(self):
        """What the live page draws of its present state, as (x, y), or None."""
        curves = self.task.summary().curves(self.stream)
        return next(((curve.x, *curve.lines.values()) for curve in curves), None)

    def figures(self):
        return {each.name: each.value for each in self.summary.figures(self.stream, None)}

    def loaded(self, saved, meaning, fields):
        """This stage, going on from saved arrays. A sample of `fields` gives the layout."""
        self.run({name: values[:1] for name, values in fields.items()})
        stream = self.stream
        named.fill(stream.state, dict(named.arrays(self.task.start(stream.layout))))
        self.task.load(stream, saved, meaning)
        return self

    def edited(self, fields, **keys):
        """A stage with other keys that goes on from this one's checkpoint."""
        saved = {name: values.copy() for name, values in self.task.save(self.stream).items()}
        other = Staged(self.task.task, **keys)
        other.loaded(saved, self.task.meaning(self.stream.layout), fields)
        other.stream.counters[:] = self.stream.counters
        return other


def cut(fields, start, stop=None):
    return {name: values[start:stop] for name, values in fields.items()}


def assert_same(pieces, whole):
    for name, values in whole.items():
        np.testing.assert_array_equal(np.concatenate([each[name] for each in pieces]), values, name)
