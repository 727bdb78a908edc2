"""Home Assistant's history: a row for each change of an entity, turned to a column for each."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qstream.formats.files.cells import as_text
from qstream.formats.files.stamps import read_stamps
from qstream.formats.files.table import MOST_COLUMNS, MOST_HELD, Block, Log, Table
from qstream.formats.roles import names
from qstream.formats.roles.names import Column

_PARTS = ("entityid", "state", "lastchanged|lastupdated")
_TOGETHER = 0.5
"""Seconds within which changes of several entities are one sample."""


def is_history(table: Table) -> bool:
    return all(names.named(table.columns, part) for part in _PARTS)


class History(Table):
    """A state holds until the next one, and there is a row wherever a wanted entity changes."""

    def __init__(self, table: Table) -> None:
        self.file, self._log = table.file, Log()
        parts = [names.named(table.columns, part)[0] for part in _PARTS]
        blocks = []
        for block in table.read(parts, self._log):
            blocks.append([as_text(block.cells[at]) for at in parts])
            if sum(len(entities) for entities, _, _ in blocks) > MOST_HELD:
                raise ValueError(f"a history may have at most {MOST_HELD:,} rows")
        if not blocks:
            raise ValueError("it has a header but no rows")
        entities, self._states, self._stamps = map(pa.concat_arrays, zip(*blocks, strict=True))
        self._times = read_stamps(self._stamps, "")
        what, lost = "rows with no valid time, skipped", np.isnan(self._times)
        if lost.all():
            raise ValueError(f"can't read {self._stamps[0]} as a time; write 2024-03-05T10:00:00Z")
        self._log.drop("unreadable", what, self.file, int(lost.sum()))
        coded = entities.dictionary_encode()
        if len(coded.dictionary) > MOST_COLUMNS:
            raise ValueError(f"it has more than the limit of {MOST_COLUMNS:,} entities")
        self._entities = np.where(lost, -1, coded.indices.to_numpy() + 1)
        self.columns = [table.columns[parts[2]], *map(Column, coded.dictionary.to_pylist())]

    def head(self, log: Log) -> Block | None:
        return self._changes(range(len(self.columns)), 1000)

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        log.add(self._log)
        yield self._changes(wanted, None)

    def _changes(self, wanted: Sequence[int], most: int | None) -> Block:
        rows = np.flatnonzero(np.isin(self._entities, wanted))
        rows = rows[np.argsort(self._times[rows], kind="stable")]
        times, entities = self._times[rows], self._entities[rows]
        apart = (np.diff(times) > _TOGETHER) | (entities[1:] == entities[:-1])
        # A sample is stamped by its first change, and has the states after its last.
        lasts = np.flatnonzero(np.r_[apart, True][: len(rows)])[:most]
        cells = {0: self._stamps.take(rows[np.r_[0, lasts + 1][: len(lasts)]])}
        for at in filter(None, wanted):
            own = np.flatnonzero(entities == at)
            latest = np.searchsorted(own, lasts, "right") - 1
            states = self._states.take(rows[np.r_[own, 0][latest]])
            cells[at] = pc.if_else(latest >= 0, states, "")
        return Block(cells)
