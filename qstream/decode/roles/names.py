"""What columns are called."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from qstream.core.errors import InputError

BRACKETED = re.compile(r"\([^()]*\)|\[[^][]*\]")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_MOST_LISTED = 60


class Heading(NamedTuple):
    name: str
    unit: str = ""
    axis: str = ""
    """The phase of a voltage or the axis of a wind, where the format says."""


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name in lower case, without what it has in brackets.

    >>> words("windSpeed_80m (km/h)")
    ('wind', 'speed', '80', 'm')
    """
    plain = unicodedata.normalize("NFKD", BRACKETED.sub(" ", name[:200])).encode("ascii", "ignore")
    return tuple(word.lower() for word in _WORD.findall(plain.decode()))


def key(name: str) -> str:
    """A name without its case, spaces, punctuation and unit."""
    return "".join(words(name))


def stated_unit(column: Heading) -> str:
    """All that is said of a column besides its name: its row of units, and its brackets."""
    return " ".join([column.unit, *BRACKETED.findall(column.name)]).strip()


def named(columns: Sequence[Heading], pattern: str) -> list[int]:
    """The columns whose `key` matches."""
    return [at for at, column in enumerate(columns) if re.fullmatch(pattern, key(column.name))]


def find(columns: Sequence[Heading], name: str, option: str) -> int:
    """The one column that a user means by a name or a number."""
    name = name.strip()
    for spelling in (str, str.casefold, key):
        wanted = spelling(name)
        found = [at for at, column in enumerate(columns) if spelling(column.name) == wanted != ""]
        if len(found) > 1:
            numbers = " or ".join(str(at + 1) for at in found)
            raise InputError(f"several columns are named {name!r}; give {option} {numbers}")
        if found:
            return found[0]
    if name.isdecimal() and 0 < int(name) <= len(columns):
        return int(name) - 1
    raise InputError(f"{option}: there is no column {name!r}. {listing(columns)}")


def listing(columns: Sequence[Heading]) -> str:
    shown = ", ".join(printable(column.name) for column in columns[:_MOST_LISTED])
    return f"The columns are: {shown}{', …' if len(columns) > _MOST_LISTED else ''}"


def join(columns: Sequence[Heading], chosen: Iterable[int]) -> str:
    return ", ".join(printable(columns[at].name) for at in chosen)


def printable(name: str) -> str:
    return name if name.isprintable() and len(name) <= 80 else repr(name[:80])


def spell(columns: Sequence[Heading], chosen: Iterable[int], roles: Iterable[str] = ()) -> str:
    """Columns, perhaps each after its role, as the value of an option ready for a shell."""
    names = [column.name for column in columns]

    def one(at: int, role: str | None) -> str:
        name = names[at]
        usable = printable(name) == name and names.count(name) == 1 and not re.search("[,=]", name)
        return f"{role}=" * bool(role) + (name if usable else str(at + 1))

    roles = iter(roles)
    return shlex.quote(",".join(one(at, next(roles, None)) for at in chosen))
