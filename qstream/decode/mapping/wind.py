"""Wind in a table: its roles, borne out by its values."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from qstream.core.arrays import Array
from qstream.core.errors import InputError
from qstream.core.units import METRES_A_SECOND, find_unit
from qstream.decode.mapping import sonic
from qstream.decode.mapping.cells import as_floats, as_numbers, as_text, keep, matches, words_in
from qstream.decode.mapping.header import Cells, Header, Log
from qstream.decode.mapping.plausibility import RUN, ValueCounts, far_codes
from qstream.decode.mapping.signals import NOT_NUMBERS, Signal, numeric_columns, polar_fields
from qstream.decode.options import NONE, Options
from qstream.decode.roles import names, wind
from qstream.decode.roles.labels import read_label, stated_unit
from qstream.decode.roles.layouts import recognise
from qstream.decode.roles.names import Heading
from qstream.decode.roles.quantity import COMPONENTS, RARE, dimension_of
from qstream.decode.roles.role import ASSUMED, NotFoundError, Role
from qstream.decode.roles.spelling import is_missing, read_compass, read_number, split_unit

LEAST_PERCENT = 50
_MARKS = {"quality", "qual", "qc", "availability", "avail", "valid", "validity", "confidence"}
_BESIDE = {"data", "wind", "speed", "ws", "flag", "code", "is", "at", "m", "percent", "pct"}
_BAD = "bad|poor|invalid|suspect|fail(?:ed)?|error|rejected"
_FAR = 1.5
"""Rows of a rare code that pass all the others by this factor conflict with them."""

_UNIT_COLUMN = r"(?:wind)?(?:speed|spd|ws)?(?:units?|uom|einheit)|unitofmeasure(?:ment)?"
_OWN_NORTH = {"sonic", "relative", "rel", "apparent"}
_ABOUT_WIND = re.compile("wind|speed|unit|einheit|vent|/[hs]|mph|knot", re.IGNORECASE)


class Quality:
    """A percentage or a share, a word, or a truth value."""

    def __init__(self, columns: Sequence[Heading], at: int, head: Cells) -> None:
        self.columns, column = [at], columns[at]
        said, numbers = set(names.words(column.name)), as_floats(head)
        numbers = numbers[np.isfinite(numbers)]
        self._is_validity = bool(said & {"valid", "validity"})
        self._percent = 0.0
        """For each unit of the column, if it is a measure and no code."""
        if "%" in column.name + column.unit or said & {"percent", "pct"}:
            self._percent = 1
        elif len(numbers) and 0 <= numbers.min() <= numbers.max() <= 1 and np.any(numbers % 1):
            self._percent = 100
        elif len(numbers) and LEAST_PERCENT <= np.median(numbers) <= numbers.max() <= 100:
            self._percent = 1
        self.has_codes = bool(len(numbers)) and not (self._percent or self._is_validity)

    def faults(self, cells: dict[int, Cells]) -> Array:
        column = cells[self.columns[0]]
        if self._percent:
            return np.asarray(as_floats(column) * self._percent < LEAST_PERCENT)
        return matches(as_text(column), _BAD + r"|false|no|0(?:\.0*)?" * self._is_validity)


def find_quality(
    columns: Sequence[Heading], head: dict[int, Cells], wind: int, given: int | None = None
) -> Quality | None:
    """That of the anemometer in the column `wind`. Codes of unknown meaning are asked about."""
    height = read_label(columns[wind]).height
    found = [at for at in head if _is_quality(columns[at]) and given in (None, at)]
    own = [at for at in found if _height(columns[at]) == height or given is not None]
    if (at := next(iter(own or [a for a in found if _height(columns[a]) is None]), None)) is None:
        return None
    if not (quality := Quality(columns, at, head[at])).has_codes:
        return quality
    codes, speeds = as_floats(head[at]), abs(as_floats(head[wind]))
    distinct, counts = np.unique(codes[np.isfinite(codes)], return_counts=True)
    is_usual = codes == distinct[counts.argmax()]
    usual, rare = (
        np.nanmax(speeds[rows & (speeds < 90)], initial=0) for rows in (is_usual, ~is_usual)
    )
    if given is None and rare > _FAR * usual > 0:
        name = names.spell(columns, [at])
        raise InputError(
            f"its highest winds have another code in {name} than the rest; if 0 there means good, "
            f"add --flag {name}, and to keep every row, --flag none"
        )
    return None


def _is_quality(column: Heading) -> bool:
    said = {word for word in names.words(column.name) if not word.isdigit()}
    return bool(said & _MARKS) and said <= _MARKS | _BESIDE


def _height(column: Heading) -> float | None:
    match = re.search(r"\d+(?:\.\d+)?", column.name)
    return float(match[0]) if match else None


class Wind(Signal):
    def __init__(self, header: Header, head: dict[int, Cells], options: Options) -> None:
        super().__init__(header, head, options)
        self._unit_column: int | None = None
        self._unit_codes: Mapping[float, str] = {}
        self.columns = [
            _with_unit_in_cells(column, head[at]) if at in head else column
            for at, column in enumerate(self.columns)
        ]
        roles = self._as_given(head) if options.columns else self._find(head, header.numbered)
        if unit := self._unit_in_column(head, roles[0]):
            for role in roles:
                if dimension_of(role.name) == "speed":
                    self.columns[role.column] = self.columns[role.column]._replace(unit=unit)
        self.roles = wind.with_units(self.columns, roles, options.units, options.codes)
        if self.roles[0].unit_evidence == ASSUMED:
            _refuse_if_unit_in_title(header.title)
        self._names = [role.name for role in self.roles]
        self._first_numbers = {
            role.column: as_floats(head[role.column][:256]) for role in self.roles
        }
        self._tallies = {role: ValueCounts(role, self.listed([role])) for role in self.roles}
        """Until they are checked."""
        flag = sonic.find_flag(self.columns, head, self.roles[0].column, options)
        self._flag: sonic.SonicFlag | Quality | None = flag
        if options.flag != NONE and (options.flag or flag is None):
            given = flag.columns[0] if flag else None
            self._flag = find_quality(self.columns, head, self.roles[0].column, given) or flag
        self._polar = self._names[0] != "u"
        if not self._polar and len(self.roles) > 1:
            self.orientation, self.by_compass = sonic.orient(header, self.roles, flag)
        elif "direction" in self._names:
            vane = self.columns[self.roles[self._names.index("direction")].column]
            self.by_compass = _OWN_NORTH.isdisjoint(names.words(vane.name))

        helpers = dict.fromkeys(self._flag.columns if self._flag else (), "fault flag")
        self.helpers = helpers | ({} if self._unit_column is None else {self._unit_column: "unit"})
        self.description = self._describe()

    def _find(self, head: dict[int, Cells], numbered: bool) -> list[Role]:
        taken = set(range(len(self.columns))) - head.keys()
        vanes = [at for at in head if read_label(self.columns[at]).role == "direction"]
        if len(vanes) > 1 and (finer := numeric_columns({at: head[at] for at in vanes})):
            taken |= {*vanes} - {*finer}  # Points of the compass, beside degrees.
        readings = wind.readings(self.columns, taken)
        roles = next(readings, None)
        if roles and [role.name for role in roles] == ["speed", "direction"]:
            return self._sonic_that_agrees(roles, readings, head) or roles
        if roles:
            return roles
        numeric = numeric_columns(head) if numbered else []
        if len(numeric) != 3 or _rises_alone(head, numeric):
            raise NotFoundError
        roles = [Role(*pair, ASSUMED) for pair in zip(COMPONENTS, numeric, strict=True)]
        self._refuse_if_polar(roles, head)
        return roles

    def _sonic_that_agrees(
        self, polar: list[Role], others: Iterator[list[Role]], head: dict[int, Cells]
    ) -> list[Role] | None:
        """Three components say more than a speed and a direction, if they are east and north."""
        try:
            roles = next(others, [])
        except InputError:
            return None
        if len(roles) != 3:
            return None
        u, v, direction = (as_floats(head[role.column]) for role in (*roles[:2], polar[1]))
        turn = (np.degrees(np.arctan2(-u, -v)) - direction + 180) % 360 - 180
        return roles if np.mean(abs(turn) < 5) > 0.5 else None

    def _as_given(self, head: dict[int, Cells]) -> list[Role]:
        roles = wind.as_given(self.columns, self.options.columns, self.options.units)
        for role in roles:
            if role.column not in head:
                raise InputError(
                    f"{self.listed([role])} tells the time or the stream, so it can't also be the "
                    "wind; see --time and --by"
                )
        if roles[0].evidence == ASSUMED:
            self._refuse_if_polar(roles, head)
        return roles

    def _refuse_if_polar(self, roles: list[Role], head: dict[int, Cells]) -> None:
        """Columns of no known name are taken as components, unless one could be a bearing."""
        listed = [role.column for role in roles]
        known = wind.readings([self.columns[at] for at in listed])
        if len(listed) == 1 or next(known, None):
            return
        values = {at: as_floats(head[at]) for at in listed}
        values = {at: v[np.isfinite(v) & (v > -99) & (v < 990)] for at, v in values.items()}
        if any(len(v) == 0 for v in values.values()):
            return
        *others, vane = sorted(listed, key=lambda at: np.median(values[at]))
        speeds = [at for at in others if values[at].min() >= 0]
        whole = {at: bool(np.all(v == np.rint(v))) for at, v in values.items()}
        coarse = whole[vane] > whole[others[-1]] and len(values[vane]) > 10
        if speeds and (values[vane].max() > 36 or coarse) and all(abs(values[vane] - 180) <= 181):
            ways = [names.spell(self.columns, [at, vane], ["speed", "direction"]) for at in speeds]
            ways.append(names.spell(self.columns, listed, COMPONENTS))
            raise InputError(
                f"{self.listed(roles)} could be a speed and a direction, or components; add "
                + " or ".join(f"--columns {way}" for way in ways)
            )

    def _unit_in_column(self, head: dict[int, Cells], first: Role) -> str | None:
        """The unit of speed, where a column of its own states it in words or as a code."""
        pattern, codes = recognise(self.columns).unit_codes or (_UNIT_COLUMN, {})
        stated = self.options.units or stated_unit(self.columns[first.column], "speed")
        for at in (at for at in names.named(self.columns, pattern) if at in head and not stated):
            cell = next(filter(None, as_text(head[at]).to_pylist()), "")
            unit = codes.get(read_number(cell) or 0, cell)
            if find_unit(unit, "speed", whole=True):
                self._unit_column, self._unit_codes = at, codes
                return unit
            if codes:
                raise InputError(f"the code {cell!r:.20} is no known unit; add --units")
        return None

    def _describe(self) -> str:
        def unit(role: Role) -> str:
            name = role.unit.name if role.unit else "m/s"
            return name + " (no unit is stated: see --units)" * (role.unit_evidence == ASSUMED)

        if self._polar:
            plain = ("deg", self.roles[0].unit and self.roles[0].unit.name)
            said = ", ".join(
                f"{role.name} from {self.listed([role])}"
                + f" in {unit(role)}" * (at == 0 or unit(role).split()[0] not in plain)
                for at, role in enumerate(self.roles)
            )
        else:
            units = ", ".join(dict.fromkeys(map(unit, self.roles)))
            said = f"wind from {self.listed(self.roles)} in {units}"
        if self._flag:
            said += f", faults from {names.join(self.columns, self._flag.columns)}"
        return said

    def read(self, cells: dict[int, Cells], log: Log, place: str) -> Array:
        if self._unit_column is None:
            values = super().read(cells, log, place)
        else:
            values = self._read_by_unit(as_text(cells[self._unit_column]), cells, log, place)
        is_live = isinstance(cells[self.roles[0].column], tuple)
        if self._names[:2] == ["speed", "gust"] and self._tallies and not is_live:
            self._tallies[self.roles[1]].compare(values[:, 1], values[:, 0])
        if self._flag is not None:
            faults = self._flag.faults(cells)
            values[faults] = np.nan
            why = "of poor quality" if isinstance(self._flag, Quality) else "flagged by the sonic"
            what = f"samples {why}, read as missing (--flag none keeps them)"
            log.warn(what, place, int(faults.sum()))
        return values

    def _read_by_unit(self, units: Cells, cells: dict[int, Cells], log: Log, place: str) -> Array:
        """Each row in the unit that it states. One that states none is in that of the first."""
        coded = units.dictionary_encode()
        values = np.full((len(units), len(self.roles)), np.nan)
        for code, cell in enumerate(coded.dictionary.to_pylist()):
            rows = coded.indices.to_numpy() == code
            unit = find_unit(
                self._unit_codes.get(read_number(cell) or 0, cell), "speed", whole=True
            )
            if unit is None and not is_missing(cell):
                log.warn("rows in no known unit, read as missing", place, int(rows.sum()), cell)
                continue
            for at, role in enumerate(self.roles):
                own = role._replace(unit=unit) if unit and role.name != "direction" else role
                column = {role.column: keep(cells[role.column], rows)}
                values[rows, at] = self.values(own, column, log, place)
        return values

    def values(self, role: Role, cells: dict[int, Cells], log: Log, place: str) -> Array:
        column, quantity = cells[role.column], role.quantity
        if isinstance(column, tuple):
            values = self.read_each(role, column, log)
            if role.unit is None and np.any(abs(values) > RARE):
                # A bare vector has no limits, and a code's run can't be awaited.
                numbers = np.r_[self._first_numbers[role.column], np.tile(values, RUN)]
                values[far_codes(numbers, role, ask=False)[-len(values) :]] = np.nan
            return values
        raw = self.require_real(as_numbers(column), role)
        numbers = np.where(self.given_codes(raw) | ~(abs(raw) < 1e30), np.nan, raw)
        numbers[far_codes(numbers, role, ask=not self.options.missing)] = np.nan
        values = quantity.convert(numbers) if role.unit else numbers
        if role.unit:
            unused = numbers[np.isnan(values) & np.isfinite(numbers)].tolist()
            lost = [number for number in unused if not quantity.is_code(number, role.unit)]
            what = f"values that no {role.name} could have, read as missing"
            log.warn(what, place, len(lost), f"{lost[0]:g}" if lost else "")
            if role in self._tallies:
                self._tallies[role].add(values[np.isfinite(values)], lost)
        words, rows, which = words_in(column, raw)
        meanings = [quantity.read(word) for word in words]
        values[rows] = np.array(meanings, float)[which]
        if odd := [at for at, meaning in enumerate(meanings) if meaning is None]:
            log.warn(NOT_NUMBERS, place, int(np.isin(which, odd).sum()), words[odd[0]])
        return values

    def check(self) -> None:
        for tally in self._tallies.values():
            tally.check()
        self._tallies = {}

    def fields(self, values: Array) -> dict[str, Array]:
        field = self.options.field or "wind"
        return polar_fields(field, self._names, values) if self._polar else {field: values}

    def any_usable(self, values: Array) -> bool:
        if not self._polar:
            return super().any_usable(values)
        return bool(np.isfinite(values[:, np.isin(self._names, ["speed", "gust"])]).any())


def _with_unit_in_cells(column: Heading, cells: Cells) -> Heading:
    """Cells such as "12 mph" state a unit, and points of the compass show a direction."""
    numbers = as_floats(cells[:1000])
    words = words_in(cells[:1000], numbers)[0][:20]
    unit = next(filter(None, (split_unit(word)[1] for word in words)), None)
    if unit and not np.nan_to_num(numbers).any():  # Beside bare numbers, it is that cell's alone.
        return column._replace(unit=unit.name)
    # Single letters may as well be flags.
    points = [word for word in words if read_compass(word) is not None]
    if any(len(point) > 1 for point in points) and np.isnan(numbers).all():
        return column._replace(unit="deg")
    return column


def _refuse_if_unit_in_title(title: str) -> None:
    """A title may give the wind's unit, or that of something else."""
    for line in filter(_ABOUT_WIND.search, title.split("\n")):
        if (unit := find_unit(line, "speed")) and unit != METRES_A_SECOND:
            raise InputError(
                f"the wind's column states no unit, but the title says {line.strip()[:60]!r}; "
                f"add --units {unit.name} or --units m/s"
            )


def _rises_alone(head: dict[int, Cells], chosen: list[int]) -> bool:
    """Whether the first column alone keeps rising, as a clock does."""
    rising = [np.all(np.diff(as_floats(head[at])) > 0) for at in chosen]
    return bool(rising[0] and not any(rising[1:]) and len(head[chosen[0]]) > 10)
