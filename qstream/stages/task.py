"""`Task`: one class that says all that qstream needs to know about a kind of stage."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import ConfigDict, model_validator

from qstream import named
from qstream.alarms.state import Level
from qstream.arrays import Array, Floats, Integers
from qstream.batch import Batch
from qstream.errors import RefusalError, StateMismatchError
from qstream.frame import Frame
from qstream.settings import suggest
from qstream.stages.settings import AlarmSettings, StageSettings, read_level
from qstream.stages.summary import Summary
from qstream.stages.view import Curve, Line, Panel

Layout: TypeAlias = Any
"""What a task's sizes depend on besides its settings, such as a count of sensors or a rate: any
hashable value. Streams of one layout share a bank."""

RESTART = 2**40
"""The gap between two runs: longer than any memory."""
LARGEST_SAMPLE = 1e100
"""A value beyond this is counted as missing, since its square could overflow a sum."""
_MOST_LINES = 4
SIDE = "side"
"""The field that holds a stage's side streams, shaped (n, streams, 1 + values): the age in seconds
of each one's newest sample at or before the row, then its `side_values`. NaN if there is none."""


class Column(NamedTuple):
    """A field's shape in one sample, and its kind of number: float, complex or int."""

    shape: tuple[int, ...] = ()
    dtype: type = float
    published: bool = True
    """Otherwise only alarms, gauges, events, summaries and plots see it. Nor is an empty one."""


class Columns(NamedTuple):
    """The fields that `run` gets, in order. An output named "flag" gives the shape of the flags."""

    inputs: dict[str, Column]
    outputs: dict[str, Column]
    nodes: int = 1
    rows: tuple[float, int] | None = None
    """None for a row of results for each sample. With (share, extra), `run` has room for share ×
    samples + extra rows, writes each one's "seq" and "t" as outputs, and returns their count."""


class Segment(NamedTuple):
    """Consecutive samples of one stream, and room for their results.

    Each input and output is a 2-D array of floats with a row for each sample. A row holds its
    column's shape in C order, with two floats for a complex number.
    """

    inputs: tuple[Floats, ...]
    """Other stages read them too, so they must not be changed. An absent field is NaN."""
    outputs: tuple[Floats, ...]
    """NaN until they are written."""
    flag: Integers
    """Likewise 2-D; zero until it is written."""
    t: Floats
    """The time of each sample."""
    dt: float
    """The interval that was stated, or measured from the times; otherwise 0."""
    gap: int
    """The samples that never arrived just before these, or `RESTART` before a new run."""
    counters: Array
    """A record of `NODE_COUNTERS` for each node."""


class Stream(NamedTuple):
    """One stream or ring of a stage, as a task's Python methods see it. The arrays are live."""

    layout: Layout
    constants: Any
    state: Any
    counters: Array
    truth: Mapping[str, Array]
    """What a simulator last sent of its true weights in this run."""


class Gauge(NamedTuple):
    """A present value, exported as `qstream_<name>`."""

    name: str
    value: float
    node: int | None = None
    labels: tuple[tuple[str, str], ...] = ()


class Evidence(NamedTuple):
    """What an alarm goes by. The worst node counts, and a value that is not finite says nothing."""

    field: str
    unusable: int = -1
    """The flags under which `field` can neither raise nor clear the alarm: by default, all."""
    measured: str | None = None
    """A column of measured values, NaN where there is none. Past the level, they raise the alarm
    whatever their flag, even if they came late, and keep it from clearing."""
    unit: str | None = None
    """That of the field, for levels that have one: "m/s", "V" or "Hz"."""
    label: str | None = None
    """What people are told that a value of the field is: by default, the field's name."""
    measured_label: str | None = None
    """The same for a value of `measured`."""


class Task(StageSettings, ABC):
    """A kind of stage. An instance is one `[stages.NAME]` table, and its annotated attributes are
    the table's keys. It holds no state: that is kept for each stream, in arrays of fixed size.

    A task needs `input_fields`, `output_fields`, `start` and `run`. The rest have defaults.
    """

    model_config = ConfigDict(ignored_types=(tuple, str))

    roles: ClassVar[str] = "columns"
    """The samples that it takes from a file: wind, voltage, array, network, or named columns."""
    gauges: ClassVar[dict[str, str]] = {}
    """The name and meaning of each of its own gauges."""
    plot: ClassVar[str] = "qstream.cli.plots.fields:FieldsPlot"
    """The class that draws `replay --plot`."""
    unsaved: ClassVar[tuple[str, ...]] = ()
    """The dotted names, or their beginnings, of state that no result depends on."""
    side_width: ClassVar[int] = 1
    """The count of its `side_values`."""

    @property
    @abstractmethod
    def input_fields(self) -> tuple[str, ...]:
        """The fields that it reads, the main one first. A frame needs at least one of them."""

    @property
    @abstractmethod
    def output_fields(self) -> tuple[str, ...]:
        """The fields that its results can have, the main one first."""

    @property
    def alarm_field(self) -> str:
        """What an alarm watches unless it names a field."""
        return self.output_fields[0]

    def layout(self, frame: Frame) -> Layout:
        """The layout of such frames, or a `RefusalError`. Only its shapes and `dt` may count.

        A ring's fields come as (n, nodes, ...). If it refuses for "rate" and the stream has times,
        it is asked again once their interval is known. If it refuses for "field", it is asked again
        with the fields that the stream began with, as NaN.
        """
        return read_field(frame, self.input_fields[0]).shape[1:]

    def remarks(self, frame: Frame) -> Iterable[str]:
        """What the log should say once about such frames, such as that a horizon was rounded."""
        return ()

    def columns(self, layout: Layout) -> Columns:
        """By default, every field is real and has the shape of the main input."""
        each = Column(layout)
        inputs, outputs = self.input_fields, self.output_fields
        return Columns(dict.fromkeys(inputs, each), dict.fromkeys(outputs, each))

    def prepare(self, layout: Layout, fields: dict[str, Array]) -> dict[str, Array]:
        """Turn received fields into the input columns, row by row: rows may be of many streams."""
        return fields

    def constants(self, layout: Layout) -> Any:
        """The settings as `run` gets them, and any scratch: numbers, arrays, or tuples of them."""
        return ()

    def state_bytes(self, layout: Layout) -> int:
        """Roughly what `start` would take, if a layout could make that too much to try."""
        return 0

    @abstractmethod
    def start(self, layout: Layout) -> Any:
        """The state of a stream that has learned nothing: a named tuple of arrays, or of such."""

    @staticmethod
    @abstractmethod
    def run(constants: Any, state: Any, segment: Segment) -> int | None:
        """Take the next samples. Decorate it with `qstream.compiled` to have it compiled."""

    def example(self) -> Frame:
        """A small frame that the stage takes, on which it is compiled ahead of need."""
        nodes = (len(self.ring),) if self.ring else ()
        return Frame("", {name: np.ones((1, *nodes)) for name in self.input_fields}, dt=1.0)

    def measure(self) -> "Task":
        """A small task that gives alarms the measured values of frames that this one has not taken.

        It takes the same frames, and refuses as few as it can. Its outputs are the columns of
        measured values that the alarms name, and "flag".
        """
        return self

    def evidence(self, alarm: AlarmSettings) -> Evidence:
        """What this alarm goes by, or a `ValueError` that says why it could never fire."""
        return Evidence(alarm.field or self.alarm_field)

    def level(self, alarm: AlarmSettings) -> Level:
        """An alarm's level as its readers are told it."""
        evidence, field = self.evidence(alarm), alarm.field or self.alarm_field
        unit = evidence.unit
        written = alarm.written_unit or unit or ""
        return Level(
            field=field,
            side=alarm.side,
            threshold=alarm.levels(unit)[0],
            unit=unit,
            written_unit=written,
            scale=read_level(f"1 {written}", unit),
            label=evidence.label or field,
            measured_label=evidence.measured_label or f"measured {field}",
        )

    def events(self, results: Batch) -> Iterable[tuple[int, Frame]]:
        """Events in these results: the index of a segment, and a frame of all that it holds.

        They are published on `<stage>/<stream>/events`.
        """
        return ()

    def side_streams(self, stream: str) -> tuple[str, ...]:
        """Other streams, or other stages' results, that this stream's rows get as `SIDE`."""
        return ()

    def side_values(self, frame: Frame) -> Floats:
        """What is wanted of a side stream's frame, as (n, `side_width`); or a `RefusalError`."""
        raise NotImplementedError

    def read_gauges(self, stream: Stream) -> Iterable[Gauge]:
        """The gauges that are cheap enough to read at each scrape."""
        return ()

    def read_slow_gauges(self, stream: Stream) -> Iterable[Gauge]:
        """The costly ones, such as an MSD, which are read in turn. This changes no state."""
        return ()

    def view(self, layout: Layout) -> Iterable[Panel]:
        """The live page's graphs. The very first line is the stream's present value.

        By default, each of the first outputs has one, with its first values or else its size.
        """
        outputs = self.columns(layout).outputs
        for name in [name for name in self.output_fields if name != "flag"][:_MOST_LINES]:
            count, is_complex = math.prod(outputs[name].shape), outputs[name].dtype is complex
            labels = [f"{name} {k}" if count > 1 else name for k in range(min(count, _MOST_LINES))]
            lines = [Line(label, name, k) for k, label in enumerate(labels)]
            if count:
                yield Panel(name, "", (Line(f"|{name}|", name),) if is_complex else tuple(lines))

    def curves(self, stream: Stream) -> Iterable[Curve]:
        """Its graphs of the present state. They are made only while someone looks."""
        return ()

    def summary(self) -> Summary:
        """A new record of one stream's replay."""
        return Summary()

    def meaning(self, layout: Layout) -> dict[str, Any]:
        """Whatever gives the state its meaning and does not show in its shapes, as JSON values."""
        return {}

    def save(self, stream: Stream) -> dict[str, Array]:
        """What was learned or is pending, by name. The arrays may be live."""
        state = named.arrays(stream.state)
        return {name: values for name, values in state if not name.startswith(self.unsaved)}

    def load(self, stream: Stream, saved: Mapping[str, Array], meaning: dict[str, Any]) -> None:
        """Go on from what `save` gave, maybe under other settings, or raise StateMismatchError."""
        if meaning != (now := self.meaning(stream.layout)):
            raise StateMismatchError(f"it was learned with {meaning}, not {now}")
        named.fill(stream.state, saved)

    def describe(self) -> str:
        """What the stage would do, in a line."""
        streams = f"the ring {', '.join(self.ring)}" if self.ring else ", ".join(self.streams)
        shown = {"task", "streams", "ring", "history", "alarms"}
        chosen = self.model_dump(mode="json", exclude_unset=True, exclude=shown)
        details = [f"{key} = {value}" for key, value in chosen.items()]
        details += [f"history {each.files}" for each in self.history]
        for name, alarm in self.alarms.items():
            details.append(f"alarm {name}, {self.describe_alarm(alarm)}")
        return "; ".join([f"{self.task} of {self.input_fields[0]} on {streams}", *details])

    def describe_alarm(self, alarm: AlarmSettings) -> str:
        """Such as "upper above 40 knots (20.5778 m/s)"."""
        unit, level = self.evidence(alarm).unit, alarm.level
        plain = f"{alarm.levels(unit)[0]:g} {unit or ''}".strip()
        shown = (
            f"{level} ({plain})"
            if isinstance(level, str) and level.lower() != plain.lower()
            else plain
        )
        return f"{alarm.field or self.alarm_field} {alarm.side} {shown}"

    @model_validator(mode="after")
    def _check_alarms(self) -> Self:
        for name, alarm in self.alarms.items():
            try:
                if alarm.field and alarm.field not in self.output_fields:
                    advice = suggest(alarm.field, list(self.output_fields))
                    raise ValueError(f"results have no {alarm.field!r}; {advice}")
                alarm.levels(self.evidence(alarm).unit)
            except ValueError as error:
                raise ValueError(f"alarm {name!r}: {error}") from None
        return self


def read_field(frame: Frame, name: str) -> Array:
    """A field that the task can't do without."""
    values = frame.fields.get(name)
    if values is None:
        present = ", ".join(map(repr, frame.fields))
        raise RefusalError("field", f"expected the field {name!r}, got {present}")
    return values
