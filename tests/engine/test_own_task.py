"""A user's task, through the library."""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import qstream
from qstream import InputError, Pipeline
from qstream.engine.router import Router
from tests.engine.echo import Echo, balanced, frame


class State(NamedTuple):
    total: np.ndarray


class Total(qstream.Task):
    """In plain Python."""

    input_fields = ("x",)
    output_fields = ("total",)

    def start(self, layout):
        return State(np.zeros(1))

    @staticmethod
    def run(constants, state, segment):
        if (segment.inputs[0] < 0).any():
            raise ArithmeticError("negative")
        segment.outputs[0][:] = state.total + segment.inputs[0].cumsum(axis=0)
        state.total[:] = segment.outputs[0][-1]


def test_each_stream_goes_on_from_its_own_state():
    pipeline = Pipeline({"sum": {"task": f"{__name__}:Total", "alarms": {"full": {"above": 5}}}})
    pipeline.run({"x": [1, 2]}, stream="a")
    pipeline.run({"x": [10]}, stream="b")
    results = pipeline.run({"x": [3]}, stream="a")
    assert (results["sum/a"].seq, results["sum/a"].fields["total"].tolist()) == (2, [6])
    assert results["sum/a/alarms/full"].fields["state"].tolist() == [1]
    assert pipeline.stream("sum", "b").state.total == [10]


def test_the_library_raises_what_the_daemon_would_log():
    pipeline = Pipeline({"sum": Total()})
    with pytest.raises(ArithmeticError, match="negative"):
        pipeline.run({"x": [-1]})
    with pytest.raises(InputError, match="expected the field 'x', got 'y'"):
        pipeline.run({"y": [1]})
    with pytest.raises(InputError, match="equally long"):
        pipeline.run({"x": [1, 2]}, t=[0.0])
    assert pipeline.run({"x": [4]})["sum/stream"].fields["total"].tolist() == [4]


class Mistyped(Total):
    @staticmethod
    @qstream.compiled
    def run(constants, state, segment):
        state.totals[0] += 1


def test_a_task_that_numba_cannot_compile_gives_numbas_reason():
    with pytest.raises(Exception, match="Unknown attribute 'totals'"):
        Pipeline({"sum": Mistyped()}).run({"x": [1]})


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("forcast", "did you mean 'forecast'"),
        ("no_such_module:Task", "No module named"),
        ("numpy:ndarray", "not a subclass"),
        ("qstream:Task", "lacks input_fields, output_fields, run, start"),
    ],
)
def test_a_task_that_cannot_be_loaded_is_refused_by_name(task, cause):
    with pytest.raises(InputError, match=cause):
        Pipeline({"stage": {"task": task}})


def test_times_may_be_dates_and_an_interval_a_duration():
    dates = pd.date_range("2024-05-14 02:00", periods=2, freq="10min", tz="Europe/Berlin")
    results = Pipeline({"sum": Total()}).run({"x": [1, 2]}, t=dates, dt="10min")["sum/stream"]
    assert (results.times().tolist(), results.dt) == ([1715644800, 1715645400], 600)


class Quitter(Echo):
    @staticmethod
    def run(gain, state, segment):
        if segment.inputs[0][0, 0] < 0:
            sys.exit(0)


def test_a_task_that_exits_costs_only_its_own_stream():
    router = Router({"own": Quitter()})
    results = router.process([frame([-1], stream="a"), frame([1], stream="b")], 0.0)
    assert [each.stream for each in results] == ["own/b"]
    assert [report.dropped for report in balanced(router)] == [{"error": 1}, {}]
