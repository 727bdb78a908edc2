"""A long table, with a row for each variable and time, turned to one with a column for each."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qstream.formats.files.table import MOST_HELD, Block, Table
from qstream.formats.mapping.cells import as_floats, as_text
from qstream.formats.mapping.header import MOST_COLUMNS, Log
from qstream.formats.mapping.stamps import dates_in, likely_orders, read_stamps
from qstream.formats.options import Options
from qstream.formats.roles import names
from qstream.formats.roles.labels import read_label
from qstream.formats.roles.names import Column

_VARIABLE = "entityid|variable|field|parameter|element|metric|quantity|sensor|name|tag|topic|key"
_PARTS = ("lastchanged|lastupdated|time|timestamp|datetime|date", _VARIABLE, "state|value")
_UNIT = "units?|unitofmeasurement"
_TOGETHER = 0.5
"""Seconds within which changes of several entities are one sample."""


def pivot_if_long(table: Table, options: Options) -> Table:
    """Unless the user asks for its own columns, or it names no wind."""
    found = [names.named(table.columns, part) for part in _PARTS]
    if options.by is not None or not all(found):
        return table
    time, variable, value = (each[0] for each in found)
    given = {names.key(item.rpartition("=")[2]) for item in options.columns}
    if names.key(table.columns[value].name) in given or not (head := table.head(Log())):
        return table
    labels = as_text(head.cells[variable]).unique().to_pylist()[:MOST_COLUMNS]
    changes = names.key(table.columns[variable].name) == "entityid"
    if not changes and not any(read_label(Column(label)).role for label in labels):
        return table
    parts = [time, variable, value, *names.named(table.columns, _UNIT)[:1]]
    return Pivoted(table, parts, changes, options)


class Pivoted(Table):
    """In a table of `changes`, such as Home Assistant's, a value holds until the next one."""

    def __init__(self, table: Table, parts: list[int], changes: bool, options: Options) -> None:
        self.file, self._log, self._changes = table.file, Log(), changes
        blocks = []
        for block in table.read(parts, self._log):
            blocks.append([as_text(block.cells[at]) for at in parts])
            if sum(len(cells[0]) for cells in blocks) > MOST_HELD:
                raise ValueError(f"a long table may have at most {MOST_HELD:,} rows")
        columns = map(pa.concat_arrays, zip(*blocks, strict=True))
        self._stamps, variables, self._values, *units = columns
        if dates := dates_in(self._stamps):
            self._times = read_stamps(self._stamps, options.dates or likely_orders(dates)[0])
        else:
            self._times = as_floats(self._stamps)
        what, lost = "rows with no valid time, skipped", np.isnan(self._times)
        if lost.all():
            raise ValueError(f"can't read {self._stamps[0]} as a time; write 2024-03-05T10:00:00Z")
        self._log.drop("unreadable", what, self.file, int(lost.sum()))
        coded = variables.dictionary_encode()
        if len(coded.dictionary) > MOST_COLUMNS:
            raise ValueError(f"it has more than the limit of {MOST_COLUMNS:,} variables")
        self._variables = np.where(lost, -1, coded.indices.to_numpy() + 1)
        self._units = units[0] if units else None
        firsts = np.unique(coded.indices.to_numpy(), return_index=True)[1]
        stated = [each.take(firsts).to_pylist() for each in units]
        self.columns = [
            table.columns[parts[0]],
            *map(Column, coded.dictionary.to_pylist(), *stated),
        ]

    def head(self, log: Log) -> Block | None:
        return self._pivot(range(len(self.columns)), 1000)

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        log.add(self._log)
        for at in filter(None, wanted):
            self._require_one_series(at)
        yield self._pivot(wanted, None)

    def _require_one_series(self, at: int) -> None:
        own, name = self._variables == at, names.printable(self.columns[at].name)
        if len(np.unique(self._times[own])) < 0.75 * own.sum():
            raise ValueError(f"{name} has several rows for one time; save each station's apart")
        if self._units is not None and len({*self._units.filter(own).to_pylist()} - {""}) > 1:
            raise ValueError(f"the unit of {name} changes; split the file there")

    def _pivot(self, wanted: Sequence[int], most: int | None) -> Block:
        rows = np.flatnonzero(np.isin(self._variables, wanted))
        rows = rows[np.argsort(self._times[rows], kind="stable")]
        steps, variables = np.diff(self._times[rows]), self._variables[rows]
        again = variables[1:] == variables[:-1]
        apart = (steps > _TOGETHER) | again if self._changes else steps > 0
        # A sample is stamped by its first row, and has the values after its last.
        lasts = np.flatnonzero(np.r_[apart, True][: len(rows)])[:most]
        firsts = np.r_[0, lasts + 1][: len(lasts)]
        cells = {0: self._stamps.take(rows[firsts])}
        for at in filter(None, wanted):
            own = np.flatnonzero(variables == at)
            latest = np.r_[own, -1][np.searchsorted(own, lasts, "right") - 1]
            known = latest >= (0 if self._changes else firsts)
            cells[at] = pc.if_else(known, self._values.take(rows[latest]), "")
        return Block(cells)
