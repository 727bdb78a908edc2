"""An `identify` stage on one node's stream, whose weights are on loan from the ring."""

from typing import Self

import numpy as np
from pydantic import PrivateAttr

from qstream.arrays import Array, Floats
from qstream.frame import Frame
from qstream.stages.identify.settings import DEFAULT_TAPS, IdentifySettings
from qstream.stages.identify.task import Identify
from qstream.stages.task import Layout


class Part(IdentifySettings):
    _loan: Floats = PrivateAttr()

    @classmethod
    def of(cls, whole: IdentifySettings, stream: str) -> Self:
        # The weights must have their size before this node has seen a sample.
        choice = whole.filter.with_defaults(taps=DEFAULT_TAPS)
        own = whole.model_dump(include={"input", "reference", "weights", "rate", "alarms"})
        part = cls(**own, streams=(stream,), filter=choice)
        part._loan = np.zeros_like(choice.build(nodes=1).state["weights"])
        return part

    @property
    def loan(self) -> Floats:
        """The weights that each frame starts from and leaves, whatever a checkpoint held."""
        return self._loan

    def start(self, layout: Layout) -> Identify:
        nodes, taps, sent = self._sizes(layout)
        ring = self.filter.build(nodes=nodes, taps=taps)
        task = _Borrower(self, ring, sent)
        task.loan = self._loan
        return task


class _Borrower(Identify):
    loan: Floats

    def run(self, frame: Frame, tally: Array) -> Frame:
        own = self.ring.core.weights
        own[...] = self.loan
        result = super().run(frame, tally)
        self.loan[...] = own
        return result
