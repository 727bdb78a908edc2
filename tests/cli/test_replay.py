import re

import numpy as np
import pytest
import sigmf
import soundfile
from matplotlib.image import imread

import qstream
from sensors.grid import Grid
from sensors.network import Network
from tests.cli.calls import (
    breeze,
    call,
    numbers,
    read_table,
    replay,
    write_sites,
    write_table,
    write_wind,
)

WIND = breeze(2000)
HOSTILE = "=1+1\x1b[2J\n[bold]$x^$"


@pytest.fixture
def mast(tmp_path):
    return write_wind(tmp_path / "mast.csv", WIND)


@pytest.fixture
def untimed(tmp_path):
    return write_table(tmp_path / "untimed.csv", "u,v,w", WIND[:200])


def table_of(out):
    return out.split("\n\n")[0].splitlines()


def is_drawn(path):
    return len(np.unique(imread(path)[..., 0])) > 50


def test_a_replay_gives_the_librarys_forecasts_and_their_true_error(mast, tmp_path):
    (entry,) = replay(mast, "--horizon", 3, "--out", tmp_path / "out.csv")
    rows = read_table(tmp_path / "out.csv")
    forecast = numbers(rows, "forecast")
    np.testing.assert_array_equal(forecast, qstream.forecast(WIND, horizon=3).forecast)
    error, baseline = (np.sum((WIND[3:] - f[:-3]) ** 2, axis=1).mean() for f in (forecast, WIND))
    assert entry["mse"] == pytest.approx(error)
    assert entry["skill"] == pytest.approx(1 - error / baseline)
    assert entry["skill"] > 0.1
    assert [entry[key] for key in ("stage", "stream", "samples")] == ["forecast", "mast", 2000]
    assert rows[1]["time"] == "2024-03-05T10:00:00.100000Z"
    assert rows[1]["valid_time"] == "2024-03-05T10:00:00.400000Z"


def test_figures_go_to_standard_output_and_one_line_of_assumptions_to_standard_error(mast):
    status, out, err = call("replay", mast, "--units", "mph", "--timezone", "Europe/Berlin")
    header, row = (re.split(" {2,}", line.strip()) for line in out.splitlines()[:2])
    cells = dict(zip(header, row, strict=True))
    assert (status, cells["samples"], cells["ahead"]) == (0, "2,000", "0.2 s")
    (line,) = err.splitlines()
    assert all(word in line for word in ("u, v, w", "mph", "Europe/Berlin", "10 Hz"))


def test_a_terminal_gets_a_progress_bar(mast, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = call("replay", mast)
    assert "Replaying" in err
    assert "100%" in err
    assert "\x1b" not in out


def test_every_row_that_is_not_used_is_counted_by_its_reason(tmp_path):
    wind = WIND.copy()
    wind[500, 0], wind[600, 1], wind[700, 2] = np.nan, -9999, 90
    first = write_wind(tmp_path / "a.csv", wind[:1001], lost=range(800, 805))
    second = write_wind(tmp_path / "b.csv", wind, lost=range(1000))
    (entry,) = replay(second, first)
    assert entry["dropped"] == {"missing": 2, "spike": 1, "gap": 5, "repeat": 1}
    assert entry["samples"] == 2000 - 2 - 1 - 5


def test_filters_are_compared_with_persistence_and_the_trailing_mean(mast):
    entries = replay(mast, "--filter", "default,qlms", "--set", "filter.mu=1e-4")
    skills = {entry["stage"]: entry["skill"] for entry in entries}
    assert list(skills) == ["default", "qlms", "persistence", "mean"]
    assert skills["default"] == replay(mast)[0]["skill"]
    assert skills["qlms"] != replay(mast, "--filter", "qlms")[0]["skill"]
    assert skills["mean"] < skills["persistence"] == 0


def test_without_a_rate_the_trailing_mean_is_left_out_and_said_to_be(untimed):
    status, out, err = call("replay", untimed, "--filter", "default,persistence")
    assert (status, len(table_of(out))) == (0, 3)
    assert "mean is left out" in err


@pytest.mark.parametrize(("rate", "times"), [((), None), (("--rate", 4), "0.25")])
def test_a_recording_without_dates_is_given_none(untimed, tmp_path, rate, times):
    replay(untimed, *rate, "--out", tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv")[1].get("time") == times


def test_a_daemons_configuration_runs_on_a_file_and_options_override_it(mast, tmp_path):
    config = tmp_path / "site.toml"
    config.write_text("""
        sources.masts = { type = "zeromq", bind = "tcp://127.0.0.1:5555" }
        sinks.files = { type = "csv", directory = "results" }
        stages.near = { task = "forecast", streams = "mast/*", input = "sonic", horizon = 1 }
        stages.far = { task = "forecast", streams = "mast/north", horizon = "1s" }
        stages.grid = { task = "frequency" }
    """)

    def horizons(*words):
        return {e["stage"]: e["horizon"] for e in replay(mast, "--config", config, *words)}

    assert horizons() == {"near": 1, "far": 10}
    assert horizons("--stream", "mast/south") == {"near": 1}
    assert horizons("--horizon", 4, "--set", "far.horizon=7") == {"near": 4, "far": 7}
    assert {path.name for path in tmp_path.iterdir()} == {"mast.csv", "site.toml"}


def test_an_alarm_lists_its_events_at_the_times_of_the_samples(tmp_path):
    wind = WIND.copy()
    wind[1000:1500, 0] += 10
    path, hold = write_wind(tmp_path / "storm.csv", wind), "alarms.high.hold=2s"
    (entry,) = replay(path, "--alarm-above", 9, "--set", hold)
    events = [
        (event["status"], event["time"][14:19]) for event in entry["alarms"]["high"]["events"]
    ]
    # The fourth sample of the step is followed at once; the three-second mean falls later.
    speed = np.convolve(np.hypot(*wind[:, :2].T), np.ones(30) / 30)
    calm = (1500 + np.argmax(speed[1500:] < 9)) // 10 + 2
    assert events[1:] == [("raised", "01:42"), ("cleared", f"02:{calm - 120}")]
    assert "Z  raised " in call("replay", path, "--alarm-above", 9).out


def test_a_gust_alarm_is_scored_by_its_misses_and_false_alarms(tmp_path):
    wind, path = breeze(4000), tmp_path / "gusts.csv"
    words = path, "--target", "gust", "--horizon", "10s", "--alarm-above"

    def scores(level):
        write_wind(path, wind)
        alarm = replay(*words, level)[0]["alarms"]["high"]
        return [alarm[key] for key in ("gusts", "misses", "alarms", "false_alarms")]

    strongest = np.convolve(np.hypot(*wind[:, :2].T), np.ones(30) / 30, "valid").max()
    gusts, misses, alarms, false_alarms = scores(strongest + 1e-6)
    assert gusts == misses == 0 < false_alarms <= alarms
    assert f"false alarms {false_alarms}" in call("replay", *words, strongest + 1e-6).out
    wind[2000:2100, 0] += 40
    assert scores(9)[0] == 1
    assert scores(100) == [0, 0, 0, 0]


def test_each_site_of_a_ring_has_its_own_figures(tmp_path):
    walk = np.random.default_rng(1).normal(0, 0.05, (2000, 3)).cumsum(axis=0).round(4)
    path = write_sites(tmp_path / "farm.csv", {"a": WIND, "b": walk, "c": breeze(1500, 2)})
    a, b, c = replay(path, "--by", "site", "--ring", "--out", tmp_path / "out.csv")
    assert [(e["stream"], e["samples"]) for e in (a, b, c)] == [
        ("a", 2000),
        ("b", 2000),
        ("c", 1500),
    ]
    assert c["passed_over"] == 500
    rows = read_table(tmp_path / "out.csv")
    for node, (entry, wind) in enumerate([(a, WIND[:, :2]), (b, walk[:, :2])]):
        forecast = numbers(rows, f"forecast_{node}")
        error, baseline = (np.sum((wind[2:] - f[:-2]) ** 2) for f in (forecast, wind))
        assert entry["skill"] == pytest.approx(1 - error / baseline)


def test_names_stay_text_in_the_terminal_the_table_and_the_plot(tmp_path):
    path = write_sites(tmp_path / "farm.csv", {HOSTILE: WIND[:100], "b": WIND[:100]})
    files = "--out", tmp_path / "out.csv", "--plot", tmp_path / "plot.png"
    status, out, err = call("replay", path, "--by", "site", *files)
    assert (status, len(table_of(out))) == (0, 3)
    assert r"=1+1\x1b[2J\n[bold]" in out
    assert "\x1b" not in err
    assert read_table(tmp_path / "out.csv")[0]["stream"] == f"forecast/{HOSTILE}"
    assert is_drawn(tmp_path / "plot.png")
    assert replay(path, "--by", "site")[0]["stream"] == HOSTILE


def test_an_error_lists_a_files_columns_as_text(tmp_path):
    path = write_table(tmp_path / "odd.csv", "rain\x1b[2J,sun", WIND[:50, :2])
    status, _, err = call("replay", path)
    assert status == 2
    assert "sun" in err
    assert "\x1b" not in err


def test_frequency_names_a_reversed_phase_and_the_option_that_mends_it(tmp_path):
    voltage = Grid(frequency=49.9, unbalance=0.01, seed=1).read(3200) * [1, -1, 1]
    path = write_table(tmp_path / "bus.csv", "Va,Vb,Vc", voltage)
    words = path, "--task", "frequency", "--rate", 3200
    assert "set invert=b" in call("replay", *words).out
    (entry,) = replay(*words, "--set", "invert=b", "--plot", tmp_path / "plot.png")
    assert entry["frequency_hz"] == pytest.approx(49.9, abs=0.005)
    assert entry["unbalance"] == pytest.approx(0.01, abs=0.002)
    assert is_drawn(tmp_path / "plot.png")
    status, _, err = call("replay", path, "--task", "frequency")
    assert (status, "--rate" in err) == (2, True)


def test_a_beam_is_written_as_sigmf(tmp_path):
    wanted, jammer, *noise = np.random.default_rng(0).normal(size=(5, 3000, 2)) @ [1, 1j]
    x = wanted[:, None] + 10 * np.outer(jammer, [1, 1j, -1]) + 0.01 * np.transpose(noise)
    np.save(tmp_path / "array.npy", np.column_stack([x, wanted]))
    words = tmp_path / "array.npy", "--task", "beamform", "--rate", 8000
    files = "--out", tmp_path / "beam.sigmf-meta", "--plot", tmp_path / "plot.png"
    replay(*words, "--reference", 4, *files)
    recording = sigmf.fromfile(str(tmp_path / "beam.sigmf-meta"))
    np.testing.assert_allclose(recording.read_samples()[100:], wanted[100:], atol=0.05)
    assert recording.get_global_field("core:sample_rate") == 8000
    assert is_drawn(tmp_path / "plot.png")
    status, _, err = call("replay", *words)
    assert (status, "no --reference" in err) == (2, True)


def test_a_beam_on_microphones_is_written_as_wav(tmp_path):
    sound = 0.1 * np.random.default_rng(0).standard_normal(4000)
    soundfile.write(tmp_path / "room.wav", np.column_stack([sound] * 3), 8000, "FLOAT")
    words = "--task", "beamform", "--set", "look=0", "--set", "spacing=0.05"
    replay(tmp_path / "room.wav", *words, "--out", tmp_path / "voice.wav")
    voice, rate = soundfile.read(tmp_path / "voice.wav")
    assert rate == 8000
    np.testing.assert_allclose(voice, np.append(np.zeros(128), sound[:-128]), atol=1e-6)

    np.save(tmp_path / "iq.npy", np.outer(sound, [1j, 1j, 1j]))
    status, _, err = call("replay", tmp_path / "iq.npy", *words, "--out", tmp_path / "iq.wav")
    assert (status, "--rate" in err, (tmp_path / "iq.wav").exists()) == (2, True, False)
    replay(tmp_path / "iq.npy", *words, "--rate", 1000, "--out", tmp_path / "iq.wav")
    iq, rate = soundfile.read(tmp_path / "iq.wav")
    np.testing.assert_allclose(iq, np.outer(sound, [0, 1]), atol=1e-6)


def test_a_network_is_identified_node_by_node(tmp_path):
    block = Network(nodes=2, seed=0).read(3000)
    np.save(tmp_path / "network.npy", np.column_stack([block.x, block.d]))
    words = "--task", "identify", "--columns", "1,2", "--reference", "3,4"
    (entry,) = replay(tmp_path / "network.npy", *words, "--plot", tmp_path / "plot.png")
    assert [node["samples"] for node in entry["nodes"]] == [3000, 3000]
    assert entry["nmse"] < 0.05
    assert is_drawn(tmp_path / "plot.png")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--task forcast", "did you mean 'forecast'"),
        ("--task frequency --horizon 2", "--horizon is for the forecast task"),
        ("--horizon soon", "a duration such as 60s"),
        ("--horizon 10s", "give --rate"),
        ("--filter kalman", "unknown filter"),
        ("--filter persistence --set filter.mu=1", "takes no parameters"),
        ("--set covrage=0.5", "did you mean 'coverage'"),
        ("--set coverage", "KEY=VALUE"),
        ("--alarm-above 5 --set alarms.high.hold=1s", "give --rate"),
        ("--ring", "--by"),
        ("--rate 0", "--rate"),
        ("--columns u,v,x", "u, v, w"),
        ("--config absent.toml", "can't read absent.toml"),
        ("--plot plot.doc", ".png"),
        ("--out untimed.csv", "it is an input"),
        ("--out absent/out.csv", "No such file"),
        ("--out beam.sigmf-meta", "one beamform stage"),
    ],
)
def test_a_wrong_call_is_explained_and_leaves_no_file(untimed, monkeypatch, words, advice):
    monkeypatch.chdir(untimed.parent)
    status, out, err = call("replay", untimed, *words.split())
    assert (status, out) == (2, "")
    assert advice in err
    assert list(untimed.parent.iterdir()) == [untimed]


def test_a_replay_that_fails_leaves_the_last_output_as_it_was(untimed, tmp_path):
    (tmp_path / "out.csv").write_text("yesterday")
    assert call("replay", untimed, "--horizon", "1s", "--out", tmp_path / "out.csv").status == 2
    assert (tmp_path / "out.csv").read_text() == "yesterday"


@pytest.mark.parametrize(("horizon", "skill"), [(2, 0.05), (20, 0.12)])
def test_a_real_sonic_record_needs_no_other_option(recordings, horizon, skill):
    (entry,) = replay(recordings / "wind/csat3_20hz_toa5.dat", "--horizon", horizon)
    assert (entry["samples"], entry["dropped"]) == (18_000, {})
    assert entry["skill"] >= skill


def test_every_real_wind_file_replays_as_it_is_or_as_its_error_suggests(recordings):
    for path in (recordings / "wind").iterdir():
        status, _, err = call("replay", path)
        if status:
            assert all(entry["samples"] for entry in replay(path, *err.split()[-2:]))
