"""COMTRADE (IEEE C37.111: 1991, 1999 and 2013), as a `.cfg` and a `.dat` or as one `.cff`.

The samples are read here, because the `comtrade` package holds them all in memory and fills a short
file with zeros.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta, timezone
from itertools import chain, groupby, pairwise

import comtrade
import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.decode.mapping.cells import as_floats
from qstream.decode.mapping.header import Log, numbered_columns
from qstream.decode.mapping.stamps import describe_zone, parse_offset
from qstream.decode.options import Options, parse_zone
from qstream.decode.parsers.layout import TextLayout
from qstream.decode.roles.names import Heading
from qstream.recordings.archive import File
from qstream.recordings.delimited import DelimitedFile
from qstream.recordings.table import BLOCK_BYTES, Block, Record, Table, read_records

BINARY = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}
_FILE_TYPE = re.compile(r"^[ \t]*(?:ascii|binary|binary32|float32)[ \t]*$", re.I | re.M)

_NODES = 6
"""Of the Lagrange polynomial. Its error is under 0.02% at twelve samples a cycle."""

_MISSING = {"ASCII": [99999, 999999], "BINARY": [-(2**15)], "BINARY32": [-(2**31)]}
_MISSING_IN_1991 = {"ASCII": [999999]}
_NOISE_COUNTS, _LONGEST_MARKED = 16, 16
_NO_STAMP = 2**32 - 1
_TRACKING = 0.1
"""Rates within this share of each other are those of a recorder that follows the grid."""
_KNOTS = 64
"""Samples between the stamps from which such a recorder's rates are found."""
_SECTION = re.compile(rb"--- *file type: *(\w+)[^\r\n]*?---[ \t]*(?:\r\n|\n|\r)", re.IGNORECASE)


def read_configuration(text: str, dates: str | None = None) -> tuple[comtrade.Cfg, timezone | None]:
    """The configuration and its zone, after filling in what the standard lets a file leave out."""
    text = re.sub("\r\n?", "\n", text.replace("\x1a", "")).lstrip()
    station, _, rest = text.partition("\n")
    counts = re.match(r" *\d+ *, *(\d{1,5}) *A *, *(\d{1,5}) *D", rest, re.IGNORECASE)
    end = _FILE_TYPE.search(rest)
    if counts is None or end is None or int(counts[1]) == 0:
        raise ValueError(
            "this is no COMTRADE configuration with analog channels, or it is cut short"
        )
    multiplier, zones, *_ = [*rest[end.end() + 1 :].split("\n"), ""]
    revision = re.search(r",.*, *(\d{4})[ ,]*$", station)

    is_1991 = not revision or revision[1] == "1991"
    body, standard = rest[: end.end()], "mdy" if is_1991 else "dmy"
    if dates:
        order = "/".join(rf"\{dates.index(part) + 1}" for part in standard)
        body = re.sub(r"^ *(\d+)/(\d+)/(\d+)", order, body, flags=re.MULTILINE)
    body = re.sub(r"(?<=/\d\d/)(\d\d)(?= *,)|(?<=/\d/)(\d\d)(?= *,)", _full_year, body)
    body = re.sub(r"(:\d\d?) *$", r"\1.0", body, flags=re.MULTILINE)
    lines = body.split("\n")
    channels = slice(1, 1 + int(counts[1]) + int(counts[2]))
    lines[channels] = [re.sub(r"(?:^|(?<=,)) *(?=,|$)", "0", line) for line in lines[channels]]
    cfg = comtrade.Cfg(ignore_warnings=True)
    try:
        cfg.read("\n".join(["," if is_1991 else ",,1999", *lines, multiplier]))
    except (ValueError, TypeError, OverflowError) as error:
        if "month must be" in str(error) and not dates:
            other = "dmy" if is_1991 else "mdy"
            raise ValueError(
                f"its dates are not in the standard's order; add --dates {other}"
            ) from None
        raise ValueError(f"its configuration is damaged: {error}") from None
    if cfg.ft.upper() not in ("ASCII", *BINARY) or not cfg.sample_rates:
        raise ValueError("its configuration has lines missing, or too many")
    code = zones.split(",")[0].strip()
    offset = parse_offset(code) if code else np.nan
    return cfg, None if np.isnan(offset) else timezone(timedelta(seconds=offset))


def ratio(channel: comtrade.AnalogChannel) -> float:
    """What turns its values to those on the primary side of its transformer."""
    stated = (
        str(channel.pors).upper() == "S" and 0 < channel.primary < 1e12 > channel.secondary > 1e-9
    )
    return float(channel.primary / channel.secondary) if stated else 1.0


def _full_year(year: re.Match[str]) -> str:
    return ("19" if year[0] >= "70" else "20") + year[0]


def unblank(text: str) -> str:
    return "" if text == "0" else text


def resample(blocks: Iterable[Floats], locate: Callable[[Array], Floats]) -> Iterator[Floats]:
    """As many rows as come in. `locate` gives, for row numbers, each channel's place in the input.

    >>> ramp = np.arange(8.0)[:, None]
    >>> halfway = resample([ramp[:5], ramp[5:]], lambda rows: rows[:, None] + 0.5)
    >>> np.concatenate(list(halfway))[:3, 0].round(9).tolist()
    [0.5, 1.5, 2.5]
    """
    held, first, done = None, 0, 0
    for block in chain(blocks, [None]):
        if block is not None:
            held = block if held is None else np.concatenate([held, block])
        if held is None:
            return
        places = locate(np.arange(done, first + len(held))) - first
        if block is not None:
            ready = places.max(axis=1) < len(held) - _NODES
            places = places[: np.argmin(np.r_[ready, False])]
        if len(places):
            yield _interpolate(held, places)
            done += len(places)
            spent = int(np.clip(places[-1].min() - _NODES, 0, max(0, len(held) - _NODES)))
            held, first = held[spent:], first + spent


def _interpolate(samples: Floats, places: Floats) -> Floats:
    nodes = range(min(_NODES, len(samples)))
    start = (np.floor(places).astype(int) - _NODES // 2 + 1).clip(0, len(samples) - len(nodes))
    offset, total = places - start, np.zeros(places.shape)
    for node in nodes:
        weight = np.prod([(offset - other) / (node - other) for other in nodes if other != node], 0)
        # A missing sample costs nothing where it has no weight.
        total += np.where(weight == 0, 0, weight * np.take_along_axis(samples, start + node, 0))
    return total


class Comtrade(Table):
    kind = "voltage"

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        self._options = options
        with file.open() as stream:
            text = stream.read(4 * BLOCK_BYTES)
        self._data, self._offset, self._skip = file, 0, 0
        if file.suffix == ".cff":
            text = self._split_sections(text)
        elif data := file.beside(f"{file.name.stem}.dat"):
            self._data = data
        else:
            raise ValueError(f"its samples are missing: there is no {file.name.stem}.dat beside it")
        decoded = text.decode(options.encoding, "replace")
        station = re.split("[,\r\n]", decoded.lstrip(), maxsplit=1)[0].strip()
        self._cfg, stated_zone = read_configuration(decoded, options.dates)
        self._type = self._cfg.ft.upper()
        self._channels = self._cfg.analog_channels
        self.columns = [Heading(c.name, unblank(c.uu), unblank(c.ph)) for c in self._channels]

        stated = [(rate, min(max(end, -1), 2**53)) for rate, end in self._cfg.sample_rates]
        self._rates, self._ends = np.array(stated, float).T
        self._stated = not self._cfg.timestamp_critical and bool(np.all(self._rates > 0))
        if not np.all((self._rates < 1e12) & (np.diff(self._ends, prepend=0) >= 0)):
            raise ValueError(f"its rates and last samples make no sense: {self._cfg.sample_rates}")
        self._total = int(self._ends[-1])
        self._tick = self._cfg.time_base * self._cfg.timemult
        lead = 0.0 if self._stated else self._rates_from_stamps()
        if not self._stated:
            self.columns.append(Heading("timestamp", "s"))

        zone = stated_zone or parse_zone(options.timezone or "UTC")
        start = self._cfg.start_timestamp
        dated = start.year > 1
        self._start = start.replace(tzinfo=zone).timestamp() if dated else 0.0
        where = stated_zone or describe_zone(options)
        self.remarks = (f"dates in {where}" if dated else "no date is stated",)
        self.remarks += ("primary values",) * any(ratio(c) != 1 for c in self._channels)
        self.remarks += ("names are not in UTF-8 (see --encoding)",) * ("\ufffd" in decoded)
        triggered = self._cfg.trigger_timestamp
        trigger = self._start + (triggered - start).total_seconds() if dated else np.nan
        self._start += lead
        self.record = Record(station, self._start, np.nan, np.nan, self._cfg.frequency, trigger)
        if self._stated:
            # Each sample follows the one before it at the rate of its own segment.
            self._knots = np.r_[0, self._ends - 1].clip(0)
            self._knots[-1] += 0 if self._total else 2**31
            self._elapsed = np.r_[0, np.cumsum(np.diff(self._knots) / self._rates)]
            dt = 1 / float(self._rates[-1])
            self.record = self.record._replace(
                stop=self._start + float(self._elapsed[-1]) + dt, dt=dt
            )

    def _rates_from_stamps(self) -> float:
        """If the stamps are steady, state their rates, and return the first one's time."""
        knots, rows, low, high, last = [np.empty(0)], 0, np.inf, 0.0, np.empty(0)
        for _, stamps, _ in self._samples([], Log()):
            steps = np.diff(np.r_[last, stamps])
            low, high = np.min(steps, initial=low), np.max(steps, initial=high)
            knots.append(stamps[-rows % _KNOTS :: _KNOTS].copy())
            rows, last = rows + len(stamps), stamps[-1:]
        if not (0 < low <= high < (1 + _TRACKING) * low and 1e-12 < self._tick * high < 1e6):
            return 0.0
        ticks = np.r_[np.concatenate(knots)[: max(1, (rows - 1) // _KNOTS)], last]
        at = np.r_[_KNOTS * np.arange(len(ticks) - 1), rows - 1]
        if np.ptp(ticks - np.interp(at, at[[0, -1]], ticks[[0, -1]])) <= 2:  # Only rounding.
            at, ticks = at[[0, -1]], ticks[[0, -1]]
        self._rates, self._ends = np.diff(at) / (np.diff(ticks) * self._tick), at[1:] + 1
        self._stated, self.rate_evidence = True, "by the stamps"
        return float(ticks[0] * self._tick)

    def _split_sections(self, text: bytes) -> bytes:
        marks = {mark[1].upper(): mark for mark in _SECTION.finditer(text)}
        if not {b"CFG", b"DAT"} <= marks.keys():
            raise ValueError("a .cff file needs a CFG and a DAT section")
        self._offset = marks[b"DAT"].end()
        self._skip = len(text[: self._offset].splitlines())
        return _SECTION.split(text[marks[b"CFG"].end() :], maxsplit=1)[0]

    def head(self, log: Log) -> Block | None:
        """As recorded: columns are chosen before any is resampled."""
        for _, stamps, raw in self._samples(list(range(len(self._channels))), log):
            cells = {at: self._scale(at, values) for at, values in raw.items()}
            if self._stated:
                return Block(cells, self._start, 1 / self._rates[0])
            return Block(cells | {len(self._channels): self._times(stamps)})
        return None

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        analog = [at for at in wanted if at < len(self._channels)]
        skews = np.array([1e-6 * self._channels[at].skew for at in analog])
        if not np.all(abs(skews) < 0.02):
            raise ValueError(f"a skew of {abs(skews).max() * 1e6:g} µs is longer than a cycle")
        if not self._stated:
            yield from self._read_stamped(analog, skews, log)
            return
        for (first, run), parts in groupby(self._stretches(analog, log), lambda part: part[0]):
            start, dt, locate = self._grid(first, run, skews)
            blocks: Iterator[Floats] = (values for _, values in parts)
            for values in resample(blocks, locate) if locate else blocks:
                yield Block(dict(zip(analog, values.T, strict=True)), start, dt)
                start += len(values) * dt

    def _read_stamped(self, analog: list[int], skews: Floats, log: Log) -> Iterator[Block]:
        """With uneven stamps, a skew is taken as a share of their usual step."""
        blocks: Iterator[Floats] = (
            np.column_stack([*(self._scale(at, raw[at]) for at in analog), self._times(stamps)])
            for _, stamps, raw in self._samples(analog, log)
        )
        if skews.any() and (first := next(blocks, None)) is not None:
            steps = np.diff(first[:, -1])
            shifts = np.r_[skews, 0] / (
                np.median(steps[steps > 0]) if np.any(steps > 0) else np.inf
            )
            blocks = resample(
                chain([first], blocks), lambda rows: rows[:, None] - shifts.clip(-9, 9)
            )
        for values in blocks:
            yield Block(dict(zip([*analog, len(self._channels)], values.T, strict=True)))

    def _times(self, stamps: Floats) -> Floats:
        return np.asarray(self._start + np.where(stamps == _NO_STAMP, np.nan, stamps) * self._tick)

    def _samples(
        self, analog: list[int], log: Log
    ) -> Iterator[tuple[Floats, Floats, dict[int, Array]]]:
        """Blocks of sample numbers, stamps and raw values, up to the stated last sample."""
        source = self._read_binary if self._type in BINARY else self._read_ascii
        total, rows = self._total, 0
        for numbers, stamps, raw in source(analog, log):
            keep = slice(max(0, total - rows) if total else None)
            rows += len(numbers)
            if len(numbers[keep]):
                yield numbers[keep], stamps[keep], {at: raw[at][keep] for at in analog}
        if total:
            log.warn("rows past the stated last sample, ignored", self._data, max(0, rows - total))
            log.warn("stated samples that are absent", self._data, max(0, total - rows))

    def _stretches(
        self, analog: list[int], log: Log
    ) -> Iterator[tuple[tuple[float, tuple[int, int]], Floats]]:
        """Samples, with the first index and the segments of the unbroken run that they are in."""
        changes = np.flatnonzero(abs(np.diff(np.log(self._rates))) > _TRACKING) + 1
        edges = np.r_[0, changes, len(self._rates)]
        last, origin, key = -1.0, None, (0.0, (0, 0))
        for numbers, _, raw in self._samples(analog, log):
            values = np.column_stack([self._scale(at, raw[at]) for at in analog])
            # Sample numbers show what the recorder lost, unless they wrap or were never set.
            origin = numbers[0] if origin is None else origin
            index = numbers - origin
            if not (np.all(np.diff(index, prepend=last) >= 1) and index[-1] < 2**31):
                index = last + 1.0 + np.arange(len(numbers))
            run = np.searchsorted(self._knots[changes], index)
            breaks = np.flatnonzero((np.diff(index) != 1) | (np.diff(run) != 0)) + 1
            for first, stop in pairwise([0, *breaks, len(index)]):
                segments = int(edges[run[first]]), int(edges[run[first] + 1])
                if index[first] != last + 1 or segments != key[1]:
                    key = index[first], segments
                last = index[stop - 1]
                yield key, values[first:stop]

    def _grid(
        self, first: float, segments: tuple[int, int], skews: Floats
    ) -> tuple[float, float, Callable[[Array], Floats] | None]:
        """An even clock for a run from the index `first`, and its instants among the samples."""
        knots, elapsed = (a[segments[0] : segments[1] + 1] for a in (self._knots, self._elapsed))
        rates = self._rates[slice(*segments)]
        even = np.ptp(rates) == 0 or knots[0] == knots[-1]
        dt = 1 / rates[0] if even else np.ptp(elapsed) / np.ptp(knots)
        start = elapsed[0] + (first - knots[0]) * dt

        def locate(rows: Array) -> Floats:
            places = rows.astype(np.float64)
            if not even:
                places = np.interp(start + rows * dt, elapsed, knots) - first
            return np.asarray(places[:, None] - skews / dt)

        return float(self._start + start), float(dt), None if even and not skews.any() else locate

    def _scale(self, at: int, raw: Array) -> Floats:
        channel = self._channels[at]
        codes = _MISSING_IN_1991 if self._cfg.rev_year == "1991" else _MISSING
        values = raw.astype(np.float64)
        missing = np.isin(values, codes.get(self._type, [])) | ~(abs(values) < 1e38)
        if (self._cfg.rev_year, self._type) == ("1991", "BINARY"):
            missing |= _marked_missing(values)
        return np.where(missing, np.nan, (channel.a * values + channel.b) * ratio(channel))

    def _read_binary(
        self, analog: list[int], log: Log
    ) -> Iterator[tuple[Floats, Floats, dict[int, Array]]]:
        record = np.dtype(
            [
                ("head", "<u4", (2,)),
                ("analog", BINARY[self._type], (len(self._channels),)),
                ("status", "<u2", (math.ceil(self._cfg.status_count / 16),)),
            ]
        )
        with self._data.open() as stream:
            stream.seek(self._offset)
            for records in read_records(stream, record, self._data, log, self._total or 2**62):
                numbers, stamps = records["head"].T.astype(np.float64)
                yield numbers, stamps, {at: records["analog"][:, at] for at in analog}
            if stream.read(16).strip(b"\r\n"):
                log.warn("files with stray bytes after the last sample, ignored", self._data)

    def _read_ascii(
        self, analog: list[int], log: Log
    ) -> Iterator[tuple[Floats, Floats, dict[int, Array]]]:
        needed = 2 + len(self._channels)
        columns = numbered_columns(needed + self._cfg.status_count)
        layout = TextLayout(",", self._skip, columns, fewest_cells=needed, ends_lines=True)
        table = DelimitedFile(self._data, self._options, layout)
        for cells, _, _ in table.read([0, 1, *(2 + at for at in analog)], log):
            raw = {at: as_floats(cells[2 + at]) for at in analog}
            yield as_floats(cells[0]), as_floats(cells[1]), raw


def _marked_missing(counts: Floats) -> Array:
    """Where −1 is the 1991 code for no sample. It is also the count of a zero crossing or a dead
    line, so only a few in a row, between values that are far to one side of it, are taken so."""
    edges = np.flatnonzero(np.diff(counts == -1, prepend=False, append=False))
    padded, (starts, stops) = np.r_[0, counts, 0], edges.reshape(-1, 2).T
    is_code = padded[starts] * padded[stops + 1] > 0
    is_code &= np.minimum(abs(padded[starts]), abs(padded[stops + 1])) > _NOISE_COUNTS
    marked = counts == -1
    marked[marked] = np.repeat(is_code & (stops - starts <= _LONGEST_MARKED), stops - starts)
    return np.asarray(marked)
