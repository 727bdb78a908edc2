"""JSON and forms, as devices write them.

A payload may hold a secret, so no error here quotes one.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from qstream.core.errors import RefusalError
from qstream.core.settings import Limits
from qstream.decode.roles.spelling import is_missing

# Firmware prints floats as C does, which is not JSON. Strings are matched to be passed over.
_STRING_OR_C_FLOAT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|[-+]?\b(?:nan|inf)\b', re.IGNORECASE)
_CONTAINERS = (dict, list)
_decode = msgspec.json.Decoder().decode
_LONGEST_WORDS = 60


def parse_json(text: str, limits: Limits) -> Any:
    """The document in a payload, with a bare `nan` or `inf` read as NaN.

    >>> parse_json('{"u": -nan, "note": "nan"}', Limits())
    {'u': nan, 'note': 'nan'}
    """
    try:
        try:
            document = _decode(text)
        except (
            ValueError,
            msgspec.DecodeError,
        ):  # Python's own reads NaN, and says where it fails.
            document = json.loads(_STRING_OR_C_FLOAT.sub(lambda match: match[1] or "NaN", text))
    except RecursionError:
        raise _too_deep(limits) from None
    except ValueError as error:
        raise RefusalError("malformed", f"not JSON: {error}") from None
    if text.count("{") + text.count("[") <= limits.nesting:
        return document
    level = [[document]]
    for _ in range(limits.nesting + 1):
        level = [child for node in level for child in _children(node) if type(child) in _CONTAINERS]
        if not level:
            return document
    raise _too_deep(limits)


def parse_value(text: str, limits: Limits, bare: bool) -> Any:
    """JSON, or a word for "no value". If a `bare` value is expected, any short text is one."""
    try:
        return parse_json(text, limits)
    except RefusalError:
        text = text.strip()
        fits = len(text) <= _LONGEST_WORDS and not text.startswith(("{", "["))
        if fits and (bare or (text and is_missing(text))):
            return text
        raise


def parse_form(text: str) -> dict[str, str]:
    """The pairs in `key=value&key=value`."""
    return dict(parse_qsl(text, keep_blank_values=True))


def flatten(document: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its column's name.

    >>> dict(flatten({"wind": {"u": 1}, "ob": [2, 3]}))
    {'wind.u': 1, 'ob.0': 2, 'ob.1': 3}
    """
    for key, value in document.items() if isinstance(document, Mapping) else enumerate(document):
        if type(value) in _CONTAINERS:
            yield from flatten(value, f"{path}{key}.")
        else:
            yield f"{path}{key}", value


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
