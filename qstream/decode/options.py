"""A user's options for a table, with what the reader of its samples wants."""

import math
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal, Self, TypeAlias
from zoneinfo import ZoneInfo

from pydantic import Field

from qstream.core.errors import InputError
from qstream.core.reader_options import ReaderOptions
from qstream.core.settings import Limits
from qstream.decode.roles.spelling import is_missing, read_number

Kind: TypeAlias = Literal["wind", "voltage", "array", "network", "columns"]

DATE_ORDERS = ("dmy", "mdy", "ymd")
NONE = "none"
"""Given for `time`, `flag` or `by`: use no such column."""


def parse_zone(name: object) -> tzinfo:
    """A zone from its IANA name, or from a fixed offset as loggers keep.

    >>> str(parse_zone("+01:00"))
    'UTC+01:00'
    """
    text = str(name)
    try:
        if text.startswith(("+", "-")):
            return datetime.strptime(text, "%z").tzinfo or UTC
        return UTC if text.upper() == "UTC" else ZoneInfo(text)
    except (ValueError, KeyError, OSError):
        raise InputError(f"expected a zone such as Europe/Berlin or +01:00, got {text!r}") from None


class Options(ReaderOptions):
    kind: Kind | None = None
    """The samples wanted; None takes whatever the table has."""
    field: str | None = None
    """Their name in frames: `wind`, `voltage` or `x` unless said."""
    reference_field: str = "d"
    inputs: tuple[str, ...] = ()
    """For the kind "columns": the fields wanted."""
    rate: float | None = Field(default=None, allow_inf_nan=True)
    limits: Limits = Field(default_factory=Limits)

    @classmethod
    def of(cls, given: ReaderOptions, **wanted: Any) -> Self:
        return cls(**{name: getattr(given, name) for name in ReaderOptions.model_fields} | wanted)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def check(self) -> None:
        parse_zone(self.timezone or "UTC")
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise InputError(f"--rate must be a positive number of hertz, got {self.rate}")
        if self.dates is not None and self.dates not in DATE_ORDERS:
            raise InputError(f"--dates must be one of {', '.join(DATE_ORDERS)}, got {self.dates!r}")
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise InputError(f"--encoding {self.encoding!r} is not known") from None
        for code in self.missing:
            if read_number(code) is None and not is_missing(code):
                raise InputError(f"--missing takes numbers, got {code!r}; a word is never a value")

    @property
    def codes(self) -> tuple[float, ...]:
        return tuple(code for code in map(read_number, self.missing) if code is not None)


def as_keys(error: InputError) -> str:
    """The advice in an error, for a configuration, whose keys have no dashes."""
    return str(error).replace(" --", " ").replace("(--", "(").removeprefix("--")
