"""A second slot of a stream's task, for frames that the first does not take, or not yet.

It works out their measured values for the alarms, and what it learns is never used.
"""

from contextlib import suppress
from typing import Any

from qstream.batch import Batch
from qstream.errors import StateMismatchError
from qstream.pipeline.bank import Bank
from qstream.pipeline.banks import Banks
from qstream.pipeline.queues import Placed, rebatched
from qstream.stages.task import RESTART


class Bypass:
    def __init__(self, banks: Banks) -> None:
        self._banks = banks
        self._bank: Bank | None = None
        self._slot = self._end = 0
        self._saved: dict[str, Any] | None = None

    def run(self, bank: Bank, placed: Placed, *, follows: bool) -> Batch:
        """The frame's results. It `follows` the last one here if its position can't be trusted."""
        if bank is not self._bank:
            slot = bank.slots.add()
            self.close()
            self._bank, self._slot = bank, slot
            if saved := self._saved:
                with suppress(StateMismatchError):
                    bank.task.load(bank.stream(slot, {}), saved["state"], saved["meaning"])
            self._saved = None
        seq = placed.frame.seq or 0
        gap, self._end = 0 if follows else seq - self._end, seq + len(placed.frame)
        batch = rebatched([placed.but(placed.frame, gap=gap if 0 <= gap < RESTART else RESTART)])
        batch.segments["slot"] = self._slot
        return bank.run(batch, lambda _: None)

    def close(self) -> None:
        if self._bank:
            self._banks.release(self._bank, self._slot)

    def save(self) -> dict[str, Any] | None:
        if self._bank is None:
            return self._saved
        task, stream = self._bank.task, self._bank.stream(self._slot, {})
        return {
            "end": self._end,
            "meaning": task.meaning(stream.layout),
            "state": task.save(stream),
        }

    def load(self, saved: dict[str, Any] | None) -> None:
        self._saved, self._end = saved, saved["end"] if saved else 0
