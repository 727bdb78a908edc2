"""A wind rose of ten-minute means."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qstream.archive.rows import SummaryRows
from qstream.archive.schema import Schema
from qstream.core.arrays import Floats

SECTORS = 16
CLASSES = (0.0, 5.0, 10.0, 15.0, 20.0)
"""The lowest speed of each, in m/s."""
_RADIUS = 100
_PETAL = 0.9
"""The share of its sector that a petal fills."""


class Rose(NamedTuple):
    shares: Floats
    """Of the time, for each sector from north and each class of speed."""

    @property
    def scale(self) -> float:
        """The share at the outer circle."""
        return math.ceil(50 * float(self.shares.sum(axis=1).max()) - 1e-9) / 50

    def petals(self) -> Iterator[tuple[int, str]]:
        """Each class's outline as an SVG path, the strongest first, since others lie over it."""
        radii = _RADIUS * self.shares.cumsum(axis=1) / self.scale
        edges = (np.arange(SECTORS)[:, None] + [-_PETAL / 2, _PETAL / 2]) * math.tau / SECTORS
        for rank in reversed(range(len(CLASSES))):
            x, y = radii[:, [rank]] * np.sin(edges), radii[:, [rank]] * -np.cos(edges)
            sides = zip(radii[:, rank], x, y, strict=True)
            yield (
                rank,
                "".join(
                    f"M0 0L{a[0]:.1f} {b[0]:.1f}A{r:.1f} {r:.1f} 0 0 1 {a[1]:.1f} {b[1]:.1f}Z"
                    for r, a, b in sides
                ),
            )


def rose_of(schema: Schema, tens: SummaryRows) -> Rose | None:
    """That of the first site, if it measures both speed and direction."""
    values = [(k, schema.values[k]) for k in schema.reported if schema.roles == "wind"]
    direction = next((k for k, each in values if each.is_compass), None)
    speed = next((k for k, each in values if each.field.endswith("speed")), None)
    if direction is None or speed is None:
        return None
    angles, speeds = tens.cells[:, direction], tens.cells[:, speed]
    weights = tens.heads["covered"] * (angles["count"] > 0) * (speeds["count"] > 0)
    sectors = np.round(angles["mean"] * SECTORS / 360).astype(int) % SECTORS
    ranks = np.digitize(speeds["mean"], CLASSES[1:])
    times = np.bincount(sectors * len(CLASSES) + ranks, weights, SECTORS * len(CLASSES))
    return Rose(times.reshape(SECTORS, -1) / times.sum()) if times.any() else None
