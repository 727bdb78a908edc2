"""Stages that take each other's results, and side streams."""

import copy

import numpy as np
import pytest

from qstream import InputError
from qstream.engine.router import Router
from tests.engine.echo import Echo, balanced, column, echo, frame, rows


def names(results):
    return [each.stream for each in rows(results)]


def test_a_stage_that_names_another_gets_its_results_in_the_same_call():
    tasks = {"third": Echo(streams="second/*", gain=10), "second": Echo(streams="first/s")}
    router = Router(tasks | {"first": Echo()})
    results = router.process([frame([1, 2], 0), frame([3], 2), frame([4], 0, "other")], 0.0)
    assert set(names(results)) == {
        "first/s",
        "first/other",
        "second/first/s",
        "third/second/first/s",
    }
    assert column([r for r in rows(results) if r.stream.startswith("third")], "sum") == [10, 30, 60]


def test_a_star_takes_no_results_and_nor_does_a_stage_named_after_its_sensors():
    tasks = {"mast": Echo(streams="mast/*"), "gusts": Echo(streams="mast/*"), "all": Echo()}
    results = Router(tasks | {"next": Echo(streams="mast/mast/*")}).process(
        [frame([1], 0, "mast/1")], 0
    )
    assert names(results) == ["all/mast/1", "gusts/mast/1", "mast/mast/1", "next/mast/mast/1"]


def test_a_loop_is_refused():
    with pytest.raises(InputError, match=r"in a loop: . -> . -> . -> ."):
        Router(
            {"a": Echo(streams="c/*"), "b": Echo(streams=["a/x", "y"]), "c": Echo(streams="b/*")}
        )


def sent(stream, times):
    return [frame([t], round(t // 10), stream, t=float(t), dt=10.0) for t in times]


def side(results):
    """The age and value that each row got."""
    return [None if np.isnan(age) else (age, value) for ((age, value),) in column(results, "side")]


@pytest.mark.parametrize("seed", range(4))
def test_a_row_gets_the_newest_sample_at_or_before_it_in_any_order_of_arrival(seed):
    random, router = np.random.default_rng(seed), echo(streams="own", inputs=("west",))
    queues = [sent("own", range(20, 400, 10)), sent("west", range(3 * (seed % 2), 410, 10))]
    turns = random.permutation([0] * len(queues[0]) + [1] * len(queues[1]))
    results = [r for turn in turns for r in router.process([queues[turn].pop(0)], 0.0)]
    age = 7 * (seed % 2)
    assert side(results) == [(age, t - age) for t in range(20, 400, 10)]
    assert balanced(router)[0].events["missing_input"] == 0


def test_a_dead_neighbour_is_waited_for_once_and_counted_until_it_returns():
    router = echo(streams="own", inputs=("west",), wait=2)
    assert side(router.process(sent("west", [0]) + sent("own", [0, 10]), 0.0)) == [(0, 0)]
    assert not router.tick(1.9)
    assert side(router.tick(2.0)) == [None]
    assert side(router.process(sent("own", [20]), 3.0)) == [None]
    assert not router.process(sent("west", [20]) + sent("own", [30]), 4.0)
    assert side(router.process(sent("west", [30]), 4.5)) == [(0, 30)]
    assert balanced(router)[0].events["missing_input"] == 2


def test_rows_that_wait_for_a_neighbour_survive_a_restart():
    first = echo(streams="own", inputs=("west", "east"))
    first.process(sent("west", [0, 10]) + sent("own", [10]), 0.0)
    saved = copy.deepcopy(first.groups["echo", "own"].snapshot())
    second = Router(first.tasks)
    second.resume(saved, 1.0)
    assert column(second.process(sent("east", [10]), 1.0), "side") == [[[0, 10], [0, 10]]]
    balanced(second)


def test_a_stage_can_follow_another_ones_results_on_the_same_stream():
    router = Router({"beam": Echo(inputs=("finder/{}",)), "finder": Echo()})
    results = router.process(sent("a", [10, 20]) + sent("b", [30]), 0.0)
    assert side([r for r in rows(results) if r.stream[:4] == "beam"]) == [(0, 10), (0, 30), (0, 30)]
