"""What each column of a table holds, whether or not it has a role."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qstream.core.arrays import Array
from qstream.decode.mapping.cells import as_numbers, as_text, matches
from qstream.decode.mapping.header import Log
from qstream.decode.roles import names
from qstream.decode.roles.spelling import MISSING
from qstream.recordings.sheet import Sheet
from qstream.recordings.table import Table


@dataclass
class ColumnReport:
    """With a role, its range is in m/s, degrees or volts, and without one as the file has it."""

    name: str
    role: str | None = None
    evidence: str | None = None
    unit: str | None = None
    unit_evidence: str | None = None
    low: float | None = None
    high: float | None = None
    rows: int = 0
    missing: int = 0


def report_columns(parts: Sequence[Sheet | Table]) -> list[ColumnReport]:
    """Columns of one name and role are one, however many files they are in."""
    reports: dict[tuple[object, ...], ColumnReport] = {}
    for part in parts:
        table, signal = (part.table, part.signal) if isinstance(part, Sheet) else (part, None)
        roles = {role.column: role for role in signal.roles} if signal else {}
        uses = {**part.mapper.placing, **part.signal.helpers} if isinstance(part, Sheet) else {}
        own = []
        for at, column in enumerate(table.columns):
            report = ColumnReport(column.name, uses.get(at), unit=names.stated_unit(column) or None)
            if role := roles.get(at):
                unit = role.unit.name if role.unit else None
                report = ColumnReport(column.name, role.name, role.evidence, unit)
                report.unit_evidence = role.unit_evidence or None
            twin = table.columns[:at].count(column) if len(table.columns) < 1000 else at
            own.append(reports.setdefault((column, report.role, twin), report))
        with table.file.blamed(), np.errstate(all="ignore"):
            for cells, _, _ in table.read(range(len(own)), Log()):
                for at, report in enumerate(own):
                    if signal and at in roles:
                        values = signal.values(roles[at], cells, Log(), "")
                    else:
                        values = as_numbers(cells[at])
                    values = abs(values) if values.dtype.kind == "c" else values
                    lacking = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
                    _widen(report, values[~lacking])
                    if at not in roles and not isinstance(cells[at], np.ndarray):
                        lacking = matches(as_text(cells[at].filter(lacking)), MISSING)
                    report.rows += len(values)
                    report.missing += int(lacking.sum())
    # A record is read once for each bus, and a column has a role in only one of them.
    in_use = {(column, twin) for (column, role, twin) in reports if role}
    return [each for (c, role, twin), each in reports.items() if role or (c, twin) not in in_use]


def _widen(report: ColumnReport, values: Array) -> None:
    if values.size:
        report.low = float(values.min(initial=np.inf if report.low is None else report.low))
        report.high = float(values.max(initial=-np.inf if report.high is None else report.high))
