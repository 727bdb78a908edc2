"""Payloads as devices write them, and the numbers and times inside.

A payload may hold a secret, so no error here quotes one.
"""

import json
import math
import re
import time
from datetime import datetime, tzinfo
from typing import Any
from urllib.parse import parse_qsl

from qstream.errors import RefusalError
from qstream.formats.roles.spelling import is_missing
from qstream.settings import Limits

# Firmware prints floats as C does, which is not JSON. Strings are matched to be passed over.
_STRING_OR_C_FLOAT = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|[-+]?\b(?:nan|inf)\b', re.IGNORECASE)
_CONTAINERS = (dict, list)
_LATEST_SECONDS = 1e11
_LONGEST_WORDS = 60


def parse_json(payload: bytes, limits: Limits) -> Any:
    """The document in a payload, with a bare `nan` or `inf` read as NaN.

    >>> parse_json(b'{"u": -nan, "note": "nan"}', Limits())
    {'u': nan, 'note': 'nan'}
    """
    mended = _STRING_OR_C_FLOAT.sub(lambda match: match[1] or b"NaN", payload)
    try:
        document = json.loads(mended.decode("utf-8-sig", errors="replace"))
    except RecursionError:
        raise _too_deep(limits) from None
    except ValueError as error:
        raise RefusalError("malformed", f"not JSON: {error}") from None
    level = [[document]]
    for _ in range(limits.nesting + 1):
        level = [child for node in level for child in _children(node) if type(child) in _CONTAINERS]
        if not level:
            return document
    raise _too_deep(limits)


def parse_value(payload: bytes, limits: Limits, bare: bool) -> Any:
    """JSON, or a word for "no value". If a `bare` value is expected, any short text is one."""
    try:
        return parse_json(payload, limits)
    except RefusalError:
        text = payload[: _LONGEST_WORDS + 1].decode(errors="replace").strip()
        fits = len(payload) <= _LONGEST_WORDS and not text.startswith(("{", "["))
        if fits and (bare or (text and is_missing(text))):
            return text
        raise


def parse_form(payload: bytes) -> dict[str, str]:
    """The pairs in `key=value&key=value`."""
    return dict(parse_qsl(payload.decode(errors="replace"), keep_blank_values=True))


def as_number(value: Any) -> float:
    """A finite number, perhaps written as a string; NaN for anything else."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) and not isinstance(value, bool) else math.nan


def as_time(value: Any, zone: tzinfo) -> float:
    """Unix seconds, from ISO 8601 text or from a count of seconds, ms, µs or ns; else NaN.

    >>> from datetime import UTC
    >>> as_time("2023-11-14 22:13:20.5", UTC), as_time(1700000000500, UTC)
    (1700000000.5, 1700000000.5)
    """
    seconds = as_number(value)
    if not math.isnan(seconds):
        while abs(seconds) > _LATEST_SECONDS:
            seconds /= 1000
        return seconds
    try:
        stamp = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return math.nan
    if stamp.tzinfo is not None:
        return stamp.timestamp()
    # An hour comes twice when daylight saving ends; a live feed means the one nearer to now.
    now = time.time()
    readings = (stamp.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return min(readings, key=lambda reading: abs(reading - now))


def nulls_as_nan(document: Any) -> Any:
    """A copy in which a path finds NaN for a key that is null, and None only for an absent one."""
    if isinstance(document, dict):
        return {key: nulls_as_nan(value) for key, value in document.items()}
    if isinstance(document, list):
        return [nulls_as_nan(value) for value in document]
    return math.nan if document is None else document


def _children(node: Any) -> Any:
    return node.values() if isinstance(node, dict) else node


def _too_deep(limits: Limits) -> RefusalError:
    return RefusalError("nesting", f"nested deeper than limits.nesting, {limits.nesting}")
