"""What a parser or a file's format says about its columns, and what is noted in reading them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from qstream.decode.options import Kind
from qstream.decode.roles.names import Heading
from qstream.decode.roles.role import Role

MOST_COLUMNS = 10_000

Cells: TypeAlias = Any
"""One column of some rows: an Arrow array, a NumPy array of numbers, or a live feed's tuple."""


class PickedField(NamedTuple):
    name: str
    form: Literal["number", "vector", "polar"]
    roles: tuple[Role, ...]


@dataclass(frozen=True)
class Header:
    columns: tuple[Heading, ...]
    title: str = ""
    """What stands above it."""
    numbered: bool = False
    """The columns have no names, only their numbers."""
    kind: Kind | None = None
    """What the format always holds."""
    sonic: tuple[str, float | None] = ("", None)
    """The anemometer's model and the bearing of its north, where they are stated."""
    is_converted: bool = False
    """The parser has obeyed the user's columns and units, and gives m/s and degrees."""
    fix_column: int | None = None
    """Has the Unix time of a satellite's last fix. Several rows may share one, or have none."""
    fields: tuple[PickedField, ...] = ()
    """Where the user has picked the values one by one."""
    time_column: int | None = None
    seq_column: int | None = None
    """These two go with `fields`."""


def numbered_columns(count: int) -> list[Heading]:
    if count > MOST_COLUMNS:
        raise ValueError(f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}")
    return [Heading(str(number)) for number in range(1, count + 1)]


class Log:
    """The rows that never became samples, and what the user should know about."""

    def __init__(self) -> None:
        self.dropped: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def warn(self, what: str, place: object, count: int = 1, example: str = "") -> None:
        if count:
            self._counts[what] += count
            shown = f" at {example[:60]!r}" if example else ""
            self._first.setdefault(what, f"first in {place}{shown}")

    def drop(self, reason: str, what: str, place: object, count: int, example: str = "") -> None:
        if count:
            self.dropped[reason] += count
            self.warn(what, place, count, example)

    def add(self, other: "Log") -> None:
        self.dropped += other.dropped
        self._counts += other._counts
        self._first = other._first | self._first

    @property
    def causes(self) -> list[str]:
        """Without the places and the examples."""
        return list(self._counts)

    @property
    def warnings(self) -> list[str]:
        return [f"{what}: {count:,}, {self._first[what]}" for what, count in self._counts.items()]
