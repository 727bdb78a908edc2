"""Which payload some messages are, found by reading them as a source would."""

import json
import logging
import pkgutil
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from qstream.errors import InputError
from qstream.formats.delivery import Delivery
from qstream.formats.feed import Feed
from qstream.formats.payloads import PAYLOADS
from qstream.formats.payloads.json_text import parse_form, parse_json
from qstream.formats.payloads.nmea import WINDS
from qstream.formats.payloads.payload import Payload
from qstream.formats.roles import wind
from qstream.formats.roles.names import Column
from qstream.formats.roles.role import NotFoundError
from qstream.frame import Frame
from qstream.settings import Limits
from qstream.transports.link import Received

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
    others = [{"payload": "nmea", "wind": each} for each in WINDS]
    guesses = (attempt(keys, heard) for keys in (*others, *documents(heard, units)))
    return next((guess for guess in guesses if guess.samples), table)


def attempt(keys: dict[str, Any], heard: Heard) -> Guess:
    keys = {key: value for key, value in keys.items() if value is not None}
    payload: Payload = pkgutil.resolve_name(PAYLOADS[keys["payload"]]).model_validate(keys)
    faults, samples = [""], []
    feed = Feed(payload, Limits(), lambda refusal, _: faults.append(str(refusal)), is_live=False)
    logging.disable(logging.WARNING)  # Most guesses are wrong.
    try:
        for arrival, group in groupby(heard, itemgetter(0)):
            list(feed.read(Delivery("sensor", [message for _, message in group], arrival, 0.0)))
            samples += [(arrival, frame) for frame in Received.of_batches(feed.take(), arrival)]
    finally:
        logging.disable(logging.NOTSET)
    return Guess(keys, samples, faults[-1])


def documents(heard: Heard, units: str | None) -> Iterator[dict[str, Any]]:
    """The keys of a source, for each JSON or form message in which names show a wind."""
    for _, message in heard[-20:]:
        with suppress(InputError):
            text = message.decode(errors="replace").strip()
            is_json = text.startswith("{")
            paths = list(_paths(parse_json(text, Limits()) if is_json else parse_form(text)))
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
