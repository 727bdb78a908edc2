"""The settings that say where a device puts its values, and the frame that they pick out."""

import math
import re
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, TypeAlias

import jmespath
import numpy as np
from jmespath.exceptions import JMESPathError
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from qstream.arrays import Array
from qstream.errors import InputError, RefusalError
from qstream.formats.device_payload import as_number, as_time, nulls_as_nan
from qstream.formats.message import stream_name
from qstream.formats.message_schema import LARGEST_SEQ, LONGEST_LIST
from qstream.formats.roles import wind
from qstream.formats.roles.labels import read_label
from qstream.formats.roles.names import Column
from qstream.formats.roles.quantity import Quantity, to_components
from qstream.formats.roles.role import ASSUMED, Role
from qstream.formats.roles.spelling import is_missing
from qstream.formats.zones import Zone
from qstream.frame import Frame
from qstream.settings import Limits, Names, Seconds, Section
from qstream.units import find_unit

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_KEYS = re.compile(r"(?:\w+\.)*(\w+)")


def _check_path(path: str) -> str:
    try:
        jmespath.compile(path)
    except JMESPathError:
        raise ValueError(
            f"{path!r} is not a JMESPath expression; a key with a space or a dash "
            """needs quotes of its own, as in '"wind-speed"'"""
        ) from None
    return path


def _check_template(template: str) -> str:
    for path in _PLACEHOLDER.findall(template):
        _check_path(path)
    return template


Query = Annotated[str, AfterValidator(_check_path)]
"""A JMESPath expression."""
Template = Annotated[str, AfterValidator(_check_template)]
"""Text with such expressions in braces."""
Paths: TypeAlias = tuple[tuple[str, str], ...]
"""Each role of a field, with the path of its value."""
Queries = Annotated[
    tuple[Query, ...],
    BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths),
]


class Wind(Section):
    """A field that is wind: components, or a speed or a gust with what else is measured."""

    components: Queries = ()
    speed: Query | None = None
    gust: Query | None = None
    direction: Query | None = None
    deviation: Query | None = None
    vertical: Query | None = None
    unit: Template | None = None

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        roles = {role for role, _ in self.paths}
        if roles != {"u"} and ("u" in roles or not roles & {"speed", "gust"}):
            raise ValueError("give components, or else a speed or a gust")
        if self.vertical and roles != {"speed", "direction", "w"}:
            raise ValueError("vertical goes with speed and direction alone")
        return self

    @property
    def paths(self) -> Paths:
        polar = [*((role, getattr(self, role)) for role in wind.POLAR), ("w", self.vertical)]
        return (*(("u", path) for path in self.components), *((r, p) for r, p in polar if p))


class Columns(Section):
    """For a table: the names, found in the message, of the values found in each record."""

    names: Query
    values: Query


FieldMapping = Annotated[
    Annotated[Queries, Field(min_length=1), Tag("paths")] | Annotated[Wind, Tag("table")],
    Discriminator(lambda field: "table" if isinstance(field, dict | Wind) else "paths"),
]


class DeviceMapping(Section):
    """How to read a device's messages."""

    fields: dict[str, FieldMapping] = Field(default_factory=dict)
    payload: Literal["json", "form"] = "json"
    payload_bytes: int = Field(default=2**20, ge=1)
    """Text is slow to parse, and all else waits meanwhile, so it has a lower limit of its own."""
    stream: Template = "{topic}"
    where: Query | None = None
    """Which records are samples at all."""
    valid: Query | None = None
    """Which samples are sound; the others are missing."""
    missing: tuple[float, ...] = (-9999.0, -99999.0)
    time: Query | None = None
    timezone: Zone = Field(default="UTC", validate_default=True)
    seq: Query | None = None
    records: Query | None = None
    columns: Columns | None = None
    join: dict[str, str] = Field(default_factory=dict)
    """The endings of topics whose payloads make one record, by the key that each gets in it."""
    join_within: Seconds = 0.5
    hold: Names = ()
    """Keys that a device sends only when they change."""
    hold_for: Seconds = 3600.0
    repeat_within: Seconds = 0.0
    """The same values again within this time are the same reading."""

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        idle = sorted(self.model_fields_set & DeviceMapping.model_fields.keys() - {"fields"})
        if idle and not self.fields:
            raise ValueError(f'{idle[0]} needs fields, such as {{ wind = ["u", "v", "w"] }}')
        for name, field in self.fields.items():
            self._roles(name)  # Refuses a unit that does not fit.
            roles = dict(_paths(name, field))
            if isinstance(field, Wind) and name != "wind" and roles.keys() & {"gust", "deviation"}:
                raise ValueError(f"only the field wind can have a gust or a deviation, not {name}")
            listed = field if name == "wind" and isinstance(field, tuple) else ()
            if vanes := [path for path in listed if read_label(Column(path)).role == "direction"]:
                raise ValueError(
                    f"a list is of components, and {vanes[0]} is a direction; "
                    f'write wind = {{ speed = "...", direction = "{vanes[0]}" }}'
                )
        paths = " ".join(self._all_paths)
        for key in self.hold:
            if not re.search(rf"(?<![\w.]){re.escape(key)}(?!\w)", paths):
                raise ValueError(f"hold names {key!r}, which is no key that the fields read")
        if self.hold and {*self._all_paths} <= {*self.hold}:
            raise ValueError("hold can't name every key, since the others make the samples")
        return self

    @property
    def _all_paths(self) -> list[str]:
        return [path for name, field in self.fields.items() for _, path in _paths(name, field)]

    @property
    def is_bare(self) -> bool:
        """Whether a payload is one value, such as 5.7 or WSW."""
        return bool(self.join) or "@" in self._all_paths

    @property
    def assumes_degrees(self) -> bool:
        roles = (role for name in self.fields for role in self._roles(name))
        return any(role.name == "direction" and role.unit_evidence == ASSUMED for role in roles)

    def split(self, document: Any) -> list[Any]:
        """The records of a message."""
        records = [document] if self.records is None else _find(self.records, document)
        if not isinstance(records, list):
            raise RefusalError("field", f"found no list of records at {self.records!r}")
        return records

    def name_columns(self, document: Any) -> list[str]:
        names = [] if self.columns is None else _find(self.columns.names, document)
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise RefusalError("field", "found no list of names at columns.names")
        return names

    def widen(self, record: Any, document: Any, names: list[str]) -> Any:
        """A record that also shows its named columns, and the keys of the message around it."""
        if self.columns is not None:
            values = _find(self.columns.values, record)
            if not isinstance(values, list) or len(values) != len(names):
                raise RefusalError("shape", f"expected {len(names)} values at columns.values")
            own = record if isinstance(record, dict) else {}
            record = dict(zip(names, values, strict=True)) | own
        nested = self.records and isinstance(record, dict) and isinstance(document, dict)
        return ChainMap(record, document) if nested else record

    def choose(self, topic: str, record: Any, limits: Limits) -> str:
        """The stream of a record that is wanted."""
        if self.where is not None and not _find(self.where, record):
            raise RefusalError("filtered", "not chosen by `where`")
        stream = _fill(self.stream, record, topic).encode(errors="surrogatepass")
        return stream_name(stream, limits)

    def pick(self, stream: str, record: Any, unread: set[str]) -> Frame:
        """The sample in a record. `unread` gains the paths whose values are not understood."""
        found = {
            name: [_values(path, record) for _, path in _paths(name, field)]
            for name, field in self.fields.items()
        }
        absent = all(cells == [None] for each in found.values() for cells in each)
        if absent and not self.has_any_key(record):
            raise RefusalError("field", f"found nothing at {', '.join(self._all_paths)}")
        sound = self.valid is None or _find(self.valid, record)
        fields: dict[str, Array] = {}
        for name, cells in found.items():
            fields |= self._sample(name, cells, record, sound, unread)
        return Frame(stream, fields, self._seq(record), self._time(record))

    def has_any_key(self, record: Any) -> bool:
        """Nulls are a missing sample, but a record with none of the keys is something else."""
        if isinstance(record, str):
            return is_missing(record)
        marked = nulls_as_nan(record.maps[0] if isinstance(record, ChainMap) else record)
        return any(_find(path, marked) is not None for path in self._all_paths)

    def _roles(self, name: str, record: Any = None) -> tuple[Role, ...]:
        """With no record, a unit that stands in the message is left out."""
        field = self.fields[name]
        units = field.unit if isinstance(field, Wind) else None
        if units and record is None:
            items = _PLACEHOLDER.sub("{}", units).split(",")
            units = ",".join(item for item in items if "{}" not in item)
        elif units and "{" in units:
            units = _PLACEHOLDER.sub(lambda match: _unit_at(match[0], record), units)
        paths = tuple((role, self.join.get(path, path)) for role, path in _paths(name, field))
        if isinstance(field, tuple) and name not in wind.POLAR:
            return tuple(Role(role, 0, missing=self.missing) for role, _ in paths)
        return _with_units(paths, units, self.missing)

    def _sample(
        self, name: str, found: list[list[Any]], record: Any, sound: bool, unread: set[str]
    ) -> dict[str, Array]:
        field, values = self.fields[name], []
        try:
            roles = self._roles(name, record)
        except InputError:
            raise RefusalError("field", f"the message gives {name} no unit that fits") from None
        for role, cells in zip(roles, found, strict=True):
            for cell in cells:
                if (value := _quantity(role).read(cell)) is None:
                    unread.add(_paths(name, field)[roles.index(role)][1])
                values.append(value if sound and value is not None else math.nan)
        if not isinstance(field, Wind) or field.components:
            return {name: np.array(values if len(values) == 1 else [values])}
        if len(values) != len(roles):
            raise RefusalError("shape", f"expected one number for each part of {name}")
        polar = {role.name: np.array([value]) for role, value in zip(roles, values, strict=True)}
        if name == "wind" and not field.vertical:
            return polar
        if not field.direction:
            return {name: polar["speed"]}
        # A field of another name, or with a vertical part, can hold only components.
        flat = to_components(polar["speed"], polar["direction"])
        return {name: np.append(flat, [values[2:]], axis=1)}

    def _seq(self, record: Any) -> int | None:
        found = None if self.seq is None else _find(self.seq, record)
        if self.seq is None or (found is None and self.time):
            return None  # Its time places it.
        seq = as_number(found)
        if not (seq.is_integer() and 0 <= seq < LARGEST_SEQ):
            raise RefusalError("malformed", f"found no record number at {self.seq!r}")
        return int(seq)

    def _time(self, record: Any) -> float | None:
        if self.time is None:
            return None
        seconds = as_time(_find(self.time, record), self.timezone)
        if math.isnan(seconds):
            raise RefusalError("malformed", f"found no Unix or ISO 8601 time at {self.time!r}")
        return seconds


@lru_cache(1024)
def _paths(name: str, field: tuple[str, ...] | Wind) -> Paths:
    if isinstance(field, Wind):
        return field.paths
    role = "u" if name == "wind" else name if name in wind.POLAR else ""
    return tuple((role, path) for path in field)


@lru_cache(1024)
def _with_units(paths: Paths, units: str | None, missing: tuple[float, ...]) -> tuple[Role, ...]:
    """A key, or a topic's ending, may state its unit as a column's heading does."""
    keys = (_KEYS.fullmatch(path.replace("/", "_")) for _, path in paths)
    columns = [Column(key[1] if key else "") for key in keys]
    roles = [Role(role, at) for at, (role, _) in enumerate(paths)]
    return tuple(wind.with_units(columns, roles, units, missing))


@lru_cache(1024)
def _quantity(role: Role) -> Quantity:
    return role.quantity


def _unit_at(placeholder: str, record: Any) -> str:
    unit = find_unit(_fill(placeholder, record)[:40])
    return unit.name if unit else "?"


def _values(path: str, record: Any) -> list[Any]:
    value = _find(path, record)
    if not isinstance(value, list) or not value:
        return [value]
    if len(value) > LONGEST_LIST:
        raise RefusalError("size", f"{path!r} gives over {LONGEST_LIST} values for one sample")
    return value


def _find(path: str, record: Any) -> Any:
    if isinstance(record, Mapping) and path.isidentifier():
        return record.get(path)  # As JMESPath would, in a twentieth of the time.
    try:
        return jmespath.search(path, record)
    except (ValueError, TypeError, OverflowError) as error:
        # The error's own text quotes the payload.
        raise RefusalError("field", f"{path!r} fails with {type(error).__name__}") from None


def _fill(template: str, record: Any, topic: str | None = None) -> str:
    def replace(match: re.Match[str]) -> str:
        value = topic if match[1] == "topic" else _find(match[1], record)
        if not isinstance(value, str | int | float):
            raise RefusalError("field", f"found no text or number at {match[1]!r}")
        return str(value)

    return _PLACEHOLDER.sub(replace, template)
