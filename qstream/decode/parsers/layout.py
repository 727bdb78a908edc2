"""How delimited text is laid out, judged from its first lines."""

import csv
import re
from collections import Counter
from itertools import zip_longest
from statistics import median, mode
from typing import NamedTuple

from qstream.core.units import find_unit
from qstream.decode.mapping.header import numbered_columns
from qstream.decode.roles.names import Heading
from qstream.decode.roles.spelling import CALM, is_missing, is_number, split_unit

SEPARATORS = ("\t", ";", "|", ",", " ")
"""In order of preference: a comma may be a decimal mark, and a space may be part of a stamp."""
SUMMARY = re.compile(r'^"?(?:totals?|sum|average|mean)"?[,;\t|]', re.IGNORECASE | re.MULTILINE)
_TYPICAL_ROWS = 20
_LINES_JUDGED = 300
_SHORT_PREAMBLE = 100
_STARTS_WITH_NUMBER = re.compile(r"[\s\"]*[-+]?\d")
_NO_UNIT = re.compile(r"\d|^(?:nan?|n/a|null|-?inf|calm)$", re.IGNORECASE)
"""A stamp or a missing value: its row is a sample, though it has no numbers."""
_STAMP = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b")


class TextLayout(NamedTuple):
    separator: str
    skip: int
    """Lines before the first row."""
    columns: list[Heading]
    numbered: bool = False
    fewest_cells: int | None = None
    """Set if the file habitually leaves out its last cells, so that a short line is not cut."""
    ends_lines: bool = False
    """Its writer ends every line, the last one too."""
    top: int = 0
    """Lines before the header."""
    title: str = ""
    """What they say."""


def split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return (
            line.split()
            if separator == " "
            else [c.strip() for c in line.split(separator)] * bool(line)
        )
    if separator == " ":
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def find_layout(lines: list[str], separator: str | None = None) -> TextLayout:
    """The reading that has a header, and the most columns of numbers.

    >>> layout = find_layout(["Mast 3", "u;v;w", "cm/s;cm/s;cm/s", "1,5;2,5;0,1"])
    >>> layout.separator, layout.skip, layout.columns[0]
    (';', 3, Heading(name='u', unit='cm/s', axis=''))
    """
    if next(filter(str.strip, lines), "").lstrip('" ').upper().startswith("TOA5"):
        return _toa5(lines[:20])
    passed = _long_preamble(lines)
    judged = lines[passed : passed + _LINES_JUDGED]
    readings = [reading for mark in separator or SEPARATORS if (reading := _read_as(judged, mark))]
    if not readings:
        last = next((line for line in reversed(judged) if line.strip()), None)
        if last is None:
            raise ValueError("the file is empty")
        raise ValueError(f"it has no rows of numbers; its start ends with {last[:60]!r}")
    # Where another mark gives a table of named columns, a space is part of a cell.
    marked = [
        each for each in readings if each[1].separator != " " and each[0][0] == 2 and each[0][2]
    ]
    layout = max(marked or readings, key=lambda reading: reading[0])[1]
    skip, top = layout.skip + passed, layout.top + passed
    title = "\n".join(lines[: skip if layout.numbered else top])
    return layout._replace(skip=skip, top=top, title=title)


def _toa5(lines: list[str]) -> TextLayout:
    """Four lines head a Campbell's rows: the logger, the names, the units and the processing."""
    head = [(number, line) for number, line in enumerate(lines) if line.strip()]
    separator = max(SEPARATORS[:-1], key="".join(line for _, line in head[:3]).count)
    rows = [(number, row) for number, line in head if any(row := split(line, separator))]
    if len(rows) < 3:
        raise ValueError("its TOA5 header is cut short")
    (_, names), (last, units) = rows[1:3]
    for number, row in rows[3:4]:
        if not re.search(r"\d", row[0]):
            last = number
    columns = [Heading(*cells) for cells in zip_longest(names, units[: len(names)], fillvalue="")]
    return TextLayout(separator, last + 1, columns, ends_lines=True, top=1)


def _long_preamble(lines: list[str]) -> int:
    """How many lines of settings to pass over. They hold few numbers, or start with no date."""
    dated = next((at for at, line in enumerate(lines) if _STAMP.match(line.lstrip('" '))), 0)
    if dated > _SHORT_PREAMBLE and not _STARTS_WITH_NUMBER.match(lines[dated - 1]):
        rows = lines[dated : dated + _TYPICAL_ROWS]
        if all(_STAMP.match(row.lstrip('" ')) for row in rows if row.strip()):
            return dated - _TYPICAL_ROWS
    run, start = 0, 0
    for at, line in enumerate(lines):
        run = run + 1 if _STARTS_WITH_NUMBER.match(line) else run * (not line.strip())
        start = at if run == 1 and line.strip() else start
        if run == _TYPICAL_ROWS:
            break
    if run == 0 or start <= _SHORT_PREAMBLE:
        return 0
    numbers = median(len(re.findall(r"\d+", line)) for line in lines[:start])
    return start - _TYPICAL_ROWS if numbers <= 3 else 0


def _read_as(lines: list[str], separator: str) -> tuple[tuple[int, ...], TextLayout] | None:
    """The layout if this is the separator, and how well it fits."""
    rows = [split(line, separator) for line in lines]
    numbers = [{at for at, cell in enumerate(row) if is_number(cell)} for row in rows]
    with_numbers = [index for index, found in enumerate(numbers) if found]
    if not with_numbers:
        return None
    # Titles hold numbers too, so the later lines show what a row is like.
    typical = with_numbers[len(with_numbers) // 3 :][-_TYPICAL_ROWS:]
    width = mode(len(rows[index]) for index in typical)
    votes = Counter(at for index in typical for at in numbers[index])
    most = max(votes.values())
    numeric = {at for at, count in votes.items() if 2 * count >= most}
    model = max(typical, key=lambda index: (len(rows[index]) == width, len(numbers[index])))
    if separator == " " and any(cell.endswith(SEPARATORS) for cell in rows[model]):
        return None

    def labels(index: int) -> set[str]:
        worded = numeric - numbers[index]
        cells = {cell for at, cell in enumerate(rows[index]) if at in worded}
        named = set() if numbers[index] else cells & {"MM", "mm"}  # The month and the minute.
        return named | {cell for cell in cells if not (is_missing(cell) or CALM.fullmatch(cell))}

    def named(index: int) -> int:
        """Several sensors may repeat their names, but one word throughout is no header."""
        found = labels(index)
        return (
            sum(cell in found for at, cell in enumerate(rows[index]) if at in numeric)
            if len(found) > 1
            else len(found)
        )

    def fitness(index: int) -> tuple[int, bool, int, int]:
        """A header names each column of numbers. Titles are before a blank line, units after it."""
        after_blank = index > 0 and not any(rows[index - 1])
        units = sum(bool(find_unit(cell, "speed", whole=True)) for cell in labels(index))
        return len(labels(index)), len(rows[index]) == width, -units, index * after_blank

    def has_units(index: int) -> bool:
        return any(split_unit(rows[index][at])[1] for at in numbers[index])

    def is_row(index: int) -> bool:
        if has_units(index) > has_units(model) and not any(map(_STAMP.match, rows[index])):
            return False  # Such as 0.1 m/s.
        if numbers[index] & numeric:
            return 2 * len(labels(index)) <= len(numeric)
        if any(map(_STAMP.match, rows[index])):
            return True
        return not labels(index) and any(map(_NO_UNIT.search, rows[index]))

    header = max(range(model), key=fitness, default=None)
    if header is None or 2 * named(header) < len(numeric) + (len(rows[header]) >= width):
        first = next((i for i in with_numbers if len(rows[i]) >= width and is_row(i)), model)
        return (0, len(numeric)), TextLayout(
            separator, first, numbered_columns(width), numbered=True
        )

    if _has_rows_above(rows, numbers, header, model):  # So this is the table's second header.
        return _read_as(lines[:header], separator)
    first = next(filter(is_row, range(header + 1, model)), model)
    # Names that come twice are told apart by the row above, as in "Wind Speed" and "Hi Speed".
    if header and _repeats(rows[header]) and len(rows[header - 1]) == len(rows[header]):
        header -= sum(map(bool, rows[header - 1])) > len(rows[header]) / 2
    heading = [row for row in rows[header:first] if any(row)]
    if len(heading) > 1 and _repeats(heading[0]) and not any(map(find_unit, heading[1])):
        heading[:2] = [[" ".join(pair).strip() for pair in zip_longest(*heading[:2], fillvalue="")]]
    if separator == " ":
        heading = [_align(row, rows[model]) for row in heading]
    count = len(heading[0])
    widths = sorted(len(rows[index]) for index in with_numbers if index >= first)
    fewest = widths[1] if len(widths) > 1 and widths[1] < count else None
    fit = 1 if any(rows[model][count:]) else 2
    layout = TextLayout(separator, first, _columns(heading), fewest_cells=fewest, top=header)
    return (fit, len(numeric), width > 1), layout


def _has_rows_above(
    rows: list[list[str]], numbers: list[set[int]], header: int, model: int
) -> bool:
    """Whether rows come before a header: under some of its names, or dated as its own are."""
    names = {cell.casefold() for cell in rows[header] if cell}
    for at in range(header):
        if not numbers[at] and len(names & {cell.casefold() for cell in rows[at]}) > 1:
            return any(len(rows[n]) == len(rows[at]) and numbers[n] for n in range(at, header))
    dated = (numbers[at] and _STAMP.match(rows[at][0]) for at in range(header))
    return bool(_STAMP.match(rows[model][0])) and sum(map(bool, dated)) > 2


def _repeats(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    return len(set(cells)) < len(cells)


def _align(names: list[str], row: list[str]) -> list[str]:
    """Spaces also split a stamp, and R gives its row numbers no name."""
    names = names[1:] if names[0] == "#" else names
    if len(names) + 1 == len(row):
        names.insert(next((at for at, cell in enumerate(row) if ":" in cell), 0), "")
    return names


def _columns(heading: list[list[str]]) -> list[Heading]:
    """The names, and whatever stands below each."""
    return [
        Heading(name.lstrip("# ") or number.name, " ".join(n for n in notes if n.strip("-")))
        for number, (name, *notes) in zip(
            numbered_columns(len(heading[0])), zip_longest(*heading, fillvalue=""), strict=False
        )
    ]
