"""Listening to a serial port. Nothing is ever written to it."""

import time
from pathlib import Path

from qstream.cli.init.sniffing import Guess, best_guess
from qstream.cli.init.writing import Found, interval_of
from qstream.cli.terminal import say
from qstream.core.errors import InputError
from qstream.decode.parsers.payload import Lines
from qstream.sources.serial import SerialSource

_BAUDS = (9600, 4800, 19200, 38400, 115200, 57600)
_ENOUGH_SAMPLES, _ENOUGH_SECONDS = 4, 3.0
_NOISE_BYTES = 40
"""So many bytes that are no text show a wrong baud rate."""
_TEXT = bytes([2, 3, 9, 10, 13, *range(32, 127)])


def look(port: Path, baud: int | None, units: str | None, seconds: float) -> Found:
    deadline = time.monotonic() + seconds
    for rate in [baud] if baud else _BAUDS:
        say(f"Listening to {port} at {rate} baud")
        if (guess := _listen(port, rate, units, deadline)) is None:
            continue
        if not guess.samples:
            raise InputError(
                f"found no wind on {port} in {seconds:g} s: {guess.fault or 'it is silent'}. "
                "See --baud, --units and --for, and docs/data.md"
            )
        dt = interval_of([arrival for arrival, _ in guess.samples])
        fields = list(guess.samples[-1][1].fields)
        pace = f"every {dt:g} s" if dt else "at no steady rate"
        summary = f"{guess.keys['payload']} with {', '.join(fields)} {pace}, on {port}"
        source = {"type": "serial", "port": str(port.absolute()), "baud": rate, **guess.keys}
        advice = "A name under /dev/serial/by-id stays the same when the plug moves."
        return Found(summary, source, fields, dt, advice=advice)
    raise InputError(f"{port} sends no text at the baud rates tried; see --baud")


def _listen(path: Path, baud: int, units: str | None, deadline: float) -> Guess | None:
    """None if what comes is noise."""
    source = SerialSource.for_table({"payload": "nmea"}).model_validate(
        {"type": "serial", "payload": "nmea", "port": path.absolute(), "baud": baud}
    )
    assert isinstance(source, SerialSource)
    source.check()
    lines, heard, noise, size = Lines(2**16), list[tuple[float, bytes]](), 0, 0
    due = time.monotonic() + _ENOUGH_SECONDS
    with source.open_port() as port:
        port.timeout = 0.1
        while (now := time.monotonic()) < deadline:
            data = port.read(port.in_waiting or 1)
            noise, size = noise + len(data.translate(None, _TEXT)), size + len(data)
            if noise > max(_NOISE_BYTES, size / 10):
                return None
            at = time.monotonic()
            heard += [(at, line) for line in lines.feed(data) if line and isinstance(line, bytes)]
            if now > due:
                if len((guess := best_guess(heard, units)).samples) >= _ENOUGH_SAMPLES:
                    return guess
                due = time.monotonic() + _ENOUGH_SECONDS
    return best_guess(heard, units)
