"""What an alarm goes by, which follows from its settings and the declaration of its field."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from qstream.alarms.state import Level
from qstream.core.settings import suggest
from qstream.core.units import size_in
from qstream.toolkit.outputs import COMPONENT, Output
from qstream.toolkit.settings import AlarmSettings


class Evidence(NamedTuple):
    """The worst node counts, and a value that is not finite says nothing."""

    field: str
    """The output that the alarm names,"""
    judged: str
    """and the one that is read for it."""
    unusable: int
    longest_outage: float
    clear_hold: float
    measured: str
    """The output of measured values that always raise it, if there is one."""
    measured_alike: bool
    """Whether that has the field's own components."""
    threshold: float
    clear: float
    level: Level
    rule: str
    """Such as "upper above 40 knots (20.5778 m/s)"."""


def evidence_for(alarm: AlarmSettings, outputs: Mapping[str, Output]) -> Evidence:
    """What this alarm goes by, or a `ValueError` that says why it could never fire."""
    field, published = (
        alarm.field or next(iter(outputs)),
        [n for n in outputs if outputs[n].published],
    )
    if alarm.field and field not in published:
        raise ValueError(f"results have no {field!r}; {suggest(field, published)}")
    output = outputs[field]
    threshold, clear = alarm.levels(output.unit)
    _check(alarm, output, threshold, clear)

    measured = output.measured_high if alarm.sign > 0 else output.measured_low
    if alarm.component is not None and COMPONENT in (output.axes or ()):
        measured = ""
    behind = outputs.get(measured, Output(measured))
    unit = "" if output.unit == "ratio" else output.unit
    written = alarm.written_unit or unit
    level = Level(
        field=field,
        side=alarm.side,
        threshold=threshold,
        unit=output.unit or None,
        written_unit=written,
        scale=size_in(written, output.unit),
        label=output.label or field,
        measured_label=behind.label or f"measured {field}",
    )
    shown = f"{threshold:g} {unit}".strip()
    if isinstance(alarm.level, str) and alarm.level.lower() != shown.lower():
        shown = f"{alarm.level} ({shown})"
    least = max(alarm.hold, output.clear_hold)
    return Evidence(
        field=field,
        judged=output.judged_as or field,
        unusable=output.unusable,
        longest_outage=output.longest_outage,
        clear_hold=least if alarm.clear_hold is None else alarm.clear_hold,
        measured=measured,
        measured_alike=behind.axes == output.axes,
        threshold=threshold,
        clear=clear,
        level=level,
        rule=f"{field} {alarm.side} {shown}",
    )


def _check(alarm: AlarmSettings, output: Output, threshold: float, clear: float) -> None:
    name, (low, high), most = output.name, output.range, output.most_components
    if (alarm.component or 0) >= most:
        values = "one value" if most == 1 else f"at most {most} values, counted from 0"
        raise ValueError(f"{name!r} has {values}, so it has no component {alarm.component}")
    never_raised = threshold >= high if alarm.sign > 0 else threshold <= low
    never_clears = math.isfinite(high - low) and not low <= clear <= high
    if never_raised or never_clears:
        extent = "never negative" if (low, high) == (0, math.inf) else f"from {low:g} to {high:g}"
        unit = ', so 2% is 0.02 or "2%"' if output.unit == "ratio" else f" {output.unit}".rstrip()
        extent += unit if math.isfinite(high) else ""
        outcome = f"be raised at {threshold:g}" if never_raised else f"clear at {clear:g}"
        cause = f"{name!r} is {extent}{output.advice}"
        raise ValueError(f"it could never {outcome}: {cause}")
