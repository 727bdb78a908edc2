"""Shows alarms the measured values in frames that are late, are refused, or still wait.

The task's small `measure` step works them out, with a few numbers of state for each such stream.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from qstream.core.batch import Batch
from qstream.core.errors import RefusalError, StateMismatchError
from qstream.engine.bank import Bank, Banks
from qstream.engine.snapshot import Key
from qstream.toolkit.task import RESTART, Task


@dataclass(slots=True)
class _Place:
    bank: Bank | None = None
    slot: int = 0
    end: int = 0
    """The position after the last sample that was measured."""
    saved: dict[str, Any] | None = None


class Measurer:
    def __init__(self, task: Task, most_bytes: int) -> None:
        self._banks = Banks(task.measure(), most_bytes, task)
        self._places: dict[Key, _Place] = {}

    def run(
        self, batch: Batch, keys: Sequence[Key], *, follows: bool
    ) -> Iterator[tuple[Batch, int]]:
        """Results, and their count of nodes. `keys` are the segments' groups.

        With `follows`, a segment's position can't be trusted, and it goes on from the last.
        """
        rates = batch.segments[["dt", "dt_settled"]].tolist()
        for rate in dict.fromkeys(rates):
            indices = [index for index, each in enumerate(rates) if each == rate]
            alike = batch.select(indices)
            if bank := self._find(alike):
                places = [self._place(keys[index], bank) for index in indices]
                alike.segments["slot"] = [place.slot for place in places]
                spans = alike.segments[["seq", "count"]].tolist()
                gaps = [_advance(place, *span) for place, span in zip(places, spans, strict=True)]
                alike.segments["gap"] = 0 if follows else gaps
                rows = bank.run(alike, lambda _: None)
                if len(kept := np.flatnonzero(rows.segments["count"])):
                    yield rows.select(kept), bank.nodes

    def _find(self, batch: Batch) -> Bank | None:
        frame = batch.frame(0)
        bank = self._banks.find(frame, float(batch.segments["dt_settled"][0]))
        if isinstance(bank, RefusalError):  # At 1 Hz, each sample counts as it is.
            bank = self._banks.find(dataclasses.replace(frame, dt=1.0))
            batch.segments["dt"] = 1.0
        return bank if isinstance(bank, Bank) else None

    def _place(self, key: Key, bank: Bank) -> _Place:
        place = self._places.get(key) or self._places.setdefault(key, _Place())
        if place.bank is not bank:
            slot = bank.slots.add()
            if place.bank:
                self._banks.release(place.bank, place.slot)
            if saved := place.saved:
                with suppress(StateMismatchError):
                    bank.task.load(bank.stream(slot, {}), saved["state"], saved["meaning"])
            place.bank, place.slot, place.saved = bank, slot, None
        return place

    def close(self, key: Key) -> None:
        if (place := self._places.pop(key, None)) and place.bank:
            self._banks.release(place.bank, place.slot)

    def save(self, key: Key) -> dict[str, Any] | None:
        if (place := self._places.get(key)) is None or place.bank is None:
            return place.saved if place else None
        task, stream = place.bank.task, place.bank.stream(place.slot, {})
        return {
            "end": place.end,
            "meaning": task.meaning(stream.layout),
            "state": task.save(stream),
        }

    def load(self, key: Key, saved: dict[str, Any] | None) -> None:
        if saved:
            self._places[key] = _Place(end=saved["end"], saved=saved)


def _advance(place: _Place, seq: int, count: int) -> int:
    """The gap before these samples."""
    gap, place.end = seq - place.end, seq + count
    return gap if 0 <= gap < RESTART else RESTART
