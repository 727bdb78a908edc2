"""A replay's figures: an entry for each stage and stream, as JSON or as a table."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from qstream.cli.replay.playback import Playback
from qstream.cli.terminal import printable, say
from qstream.core.errors import InputError
from qstream.core.settings import first_sensor
from qstream.engine.counters import Report
from qstream.engine.group import Group
from qstream.toolkit.summary import Figure
from qstream.toolkit.task import alarms_of

Entry: TypeAlias = list[Figure]

MOST_PRINTED = 12
"""Of one alarm's events."""


def entries(playback: Playback) -> list[Entry]:
    """The entries, or an error if a stage could do nothing with the recording."""
    groups = [group for key in playback.groups if (group := playback.router.groups.get(key))]
    for stage in playback.tasks:
        _check(playback, [group for group in groups if group.key.stage == stage])
    found: list[Entry] = []
    for group in groups:
        first, *others = _entries(playback, group)
        found += [[*first, *_alarms(playback, group)], *others]  # A ring's are listed once.
    return found


def _check(playback: Playback, groups: Sequence[Group]) -> None:
    """One stream that a stage can't use is only reported; all of them are an error."""
    for group in groups:
        if group.failure:
            raise RuntimeError(f"the stage {group.key.stage} failed") from group.failure
    causes = [_why_unused(playback, group) for group in groups]
    if groups and all(causes):
        raise InputError(f"the stage {groups[0].key.stage} can't use this recording: {causes[0]}")
    for group, cause in zip(groups, causes, strict=True):
        if cause or group.refusal:
            say(f"Warning: {group.name}: {cause or group.refusal}")


def _why_unused(playback: Playback, group: Group) -> str | None:
    for figure in _own_figures(playback, group, None):
        if figure.name == "refusal":
            return str(figure.value)
    reports = list(group.reports())
    if any(report.used or report.scored for report in reports):
        return None
    return str(group.refusal or f"no sample is usable ({_list_counts(reports[0].dropped)})")


def _own_figures(playback: Playback, group: Group, node: int | None) -> list[Figure]:
    if (stream := group.stream()) is None:
        return []
    return list((playback.summaries.get(group.key) or group.task.summary()).figures(stream, node))


def _entries(playback: Playback, group: Group) -> Iterator[Entry]:
    """A stream that holds several nodes has the counts of the one that used the fewest samples."""
    unread = {playback.names[name]: rows for name, rows in playback.recording.dropped.items()}
    records = playback.recording.records
    buses = {playback.names.get(name): record.bus for name, record in records.items()}
    are_many = len({first_sensor(name) for name in records}) > 1
    error_form = ".4g" if group.task.summary().shows_error else ""
    before, by_stream = playback.before.get(group.key, []), defaultdict(list)
    for node, report in enumerate(group.reports()):
        by_stream[report.stream].append(report.since(before[node]) if before[node:] else report)
    for stream, reports in by_stream.items():
        worst = min(reports, key=lambda report: report.used)
        dropped = Counter(worst.dropped) + Counter(gap=worst.lost) + unread.get(stream, Counter())
        entry = [Figure("stage", group.key.stage, "s"), Figure("stream", stream, "s")]
        if bus := buses.get(stream):
            entry += [Figure("bus", bus, "s")]
        entry += [Figure("samples", worst.used, ",")]
        entry += [Figure(name, value, error_form) for name, value in _errors(reports).items()]
        own = _own_figures(playback, group, worst.node if group.task.ring else None)
        if are_many:  # Each record's details would bury the table of them all.
            own = [each if each.name == "finding" else each._replace(text="") for each in own]
        entry += [figure for figure in own if figure.name != "refusal"]
        entry += [Figure("dropped", _Counts(dropped), "s")]
        counts = {
            "passed_over": worst.passed_over,
            "missing_inputs": worst.events["missing_input"],
            "restarts": worst.events["restart"],
            "resets": worst.events["reset"] + sum(each.events["diverged"] for each in reports),
        }
        entry += [Figure(n, count, text=f"{n} {count:,}") for n, count in counts.items() if count]
        if not playback.recording.by_compass and "north_offset" in type(group.task).model_fields:
            stated = group.task.model_fields_set - playback.recording.orientation.keys()
            if not stated & {"axes", "north_offset"}:
                entry += [Figure("direction_frame", "sensor", text=_SENSOR_NORTH)]
        if len(reports) > 1:
            entry += [Figure("nodes", [{"samples": n.used, **_errors([n])} for n in reports])]
        yield entry


_SENSOR_NORTH = "directions are from the sensor's own north, unless you --set north_offset=DEGREES"


class _Counts(dict[str, int]):
    def __format__(self, form: str) -> str:
        return _list_counts(self)


def _list_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in counts.items()) or "none"


def _errors(reports: Sequence[Report]) -> dict[str, float]:
    error = sum(report.squared_error for report in reports)
    scored = sum(report.scored for report in reports)
    signal = sum(report.squared_signal for report in reports)
    return {
        "mse": error / scored if scored else math.nan,
        "nmse": error / signal if signal else math.nan,
    }


def _alarms(playback: Playback, group: Group) -> Iterator[Figure]:
    task, summary, alarms, lines = group.task, playback.summaries.get(group.key), {}, []
    for name, evidence in alarms_of(task).items():
        scores = list(summary.alarm_figures(name)) if summary else []
        log = playback.alarms[group.key, name].entry(playback.clock)
        rule = {"field": evidence.field, task.alarms[name].side: evidence.threshold}
        alarms[name] = rule | {figure.name: figure.value for figure in scores} | log
        lines.append(f"alarm {name}, {evidence.rule}")
        lines += [f"  {line}" for figure in scores for line in figure.text.splitlines()]
        for event in log["events"][:MOST_PRINTED]:
            detail = event.get("reason") or _cell(event["value"], ".5g")
            time = event["time"].replace(".000000Z", "Z")
            lines.append(f"  {time}  {event['status']:7}  {detail}")
        if (more := len(log["events"]) + log["unlisted"] - MOST_PRINTED) > 0:
            lines.append(f"  and {more:,} more events: --events FILE.csv writes them all")
        if not log["events"]:
            lines.append(f"  unknown throughout: no usable result had {rule['field']!r}")
    if alarms:
        yield Figure("alarms", alarms, text="\n".join(lines))


def as_json(entries: list[Entry]) -> str:
    objects = [{figure.name: figure.value for figure in entry} for entry in entries]
    return json.dumps(_strict(objects), indent=2, allow_nan=False)


def _strict(value: Any) -> Any:
    """With null for each number that JSON lacks."""
    if isinstance(value, dict):
        return {key: _strict(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_text(entries: list[Entry]) -> str:
    """The table, then what has no column, and last the alarms."""
    forms = {figure.name: figure.column for entry in entries for figure in entry if figure.column}
    forms["dropped"] = forms.pop("dropped", "s")
    rows = [{figure.name: figure.value for figure in entry} for entry in entries]
    columns = []
    for name, form in forms.items():
        cells = [name, *(_cell(row.get(name), form) for row in rows)]
        align, width = str.ljust if form == "s" else str.rjust, max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    table = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    notes = [
        (
            figure.name == "alarms",
            line if line.startswith(" ") else f"{row['stage']}/{row['stream']}: {line}",
        )
        for row, entry in zip(rows, entries, strict=True)
        for figure in entry
        for line in figure.text.splitlines()
    ]
    lines = [printable(line) for _, line in sorted(notes, key=lambda note: note[0])]
    return "\n".join([*table, "", *lines] if lines else table)


def _cell(value: object, form: str) -> str:
    is_unknown = value is None or (isinstance(value, float) and not math.isfinite(value))
    return "-" if is_unknown else printable(format(value, form))
