"""`replay --plot`, by what is on its axes."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

from qstream.cli.plots import record as trace
from qstream.cli.plots.record import BINS, Trace
from qstream.toolkit.view import Span
from sensors.grid import Sag
from tests.cli.calls import replay, write_table
from tests.tasks.frequency.stage import RATE, record


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Replays a table, and gives each graph by its title. The lanes have none."""

    def draw(heading, values, *words):
        figures, save = [], Figure.savefig
        monkeypatch.setattr(
            Figure, "savefig", lambda f, *a, **k: (save(f, *a, **k), figures.append(f))
        )
        path = write_table(tmp_path / "table.csv", heading, values)
        replay(path, *words, "--plot", tmp_path / "plot.png")
        columns = [{}, {}]
        for axes in figures[0].axes:
            place = axes.get_subplotspec()
            columns[place.colspan.start][place.rowspan.start] = axes
        whole, close = columns
        return {axes.get_title("left"): (axes, close.get(row)) for row, axes in whole.items()}

    return draw


def extent(axes):
    drawn = np.concatenate([line.get_ydata() for line in axes.lines])
    return np.nanmin(drawn), np.nanmax(drawn)


def lanes(axes):
    """The stretches in each."""
    names = [label.get_text() for label in axes.get_yticklabels()]
    stretches = ([tuple(s[:, 0]) for s in each.get_segments()] for each in axes.collections[::2])
    return dict(zip(names, stretches, strict=True))


def test_a_trace_keeps_the_extremes_of_any_length_and_a_stretch_in_full(monkeypatch):
    monkeypatch.setattr(trace, "_MOST_RECENT", 2000)
    values = np.random.default_rng(0).normal(size=8 * BINS)
    values[5] = np.nan
    kept = Trace(1, lambda: Span("", 100, 900))
    for times in np.array_split(np.arange(len(values)), 37):
        kept.add(times * 1.0, values[times])
    _, *found, first = kept.whole()
    for statistic, column in zip((np.nanmin, np.nanmean, np.nanmax), found, strict=True):
        np.testing.assert_allclose(column[:, 0], statistic(values.reshape(BINS, 8), axis=1))
    np.testing.assert_equal(first[:, 0], values[::8])
    np.testing.assert_equal(kept.close_up().high[:, 0], values[:1101])


def test_a_long_grid_record_keeps_its_peaks_and_shows_its_worst_event(draw):
    events = [Sag(1, 0.05, 0.8, every=0.5), Sag(10.2, 0.02, 1.6), Sag(10.25, 0.04, 0)]
    voltage = record(20, unbalance=0, events=events)
    graphs = draw("Va,Vb,Vc", voltage, "--task", "frequency", "--rate", RATE, "--set", "reports=1")
    waves, close = graphs["Waveform"]
    assert extent(waves) == pytest.approx((voltage.min(), voltage.max()), rel=1e-4)
    assert extent(graphs["RMS voltage"][0]) == pytest.approx((0, 368), abs=25)
    assert close.get_xlim()[0] < 10.25 < close.get_xlim()[1] < 10.4
    assert np.diff(close.lines[0].get_xdata()) == pytest.approx(1 / RATE)
    marks = graphs[""][0]
    assert (len(lanes(marks)["interruption"]), len(marks.texts)) == (1, 3)
    for one, other in combinations(marks.texts, 2):
        assert not one.get_window_extent().overlaps(other.get_window_extent())


@pytest.mark.parametrize(
    ("heading", "voltage", "titles"),
    [
        ("Va", record()[:, :1], {"Frequency", "RMS voltage"}),
        ("Vab,Vbc", record()[:, :2], {"Frequency", "RMS voltage", "Unbalance"}),
        ("Va,Vb,Vc", record(0.005), set()),
        ("Va,Vb,Vc", np.zeros((RATE, 3)), {"RMS voltage"}),
    ],
)
def test_any_grid_stream_is_drawn(draw, heading, voltage, titles):
    graphs = draw(heading, voltage, "--task", "frequency", "--rate", RATE)
    assert graphs.keys() - {""} == {"Waveform", *titles}


def test_a_storm_is_shown_with_its_alarm_and_a_spike_does_not_flatten_it(draw):
    speed = 6 + 0.3 * np.random.default_rng(0).normal(size=(6000, 1))
    speed[4000:4100] += 12 * np.hanning(100)[:, None]
    speed[1000] = 60
    graphs = draw("speed", speed, "--rate", 10, "--horizon", "1s", "--alarm-above", 12)
    whole, close = graphs["Wind, 1s ahead"]
    assert 18 < whole.get_ylim()[1] < 30
    assert close.get_xlim()[0] < 405 < close.get_xlim()[1]
    assert [line.get_ydata()[0] for line in whole.lines if "Level" in line.get_label()] == [12]
    found = lanes(graphs[""][0])
    assert found["spike"][0] == pytest.approx((100, 100), abs=1)
    assert any(start < 405 < stop for start, stop in found["alarm high"])
