"""Where each stream's segments go, as a table that a whole batch can be looked up in."""

from collections.abc import Iterator, Sequence

import numpy as np

from qstream.arrays import Integers
from qstream.batch import Batch
from qstream.pipeline.slots import Slots

OWN, AS_SIDE = range(2)
"""The two ways in which a stage may take a stream."""
NOT_TAKEN = -1


class Routes:
    """For each stream, stage and way: the stream's slot among that stage's members."""

    def __init__(self, stages: int) -> None:
        self._table = Slots(np.full((stages, 2), NOT_TAKEN, np.int32))
        self._nowhere = self._table.add()
        self._numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __contains__(self, stream: str) -> bool:
        return stream in self._numbers

    def add(self, stream: str, members: dict[tuple[int, int], int]) -> None:
        """`members` are by stage and way."""
        self.discard(stream)
        number = self._numbers[stream] = self._table.add()
        for place, member in members.items():
            self._table.arrays[number][place] = member

    def discard(self, stream: str) -> None:
        if stream in self._numbers:
            self._table.remove(self._numbers.pop(stream))

    def numbers(self, streams: Sequence[str]) -> list[int | None]:
        return list(map(self._numbers.get, streams))

    def split(self, batch: Batch, numbers: list[int | None]) -> Iterator[tuple[int, int, Batch]]:
        """Each stage and way that takes any of a batch, with its own copy of those segments."""
        if None in numbers:
            numbers = [self._nowhere if number is None else number for number in numbers]
        members: Integers = self._table.arrays.reshape(len(self._table.arrays), -1).take(numbers, 0)
        taken = (members != NOT_TAKEN).sum(axis=0).tolist()
        for column, count in enumerate(taken):
            if count == len(batch):
                part = batch.copy()
                part.segments["member"] = members[:, column]
            elif count:
                indices = np.flatnonzero(members[:, column] != NOT_TAKEN)
                part = batch.select(indices, member=members[indices, column])
            else:
                continue
            yield *divmod(column, 2), part
