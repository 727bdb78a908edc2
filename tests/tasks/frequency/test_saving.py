import copy
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qstream.core import named
from qstream.core.frame import Frame
from qstream.migration.frequency import migrate
from sensors.grid import Grid, Jump, Sag
from tests.released import archive, cases
from tests.tasks.frequency.stage import RATE, Run, record


def resumed(run, rate=RATE, **edits):
    after = Run(rate=rate, saved=copy.deepcopy(run.group.snapshot()), **edits)
    after.next = run.next
    return after


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    cuts=st.lists(st.integers(1, 3199), unique=True, min_size=1, max_size=30),
    reports=st.sampled_from([None, 10, 200]),
)
def test_neither_cuts_nor_checkpoints_change_a_result(cuts, reports):
    voltage = record(unbalance=[0, 0.1], events=[Jump(0.2, 10), Sag(0.6, 0.1, 0.05)])
    voltage[1200:1500, 1] = voltage[1900:1912] = voltage[::37, 0, 2] = np.nan
    whole, runs = Run(voltage, reports=reports), []
    for start, stop in pairwise([0, *sorted(cuts), len(voltage)]):
        run = resumed(runs[-1], reports=reports) if runs else Run(reports=reports)
        runs.append(run.feed(voltage[start:stop]))
    rows = [frame for run in runs for frame in run.rows]
    for name, values in whole.rows[0].fields.items():
        np.testing.assert_allclose(np.concatenate([r.fields[name] for r in rows]), values, 0, 1e-8)
    assert np.concatenate([r.t for r in rows]) == pytest.approx(whole.t, abs=1e-12)
    assert runs[-1].group.nodes.tobytes() == whole.group.nodes.tobytes()


@pytest.mark.parametrize(
    "edit",
    [
        {"window": 1},
        {"window": 0.05},
        {"reports": 25},
        {"nominal": 230},
        {"nominal_hz": 50},
        {"invert": "b"},
        {"bandpass": "narrow"},
    ],
)
def test_an_edit_keeps_the_level_and_the_open_event(edit):
    voltage = record(3, unbalance=0, events=[Sag(0.5, 1.5, 0.8)])
    run = resumed(Run(voltage[:RATE]), **edit).feed(voltage[RATE:])
    (event,) = run.summary()["events"]
    found = event["start"], event["duration"], event["residual"]
    assert found == pytest.approx((0.51, 1.5, 0.8), abs=0.015)
    assert run.worst(Grid()) < 0.005
    assert not run.report.events.get("reset")
    assert np.isfinite(run.frequency_hz[run.t < 1.3]).all() or {"invert", "bandpass"} & set(edit)


def test_events_that_were_saved_without_their_first_phase_are_kept():
    voltage = record(3, events=[Sag(1.1, 0.1, 0.5), Sag(1.3, 1, 0.5)])
    run = Run(voltage[: 3 * RATE // 2], reports=1)
    saved = copy.deepcopy(run.group.snapshot())
    state = saved["learned"]["state"]
    for name in ("levels.first", "levels.last_seen", "clock.pending"):
        del state[name]
    state["ended"] = state["ended"][:, :7]
    after = Run(saved=saved, reports=1).feed(voltage[run.next :], seq=run.next)
    found = [(e["phases"], e["first"], round(e["duration"], 1)) for e in after.summary()["events"]]
    assert found == [("abc", "", 0.1), ("abc", "", 1.0)]


def test_another_grid_starts_afresh():
    run = resumed(Run(record()), nominal_hz=16.7).feed(record(frequency=16.7))
    assert run.report.events["reset"] == 1
    assert run.summary()["frequency_hz"] == pytest.approx(16.7, abs=0.01)


def test_a_checkpoint_holds_little_more_than_the_filter_and_the_window():
    saved = Run(record()).group.snapshot()["learned"]["state"]
    assert sum(values.nbytes for values in saved.values()) < 8 * 3 * (153 + 45) + 2500


@pytest.mark.parametrize("name", [name for name in cases.CASES if name.startswith("frequency")])
def test_a_released_checkpoint_gives_the_same_next_results(name):
    case = cases.CASES[name]
    frames = [Frame(**frame) for frame in case.frames_after()]
    meters = [
        [f.fields["voltage"] for f in frames if f.stream == s] for s in case.stage.get("ring", "a")
    ]
    voltage = np.stack([np.concatenate(pieces) for pieces in meters], axis=1)
    voltage = voltage.reshape(len(voltage), len(meters), -1)
    stage = {key: value for key, value in case.stage.items() if key != "ring"}
    # One sample makes the stream, whose state is then put back to the start.
    run = Run(voltage[:1], 1000, start=frames[0].t - 0.001, **stage)
    stream, (meaning, saved) = run.group.stream(), migrate(*archive.task_state(name))
    named.fill(stream.state, dict(named.arrays(run.task.start(stream.layout))))
    run.task.load(stream, saved, meaning)
    run.feed(voltage)

    released = archive.results(name)[f"{name}/{case.group}"]
    assert run.rows[0].seq == released["seq"][0]
    assert run.t == pytest.approx(released["t"], abs=1e-6, rel=0)
    for field in set(released) - {"seq", "t"}:
        np.testing.assert_allclose(getattr(run, field), released[field], 0, 1e-9)
    assert run.rms[-1] == pytest.approx(230, rel=0.05)
    assert run.summary()["events"] == []
