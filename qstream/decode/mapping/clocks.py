"""Which columns tell a table's time."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qstream.core.arrays import Floats
from qstream.core.errors import InputError
from qstream.decode.mapping.cells import as_floats, as_text
from qstream.decode.mapping.header import Cells
from qstream.decode.mapping.stamps import (
    dates_in,
    describe_zone,
    likely_orders,
    parse_offset,
    read_stamps,
    split_stamps,
)
from qstream.decode.options import NONE, Options
from qstream.decode.roles import names
from qstream.decode.roles.names import Heading
from qstream.decode.roles.spelling import is_missing, read_number

DAY = 86400.0
_DAYS_TO_1970 = (25569, 719529, 2440587.5)
"""As a spreadsheet, MATLAB and the Julian date count them."""
_CENTURY = 36525
_EARLIEST = 1e8
"""A written date before 1973 is of a clock that was never set."""
_SAMPLE = 50
"""Cells enough to tell what a column holds."""

_UNITS = {
    r"ns|nanos(?:ec(?:ond)?s?)?": 1e-9,
    r"[uµμ]s|usec|micros(?:ec(?:ond)?s?)?": 1e-6,
    r"ms|msecs?|millis(?:ec(?:ond)?s?)?": 1e-3,
    r"s|secs?|seconds?": 1.0,
    r"mins?|minutes?": 60.0,
    r"h|hrs?|hours?": 3600.0,
    r"d|days?": DAY,
}
_TIME = (
    r"(?:unix|epoch|utc|elapsed|rel|relative|sample|local|gps|date|obs|observation|log)*"
    r"(?:t|time|timestamp|stamp|date|epoch|unix|elapsed|seconds|secs|zeit|temps|tiempo|(?:mess)?datum|yyyymmdd(?:hh(?:mm)?)?)"
    rf"(?:utc|local|start|unix|epoch|{'|'.join(_UNITS)})*"
)
_ZONE = re.compile(r"(?<![a-z])(?:(?:utc|gmt)(?: ?[+-][\d:]+)?|[a-z]{3,4})(?![a-z])", re.IGNORECASE)
_AREA = re.compile(r"(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[\w/-]+")
_ABOUT_ZONES = re.compile(r"time[ _]?(?:zone|stamps?)|zeitzone|utc[ _]offset", re.IGNORECASE)
_OFFSET = re.compile(r"(?:utc|gmt) ?[+-] ?[\d:]+", re.IGNORECASE)
_ZONE_COLUMN = "(?:time)?zone|tz|(?:utc|gmt|tz)offset"
_SINCE = re.compile(r"since (\d{4}-\d\d?-\d\d?(?:[ t][\d:.]+z?)?)", re.IGNORECASE)
_PACKED = "time|zeit|uhrzeit|hhmm(?:ss)?|hourminute|hrmin"
_PARTS = {
    "year": "year|yyyy|yy|yr|jahr|year.*inyyyy",
    "month": "month|mon|mo|monat",
    "day": "day|dd|dy|tag",
    "day of year": "doy|dayofyear|jday|julianday",
    "hour": "hour|hh|hh24|hr|stunde",
    "minute": "minute|min|mi|mn|miformat.*",
    "second": "second|sec|ss",
}
_FRACTIONS = {"nanos(?:econds?)?|nsec": 1e-9, "micros(?:econds?)?|usec": 1e-6}
_FRACTIONS["ms|millis(?:econds?)?|msec"] = 1e-3
_SECONDS_IN = {"hour": 3600.0, "minute": 60.0, "second": 1.0}


class Clock(NamedTuple):
    """A row's time is the sum of a few terms."""

    stamps: tuple[int, ...] = ()
    """Columns of text: a whole stamp, a date, or a time of day."""
    counts: tuple[tuple[int, float], ...] = ()
    """Columns of numbers, with the seconds in their units."""
    parts: tuple[tuple[str, int], ...] = ()
    """Columns for the year, the month and so on."""
    packed: tuple[tuple[int, int], ...] = ()
    """A column such as 2359, 23.59 or 235900, with what makes it the last of these."""
    origin: float = 0.0
    local: bool = False
    """It is a wall clock, in a zone that it does not state."""
    period: float = 0.0
    """It has no date, and starts again after this long."""
    odd_zone: str = ""
    """An abbreviation after its stamps that does not tell their offset."""
    half: tuple[int, ...] = ()
    """A column of AM and PM."""

    @property
    def columns(self) -> list[int]:
        parts = sorted(at for _, at in self.parts)
        return [*self.stamps, *parts, *dict(self.packed + self.counts), *self.half]

    def read(self, cells: dict[int, Cells], order: str) -> Floats:
        terms = [read_stamps(cells[at], order, not self.odd_zone) for at in self.stamps]
        if self.parts:
            terms.append(_assemble({part: as_floats(cells[at]) for part, at in self.parts}))
        for at, scale in self.packed:
            digits = np.rint(as_floats(cells[at]) * scale)
            terms.append(digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100)
        for at, unit in self.counts:
            count = as_floats(cells[at])
            terms.append(count * unit if unit >= 1 else count / round(1 / unit, 6))
        seconds: Floats = sum(terms[1:], terms[0]) + self.origin
        for at in self.half:
            afternoon = np.asarray(pc.starts_with(as_text(cells[at]), "p", ignore_case=True))
            seconds = seconds + DAY / 2 * (afternoon - seconds % DAY // (DAY / 2))
        if abs(self.origin) > DAY and not self.stamps:
            seconds = seconds.round(3)  # A spreadsheet keeps no more.
        return np.where(abs(seconds) < 1e11, seconds, np.nan)

    def describe(self, columns: Sequence[Heading], options: Options) -> str:
        said = f"time from {names.join(columns, self.columns)}"
        if self.local:
            return f"{said} in {describe_zone(options)}"
        if self.stamps or self.parts or abs(self.origin) > DAY:
            return f"{said} (no date is stated)" if self.period else f"{said} with its own zone"
        unit = self.counts[0][1]
        return f"{said} in seconds" if unit == 1 else f"{said} in units of {unit:g} s"


def find_clock(
    columns: Sequence[Heading], head: dict[int, Cells], options: Options
) -> Clock | None:
    """The finest clock that the first rows show, or None if the table has none."""
    if options.time == (NONE,):
        return None
    given = [names.find(columns, name, "--time") for name in options.time]
    timely = given or names.named(columns, _TIME)
    timely = timely or [at for at in names.named(columns, "dt|ts") if _could_be_unix(head[at])]
    timely += [at for at, c in enumerate(columns) if _SINCE.search(" ".join(c)) and not timely]
    if not timely and columns[0].unit and _seconds_in([columns[0].unit.lower()]):
        timely = [0] * bool(np.all(np.diff(as_floats(head[0])) > 0))  # As an oscilloscope saves.
    if not given and (sweep := _sweep(columns)):
        return sweep

    def fineness(clock: Clock) -> tuple[int, bool, int, bool, bool, int]:
        dates = set().union(*(dates_in(head[at][:_SAMPLE]) for at in clock.stamps))
        seconds = clock.read(head, options.dates or likely_orders(dates)[0])
        return (
            len(np.unique(seconds[np.isfinite(seconds)])),
            bool(np.any(seconds % DAY > 0)),
            sum(int(seconds[0] % unit > 0) for unit in (60, 1)) * (len(seconds) == 1),
            not _in_named_zone(clock, columns, options).local and bool(np.any(seconds > 1e8)),
            bool(dates) and clock.stamps[0] in timely,
            len(clock.columns) * (len(seconds) == 1),  # One row can't show which columns count.
        )

    clocks = list(_clocks(columns, head, given or range(len(columns)), timely))
    clocks = clocks if given else _by_written_date(clocks, head, options)
    if clocks and given:
        clocks = [
            each for each in clocks + _in_given_order(given, head) if {*given} <= {*each.columns}
        ]
        if not clocks:
            raise InputError(
                f"can't make one time of {names.join(columns, given)}; give --time a stamp, a date "
                "and a time of day, or the year, month, day and so on"
            )
    if clocks:
        clock = max(clocks, key=fineness) if len(clocks) > 1 else clocks[0]
        if clock.odd_zone and options.timezone is None:
            raise InputError(
                f"the zone {clock.odd_zone.upper()} is unknown, or has several meanings; "
                "name it with --timezone, as Area/City or as an offset from UTC"
            )
        for at in timely if clock.period and not given else ():
            if dates_in(head[at][:_SAMPLE]):
                raise InputError(
                    f"only some rows have a date in {columns[at].name!r}; fill it down, or do "
                    f"without dates by --time {names.spell(columns, clock.columns)}"
                )
        clock = _in_named_zone(clock, columns, options)
        if clock.local and options.timezone is None:
            _refuse_if_zone_is_stated(clock, columns, head)
        return clock
    for at in timely:
        cell = next((c for c in as_text(head[at]).to_pylist() if not is_missing(c)), None)
        if given or (cell is not None and names.key(columns[at].name) != "t"):
            raise InputError(
                f"can't read {cell!r} in column {columns[at].name!r} as a time; write it as "
                "2024-03-05 10:00:00, or add --time none and --rate HZ"
            )
    return None


def _sweep(columns: Sequence[Heading]) -> Clock | None:
    """Some oscilloscopes number their rows, and put the times under "Start" and "Increment"."""
    stated = {names.key(column.name): read_number(column.unit) for column in columns}
    start, step = stated.get("start"), stated.get("increment")
    return (
        Clock(counts=((0, step),), origin=start)
        if start is not None and step and step > 0
        else None
    )


def _by_written_date(clocks: list[Clock], head: dict[int, Cells], options: Options) -> list[Clock]:
    """A count that is days from a written date has another epoch, so it is moved to that date."""
    written = next((c for c in clocks if (c.stamps or c.parts) and not c.period), None)
    if written is None:
        return clocks
    dates = set().union(*(dates_in(head[at][:_SAMPLE]) for at in written.stamps))
    orders = [options.dates] if options.dates else likely_orders(dates)
    kept, moved = [], []
    for clock in clocks:
        days = 0.0
        if not (clock.stamps or clock.parts) and _is_unix(clock, head):
            own = clock.read(head, "ymd")
            apart = [(written.read(head, order) - own) / DAY for order in orders]
            apart = [each[np.isfinite(each)] for each in apart]
            days = min((float(np.median(each)) for each in apart if len(each)), key=abs, default=0)
        if abs(days) > 2 and not np.any(written.read(head, orders[0]) < _EARLIEST):
            is_date_only = not np.any(written.read(head, orders[0]) % DAY > 0)
            shift = DAY * (math.ceil(days) if is_date_only else round(days))
            moved.append(clock._replace(origin=clock.origin + shift, local=written.local))
        else:
            kept.append(clock)
    return kept + moved


def _seconds_in(words: Sequence[str]) -> float | None:
    """Of the first that is a unit of time."""
    return next((u for word in words for p, u in _UNITS.items() if re.fullmatch(p, word)), None)


def _in_given_order(given: list[int], head: dict[int, Cells]) -> list[Clock]:
    """Columns of any names, if they could be the year, the month, the day and so on."""
    ranges = {"year": (1900, 2200), "month": (1, 12), "day": (1, 31), "hour": (0, 24)}
    ranges |= {"minute": (0, 59), "second": (0, 61)}
    parts = tuple(zip(ranges, given, strict=False))
    values = {part: as_floats(head[at]) for part, at in parts}
    fit = (np.mean((v >= ranges[p][0]) & (v <= ranges[p][1])) > 0.9 for p, v in values.items())
    return [Clock(parts=parts, local=True)] if len(parts) >= 3 and all(fit) else []


def zone_in_title(title: str) -> str | None:
    """The zone that the lines above a header state. One that they only hint at is asked about."""
    for line in filter(_ABOUT_ZONES.search, title.split("\n")):
        stated = [*_AREA.findall(line), *_OFFSET.findall(line)]
        if len(stated) == 1 and _AREA.fullmatch(stated[0]):
            return str(stated[0])
        if len(stated) == 1 and np.isfinite(offset := parse_offset(stated[0].replace(" ", ""))):
            hours, minutes = divmod(round(abs(offset) / 60), 60)
            return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
        if re.search("zone|offset", line, re.IGNORECASE) and not re.search(r"\b(UTC|GMT)\b", title):
            option = next(iter(_AREA.findall(title)), "with Area/City or an offset such as +01:00")
            raise InputError(f"its title speaks of a time zone; add --timezone {option}")
    return None


def _in_named_zone(clock: Clock, columns: Sequence[Heading], options: Options) -> Clock:
    """A heading may state the zone, as in `Time (GMT+01:00)`. CET may mean summer time too."""
    heading = re.sub(r"(?<=[a-z])(?=UTC|GMT)", " ", _heading(clock, columns))
    for word in _ZONE.findall(heading) if clock.local else ():
        exact = word.lower().startswith(("utc", "gmt")) or options.timezone is None
        if exact and np.isfinite(offset := parse_offset(word.replace(" ", ""))):
            return clock._replace(local=False, origin=clock.origin - offset)
    return clock


def _heading(clock: Clock, columns: Sequence[Heading]) -> str:
    return " ".join(word for at in clock.columns for word in columns[at])


def _refuse_if_zone_is_stated(
    clock: Clock, columns: Sequence[Heading], head: dict[int, Cells]
) -> None:
    """A zone that a heading or a column gives is not UTC's to replace."""
    cells = (as_text(head[at][:1])[0].as_py() for at in names.named(columns, _ZONE_COLUMN))
    for zone in [*_AREA.findall(_heading(clock, columns)), *cells]:
        if not is_missing(zone) and parse_offset(zone) != 0:
            option = zone if _AREA.fullmatch(zone) else "with Area/City or an offset such as +01:00"
            raise InputError(f"its times may be in the zone {zone!r:.40}; add --timezone {option}")


def _clocks(
    columns: Sequence[Heading], head: dict[int, Cells], allowed: Sequence[int], timely: list[int]
) -> Iterator[Clock]:
    """Every way to tell the time, the most trusted first."""

    def first(pattern: str) -> list[int]:
        """Where "day" and "dd" are both there, the second is something else."""
        found = (at for name in pattern.split("|") for at in names.named(columns, name))
        return [at for at in found if at in allowed][:1]

    stamps = {at: clock for at in allowed if (clock := _stamps(at, head[at], at in timely))}
    counts = [_count(at, columns[at], head[at]) for at in timely if at not in stamps]
    clocks = [clock for clock in counts if clock and _is_unix(clock, head)]
    clocks += sorted((c for c in stamps.values() if not c.period), key=lambda clock: clock.local)
    for date in [clock for clock in clocks if not np.any(clock.read(head, "dmy") % DAY > 0)]:
        times = (clock for clock in stamps.values() if clock.period)
        clocks += [
            date._replace(stamps=date.stamps + t.stamps, local=t.local, odd_zone=t.odd_zone)
            for t in times
        ]

    parts = {part: at for part, pattern in _PARTS.items() for at in first(pattern)}
    for at in names.named(columns, "mm"):  # The month, and the minute if there is one already.
        parts.setdefault("minute" if "month" in parts else "month", at)
    if "year" in parts and ("day of year" in parts or {"month", "day"} <= parts.keys()):
        clocks.append(day := Clock(parts=tuple(parts.items()), local=True))
        times = (clock for clock in stamps.values() if clock.period and "hour" not in parts)
        clocks += [day._replace(stamps=t.stamps, local=t.local, odd_zone=t.odd_zone) for t in times]
    elif hours := [(parts[part], unit) for part, unit in _SECONDS_IN.items() if part in parts]:
        clocks += [c._replace(counts=tuple(hours)) for c in clocks if c.stamps and "hour" in parts]
    for at in first(_PACKED):
        if scale := _packing(columns[at], head[at]):
            days = (c for c in clocks if c.local and not np.any(c.read(head, "dmy") % DAY > 0))
            clocks += [day._replace(packed=((at, scale),)) for day in days]
    clocks += [clock._replace(local=False) for clock in stamps.values() if clock.period]
    clocks += [clock for clock in counts if clock and clock not in clocks]

    fractions = [(at, unit) for pattern, unit in _FRACTIONS.items() for at in first(pattern)]
    halves = tuple(at for at in allowed if _is_half_of_day(head[at]))[:1]
    for clock in clocks:
        if halves and np.all(clock.read(head, "dmy") % DAY < 13 * 3600):
            clock = clock._replace(half=halves)
        yield clock
        for at, unit in fractions:
            if not np.any(as_floats(head[at]) * unit >= 1):
                yield clock._replace(counts=(*clock.counts, (at, unit)))


def _is_half_of_day(cells: Cells) -> bool:
    words = () if isinstance(cells, np.ndarray) else as_text(cells[:5]).to_pylist()
    return bool(words) and all(re.fullmatch(r"[ap]\.?m\.?", w, re.IGNORECASE) for w in words)


def _packing(column: Heading, cells: Cells) -> int | None:
    """100 if the column holds hhmm, 1 if hhmmss, and 10,000 if hh.mm."""
    if pc.all(pc.match_substring_regex(as_text(cells), r"^[0-2]\d[.,][0-5]\d$")).as_py():
        return 10_000
    values, digits = as_floats(cells), pc.max(pc.binary_length(as_text(cells))).as_py()
    scale = 100 if digits <= 4 else 1
    values = values[np.isfinite(values)] * scale
    valid = (values % 100 < 60) & (values % 10_000 < 6000) & (values >= 0) & (values <= 240_000)
    valid &= values % scale == 0
    telling = names.key(column.name) != "time" or (digits > 2 and not names.stated_unit(column))
    return scale if len(values) and valid.all() and telling else None


def _could_be_unix(cells: Cells) -> bool:
    return bool(np.mean(as_floats(cells[:_SAMPLE]) > 1e8) > 0.5)


def _is_unix(clock: Clock, head: dict[int, Cells]) -> bool:
    return bool(np.any(clock.read(head, "ymd") > 1e8))


def _stamps(at: int, cells: Cells, timely: bool) -> Clock | None:
    """The column as a clock, if it holds stamps. 202403051000 is one only under a fitting name."""
    sample = cells[:_SAMPLE]
    numbers = as_floats(sample)
    numeric = np.isfinite(numbers).any()
    if numeric and (not timely or np.any((numbers > 1e9) & (numbers < 1.9e9))):
        return None
    text = as_text(sample)
    text = text.filter(pc.not_equal(text, ""))
    dates = dates_in(text)
    valid = np.isfinite(read_stamps(text, likely_orders(dates)[0], False)).sum()
    # Some Unix times look like 2024030510, so numbers must nearly all be valid.
    if valid < max(0.9 * np.isfinite(numbers).sum(), len(text) / 2, 1):
        return None
    parts = {part: set(values.to_pylist()) - {""} for part, values in split_stamps(text).items()}
    period = 0.0 if dates else 3600.0 if parts["fraction"] and not parts["second"] else DAY
    odd = min((zone for zone in parts["zone"] if np.isnan(parse_offset(zone))), default="")
    return Clock((at,), local=bool(odd or not parts["zone"]), period=period, odd_zone=odd)


def _count(at: int, column: Heading, cells: Cells) -> Clock | None:
    """The column as a clock, if it holds numbers that run one way. T is often a temperature."""
    values = as_floats(cells)
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    said = [*re.findall(r"[^\W\d_]+", names.stated_unit(column).lower())]
    said += names.words(column.name)[1:]
    unit = _seconds_in(said)
    if len(values) == 0 or 2 * len(values) < len(cells):
        return None
    if "\\x" in column.name + column.unit:  # The µ of µs, perhaps.
        raise InputError(f"the heading {column.name} is not in UTF-8; add --encoding cp1252")
    if unit and (since := _SINCE.search(f"{column.name} {column.unit}")):
        return Clock(counts=((at, unit),), origin=read_stamps(pa.array([since[1]]), "ymd")[0])
    middle = np.median(values)
    if unit is None and middle > 1e4 and _carries_early(np.sort(values)):
        raise InputError(
            f"{values[0]:.0f} in column {column.name!r} looks like a date's digits; write it as "
            "2024-03-05 10:00:00, or add --time none and --rate"
        )
    if middle > 1e8 and (unit is None or middle * unit > 1e11):
        unit = 1000.0 ** -np.ceil(np.log10(middle / 1e11) / 3).clip(0)
    if unit is None and names.key(column.name) == "t":
        if not np.all(steps > 0) or (column.name.startswith("T") and values[0] != 0):
            return None
    elif min(np.sum(steps > 0), np.sum(steps < 0)) > 1 + len(steps) / 4 and middle < 1e8:
        return None
    # A spreadsheet counts days since 1900. Seconds of that size would take round steps.
    days = "date" in names.key(column.name) or not np.allclose(steps, steps.round(4), 0, 1e-9)
    for origin in _DAYS_TO_1970 if unit is None and days else ():
        if 0 < middle - origin < 1.4 * _CENTURY:
            return Clock(counts=((at, DAY),), origin=-origin * DAY, local=True)
    return Clock(counts=((at, unit or 1.0),))


def _carries_early(values: Floats) -> bool:
    """Whether a count always jumps to the next hundred, as packed hours and minutes do."""
    steps = np.diff(values)
    for size, tops in ((100, (24, 60)), (10_000, (2400, 6000))):
        carries = np.diff(values // size) > 0
        if carries.any() and not carries.all():
            step, before = np.median(steps[~carries]), values[:-1][carries] % size
            if np.mean(np.isin(before + step, tops) & (steps[carries] > step)) > 0.5:
                return True
    return False


def _assemble(parts: dict[str, Floats]) -> Floats:
    year, month = parts["year"], parts.get("month", 1.0)
    year = np.where(year < 70, year + 2000, np.where(year < 100, year + 1900, year))
    if "day" not in parts or "month" not in parts:
        month, day = 1.0, parts["day of year"]
    else:
        day = parts["day"]
    months = (year - 1970) * 12 + month - 1
    known = abs(months) < 1e4
    start = np.where(known, months, 0).astype(np.int64).astype("datetime64[M]")
    seconds = np.where(known, start.astype("datetime64[s]").astype(np.float64), np.nan)
    clock = sum(parts.get(part, 0.0) * unit for part, unit in _SECONDS_IN.items())
    return np.asarray(seconds + (day - 1) * DAY + clock)
