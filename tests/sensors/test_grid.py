import numpy as np
import pytest

from sensors.grid import Grid, Jump, Modulation, Ramp, Sag

ROTATIONS = np.exp(2j * np.pi / 3 * np.arange(3))


def clean(**options):
    return Grid(**{"unbalance": 0, "snr_db": np.inf} | options)


def test_reads_give_the_same_samples_however_they_are_cut():
    events = [Ramp(0.01, 0.02, 1), Jump(0.02, 10), Sag(0.01, 0.01, 0.5, (1,))]
    options = {"unbalance": [0, 0.1j], "harmonics": {5: 0.1}, "wander": 0.1, "events": events}
    whole, cut = (Grid(**options, seed=3) for _ in range(2))
    pieces = [cut.read(n) for n in (1, 0, 7, 1, 191)]
    assert np.array_equal(whole.read(200), np.concatenate(pieces))


def test_sequences_and_harmonics_have_the_sizes_asked_for():
    meters = clean(unbalance=[0.1, 0.03j], harmonics={5: 0.04, 7: 0.02}).read(64)
    spectra = np.abs(np.fft.fft(meters @ ROTATIONS, axis=0)) / (64 * 1.5 * np.sqrt(2) * 230)
    expected = np.zeros((64, 2))
    expected[[1, -1, -5, 7]] = [[1, 1], [0.1, 0.03], [0.04, 0.04], [0.02, 0.02]]
    assert spectra == pytest.approx(expected, abs=1e-12)


def test_the_phase_advances_at_the_stated_frequency():
    grid = clean(wander=0.05, events=[Ramp(0.5, 1.0, -1.0)])
    phase = np.unwrap(np.angle(grid.read(6400) @ ROTATIONS))
    midpoints = (np.arange(6399) + 0.5) / 3200
    assert np.diff(phase) * 3200 / (2 * np.pi) == pytest.approx(grid.frequency_at(midpoints))


def test_jumps_and_sags_recur():
    events = [Jump(0.105, 10, every=0.2), Sag(0.045, 0.02, 0.3, every=0.2)]
    ratio = (clean(events=events).read(1280) @ ROTATIONS) / (clean().read(1280) @ ROTATIONS)
    at = ratio[(np.array([0.0, 0.05, 0.11, 0.25, 0.31]) * 3200).astype(int)]
    assert np.abs(at) == pytest.approx([1, 0.3, 1, 0.3, 1])
    assert np.degrees(np.angle(at)) == pytest.approx([0, 0, 10, 10, 20], abs=1e-9)


def test_noise_has_the_stated_ratio():
    noise = clean(snr_db=40, seed=1).read(20_000) - clean().read(20_000)
    assert noise.std() == pytest.approx(2.3, rel=0.02)


def test_a_harmonic_that_would_alias_is_refused():
    with pytest.raises(ValueError, match="2500 Hz"):
        Grid(harmonics={50: 0.01})


def test_the_true_phasors_and_frequency_are_those_of_the_samples():
    events = [Modulation(2, 0.1, 0.1), Sag(0.2, 0.1, 0.5, (1,)), Ramp(0.1, 0.3, 1)]
    grid, t = clean(frequency=51, unbalance=0.1j, events=events), np.arange(3200) / 3200
    phasors = grid.phasors_at(t, 50)
    wave = np.sqrt(2) * (phasors * np.exp(2j * np.pi * 50 * t)[:, None]).real
    assert grid.read(3200) == pytest.approx(wave, abs=1e-6)
    turning = np.gradient(np.unwrap(np.angle(phasors[:, 0])), t) / (2 * np.pi)
    assert 50 + turning == pytest.approx(grid.frequency_at(t), abs=1e-3)


def test_a_tone_is_added_at_its_own_frequency():
    spectrum = np.abs(np.fft.rfft(clean(tones={75: 0.1}).read(3200)[:, 0]))
    assert spectrum[75] / spectrum[50] == pytest.approx(0.1)
