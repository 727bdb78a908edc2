"""COMTRADE's configuration, read by the `comtrade` package."""

import re
from datetime import timedelta, timezone

import comtrade
import numpy as np

from qstream.formats.mapping.stamps import parse_offset

BINARY = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}
_FILE_TYPE = re.compile(r"^[ \t]*(?:ascii|binary|binary32|float32)[ \t]*$", re.I | re.M)


def read_configuration(text: str, dates: str | None = None) -> tuple[comtrade.Cfg, timezone | None]:
    """The configuration and its zone, after filling in what the standard lets a file leave out."""
    text = re.sub("\r\n?", "\n", text.replace("\x1a", "")).lstrip()
    station, _, rest = text.partition("\n")
    counts = re.match(r" *\d+ *, *(\d{1,5}) *A *, *(\d{1,5}) *D", rest, re.IGNORECASE)
    end = _FILE_TYPE.search(rest)
    if counts is None or end is None or int(counts[1]) == 0:
        raise ValueError(
            "this is no COMTRADE configuration with analog channels, or it is cut short"
        )
    multiplier, zones, *_ = [*rest[end.end() + 1 :].split("\n"), ""]
    revision = re.search(r",.*, *(\d{4})[ ,]*$", station)

    is_1991 = not revision or revision[1] == "1991"
    body, standard = rest[: end.end()], "mdy" if is_1991 else "dmy"
    if dates:
        order = "/".join(rf"\{dates.index(part) + 1}" for part in standard)
        body = re.sub(r"^ *(\d+)/(\d+)/(\d+)", order, body, flags=re.MULTILINE)
    body = re.sub(r"(?<=/\d\d/)(\d\d)(?= *,)|(?<=/\d/)(\d\d)(?= *,)", _full_year, body)
    body = re.sub(r"(:\d\d?) *$", r"\1.0", body, flags=re.MULTILINE)
    lines = body.split("\n")
    channels = slice(1, 1 + int(counts[1]) + int(counts[2]))
    lines[channels] = [re.sub(r"(?:^|(?<=,)) *(?=,|$)", "0", line) for line in lines[channels]]
    cfg = comtrade.Cfg(ignore_warnings=True)
    try:
        cfg.read("\n".join(["," if is_1991 else ",,1999", *lines, multiplier]))
    except (ValueError, TypeError, OverflowError) as error:
        if "month must be" in str(error) and not dates:
            other = "dmy" if is_1991 else "mdy"
            raise ValueError(
                f"its dates are not in the standard's order; add --dates {other}"
            ) from None
        raise ValueError(f"its configuration is damaged: {error}") from None
    if cfg.ft.upper() not in ("ASCII", *BINARY) or not cfg.sample_rates:
        raise ValueError("its configuration has lines missing, or too many")
    code = zones.split(",")[0].strip()
    offset = parse_offset(code) if code else np.nan
    return cfg, None if np.isnan(offset) else timezone(timedelta(seconds=offset))


def ratio(channel: comtrade.AnalogChannel) -> float:
    """What turns its values to those on the primary side of its transformer."""
    stated = (
        str(channel.pors).upper() == "S" and 0 < channel.primary < 1e12 > channel.secondary > 1e-9
    )
    return float(channel.primary / channel.secondary) if stated else 1.0


def _full_year(year: re.Match[str]) -> str:
    return ("19" if year[0] >= "70" else "20") + year[0]


def unblank(text: str) -> str:
    return "" if text == "0" else text
