"""What the columns under one header mean, judged by their names and their first rows."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.core.errors import InputError
from qstream.core.units import find_unit
from qstream.decode.mapping.cells import as_numbers, as_text
from qstream.decode.mapping.clocks import DAY, Clock, find_clock, zone_in_title
from qstream.decode.mapping.header import Cells, Header, Log
from qstream.decode.mapping.signals import Fields, Picked, Signal, Voltage, numeric_columns
from qstream.decode.mapping.stamps import dates_in, localise
from qstream.decode.mapping.wind import Wind
from qstream.decode.options import NONE, Kind, Options, parse_zone
from qstream.decode.roles import names, voltage
from qstream.decode.roles.labels import read_label
from qstream.decode.roles.names import Heading
from qstream.decode.roles.role import ASSUMED, GIVEN, NAMED, NotFoundError, Role, given_roles
from qstream.decode.roles.wind import ROLES

_PAIRS = (("re", "im"), ("real", "imag"), ("i", "q"))
_REFERENCE = r"(?:d|ref|reference|desired)\d*(?:re|real|i)?\d*"

_TASKS = {"voltage": "frequency", "array": "beamform, --task identify or --task frequency"}
_VOLTAGES = voltage.PHASES + voltage.LINES
_EXAMPLES = {
    "wind": "speed=A,direction=B or --columns u=A,v=B,w=C",
    "voltage": "A,B,C or --columns A",
}
_COUNTER = r"(?:record|rec|seq|sequence)(?:n|no|nr|nbr|num|number)?"
_HEIGHT = "z|height|hgt|alt|altitude|level|range|gate"
_STATION = (
    r"(?:stations?|stn|site|location|origin|sensor|device|mast|tower|model|turbine|wtg|meter|stream)"
    r"(?:id|name|code|no|nr|number)?"
)


class Channels(Signal):
    """Each is one column, or two that are named for the real and imaginary parts.

    Real samples stay real. So do quaternions and regressors, which have a third axis.
    """

    def __init__(self, header: Header, head: dict[int, Cells], options: Options) -> None:
        super().__init__(header, head, options)
        self._network = options.kind == "network"
        columns = header.columns
        pairs = _imaginary_parts([names.words(column.name) for column in columns])
        said = given_roles(columns, options.columns, ("x", "d"), repeat=True)
        given = [role.column for role in said if role.name != "d"]
        wanted = [role.column for role in said if role.name == "d"]
        wanted += [names.find(columns, name, "--reference") for name in options.reference]
        if both := set(given) & set(wanted):
            raise InputError(f"{names.join(columns, both)} can't be an input and a reference too")
        reference = wanted or [at for at in names.named(columns, _REFERENCE) if at not in given]
        inputs = given or _likely(
            columns, [at for at in numeric_columns(head) if at not in reference], pairs
        )
        x, d = (
            [Role(name, at, evidence) for at in chosen if at not in pairs.values()]
            for name, chosen, evidence in (
                ("x", inputs, GIVEN if given else ASSUMED),
                ("d", reference, GIVEN if wanted else NAMED),
            )
        )
        if not x:
            raise NotFoundError
        if self._network and len(d) != len(x):
            advice = f"name as many with --reference as with --columns. {names.listing(columns)}"
            if len(x) == 2 and not d:
                each = (f"--reference {names.spell(columns, [role.column])}" for role in x[::-1])
                advice = f"say which is the wanted one, with {' or '.join(each)}"
            raise InputError(f"a network needs an input and a wanted signal at each node: {advice}")
        if not self._network and len(d) > 1:
            raise InputError(f"an array has one reference: choose from {self.listed(d)}")
        self._inputs, self._paired = len(x), [role.column in pairs for role in x + d]
        self.roles = (
            x + d + [r._replace(column=pairs[r.column]) for r in x + d if r.column in pairs]
        )
        self._complex = any(
            as_numbers(head[at][:100]).dtype.kind == "c" for at in inputs if at in head
        )
        self.description = f"channels {self.listed(x)}"
        if d:
            self.description += f" with the reference {self.listed(d)}"

    def read(self, cells: dict[int, Cells], log: Log, place: str) -> Array:
        real, imaginary = np.split(super().read(cells, log, place), [len(self._paired)], axis=1)
        if real.ndim > 2 or not (imaginary.size or self._complex or real.dtype.kind == "c"):
            return real
        real = real.astype(np.complex128)
        real[:, self._paired] += 1j * imaginary
        return real

    def fields(self, values: Array) -> dict[str, Array]:
        inputs, reference = np.split(values, [self._inputs], axis=1)
        fields = {self.options.field or "x": inputs}
        if reference.size:
            fields[self.options.reference_field] = reference if self._network else reference[:, 0]
        return fields


def _likely(columns: Sequence[Heading], numeric: list[int], pairs: dict[int, int]) -> list[int]:
    """Beside complex channels, a real column is something else. And x9 comes before x10."""
    found = [at for at in numeric if at in pairs] or numeric
    words = [names.words(columns[at].name) for at in found]
    if (
        words == sorted(words)
        and len({tuple(w for w in each if not w.isdigit()) for each in words}) == 1
    ):
        found.sort(key=lambda at: [word.zfill(20) for word in names.words(columns[at].name)])
    return found


def _imaginary_parts(words: list[tuple[str, ...]]) -> dict[int, int]:
    """For each column that is a real part, the column of the imaginary one."""
    where = {said: at for at, said in enumerate(words)}
    return {
        at: where[partner]
        for at, said in enumerate(words)
        for real, imaginary in _PAIRS
        if real in said
        and (partner := tuple(imaginary if word == real else word for word in said)) in where
    }


_SIGNALS: dict[Kind, type[Signal]] = {
    "wind": Wind,
    "voltage": Voltage,
    "array": Channels,
    "network": Channels,
    "columns": Fields,
}


class MixedStreamsError(InputError):
    def __init__(self, header: Header, column: int) -> None:
        name = names.spell(header.columns, [column])
        said = f"its rows belong to several streams; split them with --by {name}"
        if names.named([header.columns[column]], _HEIGHT):
            said += ", since they are profiles, with a block of heights for each time"
            said += ". If the times stand between the blocks, add --rate"
        super().__init__(said)


class Timing:
    """The clock of a table, if it has one, with its zone and the order of its dates."""

    def __init__(self, header: Header, head: dict[int, Cells], options: Options) -> None:
        self.clock = _find_clock(header, head, options)
        if self.clock and self.clock.local and options.timezone is None:
            options = options.replace(timezone=zone_in_title(header.title))
        is_local = self.clock and self.clock.local
        self.zone = parse_zone(options.timezone or "UTC") if is_local else UTC
        self.columns = self.clock.columns if self.clock else []
        self.stamps = self.clock.stamps if self.clock else ()
        self.first_dates = {date for at in self.stamps for date in dates_in(head[at])}
        self.date_order = options.dates or "ymd"
        times = self.clock.read(head, "dmy") if self.clock else np.empty(0)
        self.several_a_day = len(np.unique(times % DAY)) > 1
        self._said = [self.clock.describe(header.columns, options)] if self.clock else []

    def read(self, cells: dict[int, Cells]) -> tuple[Floats, Floats]:
        """Unix times or NaN, and how much later each is if its hour is on a second round."""
        assert self.clock is not None
        return localise(self.clock.read(cells, self.date_order), self.zone)

    @property
    def remarks(self) -> list[str]:
        is_open = any(not date[:4].isdigit() for date in self.first_dates)
        return self._said + [f"dates as {self.date_order}"] * is_open


class Mapper:
    def __init__(
        self, header: Header, head: dict[int, Cells], options: Options, timing: Timing
    ) -> None:
        self.timing, columns = timing, header.columns
        self.by = None if options.by in (None, NONE) else names.find(columns, options.by, "--by")
        counters = () if header.seq_column is not None else names.named(columns, _COUNTER)
        self.counter = next(iter(counters), header.seq_column)
        self.placing = dict.fromkeys(timing.columns, "time")
        """The columns that place a sample, with what each tells."""
        for at, use in ((self.counter, "record number"), (self.by, "stream")):
            self.placing |= {} if at is None else {at: use}
        free = {at: column for at, column in head.items() if at not in self.placing}
        self.kind, self.signal = _find_signal(header, free, options)
        used = {*self.signal.helpers, *(role.column for role in self.signal.roles)}
        self.wanted = sorted({*self.placing, *used})
        self.unused = [at for at in free if at not in used]
        self.stations = [at for at in names.named(columns, _STATION) if at in self.unused]
        """Columns whose names say that they tell sensors apart."""
        self._heights = [at for at in names.named(columns, _HEIGHT) if at in self.unused]

    def mixed_by(self, head: dict[int, Cells]) -> int | None:
        """A column that shows the rows to be of several sensors."""
        for at in self.stations:
            if sum(rows > 1 for rows in Counter(as_text(head[at]).to_pylist()).values()) > 1:
                return at
        for at in self._heights:
            heights = as_text(head[at]).to_pylist()
            period = len(set(heights))
            if 1 < period <= len(heights) / 2 and heights[:period] == heights[period : 2 * period]:
                return at
        return None

    @property
    def remarks(self) -> list[str]:
        """What was assumed."""
        said = [self.signal.description]
        if not self.signal.by_compass:
            known = self.signal.orientation or self.signal.roles[0].name != "u"
            said.append(
                "the axes are the sensor's own, so a compass direction needs "
                + ("north_offset" if known else "axes and north_offset")
            )
        return [*said, *self.timing.remarks]


def _find_clock(header: Header, head: dict[int, Cells], options: Options) -> Clock | None:
    if options.time == (NONE,):
        return None
    if header.fix_column is not None:
        return Clock(counts=((header.fix_column, 1.0),))
    if header.time_column is not None:
        options = options.replace(time=(header.columns[header.time_column].name,))
    return find_clock(header.columns, head, options)


def _find_signal(header: Header, head: dict[int, Cells], options: Options) -> tuple[Kind, Signal]:
    if header.fields:
        return "columns", Picked(header, head, options)
    if header.is_converted:
        options = options.replace(columns=(), units=None)
    columns = header.columns
    kinds: list[Kind] = ["wind", "voltage"]
    if kind := options.kind or header.kind:
        kinds = [kind]
    elif options.reference or any(as_numbers(c[:1]).dtype.kind == "c" for c in head.values()):
        kinds = ["array"]
    elif given := given_roles(columns, options.columns, (*ROLES, *_VOLTAGES, "x", "d"), True):
        if all(
            r.name in _VOLTAGES if r.name else voltage.is_voltage(columns[r.column]) for r in given
        ):
            kinds = ["voltage"]
        elif given[0].name in ("x", "d"):
            kinds = ["array"]
    if options.units and kinds[0] not in ("wind", "voltage"):
        raise InputError("--units is for wind and voltage")
    for kind in kinds:
        with suppress(NotFoundError):
            return kind, _SIGNALS[kind](header, head, options)
    advice = f"Name the right ones, as in --columns {_EXAMPLES.get(kinds[0], 'A,B,C')}"
    holds = header.kind or ("voltage" if sum(map(voltage.is_voltage, columns)) >= 3 else None)
    if holds is not None and holds not in kinds and kinds != ["voltage"]:
        advice = f"It holds waveforms, which are for --task {_TASKS[holds]}"
    elif kinds[0] == "wind" and (option := _wind_by_units(columns)):
        advice = f"By their units, they may be --columns {option}"
    elif any("\\x" in column.name for column in columns):
        advice += "; and as its header is not in UTF-8, see --encoding"
    raise InputError(f"found no {' or '.join(kinds)} columns. {names.listing(columns)}. {advice}")


def _wind_by_units(columns: Sequence[Heading]) -> str | None:
    found: dict[str, int] = {}
    for at, column in enumerate(columns):
        is_peak = "peak" in read_label(column).meanings
        if find_unit(names.stated_unit(column), "speed"):
            found.setdefault("gust" if is_peak else "speed", at)
        elif find_unit(names.stated_unit(column), "angle"):
            found.setdefault("direction", at)
    return names.spell(columns, found.values(), found) if found.keys() - {"direction"} else None
