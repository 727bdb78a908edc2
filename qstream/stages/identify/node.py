"""One node of a ring whose nodes are separate processes."""

from typing import Self

import numpy as np
from pydantic import PrivateAttr

from qstream.stages.identify.loop import Constants
from qstream.stages.identify.task import DEFAULT_TAPS, Identify, Shape
from qstream.toolkit import NUMBERS, Floats, Frame, RefusalError


class RingNode(Identify):
    """An `identify` stage on one node's stream, whose weights its driver hands round the ring."""

    _shared: Floats = PrivateAttr()

    @classmethod
    def of(cls, whole: Identify, stream: str) -> Self:
        """The part of a ring's stage that takes this stream."""
        # The weights must have their size before this node has seen a sample.
        choice = whole.filter.with_defaults(taps=DEFAULT_TAPS)
        if isinstance(choice.mu, tuple):
            choice = choice.model_copy(update={"mu": choice.mu[whole.ring.index(stream)]})
        own = whole.model_dump(include={"task", "input", "reference", "weights", "rate", "alarms"})
        node = cls(**own, streams=(stream,), filter=choice)
        node._shared = np.zeros_like(choice.build(nodes=1).start().weights)
        return node

    @property
    def shared_weights(self) -> Floats:
        """The live array that each frame starts from and leaves, whatever a checkpoint held."""
        return self._shared

    def layout(self, frame: Frame) -> Shape:
        shape, parts = super().layout(frame), self.filter.kind.model.parts
        if shape.parts != parts:
            detail = f"this ring's {self.filter.type} takes {NUMBERS[parts]}, got complex samples"
            raise RefusalError("field", detail)
        return shape

    def constants(self, layout: Shape) -> Constants:
        return super().constants(layout)._replace(shared=self._shared)
