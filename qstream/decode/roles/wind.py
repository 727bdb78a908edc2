"""Which columns hold the wind: components, or any of speed, gust, direction and deviation.

No choice depends on the order of the columns. Where two are equally good, the user is asked.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from qstream.core.errors import InputError
from qstream.core.units import (
    DEGREES,
    METRES_A_SECOND,
    USUAL_SPEEDS,
    Dimension,
    Unit,
    find_unit,
    parse_unit,
)
from qstream.decode.roles import names
from qstream.decode.roles.labels import Label, read_label, stated_unit, strange_unit
from qstream.decode.roles.layouts import UNKNOWN, KnownTable, recognise
from qstream.decode.roles.names import Heading
from qstream.decode.roles.quantity import COMPONENTS, SPEEDS, dimension_of
from qstream.decode.roles.role import (
    ASSUMED,
    GIVEN,
    NAMED,
    STATED,
    NotFoundError,
    Role,
    given_roles,
    given_units,
)

POLAR = ("speed", "gust", "direction", "deviation")
ROLES = POLAR + COMPONENTS
_AXES = (
    *(("ux", "uy", "uz"), ("u", "v", "w"), ("uwnd", "vwnd", "wwnd")),
    *(("eastward", "northward", "upward"), ("vx", "vy", "vz"), ("east", "north", "up")),
    ("x", "y", "z"),
)
_COMMON_AXES = 4
"""From here on, other things have such axes too, so the rest of a name must speak of wind."""
_TOWARDS = re.compile(r"towards?\b|\bto dir|(?:dir|direction|blowing) to$")
_ROLE_TERMS = {"wind", "speed", "avg", "mean"}
"""Two names that share these need not be of one sensor."""

Rank: TypeAlias = tuple[float, ...]


def assign(
    columns: Sequence[Heading],
    given: Sequence[str] = (),
    units: str | None = None,
    missing: Collection[float] = (),
) -> list[Role]:
    """The wind's columns with their units. `given` and `units` are as a user writes them."""
    roles = as_given(columns, given, units) if given else next(readings(columns), None)
    if roles is None:
        raise NotFoundError(f"found no wind columns. {names.listing(columns)}")
    return with_units(columns, roles, units, missing)


def as_given(
    columns: Sequence[Heading], given: Sequence[str], units: str | None = None
) -> list[Role]:
    """Columns that are listed without roles get them from their names and units."""
    roles = given_roles(columns, given, ROLES)
    if not roles[0].name:
        roles = _name_listed(columns, [role.column for role in roles], units)
    found = {role.name for role in roles}
    polar = found & {"speed", "gust"} and found <= {*POLAR}
    components = found == {*COMPONENTS[: len(found)]}
    if not (polar or components or found == {"speed", "direction", "w"}):
        raise InputError(
            "--columns: wind is u, v and w; or a speed or a gust, with any direction and deviation"
        )
    return sorted(roles, key=lambda role: ROLES.index(role.name))


def _name_listed(columns: Sequence[Heading], listed: list[int], units: str | None) -> list[Role]:
    publisher = recognise(columns)
    said = [_polar_role(columns[at], publisher) for at in listed]
    said = [
        role or ("direction" if stated_unit(columns[at], "angle") else None)
        for role, at in zip(said, listed, strict=True)
    ]
    angles = [bool(find_unit(item, "angle")) for item in (units or "").split(",")]
    if any(angles) and "direction" not in said and len(said) > 1:
        said[0 if angles[:2] == [True, False] else 1] = "direction"
    if "direction" in said[:2] and len(said) > 1:
        # As "speed, direction, vertical", or with the first two the other way round.
        said = [role or ("speed" if at < 2 else "w") for at, role in enumerate(said)]
    if all(said) and len(set(said)) == len(said):
        return [Role(str(role), at, NAMED) for role, at in zip(said, listed, strict=True)]
    if len(listed) > 3 or (any(said) and not _components(columns, listed)):
        raise InputError(
            f"can't tell what each of {names.join(columns, listed)} is; give each one of the "
            f"roles {', '.join(ROLES)}, as in --columns speed=A,direction=B"
        )
    return [Role(role, at, ASSUMED) for role, at in zip(COMPONENTS, listed, strict=False)]


def readings(columns: Sequence[Heading], taken: Collection[int] = ()) -> Iterator[list[Role]]:
    """The ways to find wind in the columns not `taken`, the safest first."""
    free = [at for at in range(len(columns)) if at not in taken]
    described = [
        Role(axis, at, STATED) for axis in COMPONENTS for at in free if columns[at].axis == axis
    ]
    if len(described) in (2, 3):
        yield described
        return
    polar = _polar(columns, free, recognise(columns)) or _polar(columns, free, UNKNOWN)
    whole = any(len(roles) > 1 for roles in polar)
    if whole:  # A vane's direction is by the compass, and components may not be.
        yield _only(columns, polar)
    if found := _components(columns, free, _COMMON_AXES if polar else None):
        yield _only(columns, found)
    if polar and not whole:
        yield _only(columns, polar)


def _polar_role(column: Heading, publisher: KnownTable) -> str | None:
    known = (role for role in POLAR if publisher.rank(role, column) is not None)
    return next(known, None) or read_label(column).role


def _polar(columns: Sequence[Heading], free: list[int], publisher: KnownTable) -> list[list[Role]]:
    """The highest anemometer's mean, with its own gust and deviation and the nearest vane."""
    labels = {at: read_label(columns[at]) for at in free}
    known = bool(publisher.speed)

    def candidates(role: str) -> list[int]:
        if known:
            return [at for at in free if publisher.rank(role, columns[at]) is not None]
        return [at for at in free if labels[at].role == role]

    def beside(main: int, role: str) -> list[int]:
        own = labels[main]
        near = [at for at in candidates(role) if role == "direction" or _same(own, labels[at])]
        near = [at for at in near if known or _belongs(own, labels[at], columns[at])]
        return _best(columns, near, lambda at: likeness(main, role, at))

    def likeness(main: int, role: str, at: int) -> Rank:
        own, label = labels[main], labels[at]
        distance = abs((label.height or 0) - (own.height or 0))
        stated = own.height is not None and label.height is not None
        return (
            label.certain or not label.unknown,
            -distance if stated or label.height == own.height else -math.inf,
            len({*label.terms} & {*own.terms} - _ROLE_TERMS),
            *merit(role, at),
        )

    def merit(role: str, at: int) -> Rank:
        label = labels[at]
        return (
            -(publisher.rank(role, columns[at]) or 0),
            label.certain or not label.unknown or label.height is not None,
            label.height or 0,
            label.certain - bool(label.unknown),  # "Speed" and "roof wind speed" are rivals.
            bool(label.meanings & {"mean", "gust"}),
            -max(label.unknown, 1),
        )

    first = "speed" if candidates("speed") else "gust"
    choices: list[dict[str, int]] = []
    for main in _best(columns, candidates(first), lambda at: merit(first, at)):
        sets = [{first: main}]
        for role in POLAR[POLAR.index(first) + 1 :]:
            sets = [each | {role: at} for each in sets for at in beside(main, role)[:4]] or sets
        choices += sets
    evidence = f"as {publisher.name} names it" if known else NAMED
    return [[Role(role, at, evidence) for role, at in chosen.items()] for chosen in choices]


def _same(own: Label, other: Label) -> bool:
    """Whether two columns could be of one anemometer."""
    return other.height is None or own.height is None or other.height == own.height


def _belongs(own: Label, other: Label, column: Heading) -> bool:
    """A name such as "direction top" is the wind's only beside "speed top", or by its unit."""
    plain = other.certain or not other.unknown or other.height is not None
    shared = {*other.terms} & {*own.terms} - _ROLE_TERMS
    return bool(plain or shared or find_unit(names.stated_unit(column)))


def _best(columns: Sequence[Heading], among: list[int], rank: Callable[[int], Rank]) -> list[int]:
    """Those of the top rank. Of twin sensors at one stated height, the first by name will do."""
    top = max(map(rank, among), default=())
    best = sorted((at for at in among if rank(at) == top), key=lambda at: columns[at].name.lower())
    heights = {read_label(columns[at]).height for at in best}
    distinct = len({columns[at].name.lower() for at in best}) == len(best)
    return best[:1] if len(heights) == 1 and None not in heights and distinct else best[:4]


def _only(columns: Sequence[Heading], choices: list[list[Role]]) -> list[Role]:
    if len(choices) > 1:
        each = (names.spell(columns, [r.column for r in c], [r.name for r in c]) for c in choices)
        options = " or ".join(f"--columns {option}" for option in islice(each, 6))
        raise InputError(f"the wind could be read in several ways; add {options}")
    return choices[0]


def _components(
    columns: Sequence[Heading], free: list[int], most: int | None = None
) -> list[list[Role]]:
    """Columns whose names differ only in the axis, or are the items of a list called wind."""
    keys = {names.key(columns[at].name): at for at in free}
    labels = {at: read_label(columns[at]) for at in free}
    unfit = {"other", "peak", "deviation", "gust", "direction"}
    labels = {at: label for at, label in labels.items() if not label.meanings & unfit}
    ranked: dict[tuple[int, ...], Rank] = {}
    if "wind0" in keys and "wind1" in keys:
        ranked[tuple(keys[key] for key in ("wind0", "wind1", "wind2") if key in keys)] = (4,)
    for order, axes in enumerate(_AXES[:most]):
        common = order >= _COMMON_AXES
        # Numbers may tell sensors apart (Ux_1, Ux_2), or only count inputs (Aux 1 U, Aux 2 V).
        sets = _axis_sets(labels, axes, common, True) or _axis_sets(labels, axes, common, False)
        for found in sets:
            label = labels[found[0]]
            ranked[found] = (len(found), -order, label.height or 0, -label.unknown)
    top = max(ranked.values(), default=())
    best = (zip(COMPONENTS, found, strict=False) for found, rank in ranked.items() if rank == top)
    return [[Role(axis, at, NAMED) for axis, at in pairs] for pairs in best]


def _axis_sets(
    labels: dict[int, Label], axes: tuple[str, ...], common: bool, numbers: bool
) -> list[tuple[int, ...]]:
    sets: defaultdict[object, dict[str, list[int]]] = defaultdict(dict)
    for at, label in labels.items():
        axis = next((term for term in label.terms if term in axes), None)
        rest = tuple(term for term in label.terms if term != axis)
        spare = label.unknown - 1 - len({"u", "comp", "component"} & {*rest})
        if axis and not (common and spare > 0):
            key = (rest, label.height) if numbers else tuple(t for t in rest if not t.isdigit())
            sets[key].setdefault(axis, []).append(at)
    return [
        tuple(members[axis][end] for axis in axes if axis in members)
        for members in sets.values()
        if axes[0] in members and axes[1] in members
        for end in (0, -1)  # These differ if a name comes twice.
    ]


def with_units(
    columns: Sequence[Heading],
    roles: list[Role],
    units: str | None = None,
    missing: Collection[float] = (),
) -> list[Role]:
    """A user's unit comes first, then the heading's, the layout's, and that of another speed."""
    publisher = recognise(columns)
    dimensions: dict[str, Dimension] = {r.name: dimension_of(r.name) or "speed" for r in roles}
    given = given_units(units, dimensions)

    def own_unit(role: Role) -> tuple[Unit | None, str]:
        column, dimension = columns[role.column], dimensions[role.name]
        if role.name in given:
            return given[role.name], GIVEN
        if strange := strange_unit(column, dimension):
            if strange.lower() in ("bft", "beaufort"):
                raise InputError(
                    f"{names.printable(column.name)} is a force on Beaufort's scale, and no speed; "
                    "convert it first, as by 0.836 × force^1.5 m/s"
                )
            usual = ("deg", "rad") if dimension == "angle" else (*USUAL_SPEEDS, "0.1m/s")
            options = " or ".join(f"--units {role.name}={unit}" for unit in usual)
            raise InputError(
                f"the unit {strange!r:.40} of {names.printable(column.name)} is not known; "
                f"state it as with {options}"
            )
        if unit := stated_unit(column, dimension):
            return unit, STATED
        known = publisher.unit(column)
        return (parse_unit(known), f"as {publisher.name} states") if known else (None, "")

    for column in (columns[role.column] for role in roles if role.name == "direction"):
        if _TOWARDS.search(" ".join(names.words(column.name))):
            raise InputError(
                f"{names.printable(column.name)} is where the wind blows to, and a direction is "
                "where it comes from; turn it by 180° and rename it, or leave it out"
            )
    own = [own_unit(role) for role in roles]
    shared = next((pair for pair in own if pair[0] and pair[0].dimension == "speed"), None)
    if shared is None and publisher.units_vary:
        raise InputError(
            f"{publisher.name} does not write the unit of speed, and it may be any; add "
            + " or ".join(f"--units {unit}" for unit in USUAL_SPEEDS)
        )
    complete = []
    for role, (unit, evidence) in zip(roles, own, strict=True):
        codes = (*missing, *(publisher.no_direction if role.name == "direction" else ()))
        if unit is None and role.name == "direction":
            unit, evidence = DEGREES, ASSUMED
        elif unit is None:
            # A bare vector keeps its scale. A speed is compared with levels in m/s.
            usual = METRES_A_SECOND if roles[0].name in SPEEDS else None
            unit, evidence = shared or (usual, ASSUMED)
        complete.append(role._replace(unit=unit, unit_evidence=evidence, missing=codes))
    return complete
