"""Whatever its bytes, a parser gives samples or refusals, at a cost that its length bounds."""

import random

import numpy as np
import pytest

from qstream.core.settings import Limits
from qstream.decode.delivery import Delivery
from qstream.decode.feed import Feed
from qstream.decode.parsers.delimited import Delimited
from qstream.decode.parsers.document import Document
from qstream.decode.parsers.nmea import Nmea
from tests.sources.instruments import gill, nmea, young
from tests.sources.test_ways_in import OWN

PICKED = {"fields": {"wind": {"speed": "wind.speed", "direction": "wind.dir"}}, "time": "time"}
CASES = {
    "table": (Delimited(payload="delimited"), OWN["dotted.csv"] + OWN["unit-column.csv"]),
    "TOA5": (Delimited(payload="delimited", timezone="Europe/Oslo"), OWN["hour-24.dat"]),
    "sonics": (
        Delimited(payload="delimited", units="mph"),
        OWN["gill.log"] + young("0 036.0 270 00"),
    ),
    "NMEA": (Nmea(payload="nmea", checksum="optional"), OWN["two-clocks.nmea"] + OWN["logger.log"]),
    "JSON": (Document(), OWN["log.jsonl"]),
    "picked JSON": (Document(**PICKED), OWN["log.jsonl"]),
    "form": (Document(payload="form"), b"speed=4&dateutc=2024-03-05+10:00:00\n" * 40),
}
PIECES = (
    b"",
    b",",
    b";",
    b" ",
    b'"',
    b"-",
    b"9" * 30,
    b"\xff",
    b"\0",
    b"$",
    b"*",
    b"nan",
    b"{",
    b"1e999",
)


def read(payload, lines):
    refusals = []
    feed = Feed(payload, Limits(), lambda refusal, _: refusals.append(refusal))
    list(feed.read(Delivery("in", lines, 1.0, 1.7e9)))
    return feed.take(), refusals


def damaged(line, rng):
    at = rng.randrange(len(line))
    line = line[:at] + rng.choice(PIECES) + line[at + rng.randrange(4) :]
    # With its checksum made right again, the damage reaches the cells.
    if line.startswith(b"\x02") and line.isascii():
        return gill(line[1:].partition(b"\x03")[0].decode()).strip()
    if line.startswith(b"$") and line.isascii() and line[1:2] != b"*":
        return nmea(line[1:].partition(b"*")[0].decode()).strip()
    return line or b" "


@pytest.mark.parametrize("name", CASES)
def test_damaged_lines_give_possible_winds_or_refusals_that_name_a_cause(name, rounds=12):
    (payload, data), rng, samples = CASES[name], random.Random(name), 0
    for _ in range(rounds):
        sound = filter(None, data.splitlines())
        lines = [damaged(line, rng) if rng.random() < 0.3 else line for line in sound]
        batches, refusals = read(payload, lines)
        assert not [each for each in refusals if "fails with" in str(each)], lines
        for batch in batches:
            samples += len(batch)
            speed = batch.fields.get("speed", np.zeros(1))
            assert not np.any((speed < 0) | (speed > 120))
    assert samples > 15 * rounds


@pytest.mark.parametrize("name", CASES)
def test_long_lines_cost_only_themselves(name):
    """A pattern that backtracked would take minutes on these."""
    payload, data = CASES[name]
    starts = b"$WIMWV,", b"\x02Q,", b'{"a":"'
    fillers = b" ", b"1", b"1 ", b'"', b"\x02"
    long = [start + filler * 30_000 + b"*ZZ" for start in starts for filler in fillers]
    lines = [*filter(None, data.splitlines())]
    batches, refusals = read(payload, [each for line in long for each in (line, lines[-1])] + lines)
    assert refusals and sum(map(len, batches)) >= 40
