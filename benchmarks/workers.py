"""What a second worker gains on a heavy stage, and what a message costs a cluster.

python -m benchmarks.workers
"""

import asyncio
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qstream import Frame
from qstream.config import load
from testbed import fleet
from testbed.live import FORECAST, LiveDaemon, wait_until
from testbed.load import gusty_wind

PARTITIONS, ROUNDS = 16, 3
HEAVY = """
[stages.beam]
task = "beamform"
main = 0
taps = 32
"""
"""With four channels to cancel, this is complex RLS on 128 taps."""


class Cost(NamedTuple):
    seconds: float
    worker_cpu: float
    server_cpu: float
    stored_bytes: int


async def _feed(config: Path, frames: Sequence[Frame]) -> None:
    """Publish straight to NATS, and wait for every result."""
    async with fleet.outside(load(config)) as cluster:
        done = await cluster.count()
        for start in range(0, len(frames), 64):
            await asyncio.gather(*map(cluster.send, frames[start : start + 64]))
        await cluster.wait_for(done + len(frames))


def cost(stage: str, workers: int, frames: Sequence[Frame]) -> Cost:
    """Of frames that each give one result, once every stream has had its first."""
    streams = len({frame.stream for frame in frames})
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        server = stack.enter_context(fleet.Server(Path(scratch) / "nats"))
        toml = f'[cluster]\nservers = ["{server.url}"]\n{stage}'
        folders = (Path(scratch) / str(number) for number in range(workers))
        daemons = [stack.enter_context(LiveDaemon(folder, toml)) for folder in folders]
        wait_until(lambda: fleet.is_balanced(daemons, PARTITIONS))

        def totals() -> tuple[float, ...]:
            files = (server.folder / "store").glob("**/qstream-[fr]*/msgs/*.blk")
            cpu = sum(each.cpu_seconds for each in daemons), sum(server.process.cpu_times()[:2])
            return time.perf_counter(), *cpu, sum(file.stat().st_size for file in files)

        asyncio.run(_feed(daemons[0].path, frames[:streams]))
        before = totals()
        asyncio.run(_feed(daemons[0].path, frames[streams:]))
        return Cost(*np.subtract(totals(), before))


def scaling() -> None:
    x = np.random.default_rng(0).normal(size=(256 * 13, 5, 2)) @ [1, 1j]
    frames = [
        Frame(f"array/{number}", {"x": x[seq : seq + 256]}, seq)
        for seq in range(0, len(x), 256)
        for number in range(64)
    ]
    turns = [[cost(HEAVY, workers, frames) for workers in (1, 2)] for _ in range(ROUNDS)]
    one, two = map(min, zip(*turns, strict=True))
    print(f"Two workers reach {one.seconds / two.seconds:.2f} times one worker's rate")
    for name, spent in (("one", one), ("two", two)):
        print("  {}: {:.1f} s; CPU of the workers {:.1f} s, of NATS {:.1f} s".format(name, *spent))


def message_costs(streams: int = 1000, each: int = 30) -> None:
    for rows in (1, 20):
        wind = gusty_wind(rows * (each + 1))
        frames = [
            Frame(f"mast/{number}", {"wind": wind[seq : seq + rows]}, seq, 1e9 + seq / 20, 0.05)
            for seq in range(0, len(wind), rows)
            for number in range(streams)
        ]
        best = min(cost(FORECAST, 1, frames) for _ in range(ROUNDS))
        _, worker, server, size = np.divide(best, streams * each)
        spent = f"{1e6 * worker:.0f} µs of a worker, {1e6 * server:.0f} µs of NATS"
        print(f"A forecast of {rows} sample(s): {spent}, {size:.0f} bytes stored")


if __name__ == "__main__":
    scaling()
    message_costs()
