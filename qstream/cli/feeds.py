"""Each simulator as an endless feed, for `simulate` and `demo`."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from qstream.core.arrays import Array
from qstream.core.frame import Frame
from sensors.array import AntennaArray, Source
from sensors.grid import Grid, Jump, Sag
from sensors.network import Network, Signal
from sensors.wind import Wind

FRAME_SECONDS = 0.02
LONGEST_FRAME = 1024

Streams = dict[str, dict[str, Array]]
"""The fields of each stream, by its name."""


class SimulatedFeed(NamedTuple):
    """A simulator whose `read` gives the next samples of all its streams."""

    read: Callable[[int], Streams]
    rate: float
    truths: Mapping[str, dict[str, Array]] = {}
    """What each stream sends as its `truth`."""

    def frames(self, seconds: float = math.inf) -> Iterator[Frame]:
        """Frames stamped from the moment that the first is asked for, to be paced by the caller."""
        size = min(math.ceil(self.rate * FRAME_SECONDS), LONGEST_FRAME)
        total = round(seconds * self.rate, 0)
        start, dt = time.time(), 1 / self.rate
        for seq in itertools.takewhile(lambda seq: seq < total, itertools.count(0, size)):
            for stream, fields in self.read(int(min(size, total - seq))).items():
                yield Frame(
                    stream, fields, seq, start + seq * dt, dt, truth=self.truths.get(stream)
                )


def wind(
    *, rate: float = 20, seed: int = 0, stream: str = "mast", probes: int = 1, points: int = 32
) -> SimulatedFeed:
    """Anemometers in turbulence, on the streams mast/1, mast/2 and so on."""
    simulator = Wind(probes, points=points, seed=seed)
    return SimulatedFeed(lambda n: _numbered(stream, {"wind": simulator.read(n)}, probes), rate)


def array(
    *,
    rate: float = 1000,
    seed: int = 0,
    stream: str = "array",
    sensors: int = 10,
    angles: Sequence[float] = (0, 30, -20),
    dipoles: bool = True,
) -> SimulatedFeed:
    """A line of antennas half a wavelength apart. The first angle is that of the wanted source."""
    sources, positions = list(map(Source, angles)), [m / 2 for m in range(sensors)]
    simulator = AntennaArray(sources, positions, dipoles=dipoles, seed=seed)
    return SimulatedFeed(
        lambda n: {stream: simulator.read(n)._asdict()}, rate, {stream: simulator.truth}
    )


def network(
    *,
    rate: float = 100,
    seed: int = 0,
    stream: str = "network",
    nodes: int = 10,
    taps: int = 4,
    signal: Signal = "ar",
    separate: bool = False,
) -> SimulatedFeed:
    """A sensor network on one stream, or with `separate` on network/1, network/2 and so on."""
    simulator = Network(nodes, taps=taps, signal=signal, seed=seed)
    weights: dict[str, Array] = {"h": simulator.h, "g": simulator.g}
    if not separate:
        truth = weights | {"noise_variance": simulator.noise_variance}
        return SimulatedFeed(lambda n: {stream: simulator.read(n)._asdict()}, rate, {stream: truth})
    noises = _numbered(stream, {"noise_variance": simulator.noise_variance[None]}, nodes)
    truths = {name: weights | noise for name, noise in noises.items()}
    return SimulatedFeed(
        lambda n: _numbered(stream, simulator.read(n)._asdict(), nodes), rate, truths
    )


def grid(
    *,
    rate: float = 3200,
    seed: int = 0,
    stream: str = "grid",
    frequency: float = 50,
    unbalance: float = 0.02,
    disturbed: bool = False,
) -> SimulatedFeed:
    """Three-phase voltage. A `disturbed` grid wanders, and sags and jumps every 30 seconds."""
    events = (Sag(15, 0.1, 0.5, phases=(0,), every=30), Jump(30, 10, every=30))
    simulator = Grid(
        rate=rate,
        frequency=frequency,
        unbalance=unbalance,
        harmonics={n: size for n, size in ((5, 0.03), (7, 0.01)) if 2 * n * frequency < rate},
        wander=0.05 if disturbed else 0.0,
        events=events if disturbed else (),
        seed=seed,
    )
    return SimulatedFeed(lambda n: {stream: {"voltage": simulator.read(n)}}, rate)


FEEDS: dict[str, Callable[..., SimulatedFeed]] = {
    "wind": wind,
    "array": array,
    "network": network,
    "grid": grid,
}


def _numbered(prefix: str, fields: dict[str, Array], count: int) -> Streams:
    """One stream for each place on the fields' second axis."""
    return {
        f"{prefix}/{k + 1}": {name: values[:, k].copy() for name, values in fields.items()}
        for k in range(count)
    }
