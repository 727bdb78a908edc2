"""A table's samples: the roles of its columns, applied to their cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qstream.core.arrays import Array
from qstream.core.errors import InputError
from qstream.decode.mapping.cells import as_floats, as_numbers, unreadable
from qstream.decode.mapping.header import Cells, Header, Log
from qstream.decode.options import Options
from qstream.decode.roles import names, voltage
from qstream.decode.roles.quantity import USUAL_CODES, to_components
from qstream.decode.roles.role import ASSUMED, NAMED, NotFoundError, Role, given_roles

NOT_NUMBERS = "cells that are not numbers, read as missing"


class Signal:
    """`head` has the first rows of the columns that are free to take a role."""

    roles: list[Role]
    description: str
    helpers: Mapping[int, str] = {}
    """The other columns that `read` needs, with what each is for."""
    orientation: Mapping[str, str | float] = {}
    """The settings that turn a forecast's components to the compass, where the file tells them."""
    doubts: Sequence[str] = ()
    """What the user should be warned of."""
    by_compass = True
    """False if directions can only be told from the sensor's own north."""

    def __init__(self, header: Header, head: dict[int, Cells], options: Options) -> None:
        self.columns, self.kind, self.options = list(header.columns), header.kind, options
        self._codes = (*options.codes, *USUAL_CODES)

    def read(self, cells: dict[int, Cells], log: Log, place: str) -> Array:
        """A sample a row, with NaN where a value is missing."""
        return np.stack([self.values(role, cells, log, place) for role in self.roles], axis=1)

    def values(self, role: Role, cells: dict[int, Cells], log: Log, place: str) -> Array:
        """Those of one role."""
        column = cells[role.column]
        if isinstance(column, tuple):
            return self.read_each(role._replace(missing=self._codes), column, log)
        numbers = as_numbers(column)
        if odd := unreadable(column, numbers):
            log.warn(NOT_NUMBERS, place, len(odd), odd[0])
        missing = ~np.isfinite(numbers) | self.given_codes(numbers)
        coded = np.isin(numbers, USUAL_CODES)
        if coded.any() and self.kind is None and not isinstance(column, np.ndarray):
            # Only a table has such codes, and a waveform in whole numbers may pass through them.
            others = numbers[~coded & ~missing].real
            passing = np.all(others == np.rint(others)) & (0.9 * numbers > others.min(initial=0))
            missing |= coded & ~passing
        return np.where(missing, np.nan, numbers) * (role.unit.scale if role.unit else 1)

    def read_each(self, role: Role, cells: Sequence[Any], log: Log) -> Array:
        """A live feed has too few rows at once for one to tell how to read another."""
        values = role.quantity.read_each(cells)
        if None in values:
            name = self.columns[role.column].name
            log.warn(f"a value at {name!r} is no number or known word, so it is missing", "")
        return np.array(values, float)

    def given_codes(self, numbers: Array) -> Array:
        found = np.zeros(numbers.shape, bool)
        for code in self.options.codes:
            found |= np.isclose(numbers, code, rtol=1e-7, atol=0)  # It may be in 32 bits.
        return found

    def fields(self, values: Array) -> dict[str, Array]:
        raise NotImplementedError

    def any_usable(self, values: Array) -> bool:
        return bool(np.isfinite(values).reshape(len(values), -1).all(axis=1).any())

    def check(self) -> None:
        """Refuse what was read so far, if it can't be what its roles and units say."""

    def listed(self, roles: Sequence[Role]) -> str:
        return names.join(self.columns, (role.column for role in roles))

    def require_real(self, values: Array, role: Role) -> Array:
        if values.dtype.kind == "c" or values.ndim > 1:
            raise InputError(f"expected one real number a cell in {self.listed([role])}")
        return values


class Fields(Signal):
    """For a task of the user's own: each field is the column of its name, or those given for it."""

    def __init__(self, header: Header, head: dict[int, Cells], options: Options) -> None:
        super().__init__(header, head, options)
        wanted = options.inputs
        self.roles = given_roles(self.columns, options.columns, wanted, repeat=True)
        if self.roles and not self.roles[0].name:
            if len(wanted) not in (1, len(self.roles)):
                raise InputError(f"--columns needs a column for each of {', '.join(wanted)}")
            fields = wanted * len(self.roles)
            self.roles = [r._replace(name=f) for r, f in zip(self.roles, fields, strict=False)]
        for field in wanted:
            if all(role.name != field for role in self.roles):
                at = names.find(self.columns, field, f"--columns {field}=COLUMN")
                self.roles.append(Role(field, at, NAMED))
        self._places = {f: [at for at, r in enumerate(self.roles) if r.name == f] for f in wanted}
        self.description = "; ".join(
            f"{field} from {self.listed([self.roles[at] for at in places])}"
            for field, places in self._places.items()
        )

    def fields(self, values: Array) -> dict[str, Array]:
        return {f: values[:, at if len(at) > 1 else at[0]] for f, at in self._places.items()}


class Picked(Signal):
    """Fields whose columns the header names."""

    def __init__(self, header: Header, head: dict[int, Cells], options: Options) -> None:
        super().__init__(header, head, options)
        self._fields = header.fields
        self.roles = [role for field in header.fields for role in field.roles]
        self.description = ", ".join(field.name for field in header.fields)

    def values(self, role: Role, cells: dict[int, Cells], log: Log, place: str) -> Array:
        return self.read_each(role, cells[role.column], log)

    def fields(self, values: Array) -> dict[str, Array]:
        fields, first = {}, 0
        for name, form, roles in self._fields:
            own, first = values[:, first : first + len(roles)], first + len(roles)
            if form == "vector":
                fields[name] = own
            elif form == "polar":
                fields |= polar_fields(name, [role.name for role in roles], own)
            else:
                fields[name] = own[:, 0]
        return fields


def polar_fields(field: str, roles: Sequence[str], values: Array) -> dict[str, Array]:
    """A field for each role. One of another name than wind, or with a vertical, is components."""
    found = dict(zip(roles, values.T, strict=True))
    if "w" not in found and field == "wind":
        return found
    if "speed" in found and "direction" in found:
        flat = to_components(found["speed"], found["direction"])
        return {field: np.column_stack([flat, found["w"]]) if "w" in found else flat}
    return {field: values[:, :1]}


class Voltage(Signal):
    """Three phases that are alive, or one; but of a disturbance record, its first bus."""

    other_buses: Sequence[list[Role]] = ()
    """The further sets of voltages in a disturbance record."""

    def __init__(self, header: Header, head: dict[int, Cells], options: Options) -> None:
        super().__init__(header, head, options)
        numeric = numeric_columns(head)
        if options.columns:
            roles = voltage.as_given(self.columns, options.columns)
        elif header.numbered and len(numeric) in (1, 3):
            roles = [Role(*pair, ASSUMED) for pair in zip(voltage.PHASES, numeric, strict=False)]
        else:
            lost = [at for at, cells in head.items() if at not in numeric and _is_blank(cells)]
            swings = self._swings(head, sorted(numeric + lost))
            roles = voltage.choose(self.columns, swings)
            if roles and header.kind == "voltage":
                roles, *self.other_buses = voltage.buses(self.columns, swings, roles)
            read = [role for bus in (roles, *self.other_buses) for role in bus]
            if others := voltage.passed_over(self.columns, swings, read):
                option = names.spell(self.columns, others if len(others) == 3 else others[:1])
                self.doubts = [
                    f"the live voltages {names.join(self.columns, others)} are not read, and their "
                    f"faults do not show; see --columns {option}"
                ]
        if not roles:
            raise NotFoundError
        self.roles = voltage.with_units(self.columns, roles, options.units)
        self._to_lines = voltage.to_lines(self.roles)
        units = dict.fromkeys(
            role.unit.name + " (no unit is stated)" * (role.unit_evidence == ASSUMED)
            for role in self.roles
            if role.unit
        )
        self.description = f"voltage from {self.listed(self.roles)} in {', '.join(units)}"
        if self._to_lines is not None:
            self.description += ", as the line voltages ab, bc and ca"

    def read(self, cells: dict[int, Cells], log: Log, place: str) -> Array:
        each = [self.require_real(self.values(r, cells, log, place), r) for r in self.roles]
        volts = np.stack(each, axis=1)
        if self._to_lines is None:
            return volts
        # A product with the whole matrix would spread one channel's NaN to every line.
        return np.column_stack([volts[:, each != 0] @ each[each != 0] for each in self._to_lines.T])

    def any_usable(self, values: Array) -> bool:
        return bool(np.isfinite(values).any())

    def fields(self, values: Array) -> dict[str, Array]:
        return {self.options.field or "voltage": values}

    def _swings(self, head: dict[int, Cells], numeric: list[int]) -> dict[int, float]:
        """The size of each voltage."""
        volts = {}
        for at in (at for at in numeric if voltage.is_voltage(self.columns[at])):
            unit, values = voltage.stated_unit(self.columns[at]), as_floats(head[at])
            values = values[np.isfinite(values) & ~np.isin(values, USUAL_CODES)]
            volts[at] = values * (unit.scale if unit else 1)
        return voltage.swings_of(volts)


def _is_blank(cells: Cells) -> bool:
    return not unreadable(cells[:100], as_numbers(cells[:100]))


def numeric_columns(head: dict[int, Cells]) -> list[int]:
    def holds_numbers(cells: Cells) -> bool:
        sample = cells[:100]
        if isinstance(cells, np.ndarray):
            return True
        numbers = as_numbers(sample)
        blank = np.isnan(numbers).all() and np.isnan(as_numbers(cells)).all()
        return not blank and 2 * len(unreadable(sample, numbers)) < len(sample)

    return [at for at, cells in head.items() if holds_numbers(cells)]
