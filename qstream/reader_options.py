"""What a user can say about a table: to `replay`, in a stage's `history`, or on a source."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from qstream.settings import Section


def _as_items(value: object) -> object:
    if isinstance(value, str):
        return tuple(map(str.strip, value.split(","))) if value else ()
    if isinstance(value, list | tuple):
        return tuple(str(item) if type(item) in (int, float) else item for item in value)
    return value


Commas = Annotated[tuple[str, ...], BeforeValidator(_as_items)]
"""A list, or its items with commas between them."""


class ReaderOptions(Section):
    """A column is given by its name, or by its number from 1. What is left unsaid is found."""

    columns: Commas = ()
    reference: Commas = ()
    """The columns of an array's or a network's wanted signal."""
    by: str | None = None
    """A column whose values split the table into streams."""
    units: str | None = None
    missing: Commas = ()
    """Codes for "no value"."""
    timezone: str | None = None
    """How to read stamps that have no zone."""
    time: Commas = ()
    dates: str | None = None
    flag: str | None = None
    """The column of a sensor's fault flag, or of its quality."""
    sheet: str | None = None
    checksum: Literal["required", "optional"] = "required"
    """Of an NMEA sentence."""
    encoding: str = "utf-8-sig"
