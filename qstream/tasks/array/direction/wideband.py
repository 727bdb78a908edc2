"""Directions from the covariances of many bands, by normalised MUSIC.

Each band's pseudo-spectrum is scaled to a peak of 1, so that all bands have the same vote. A room
fills every eigenvector, so sources are counted by the share of the bands that agree on each.
A lone source's angle is then taken from its onsets, which arrive ahead of their echoes.
"""

import math

import numpy as np

from qstream.tasks.array.direction.music import Estimate, Source, live_channels
from qstream.tasks.array.subbands import band_steering
from qstream.toolkit import Array, Complexes, Flag, Floats, Integers

_FEWEST_BANDS = 2
_INDEPENDENT = 0.5
"""The share of overlapping frames that count as independent."""
_MARGIN = 1.5
"""On the largest eigenvalue that noise alone gives a band, by Marchenko and Pastur."""
_MISFIT, _AGREEING = 0.45, 0.25
"""A band agrees with an angle whose misfit is below this share of the usual one. A source needs
this share of the bands."""
_DISTINCT = 0.05
"""Steering vectors that differ less, as a squared sine, are one source's."""
_GAP, _STRONG = 2.0, 4.0
"""Ratios of an eigenvalue to the next."""
_BEYOND_DIFFUSE = 1.25
_SAME_SOURCE = 10.0
"""Degrees."""
_ONSET_SHARPNESS = 8
_ROUNDING = 1e-6
_RIDGE = 0.01
"""Keeps the powers of sources finite in the low bands, where they sound alike."""


class WidebandMusic:
    """One array's search. `leads` (angles, sensors) are in samples, and `size` is a frame's."""

    def __init__(self, leads: Floats, angles: Floats, size: int) -> None:
        self.angles, self._is_line = angles, angles[0] == -90
        self._steering = band_steering(leads, size).astype(np.complex64)
        crossing = np.ptp(leads, axis=1).max()
        # A band has some width, so one source also fills a second eigenvector up to this share.
        self._spread = (np.pi * crossing / size) ** 2
        # Below this, sound from all sides is coherent too.
        self._is_resolving = crossing * np.fft.rfftfreq(size) > 1 / 3
        coherences = self._steering.mT @ self._steering.conj() / len(angles)
        self._diffuse = np.linalg.eigvalsh(coherences)[:, -1]
        """The largest eigenvalue that sound from all sides gives each band."""
        apart = np.abs(np.arange(-size // 2, size // 2 + 1))
        self._sidelobes = (apart > 1) / (4 * np.maximum(apart - 0.5, 1) ** 2 - 1) ** 2

    def estimate(
        self, covariances: Complexes, onsets: Complexes, frames: float, count: int | None
    ) -> Estimate:
        """Find `count` sources, or as many as there are, up to half as many as the sensors."""
        live = live_channels(covariances.sum(axis=0))
        dead, sensors = tuple(np.flatnonzero(~live).tolist()), int(live.sum())
        covariances, steering = covariances[:, live][:, :, live], self._steering
        steering = steering[..., live] if dead else steering
        values, vectors = np.linalg.eigh(_coherences(covariances))
        most = min(count or sensors // 2, sensors - 1)
        signals = self._are_signals(values, frames)[:, :most]
        signals &= self._are_own(covariances.trace(axis1=1, axis2=2).real)[:, None]
        if signals[:, 0].sum() < _FEWEST_BANDS:
            if not count:
                return Estimate([], 0, np.zeros(len(self.angles)), dead=dead)
            signals[:] = True
        heard = signals[:, 0]
        modes = (vectors[..., : -most - 1 : -1] * signals[:, None])[heard]
        # Sound from all sides has eigenvalues in pairs, and can mimic sources in a few bands.
        gaps = values[:, :0:-1] > _GAP * values[:, -2::-1]
        clear = gaps | (values[:, -1:] > _BEYOND_DIFFUSE * self._diffuse[:, None])
        found, spectrum = self._vote(steering[heard], modes, None if count else clear[heard])

        strong = heard & self._is_resolving & (values[:, -1] > _STRONG * values[:, -2])
        flag = Flag.NO_SIGNAL if not found and strong.sum() > _AGREEING * heard.sum() else 0
        peaks = self._peaks(spectrum)[: 1 if flag else found]
        angles = [self._refine(spectrum, place) for place in peaks]
        if found == len(angles) == 1:
            onsets = onsets[np.ix_(heard, live, live)]
            angles = self._from_onsets(onsets, steering[heard], modes[..., 0], peaks[0]) or angles
        snrs = _snrs(covariances[1:], steering[1:, peaks]).tolist()
        sources = [Source(angle, snr, []) for angle, snr in zip(angles, snrs, strict=True)]
        sources.sort(key=lambda source: -source.snr)
        return Estimate(sources, flag, 10 * np.log10(spectrum / spectrum.max()), dead=dead)

    def _are_signals(self, values: Floats, frames: float) -> Array:
        """Which of each band's eigenvalues, the largest first, stand out from those below them."""
        sensors = values.shape[1]
        below = np.cumsum(values[:, :-1], axis=1) / np.arange(1, sensors)
        edge = _MARGIN * (1 + math.sqrt(sensors / (_INDEPENDENT * frames))) ** 2
        least = np.maximum(edge * below, self._spread * values[:, -1:])
        return np.asarray(values[:, 1:] > least)[:, ::-1]

    def _are_own(self, powers: Floats) -> Array:
        """Which bands hold more than the window's sidelobes bring from others, as from mains hum.

        The first two hold what is left of a DC offset, and the last has no phase.
        """
        own = powers > 4 * np.convolve(self._sidelobes, powers, "valid")
        own[[0, 1, -1]] = False
        return np.asarray(own)

    def _vote(self, steering: Array, modes: Complexes, clear: Array | None) -> tuple[int, Floats]:
        """The count of sources, and the spectrum for it. `modes` are (bands, sensors, rank).

        `clear` (bands, rank) says which bands can show that there are any. Without it, each mode is
        a source.
        """
        misfits = np.full(steering.shape[:2], steering.shape[2], np.float32)
        found, spectra = 0, list[Floats]()
        for rank, mode in enumerate(modes.conj().astype(np.complex64).transpose(2, 0, 1), 1):
            misfits = np.maximum(
                misfits - np.abs(steering @ mode[..., None])[..., 0] ** 2, _ROUNDING
            )
            spectra.append(np.mean(misfits.min(axis=1, keepdims=True) / misfits, 0, dtype=float))
            peaks = self._peaks(spectra[-1])[:rank]
            if clear is None or (
                len(peaks) == rank
                and _agree(misfits, steering, peaks, clear[:, rank - 1] | (found > 0))
            ):
                found = rank
            elif found:
                break
        return found, spectra[max(found - 1, 0)]

    def _from_onsets(
        self, onsets: Complexes, steering: Array, plain: Complexes, peak: int
    ) -> list[float]:
        """The angle that the onsets give, if it is near this `peak` of the `plain` modes and fits
        better. A steady sound has no onsets but those of its noise."""
        modes = np.linalg.eigh(_coherences(onsets))[1][..., -1:]
        _, spectrum = self._vote(steering, modes, None)
        return [
            self._refine(spectrum, place)
            for place in self._peaks(spectrum)[:1]
            if abs(math.remainder(self.angles[place] - self.angles[peak], 360)) < _SAME_SOURCE
            and _fit(steering[:, place], modes[..., 0]) > _fit(steering[:, peak], plain)
        ]

    def _padded(self, spectrum: Floats) -> Floats:
        return np.pad(spectrum, 1, "reflect" if self._is_line else "wrap")

    def _peaks(self, spectrum: Floats) -> Integers:
        """Their places, the highest first."""
        padded = self._padded(spectrum)
        places = np.flatnonzero((spectrum > padded[:-2]) & (spectrum >= padded[2:]))
        return places[np.argsort(-spectrum[places], kind="stable")]

    def _refine(self, spectrum: Floats, place: int) -> float:
        """A peak's angle. Near it, the inverse of the spectrum is a parabola."""
        before, at, after = 1 / self._padded(spectrum)[place : place + 3]
        angle = self.angles[place] + (before - after) / (2 * (before - 2 * at + after))
        return math.remainder(angle, 360)


def onset_weights(powers: Floats, before: Floats) -> Floats:
    """For powers (frames, bands): weights that level them, and pick those that have just risen.

    `before` holds the two frames before these, and is moved on.
    """
    series = np.concatenate([before, powers])
    before[...], earlier, now = series[-2:], np.maximum(series[:-2], series[1:-1]), powers + 1e-300
    return np.asarray((earlier > 0) * (now / (now + earlier)) ** _ONSET_SHARPNESS / now)


def _coherences(covariances: Complexes) -> Complexes:
    """With 1 on the diagonal, so that neither the microphones' gains nor their noise count."""
    levels = np.sqrt(covariances.diagonal(axis1=1, axis2=2).real)
    levels += 1e-9 * levels.max() + 1e-150
    return np.asarray(covariances / levels[:, :, None] / levels[:, None])


def _fit(steering: Array, modes: Complexes) -> float:
    return float(np.sum(np.abs(np.vecdot(steering, modes)) ** 2))


def _agree(misfits: Array, steering: Array, peaks: Integers, voters: Array) -> bool:
    """Whether enough bands agree with every peak. Its misfit must be well below the mean, and well
    below its distance from the span of the other peaks."""
    a = steering[:, peaks].astype(complex)
    inverse = np.linalg.inv(a @ a.conj().mT + _ROUNDING * np.eye(len(peaks)))
    distances = 1 / inverse.diagonal(0, 1, 2).real
    usual = np.minimum(misfits.mean(axis=1, keepdims=True), distances)
    agreeing = (misfits[:, peaks] < _MISFIT * usual) & (distances > _DISTINCT * a.shape[2])
    return bool((agreeing.T & voters).mean(axis=1).min() > _AGREEING)


def _snrs(covariances: Complexes, steering: Array) -> Floats:
    """Each source's power by least squares, over all that the sources leave, in the whole band."""
    (_, count, sensors), a = steering.shape, steering.astype(complex).mT
    gram = a.conj().mT @ a
    beams = np.linalg.solve(gram + _RIDGE * sensors * (count > 1) * np.eye(count), a.conj().mT)
    left = np.eye(sensors) - a @ beams
    noise = np.sum(left @ covariances * left.conj(), axis=(1, 2)).real / (sensors - count)
    powers = np.sum(
        (beams @ covariances - noise[:, None, None] * beams) * beams.conj(), axis=(0, 2)
    )
    return np.asarray(np.maximum(powers.real / (noise.sum() + 1e-300), _ROUNDING))
