"""Seeded damage to bytes and to messages."""

import math
import random
from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np

ODD_NUMBERS = (0, -1, 1, 3, 2**31, 2**62 - 1, 2**64 - 1, -(2**63), 0.5, 5e-324, 1e-9, 1e99, 1e308)
ODD_VALUES = (
    *ODD_NUMBERS,
    *(math.nan, math.inf, -math.inf, None, True, b"", b"\xff" * 9, "", "=1+1", "x" * 300),
    *("<f8", ">c16", "|b1", "O", "<U4", "V8", "f8,f8"),
    *([], {}, [None], [1.0] * 5, [[1.0, 2.0]], [2**40, 2**40], [-1, 3], {"dtype": "<f8"}),
    msgpack.ExtType(1, b"?"),
    msgpack.Timestamp(1),
)
ODD_NAMES = (b"", b"\xff\xfe", b"n" * 5000, b"../../x", b'"}\n\\', b"\x1b[2J", b"#/+", b"\0")
_ODD_BYTES = (b"\x91" * 2000, b"\xdd\xff\xff\xff\xff", b"\xc6\x7f\xff\xff\xff", b"9" * 40, b"\n\n")


def mutate_bytes(data: bytes, chance: random.Random) -> bytes:
    """The data after one to four flips, cuts, repeats or insertions, often near the start."""
    mutant = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(min(len(mutant), chance.choice((300, len(mutant)))) + 1)
        span = slice(at, at + chance.choice((1, 1, 4, 50)))
        match chance.randrange(6):
            case 0:
                mutant[span] = bytes(byte ^ 1 << chance.randrange(8) for byte in mutant[span])
            case 1:
                mutant[span] = chance.randbytes(len(mutant[span]))
            case 2:
                del mutant[span]
            case 3:
                del mutant[at:]
            case 4:
                mutant[span] *= chance.choice((2, 100))
            case 5:
                mutant[at:at] = chance.choice(_ODD_BYTES)
    return bytes(mutant)


def mutate_message(name: bytes, payload: bytes, chance: random.Random) -> list[bytes]:
    """The parts of a damaged message. Many still decode, and so reach the filters."""
    match chance.randrange(20):
        case 0:
            return chance.choice(([payload], [name], [name, payload, b""], [name] * 40))
        case 1:
            return [name + chance.choice((*ODD_NAMES, chance.randbytes(1))), payload]
        case 2 | 3 | 4 | 5 | 6 | 7:
            return [name, mutate_bytes(payload, chance)]
    message = msgpack.unpackb(payload)
    blocks = [value for value in message["fields"].values() if isinstance(value, dict)]
    match chance.randrange(4):
        case 0 if blocks:
            _spoil_samples(chance.choice(blocks), chance)
        case 1 if blocks:
            _reshape(chance.choice(blocks), chance)
        case 2:
            message[chance.choice(("seq", "t", "dt", "run"))] = chance.choice(ODD_NUMBERS)
        case _:
            container, key = chance.choice(list(_places(message)))
            container[key] = chance.choice(ODD_VALUES)
    return [name, msgpack.packb(message)]


def _spoil_samples(block: dict[str, Any], chance: random.Random) -> None:
    values = np.frombuffer(block["data"], block["dtype"]).copy()
    odd = chance.choice((*ODD_NUMBERS, math.nan, math.inf))
    values[chance.choice((chance.randrange(len(values)), slice(None)))] = float(odd)
    block["data"] = values.tobytes()


def _reshape(block: dict[str, Any], chance: random.Random) -> None:
    """Another shape or type, with data to match."""
    axes = (chance.choice((1, 2, 3, 4, 5, 10)) for _ in range(chance.randrange(4)))
    block["shape"], block["dtype"] = [block["shape"][0], *axes], chance.choice(("<f4", "<c8", "i1"))
    block["data"] = chance.randbytes(math.prod(block["shape"]) * np.dtype(block["dtype"]).itemsize)


def _places(container: Any) -> Iterator[tuple[Any, Any]]:
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from _places(value)
