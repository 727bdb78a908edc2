"""What follows from a task's declaration of its outputs."""

from typing import ClassVar, NamedTuple

import numpy as np
import pytest

import qstream
from qstream import Axis, Output
from qstream.alarms import text
from qstream.engine.router import Router
from qstream.tasks.forecast import Forecast
from qstream.tasks.frequency import Frequency
from qstream.toolkit.settings import read_level
from qstream.toolkit.task import alarms_of


@pytest.mark.parametrize(
    ("level", "unit", "size"),
    [
        *[(f"72 {unit}", "m/s", 20) for unit in ("kmh", "km/hr", "km/h", "kph", "KM/H")],
        *[(f"3600 {unit}", "m/s", 1852) for unit in ("knots", "knot", "kn", "kt", "kts")],
        ("20mps", "m/s", 20),
        ("100 mph", "m/s", 44.704),
        ("100 ft/s", "m/s", 30.48),
        ("11 kV", "V", 11e3),
        ("90 deg", "°", 90),
        ("3 bar", "bar", 3),
    ],
)
def test_a_level_takes_the_units_that_a_file_may_have(level, unit, size):
    assert read_level(level, unit) == pytest.approx(size)


@pytest.mark.parametrize(("level", "unit"), [("0.4 MV", "V"), ("5 V", "m/s"), ("5%", "Hz")])
def test_a_unit_of_something_else_is_refused(level, unit):
    with pytest.raises(ValueError, match="no unit of this field"):
        read_level(level, unit)


class Nothing(NamedTuple):
    unused: np.ndarray


_PIPES = (Axis("pipe", ("in", "out")),)


class Pressure(qstream.Task):
    """Halves each reading, so that the two can be told apart."""

    input_fields = ("p",)
    output_fields = (
        Output(
            "half", "half pressure", "bar", _PIPES, (0, 50), gauge="half_bars", measured_high="raw"
        ),
        Output("raw", "measured pressure", "bar", _PIPES, published=False, is_measured=True),
    )

    def start(self, layout):
        return Nothing(np.zeros(1))

    @staticmethod
    def run(constants, state, segment):
        segment.outputs[0][:], segment.outputs[1][:] = segment.inputs[0] / 2, segment.inputs[0]


def test_a_users_declaration_gives_its_alarm_its_gauge_and_its_graph():
    task = Pressure(alarms={"burst": {"above": "8 bar"}})
    router = Router({"a": task})
    results = router.process(
        [qstream.Frame("s", {"p": np.array([[1, 1], [2, 9.0]])}, 0, dt=1.0)], 0.0
    )
    assert [set(rows.published.fields) for rows in results.rows()] == [{"half", "flag"}]
    said = text.finding(results.events[-1].states[-1])
    assert said == "measured pressure 9 bar (alarm above 8 bar)"
    assert router.groups["a", "s"].gauges() == [
        ("half_bars", 1.0, None, (("pipe", "in"),)),
        ("half_bars", 4.5, None, (("pipe", "out"),)),
    ]
    (panel,) = task.view((2,))
    assert (panel.title, panel.unit, len(panel.lines)) == ("half pressure", "bar", 2)
    assert panel.shows(alarms_of(task)["burst"])


@pytest.mark.parametrize(
    ("alarm", "cause"),
    [
        ({"above": 50}, "never be raised at 50: 'half' is from 0 to 50 bar"),
        ({"below": 60}, "never clear"),
        ({"above": 15, "clear": -1}, "never clear at -1"),
        ({"above": 1, "component": 2}, "no component 2"),
        ({"above": "1 psi"}, "choose from bar"),
        ({"above": 1, "field": "raw"}, "results have no 'raw'"),
    ],
)
def test_a_users_declaration_refuses_an_alarm_that_could_not_work(alarm, cause):
    with pytest.raises(ValueError, match=cause):
        Pressure(alarms={"burst": alarm})


class Misnamed(Pressure):
    gauges: ClassVar = {"peak-level": "A dash would spoil all of the metrics."}


class Outdated(Pressure):
    alarm_field = "raw"


@pytest.mark.parametrize(("kind", "cause"), [(Misnamed, "peak-level"), (Outdated, "alarm_field")])
def test_a_declaration_that_would_not_be_obeyed_is_refused(kind, cause):
    with pytest.raises(ValueError, match=cause):
        kind()


def test_gauges_name_each_horizon_level_and_node():
    router = Router({"a": Forecast(target="gust", horizon=[2, "5s"], levels=[9, "40 knots"])})
    wind = np.random.default_rng(0).normal(6, 1, (300, 2, 2))
    (rows,) = router.process([qstream.Frame("s", {"wind": wind}, 0, dt=1.0)], 0.0).rows()
    found = {(g.name, g.node, *sorted(g.labels)): g.value for g in router.groups["a", "s"].gauges()}
    fields, labels = rows.published.fields, (("horizon", "5s"), ("level", "9"))
    assert found["forecast_probability_ratio", 1, *labels] == fields["probability"][-1, 1, 1, 0]
    assert found["forecast_upper_meters_per_second", 0, labels[0]] == fields["upper"][-1, 0, 1]


def test_a_level_in_volts_still_finds_its_field():
    (alarm,) = alarms_of(Frequency(alarms={"low": {"below": "0.2 kV"}})).values()
    assert (alarm.field, alarm.measured, alarm.threshold) == ("rms", "lowest_rms", 200)
