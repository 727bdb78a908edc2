"""What the heading of a column says about wind: its role, its height and its unit."""

import re
from functools import lru_cache
from typing import NamedTuple

from qstream.core.units import Dimension, Unit, find_unit, without_speed_unit
from qstream.decode.roles import names
from qstream.decode.roles.names import Heading

_TERMS = {
    "wind": "wind wnd vind vent viento vento sonic",
    "speed": "speed spd sp vel velocity geschwindigkeit geschw snelheid vitesse vit velocidad "
    "velocita hastighet hastighed",
    "wind speed": "ws wspd wsp wdsp tws wspeed anem anemometer",
    "direction": "direction dir dirn bearing richtung richting direccion direzione "
    "riktning retning",
    "wind direction": "wd wdir twd vane drct",
    "wind gust": "gust gusts gst boe boee boen rafale rafales",
    "peak": "max maximum peak hi high",
    "deviation": "std sd stdev stddev sigma deviation",
    "mean": "avg ave average mean",
    "plain": "of at du de del the from ch wvt true horizontal hor deg degree degrees rad radians "
    "smp compass magnetic vector scalar",
    "other": "min minimum low lull var variance cov star flag qc quality status diag error err "
    "count samples samp time chill run sound sos rotor generator gen fan shaft motor pump wave "
    "swell water boat vehicle ground nacelle yaw vertical vert forecast rot to toward towards "
    "factor ratio index offset temp temperature voltage power battery batt heater pulses "
    "unit units tmx tmn",
}
_MEANINGS = {term: meaning for meaning, terms in _TERMS.items() for term in terms.split()}
_TERM = re.compile("|".join(sorted(_MEANINGS, key=len, reverse=True)))
_HEIGHT = re.compile(
    r"(\d+(?:[.,]\d+)?)[ _]?m([nsew]{0,3}|[ab])(?=$|[^a-z/]|avg|max|min|mean|std|sd|gust)",
    re.IGNORECASE,
)
"""With the boom's letters, as in Spd80mN."""
_IDLE = re.compile(r"\d+[ _-]?min(?:utes?)?(?![a-z])|from[ _]north", re.IGNORECASE)
_GLUED = re.compile(r"(?<![A-Za-z])[A-Z]{2}[a-z]+")
"""Such as WDir and SWdir, in which the second capital starts no word."""
_NUMBERED = re.compile(r"(?<!ch)(?<!\d)([1-9]\d{1,2})(?!\d)", re.IGNORECASE)
_NO_FACTOR = re.compile(r"(?<![\d.,/])(?!0[.,]0*1|10s|1/10)\d+(?:[.,]\d+)?")
"""In a name, a number before a unit is a height or a channel, unless it is 0.1, 1/10 or 10s."""
_OTHER_UNIT = re.compile(
    r"%|(?:°|\\xb0|deg(?:rees?)?)[ _]*[cfk](?![a-z])|w[ /]*m|[ /]s\^?[2²]"
    r"|(?:^|[(\[])(?:[cfkavwms]|[hk]?pa|mb(?:ar)?|[mk][vwm]|volts?|rpm|hz|sec)(?:$|[)\]])",
    re.IGNORECASE,
)
_SCALED = re.compile(
    r"(?:(?<![a-z])(?:bft|beaufort|tenths?|x10+|sector)|[*×] ?10+)(?![a-z\d])", re.IGNORECASE
)
_SERIAL = re.compile(r"\([^()]*S/N[^()]*\)", re.IGNORECASE)
_LETTER = r"[^\W\d_]"
_RATIO = re.compile(
    rf"(?<!{_LETTER})(?:{_LETTER}{{1,3}}/{_LETTER}{{1,3}}|[kcd]m[a-z]?)(?!{_LETTER})", re.IGNORECASE
)


class Label(NamedTuple):
    role: str | None
    certain: bool
    """It speaks of wind, and not only of a speed or a direction."""
    height: float | None
    terms: tuple[str, ...]
    meanings: frozenset[str]
    unknown: int
    """How many of its terms, outside brackets, mean nothing here."""


@lru_cache(4096)
def read_label(column: Heading) -> Label:
    """
    >>> [read_label(Heading(name))[:3] for name in ("SPD80MNMAX", "Direct radiation", "winddir")]
    [('gust', False, 80.0), (None, False, None), ('direction', True, None)]
    """
    name = _IDLE.sub(" ", column.name[:200])
    plain = names.BRACKETED.sub(lambda part: " " if find_unit(part[0]) else part[0], name)
    height = _HEIGHT.search(plain) or _NUMBERED.search(plain)
    plain = without_speed_unit(_HEIGHT.sub(r" \2 ", plain))
    plain = _GLUED.sub(lambda word: word[0].lower(), plain)
    words = names.words(re.sub(r"[][()]", " ", plain))
    terms = tuple(term for word in words for term in _split(word))
    meanings = frozenset(word for term in terms for word in _MEANINGS.get(term, "").split())
    outside = (term for word in names.words(plain) for term in _split(word))
    unknown = sum(term not in _MEANINGS and not term.isdigit() for term in outside)
    if _OTHER_UNIT.search(names.stated_unit(column)) or names.key(column.name).endswith("wm2"):
        meanings |= {"other"}
    role = _role(meanings, terms, unknown, column)
    metres = float(height[1].replace(",", ".")) if height else None
    if metres and re.search(
        rf"{height and height[1]}[ _]?(?:ft|feet)(?![a-z/])", name, re.IGNORECASE
    ):
        metres *= 0.3048
    return Label(role, "wind" in meanings, metres, terms, meanings, unknown)


def _split(word: str) -> list[str]:
    """Terms that are written together, so that letter case makes no difference."""
    terms = _TERM.findall(word)
    if "".join(terms) == word:
        return terms
    before, wind, after = word.partition("wind")
    if wind and not after.startswith(("ow", "ing")):
        return [*filter(None, [before]), wind, *_split(after)]
    return [word]


def _role(
    meanings: frozenset[str], terms: tuple[str, ...], unknown: int, column: Heading
) -> str | None:
    # "Rotor speed" is something else, and "speed top" may be the wind's.
    leads = bool(terms) and terms[0] in _MEANINGS
    if "other" in meanings or not ("wind" in meanings or (leads and "current" not in terms)):
        return None
    unit = find_unit(names.stated_unit(column))
    angle = (unit and unit.dimension == "angle") or not {"deg", "degree", "degrees"}.isdisjoint(
        terms
    )
    bare = "wind" in meanings and not unknown and {"sonic", "vent"}.isdisjoint(terms)
    if "direction" in meanings or (angle and bare) or terms == ("wind", "from"):
        fits = not meanings & {"gust", "peak", "deviation"}
        return "direction" if fits and not (unit and unit.dimension == "speed") else None
    if angle or not (meanings & {"speed", "gust"} or bare):
        return None
    if "deviation" in meanings:
        return None if "gust" in meanings else "deviation"
    return "gust" if meanings & {"gust", "peak"} else "speed"


def stated_unit(column: Heading, dimension: Dimension) -> Unit | None:
    """From its row of units, its brackets or its name."""
    name = names.BRACKETED.sub(" ", _HEIGHT.sub(" ", column.name[:200])).replace("_", " ")
    name = _NO_FACTOR.sub("_", name)
    return find_unit(names.stated_unit(column), dimension) or find_unit(name, dimension)


def strange_unit(column: Heading, dimension: Dimension) -> str | None:
    """What looks like a unit in a heading, but is no known one of this dimension."""
    column = column._replace(name=_SERIAL.sub("", column.name))
    if scaled := _SCALED.search(names.BRACKETED.sub(" ", column.name[:200])):
        return scaled[0]
    if stated_unit(column, dimension):
        return None
    if ratio := _RATIO.search(column.name[:200]):
        return ratio[0]
    for part in [column.unit, *names.BRACKETED.findall(column.name[:200])]:
        part = part.strip("[]() ")
        word = part.isalpha() and part.lower() not in (*_MEANINGS, "unitless")
        if word or re.search(r"[/%°]|-1", part) or find_unit(part) or _SCALED.search(part):
            return part
    return None
