"""Alarm states in the form in which they are published."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qstream.alarms.state import REASONS, AlarmState
from qstream.core.frame import Frame

_WORDS: dict[str, tuple[str, ...]] = {"reason": REASONS}


@dataclass(slots=True, eq=False)
class AlarmFrame(Frame):
    states: Sequence[AlarmState] = ()
    """Those that it was made of."""


def as_frame(*states: AlarmState) -> AlarmFrame:
    """Consecutive events of one alarm, or a repeat."""
    first = states[0]
    fields = {
        "state": np.array([each.state for each in states]),
        "value": np.array([each.value for each in states]),
        "reason": np.array([REASONS.index(each.reason) for each in states]),
        "expires": np.array([each.expires for each in states]),
        "repeat": np.array([int(each.repeat) for each in states]),
    }
    seq, t = first.number if first.number >= 0 else None, np.array([each.t for each in states])
    return AlarmFrame(
        first.name.topic, fields, seq, t, is_event=True, is_alarm=True, words=_WORDS, states=states
    )
