"""Which segments are like their stream's last, and so go to the same bank with no more care."""

import numpy as np

from qstream.arrays import Array
from qstream.compiler import kernel
from qstream.pipeline.clock.arrivals import AGE
from qstream.stages.task import RESTART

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
