"""The settings that say where a device puts its values, and the columns that they pick out."""

import re
from collections import ChainMap
from functools import lru_cache
from itertools import chain
from typing import Annotated, Any, Self, TypeAlias

import jmespath
from jmespath.exceptions import JMESPathError
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from qstream.core.errors import InputError, RefusalError
from qstream.core.reader_options import Commas, ReaderOptions
from qstream.core.settings import Names, Seconds, Section
from qstream.core.units import find_unit
from qstream.decode.mapping.header import Header, PickedField
from qstream.decode.options import NONE, Options
from qstream.decode.parsers.json_text import nulls_as_nan
from qstream.decode.roles import wind
from qstream.decode.roles.labels import read_label
from qstream.decode.roles.names import Heading
from qstream.decode.roles.role import Role
from qstream.decode.roles.spelling import as_number, is_missing
from qstream.formats.message import LARGEST_SEQ, LONGEST_LIST

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_WITH_FIELDS = {"valid", "seq", "hold", "hold_for"}
_WITHOUT_FIELDS = {"columns", "units", "by", "flag"}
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


class WindPaths(Section):
    """A field that is wind: components, or a speed or a gust with what else is measured."""

    components: Queries = ()
    """The paths of u, v and w."""
    speed: Query | None = None
    """The path of the mean speed."""
    gust: Query | None = None
    """The path of the gust."""
    direction: Query | None = None
    """The path of the direction that the wind comes from."""
    deviation: Query | None = None
    """The path of the speed's standard deviation."""
    vertical: Query | None = None
    """The path of the upward speed. With it, the result is components."""
    unit: Template | None = None
    """Such as `"mph"`, or `"{SpeedUnit}"` to read it from the message. Otherwise what the key's
    name states, or m/s and degrees."""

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


class ColumnNames(Section):
    """For a table: the names, found in the message, of the values found in each record."""

    names: Query
    values: Query


FieldMapping = Annotated[
    Annotated[Queries, Field(min_length=1), Tag("paths")] | Annotated[WindPaths, Tag("table")],
    Discriminator(lambda field: "table" if isinstance(field, dict | WindPaths) else "paths"),
]


class DeviceMapping(ReaderOptions):
    """How to read a device's messages. With no `fields`, their keys are a table's columns."""

    fields: dict[str, FieldMapping] = Field(default_factory=dict)
    """Each field's path, list of paths, or table of wind. Without it, keys are read as a table's
    columns."""
    payload: str = Field(default="json", pattern="^(json|form)$")
    """`json`, or `form` for `key=value&key=value`."""
    payload_bytes: int = Field(default=2**20, ge=1)
    """The longest document. Text is slow to parse, and all else waits meanwhile."""
    stream: Template = "{topic}"
    """The stream's name. Braces hold `topic` or a path."""
    where: Query | None = None
    """A condition, such as `"type == 'rapid_wind'"`. Other messages are skipped."""
    valid: Query | None = None
    """A condition. Samples that fail it are missing."""
    missing: Commas = ("-9999", "-99999")
    """Numbers that mean "no value"."""
    time: Annotated[Names, Field(max_length=1)] = ()
    """The path of the sample's time; otherwise its arrival."""
    seq: Query | None = None
    """The path of a record number. Without this or `time`, a message that comes twice counts
    twice."""
    records: Query | None = None
    """The path of a list of samples. Other paths look in the record, then in the message."""
    columns: ColumnNames | Commas = ()  # type: ignore[assignment]
    """`{ names = PATH, values = PATH }` names the values of each record from a list."""
    join: dict[str, str] = Field(default_factory=dict)
    """For MQTT: `{ s = "speed", d = "direction" }` joins the topics `mast/speed` and
    `mast/direction` into one record of the stream `mast`. A part has at most 1,024 bytes."""
    join_within: Seconds = 0.5
    """How long a part waits for the others. Keep it under half the sampling interval."""
    hold: Names = ()
    """Keys that are sent only when they change. Their last value goes with later samples."""
    hold_for: Seconds = 3600.0
    """How long a held value stands, since a dead sensor is silent too."""
    repeat_within: Seconds = 0.0
    """Equal values within this time are one reading."""

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        given, is_table = self.model_fields_set, isinstance(self.columns, ColumnNames)
        if not self.fields and (idle := given & _WITH_FIELDS):
            raise ValueError(f'{min(idle)} needs fields, such as {{ wind = ["u", "v", "w"] }}')
        if self.fields and (idle := given & _WITHOUT_FIELDS - ({"columns"} if is_table else set())):
            raise ValueError(f"{min(idle)} is for a source with no fields")
        if idle := given & {"reference", "sheet", "checksum"}:
            raise ValueError(f"{min(idle)} does not go with this payload")
        for path in self.time if self.fields else ():
            _check_path(path)
        self.options().check()
        for name, field in self.fields.items():
            self.roles(name)  # Refuses a unit that does not fit.
            roles = dict(_paths(name, field))
            if (
                isinstance(field, WindPaths)
                and name != "wind"
                and roles.keys() & {"gust", "deviation"}
            ):
                raise ValueError(f"only the field wind can have a gust or a deviation, not {name}")
            listed = field if name == "wind" and isinstance(field, tuple) else ()
            if vanes := [path for path in listed if read_label(Heading(path)).role == "direction"]:
                raise ValueError(
                    f"a list is of components, and {vanes[0]} is a direction; "
                    f'write wind = {{ speed = "...", direction = "{vanes[0]}" }}'
                )
        paths = " ".join(self.all_paths)
        for key in self.hold:
            if not re.search(rf"(?<![\w.]){re.escape(key)}(?!\w)", paths):
                raise ValueError(f"hold names {key!r}, which is no key that the fields read")
        if self.hold and {*self.all_paths} <= {*self.hold}:
            raise ValueError("hold can't name every key, since the others make the samples")
        return self

    def options(self) -> Options:
        """For the mapper."""
        columns = () if isinstance(self.columns, ColumnNames) else self.columns
        time = self.time or (NONE,) * bool(self.fields)
        return Options.of(self, columns=columns, time=time, kind="wind")

    @property
    def all_paths(self) -> list[str]:
        return [path for name, field in self.fields.items() for _, path in _paths(name, field)]

    @property
    def is_bare(self) -> bool:
        """Whether a payload is one value, such as 5.7 or WSW."""
        return bool(self.join) or "@" in self.all_paths

    def split(self, document: Any) -> list[Any]:
        """The records of a message."""
        records = [document] if self.records is None else _find(self.records, document)
        if not isinstance(records, list):
            raise RefusalError("field", f"found no list of records at {self.records!r}")
        return records

    def name_columns(self, document: Any) -> list[str]:
        names = _find(self.columns.names, document) if isinstance(self.columns, ColumnNames) else []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise RefusalError("field", "found no list of names at columns.names")
        return names

    def widen(self, record: Any, document: Any, names: list[str]) -> Any:
        """A record that also shows its named columns, and the keys of the message around it."""
        if isinstance(self.columns, ColumnNames):
            values = _find(self.columns.values, record)
            if not isinstance(values, list) or len(values) != len(names):
                raise RefusalError("shape", f"expected {len(names)} values at columns.values")
            own = record if isinstance(record, dict) else {}
            record = dict(zip(names, values, strict=True)) | own
        nested = self.records and isinstance(record, dict) and isinstance(document, dict)
        return ChainMap(record, document) if nested else record

    def choose(self, topic: str, record: Any) -> str:
        """The stream of a record that is wanted."""
        if self.where is not None and not _find(self.where, record):
            raise RefusalError("filtered", "not chosen by `where`")
        return topic if self.stream == "{topic}" else _fill(self.stream, record, topic)

    def has_any_key(self, record: Any) -> bool:
        """Nulls are a missing sample, but a record with none of the keys is something else."""
        if isinstance(record, str):
            return is_missing(record)
        marked = nulls_as_nan(record.maps[0] if isinstance(record, ChainMap) else record)
        return any(_find(path, marked) is not None for path in self.all_paths)

    def roles(self, name: str, units: str | None = None) -> tuple[Role, ...]:
        """Those of a field's paths. Without `units`, one that stands in the message is left out."""
        field = self.fields[name]
        if units is None and isinstance(field, WindPaths) and field.unit:
            items = _PLACEHOLDER.sub("{}", field.unit).split(",")
            units = ",".join(item for item in items if "{}" not in item)
        paths, missing = _paths(name, field), self.options().codes
        if isinstance(field, tuple) and name not in wind.POLAR:
            return tuple(Role(role, 0, missing=missing) for role, _ in paths)
        # A key, or a topic's ending, may state its unit as a column's heading does.
        keys = (_KEYS.fullmatch(self.join.get(path, path).replace("/", "_")) for _, path in paths)
        columns = [Heading(key[1] if key else "") for key in keys]
        roles = [Role(role, at) for at, (role, _) in enumerate(paths)]
        return tuple(wind.with_units(columns, roles, units, missing))


class Picker:
    """The cells that a mapping's `fields` pick from a record, under a header that fits them."""

    def __init__(self, mapping: DeviceMapping) -> None:
        self._mapping, self._paths = mapping, mapping.all_paths
        self._are_keys = all(map(str.isidentifier, self._paths))
        self._units = {
            name: field.unit
            for name, field in mapping.fields.items()
            if isinstance(field, WindPaths) and field.unit and "{" in field.unit
        }
        self._header = lru_cache(256)(self._make_header)

    def pick(self, record: Any) -> tuple[Header, list[Any]]:
        mapping, paths, widths, units = (
            self._mapping,
            self._paths,
            tuple[int, ...](),
            tuple[str, ...](),
        )
        if self._are_keys and type(record) is dict:
            cells = list(map(record.get, paths))
        else:
            cells = [_find(path, record) for path in paths]
        if cells.count(None) == len(cells) and not mapping.has_any_key(record):
            raise RefusalError("field", f"found nothing at {', '.join(paths)}")
        if list in map(type, cells):
            lists = list(map(_as_list, paths, cells))
            cells, widths = list(chain(*lists)), tuple(map(len, lists))
        if mapping.valid is not None and not _find(mapping.valid, record):
            cells = [None] * len(cells)
        if self._units:
            units = tuple(_stated_units(each, record) for each in self._units.values())
        if mapping.time:
            cells.append(_find(mapping.time[0], record))
        if mapping.seq is not None:
            cells.append(self._seq(_find(mapping.seq, record)))
        return self._header(widths, units), cells

    def _seq(self, found: Any) -> int | None:
        if found is None and self._mapping.time:
            return None  # Its time places it.
        seq = as_number(found)
        if not (seq.is_integer() and 0 <= seq < LARGEST_SEQ):
            raise RefusalError("malformed", f"found no record number at {self._mapping.seq!r}")
        return int(seq)

    def _make_header(self, widths: tuple[int, ...], units: tuple[str, ...]) -> Header:
        """`widths` has the length of the list at each path, if there is any list."""
        mapping, each_width = self._mapping, iter(widths)
        stated, columns, fields = dict(zip(self._units, units, strict=True)), list[Heading](), []
        for name, field in mapping.fields.items():
            try:
                roles = mapping.roles(name, stated.get(name))
            except InputError:
                raise RefusalError("field", f"the message gives {name} no unit that fits") from None
            placed = []
            for role, (_, path) in zip(roles, _paths(name, field), strict=True):
                for _ in range(next(each_width, 1)):
                    placed.append(role._replace(column=len(columns)))
                    columns.append(Heading(path))
            if not isinstance(field, WindPaths) or field.components:
                fields.append(PickedField(name, "vector" if placed[1:] else "number", (*placed,)))
            elif len(placed) == len(roles):
                fields.append(PickedField(name, "polar", (*placed,)))
            else:
                raise RefusalError("shape", f"expected one number for each part of {name}")
        time_column = seq_column = None
        if mapping.time:
            time_column, columns = len(columns), [*columns, Heading("time")]
        if mapping.seq is not None:
            seq_column, columns = len(columns), [*columns, Heading("seq", "RN")]
        return Header(
            (*columns,), fields=(*fields,), time_column=time_column, seq_column=seq_column
        )


@lru_cache(1024)
def _paths(name: str, field: tuple[str, ...] | WindPaths) -> Paths:
    if isinstance(field, WindPaths):
        return field.paths
    role = "u" if name == "wind" else name if name in wind.POLAR else ""
    return tuple((role, path) for path in field)


def _stated_units(template: str, record: Any) -> str:
    def stated(placeholder: re.Match[str]) -> str:
        unit = find_unit(_fill(placeholder[0], record)[:40])
        return unit.name if unit else "?"

    return _PLACEHOLDER.sub(stated, template)


def _as_list(path: str, value: Any) -> list[Any]:
    if not isinstance(value, list) or not value:
        return [value]
    if len(value) > LONGEST_LIST:
        raise RefusalError("size", f"{path!r} gives over {LONGEST_LIST} values for one sample")
    return value


def _find(path: str, record: Any) -> Any:
    if isinstance(record, (dict, ChainMap)) and path.isidentifier():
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
