from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from qstream.cli.clock import Clock
from qstream.cli.plots.frequency import FrequencyPlot
from qstream.frame import Frame
from sensors.grid import Sag
from tests.stages.frequency.stage import RATE, Run, record


def draw(voltage, start=0.0):
    run = Run(voltage, start=start)
    plot = FrequencyPlot(run.task, Clock.starting_at(start))
    plot.observe(Frame("grid", {"voltage": voltage}, 0, start, 1 / RATE))
    for rows in run.rows:
        plot.add(rows, {}, run.events[0] if run.events else None)
    figure = Figure(figsize=(11, 8), layout="constrained")
    plot.draw(figure.subfigures(), run.group.stream())
    FigureCanvasAgg(figure).draw()
    return {axes.get_ylabel().split("\n")[0]: axes for axes in figure.axes}


def test_a_long_record_keeps_its_peaks_and_no_labels_collide():
    events = [Sag(1, 0.05, 0.8, every=0.5), Sag(30.2, 0.02, 1.6), Sag(30.25, 0.04, 0)]
    voltage = record(60, unbalance=0, events=events)
    panels = draw(voltage, start=1.7e9)
    for name, extremes in (("voltage", (voltage.min(), voltage.max())), ("RMS", (0, 368))):
        drawn = np.concatenate([line.get_ydata() for line in panels[name].lines])
        assert (np.nanmin(drawn), np.nanmax(drawn)) == pytest.approx(
            extremes, abs=25 * (name == "RMS")
        )
    labels = [*panels[""].texts, *(axes.yaxis.label for name, axes in panels.items() if name)]
    assert len(panels[""].texts) == 3
    for one, other in combinations(labels, 2):
        assert not one.get_window_extent().overlaps(other.get_window_extent())


@pytest.mark.parametrize(
    ("voltage", "unbalance"),
    [
        (record()[:, 0], False),
        (record()[:, :2], True),
        (record(unbalance=[0, 0.1]), True),
        (record(0.005), True),
        (np.zeros((RATE, 3)), True),
    ],
)
def test_any_stream_is_drawn(voltage, unbalance):
    assert set(draw(voltage)) == {"voltage", "RMS", "frequency", *["unbalance"] * unbalance}
