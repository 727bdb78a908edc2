"""The state as a checkpoint holds it: each buffer once, in order, and only as far as it is used."""

from collections.abc import Mapping

import numpy as np

from qstream.stages.frequency.state import WINDOW, Constants, State
from qstream.toolkit import Array, Floats, named

_RECORDS = ("clock", "meters", "levels", "shown")


def newest_first(line: Floats, written: int) -> Floats:
    """A view of a doubled line into which `written` values have gone."""
    length = line.shape[2] // 2
    return line[:, :, -written % length :][:, :, :length]


def save(c: Constants, state: State) -> dict[str, Array]:
    clock = state.clock[0]
    waiting = np.arange(clock["reported"], clock["measured"]) % len(state.history)
    filtered = newest_first(state.filtered, clock["samples"] // c.hop)
    kept = state._replace(
        raw=newest_first(state.raw, clock["samples"]),
        filtered=filtered[:, :, : c.longest_span + 2],
        history=state.history[waiting],
        ended=state.ended[: clock["ended"]],
    )
    return dict(named.arrays(kept))


def load(c: Constants, state: State, saved: Mapping[str, Array], *, lines: bool) -> None:
    """Go on from what `save` gave, which may have been under another `window` or `reports`."""
    for name in _RECORDS:
        named.fill(getattr(state, name), saved, name)
    clock = state.clock[0]
    if lines:
        _fill_line(state.raw, saved["raw"], clock["samples"])
        _fill_line(state.filtered, saved["filtered"], clock["samples"] // c.hop)
        # A longer window has to grow from the hops that there are.
        if (span := saved["filtered"].shape[2] - 2) < c.longest_span:
            state.meters["calm"] = np.minimum(state.meters["calm"], span)

    # Half is left free for the windows that end before the next row.
    room = len(state.history) // 2
    count = min(clock["measured"] - clock["reported"], room)
    clock["reported"] = clock["measured"] - count
    waiting = np.arange(clock["reported"], clock["measured"]) % len(state.history)
    for field in WINDOW.names or () if count else ():
        state.history[field][waiting] = saved[f"history.{field}"][-count:]
    clock["ended"] = count = min(clock["ended"], len(state.ended))
    if count:
        state.ended[:count] = saved["ended"][:count]


def _fill_line(line: Floats, values: Floats, written: int) -> None:
    length = line.shape[2] // 2
    places = (np.arange(min(length, values.shape[2])) - written) % length
    line[:, :, places] = line[:, :, places + length] = values[:, :, :length]
