"""Which values are kept of a task's results. It is stored, so that a report needs no task."""

import functools
import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.batch import Batch
from qstream.toolkit.outputs import Column, Output
from qstream.toolkit.task import Layout, Task, alarms_of, outputs_of
from qstream.toolkit.view import Line, Panel

MOST_MEASURED = 512
ERRORS = Panel("Error and MSD", "dB", (Line("MSE", "mse"), Line("MSD", "msd", style="dashed")))
"""These come last among the values. They are read from gauges, not from rows."""


class Value(NamedTuple):
    field: str
    part: str
    """Tells it from the field's other values."""
    label: str
    unit: str
    is_measured: bool = False
    is_labelled: bool = False
    """Whether its output has a label, and so is meant for people."""
    origin: float = math.nan
    """For an angle, the lowest that it can be."""

    @property
    def is_compass(self) -> bool:
        return self.origin == 0


@dataclass(frozen=True, eq=False)
class Schema:
    """In `panels`, each line's `component` is an index of `values`."""

    task: str
    roles: str
    values: tuple[Value, ...]
    panels: tuple[Panel, ...]

    @functools.cached_property
    def text(self) -> str:
        return json.dumps([self.task, self.roles, self.values, self.panels])

    @classmethod
    def from_text(cls, text: str) -> Self:
        task, roles, values, panels = json.loads(text)
        graphs = (Panel(name, unit, tuple(map(Line._make, of))) for name, unit, of, _ in panels)
        return cls(task, roles, tuple(map(Value._make, values)), tuple(graphs))

    @functools.cached_property
    def number(self) -> int:
        return number_of(self.text)

    @functools.cached_property
    def origins(self) -> Floats:
        return np.array([value.origin for value in self.values])

    @property
    def reported(self) -> list[int]:
        """The measured values; or, of a task that declares none, those of its first graph."""
        measured = [k for k, value in enumerate(self.values) if value.is_measured]
        return measured or [index_of(line) for line in self.panels[0].lines]

    @property
    def main(self) -> list[int]:
        """Those of the first reported output that is no angle, such as a gust at each node."""
        sizes = [k for k in self.reported if math.isnan(self.values[k].origin)] or self.reported
        return [k for k in sizes if self.values[k].field == self.values[sizes[0]].field]


def index_of(line: Line) -> int:
    """The value that a line of a schema's panel draws."""
    assert isinstance(line.component, int)
    return line.component


def number_of(*names: object) -> int:
    """An identifier for SQLite that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(ascii(names).encode(), digest_size=7).digest())


class Extraction:
    """Takes the values of a schema from one task's results."""

    def __init__(self, task: Task, layout: Layout) -> None:
        self._outputs, columns = outputs_of(task), task.columns(layout)
        self._columns, self.has_own_rows = columns.outputs, columns.rows is not None
        self._values: dict[tuple[str, object], Value] = {}
        self._lines: dict[Line, int] = {}
        self._sources: list[list[int]] = []
        for line, label in list(self._measured(task))[:MOST_MEASURED]:
            self._add(line, label, is_measured=True)
        panels = []
        for panel in task.view(layout):
            live = [line for line in panel.lines if line.live]
            lines = (line._replace(component=self._add(line, line.label)) for line in live)
            panels += [Panel(panel.title, panel.unit, tuple(lines))] * bool(live)

        values = [*self._values.values()]
        errors = (line._replace(component=k) for k, line in enumerate(ERRORS.lines, len(values)))
        panels.append(ERRORS._replace(lines=tuple(errors)))
        values += [Value(line.field, "", line.label, ERRORS.unit) for line in ERRORS.lines]
        self.schema = Schema(task.task, task.roles, tuple(values), tuple(panels))
        self.sources = np.array(self._sources, np.int64).reshape(-1, 3)
        """For each value, the `columns` of itself, and of the lowest and highest behind it."""
        self._reads = [(e.field, None if self._is_whole(e) else e) for e in self._lines]
        self.watched = {name: self._watched(task, name) for name in task.alarms}
        """For each alarm, the values among which the peak of a stoppage is sought."""

    def columns(self, results: Batch) -> Floats:
        fields = results.fields | results.unpublished
        parts = [
            fields[name] if line is None else line.values(fields[name])
            for name, line in self._reads
        ]
        return np.concatenate(parts or [np.empty(0)], dtype=float).reshape(-1, len(results.t))

    def _is_whole(self, line: Line) -> bool:
        """Whether a line's values are its field as it stands, as most are."""
        column = self._columns.get(line.field, Column((0,)))
        return line.component == 0 and not column.shape and column.dtype is not complex

    def _measured(self, task: Task) -> Iterator[tuple[Line, str]]:
        """Those that only stand behind another measured output become its extremes."""
        measured = [each for each in self._outputs.values() if each.is_measured]
        behind = {name for each in measured for name in _behind(each)}
        for output in (each for each in measured if each.name not in behind):
            column, name = self._columns.get(output.name, Column((0,))), output.name
            for k, (node, place) in enumerate(output.places(column.shape)):
                site = [] if node is None else [task.ring[node] if task.ring else f"node {node}"]
                label = output.label or name.replace("_", " ")
                words = [label, *(axis.word(n) for axis, n in place.items()), *site]
                floats = range(2 * k, 2 * k + 2) if column.dtype is complex else k
                yield Line("", name, floats), ", ".join(words)

    def _add(self, line: Line, label: str, *, is_measured: bool = False) -> int:
        """The index of the value that a line draws."""
        if (key := (line.field, line.component)) not in self._values:
            output = self._outputs.get(line.field, Output(line.field))
            origin = max(output.range[0], -180.0) if output.unit == "°" else math.nan
            marks = is_measured, bool(output.label), origin
            self._values[key] = Value(line.field, str(line.component), label, output.unit, *marks)
            own = self._column(line, output.judged_as, line.field)
            extremes = _behind(output)[1:] if output.is_measured else ("", "")
            names = own, *(self._column(line, name, own) for name in extremes)
            lines = (Line("", name, line.component) for name in names)
            self._sources.append([self._lines.setdefault(n, len(self._lines)) for n in lines])
        return list(self._values).index(key)

    def _column(self, line: Line, name: str, otherwise: str) -> str:
        is_alike = (
            name in self._columns and self._columns[name][:2] == self._columns[line.field][:2]
        )
        return name if is_alike else otherwise

    def _watched(self, task: Task, alarm: str) -> list[int]:
        evidence, component = alarms_of(task)[alarm], task.alarms[alarm].component
        field = self._outputs[evidence.field]
        if evidence.measured and not field.is_measured:  # A forecast's peak is no measurement.
            of_it = (
                k
                for k, value in enumerate(self.schema.values)
                if value.is_measured
                and evidence.measured in (value.field, *_behind(self._outputs[value.field]))
            )
            return list(of_it) or self.schema.main
        column = self._columns.get(field.name, Column((0,)))
        nodes = len({node for node, _ in field.places(column.shape)})
        each = max(math.prod(column.shape) // max(nodes, 1), 1)
        return [
            k
            for k, (name, part) in enumerate(self._values)
            if name == field.name
            and (component is None or (isinstance(part, int) and part % each == component))
        ]


def _behind(output: Output) -> tuple[str, str, str]:
    return output.judged_as, output.measured_low, output.measured_high
