"""What the compiled code is given, what it keeps for each stream, and how that is saved.

A *position* is a count of samples since the last long gap, and may have a fraction.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qstream.tasks.frequency.bandpass import Band
from qstream.tasks.frequency.sequences import SEQUENCE_FIELDS
from qstream.toolkit import Array, Flag, Floats, named

CLOCK = np.dtype(
    [
        ("samples", np.int64),  # The position that has been filtered and measured.
        ("pending", np.int64),  # The samples in the raw lines beyond it.
        ("began", np.float64),  # The time of the stream's first sample.
        ("phase", np.float64),  # The part of the present cycle that has passed.
        ("hertz", np.float64),  # The last steady estimate, its change and its weight 2 cos ω.
        ("rocof", np.float64),
        ("h", np.float64),
        ("locked", np.bool_),  # Whether there has been one since the voltage came.
        ("rms_hertz", np.float64),  # The frequency whose cycle is the RMS window.
        ("rms_end", np.float64),  # The position at which the next window ends; 0 for the first.
        ("rms_time", np.float64),  # The time at which the last one ended.
        ("whole_cycle", np.bool_),  # Every second window also gives phasors and THD.
        ("measured", np.int64),  # The windows put into the history, and those taken from it.
        ("reported", np.int64),
        ("events", np.int64),  # Those that have ended, and those of them that wait for a row.
        ("ended", np.int64),
        ("seq", np.int64),  # That of the next row.
        ("row_position", np.float64),  # How far the rows have come; NaN after a gap.
        ("report", np.float64),  # The time of the last row on a fixed clock.
    ],
    align=True,
)
METER = np.dtype(
    [
        ("flag", np.int64),
        ("calm", np.int64),  # Hops since the last disturbance.
        ("flagged", np.int64),  # Hops since the last unflagged estimate.
        ("span", np.int64),  # Hops in the last window; 0 if it held no sinusoid.
        ("fits", np.int64),
        ("steady", np.bool_),  # Whether that window was undisturbed, if only within a sag.
        ("has_rocof", np.bool_),  # If it was, whether the fit was close enough for a slope,
        ("erratic", np.bool_),  # and whether the frequency jumped about in it.
        ("dead", np.bool_),
        ("level_only", np.bool_),  # Whether the values stay far to one side of zero.
        ("h", np.float64),
        ("slope", np.float64),
        ("expected", np.float64),  # What the last fit predicts for the shortest window.
        ("noise", np.float64),  # The usual misfit, and the usual error of that prediction.
        ("unrest", np.float64),
        ("coarse_hertz", np.float64),  # What was found in any band, while not locked.
        ("usual", np.float64, 3),  # Each phase's magnitude, over the last several seconds.
        ("phasors", np.complex128, 3),
        ("sequences", np.float64, len(SEQUENCE_FIELDS)),
    ],
    align=True,
)
LEVELS = np.dtype(
    [
        ("rms", np.float64, 3),  # The newest of each phase.
        ("thd", np.float64, 3),
        ("phasors", np.complex128, 3),
        ("middle", np.float64),  # The position at which they hold.
        ("latest", np.complex128, 3),  # The same of the last cycle, and the power that they left.
        ("latest_middle", np.float64),
        ("misfit", np.float64),
        ("mean", np.float64, 3),
        ("offset", np.float64, 3),  # The mean when it last stood still.
        ("unsettled", np.int64, 3),  # The windows for which it has yet to.
        ("stepped", np.bool_),  # Whether an RMS value has moved since the last estimate.
        ("flicker", np.float64),
        ("reference", np.float64, 3),  # Each phase's level outside events; 0 until it is known.
        ("averaged", np.int64),  # The windows in it.
        ("start", np.float64, 3),  # For each kind of event: when the open one began,
        ("phases", np.int64, 3),  # a bit for each of its phases (0 if none is open),
        ("first", np.int64, 3),  # those that it began on,
        ("residual", np.float64, 3),  # its extreme,
        ("last_seen", np.float64, 3),  # and the last time that it was measured.
        ("lowest", np.float64, 3),  # Each phase's extremes since the last row.
        ("highest", np.float64, 3),
    ],
    align=True,
)
WINDOW = np.dtype(
    [
        ("end", np.float64),
        ("rms", np.float64, 3),
        ("thd", np.float64, 3),
        ("phasors", np.complex128, 3),
        ("middle", np.float64),
        ("in_event", np.bool_),
    ],
    align=True,
)


class GridConstants(NamedTuple):
    band: Band
    taps: Floats
    dt: float
    hop: int
    longest_loss: int
    longest_span: int
    nominal: float
    """This and the next two are 0 if they are not set."""
    nominal_hz: float
    reports: float
    basis: Floats
    """Scratch for a cycle of a cosine and a sine."""


class GridState(NamedTuple):
    raw: Floats
    """(meters, phases, samples). This and `filtered` are written backwards and twice over, so
    that the latest values always lie side by side, newest first."""
    filtered: Floats
    clock: Array
    meters: Array
    levels: Array
    history: Array
    """A circular buffer of `WINDOW` (windows, meters): an RMS value waits here for the estimate
    of its time, which takes half a `window` longer."""
    shown: Array
    """The last `WINDOW` of each meter that was taken from it."""
    ended: Floats
    """Events that wait for a row, with the columns `EVENT_FIELDS`."""


def new_state(
    band: Band,
    dt: float,
    raw: tuple[int, int, int],
    filtered: tuple[int, int, int],
    *,
    windows: int,
    ended: tuple[int, int],
) -> GridState:
    """That of a stream not yet heard, given the shapes of its arrays."""
    nodes = raw[0]
    clock = _unknown(1, CLOCK, "began", "row_position", "report")
    clock["hertz"] = clock["rms_hertz"] = band.centre
    clock["h"] = 2 * math.cos(2 * math.pi * band.centre * band.hop(dt) * dt)
    meters = _unknown(nodes, METER, "expected", "coarse_hertz", "sequences")
    meters["flag"] = Flag.WARMING_UP
    levels = _unknown(nodes, LEVELS, "rms", "thd", "phasors", "misfit", "mean", "lowest", "highest")
    levels["last_seen"] = np.nan
    history, shown = (
        np.zeros((windows, nodes), WINDOW),
        _unknown(nodes, WINDOW, "rms", "thd", "phasors"),
    )
    lines = np.full(raw, np.nan), np.full(filtered, np.nan)
    return GridState(*lines, clock, meters, levels, history, shown, np.zeros(ended))


def _unknown(count: int, dtype: np.dtype[np.void], *fields: str) -> Array:
    """Records of zeros, with NaN in some fields."""
    records = np.zeros(count, dtype)
    for field in fields:
        records[field] = np.nan
    return records


def newest_first(line: Floats, written: int) -> Floats:
    """A view of a doubled line into which `written` values have gone."""
    length = line.shape[2] // 2
    return line[:, :, -written % length :][:, :, :length]


def save(c: GridConstants, state: GridState) -> dict[str, Array]:
    """Each buffer once, in order, and only as far as it is used."""
    clock = state.clock[0]
    waiting = np.arange(clock["reported"], clock["measured"]) % len(state.history)
    filtered = newest_first(state.filtered, clock["samples"] // c.hop)
    raw = newest_first(state.raw, clock["samples"] + clock["pending"])
    kept = state._replace(
        raw=raw[:, :, : len(c.taps) + max(clock["pending"] - c.hop, 0)],
        filtered=filtered[:, :, : c.longest_span + 2],
        history=state.history[waiting],
        ended=state.ended[: clock["ended"]],
    )
    return dict(named.arrays(kept))


def load(c: GridConstants, state: GridState, saved: Mapping[str, Array], *, lines: bool) -> None:
    """Go on from what `save` gave, which may have been under another `window` or `reports`."""
    for name in ("clock", "meters", "levels", "shown"):
        named.fill(getattr(state, name), saved, name)
    clock = state.clock[0]
    if lines:
        _fill_line(state.raw, saved["raw"], clock["samples"] + clock["pending"])
        _fill_line(state.filtered, saved["filtered"], clock["samples"] // c.hop)

    # Half is left free for the windows that end before the next row.
    room = len(state.history) // 2
    count = min(clock["measured"] - clock["reported"], room)
    clock["reported"] = clock["measured"] - count
    waiting = np.arange(clock["reported"], clock["measured"]) % len(state.history)
    for field in WINDOW.names or () if count else ():
        state.history[field][waiting] = saved[f"history.{field}"][-count:]
    clock["ended"] = count = min(clock["ended"], len(state.ended))
    if count:
        state.ended[:count, : saved["ended"].shape[1]] = saved["ended"][:count]


def _fill_line(line: Floats, values: Floats, written: int) -> None:
    length = line.shape[2] // 2
    places = (np.arange(min(length, values.shape[2])) - written) % length
    line[:, :, places] = line[:, :, places + length] = values[:, :, :length]
