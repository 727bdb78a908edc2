"""What a user can say about a table: to `replay`, in a stage's `history`, or on a source."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from qstream.core.settings import Section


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
    """The columns to read, by name or number from 1, or with roles: `"speed=A,gust=B"`."""
    reference: Commas = ()
    """The columns of an array's or a network's wanted signal."""
    by: str | None = None
    """A column whose values split the table into streams."""
    units: str | None = None
    """Overrules the stated units: `"mph"`, or `"speed=0.1m/s,direction=rad"`."""
    missing: Commas = ()
    """More numbers that mean "no value"."""
    timezone: str | None = None
    """For times that state no zone: `"Europe/Berlin"` or `"+01:00"`; by default, UTC."""
    time: Commas = ()
    """The columns of the time, or `"none"`."""
    dates: str | None = None
    """`"dmy"`, `"mdy"` or `"ymd"`, where a date could be read in two ways."""
    flag: str | None = None
    """The column of a sensor's fault flag or quality, or `"none"`."""
    sheet: str | None = None
    """The sheet of a workbook."""
    checksum: Literal["required", "optional"] = "required"
    """`optional` reads NMEA sentences that lack the `required` checksum."""
    encoding: str = "utf-8-sig"
    """The encoding of text."""
