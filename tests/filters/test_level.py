"""Filters without a delta, when the signals' level changes."""

import numpy as np
import pytest
from scipy.io import wavfile
from scipy.signal import lfilter

import qstream

TAPS, QUIET = 64, 2000
normalised = pytest.mark.parametrize("kind", [qstream.NLMS, qstream.APA, qstream.RLS])
STARTS = {
    "1e-4": np.full(QUIET, 1e-4),
    "1e-7": np.full(QUIET, 1e-7),
    "brief": np.full(20, 1e-5),
    "fade": np.logspace(-6, 0, QUIET),
    "stairs": np.repeat([1e-7, 1e-5, 1e-3, 1e-2], QUIET // 4),
}


def settling_time(error):
    power = np.convolve(np.abs(error[TAPS:]) ** 2, np.ones(32) / 32, "valid")
    return TAPS + np.flatnonzero(power < 1e-3)[0]


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("kind", [qstream.NLMS, qstream.APA, qstream.RLS, qstream.CNLMS])
def test_a_quiet_start_makes_no_burst_and_costs_no_time(kind, start):
    quiet, times = len(STARTS[start]), []
    for seed in range(4):
        x, noise = np.random.default_rng(seed).normal(size=(2, quiet + 4000))
        x[:quiet] *= STARTS[start]
        d = x / 2 + 0.01 * noise
        output, error = kind(TAPS).run(x, d)
        assert np.abs(output).max() < 2 * np.abs(d).max()
        loud = kind(TAPS).run(x[quiet:], d[quiet:]).error
        times.append([settling_time(error[quiet:]), settling_time(loud)])
    after_quiet, after_loud = np.mean(times, axis=0)
    assert after_quiet < 1.3 * after_loud


@normalised
def test_coloured_noise_in_the_quiet_makes_no_burst_either(kind):
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    x = lfilter([0.44], [1, -0.9], x) * np.repeat([1e-5, 1], QUIET)
    d = x / 2 + lfilter([0.002], [1, -0.98], noise)
    assert np.abs(kind(TAPS).run(x, d).output).max() < 2 * np.abs(d).max()


@normalised
def test_weights_that_fitted_an_offset_are_stopped_after_one_sample(kind):
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    x[:QUIET] = 1e-5 * (x[:QUIET] + 5)
    d = x / 2 + 0.01 * noise + 0.05
    assert np.sum(np.abs(kind(TAPS).run(x, d).output) > 2 * np.abs(d).max()) <= 1


def test_with_a_delta_it_stays_as_the_textbook_has_it():
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    x[:QUIET] *= 1e-4
    d = x / 2 + 0.01 * noise
    assert np.abs(qstream.NLMS(TAPS, delta=1e-9).run(x, d).output).max() > 10 * np.abs(d).max()


@pytest.mark.parametrize("levels", [[10], [1e-4], [1e-4, 1], [1e-4, 10], [1e-3, 1]], ids=str)
@normalised
def test_a_settled_filter_keeps_its_weights_through_a_change_of_level_or_a_pause(kind, levels):
    rng = np.random.default_rng(0)
    true = rng.normal(size=TAPS) / np.sqrt(TAPS)
    x = np.repeat([1, *levels], 20_000) * rng.normal(size=20_000 * (1 + len(levels)))
    d = lfilter(true, 1, x) + 0.01 * rng.normal(size=len(x))
    weights = kind(TAPS).run(x, d, history=True).weights[20_000:]
    assert np.square(weights - true).sum(axis=1).max() < 0.02


def test_a_filter_that_explains_half_of_d_keeps_its_weights_too():
    for seed in range(10):
        x, noise = np.random.default_rng(seed).normal(size=(2, 6000)) * np.repeat([1, 30], 3000)
        weights = qstream.NLMS(16, mu=0.02).run(x, x + noise, history=True).weights
        assert weights[3000:, 0].min() > 0.5


@pytest.mark.parametrize(
    ("x_gain", "d_gain", "moved"), [(1e-3, 1e-3, 1), (1e-3, 1, 1), (1e-4, 1e-2, 0)]
)
@normalised
def test_a_fall_in_gain_is_no_pause(kind, x_gain, d_gain, moved):
    x, learner = np.random.default_rng(0).normal(size=40_000), kind(8)
    learner.run(x, x)
    assert (
        np.abs(learner.run(x_gain * x, d_gain * np.roll(x, moved)).error[-100:]).max()
        < d_gain / 100
    )


def test_nlms_takes_10_db_off_a_real_echo(recordings):
    x, d = (wavfile.read(recordings / f"audio/echo_{name}.wav")[1] * 1.0 for name in ("lpb", "mic"))
    x = np.pad(x, (0, len(d)))[: len(d)]
    error = qstream.NLMS(taps=2000).run(x, d).error
    assert d @ d > 10 * error @ error
