"""What every task promises, through the pipeline, on its own simulator."""

import dataclasses
import functools
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from qstream import Frame
from qstream.cli import feeds
from qstream.config import parse
from qstream.core import named
from qstream.core.compiler import plain_python
from qstream.core.garbage import collect_rarely
from qstream.engine.router import Router
from qstream.formats import checkpoint
from qstream.tasks import TASKS
from qstream.toolkit.task import outputs_of
from tests.engine.echo import rows as frames_of

SAMPLES = 3000
STAGES = {
    "forecast": ("wind", {"task": "forecast", "horizon": 3}),
    "gust": ("wind", {"task": "forecast", "horizon": "5s", "target": "gust"}),
    "published": ("wind", {"task": "forecast", "horizon": 2, "filter": "qlms"}),
    "beamform": ("array", {"task": "beamform"}),
    "direction": ("array", {"task": "direction", "spacing": 0.5, "sources": 3}),
    "identify": ("network", {"task": "identify"}),
    "frequency": ("grid", {"task": "frequency"}),
}


@functools.cache
def record(simulator):
    feed = feeds.FEEDS[simulator](**({"points": 16} if simulator == "wind" else {}))
    (fields,) = feed.read(SAMPLES).values()
    # A power of two, so that the times of a cut frame are exact.
    return Frame("s", fields, 0, 1024.0, 2.0 ** round(np.log2(1 / feed.rate)))


@pytest.fixture(params=STAGES)
def case(request):
    simulator, table = STAGES[request.param]
    return parse({"stages": {"a": table}}).stages, record(simulator)


def run(pipeline, frames):
    results = frames_of(pipeline.process(frames, 0.0))
    columns = {name: [r.fields[name] for r in results] for name in results[0].fields}
    return {name: np.concatenate(blocks) for name, blocks in columns.items()}


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)


def replaced(frame, rows, value):
    fields = {name: values.copy() for name, values in frame.fields.items()}
    for values in fields.values():
        values[rows] = value
    return dataclasses.replace(frame, fields=fields)


def sizes(pipeline):
    (group,) = pipeline.groups.values()
    return {name: values.shape for name, values in named.arrays(group.stream().state)}


def test_every_task_is_in_the_suite():
    assert {table["task"] for _, table in STAGES.values()} == set(TASKS)


@pytest.mark.parametrize("seed", range(3))
def test_how_a_stream_is_cut_changes_no_bit(case, seed):
    stages, whole = case
    whole = replaced(whole, [700, 701, 1500], np.nan)
    lengths = np.random.default_rng(seed).choice([1, 1, 2, 7, 64, 300], 100).cumsum()
    edges = [0, *lengths[lengths < SAMPLES].tolist(), SAMPLES]
    pieces = [whole.cut(start, stop) for start, stop in itertools.pairwise(edges)]
    assert_same(run(Router(stages), pieces), run(Router(stages), [whole]))


def test_a_checkpoint_holds_all_that_a_stream_needs(case):
    stages, whole = case
    first = Router(stages)
    run(first, [whole.cut(0, 1234)])
    (group,) = first.groups.values()
    saved = checkpoint.encode(group.snapshot())
    second = Router(stages, load=lambda _: checkpoint.decode(saved))
    assert_same(run(second, [whole.cut(1234)]), run(first, [whole.cut(1234)]))
    assert list(second.reports()) == list(first.reports())


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_an_unusable_sample_is_counted_and_never_reaches_the_weights(case, bad):
    stages, whole = case
    rows = [0, 900, 901, 2000]
    pipeline = Router(stages)
    results = run(pipeline, [replaced(whole, rows, bad)])
    assert_same(results, run(Router(stages), [replaced(whole, rows, np.nan)]))
    assert np.isfinite(results[next(iter(outputs_of(stages["a"])))][-1]).all()
    for report in pipeline.reports():
        assert report.dropped["missing"] == len(rows)
        assert report.received == SAMPLES == report.used + sum(report.dropped.values())
        assert report.events["diverged"] == 0


def test_plain_python_gives_the_same_flags_and_hands_over_its_state(case):
    stages, whole = case
    for rows, value in [
        (0, np.nan),
        (slice(200, 230), 0.0),
        (300, 1e300),
        (350, 1e6),
        (400, np.inf),
    ]:
        whole = replaced(whole, rows, value)
    pieces = whole.cut(0, 600), whole.cut(600)
    switched, compiled = Router(stages), Router(stages)
    with plain_python():
        results = frames_of(switched.process(pieces[:1], 0.0))
    results += frames_of(switched.process(pieces[1:], 0.0))
    expected = [row for piece in pieces for row in frames_of(compiled.process([piece], 0.0))]
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_equal((ours.seq, ours.t), (theirs.seq, theirs.t))
        np.testing.assert_array_equal(ours.fields["flag"], theirs.fields["flag"])
        for name, values in theirs.fields.items():
            np.testing.assert_allclose(ours.fields[name], values, 1e-3, 1e-3, err_msg=name)
    assert [r.dropped for r in switched.reports()] == [r.dropped for r in compiled.reports()]


@pytest.mark.parametrize("seed", range(3))
def test_plain_python_flags_random_faults_as_compiled_code_does(case, seed):
    (stages, whole), random = case, np.random.default_rng(seed)
    frame = replaced(whole.cut(0, 3000 if "frequency" in stages["a"].task else 200), [], 0.0)
    for _ in range(4):
        start, length = random.integers(len(frame)), len(frame) // random.choice([200, 10, 2])
        factor = random.choice([np.nan, 0.0, -1.0, 1e-170, 1e6, 1e90])
        for values in frame.fields.values():
            values[start : start + length, 0 if random.random() < 0.3 else ...] *= factor
    with plain_python():
        plain = run(Router(stages), [frame])
    np.testing.assert_array_equal(plain["flag"], run(Router(stages), [frame])["flag"])


def test_it_works_after_silence_and_a_long_gap_in_the_same_memory(case):
    stages, whole = case
    pipeline = Router(stages)
    run(pipeline, [whole])
    before = sizes(pipeline)
    silence = replaced(whole, slice(None), 0.0)
    later = [(silence, n * SAMPLES) for n in range(1, 20)] + [(whole, 10**8)]
    frames = [dataclasses.replace(f, seq=seq, t=f.t + seq * f.dt) for f, seq in later]
    results = run(pipeline, frames)
    assert not np.any(results["flag"][-1])
    assert np.isfinite(results[next(iter(outputs_of(stages["a"])))][-1]).all()
    assert sizes(pipeline) == before


def run_troubled_streams():
    """Each task and its `measure`, on streams with gaps, restarts, faults and any framing."""
    collect_rarely()
    random = np.random.default_rng(0)
    for simulator, table in STAGES.values():
        task, whole = parse({"stages": {"a": table}}).stages["a"], record(simulator)
        router = Router({"a": task, "b": task.measure()})
        for stream in ("one", "two", "three"):
            edges = random.choice([1, 1, 2, 7, 64, 300], 100).cumsum()
            for start, stop in itertools.pairwise(edges[edges < SAMPLES].tolist()):
                piece, trouble = whole.cut(start, stop), random.integers(20)
                if trouble < 4:
                    piece = replaced(piece, slice(None), [np.nan, 0.0, 1e6, np.inf][trouble])
                if trouble != 4:
                    names = {"stream": stream, "run": str(start // 2000)}
                    router.process([dataclasses.replace(piece, **names)], 0.0)
        for group in router.groups.values():
            if cause := group.failure or group.refusal:
                raise cause
        assert sum(report.used > 1000 for report in router.reports()) >= 6


@pytest.mark.bounds
def test_no_task_reaches_outside_its_arrays():
    """It would corrupt a neighbour in silence. Numba reads its settings only once, and compiles
    sooner without optimising."""
    script = f"import {__name__} as tests; tests.run_troubled_streams()"
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=checked, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr[-3000:]
