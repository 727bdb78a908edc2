"""Sonic anemometers: their fault flags, and which way their axes point."""

import re
from collections.abc import Sequence

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.decode.mapping.cells import as_floats, as_text, matches
from qstream.decode.mapping.header import Cells, Header
from qstream.decode.options import NONE, Options
from qstream.decode.roles import names
from qstream.decode.roles.layouts import GILL_SOUND
from qstream.decode.roles.names import Heading
from qstream.decode.roles.role import Role

_SONIC = r"(?:csat\d*[abh]*|sonic|anemometer|anem|irgason|sa)"
_WORD = r"(?:diag(?:nostics?)?|flags?|status|error|fault)(?:word|code|value)?"
_FLAG = rf"(?:{_SONIC}{_WORD}|{_WORD}{_SONIC}).*|diag(?:word)?\d*"
_GILL_ADDRESS = r"sadiagtype|(?:sonic)?statusaddress|staa"
_GILL_DATA = r"sadiagval|(?:sonic)?statusdata|stad"

_CSAT3_FLAGS = 2**12
"""A CSAT3's word has its warnings from this bit up. Below are its ranges and a counter."""
_CSAT3_COUNTER = 64
_GILL_SOUND = "|".join(GILL_SOUND)
_AXES = {
    r"csat|irgason": "south-east",
    r"windmaster|(?<![a-z])(?:gill|r3|hs[ _-]?(?:50|100)|wm(?:pro)?(?![a-z]))": "north-west",
    r"(?<![a-z\d])r2(?![a-z\d])": "south-west",
    r"81000": "west-south",
    r"usa[ _-]?1": "north-east",
    r"usoni3_(?:cage|classa)_mp": "east-north",
}
"""Where positive u and v blow to when the north mark, or a CSAT3's head, points north.

These are the conventions of EddyPro's `AdjustSonicCoordinates`.
"""
_OF_A_SONIC = r"ts|sos|speedofsound|t?sonict?(?:emp(?:erature)?)?"
_EASTWARD = re.compile("east", re.IGNORECASE)
_OWN_AXES = re.compile(r"sonic|unrot|^(?:[uv]|wind)?x|^\d+$")


class SonicFlag:
    """Zero means sound, but for the words of a CSAT3 and of a Gill R3 or HS."""

    def __init__(self, columns: list[int], may_be_csat3: bool = False, gill: bool = False) -> None:
        self.columns = columns
        self._may_be_csat3 = may_be_csat3
        self._gill = gill
        self._counts = False

    def faults(self, cells: dict[int, Cells]) -> Array:
        *address, word = (as_floats(cells[at]) for at in self.columns)
        if self._gill or np.isnan(word).any():
            text = as_text(cells[self.columns[-1]])
            word[matches(text, "true|yes|[0-9a-f]{2}") & np.isnan(word)] = -1
            word[matches(text, _GILL_SOUND + "|1[01]" * self._gill)] = 0
        if address:  # A Gill sends its status a page at a time. Errors are on page 0.
            return np.asarray((address[0] == 0) & (word != 0) & ~np.isnan(word))
        self._counts = self._counts or self._has_counter(word[(word >= 0) & (word < _CSAT3_FLAGS)])
        raised = word >= _CSAT3_FLAGS if self._counts else word > 0
        return np.asarray(raised | (word == -1))

    def _has_counter(self, words: Floats) -> bool:
        """Many logger programs keep only a CSAT3's four warnings, shifted down."""
        steps = np.diff(words) % _CSAT3_COUNTER
        counts = len(steps) > 1 and np.mean(steps == 1) > 0.6
        unshifted = self._may_be_csat3 and np.any(words >= 16) and np.mean(words > 0) > 0.5
        return bool(counts or unshifted)


def find_flag(
    columns: Sequence[Heading], head: dict[int, Cells], wind: int, options: Options
) -> SonicFlag | None:
    """The flag of the sonic that measured the column `wind`."""
    if options.flag == NONE:
        return None
    if options.flag is not None:
        found = [names.find(columns, options.flag, "--flag")]
    else:
        gill = names.named(columns, _GILL_ADDRESS)[:1] + names.named(columns, _GILL_DATA)[:1]
        if len(gill) == 2:
            return SonicFlag(gill)
        statuses = [at for at in names.named(columns, "(?:gill)?status(?:code)?") if at in head]
        found = names.named(columns, _FLAG) or [at for at in statuses if _is_gills(head[at])]
    if not found:
        return None
    own = set(names.words(columns[wind].name))
    # Of several, the one whose name is most like the wind's, and then the next in the row.
    best = max(found, key=lambda at: (len(own & set(names.words(columns[at].name))), at > wind))
    csat3 = best in names.named(columns, r".*csat(?!3?[ab]).*")
    return SonicFlag([best], csat3, best in head and _is_gills(head[best]))


def _is_gills(status: Cells) -> bool:
    return bool(np.mean(matches(as_text(status[:1000]), _GILL_SOUND)) > 0.5)


def orient(
    header: Header, roles: Sequence[Role], flag: SonicFlag | None
) -> tuple[dict[str, str | float], bool]:
    """A forecast's settings for these components, and whether they lead to the compass."""
    model, offset = header.sonic
    headings = [header.columns[at] for at in (roles[0].column, *(flag.columns if flag else ()))]
    said = model or " ".join([header.title, *(f"{each.name} {each.unit}" for each in headings)])
    axes = next((axes for maker, axes in _AXES.items() if re.search(maker, said.lower())), None)
    if axes is None:
        named = _OWN_AXES.search(names.key(headings[0].name)) or "sonic" in header.title.lower()
        sound = names.named(header.columns, _OF_A_SONIC) and not _EASTWARD.search(headings[0].name)
        return {}, not (model or flag or named or sound)
    if offset is None:
        return {"axes": axes}, False
    return {"axes": axes, "north_offset": offset}, True
