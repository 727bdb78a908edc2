"""Which payload some messages are, found by reading them as a source would."""

import csv
import json
import pkgutil
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, get_args

from qstream.errors import InputError
from qstream.formats.device_payload import parse_form, parse_json
from qstream.formats.payloads import PAYLOADS
from qstream.formats.payloads.nmea import Wind
from qstream.formats.payloads.payload import Payload
from qstream.formats.roles import wind
from qstream.formats.roles.names import Column
from qstream.formats.roles.role import NotFoundError
from qstream.frame import Frame
from qstream.settings import Limits

Heard = Sequence[tuple[float, bytes]]
"""Messages, each after the time of its arrival."""


class Guess(NamedTuple):
    keys: dict[str, Any]
    samples: list[tuple[float, Frame]]
    fault: str
    """Why the last message that gave no sample did not."""


def best_guess(heard: Heard, units: str | None) -> Guess:
    """The first payload that gives samples. If none does, it is the table's, with its fault."""
    table = attempt({"payload": "delimited", "units": units}, heard)
    others = [{"payload": "nmea", "wind": each} for each in get_args(Wind)]
    guesses = (attempt(keys, heard) for keys in (*others, *documents(heard, units)))
    return next((guess for guess in guesses if guess.samples), table)


def attempt(keys: dict[str, Any], heard: Heard) -> Guess:
    keys = {key: value for key, value in keys.items() if value is not None}
    payload: Payload = pkgutil.resolve_name(PAYLOADS[keys["payload"]]).model_validate(keys)
    parse, samples, fault = payload.parser("sensor", Limits()), [], ""
    for arrival, message in heard:
        try:
            samples += [(arrival, f) for f in parse(message, arrival) if isinstance(f, Frame)]
        except (ValueError, csv.Error) as error:
            fault = str(error)
    return Guess(keys, samples, fault)


def documents(heard: Heard, units: str | None) -> Iterator[dict[str, Any]]:
    """The keys of a source, for each JSON or form message in which names show a wind."""
    for _, message in heard[-20:]:
        with suppress(InputError):
            is_json = message.lstrip().startswith(b"{")
            paths = list(_paths(parse_json(message, Limits()) if is_json else parse_form(message)))
            try:
                roles = wind.assign([Column("_".join(path)) for path in paths], units=units)
            except NotFoundError:  # The levels above a key may only obscure its name.
                roles = wind.assign([Column("".join(path[-1:])) for path in paths], units=units)
            chosen = {role.name: ".".join(map(_quoted, paths[role.column])) for role in roles}
            field: dict[str, Any] = {"components": [*chosen.values()]} if "u" in chosen else chosen
            unit = units or (roles[0].unit.name if roles[0].unit else "m/s")
            payload = "json" if is_json else "form"
            yield {"payload": payload, "fields": {"wind": field | {"unit": unit}}}


def _paths(document: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(document, dict):
        for key, value in document.items():
            yield from _paths(value, (*above, key))
    else:
        yield above


def _quoted(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key)
