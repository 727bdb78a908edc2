"""What `replay` tells of a faulty grid, and of an array's calibration."""

import numpy as np
import pandas as pd
import pytest

from testbed.beamform import line, noise
from tests.cli.calls import call, replay

T = np.arange(3200)[:, None] / 1600
GRID = "--task", "frequency", "--rate", 1600


def record(path, sizes):
    volts = 325 * sizes * np.cos(2 * np.pi * (50 * T - np.arange(3) / 3))
    pd.DataFrame(volts, columns=["Va", "Vb", "Vc"]).to_csv(path / "bus.csv", index=False)
    return path / "bus.csv"


def test_an_event_that_lasts_to_the_end_is_written(tmp_path):
    replay(record(tmp_path, T < 1), *GRID, "--events", tmp_path / "events.csv")
    events = pd.read_csv(tmp_path / "events.csv")
    assert events[["kind", "open"]].values.tolist() == [["sag", True], ["interruption", True]]


@pytest.mark.parametrize(
    ("sizes", "words", "finding"),
    [
        (np.array([1, 1, 0]), (), "phase c is dead"),
        (np.array([1, np.nan, 1]), (), "phase b has no usable samples"),
        (np.array([np.nan, 1, np.nan]), (), "phase c has no usable samples"),
        (np.where(T < 0.5, 0.001, 1), (), "the line is dead until 0.5 s"),
        (np.where(T < 0.3, 0.5, 1), (), "began within a sag"),
        (1, ("--set", "nominal=400"), "divide it by √3"),
    ],
)
def test_a_level_that_misleads_is_named(tmp_path, sizes, words, finding):
    assert finding in replay(record(tmp_path, sizes), *GRID, *words)[0]["finding"]


def test_the_table_has_the_grids_own_figures(tmp_path):
    headings = call("replay", record(tmp_path, 1), *GRID).out.splitlines()[0].split()
    assert headings[2:4] == ["samples", "frequency_hz"]


def test_a_dead_phase_has_no_distortion(tmp_path):
    sizes = np.where([1, 0, 1], 1, 1e-3 * np.random.default_rng(0).standard_normal(T.shape))
    assert replay(record(tmp_path, sizes), *GRID)[0]["thd"] < 1e-3


def test_results_are_never_text_under_another_formats_name(tmp_path):
    assert "written as CSV" in call("replay", record(tmp_path, 1), "--out", tmp_path / "a.npy").err


def test_a_stronger_source_than_the_known_one_is_not_calibrated_on(tmp_path):
    random = np.random.default_rng(0)
    x = noise(random, 2000, 2) * [10, 3] @ line(8, [-35, 20]) + noise(random, 2000, 8)
    np.save(path := tmp_path / "array.npy", x)
    words = "--task", "direction", "--set", "spacing=0.5", "--set", "known_angle=20"
    assert "is stronger than the known one" in call("replay", path, *words).err
