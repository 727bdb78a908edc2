"""A task's own events, such as a grid's sags, as they are stored and as people read them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from qstream.core.frame import Frame
from qstream.engine.snapshot import Key

_SHOWN_APART = ("kind", "start")


class TaskEvent(NamedTuple):
    key: Key
    t: float
    """Its `start`, if it has one."""
    fields: dict[str, Any]


def events_in(key: Key, events: Frame) -> Iterator[TaskEvent]:
    """Its rows, with each code as its word."""
    words = events.words or {}
    for row, t in enumerate(events.times().tolist()):
        values = {name: column[row].tolist() for name, column in events.fields.items()}
        values |= {name: words[name][values[name]] for name in words.keys() & values.keys()}
        yield TaskEvent(key, values.get("start", t), values)


def event_words(fields: dict[str, Any]) -> str:
    """All but its kind and start. A `duration` is in seconds, and a `residual` is a ratio.

    >>> event_words({"kind": "sag", "duration": 0.2, "phases": "a", "residual": 0.3, "open": False})
    'duration 200 ms, phases a, residual 30%'
    """
    shown = ((name, value) for name, value in fields.items() if name not in _SHOWN_APART)
    return ", ".join(_in_words(name, value) for name, value in shown if value is not False)


def _in_words(name: str, value: Any) -> str:
    if not isinstance(value, float):
        return name if value is True else f"{name} {value}"
    if name == "duration":
        return f"duration {value:.2f} s" if value >= 1 else f"duration {1e3 * value:.0f} ms"
    return f"residual {value:.0%}" if name == "residual" else f"{name} {value:.4g}"
