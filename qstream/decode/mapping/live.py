"""The mapper on a live feed, which shows its rows a few at a time.

It judges again each time that the rows heard have doubled. What it can't yet tell is withheld.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timezone
from typing import Any, NamedTuple

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.core.errors import InputError
from qstream.decode.mapping.cells import as_arrow
from qstream.decode.mapping.clocks import DAY, Clock
from qstream.decode.mapping.header import Cells, Header, Log
from qstream.decode.mapping.mapper import Mapper, MixedStreamsError, Timing
from qstream.decode.mapping.stamps import choose_order, likely_orders, read_date
from qstream.decode.options import NONE, Options, as_keys
from qstream.decode.roles.role import ASSUMED
from qstream.decode.roles.spelling import as_number

_HEAD_ROWS = 256
_UNTIMED = "samples are timed as they arrive, since "


class Mapped(NamedTuple):
    """Arrays with an entry for each row."""

    fields: dict[str, Array]
    t: Floats
    """NaN where a row has none that can be read."""
    fold: Floats
    seq: list[int | None]
    labels: Sequence[Any] | None
    """The cells of the column `by`."""


class LiveMapper:
    """Serves every sender whose header and forms of cells are alike."""

    def __init__(self, header: Header, options: Options, warn: Callable[[str], None]) -> None:
        self.header, self._options, self._warn = header, options, warn
        self.mapper: Mapper | None = None
        self._refusal = ""
        self._doubts_time = False
        self._head: deque[Sequence[Any]] = deque(maxlen=_HEAD_ROWS)
        self._witness: object = None
        self._rows, self._next_look = 0, 1.0

    @property
    def clock(self) -> Clock | None:
        return self.mapper.timing.clock if self.mapper else None

    @property
    def expects_times(self) -> bool:
        return self.header.fix_column is None and (self._doubts_time or self.clock is not None)

    @property
    def needs_last_time(self) -> bool:
        """Whether a stream's next time can depend on its last."""
        has_summer = self.mapper and not isinstance(self.mapper.timing.zone, timezone)
        return bool(self.clock and (self.clock.period or has_summer))

    @property
    def needs_counting(self) -> bool:
        """Whether its rows have neither numbers, nor times that tell them apart."""
        return self._seq_column is None and (not self.clock or self.header.fix_column is not None)

    @property
    def assumes_degrees(self) -> bool:
        roles = self.mapper.signal.roles if self.mapper else ()
        return any(role.name == "direction" and role.unit_evidence == ASSUMED for role in roles)

    @property
    def _seq_column(self) -> int | None:
        """Other counters than a logger's record number have a stride, which takes a whole file."""
        at = self.mapper.counter if self.mapper else None
        return at if at is not None and self.header.columns[at].unit == "RN" else None

    def look_at(self, senders: Sequence[object], rows: Sequence[Sequence[Any]]) -> None:
        """Take one sender's rows as evidence: the first's, unless those leave a doubt."""
        if self._next_look == math.inf:
            return
        if self._witness not in senders and (self.mapper is None or self._doubts_time):
            self._witness = senders[0]
            self._head.clear()
        rows = [row for row, own in zip(rows, senders, strict=True) if own is self._witness]
        self._head.extend(rows[:_HEAD_ROWS])
        self._rows += len(rows)
        if self._rows < self._next_look:
            return
        columns = zip(*self._head, strict=True)
        try:
            self._settle({at: as_arrow(cells) for at, cells in enumerate(columns)})
        except MixedStreamsError as error:
            self.mapper, self._refusal = None, as_keys(error)
            self._next_look = math.inf
            return
        except InputError as error:
            self._refusal = as_keys(error)
            if self.mapper:  # A doubt that comes late must not blind an alarm.
                self._warn(self._refusal)
        is_sure = self.mapper and not self._doubts_time
        is_done = self._rows >= _HEAD_ROWS or self.header.is_converted or self.header.fields
        step = min(self._rows, _HEAD_ROWS)
        self._next_look = math.inf if is_sure and is_done else self._rows + step

    def _settle(self, head: dict[int, Cells]) -> None:
        mapper = Mapper(self.header, head, self._options, self._timing(head))
        if self._options.by is None and (column := mapper.mixed_by(head)) is not None:
            raise MixedStreamsError(self.header, column)
        self.mapper = mapper

    def _timing(self, head: dict[int, Cells]) -> Timing:
        try:
            timing = Timing(self.header, head, self._options)
            if self._options.dates is None and timing.first_dates:
                timing.date_order = _date_order(timing)
        except InputError as error:
            if self.mapper and self.mapper.timing.clock:
                return self.mapper.timing
            # The error may quote a cell, and a device's message may hold a secret.
            cause = "`time` gives no time" if self.header.fields else as_keys(error)
            is_ambiguous = "--dates" in str(error) or "--timezone" in str(error)
            self._warn(_UNTIMED + (as_keys(error) if is_ambiguous else cause))
            self._doubts_time = True
            return Timing(self.header, head, self._options.replace(time=(NONE,)))
        self._doubts_time = False
        return timing

    def read(self, rows: Sequence[Sequence[Any]]) -> Mapped:
        """Raises an `InputError` while the columns can't be understood."""
        if (mapper := self.mapper) is None:
            raise InputError(self._refusal)
        cells: dict[int, Cells] = dict(enumerate(zip(*rows, strict=True)))
        signal, log = mapper.signal, Log()
        for at in signal.helpers:
            cells[at] = as_arrow(cells[at])
        fields = signal.fields(signal.read(cells, log, ""))
        for cause in log.causes:
            self._warn(as_keys(InputError(cause)))
        t, fold = np.full((2, len(rows)), np.nan)
        if timing := mapper.timing if self.clock else None:
            t, fold = timing.read({at: _as_cells(cells[at]) for at in timing.columns})
            if self.expects_times and np.isnan(t).any():
                self._warn("a sample whose time is unreadable is timed as it arrives")
        seq: list[int | None] = [None] * len(rows)
        if (counter := self._seq_column) is not None:
            seq = [int(n) if 0 <= n < 2**53 else None for n in map(as_number, cells[counter])]
        return Mapped(fields, t, fold, seq, None if mapper.by is None else cells[mapper.by])


def _date_order(timing: Timing) -> str:
    """Where the dates leave it open, it is the order in which they are today's."""
    orders, now = likely_orders(timing.first_dates), time.time()
    for order in orders if len(orders) > 1 else ():
        if any(
            abs(read_date(date, order) + DAY / 2 - now) < 1.5 * DAY for date in timing.first_dates
        ):
            return order
    return choose_order(timing.first_dates, timing.several_a_day)


def _as_cells(cells: Sequence[Any]) -> Cells:
    is_float = all(
        type(cell) is float or (type(cell) is int and abs(cell) < 2**63) for cell in cells
    )
    return np.array(cells, float) if is_float else as_arrow(cells)
