"""A column's role, and what a user can say about it outright."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from qstream.core.errors import InputError
from qstream.core.units import Dimension, Unit, parse_unit
from qstream.decode.roles import names
from qstream.decode.roles.names import Heading
from qstream.decode.roles.quantity import Quantity

GIVEN, STATED, NAMED, ASSUMED = "as given", "as the file states", "by its name", "assumed"
"""Kinds of evidence. A known layout's name is another."""


class NotFoundError(InputError):
    """No columns are of the kind wanted."""


class Role(NamedTuple):
    name: str
    """Such as speed, direction, u, or the phase a."""
    column: int
    evidence: str = GIVEN
    unit: Unit | None = None
    unit_evidence: str = ""
    missing: tuple[float, ...] = ()
    """Codes for "no value", besides the usual ones."""

    @property
    def quantity(self) -> Quantity:
        return _quantity(self.name, self.unit, self.missing)


_quantity = lru_cache(1024)(Quantity)


def given_roles(
    columns: Sequence[Heading], given: Sequence[str], known: Collection[str], repeat: bool = False
) -> list[Role]:
    """The items of `--columns`: all as ROLE=COLUMN, or all bare, which leaves the roles blank."""
    roles: list[Role] = []
    for item in given:
        role, equals, name = item.partition("=")
        role = role.strip() if role.strip() in known else role.strip().lower()
        if not equals or any(column.name == item for column in columns):
            role, name = "", item
        elif role not in known:
            raise InputError(f"--columns: unknown role {role!r}; choose from {', '.join(known)}")
        elif not repeat and role in (other.name for other in roles):
            raise InputError(f"--columns names the {role} twice")
        roles.append(Role(role, names.find(columns, name, "--columns")))
    if len({role.column for role in roles}) < len(roles):
        raise InputError("--columns names one column twice, and a column has only one role")
    if len({not role.name for role in roles}) > 1:
        raise InputError("--columns needs a role for every column, or for none")
    return roles


def given_units(text: str | None, roles: Mapping[str, Dimension]) -> dict[str, Unit]:
    """The unit of each role that a user's text speaks of. None of the text may be left over.

    A bare unit is for every role that it suits, or if there are several, for each in turn.

    >>> roles = {"speed": "speed", "gust": "speed", "direction": "angle"}
    >>> {role: unit.name for role, unit in given_units("mph,direction=rad", roles).items()}
    {'speed': 'mph', 'gust': 'mph', 'direction': 'rad'}
    """
    named: dict[str, Unit] = {}
    bare: dict[Dimension, list[Unit]] = {}
    for item in text.split(",") if text else ():
        role, _, spelled = item.rpartition("=")
        role = role.strip().lower()
        if role in roles:
            named[role] = parse_unit(spelled, roles[role])
        elif role in ("", "wind", "voltage"):
            unit = parse_unit(spelled)
            bare.setdefault(unit.dimension, []).append(unit)
        else:
            raise InputError(f"a unit is given for {role!r}, but the roles are {', '.join(roles)}")
    units: dict[str, Unit] = {}
    for dimension, said in bare.items():
        suited = [role for role in roles if roles[role] == dimension]
        if not suited or len(said) not in (1, len(suited)):
            given = ", ".join(unit.name for unit in said)
            raise InputError(f"the units {given} don't fit the roles {', '.join(roles)}")
        units |= dict(zip(suited, said * len(suited), strict=False))
    return units | named
