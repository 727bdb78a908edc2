"""What is reported and drawn of a stream as a whole."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from qstream.core.frame import Frame
from qstream.toolkit.view import Curve, Span

if TYPE_CHECKING:
    from qstream.toolkit.task import Stream


class Figure(NamedTuple):
    """An entry of `replay --json`, and how people see it. With neither form, they don't."""

    name: str
    value: Any
    column: str = ""
    """The format of its column in the table, such as ".1%"."""
    text: str = ""
    """Lines to print below the table. Each that is not indented gets the stream's name."""


class Summary:
    """Follows one stream's results through a replay, in memory that does not grow with them.

    A figure named "refusal" says why the stage could do nothing with the recording.
    """

    shows_error = True
    """Whether the table has columns for the filter's mean squared error."""

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        """Take the next results with all their columns, published or not, beside the changes
        that they caused in each alarm, and the task's own events."""

    def figures(self, stream: "Stream", node: int | None) -> Iterable[Figure]:
        """The figures at the end: for one `node` of a ring of separate streams, or for all."""
        return ()

    def last_events(self, stream: "Stream") -> Frame | None:
        """The task's own events that the end of the recording kept from being published."""
        return None

    def alarm_figures(self, name: str) -> Iterable[Figure]:
        """How well an alarm did."""
        return ()

    def curves(self, stream: "Stream") -> Iterable[Curve]:
        """Its graphs against other things than time. The live page asks a new summary for them,
        which has only the present state to go by."""
        return ()

    def spans(self, stream: "Stream") -> Iterable[Span]:
        """What a plot marks below its graphs, beside the alarms and flags."""
        return ()

    def focus(self, stream: "Stream") -> Span | None:
        """What a plot would show close up if the recording ended here."""
        return None
