"""What `replay` needs from a task's plot."""

from abc import ABC, abstractmethod
from typing import Any

from matplotlib.figure import SubFigure

from qstream.cli.clock import Clock
from qstream.frame import Frame
from qstream.stages.task import Stream


class Plot(ABC):
    """One stage's work on one stream or ring, in memory that does not grow with the recording."""

    def __init__(self, task: Any, clock: Clock) -> None:
        self.task, self.clock = task, clock

    @property
    def rows(self) -> int:
        """Its height, in rows of panels."""
        return 2

    def observe(self, frame: Frame) -> None:  # noqa: B027 - optional
        """Take the next samples of one of its streams."""

    @abstractmethod
    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        """Take the same as `Summary.add`."""

    @abstractmethod
    def draw(self, figure: SubFigure, stream: Stream) -> None:
        """Add axes to the figure. The stage has taken the whole recording."""
