"""Checkpoints of the first release go on as that release would have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from qstream import Frame
from qstream.engine.router import Router
from qstream.migration import forecast, forecast_2
from qstream.tasks import read_task
from tests.released import archive, cases

NAMES = [
    name
    for name, case in cases.CASES.items()
    if case.stage["task"] == "forecast" and not case.short and name != "forecast-refused"
]
# Each rule costs a compilation, so the next results are compared for a few.
RESUMED = [
    name
    for name in NAMES
    if cases.CASES[name].following > 8 or name.endswith(("-qlms", "-rls", "-incaapa", "aapa"))
]


def migrate(*state):
    meaning, saved = forecast.migrate(*state)
    return meaning, forecast_2.migrate(meaning, saved)


def resumed(name):
    """The stage's results on the frames after its checkpoint."""
    case, (meaning, saved) = cases.CASES[name], migrate(*archive.task_state(name))
    tasks = {name: read_task(case.stage)}
    # A stage that has had the same frames knows its place in the stream.
    before = Router(tasks)
    for frame, now in case.frames_before():
        before.process([Frame(**frame)], now)
    (group,) = before.groups.values()
    learned = {"task": "forecast", "meaning": meaning, "state": saved}
    router = Router(tasks, load=lambda _: group.snapshot() | {"learned": learned})
    frames = [Frame(**frame) for frame in case.frames_after()]
    (results,) = [frame for frame in router.process(frames, case.saved_at) if not frame.is_event]
    return results.fields


@pytest.mark.parametrize("name", NAMES)
def test_the_weights_carry_over(name):
    meaning, saved = migrate(*archive.task_state(name))
    task, (frame, *_) = read_task(cases.CASES[name].stage), cases.CASES[name].frames_after()
    ring = {"wind": np.stack([frame["fields"]["wind"]] * 3, 1)} if task.ring else frame["fields"]
    now = task.meaning(task.layout(Frame("", ring, dt=cases.CASES[name].dt)))
    ((track, model),) = meaning["tracks"].items()
    assert now["tracks"][track] == model
    assert meaning | {"tracks": {}, "axes": now["axes"]} == now | {"tracks": {}}
    if archive.weights(name) is not None:
        assert_allclose(saved[f"{track}.filter.weights"], archive.weights(name), atol=1e-14)


@pytest.mark.parametrize("name", RESUMED)
def test_the_next_results_are_the_released_ones(name):
    results, expected = resumed(name), archive.results(name)[f"{name}/{cases.CASES[name].group}"]
    # `speed` was the forecast vector's length, and an unknown measurement was repeated.
    changed = {"seq", "t", *(() if "gust" in expected else ["speed"])}
    changed |= {"gust", "peak", "speed", "direction"} if name == "alarm-unknown" else set()
    for field in expected.keys() - changed:
        assert_allclose(results[field], expected[field], rtol=1e-9, atol=1e-9, err_msg=field)
