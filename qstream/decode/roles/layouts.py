"""The tables that weather services and loggers publish. A name is matched by its `names.key`."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qstream.decode.roles import names
from qstream.decode.roles.names import Heading


class KnownTable(NamedTuple):
    name: str
    signature: str
    """Patterns, separated by spaces, that must each match a column."""
    speed: str = ""
    """Likewise, for the columns that may have each role, the best first."""
    gust: str = ""
    direction: str = ""
    deviation: str = ""
    units: Mapping[str, str] = {}
    """By a pattern of names, for columns that state none."""
    no_direction: tuple[float, ...] = ()
    """Codes for a calm."""
    units_vary: bool = False
    """The unit of speed differs from file to file, so it can't be assumed."""
    unit_codes: tuple[str, Mapping[float, str]] | None = None
    """A column whose values stand for the unit of speed."""

    def rank(self, role: str, column: Heading) -> int | None:
        """How many patterns of a role are better than the one that the column matches."""
        patterns, key = getattr(self, role).split(), names.key(column.name)
        return next((at for at, each in enumerate(patterns) if re.fullmatch(each, key)), None)

    def unit(self, column: Heading) -> str | None:
        key = names.key(column.name)
        return next((unit for each, unit in self.units.items() if re.fullmatch(each, key)), None)


PUBLISHERS = (
    KnownTable(
        "NDBC", "wspd gst wdir|wd|dir", "wspd", "gst", "wdir wd dir",
        units={"wspd|gst": "m/s", "wdir|wd|dir": "deg"},
    ),
    KnownTable(
        "Meteostat", "wspd wpgt|dwpt", "wspd", "wpgt", "wdir",
        units={"wspd|wpgt": "km/h", "wdir": "deg"},
    ),
    KnownTable(
        "GSOD or Met Éireann", "wdsp", "wdsp", "gust hg", "wddir",
        units={"wdsp|gust|hg": "knots", "wddir": "deg"},
    ),
    KnownTable(
        "NOAA LCD", "hourlywindspeed", "hourlywindspeed", "hourlywindgustspeed",
        "hourlywinddirection", units_vary=True,
    ),
    KnownTable(
        "DWD", "messdatum", "ff10 ff f fm", "fx10 fx911 fx", "dd10 dd d dx10",
        units={r"f[fxm]?\d*": "m/s", r"d[dx]?\d*": "deg"},
    ),
    KnownTable(
        "KNMI", "stn yyyymmdd", "fh ff fg fhvec", "fx fxx", "dd ddvec",
        units={"f.*": "0.1m/s", "dd.*": "deg"}, no_direction=(0,),
    ),
    KnownTable(
        "ASOS", "sknt|sped", "sknt sped", "gust gustsknt gustmph", "drct",
        units={"sknt|gust|gustsknt": "knots", "sped|gustmph": "mph", "drct": "deg"},
    ),
    KnownTable(
        "Environment Canada", "climateid(?:entifier)?|winddirflag windspd|windspeed|.*maxgust",
        "windspd windspeed", "spdofmaxgust speedmaxgust",
        "winddir winddirection dirofmaxgust directionmaxgust",
        units={".*sp(?:ee)?d.*": "km/h", ".*dir.*": "10deg"}, no_direction=(0,),
    ),
    KnownTable(
        "NRG", r".*ch\d+anem.*avg.*", r".*ch\d+anem.*avg.*",
        r".*ch\d+anem.*gust.* .*ch\d+anem.*max.*", r".*ch\d+vane.*avg.*", r".*ch\d+anem.*sd.*",
    ),
    KnownTable(
        "EddyPro", "uunrot maxwindspeed", "windspeed", "maxwindspeed", "winddir",
        units={".*windspeed": "m/s", "winddir": "deg"},
    ),
    KnownTable("Davis", "hispeed windrun", "windspeed", "hispeed", "winddir", units_vary=True),
    KnownTable(
        "WeeWX", "usunits", "windspeed", "windgust", "winddir", units={"winddir": "deg"},
        unit_codes=("usunits", {1: "mph", 16: "km/h", 17: "m/s"}),
    ),
    KnownTable("WeeWX", "outtemp windspeed", "windspeed", "windgust", "winddir", units_vary=True),
    KnownTable("Home Assistant", r"lastchanged|lastupdated sensor.*", units_vary=True),
    KnownTable(
        "Signal K", ".*speed(?:true|overground) .*direction(?:true|magnetic)",
        units={".*speed(?:true|overground)": "m/s", ".*direction(?:true|magnetic)": "rad"},
    ),
    KnownTable("SYNOP", "ff dd", "ff", "fx", "dd"),
)  # fmt: skip
UNKNOWN = KnownTable("", "")

GILL_HEATER_WARNINGS = ("62", "63", "65", "66")
GILL_SOUND = ("00", "0A", "0B", "51", "60", *GILL_HEATER_WARNINGS)
"""A Gill's statuses that come with a valid wind: all is well; the gain is at its highest; it took
retries; an average is still building; the heating is on, or has a warning."""


def recognise(columns: Sequence[Heading]) -> KnownTable:
    for publisher in PUBLISHERS:
        if all(names.named(columns, pattern) for pattern in publisher.signature.split()):
            return publisher
    return UNKNOWN
