"""An alarm's state in a person's terms: what, where, the value, the limit and the time."""

from datetime import UTC, datetime

from qstream.alarms.state import EXPIRED, RAISED, RESTARTED, STALLED, STOPPED, UNKNOWN, AlarmState

_CAUSES = {
    RESTARTED: "no evidence since qstream restarted",
    STOPPED: "qstream has stopped",
    STALLED: "qstream has stopped answering",
    EXPIRED: "its evidence is out of date",
}


def title(state: AlarmState, verb: str = "is") -> str:
    """Such as "stop_crane is raised at mast"."""
    _, stream, alarm = state.name
    place = f" at {stream}" if stream else ""
    return _one_line(f"{alarm} {verb} {state.status}{place}")


def finding(state: AlarmState) -> str:
    """Such as "measured gust 43.1 knots (alarm above 40 knots)"."""
    if state.cause:
        return f"{title(state.cause)}, {finding(state.cause)}"
    level = state.level
    unit = f" {level.written_unit}".rstrip()
    value, limit = state.value / level.scale, level.threshold / level.scale
    rule = f" (alarm {level.side} {limit:g}{unit})" if level.side else ""
    if state.state == UNKNOWN:
        return f"{_CAUSES.get(state.reason, state.reason)}, so it can't warn you{rule}"
    if not state.name.stream:
        return "enough of its members are cleared, and none is raised"
    is_short_of_it = value < limit if level.side == "above" else value > limit
    if state.state == RAISED and level.side and is_short_of_it:
        rule = f"{rule[:-1]}; it has yet to clear)"
    label = level.measured_label if state.measured else level.label
    if state.measured is None and level.label != level.measured_label:
        label = "last value"
    return _one_line(f"{label} {_rounded(value, limit)}{unit}{rule}")


def sentence(state: AlarmState, verb: str = "is") -> str:
    """Whole without the title, which some services leave out."""
    return f"{title(state, verb)}: {finding(state)}, {local_time(state.t)}."


def local_time(t: float) -> str:
    return f"{datetime.fromtimestamp(max(t, 0), UTC).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _rounded(value: float, limit: float) -> str:
    """Three digits, or as many as tell it from the limit."""
    digits = next((n for n in range(3, 9) if f"{value:.{n}g}" != f"{limit:.{n}g}"), 3)
    return f"{float(f'{value:.{digits}g}'):.10g}"


def _one_line(text: str) -> str:
    """A name can't start a line of its own, nor a header."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
