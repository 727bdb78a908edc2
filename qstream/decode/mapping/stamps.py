"""Dates and times as loggers and spreadsheets spell them, to seconds since 1970."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qstream.core.arrays import Array, Floats
from qstream.core.errors import InputError
from qstream.decode.mapping.cells import as_floats, as_text
from qstream.decode.mapping.header import Cells
from qstream.decode.options import DATE_ORDERS, Options

_QUARTER = 900.0
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE = re.compile(r"(?:[a-z]+\.?,? )??(\w+)[-/., ]+(\w+)[-/., ]+(\d+)\.?")
_CLOCK = r"(?P<hour>00?){0}(?P<minute>00)(?:{0}(?P<second>00))?(?:[.,:](?P<fraction>0+))?"
_AFTER = r"(?:\s|\xe2\x80\xaf)*(?:(?P<half>[ap])(?:\.?m\.?)?\b)? *"
_AFTER += r"(?P<zone>z|(?:utc|gmt)?(?:[+-][0:]+)?|[a-z]{3,5})"
_SHAPES = [
    re.compile(pattern.encode())
    for pattern in (
        r"(?P<date>.{0,40}?)(?:^|[ t_,:-]{1,3})" + _CLOCK.format(":") + _AFTER,
        r"(?P<date>0{8}|0000-00-00)[ t_-]?(?=0000)" + _CLOCK.format("") + _AFTER,
        r"(?P<date>0{8})[ t_]?(?P<hour>00)",
        r"(?P<date>.{8,40}?)[ t_]" + _CLOCK.format("[.-]") + _AFTER,
        r"(?P<date>.{0,40})",
    )
]
"""Stamps with every digit as 0. A column has few such shapes, so each is matched only once."""
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_ABBREVIATIONS = {
    **{"wet": 0, "west": 1, "bst": 1, "cet": 1, "mez": 1, "cest": 2, "mesz": 2, "eet": 2},
    **{"eest": 3, "msk": 3, "jst": 9, "kst": 9, "awst": 8, "aest": 10, "aedt": 11, "nzst": 12},
    **{"nzdt": 13, "edt": -4, "est": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8, "akdt": -8},
    **{"akst": -9, "hst": -10},
}
"""Hours ahead of UTC. Those with several usual meanings, such as CST and IST, are left out."""
_PARTS = ("date", "hour", "minute", "second", "fraction", "half", "zone")


def parse_offset(text: str) -> float:
    """Seconds ahead of UTC, or NaN.

    >>> [parse_offset(text) for text in ("Z", "UTC+1", "-05:30", "-5h30", "Oslo")]
    [0.0, 3600.0, -19800.0, -19800.0, nan]
    """
    if text.lower() in _ABBREVIATIONS:
        return 3600.0 * _ABBREVIATIONS[text.lower()]
    match = re.fullmatch(r"(?:z|utc|gmt)?(?:([+-]?)(1?\d|0\d)[:h]?([0-5]\d)?)?", text.lower())
    if match is None:
        return np.nan
    return (-60.0 if match[1] == "-" else 60.0) * (60 * int(match[2] or 0) + int(match[3] or 0))


def describe_zone(options: Options) -> str:
    return options.timezone or "UTC (no zone is stated: see --timezone)"


def localise(seconds: Floats, zone: tzinfo) -> tuple[Floats, Floats]:
    """Unix time from a wall clock, and how much later it is if its hour is on a second round.

    A time that the zone skips is NaN.
    """
    if isinstance(zone, timezone):
        return seconds - zone.utcoffset(None).total_seconds(), np.zeros(len(seconds))
    # Every zone changes on a quarter of an hour.
    known = abs(seconds) < 9e9
    quarters, which = np.unique(np.where(known, seconds, 0) // _QUARTER, return_inverse=True)
    first, second = np.array([_offsets(zone, each) for each in quarters.tolist()])[which].T
    return np.where(known & (first >= second), seconds - first, np.nan), (first - second).clip(0)


def _offsets(zone: tzinfo, quarter: float) -> list[float]:
    """From UTC, on the first and second round of a wall clock. They rise across a skipped hour."""
    wall = datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=quarter * _QUARTER)
    return [(wall.replace(fold=fold).utcoffset() or timedelta()).total_seconds() for fold in (0, 1)]


def read_date(text: str, order: str) -> float:
    """The start of a day, or NaN. `order` matters only where the spelling leaves doubt.

    >>> read_date("2 Jan 1970", "mdy"), read_date("02/01/70", "dmy"), read_date("1970-01-02", "dmy")
    (86400.0, 86400.0, 86400.0)
    """
    text = re.sub(r"^((?:1[89]|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", text.lower())
    match = _DATE.fullmatch(text)
    if match is None:
        return np.nan
    parts = match.groups()
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif parts[0].isalpha():
        order = "mdy"
    elif parts[1].isalpha():
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    with suppress(ValueError, OverflowError):
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        if len(year) in (2, 4):
            century = 0 if len(year) == 4 else 1900 if int(year) >= 70 else 2000
            return datetime(century + int(year), number, int(day), tzinfo=UTC).timestamp()
    return np.nan


def likely_orders(dates: Collection[str]) -> list[str]:
    """The orders that read the most of these dates, less any that reads them as another does."""
    readings: dict[bytes, str] = {}
    for order in DATE_ORDERS:
        # Dates with dots put the day first, and those with slashes do not start with a short year.
        if not any(
            ("." in date and order != "dmy") or ("/" in date and order == "ymd") for date in dates
        ):
            days = np.array([read_date(date, order) for date in dates])
            readings.setdefault(days.tobytes(), order)
    unread = {order: np.isnan(np.frombuffer(days)).sum() for days, order in readings.items()}
    return [order for order, count in unread.items() if count == min(unread.values())]


def choose_order(dates: Collection[str], several_a_day: bool) -> str:
    """The order in which the days follow each other most closely.

    With one row a day that proves nothing, since there could as well be one a month.
    """
    spans = {}
    for order in likely_orders(dates):
        days = [day for date in dates if np.isfinite(day := read_date(date, order))]
        spans[order] = np.ptp(days) if days and several_a_day else 0
    if several_a_day and "ymd" not in spans:  # 24/05/14 is unusual, but the next day shows it.
        span = np.ptp([read_date(date, "ymd") for date in dates]) if dates else np.nan
        spans |= {"ymd": span} if span < min(spans.values()) else {}
    best = [order for order, span in spans.items() if span == min(spans.values())]
    if len(best) > 1:
        choices = " or ".join(f"--dates {order}" for order in best)
        raise InputError(f"the date {min(dates)!r} can be read in more than one way; add {choices}")
    return best[0]


def split_stamps(cells: Cells) -> dict[str, pa.Array]:
    """The text of each part of the stamps: date, hour, minute, second, fraction, half and zone."""
    if np.any(
        as_floats(cells[:5]) > 1e7
    ):  # Digits such as 202403051000, perhaps saved as 2.02E+11.
        numbers = as_floats(cells)
        whole = (abs(numbers) < 1e15) & (numbers == np.rint(numbers))
        cells = pa.array(np.where(whole, numbers, 0).astype(np.int64), mask=~whole)
    text = pc.utf8_lower(as_text(cells))
    _, offsets, data = text.buffers()
    shapes = pa.py_buffer(data.to_pybytes().translate(_AS_ZEROS))
    coded = pa.Array.from_buffers(
        pa.binary(), len(text), [None, offsets, shapes]
    ).dictionary_encode()
    spans = np.array([_spans(shape) for shape in coded.dictionary.to_pylist()], np.int32)
    spans = spans.reshape(-1, len(_PARTS), 2)[coded.indices.to_numpy()]
    spans += np.frombuffer(offsets, np.int32, len(text))[:, None, None]

    def gather(starts: Array, stops: Array) -> pa.Array:
        edges = np.r_[0, np.cumsum(stops - starts)].astype(np.int32)
        picked = np.repeat(starts - edges[:-1], stops - starts) + np.arange(edges[-1])
        buffers = [None, *map(pa.py_buffer, (edges, np.frombuffer(data, np.uint8)[picked]))]
        return pa.Array.from_buffers(pa.string(), len(text), buffers)

    return {part: gather(*spans[:, at].T) for at, part in enumerate(_PARTS)}


def _spans(shape: bytes) -> list[tuple[int, int]]:
    match = next(filter(None, (pattern.fullmatch(shape) for pattern in _SHAPES)), None)
    return [match.span(p) if match and p in match.groupdict() else (0, 0) for p in _PARTS]


def dates_in(cells: Cells) -> set[str]:
    dates = split_stamps(cells)["date"].unique().to_pylist()
    return {d for d in dates if any(np.isfinite(read_date(d, order)) for order in DATE_ORDERS)}


def read_stamps(cells: Cells, order: str, zoned: bool = True) -> Floats:
    """Seconds since 1970, or since midnight where there is no date; NaN for any other cell.

    >>> stamps = ["1970-01-01 24:00:00", "1/2/1970 12:00 AM", "1970-01-02T01:00+01", "0:01:00.5"]
    >>> read_stamps(pa.array(stamps), "mdy").tolist()
    [86400.0, 86400.0, 86400.0, 60.5]
    """
    if not isinstance(cells, np.ndarray) and not pa.types.is_integer(cells.type):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                exact = cells.cast(pa.timestamp("ns", zone))
                whole, part = np.divmod(exact.cast(pa.int64()).fill_null(0).to_numpy(), 10**9)
                return np.where(exact.is_null(), np.nan, whole + part / 1e9)

    parts = split_stamps(cells)
    hour, minute, second = (
        _each(parts[name], lambda text: float(text or "nan"))
        for name in ("hour", "minute", "second")
    )
    fraction = pc.binary_join_element_wise("0.", parts["fraction"], "").cast(pa.float64())
    afternoon = _each(parts["half"], {"": np.nan, "a": 0.0, "p": 12.0}.__getitem__)
    hour = np.where(np.isnan(afternoon), hour, hour % 12 + afternoon)
    # A spreadsheet shows a stamp that has a fraction as 45:00.1, which is minutes and seconds.
    short = np.isnan(second) & (np.asarray(pc.binary_length(parts["fraction"])) > 0)
    minute = np.nan_to_num(minute)
    clock = np.where(short, 60 * hour + minute, 3600 * hour + 60 * minute + np.nan_to_num(second))
    dated = np.asarray(pc.binary_length(parts["date"])) > 0
    clock[dated & np.isnan(hour)] = 0.0  # Midnight may be only a date.
    clock[(minute > 59) | (second > 60) | (dated & (hour > 24))] = np.nan
    day = _each(parts["date"], lambda date: read_date(date, order) if date else 0.0)
    offset = _each(parts["zone"], parse_offset) if zoned else 0.0
    return np.asarray(day + clock - offset + fraction.to_numpy())


def _each(text: pa.Array, read: Callable[[str], float]) -> Floats:
    """Reads each distinct cell once."""
    coded = text.dictionary_encode()
    values = np.array([read(cell) for cell in coded.dictionary.to_pylist()], np.float64)
    return np.asarray(values[coded.indices.to_numpy()])
