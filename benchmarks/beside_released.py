"""Speed beside the released commit: `python -m benchmarks.beside_released`.

Each side is a process of its own, and they take turns.
"""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator

from benchmarks import released
from benchmarks.measure import Row, at_most, show

FILTERS = [
    "LMS(16)",
    "NLMS(16)",
    "NLMS(48, delta=0, outputs=3)",
    "NLMS(480)",
    "CNLMS(10)",
    "WLCNLMS(4)",
    "QLMS(4)",
    "QNLMS(6)",
    "QLMS(16)",
    "QLMS(64)",
    "AQLMS(16)",
    "WLQLMS(16)",
    "APA(16, order=4)",
    "QAPA(6)",
    "IncAAPA(10, 4, order=4, delta=1e-3)",
    "RLS(18, delta=10, outputs=3)",
    "RLS(48, delta=10, outputs=3)",
    "CRLS(10)",
    "QRLS(6)",
]

# For each line that names a filter, this prints its nanoseconds a sample.
_TIMER = """
import functools, sys, time
import numpy as np, qstream

@functools.cache
def job(line):
    learner, random = eval(line, vars(qstream.filters)), np.random.default_rng(0)
    parts, nodes = learner.model.parts, (learner.nodes,) if learner.networked else ()
    x, d = random.normal(size=(2, 2000, *nodes, parts)) / 2
    if parts < 4:
        x, d = (each.view(complex if parts == 2 else float)[..., 0] for each in (x, d))
    d = random.normal(size=(2000, 3)) if "outputs" in line else d
    return functools.partial(learner.run, x, d)

for line in sys.stdin:
    times = []
    for _ in range(4):
        start = time.process_time()
        job(line)()
        times.append(time.process_time() - start)
    print(min(times) / 2000 * 1e9, flush=True)
"""

# This prints the CPU seconds that the demo's stages take to get ready.
_COMPILER = """
import asyncio, time
from qstream.cli.live.showcase import STAGES
from qstream.config import parse
from qstream.daemon import warmup

config = parse({"stages": STAGES})
start = time.process_time()
if hasattr(warmup, "warm_up"):
    asyncio.run(warmup.warm_up(config.stages.values()))
else:
    warmup.collect_garbage_rarely()
    for name, task in config.stages.items():
        warmup.rehearse(name, task, config.limits)
print(time.process_time() - start)
"""


def kernels() -> Iterator[Row]:
    """A row for each filter."""
    with contextlib.ExitStack() as stack:
        roots = released.CHECKOUT, released.folder()
        sides = [stack.enter_context(released.python(_TIMER, root)) for root in roots]
        times = {name: _best_of_each(sides, name) for name in FILTERS}
    target = "at most 1.1 × the released commit's time"
    for name, (now, then) in times.items():
        measured = f"{now / then:.2f} × ({now:,.0f} ns against {then:,.0f})"
        yield at_most(f"`{name}`", target, measured, now / then, 1.1)


def first_compile() -> Iterator[Row]:
    """The demo's stages, one after the other, from an empty cache."""
    seconds = []
    for root in (released.CHECKOUT, released.folder()):
        with (
            tempfile.TemporaryDirectory() as cache,
            released.python(_COMPILER, root, NUMBA_CACHE_DIR=cache) as side,
        ):
            seconds.append(float(side.communicate()[0]))
    now, then = seconds
    measured = f"{now / then:.2f} × ({now:.0f} s of CPU against {then:.0f})"
    target = "at most half the released commit's time"
    yield at_most("First compile, all of the demo", target, measured, now / then, 0.5)


def _best_of_each(sides: list[subprocess.Popen[bytes]], name: str) -> list[float]:
    def ask(side: subprocess.Popen[bytes]) -> float:
        assert side.stdin and side.stdout
        side.stdin.write(f"{name}\n".encode())
        side.stdin.flush()
        return float(side.stdout.readline())

    rounds = [[ask(side) for side in sides] for _ in range(20)]
    return [min(each) for each in zip(*rounds, strict=True)]


if __name__ == "__main__":
    show([*kernels(), *first_compile()])
