"""What a user can say about a recording. Whatever is left unsaid is found in the file."""

import dataclasses
import math
from typing import Literal, TypeAlias

from qstream.errors import InputError
from qstream.formats.roles.spelling import is_missing, read_number
from qstream.settings import Limits

Kind: TypeAlias = Literal["wind", "voltage", "array", "network", "columns"]

DATE_ORDERS = ("dmy", "mdy", "ymd")
NONE = "none"
"""Given for `time`, `flag` or `by`: use no such column."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A column is given by its name, or by its number from 1."""

    kind: Kind | None = None
    """The samples wanted; None takes whatever the file has."""
    field: str | None = None
    """Their name in frames: `wind`, `voltage` or `x` unless said."""
    reference_field: str = "d"
    inputs: tuple[str, ...] = ()
    """For the kind "columns": the fields wanted."""
    columns: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()
    """The columns of an array's or a network's wanted signal."""
    by: str | None = None
    """A column whose values split the table into streams."""
    rate: float | None = None
    units: str | None = None
    missing: tuple[str, ...] = ()
    """Codes for "no value"."""
    timezone: str | None = None
    """How to read stamps that have no zone."""
    time: tuple[str, ...] = ()
    dates: str | None = None
    flag: str | None = None
    """The column of a sonic's fault flag."""
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    limits: Limits = dataclasses.field(default_factory=Limits)

    def __post_init__(self) -> None:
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
