"""The clock, the counters and the admission of each stream that one stage takes."""

from collections import Counter
from typing import Any

import numpy as np

from qstream.core.arrays import Array
from qstream.core.batch import Batch
from qstream.core.compiler import kernel
from qstream.engine.arrivals import AGE
from qstream.engine.clock import MOST_PAGES, ORDER, PAGE, place
from qstream.engine.counters import STREAM_COUNTERS, as_dict, from_dict
from qstream.engine.slots import Slots
from qstream.toolkit.task import RESTART

ADMISSION = np.dtype(
    [
        ("bank", np.int64),  # As in `SEGMENT`; 0 until its next segment has been looked at.
        ("slot", np.int64),
        ("kind", np.int64),  # A hash of the fields' `Kind`.
        ("dt", np.float64),
        ("dt_settled", np.float64),
        ("most_rows", np.int64),
        ("alarm_slot", np.int64),
    ]
)
"""What a stream's last segment was like, and where it went."""

FRAMES_REMEMBERED = 64
_NOT_SAVED = ("unsaved", "remembered", "pages")


@kernel
def admit_steady(segments: Array, admissions: Array, kind: int, start: int) -> int:
    """Give segments their bank and slot. Gives the index of the first that needs care, if any."""
    for index in range(start, len(segments)):
        segment = segments[index]
        last, segment.bank = admissions[segment.member], 0
        if not (segment.count or segment.late):
            continue
        is_alike = last.kind == kind and last.dt == segment.dt
        is_alike = is_alike and last.dt_settled == segment.dt_settled
        is_unusual = segment["flags"] & ~AGE or segment.late or segment.gap == RESTART
        if is_unusual or not (last.bank and is_alike and segment.count <= last.most_rows):
            return index
        segment.bank, segment.slot = last.bank, last.slot
    return len(segments)


class Members:
    """Each stream has a slot."""

    def __init__(self, default_dt: float, *, live: bool) -> None:
        self._default_dt, self._live = default_dt, live
        order = np.zeros((), ORDER)
        order["next_seq"], order["last_time"], order["anchor_time"] = -1, np.nan, np.nan
        self._slots = Slots((order, np.zeros((), STREAM_COUNTERS), np.zeros((), ADMISSION)))
        self._hashes = Slots(np.zeros(PAGE, np.uint32))

    @property
    def orders(self) -> Array:
        orders: Array = self._slots.arrays[0]
        return orders

    @property
    def counters(self) -> Array:
        counters: Array = self._slots.arrays[1]
        return counters

    @property
    def admissions(self) -> Array:
        admissions: Array = self._slots.arrays[2]
        return admissions

    def add(self) -> int:
        slot = self._slots.add()
        self._remember(slot, np.zeros(PAGE, np.uint32))
        return slot

    def remove(self, slot: int) -> None:
        self._remember(slot, np.zeros(0, np.uint32))
        self._slots.remove(slot)

    def place(self, batch: Batch, main: Array | None) -> None:
        """Put a batch in order, by the values of its `main` field."""
        segments, rows = batch.segments, len(batch.t)
        if rows * FRAMES_REMEMBERED > PAGE and rows > len(segments):
            self._remember_more(segments)
        values = np.empty((rows, 0)) if main is None else np.ascontiguousarray(main)
        words = values.reshape(rows, values.size // rows).view(np.uint64)
        tables = self.orders, self.counters, self._hashes.arrays
        place(segments, words, batch.t, *tables, self._default_dt, self._live)

    def _remember_more(self, segments: Array) -> None:
        """Let a stream of long frames remember `FRAMES_REMEMBERED` of them."""
        wanted = np.minimum(FRAMES_REMEMBERED * segments["count"], MOST_PAGES * PAGE)
        if (wanted <= self.orders["remembered"][segments["member"]]).all():
            return
        new = Counter[int]()
        for (slot, count), most in zip(segments[["member", "count"]].tolist(), wanted, strict=True):
            new[slot] += count
            ever = self.orders[slot]["samples"] + self.counters[slot]["lost"] + new[slot]
            while self.orders[slot]["remembered"] < min(most, ever):
                self._remember(slot, np.tile(self._recall(slot), 2))  # Each keeps its `seq`.

    def shift_clock(self, step: float) -> None:
        self.counters["last_seen"][self.counters["received"] > 0] += step
        for name in ("advanced", "upload_began"):
            self.orders[name] += step

    def save(self, slot: int) -> dict[str, Any]:
        order = as_dict(self.orders[slot])
        return {
            "order": {name: value for name, value in order.items() if name not in _NOT_SAVED},
            "hashes": self._recall(slot),
            "counters": as_dict(self.counters[slot]),
        }

    def load(self, slot: int, saved: dict[str, Any]) -> None:
        from_dict(self.orders[slot], saved["order"])
        from_dict(self.counters[slot], saved["counters"])
        pages = len(saved["hashes"]) / PAGE
        if pages not in (2**k for k in range(MOST_PAGES.bit_length())):
            raise ValueError(f"it has {pages:g} pages of hashes")
        self._remember(slot, saved["hashes"])

    def _pages(self, slot: int) -> Array:
        order = self.orders[slot]
        pages: Array = order["pages"][: order["remembered"] // PAGE]
        return pages

    def _recall(self, slot: int) -> Array:
        hashes: Array = self._hashes.arrays[self._pages(slot)]
        return hashes.ravel()

    def _remember(self, slot: int, hashes: Array) -> None:
        for page in self._pages(slot).tolist():
            self._hashes.remove(page)
        self.orders[slot]["remembered"] = len(hashes)
        self._pages(slot)[:] = pages = [self._hashes.add() for _ in range(len(hashes) // PAGE)]
        self._hashes.arrays[pages] = hashes.reshape(-1, PAGE)
