"""One stream's rows without their repeats."""

import numpy as np
import pandas as pd

from qstream.core.arrays import Array, Floats
from qstream.recordings.sheet import SheetRows

_RECENT = 4096
"""Rows of a stream that are remembered, to know a repeat within one file."""


class RepeatFilter:
    """One stream's rows, as they come."""

    def __init__(self) -> None:
        self.repeats = 0
        self.conflicts, self.first_conflict = 0, np.inf
        """Rows that differ from another of their time, and the first such time."""
        self.stalls = 0
        """Rows that are no later than the one before."""
        self.returns = 0
        """Rows from an earlier file than the one before."""
        self._times = np.array([np.nan, np.nan])
        self._file = 0
        self._coarse = False
        self._rows = self._equal = self._differing = 0
        self._recent: list[SheetRows] = []

    def admit(self, rows: SheetRows) -> SheetRows:
        """The rows that are new, at their true times."""
        rows = rows._replace(time=self._unfold(rows))
        if not (np.isnan(rows.time) & np.isnan(rows.record)).all():
            repeated = self._repeated(rows)
            self._remember(rows)
            self.repeats += int(repeated.sum())
            rows = rows.take(~repeated) if repeated.any() else rows
        self.stalls += int(np.sum(np.diff(rows.time, prepend=self._times[-1]) <= 0))
        files = np.r_[self._file, rows.file]
        self.returns += int(np.sum(np.diff(files) < 0))
        self._file = files[-1]
        self._times = np.r_[self._times, rows.time[-2:]][-2:]
        return rows

    def _unfold(self, rows: SheetRows) -> Floats:
        """In the hour that comes twice, each time is the one that best continues those before."""
        time: Floats = np.r_[self._times, rows.time]
        for at in np.flatnonzero(rows.fold):
            fold = rows.fold[at]
            expected = time[at + 1] + np.nan_to_num(time[at + 1] - time[at]).clip(0, fold)
            time[at + 2] += fold * (expected - time[at + 2] > fold / 2)
        return time[2:]

    def _remember(self, rows: SheetRows) -> None:
        last = rows.take(np.arange(len(rows.time))[-_RECENT:])
        self._recent = [SheetRows.join([*self._recent, last]).take(slice(-_RECENT, None))]

    def _repeated(self, rows: SheetRows) -> Array:
        """Which rows have the time and record number of another, and are no new samples."""
        both = SheetRows.join([*self._recent, rows])
        new = slice(len(both.time) - len(rows.time), None)
        self._rows += len(rows.time)
        if np.all(np.diff(both.time) > 0) or np.all(np.diff(both.record) > 0):
            return np.zeros(len(rows.time), bool)
        values = np.ascontiguousarray(both.values).reshape(len(both.time), -1).view(np.float64)
        content = pd.DataFrame(np.column_stack([both.time, both.record, values]))
        repeated = content.duplicated().to_numpy()
        steps = np.diff(both.time, prepend=np.nan)
        tied = (steps == 0) & ~(abs(np.diff(both.record, prepend=np.nan)) > 0)
        in_one_file = (steps == 0) & (np.diff(both.file, prepend=-1) == 0)
        self._equal += int(np.sum((tied & repeated)[new]))
        self._differing += int(np.sum(((steps == 0) & ~repeated)[new]))

        # Rows that share a stamp and differ are a conflict if that is rare. If not, the stamps are
        # coarser than the samples. A clock that steps by a second or less is likely to be.
        slow = np.median(steps[steps > 0]) > 1.5 if np.any(steps > 0) else False
        shared = bool(np.any(in_one_file & ~repeated))
        share = 0.2 if slow or not shared else 0.02 * (self._equal > self._differing)
        rare = self._differing <= share * (self._rows - self._equal - self._differing)
        self._coarse |= shared and not rare
        if self._coarse:  # Then a steady sensor makes equal rows that are no repeats.
            latest = both.time >= np.maximum.accumulate(both.time)
            first_file = both.file == pd.Series(both.file).groupby(both.time).transform("first")
            repeated = repeated & ~(latest & np.isnan(both.record) & first_file.to_numpy())
        elif rare and np.any(tied & ~repeated):
            outvoted = _outvoted(content, np.cumsum(~tied), new.start) & ~repeated
            self.conflicts += int(outvoted[new].sum())
            self.first_conflict = rows.time[outvoted[new]].min(initial=self.first_conflict)
            repeated = repeated | outvoted
        return np.asarray(repeated[new])


def _outvoted(content: pd.DataFrame, groups: Array, passed: int) -> Array:
    """All but one row of each group: one already passed on, or the fullest, or the commonest."""
    copies = content.groupby(list(content), dropna=False).transform("size").to_numpy()
    rows = np.arange(len(content))
    order = np.lexsort((-copies, content.isna().sum(axis=1).to_numpy(), rows >= passed, groups))
    return ~np.isin(rows, order[np.diff(groups[order], prepend=-1) != 0])
