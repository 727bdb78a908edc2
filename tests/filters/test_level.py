"""Filters without a delta, when the signals' level changes."""

import numpy as np
import pytest
from scipy.io import wavfile
from scipy.signal import lfilter

import qstream
from testbed.filters import CHANGES, EVENTS, samples_to_follow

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
        x, hiss = np.random.default_rng(seed).normal(size=(2, quiet + 4000))
        x[:quiet] *= STARTS[start]
        d = x / 2 + 0.01 * hiss
        output, error = kind(TAPS).run(x, d)
        assert np.abs(output).max() < 2 * np.abs(d).max()
        loud = kind(TAPS).run(x[quiet:], d[quiet:]).error
        times.append([settling_time(error[quiet:]), settling_time(loud)])
    after_quiet, after_loud = np.mean(times, axis=0)
    assert after_quiet < 1.3 * after_loud


@normalised
def test_coloured_noise_in_the_quiet_makes_no_burst_either(kind):
    x, hiss = np.random.default_rng(0).normal(size=(2, 4000))
    x = lfilter([0.44], [1, -0.9], x) * np.repeat([1e-5, 1], QUIET)
    d = x / 2 + lfilter([0.002], [1, -0.98], hiss)
    assert np.abs(kind(TAPS).run(x, d).output).max() < 2 * np.abs(d).max()


@normalised
def test_weights_that_fitted_an_offset_are_stopped_after_one_sample(kind):
    x, hiss = np.random.default_rng(0).normal(size=(2, 4000))
    x[:QUIET] = 1e-5 * (x[:QUIET] + 5)
    d = x / 2 + 0.01 * hiss + 0.05
    assert np.sum(np.abs(kind(TAPS).run(x, d).output) > 2 * np.abs(d).max()) <= 1


def test_with_a_delta_it_stays_as_the_textbook_has_it():
    x, hiss = np.random.default_rng(0).normal(size=(2, 4000))
    x[:QUIET] *= 1e-4
    d = x / 2 + 0.01 * hiss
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
        x, hiss = np.random.default_rng(seed).normal(size=(2, 6000)) * np.repeat([1, 30], 3000)
        weights = qstream.NLMS(16, mu=0.02).run(x, x + hiss, history=True).weights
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


@pytest.mark.parametrize(("change", "after"), CHANGES)
@pytest.mark.parametrize(("event", "size"), EVENTS)
@pytest.mark.parametrize("kind", [qstream.NLMS, qstream.APA, qstream.RLS, qstream.IncAAPA])
def test_a_changed_system_is_followed_after_a_fall_or_a_click(kind, event, size, change, after):
    case = event, size, change, after
    default = samples_to_follow(kind, None, *case)
    assert default < np.inf
    assert default <= samples_to_follow(kind, 1e-12, *case) + 5000


@pytest.mark.parametrize("pole", [0, 0.98])
@normalised
def test_a_long_noisy_pause_is_held_and_counted(kind, pole):
    rng = np.random.default_rng(0)
    x, disturbance = lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=(2, 105_000)))
    x[:5000], x[5000:] = rng.normal(size=5000), 1e-4 * x[5000:]
    true, learner = rng.normal(size=16) / 4, kind(16)
    d = lfilter(true, 1, x) + 0.01 * disturbance
    learner.run(x[:5000], d[:5000])
    assert learner.held == 0
    output, error = learner.run(x[5000:], d[5000:])
    assert learner.msd(true) < 1e-3
    assert 98_000 < learner.held < 100_000
    assert output.all()
    assert np.array_equal(error, d[5000:] - output)


@normalised
def test_a_quiet_passage_before_a_pause_does_not_end_the_protection(kind):
    rng = np.random.default_rng(0)
    x = np.repeat([1, 0.03, 1e-3], [5000, 2000, 30_000]) * rng.normal(size=37_000)
    true, learner = rng.normal(size=16) / 4, kind(16)
    learner.run(x, lfilter(true, 1, x) + 0.01 * rng.normal(size=len(x)))
    assert learner.msd(true) < 0.03


def test_a_copy_made_in_a_hold_ends_it_at_the_same_sample():
    x = np.random.default_rng(0).normal(size=6000) * np.repeat([1, 1e-3], 3000)
    d, learner = np.where(np.arange(6000) < 3000, x, 30 * np.roll(x, 1)), qstream.NLMS(4)
    learner.run(x[:3600], d[:3600])
    copy, held = learner.copy(), learner.held
    assert np.array_equal(copy.run(x[3600:], d[3600:]), learner.run(x[3600:], d[3600:]))
    assert copy.held == learner.held > held
    assert learner.msd([0, 30, 0, 0]) < 1e-6


def test_nlms_takes_10_db_off_a_real_echo(recordings):
    x, d = (wavfile.read(recordings / f"audio/echo_{name}.wav")[1] * 1.0 for name in ("lpb", "mic"))
    x = np.pad(x, (0, len(d)))[: len(d)]
    error = qstream.NLMS(taps=2000).run(x, d).error
    assert d @ d > 10 * error @ error
