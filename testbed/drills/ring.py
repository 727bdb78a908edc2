"""A ring of node processes beside the same ring in one process; then one node dies and returns.

python -m testbed.drills.ring
"""

import math
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zmq

from qstream import Frame, IncAAPA
from qstream.core.arrays import Complexes
from qstream.core.settings import Limits
from qstream.net.zeromq import read_parts, write_parts
from sensors.network import Network
from testbed.fleet import Server
from testbed.live import PULL_AND_PUSH, LiveDaemon, wait_until
from testbed.load import connected

ROUNDS, BLOCK = 100, 10
STEP = 0.05
"""Of all nodes together: small enough that the ring is still converging at the end."""
NODE = """
[node]
servers = ["{url}"]
stream = "{stream}"

[stages.plant]
task = "identify"
ring = {ring}
wait = 2
weights = true
filter = {{ type = "incaapa", mu = {mu} }}
"""


class Outcome(NamedTuple):
    differing: int
    """Rounds whose weights are not those of the ring in one process, to the bit."""
    rounds_a_second: float
    msd_db: list[float]
    """With every node, then with one dead, then with it back."""
    out_of_turn: float


class Nodes:
    """Node processes, each with the sockets of its own sensor."""

    def __init__(self, stack: ExitStack, folder: Path, count: int) -> None:
        url = stack.enter_context(Server(folder / "nats")).url
        self.names = [f"site/{number}" for number in range(count)]
        self.daemons, self._sockets = [], []
        for name in self.names:
            toml = PULL_AND_PUSH + NODE.format(
                url=url, stream=name, ring=self.names, mu=STEP / count
            )
            daemon = stack.enter_context(LiveDaemon(folder / name, toml))
            ends = connected(zmq.PUSH, daemon.source), connected(zmq.PULL, daemon.sink)
            self.daemons.append(daemon)
            self._sockets.append(tuple(map(stack.enter_context, ends)))

    def wait_for_all(self) -> None:
        wait_until(lambda: not any(each.total("ring_silent_nodes") for each in self.daemons))

    def learn(self, x: Complexes, d: Complexes, first: int, dead: int | None = None) -> Complexes:
        """Feed `ROUNDS` from `first`, and give the weights (round, h or g, tap) after each."""
        alive, results = [k for k in range(len(self.names)) if k != dead], []
        for seq in range(first, first + ROUNDS, BLOCK):
            for k in alive:
                fields = {"x": x[seq : seq + BLOCK, k], "d": d[seq : seq + BLOCK, k]}
                self._sockets[k][0].send_multipart(write_parts(Frame(self.names[k], fields, seq)))
            results += [self._receive(k) for k in alive][-1]
        return np.concatenate([np.stack([r.fields["h"], r.fields["g"]], axis=1) for r in results])

    def _receive(self, node: int) -> list[Frame]:
        pull, frames = self._sockets[node][1], list[Frame]()
        while sum(map(len, frames)) < BLOCK:
            if not pull.poll(60_000):
                raise TimeoutError(f"node {node} gave no result:\n{self.daemons[node].log}")
            frames.append(read_parts(pull.recv_multipart(), Limits()))
        return frames


def run(folder: Path, count: int) -> Outcome:
    x, d = Network(nodes=count, h=1, g=1).read(3 * ROUNDS)
    whole, expected = IncAAPA(nodes=count, taps=4, mu=STEP / count), []
    for n in range(ROUNDS):
        whole.run(x[n : n + 1], d[n : n + 1])
        expected.append(whole.weights)
    with ExitStack() as stack:
        nodes = Nodes(stack, folder, count)
        nodes.wait_for_all()
        began = time.perf_counter()
        together = nodes.learn(x, d, 0)
        pace = ROUNDS / (time.perf_counter() - began)

        nodes.daemons[1].stop(signal.SIGKILL)
        without = nodes.learn(x, d, ROUNDS, dead=1)
        nodes.daemons[1].start()
        nodes.wait_for_all()
        again = nodes.learn(x, d, 2 * ROUNDS)
        alone = sum(each.total("ring_out_of_turn_samples_total") for each in nodes.daemons)
    msd = [10 * math.log10(np.sum(np.abs(w[-1] - 1) ** 2)) for w in (together, without, again)]
    return Outcome(int((together != expected).any(axis=(1, 2)).sum()), pace, msd, alone)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        outcome = run(Path(scratch), 10)
    print(
        f"{outcome.differing} of {ROUNDS} rounds differ, at {outcome.rounds_a_second:.0f} a second"
    )
    print("MSD with all nodes {:.1f} dB, one killed {:.1f}, back {:.1f}".format(*outcome.msd_db))
    print(f"{outcome.out_of_turn:.0f} samples were used out of turn")
    sys.exit(outcome.differing > 0 or outcome.msd_db[1] >= outcome.msd_db[0])
