"""`qstream simulate`: one simulator as a live producer."""

import inspect
import math
import sys
import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from qstream.cli.options import Destination, Duration, SecretKey, ServerKey
from qstream.core.errors import InputError

if TYPE_CHECKING:
    from qstream.cli.feeds import SimulatedFeed

LATE_SECONDS = 2.0


class Simulator(StrEnum):
    WIND = "wind"
    ARRAY = "array"
    NETWORK = "network"
    GRID = "grid"


def simulate(
    simulator: Annotated[Simulator, typer.Argument(metavar="wind|array|network|grid")],
    to: Destination,
    rate: Annotated[
        float | None,
        Option(metavar="HZ", help="By default: wind 20, array 1000, network 100, grid 3200."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same samples.")] = 0,
    duration: Duration = None,
    stream: Annotated[
        str | None, Option(help="The stream's name, or the prefix of numbered ones.")
    ] = None,
    probes: Annotated[
        int | None, Option(min=1, max=10_000, help="wind: anemometers, one stream each (1).")
    ] = None,
    points: Annotated[
        int | None, Option(min=8, max=128, help="wind: the solver's grid; 16 is quicker (32).")
    ] = None,
    sensors: Annotated[int | None, Option(min=1, max=256, help="array: antennas (10).")] = None,
    angles: Annotated[
        str | None, Option(help="array: sources in degrees, the wanted one first (0,30,-20).")
    ] = None,
    dipoles: Annotated[
        bool | None, Option("--dipoles/--complex", help="array: quaternion or complex samples.")
    ] = None,
    nodes: Annotated[int | None, Option(min=1, max=256, help="network: nodes (10).")] = None,
    taps: Annotated[int | None, Option(min=1, max=1024, help="network: true taps (4).")] = None,
    signal: Annotated[str | None, Option(help="network: ar, arma or ikeda (ar).")] = None,
    separate: Annotated[
        bool | None, Option("--separate", help="network: one stream for each node.")
    ] = None,
    frequency: Annotated[float | None, Option(metavar="HZ", help="grid: frequency (50).")] = None,
    unbalance: Annotated[
        float | None, Option(min=0, help="grid: negative over positive sequence (0.02).")
    ] = None,
    disturbed: Annotated[
        bool | None, Option("--disturbed", help="grid: add wander, sags and phase jumps.")
    ] = None,
    secret_key: SecretKey = None,
    server_key: ServerKey = None,
) -> None:
    """Send a simulated sensor's samples to a daemon, in real time."""
    from qstream.client import Publisher, pace

    seconds = math.inf if duration is None else duration
    if rate is not None and not 1e-6 <= rate <= 1e9:
        raise InputError(f"--rate must lie between 1e-6 and 1e9, got {rate:g}")
    feed = _build(
        simulator,
        rate=rate,
        seed=seed,
        stream=stream,
        probes=probes,
        points=points,
        sensors=sensors,
        angles=None if angles is None else _degrees(angles),
        dipoles=dipoles,
        nodes=nodes,
        taps=taps,
        signal=signal,
        separate=separate,
        frequency=frequency,
        unbalance=unbalance,
        disturbed=disturbed,
    )
    with Publisher(to, secret_key=secret_key, server_key=server_key) as publisher:
        print(f"Sending {simulator} to {to} at {feed.rate:g} Hz", file=sys.stderr)
        began, warned = time.monotonic(), False
        for frame in pace(feed.frames(seconds)):
            publisher.send_frame(frame)
            due = ((frame.seq or 0) + len(frame)) / feed.rate
            if not warned and time.monotonic() - began > due + LATE_SECONDS:
                print("Running late: the simulator or the daemon can't keep up", file=sys.stderr)
                warned = True


def _build(simulator: str, **options: object) -> "SimulatedFeed":
    from qstream.cli.feeds import FEEDS

    given = {name: value for name, value in options.items() if value is not None}
    for name in sorted(given.keys() - inspect.signature(FEEDS[simulator]).parameters.keys()):
        raise InputError(f"the {simulator} simulator has no --{name}")
    try:
        return FEEDS[simulator](**given)
    except ValueError as error:
        raise InputError(str(error)) from None


def _degrees(text: str) -> list[float]:
    try:
        return [float(angle) for angle in text.split(",")]
    except ValueError:
        raise InputError(f"--angles takes degrees, such as 0,30,-20, got {text!r}") from None
