"""No stream's results depend on another's, on the batching, or on evictions and restarts."""

from collections import defaultdict

import numpy as np
import pytest

from qstream import Frame
from qstream.config import parse
from qstream.engine.router import Router
from qstream.formats import checkpoint
from tests.engine.echo import POISON, Echo, balanced

WINDY = {"high": {"above": 4.0, "hold": 2}}
FORECAST = {"task": "forecast", "streams": "wind/*", "horizon": 3, "alarms": WINDY}
IDENTIFY = {"task": "identify", "streams": "wind/*", "input": "wind", "filter": "nlms"}


def troubled_stream(random, name):
    """Frames with gaps, repeats, late ones, restarts, odd shapes, NaN and a task that raises."""
    field, width = ("x", 1) if name.startswith("echo") else ("wind", int(random.integers(1, 4)))
    numbered, frames, seq, run = random.random() < 0.7, [], 0, None
    for _ in range(80):
        trouble, rows = random.integers(40), int(random.choice([1, 1, 1, 2, 70]))
        seq += 5 * (trouble == 0)
        run = str(seq) if trouble == 1 else run
        values = 3 + random.normal(size=(rows, width + (trouble == 2)))
        values[0, 0] = {3: np.nan, 4: POISON}.get(trouble, values[0, 0])
        fields = {field: values, "d": np.tanh(values)}
        new = Frame(name, fields, int(seq) if numbered else None, float(seq), 1.0, run)
        frames += [new] * (1 + (trouble == 5))
        if trouble == 6 and len(frames) > 1:
            frames[-2:] = frames[-1], frames[-2]
        seq += rows
    return frames


def collect(seen, results):
    for _, frame in results.by_origin():
        columns = (each.reshape(len(frame), -1) for each in frame.fields.values())
        table = np.column_stack([frame.seq + np.arange(len(frame)), frame.times(), *columns])
        seen[frame.stream] += [row.tobytes() for row in table]


def check(seed, stage):
    tasks = {"echo": Echo(streams="echo/*", alarms=WINDY)} | parse({"stages": {"s": stage}}).stages
    random = np.random.default_rng(seed)
    streams = {f"{kind}/{n}": None for kind in ("echo", "wind") for n in range(5)}
    streams = {name: troubled_stream(random, name) for name in streams}
    alone, counts = defaultdict(list), []
    for frames in streams.values():
        router = Router(tasks)
        for frame in frames:
            collect(alone, router.process([frame], 0.0))
        counts += balanced(router)

    turns = random.permutation([name for name, frames in streams.items() for _ in frames])
    mixed, together, store = [streams[name].pop(0) for name in turns], defaultdict(list), {}

    def start():
        return Router(tasks, load=lambda key: store.get(key) and checkpoint.decode(store[key]))

    router = start()
    while mixed:
        size = random.choice([1, 3, 20, 100])
        collect(together, router.process(mixed[:size], 0.0))
        mixed, restarting = mixed[size:], random.random() < 0.1
        for key, group in list(router.groups.items()):
            if restarting or not mixed or random.random() < 0.1:
                store[key] = checkpoint.encode(group.snapshot())
                router.evict(key)
        router = start() if restarting else router
    assert together == alone
    router = start()
    for saved in store.values():
        router.adopt(checkpoint.decode(saved))
    assert sorted(balanced(router)) == sorted(counts)
    assert any("error" in report.dropped for report in counts)


@pytest.mark.parametrize("seed", range(4))
def test_forecasts_are_independent(seed):
    check(seed, FORECAST)


def test_networks_are_independent():
    check(0, IDENTIFY)
