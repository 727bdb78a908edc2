import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qstream.core.settings import Limits
from qstream.engine.router import Router
from tests.engine.echo import balanced, column, echo, frame

NODES = ("a", "b", "c")


def rows(results):
    return [[None if np.isnan(x) else x for x in row] for row in column(results, "x")]


def test_nodes_line_up_by_seq_however_they_are_cut():
    pipeline = echo(ring=NODES)
    frames = [frame([1, 2, 3], 0, "a"), frame([4], 0, "b"), frame([7, 8], 0, "c")]
    results = pipeline.process([*frames, frame([5, 6], 1, "b")], 0.0)
    assert rows(results) == [[1, 4, 7], [2, 5, 8]]
    assert {result.stream for result in results} == {"echo/ring"}
    assert [report.queued for report in balanced(pipeline)] == [1, 1, 0]


def test_nodes_line_up_by_time_whatever_their_seq_and_jitter():
    pipeline, results = echo(ring=NODES), []
    jitter = np.random.default_rng(1).uniform(-0.2, 0.2, (50, 3))
    for n in range(50):
        for k, node in enumerate(NODES):
            sample = frame([n], 1000 * k + n, node, t=1e9 + n + jitter[n, k], dt=1.0)
            results += pipeline.process([sample], float(n))
    assert rows(results) == [[n] * 3 for n in range(50)]


def rounds(pipeline, ticks, position=lambda node, n: n, **extra):
    results = []
    for n in ticks:
        for node in NODES:
            if (seq := position(node, n)) is not None:
                results += pipeline.process([frame([n], seq, node, **extra)], 0.1 * n)
        results += pipeline.tick(0.1 * n + 0.05)
    return results


def test_a_dead_node_is_passed_over_counted_and_rejoins():
    pipeline = echo(ring=NODES, wait=0.5)
    results = rounds(
        pipeline, range(60), lambda node, n: None if node == "b" and 10 <= n < 40 else n
    )
    assert rows(results) == [[n, None if 10 <= n < 40 else n, n] for n in range(60)]
    assert [report.passed_over for report in balanced(pipeline)] == [0, 30, 0]


def test_samples_that_come_after_the_wait_are_counted_as_late():
    pipeline = echo(ring=NODES, wait=0.5)
    pipeline.process([frame([1, 2], 0, "a"), frame([1, 2], 0, "b")], 0.0)
    assert not pipeline.tick(0.4)
    assert rows(pipeline.tick(0.6)) == [[1, 1, None], [2, 2, None]]
    pipeline.process([frame([1, 2], 0, "c")], 5.0)
    assert balanced(pipeline)[2].dropped == {"late": 2}


def test_one_late_frame_costs_one_sample_and_no_alignment():
    pipeline, order = echo(ring=NODES), [0, 2, 3, 1, *range(4, 30)]
    results = []
    for n in range(30):
        sent = [frame([order[n]], order[n], "a"), frame([n], n, "b"), frame([n], n, "c")]
        results += pipeline.process(sent, 0.01 * n)
    assert rows(results) == [[None if n == 1 else n, n, n] for n in range(30)]
    assert balanced(pipeline)[0].dropped == {"late": 1}


@pytest.mark.parametrize("wild", [0, 500, 10**15])
@pytest.mark.parametrize("wait", [0.01, 0.5])
def test_one_wild_position_locks_no_node_out(wild, wait):
    pipeline = echo(ring=NODES, wait=wait)
    results = rounds(pipeline, range(60), lambda node, n: wild if (node, n) == ("a", 9) else n)
    assert rows(results)[-40:] == [[n] * 3 for n in range(20, 60)]
    balanced(pipeline)


def test_a_node_whose_clock_runs_far_ahead_does_not_lead_the_ring_away():
    pipeline = echo(ring=NODES, wait=0.5)
    results = rounds(pipeline, range(60), lambda node, n: n + 1000 * (node == "a"))
    assert rows(results) == [[None, n, n] for n in range(60)]
    assert balanced(pipeline)[0].dropped["misaligned"] > 40


def test_a_node_that_restarts_its_count_rejoins():
    pipeline = echo(ring=NODES)
    results = rounds(pipeline, range(30), lambda node, n: n - 10 * (node == "c" and n >= 10))
    assert rows(results) == [[n] * 3 for n in range(30)]


def test_a_node_with_the_wrong_shape_costs_only_its_own_samples():
    pipeline = echo(ring=NODES)
    frames = [frame([[1, 1]], 0, "a"), frame([2], 0, "b"), frame([3], 0, "c")]
    assert rows(pipeline.process(frames, 0.0)) == [[None, 2, 3]]
    assert balanced(pipeline)[0].dropped == {"shape": 1}


def test_the_wait_is_bounded_in_bytes_too():
    pipeline = echo(Limits(queue_bytes=10_000), ring=NODES)
    pipeline.process([frame([n] * 100, 100 * n, "a") for n in range(100)], 0.0)
    assert balanced(pipeline)[0].queued < 1000


def test_waiting_samples_survive_a_checkpoint():
    first = echo(ring=NODES)
    first.process([frame([1, 2], 0, "a"), frame([3, 4], 0, "b"), frame([5], 0, "c")], 0.0)
    saved = copy.deepcopy(first.groups["echo", "ring"].snapshot())
    second = Router(first.tasks, load=lambda key: saved)
    (result,) = second.process([frame([6], 1, "c")], 99.0)
    assert (rows([result]), column([result], "sum")) == ([[2, 4, 6]], [21])
    balanced(second)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(NODES),
            st.lists(st.sampled_from([1.0, 2.0, np.nan, 666.0]), min_size=1, max_size=4),
            st.integers(0, 12) | st.just(2**61),
            st.sampled_from([0.0, 0.3, 2.0]),
        ),
        min_size=1,
    ),
    st.booleans(),
)
def test_any_arrivals_balance_and_a_flush_empties_the_ring(messages, timed):
    pipeline, now = echo(ring=NODES), 0.0
    for node, values, seq, pause in messages:
        now += pause
        clock = {"t": float(seq), "dt": 1.0} if timed else {}
        pipeline.process([frame(values, seq, node, **clock)], now)
        balanced(pipeline)
    pipeline.tick(now, flush=True)
    assert [report.queued for report in balanced(pipeline)] == [0, 0, 0]
