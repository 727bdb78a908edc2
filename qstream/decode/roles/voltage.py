"""Which columns hold voltage waveforms: three phases, two or three line voltages, or one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations, zip_longest

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.errors import InputError
from qstream.core.units import VOLTS, Unit, find_unit
from qstream.decode.roles import names
from qstream.decode.roles.names import Heading
from qstream.decode.roles.role import ASSUMED, GIVEN, NAMED, STATED, Role, given_roles, given_units

PHASES = ("a", "b", "c")
LINES = ("ab", "bc", "ca", "ba", "cb", "ac")
_ALPHABETS = ("abc", "123", "rst", "ryb", "uvw", "012")
_OTHER_UNIT = re.compile(r"\b[kmM]?(?:A|W|VA|var|Hz|deg)\b|[°%]")
_VOLTAGE = r"(?:voltage|volts?|v|u)"
_LETTER = "[abc0123rstyuvw]"
_PAIR = r"[abcrstyuvw] ?[abcrstyuvw]|[123](?: ?l ?)?[123]"
_PHASE = rf"(?:phase|ph|l)? ?({_PAIR}|{_LETTER})(?: ?[nge])?"
_NAMED = (rf"\b{_VOLTAGE} ?{_PHASE}\b", rf"\b{_PHASE} {_VOLTAGE}\b")
_DERIVED = {"angle", "ang", "thd", "freq", "frequency", "mag", "magnitude", "phasor"}
_RESIDUAL = re.compile(r"\b[vu] ?[o0n]\b|resid|neutral")
_ALIVE = 0.1
"""A channel is dead below this share of a stronger one's swing."""
LOST = -1.0
"""The swing of a channel that has no values."""
_NO_WAVEFORM = 1e-9
_OFFSET = 1e-3
_SECONDARY = 0.01
"""Allows for a lone channel in primary volts beside a set in secondary ones."""


def stated_unit(column: Heading) -> Unit | None:
    said = names.stated_unit(column) or "".join(re.findall(r"[_ ]([km]?v)$", column.name.lower()))
    return find_unit(said.replace("rms", ""), "voltage")


def is_voltage(column: Heading) -> bool:
    words = names.words(column.name)
    if not _DERIVED.isdisjoint(words):
        return False
    if (
        stated_unit(column)
        or _OTHER_UNIT.search(names.stated_unit(column))
        or find_unit(column.unit)
    ):
        return bool(stated_unit(column))
    return any(re.search(pattern, " ".join(words)) for pattern in (*_NAMED, r"\bvolt|^[vu]$"))


def as_given(columns: Sequence[Heading], given: Sequence[str]) -> list[Role]:
    """Columns that are listed without roles are phases, unless they are named as lines."""
    roles = given_roles(columns, given, PHASES + LINES)
    listed = [role.column for role in roles]
    if not roles[0].name:
        lines = (found for found in _sets(columns, listed) if found[0].name in LINES)
        roles = next((found for found in lines if len(found) == len(listed)), [])
        roles = roles or [Role(*pair) for pair in zip(PHASES, listed, strict=False)]
    found = sorted(role.name for role in roles)
    lines_fit = {*found} <= {*LINES} and len({frozenset(name) for name in found}) > 1
    if len(roles) < len(listed) or not (len(found) == 1 or found == [*PHASES] or lines_fit):
        raise InputError(
            "--columns: voltage is one column, three phases (a=A,b=B,c=C), "
            "or two or three line voltages (ab=A,bc=B)"
        )
    return sorted(roles)


def swings_of(volts: Mapping[int, Floats]) -> dict[int, float]:
    """The size of each waveform. One that stays to one side of zero is a magnitude, or DC, unless
    it is as small as a dead line's offset. Alone, it may be a converter's unsigned counts."""
    swings = {at: float(np.std(v)) if len(v) else LOST for at, v in volts.items()}
    one_sided = [at for at, v in volts.items() if len(v) >= 200 and not v.min() < 0 < v.max()]
    strongest = max((swings[at] for at in swings if at not in one_sided), default=0.0)
    for at in one_sided:
        swings[at] *= 1 if abs(volts[at]).max() < _OFFSET * strongest else 1e-12
    return swings


def choose(columns: Sequence[Heading], swings: Mapping[int, float]) -> list[Role]:
    """The first set that is alive, or else one channel. `swings` has the size of each waveform."""
    sets = list(_sets(columns, list(swings)))
    # A fault may take one phase, so a set is judged by its second strongest.
    sizes = (sorted(swings[r.column] for r in roles if swings[r.column] != LOST) for roles in sets)
    middles = [min(each[-2:], default=LOST) for each in sizes]
    strongest = max(swings.values(), default=0.0)
    for roles, middle in zip(sets, middles, strict=True):
        rivals = [*middles, *(swings[role.column] for role in roles), _SECONDARY * strongest]
        if middle >= _ALIVE * max(rivals):
            return roles
    return [Role("a", at, NAMED) for at, size in swings.items() if size >= _ALIVE * strongest][:1]


def buses(
    columns: Sequence[Heading], swings: Mapping[int, float], chosen: list[Role]
) -> list[list[Role]]:
    """Every set of waveforms, dead or alive, in the order of their columns. Magnitudes are no bus,
    nor are line voltages beside their own phases."""
    least, found = _NO_WAVEFORM * max(swings.values()), [chosen]
    for roles in _sets(columns, list(swings)):
        taken = {role.column for bus in found for role in bus}
        name = _shared_words(columns, roles)
        is_derived = roles[0].name in LINES and any(
            bus[0].name in PHASES and (not name or name == _shared_words(columns, bus))
            for bus in found
        )
        is_new = not is_derived and taken.isdisjoint(role.column for role in roles)
        if is_new and not 0 < max(swings[role.column] for role in roles) <= least:
            found.append(roles)
    return sorted(found, key=lambda bus: min(role.column for role in bus))


def bus_name(columns: Sequence[Heading], roles: Sequence[Role]) -> str:
    """What its channels' names have in common, or else all of them."""
    return _shared_words(columns, roles) or names.join(columns, (role.column for role in roles))


def _shared_words(columns: Sequence[Heading], roles: Sequence[Role]) -> str:
    first, *others = (re.split(r"[\s_:]+", columns[role.column].name) for role in roles)
    return " ".join(word for word in first if word and all(word in each for each in others))


def passed_over(
    columns: Sequence[Heading], swings: Mapping[int, float], roles: Sequence[Role]
) -> list[int]:
    """The other live voltages, but for residual ones, and line voltages beside their phases."""
    least = _ALIVE * max((swings[role.column] for role in roles), default=np.inf)
    others = (at for at, size in swings.items() if size >= least > 0)
    return [
        at
        for at in others
        if all(role.column != at for role in roles)
        and not _RESIDUAL.search(" ".join(names.words(columns[at].name)))
        and not (len(roles) >= 3 and roles[0].name in PHASES and _is_line(columns[at]))
    ]


def _is_line(column: Heading) -> bool:
    return len(next(iter(_labels(column)), "")) == 2


def with_units(columns: Sequence[Heading], roles: list[Role], units: str | None) -> list[Role]:
    given = given_units(units, {role.name: "voltage" for role in roles})

    def complete(role: Role) -> Role:
        column = columns[role.column]
        unit, evidence = given.get(role.name), GIVEN
        if unit is None:
            unit, evidence = stated_unit(column), STATED
        if unit is None and _OTHER_UNIT.search(said := names.stated_unit(column)):
            raise InputError(
                f"{names.printable(column.name)} is in {said!r:.40}, which is no unit of voltage; "
                "to read it all the same, add --units V"
            )
        return role._replace(unit=unit or VOLTS, unit_evidence=evidence if unit else ASSUMED)

    return list(map(complete, roles))


def to_lines(roles: Sequence[Role]) -> Floats | None:
    """The matrix that takes two or three line voltages to ab, bc and ca, which sum to zero.

    >>> to_lines([Role("ab", 0), Role("cb", 1)]).astype(int).tolist()
    [[1, 0, -1], [0, -1, 1]]
    """
    if len(roles) == 1 or roles[0].name in PHASES:
        return None
    signs = [[(r.name == line) - (r.name == line[::-1]) for line in LINES[:3]] for r in roles]
    matrix = np.array(signs, np.float64)
    matrix[:, ~matrix.any(axis=0)] = -matrix.sum(axis=1, keepdims=True)
    return matrix


def _labels(column: Heading) -> list[str]:
    """The phase, or the pair of phases, by the name and by the format's own field."""
    name = " ".join(names.words(column.name))
    found = [re.search(pattern, name) for pattern in _NAMED]
    found += [re.fullmatch(_PHASE, column.axis.lower())]
    found += [re.search(rf"\b{_PHASE}(?: [km]? ?v)?$", name)]
    said = [re.sub("[ l]", "", match[1]) if match else "" for match in found]
    # Some relays put a channel's number where its phase belongs.
    return [label for label in (said[2] * said[2].isalpha(), *said) if label]


def _sets(columns: Sequence[Heading], voltages: list[int]) -> Iterator[list[Role]]:
    """Phases first, since only they hold the zero sequence."""
    labels = {at: next(iter(_labels(columns[at])), "") for at in voltages}
    for letters in _ALPHABETS:
        each = ([at for at in voltages if labels[at] == letter] for letter in letters)
        for found in zip(*each, strict=False):
            yield [Role(*pair, NAMED) for pair in zip(PHASES, found, strict=True)]
    paired = False
    for letters in _ALPHABETS[:-1]:
        phase = dict(zip(letters, PHASES, strict=True))
        pairs = {a + b: phase[a] + phase[b] for a, b in permutations(letters, 2)}
        lines: dict[frozenset[str], list[Role]] = {}
        for at in (at for at in voltages if labels[at] in pairs):
            lines.setdefault(frozenset(labels[at]), []).append(Role(pairs[labels[at]], at, NAMED))
        paired |= bool(lines)
        sets = ([role for role in each if role] for each in zip_longest(*lines.values()))
        yield from (roles for roles in sets if len(roles) > 1)
    residual = any(_RESIDUAL.search(" ".join(names.words(columns[at].name))) for at in voltages)
    if len(voltages) == 3 and not paired and not residual:
        yield [Role(*pair, ASSUMED) for pair in zip(PHASES, voltages, strict=True)]
