"""The forecaster, on a sonic's samples, scored apart from its own figures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qstream
from qstream import Flag, InputError
from sensors.wind import Wind
from testbed import forecast as benchmark
from testbed.load import gusty_wind

WIND = gusty_wind(6000)
WARM, SETTLED = 8, 100
RELEASED = [
    (0.068, 0.164, 0.346, 0.424),
    (0.100, 0.235, 0.328, 0.405),
    (0.065, 0.222, 0.302, 0.056),
]
"""The first release's skill on each sonic record, at 2 and 20 samples, and at 10 and 60 s."""


def changed(rows, value, wind=WIND):
    wind = wind.copy()
    wind[rows] = value
    return wind


def flagged(result, flag):
    return np.flatnonzero(result.flag & flag).tolist()


@pytest.mark.parametrize(
    "name", ["default", "qlms", "increments-qlms", "anchored-qnlms", "mean", "persistence"]
)
def test_a_forecast_is_causal_and_is_scored_as_it_was_issued(name):
    result = qstream.forecast(WIND, 5, name, rate=20)
    other_future = qstream.forecast(changed(slice(3000, None), WIND[:3000]), 5, name, rate=20)
    assert_array_equal(other_future.forecast[:3000], result.forecast[:3000])
    assert_array_equal(other_future.upper[:3000], result.upper[:3000])
    assert result.skill == pytest.approx(benchmark.skill(WIND, result.forecast, 5))
    assert result.coverage == pytest.approx(benchmark.coverage(WIND, result).mean())


@pytest.mark.parametrize("name", ["QLMS", "AQLMS"])
def test_a_published_filter_is_the_librarys(name):
    x, plain, expected = (
        np.pad(WIND[:300], ((0, 0), (1, 0))),
        getattr(qstream, name)(16, 2.5e-4),
        [],
    )
    padded = np.concatenate([np.zeros((15, 4)), x])
    lines = np.stack([padded[n : n + 16][::-1] for n in range(len(x))])
    for n in range(len(x)):
        plain.frozen = n < 2
        plain.run(lines[None, n - 2], x[None, n])
        plain.frozen = True
        expected.append(plain.run(lines[None, n], x[None, n]).output[0, 1:])
    assert_allclose(qstream.forecast(WIND[:300], 2, name).forecast, expected, rtol=0, atol=1e-12)


def test_qlms_on_increments_is_the_librarys_on_steps_over_their_running_rms():
    x = np.pad(WIND[:300], ((0, 0), (1, 0)))
    steps = np.concatenate([np.zeros((16, 4)), np.diff(x, axis=0)])
    lines = np.stack([steps[n : n + 16][::-1] for n in range(len(x))])
    plain, expected = qstream.QLMS(16, 2.5e-4), WIND[:300].copy()
    for n in range(WARM, len(x)):
        if n >= WARM + 2:
            rms = np.sqrt(np.mean(np.diff(WIND[: n + 1], axis=0) ** 2))
            plain.run(lines[None, n - 2] / rms, (x[n] - x[n - 2])[None] / rms)
        expected[n] += plain.predict(lines[n])[1:]
    for unit in (1, 1e-3):
        ours = qstream.forecast(unit * WIND[:300], 2, "increments-qlms").forecast
        assert_allclose(ours / unit, expected, rtol=0, atol=1e-10)


@pytest.fixture(scope="module")
def simulated():
    """Four probes of a coarse flow, once that has left its random start."""
    return Wind(4, points=16).read(1600)[100:].swapaxes(0, 1)


@pytest.mark.parametrize(
    ("name", "horizon", "least"),
    [("default", 2, 0.97), ("default", 20, 0.35), ("increments-qlms", 2, 0.7)],
)
def test_smooth_wind_is_followed_through_its_turns(simulated, name, horizon, least):
    forecasts = (qstream.forecast(probe, horizon, name).forecast for probe in simulated)
    skills = [benchmark.skill(*each, horizon) for each in zip(simulated, forecasts, strict=True)]
    assert np.mean(skills) > least


@pytest.mark.parametrize("target", ["wind", "gust"])
def test_a_ring_runs_on_increments_through_gaps_and_jumps(simulated, target):
    sites = simulated.swapaxes(0, 1) + np.array([5, 0, 0])
    sites[400:403], sites[800:900], sites[1200:, 0] = np.nan, np.nan, sites[1200:, 0] + 30
    choice = {"type": "increments-incaapa", "taps": 2}
    result = qstream.forecast(sites, 2, choice, target=target, rate=1)
    assert np.isfinite(result.forecast).all()
    assert not (result.flag & Flag.RESET).any()
    assert result.skill > 0


def test_the_trailing_mean_is_that_of_the_last_ten_minutes():
    wind = changed(slice(900, 950), np.nan)
    result = qstream.forecast(wind, 2, "mean", rate=1)
    for row in (10, 1000, 5999):
        assert_allclose(result.forecast[row], np.nanmean(wind[max(row - 599, 0) : row + 1], axis=0))


@pytest.mark.parametrize("components", [1, 2, 3, 4])
def test_it_nears_the_best_linear_forecast(components):
    wind = np.hstack([gusty_wind(18_000, seed) for seed in (1, 2)])[:, :components]
    assert qstream.forecast(wind, 20).skill > benchmark.hindsight(wind, 20) - 0.03 > 0.1


@pytest.mark.parametrize("horizon", [2, 20])
def test_it_loses_little_where_nothing_can_be_won(horizon):
    walk = np.random.default_rng(horizon).normal(size=(18_000, 3)).cumsum(axis=0)
    assert qstream.forecast(walk, horizon).skill > -0.01


def test_units_spikes_and_loss_hardly_move_the_skill():
    moved = benchmark.worst_change(WIND, 2)
    assert moved["units"] < 0.002
    assert max(moved["spikes"], moved["loss"]) < 0.01


def test_a_spike_is_flagged_counted_and_as_if_missing():
    result = qstream.forecast(changed([500, 2000, 2001], 1000.0))
    assert flagged(result, Flag.SPIKE) == [500, 2000, 2001]
    assert result.dropped == {"missing": 0, "spike": 3, "stuck": 0}
    assert_array_equal(result.forecast[500], result.forecast[499])
    holed = qstream.forecast(changed([500, 2000, 2001], np.nan))
    assert_array_equal(result.forecast, holed.forecast)


@pytest.mark.parametrize("row", range(10))
def test_a_spike_among_the_first_samples_does_no_lasting_harm(row):
    clean, hurt = qstream.forecast(WIND), qstream.forecast(changed(row, 1000.0))
    skills = [benchmark.skill(WIND[SETTLED:], r.forecast[SETTLED:], 2) for r in (clean, hurt)]
    assert skills[1] == pytest.approx(skills[0], abs=0.005)
    assert hurt.skill == pytest.approx(clean.skill, abs=0.01)


def test_a_real_step_is_followed_from_its_fourth_sample():
    wind = changed(slice(3000, None), WIND[3000:] + 50)
    result = qstream.forecast(wind)
    assert flagged(result, Flag.SPIKE) == [3000, 3001, 3002]
    assert np.abs(result.forecast[3003] - wind[3003]).max() < 15
    assert benchmark.skill(wind[5000:], result.forecast[5000:], 2) > -0.05


def test_a_stuck_sensor_is_flagged_but_a_few_repeats_are_not():
    wind = changed(slice(1000, 1008), WIND[999], changed(slice(3000, 3500), WIND[2999]))
    stuck = flagged(qstream.forecast(wind), Flag.STUCK)
    assert 3010 < stuck[0] < 3030
    assert stuck == list(range(stuck[0], 3500))


def test_a_filter_that_diverges_is_reset_and_stays_finite():
    result = qstream.forecast(1000 * WIND, 2, "qlms")
    assert flagged(result, Flag.RESET)
    assert np.isfinite([result.forecast, result.lower, result.upper]).all()


@pytest.mark.parametrize("asked", [0.5, 0.9, 0.99])
def test_intervals_cover_what_was_asked(asked):
    wind = gusty_wind(18_000)
    covered = benchmark.coverage(wind, qstream.forecast(wind, coverage=asked))
    assert_allclose(covered, asked, atol=0.01)


def test_intervals_widen_in_a_squall():
    result = qstream.forecast(changed(slice(3000, None), 3 * WIND[3000:] - 2 * WIND[2999]))
    width = result.upper - result.lower
    assert width[3200:3400].mean() / width[2800:3000].mean() == pytest.approx(3, rel=0.2)


def test_a_gust_is_the_peak_three_second_mean_speed_within_the_horizon():
    result = qstream.forecast(WIND, "10s", target="gust", rate=4)
    gusts = np.convolve(np.hypot(WIND[:, 0], WIND[:, 1]), np.ones(12) / 12)[: len(WIND)]
    peaks = np.lib.stride_tricks.sliding_window_view(gusts, 40).max(axis=1)
    assert_allclose(result.gust[SETTLED:], gusts[SETTLED:])
    assert_allclose(result.peak[SETTLED:], peaks[SETTLED - 39 :])
    assert np.mean(result.peak[40:] <= result.upper[:-40]) == pytest.approx(0.9, abs=0.02)
    assert result.skill > 0.1


@pytest.mark.parametrize(
    ("wind", "settings", "direction"),
    [
        ([4, 0], {}, 270),
        ([0, -4], {}, 0),
        ([4, 0], {"north_offset": 100}, 10),
        ([0, 4], {"axes": "north-west"}, 90),
        ([0, 4], {"axes": "north-east"}, 270),
    ],
)
def test_direction_is_where_the_wind_comes_from(wind, settings, direction):
    result = qstream.forecast([wind], **settings)
    assert (result.speed[0], result.direction[0]) == pytest.approx((4, direction))


@pytest.mark.parametrize("dt", [0.25, None])
def test_each_forecast_says_what_time_it_is_for(dt):
    times = 1e9 + np.arange(50) / 4
    pipeline = qstream.Pipeline({"a": {"task": "forecast", "horizon": 8}})
    result = pipeline.run({"wind": WIND[:50]}, t=times, dt=dt)["a/stream"]
    assert_array_equal(result.fields["valid_time"][1:], times[1:] + 2)


def test_the_speed_is_forecast_as_a_speed_where_the_vector_averages_to_nothing():
    random = np.random.default_rng(0)
    speed, angle = 10 + random.normal(0, 0.5, 6000), random.normal(0, 0.5, 6000).cumsum()
    result = qstream.forecast(speed[:, None] * np.c_[np.cos(angle), np.sin(angle)], 40, rate=10)
    assert np.hypot(*result.forecast[SETTLED:].T).mean() < 5
    assert result.speed[SETTLED:].mean() == pytest.approx(10, rel=0.01)
    inside = (result.speed_lower[:-40] <= speed[40:]) & (speed[40:] <= result.speed_upper[:-40])
    assert inside.mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("target", ["wind", "gust"])
def test_several_horizons_give_what_each_gives_alone_but_no_peak_below_a_shorter_ones(target):
    both = qstream.forecast(WIND, [3, "10s"], target=target, levels=[6, 9], rate=4)
    for k, horizon in enumerate([3, 40]):
        alone = qstream.forecast(WIND, horizon, target=target, levels=[6, 9], rate=4)
        for name in ("forecast", "upper", "probability"):
            ours, own = getattr(both, name), getattr(alone, name)
            if k == 0 or (target == "wind" and name != "probability"):
                assert_array_equal(ours[:, k], own)
            elif target == "wind" or name == "forecast":
                assert_array_equal(ours[100:, k], np.maximum(own, ours[:, 0])[100:])


def test_a_sonics_probability_of_a_gust_is_calibrated():
    wind = gusty_wind(60_000)
    level = np.quantile(np.hypot(*wind[:, :2].T), 0.8)
    result = qstream.forecast(wind, "10s", target="gust", levels=level, rate=4)
    stated, passed = result.probability[5000:-40, 0], result.peak[5040:] > level
    for rows in (stated < 0.1, (stated >= 0.1) & (stated < 0.9), stated >= 0.9):
        assert stated[rows].mean() == pytest.approx(passed[rows].mean(), abs=0.04)


def test_a_ring_of_sites_learns_sooner_than_each_alone():
    sites = np.stack([gusty_wind(400, seed)[:, :2] for seed in range(8)], axis=1)
    sites = sites + np.random.default_rng(0).normal(scale=0.5, size=sites.shape)
    alone = [qstream.forecast(site, 1, "incaapa").skill for site in sites.transpose(1, 0, 2)]
    assert qstream.forecast(sites, 1).skill > np.mean(alone) > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.zeros((9, 5)),), "one to four components"),
        ((WIND, 0), "a count of samples or a duration"),
        ((WIND, "60s"), "needs the sampling rate"),
        ((WIND, 2, "qmls"), "unknown filter 'qmls'; did you mean"),
        ((WIND, 2, "increments-mean"), "unknown filter 'increments-mean'"),
        ((WIND, 2, {"type": "increments-qlms", "anchored": True}), "not both"),
        ((["calm"],), "must hold numbers"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        qstream.forecast(*arguments)


@pytest.mark.parametrize("name", benchmark.SONICS)
def test_real_records(recordings, name):
    wind, rate = benchmark.read_sonic(recordings / "wind" / name)
    skills = [qstream.forecast(wind, each, rate=rate).skill for each in (2, 20, "10s", "60s")]
    assert all(skills >= np.subtract(RELEASED[benchmark.SONICS.index(name)], 0.003))
    for horizon in (2, 20):
        result = qstream.forecast(wind, horizon)
        assert_allclose(benchmark.coverage(wind, result), 0.9, atol=0.01)
        assert np.mean(result.flag != 0) < 0.001
    assert benchmark.interval_score_ratio(wind, qstream.forecast(wind, 2)) < 1
    for span in ("10s", "60s"):
        ours, mean = (qstream.forecast(wind, span, f, rate=rate).skill for f in ("default", "mean"))
        assert ours > max(mean, 0) - 0.03


def test_a_ring_of_airports_beats_persistence(recordings):
    assert qstream.forecast(benchmark.read_ring(recordings), 1).skill > 0.05
