"""Which payload some messages are, found by reading them as a source would."""

import logging
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.decode.delivery import Delivery
from qstream.decode.feed import Feed
from qstream.decode.parsers import PAYLOADS
from qstream.decode.parsers.json_text import flatten, parse_json
from qstream.decode.parsers.nmea import WINDS
from qstream.decode.parsers.payload import Payload
from qstream.decode.roles import wind
from qstream.decode.roles.names import Heading
from qstream.net.link import Received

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
    """The keys of a source of JSON or forms: as the mapper reads them unaided, and then with the
    columns named, since the levels above a key may only obscure its name."""
    for payload in ("json", "form"):
        yield {"payload": payload, "units": units}
    for message in (each for _, each in heard[-20:] if each.lstrip().startswith(b"{")):
        with suppress(InputError):
            document = parse_json(message.decode(errors="replace"), Limits())
            names = [name for name, _ in flatten(document)]
            roles = wind.assign([Heading(name.rpartition(".")[2]) for name in names], units=units)
            columns = [f"{role.name}={names[role.column]}" for role in roles]
            yield {"payload": "json", "columns": columns, "units": units}
