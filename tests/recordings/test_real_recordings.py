"""Public recordings, against what pandas, NumPy and the formats' own packages read in them."""

import re
import zipfile

import comtrade
import numpy as np
import pandas as pd
import pytest
import sigmf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile

from qstream.core.errors import InputError


def unix(stamps):
    since = pd.to_datetime(stamps, format="mixed", utc=True) - pd.Timestamp(0, tz="UTC")
    return np.asarray(since / pd.Timedelta(seconds=1))


def check(reading, values, times, *, rate, samples, gaps=(), missing=0, slack=1e-6):
    assert_allclose(reading.values, values, rtol=1e-6, atol=1e-12)
    assert_allclose(reading.times, times, rtol=0, atol=slack)
    assert 1 / reading.dt == rate
    assert (~reading.missing).sum() == samples
    assert reading.missing.sum() == missing
    assert reading.gaps == list(gaps)
    assert set(reading.runs) == {0}


def test_toa5(read, recordings):
    path = recordings / "wind/csat3_20hz_toa5.dat"
    plain = pd.read_csv(path, skiprows=[0, 2, 3])
    check(read(path), plain[["Ux", "Uy", "Uz"]], unix(plain.TIMESTAMP), rate=20, samples=18_000)


def test_tob1_with_its_last_record_cut(read, recordings):
    path = recordings / "wind/csat3_tob1.dat"
    body = path.read_bytes().split(b"\r\n", 5)[5]
    plain = np.frombuffer(body, [("clock", "<u4", 3), ("values", "<f4", 8)], len(body) // 44)
    times = unix("1990-01-01") + plain["clock"][:, 0] + plain["clock"][:, 1] / 1e9
    reading = read(path)
    check(reading, plain["values"][:, :3], times, rate=10, samples=144)
    assert reading.dropped == {"cut_line": 1}


def test_ghg_whose_counter_strides_and_whose_diagnostic_is_the_analysers(read, recordings):
    path = recordings / "wind/licor_10hz.ghg"
    with zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".data"))
        plain = pd.read_csv(archive.open(name), sep="\t", skiprows=7)
    times = plain.Seconds + plain.Nanoseconds / 1e9
    check(read(path), plain.filter(regex="Aux [123]"), times, rate=10, samples=18_000)


def test_a_jittery_clock_has_gaps_only_where_the_logger_paused(read, recordings):
    path = recordings / "wind/night_10hz.txt"
    plain = pd.read_csv(path)
    times = unix(plain.Date_LGR)
    # Both of the file's clocks show these two pauses.
    assert np.diff(times)[np.diff(times) > 0.4].round(1).tolist() == [1.9, 4.0]
    rate = pytest.approx(10, abs=0.02)
    values = plain[["x", "y", "z"]]
    check(read(path), values, times, rate=rate, samples=17_932, gaps=[18, 39], slack=0.11)


def test_three_header_rows_and_no_clock(read, recordings):
    path = recordings / "wind/three_header_rows.csv.gz"
    plain = pd.read_csv(path, skiprows=[1, 2])
    assert read(path).dt is None
    check(read(path, rate=20), plain.iloc[:, :3], np.arange(97) / 20, rate=20, samples=97)


def test_three_stations_need_the_one_option_that_the_message_gives(read, recordings):
    path = recordings / "wind/three_airports_hourly.csv"
    with pytest.raises(InputError, match="--by") as refusal:
        read(path)
    reading = read(path, by=re.search(r"--by (\S+)", str(refusal.value))[1], units="mph")
    assert reading.recording.streams == ["EWR", "JFK", "LGA"]
    for station, plain in pd.read_csv(path).groupby("origin"):
        speeds = plain[["wind_speed", "wind_gust"]] * 0.44704
        values = np.c_[speeds.where(speeds < 120), plain.wind_dir % 360]
        times = unix(plain.time_hour)
        steps = np.diff(times) / 3600
        whole = int(np.isfinite(values).all(axis=1).sum())
        counts = {"samples": whole, "missing": len(plain) - whole, "gaps": steps[steps > 1] - 1}
        check(reading[station], values, times, rate=1 / 3600, **counts)


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("buoy_44013.txt", ["WSPD", "GST", "WDIR"]),
        ("lighthouse_10min.parquet", ["WSPD", "GST", "WDIR"]),
        ("mast_10min.csv.gz", ["Spd80mN", "Spd80mNMax", "Dir78mS", "Spd80mNStd"]),
    ],
)
def test_a_stations_mean_gust_and_direction(read, recordings, name, columns):
    path = recordings / "stations" / name
    if name.endswith(".txt"):
        plain = pd.read_csv(path, sep=r"\s+", skiprows=[1], na_values="MM")[::-1]
    else:
        plain = pd.read_parquet(path) if name.endswith("parquet") else pd.read_csv(path)
    reading = read(path)
    assert list(reading.fields) == ["speed", "gust", "direction", "deviation"][: len(columns)]
    assert_allclose(reading.values, plain[columns] % 360)
    assert reading.dt == 600


def hertz(voltage, dt):
    """By a straight line through the phase of the space vector."""
    phase = np.unwrap(np.angle(voltage @ np.exp(2j * np.pi / 3 * np.arange(3))))
    return np.polyfit(np.arange(len(phase)) * dt, phase, 1)[0] / (2 * np.pi)


def test_a_rate_that_follows_the_grid_gives_one_run(read, recordings):
    reading = read(recordings / "power/tracking_rate.cfg")
    assert (len(reading.values), set(reading.runs), reading.gaps) == (5316, {0}, [])
    each = [hertz(cycles, reading.dt) for cycles in reading.values[:5280].reshape(-1, 96, 3)]
    assert np.median(each) == pytest.approx(50.03, abs=0.02)


def test_waveforms_beside_phasors(read, recordings):
    reading = read(recordings / "power/fault_and_trip.cfg")
    assert "F5-VA, F6-VB, F7-VC" in reading.assumed
    # Before the fault the relay takes 16 samples a cycle, and stamps them 1249.05 µs apart.
    assert hertz(reading.values[:368], reading.dt) == pytest.approx(1e6 / 1249.05 / 16, abs=0.002)


def test_wav(read, recordings):
    path = recordings / "power/mains_400hz.wav"
    _, steps = wavfile.read(path)
    times = np.arange(len(steps)) / 400
    check(read(path, kind="voltage"), steps[:, None] / 2**15, times, rate=400, samples=192_801)


def test_comtrade_whose_stamps_wrap_goes_by_its_stated_rate(read, recordings):
    path = recordings / "power/generator_50hz.cfg"
    volts = 1000 * np.transpose(comtrade.load(str(path)).analog[3:])
    times = unix("2007-06-25 19:13:57.789757") + np.arange(24_768) / 5760
    check(read(path), volts, times, rate=pytest.approx(5760), samples=24_768)
    assert_array_equal(read(path.with_suffix(".dat")).values, read(path).values)


def test_comtrade_with_no_stated_rate(read, recordings):
    path = recordings / "power/relay_1999_binary.cfg"
    plain = comtrade.load(str(path), use_double_precision=True)
    times = unix("2021-02-17 22:27:49.159106") + np.array(plain.time)
    volts = np.transpose(plain.analog[5:8]) * 399.3 / 110
    rate = pytest.approx(1601.3, abs=0.05)
    check(read(path), volts, times, rate=rate, samples=8000, slack=2e-6)


def test_voltages_beside_currents(read, recordings):
    path = recordings / "power/three_phase_60hz.csv"
    plain = pd.read_csv(path)
    times = unix(plain.Time_UTC)
    rate = pytest.approx(7999 / (times[-1] - times[0]), rel=1e-5)
    check(read(path), plain.filter(like="_V").iloc[:, :3], times, rate=rate, samples=8000)


def test_sigmf(read, recordings):
    path = recordings / "radio/logo.sigmf-meta"
    values = sigmf.sigmffile.fromfile(str(path)).read_samples()
    times = unix("2021-06-18 23:17:51.163959") + np.arange(288_000) / 48_000
    check(read(path), values, times, rate=pytest.approx(48_000), samples=288_000)
