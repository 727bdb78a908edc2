"""How a network's nodes share their weights, and what their links do to those on the way.

Every kind of cooperation is one rule. Node k takes in what its neighbours l sent:

    w_k += Σ a_lk (w_l + noise − w_k)

In a ring, the node before has a = 1. In diffusion, a_lk is the Metropolis weight 1 / max(n_k, n_l),
where n counts a node and its neighbours. A link that is lost has a = 0 for that round.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled
from qstream.core.errors import InputError
from qstream.core.native import restrict
from qstream.filters.parameters import Parameter

COOPERATIONS = ("ring", "atc", "cta", "none")
RING, ATC, CTA, NONE = range(4)
LINK_FLOATS = 9
"""A row of the table of links: a node, four of its neighbours, and the weight of each."""

_NUMBER, _INTEGER = Parameter(float, False, 0.0), Parameter(int, False, 0)
_GAMMA, _MIX_1, _MIX_2 = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


class Topology(NamedTuple):
    """The keys that make any rule a network. `Filter` describes them."""

    cooperation: str = "ring"
    graph: tuple[tuple[int, ...], ...] | None = None
    link_noise: float = 0.0
    link_loss: float = 0.0
    seed: int = 0

    @classmethod
    def read(cls, given: Mapping[str, Any], nodes: int) -> Self:
        """The keys as plain values, or an `InputError`."""
        cooperation, graph, noise, loss, seed = cls(**given)
        noise, loss = _NUMBER.accept("link_noise", noise), _NUMBER.accept("link_loss", loss)
        if not (isinstance(cooperation, str) and cooperation in COOPERATIONS):
            kinds = ", ".join(COOPERATIONS)
            raise InputError(f"cooperation must be one of {kinds}, got {cooperation!r}")
        if noise < 0:
            raise InputError(f"link_noise must be a variance, and so not negative, got {noise!r}")
        if not 0 <= loss <= 1:
            raise InputError(f"link_loss must be a probability, from 0 to 1, got {loss!r}")
        if (seed := _INTEGER.accept("seed", seed)) < 0:
            raise InputError(f"seed must not be negative, got {seed!r}")
        if (noise or loss) and (cooperation == "none" or nodes == 1):
            raise InputError("link_noise and link_loss need two or more nodes that cooperate")
        if graph is not None and cooperation not in ("atc", "cta"):
            raise InputError(f'graph needs cooperation = "atc" or "cta", got {cooperation!r}')
        return cls(cooperation, None if graph is None else _graph(graph, nodes), noise, loss, seed)

    @property
    def is_linked(self) -> bool:
        """Whether each node has weights of its own, and takes in others' over links."""
        return self.cooperation in ("atc", "cta") or bool(self.link_noise or self.link_loss)

    @property
    def key(self) -> int:
        """Where the links' random numbers start. Seeds that are close give keys that are not."""
        return int(np.random.SeedSequence(self.seed).generate_state(2).view(np.int64)[0])

    def links(self, nodes: int) -> Floats:
        """The table of links. In a ring, row k is node k's."""
        rows = []
        for k, shares in enumerate(self._shares(nodes) if self.is_linked else ()):
            padded = [*shares.items(), *[(k, 0.0)] * (-len(shares) % 4)]
            for first in range(0, len(padded), 4):
                senders, weights = zip(*padded[first : first + 4], strict=True)
                rows.append((k, *senders, *weights))
        return np.array(rows, np.float64).reshape(-1, LINK_FLOATS)

    def _shares(self, nodes: int) -> list[dict[int, float]]:
        if self.cooperation == "ring":
            return [{(k - 1) % nodes: 1.0} for k in range(nodes)]
        if self.graph is None:
            near = [{(k - 1) % nodes, k, (k + 1) % nodes} for k in range(nodes)]
        else:
            near = [{k, *np.flatnonzero(row).tolist()} for k, row in enumerate(self.graph)]
        return [
            {other: 1 / max(len(own), len(near[other])) for other in sorted(own - {k})}
            for k, own in enumerate(near)
        ]


def _graph(given: Any, nodes: int) -> tuple[tuple[int, ...], ...]:
    wanted = f"graph must be an adjacency matrix of {nodes} by {nodes} zeros and ones"
    try:
        matrix = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{wanted}: {error}") from None
    if matrix.shape != (nodes, nodes):
        raise InputError(f"{wanted}, got the shape {matrix.shape}")
    if (others := matrix[(matrix != 0) & (matrix != 1)]).size:
        raise InputError(f"{wanted}, got {others[0]}")
    for k, other in np.argwhere(matrix > matrix.T):
        raise InputError(f"graph must be symmetric, but links {k} to {other} and not back")
    return tuple(map(tuple, matrix.astype(int).tolist()))


@compiled
def combine(w: Floats, sent: Floats, link: Floats, shares: Floats) -> None:
    """Add to a node's flat w what one row of links brings. `sent` has every node's."""
    restrict()
    own, a, b = sent[np.uint32(link[0])], sent[np.uint32(link[1])], sent[np.uint32(link[2])]
    c, d = sent[np.uint32(link[3])], sent[np.uint32(link[4])]
    p, q, r, s = shares[0], shares[1], shares[2], shares[3]
    for i in range(np.uint64(len(w))):
        w[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i] - (p + q + r + s) * own[i]


@compiled
def lose(shares: Floats, link: Floats, loss: float, key: int, draws: Floats) -> None:
    """Write the weights of a row of links, with 0 for each that is lost in this round."""
    for j in range(4):
        share = link[5 + j]
        shares[j] = 0.0 if share and _uniform(key, draws) < loss else share


@compiled
def disturb(w: Floats, used: int, shares: Floats, noise: float, key: int, draws: Floats) -> None:
    """Add the noise of a row of links. Their sum is Gaussian too, so it is drawn at once."""
    variance = noise * (shares[0] ** 2 + shares[1] ** 2 + shares[2] ** 2 + shares[3] ** 2)
    for row in range(len(w)):
        for i in range(used):  # Box–Muller.
            radius = math.sqrt(-2 * variance * math.log(1 - _uniform(key, draws)))
            w[row, i] += radius * math.cos(2 * math.pi * _uniform(key, draws))


@compiled
def _uniform(key: int, draws: Floats) -> float:
    """The next number in [0, 1), by SplitMix64, whose only state is the count of its draws."""
    draws[0] += 1
    z = np.uint64(key) + np.uint64(draws[0]) * _GAMMA
    z = (z ^ (z >> np.uint64(30))) * _MIX_1
    z = (z ^ (z >> np.uint64(27))) * _MIX_2
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
