import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qstream.toolkit.task import RESTART
from tests.engine.echo import balanced, column, echo, frame, rows


def run(*frames, **stage):
    pipeline = echo(**stage)
    results = rows(pipeline.process(frames, now=1000.0))
    (report,) = balanced(pipeline)
    events = {name: count for name, count in report.events.items() if count}
    return results, report, events


def test_a_gap_is_counted_and_passed_to_the_task():
    results, report, events = run(frame([1, 2], 10), frame([3], 17))
    assert column(results, "skipped") == [0, 0, 5]
    assert (report.lost, events) == (5, {"gap": 1})


def test_a_resend_cut_another_way_loses_only_what_was_seen():
    results, report, _ = run(frame([1, 2], 0), frame([3], 2), frame([2, 3, 4, 5], 1))
    assert column(results, "sum") == [1, 3, 6, 10, 15]
    assert (results[-1].seq, report.dropped) == (3, {"repeat": 2})


def test_a_long_frame_sent_again_is_a_repeat():
    values = 1000 + np.arange(20_000)
    _, report, _ = run(frame(values, 0), frame(values + 1, 20_000), frame(values, 0))
    assert report.dropped == {"repeat": 20_000}


@pytest.mark.parametrize("again", [frame([7, 8], 0), frame([1, 8], 0), frame([1, 2], 0, run="b")])
def test_a_restart_loses_nothing_and_keeps_the_state(again):
    results, report, events = run(frame([1, 2], 0), again)
    assert (report.used, events) == (4, {"restart": 1})
    assert column(results, "skipped")[2] == RESTART
    assert column(results, "sum")[-1] == 3 + again.fields["x"].sum()


@pytest.mark.parametrize("clock", ["seq", "time", "both"])
@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("delay", [1, 7, 40])
def test_a_late_frame_gives_the_same_results_as_a_lost_one(clock, size, delay):
    def sent(n):
        seq, t = None if clock == "time" else size * n, None if clock == "seq" else 0.1 * size * n
        return frame(n + np.arange(size), seq, t=t, dt=0.1)

    late = {100, 130, 131, 170}
    order = sorted(range(300), key=lambda n: n + (delay + 1.5) * (n in late))
    results, report, events = run(*map(sent, order))
    without, *_ = run(*(sent(n) for n in range(300) if n not in late))
    for name in ("sum", "skipped"):
        assert column(results, name) == column(without, name)
    assert (report.dropped, events) == ({"late": 4 * size}, {"gap": 3, "late": 4})


def test_a_late_frame_sent_twice_is_a_repeat():
    _, report, _ = run(*(frame([seq], seq) for seq in (0, 2, 1, 1, 3)))
    assert report.dropped == {"late": 1, "repeat": 1}


def test_a_resend_that_fills_a_gap_and_goes_on_loses_only_what_is_past():
    results, report, _ = run(frame([0], 0), frame([2], 2), frame([0, 1, 2, 3], 0))
    assert (column(results, "x"), report.dropped) == ([[0], [2], [3]], {"late": 1, "repeat": 2})


@pytest.mark.parametrize(("wrong", "cost"), [(50, 8), (5000, 0), (10**15, 0)])
def test_a_wrong_seq_costs_a_few_frames_at_most(wrong, cost):
    _, report, _ = run(*(frame([n], wrong if n == 3 else n) for n in range(30)))
    assert report.used == 30 - cost


def test_times_show_at_once_that_a_seq_was_wrong():
    _, report, _ = run(*(frame([n], 50 if n == 3 else n, t=float(n)) for n in range(30)))
    assert report.used == 30


def test_times_that_overflow_cost_no_other_stream():
    frames = [frame([1], t=-1e308), frame([2], t=1e308, dt=1e300), frame([3], stream="other")]
    router = echo()
    assert column(router.process(frames, 5.0), "sum") == [1, 3, 3]
    assert balanced(router)[0].events["clock_jump"] == 2


@pytest.mark.parametrize(
    ("times", "dt"),
    [
        (600.0 * np.arange(20), 600.0),
        (np.delete(600.0 * np.arange(21), 1), 600.0),
        (np.floor(np.arange(60) / 10 + 0.35), 0.1),
        (np.arange(20) + np.random.default_rng(0).uniform(-0.005, 0.005, 20), 1.0),
    ],
)
def test_a_task_that_needs_the_rate_gets_it_from_the_times(times, dt):
    frames = (frame([n], t=1.7e9 + t) for n, t in enumerate(times.tolist()))
    results, report, _ = run(*frames, needs_rate=True)
    assert report.used == len(times)
    assert column(results, "dt") == pytest.approx([dt] * len(times))


def test_with_no_times_either_such_a_task_refuses():
    assert run(frame([1], 0), needs_rate=True)[1].dropped == {"rate": 1}


@pytest.mark.parametrize("wild", [-1e18, 0.0, 1e12, 1e300])
@pytest.mark.parametrize("dt", [None, 1.0])
def test_a_wild_time_locks_nothing_out(wild, dt):
    frames = [frame([n], t=wild if n == 12 else 1e9 + n, dt=dt) for n in range(20)]
    results, report, events = run(*frames)
    assert (report.used, report.lost) == (20, 0)
    assert events["clock_jump"] >= 1
    assert [result.seq for result in results] == list(range(20))


def test_a_clock_jump_changes_nothing_where_there_is_a_seq():
    results, _, events = run(frame([1], 0, t=100.0, dt=1.0), frame([2], 1, t=4000.0, dt=1.0))
    assert (column(results, "skipped"), events) == ([0, 0], {"clock_jump": 1})


def test_without_seq_a_repeat_has_the_same_time_and_content():
    readings = [(1, 5.0), (1, 5.0), (2, 5.0), (2, 6.0), (1, 5.0)]
    results, report, _ = run(*(frame([x], t=t) for x, t in readings))
    assert (column(results, "x"), report.dropped) == ([[1], [2], [2]], {"repeat": 2})


def test_with_no_position_at_all_equal_samples_are_new_and_take_the_time_of_arrival():
    results, report, _ = run(frame([1]), frame([1]))
    assert (report.used, [(r.seq, r.t) for r in results]) == (2, [(0, 1000.0), (1, 1000.0)])


@pytest.mark.parametrize("dt", [None, 3.0])
def test_without_seq_a_hole_in_the_times_is_a_gap(dt):
    results, report, _ = run(*(frame([n], t=3.0 * n, dt=dt) for n in range(40) if n != 30))
    assert (report.lost, results[-1].seq) == (1, 39)


@pytest.mark.parametrize("dt", [None, 0.1])
@pytest.mark.parametrize("clock", ["jittery", "whole seconds"])
def test_a_poor_clock_makes_no_gap(clock, dt):
    times = 0.1 * np.arange(500)
    jitter = np.random.default_rng(0).uniform(-0.04, 0.04, 500)
    times = times + jitter if clock == "jittery" else np.floor(times + 1e-9)
    _, report, events = run(*(frame([n], t=float(t), dt=dt) for n, t in enumerate(times)))
    assert (report.used, events) == (500, {})


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from([0.0, 1.0, np.nan, 666.0]), min_size=1, max_size=4),
            st.none() | st.integers(0, 8) | st.just(2**61),
            st.none() | st.sampled_from([0.0, 1.0, 2.0, 1e30]),
            st.sampled_from([None, 1.0, 1e-300]),
            st.sampled_from([None, "b"]),
        ),
        min_size=1,
    )
)
def test_any_disorder_balances(messages):
    _, report, _ = run(*(frame(x, seq, t=t, dt=dt, run=r) for x, seq, t, dt, r in messages))
    assert report.received == sum(len(message[0]) for message in messages)


def test_what_a_stream_remembers_does_not_grow_with_the_others_in_its_batch():
    alone, together = echo(), echo()
    frames = [frame(np.ones(1000), 0, f"s{n}") for n in range(50)]
    alone.process(frames[:1], 0.0)
    together.process(frames, 0.0)
    saved = (router.groups["echo", "s0"].snapshot() for router in (alone, together))
    np.testing.assert_array_equal(*(each["members"]["s0"]["hashes"] for each in saved))
