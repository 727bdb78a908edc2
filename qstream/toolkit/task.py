"""`Task`: one class that says all that qstream needs to know about a kind of stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import ConfigDict, model_validator

from qstream.core import named
from qstream.core.arrays import Array, Floats, Integers
from qstream.core.batch import Batch
from qstream.core.errors import RefusalError, StateMismatchError
from qstream.core.frame import Frame
from qstream.toolkit.evidence import Evidence, evidence_for
from qstream.toolkit.outputs import Column, Gauge, Output, is_name
from qstream.toolkit.settings import StageSettings
from qstream.toolkit.summary import Summary
from qstream.toolkit.view import Panel, plain_view

Layout: TypeAlias = Any
"""What a task's sizes depend on besides its settings, such as a count of sensors or a rate: any
hashable value. Streams of one layout share a bank."""

RESTART = 2**40
"""The gap between two runs: longer than any memory."""
LARGEST_SAMPLE = 1e100
"""A value beyond this is counted as missing, since its square could overflow a sum."""
SIDE = "side"
"""The field that holds a stage's side streams, shaped (n, streams, 1 + values): the age in seconds
of each one's newest sample at or before the row, then its `side_values`. NaN if there is none."""
_REPLACED = ("alarm_field", "evidence")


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


class Task(StageSettings, ABC):
    """A kind of stage. An instance is one `[stages.NAME]` table, and its annotated attributes are
    the table's keys. It holds no state: that is kept for each stream, in arrays of fixed size.

    A task needs `input_fields`, `output_fields`, `start` and `run`. The rest have defaults.
    """

    model_config = ConfigDict(ignored_types=(tuple, str))

    roles: ClassVar[str] = "columns"
    """The samples that it takes from a file: wind, voltage, array, network, or named columns."""
    gauges: ClassVar[dict[str, str]] = {}
    """The name and meaning of each of its gauges. An output's has its label by default."""
    side_width: ClassVar[int] = 1
    """The count of its `side_values`."""

    @property
    @abstractmethod
    def input_fields(self) -> tuple[str, ...]:
        """The fields that it reads, the main one first. A frame needs at least one of them."""

    @property
    @abstractmethod
    def output_fields(self) -> tuple[Output | str, ...]:
        """Each field that its results can have, or just its name. An alarm that names no field
        watches the first."""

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
        outputs = {n: Column(layout, float, o.published) for n, o in outputs_of(self).items()}
        return Columns(dict.fromkeys(self.input_fields, Column(layout)), outputs)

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

    def run_for(self, layout: Layout) -> Callable[[Any, Any, Segment], int | None]:
        """The `run` for one layout. A task overrides this if only some layouts can be compiled."""
        return self.run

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
        """The gauges that are no output's, and are cheap enough to read at each scrape."""
        return ()

    def read_slow_gauges(self, stream: Stream) -> Iterable[Gauge]:
        """The costly ones, such as an MSD, which are read in turn. This changes no state."""
        return ()

    def view(self, layout: Layout) -> Iterable[Panel]:
        """Its graphs against time. The very first line is the stream's present value."""
        return plain_view(outputs_of(self), self.columns(layout).outputs)

    def summary(self) -> Summary:
        """A new record of one stream's results."""
        return Summary()

    def meaning(self, layout: Layout) -> dict[str, Any]:
        """Whatever gives the state its meaning and does not show in its shapes, as JSON values."""
        return {}

    def save(self, stream: Stream) -> dict[str, Array]:
        """What was learned or is pending, by name. The arrays may be live."""
        return dict(named.arrays(stream.state))

    def load(self, stream: Stream, saved: Mapping[str, Array], meaning: dict[str, Any]) -> None:
        """Go on from what `save` gave, maybe under other settings, or raise StateMismatchError."""
        if meaning != (now := self.meaning(stream.layout)):
            raise StateMismatchError(f"it was learned with {meaning}, not {now}")
        named.fill(stream.state, saved)

    @model_validator(mode="after")
    def _check_declarations(self) -> Self:
        for member in _REPLACED:  # Ignoring one could leave an alarm watching something else.
            if hasattr(type(self), member):
                raise ValueError(f"{member!r} is no longer read: declare each `qstream.Output`")
        for name in gauge_meanings(self):
            if not is_name(name):
                raise ValueError(f"a gauge's name has only letters, digits and _, got {name!r}")
        alarms_of(self)
        return self


def outputs_of(task: Task) -> dict[str, Output]:
    declared = (Output(each) if isinstance(each, str) else each for each in task.output_fields)
    return {output.name: output for output in declared}


def alarms_of(task: Task) -> dict[str, Evidence]:
    """What each of a stage's alarms goes by."""
    outputs, found = outputs_of(task), {}
    for name, alarm in task.alarms.items():
        try:
            found[name] = evidence_for(alarm, outputs)
        except ValueError as error:
            raise ValueError(f"alarm {name!r}: {error}") from None
    return found


def gauge_meanings(task: Task) -> dict[str, str]:
    """By name, each as one line of a page of metrics."""
    own = {each.gauge: each.label or name for name, each in outputs_of(task).items() if each.gauge}
    texts = own | task.gauges
    return {name: " ".join(text.split()).replace("\\", r"\\") for name, text in texts.items()}


def describe(task: Task) -> str:
    """What a stage would do, in a line."""
    streams = f"the ring {', '.join(task.ring)}" if task.ring else ", ".join(task.streams)
    shown = {"task", "streams", "ring", "history", "alarms"}
    chosen = task.model_dump(mode="json", exclude_unset=True, exclude=shown)
    details = [f"{key} = {value}" for key, value in chosen.items()]
    details += [f"history {each.files}" for each in task.history]
    details += [f"alarm {name}, {each.rule}" for name, each in alarms_of(task).items()]
    return "; ".join([f"{task.task} of {task.input_fields[0]} on {streams}", *details])


def read_field(frame: Frame, name: str) -> Array:
    """A field that the task can't do without."""
    values = frame.fields.get(name)
    if values is None:
        present = ", ".join(map(repr, frame.fields))
        raise RefusalError("field", f"expected the field {name!r}, got {present}")
    return values
