"""Time zones as users name them."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from qstream.errors import InputError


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
