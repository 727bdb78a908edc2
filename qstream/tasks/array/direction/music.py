"""Directions from a covariance: the count by minimum description length, the angles by MUSIC."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from qstream.tasks.array.direction.paths import fit_paths, misfit
from qstream.tasks.array.geometry import steer
from qstream.toolkit import Array, Complexes, Flag, Floats

_DYNAMIC_RANGE = 1e-10
"""Eigenvalues below this share of the largest are rounding, as in samples without noise."""
_MISFIT = 0.3
"""The most of a source's steering vector that may lie in the noise subspace, over a random one's.
It admits phase errors of about 25°, and no peak that is due to unequal noise."""
_SAME_SOURCE = 0.95
"""Steering vectors this alike (squared cosine) are one source that moves or scatters."""
_ALIAS, _EXACT_ALIAS = 0.99, 1 - 1e-5
_POINTS_A_BEAM = 32
_PAIR_POINTS_A_BEAM, _MOST_PAIR_POINTS = 4, 360
_UNEQUAL_NOISE = 2.5
"""The spread of the channels' noise powers that must not be counted as sources: ±2 dB."""
_STRONG = 4.0
_DEAD = 1e-2
"""A channel with less than this share of the median power is left out."""
_CLOSE_FIT = 0.015
"""The share of a carrier's power that may fit no direction: phase errors of about 8°. Random
offsets on five antennas fit as well in under 1% of cases."""
_LOOSE_FIT = 0.07
"""A mean that fits this well may be a carrier on an uncalibrated array."""
_CLOSE_PAIR, _LOOSE_PAIR = 0.05, 1.0
"""The same two for a carrier and its echo, as shares of `_chance_fit`."""
_ONE_CHANNEL = 0.6
"""A mode with more of its power in one channel is that receiver's own noise."""
FEWEST_A_SENSOR = 2
"""Independent snapshots. With fewer, noise looks like sources."""
_WHITE = 0.5
"""Noise that seems to fill more of the band than this is taken as white."""
_DOUBT = 0.5
"""A measured bandwidth scatters, and ghosts come if it is too wide. So this share is counted."""
_ONE_PATH = 0.02
"""A signal is searched for an echo if a greater share of it is left unexplained."""
_CHANCE = 1e-3
"""Roughly how often channel errors may pass for an echo at any one angle."""

Groups: TypeAlias = list[list[float]]
"""For each source, its angle and then its aliases."""


class SnapshotMoments(NamedTuple):
    """What is known of the calibrated snapshots. Crossed dipoles have two polarisations."""

    covariance: Complexes
    """With the mean in it."""
    means: Complexes
    """(polarisations, sensors)."""
    latest: Complexes
    """(polarisations, time, sensors)."""
    snapshots: float

    @property
    def centred(self) -> Complexes:
        """The covariance about the mean."""
        rounding = _DYNAMIC_RANGE * self.covariance.trace().real * np.eye(len(self.covariance))
        return np.asarray(self.covariance - self.means.T @ self.means.conj() + rounding)

    def of(self, channels: Array) -> "SnapshotMoments":
        covariance = self.covariance[np.ix_(channels, channels)]
        return SnapshotMoments(
            covariance, self.means[:, channels], self.latest[..., channels], self[3]
        )


class Source(NamedTuple):
    angle: float
    snr: float
    """At one sensor, as a ratio of powers."""
    aliases: list[float]
    """Other angles with the same steering vector, the nearest to broadside first."""


class Estimate(NamedTuple):
    sources: list[Source]
    """The strongest first."""
    flag: int
    """With one, there is no count. `NO_SIGNAL`: a strong signal fits no direction, and its source
    is the nearest. `WARMING_UP`: too few snapshots are independent. `MAYBE_CARRIER`: the mean that
    was removed nearly fits a direction."""
    spectrum: Floats
    """MUSIC's pseudo-spectrum at `Music.angles`, in dB below its peak."""
    moved: bool = False
    """Whether it stands in for a longer record, over which a source moved."""
    offset: float = 0.0
    """The power of the mean that was removed, over that of the noise."""
    dead: tuple[int, ...] = ()
    """The channels that were left out."""


def search_step(positions: Floats) -> float:
    """Degrees between the angles that are searched: a share of the narrowest beam."""
    return 1 / math.ceil(max(2, _POINTS_A_BEAM * math.radians(_aperture(positions))))


def _aperture(positions: Floats) -> float:
    return float(np.linalg.norm(np.ptp(positions[:, :2], axis=0)))


class Music:
    """One array's search. Positions are in wavelengths, and `angles` are `whole_degrees`."""

    def __init__(self, positions: Floats, elevation: float, angles: Floats) -> None:
        self._positions, self._elevation, self.angles = positions, elevation, angles
        self._widest, self._step = -self.angles[0], search_step(positions)
        self._each_degree = round(1 / self._step)
        # A point beyond each end lets a peak lie on it.
        reach = round(self._widest) * self._each_degree + 1
        self._grid = np.arange(-reach, reach + 1) * self._step
        self._steering = self.steer(self._grid)
        beams = max(2 * math.pi * _aperture(positions), 6)
        points = min(round(_PAIR_POINTS_A_BEAM * beams * self._widest / 90), _MOST_PAIR_POINTS)
        self._pair_grid = ((np.arange(points) + 0.5) * 2 / points - 1) * self._widest

    def steer(self, angles: Array) -> Complexes:
        return steer(self._positions, angles, self._elevation)

    def estimate(
        self, moments: SnapshotMoments, count: int | None, remove_mean: bool | None
    ) -> Estimate:
        """Find `count` sources, or as many as there are."""
        covariance = moments.centred
        live = live_channels(covariance)
        if not live.all():
            rest = Music(self._positions[live], self._elevation, self.angles)
            count = count and min(count, int(live.sum()) - 1)
            dead = tuple(np.flatnonzero(~live).tolist())
            return rest.estimate(moments.of(live), count, remove_mean)._replace(dead=dead)
        values, vectors = np.linalg.eigh(covariance)
        share = _noise_bandwidth(moments.latest, values, vectors)
        snapshots = share * moments.snapshots
        doubtful = False
        if remove_mean is None:
            surely, maybe = self._is_carrier(moments.means, values, vectors, snapshots)
            remove_mean, doubtful = not surely, maybe and not surely
        offset = remove_mean * float(_energies(moments.means).sum() / len(values) / values[0])
        covariance = covariance if remove_mean else moments.covariance
        covariance = covariance / covariance.trace().real
        if count or snapshots >= FEWEST_A_SENSOR * len(values):
            found = self._find(covariance, snapshots * (1 if share == 1 else _DOUBT), count)
        else:
            found = self._strongest(covariance, Flag.WARMING_UP)
        return found._replace(offset=offset, flag=found.flag or doubtful * Flag.MAYBE_CARRIER)

    def _is_carrier(
        self, means: Complexes, values: Floats, modes: Complexes, snapshots: float
    ) -> tuple[bool, bool]:
        """Whether the mean surely is a carrier, and whether it may be a strong one.

        It must fit one path or two, to within channel errors and its own scatter. `values` and
        `modes` are the eigenvalues and eigenvectors of the covariance about it.
        """
        scatter, sensors = 2 * values / snapshots, len(modes)
        power = np.maximum(_energies(modes.conj().T @ means.T) - 2 * scatter, 0).sum()

        def fits(share: float) -> bool:
            whiten = modes.conj() / np.sqrt(scatter + share * power / sensors)
            mean, steering = means @ whiten, self._steering @ whiten
            explained = _energies(steering.conj() @ mean.T) / _energies(steering)
            return bool(_energies(mean).sum() - explained.max() < sensors)

        if (close := fits(_CLOSE_FIT)) or power < _STRONG * values[0]:
            return close, False
        if not (chance := _chance_fit(sensors, 1) * power):
            return False, fits(_LOOSE_FIT)
        pair = self.steer(fit_paths(self.steer, self._pair_grid, means.T, 2))
        left = misfit(means.T, pair) * _energies(means).sum() / chance
        return bool(left < _CLOSE_PAIR), bool(left < _LOOSE_PAIR) or fits(_LOOSE_FIT)

    def _find(self, covariance: Complexes, snapshots: float, count: int | None) -> Estimate:
        values, vectors = _modes(covariance)
        rank, weigh = _rank(values, snapshots), functools.partial(self._weigh, covariance, values)
        if count:
            sources, costs = self._music(vectors, count, weigh, counted=False)
        else:
            weigh = functools.partial(weigh, snapshots=snapshots)
            sources, costs = self._music(vectors, rank, weigh, counted=True)

        noise = values[: len(values) - rank].mean()
        strong = min(rank, int(np.count_nonzero(values > _STRONG * noise)))
        if count and count > max(rank, 1):
            signal = vectors * np.sqrt(np.maximum(values - noise, 0))
            sources = weigh(self._paths(signal, count, _EXACT_ALIAS))
        elif strong and not count:
            modes = vectors[:, -strong:]
            sources = weigh(self._echoes(modes, sources)) or sources
            if not sources:
                return self._strongest(covariance, Flag.NO_SIGNAL)
            if len(sources) < strong and self._unexplained(modes, sources) > _MISFIT:
                nearest = functools.partial(self._weigh, covariance, values)
                sources, costs = self._music(vectors, strong, nearest, counted=False)
                return Estimate(sources, Flag.NO_SIGNAL, self._spectrum(costs))
        return Estimate(sources, 0, self._spectrum(costs))

    def _strongest(self, covariance: Complexes, flag: Flag) -> Estimate:
        """The direction nearest to the strongest mode. In few snapshots, that must stand out and
        fit closely."""
        values, vectors = _modes(covariance)
        cost = functools.partial(_misfits, vectors[:, :-1].conj())
        costs = cost(self._steering)
        angles, depths = self._minima(costs, cost)
        if flag == Flag.WARMING_UP:
            angles = angles[
                (depths < _CLOSE_FIT * len(values)) & (values[-1] > _STRONG * values[-2])
            ]
        best = self._group(angles, 1, _SAME_SOURCE)
        return Estimate(self._weigh(covariance, values, best), flag, self._spectrum(costs))

    def _spectrum(self, costs: Floats) -> Floats:
        each = costs[1 :: self._each_degree][: len(self.angles)] + _DYNAMIC_RANGE
        return np.asarray(10 * np.log10(each.min() / each))

    def _music(
        self,
        vectors: Complexes,
        dimensions: int,
        weigh: Callable[[Groups], list[Source]],
        *,
        counted: bool,
    ) -> tuple[list[Source], Floats]:
        """The sources in a signal subspace, and the cost at each angle of the grid.

        If its dimensions were `counted`, fewer may fit better: a source that moves or scatters
        fills more than one eigenvector.
        """
        sources, costs = list[Source](), _misfits(vectors[:, :-1].conj(), self._steering)
        while dimensions:
            cost = functools.partial(_misfits, vectors[:, :-dimensions].conj())
            trial = cost(self._steering)
            angles, depths = self._minima(trial, cost)
            if not counted:
                return weigh(self._group(angles, dimensions, _EXACT_ALIAS)), trial
            fitting = angles[depths < _MISFIT * (len(vectors) - dimensions)]
            found = weigh(self._group(fitting, dimensions, _SAME_SOURCE))
            if not self._includes(found, sources):
                break
            sources, costs = found, trial
            dimensions = 0 if len(found) == dimensions else len(found) or dimensions - 1
        return sources, costs

    def _echoes(self, modes: Complexes, sources: list[Source]) -> Groups:
        """One path more than there are modes, if the `sources` leave any of them unexplained, and
        the paths fit better than they would fit channel errors.

        The modes count alike, or the paths would go to fit the channel errors of the strongest.
        """
        rank, chance = modes.shape[1], _chance_fit(*modes.shape)
        if not chance or (before := self._unexplained(modes, sources)) < _ONE_PATH:
            return []
        angles = np.array([source.angle for source in sources])
        surest = angles[np.argsort(-_energies(self.steer(angles) @ modes.conj()))[: rank - 1]]
        paths = self._paths(modes, rank + 1, _SAME_SOURCE, surest.tolist())
        after = rank * misfit(modes, self.steer(np.array([path[0] for path in paths])))
        return paths if after < chance * min(before, _MISFIT) and len(paths) > rank else []

    def _unexplained(self, modes: Complexes, sources: list[Source]) -> float:
        """The greatest share of a mode that the sources leave. If there are more modes, the angles
        beside each source count too, since it fills them as it moves."""
        beside = self._step * np.arange(1 + max(modes.shape[1] - len(sources), 0))
        steering = self.steer(np.add.outer([source.angle for source in sources], beside))
        shared = modes.T[np.abs(modes).max(axis=0) ** 2 < _ONE_CHANNEL]
        return max((misfit(mode, steering) for mode in shared), default=0.0)

    def _paths(
        self, signal: Complexes, count: int, same: float, known: Sequence[float] = ()
    ) -> Groups:
        """The distinct angles of `count` paths that may be coherent, each with its aliases."""
        angles = self._wrap(fit_paths(self.steer, self._pair_grid, signal, count, known))
        for own in self.steer(angles):
            cost = functools.partial(_unlikeness, own)
            peaks, depths = self._minima(cost(self._steering), cost)
            angles = np.append(angles, peaks[depths < 1 - _ALIAS])
        return self._group(angles, count, same)

    def _includes(self, found: list[Source], earlier: list[Source]) -> bool:
        if not (earlier and found):
            return not earlier
        new, old = (self.steer(np.array([s.angle for s in each])) for each in (found, earlier))
        alike = np.abs(new @ old.conj().T / len(self._positions)) ** 2
        return bool((alike.max(axis=0) > _SAME_SOURCE).all())

    def _minima(self, misfit: Floats, cost: Callable[[Complexes], Floats]) -> tuple[Floats, Floats]:
        """The angles and depths of the local minima, deepest first, by ever finer parabolas."""
        inner = misfit[1:-1]
        angles = self._grid[1:-1][(inner <= misfit[:-2]) & (inner < misfit[2:])]
        for step in (self._step, self._step / 8, self._step / 64):
            around = self.steer(np.add.outer([-step, 0, step], angles))
            before, depths, after = cost(around).reshape(3, -1)
            curvature = np.maximum(before - 2 * depths + after, np.finfo(float).tiny ** 0.5)
            angles = angles + step * np.clip((before - after) / (2 * curvature), -4, 4)
        order = np.argsort(depths, kind="stable")
        return self._wrap(angles[order]), depths[order]

    def _wrap(self, angles: Floats) -> Floats:
        if self._widest == 90:
            angles = np.degrees(np.arcsin(np.sin(np.radians(angles))))
        return (angles + 180) % 360 - 180

    def _group(self, angles: Floats, most: int, same: float) -> Groups:
        """For each of the best distinct peaks, its angle and then its aliases."""
        vectors = self.steer(angles)
        alike = np.abs(vectors @ vectors.conj().T / len(self._positions)) ** 2
        free, groups = np.ones(len(angles), bool), Groups()
        while free.any() and len(groups) < most:
            likeness = alike[free.argmax()]
            angle = min(angles[likeness > _EXACT_ALIAS].tolist(), key=abs)
            # Peaks within one beam are no aliases: the steering vector must differ on the way.
            others = sorted(angles[likeness > _ALIAS].tolist(), key=abs)
            groups.append([angle, *(each for each in others if self._apart(angle, each))])
            free &= likeness <= same
        return groups

    def _apart(self, first: float, second: float) -> bool:
        turn = second - first if self._widest == 90 else (second - first + 180) % 360 - 180
        if abs(turn) < self._step:
            return False
        way = self.steer(first + turn * np.linspace(0, 1, 8))
        return bool(np.abs(way @ way[0].conj()).min() ** 2 < _SAME_SOURCE * way.shape[1] ** 2)

    def _weigh(
        self,
        covariance: Complexes,
        values: Floats,
        found: Groups,
        snapshots: float | None = None,
    ) -> list[Source]:
        """Fit the powers by least squares. Given `snapshots`, drop any that noise could explain."""
        while found:
            beams = np.linalg.pinv(self.steer(np.array([group[0] for group in found])).T)
            noise = values[: len(values) - len(found)].mean()
            floors = noise * _energies(beams)
            excess = np.sum(beams @ covariance * beams.conj(), axis=1).real / floors - 1
            # Four standard deviations of a beam's power, and a margin for unequal noise.
            if snapshots is None or excess.min() > 0.1 + 4 / math.sqrt(snapshots):
                snrs = np.maximum(excess * floors / noise, _DYNAMIC_RANGE).tolist()
                sources = (Source(at[0], snr, at[1:]) for at, snr in zip(found, snrs, strict=True))
                return sorted(sources, key=lambda source: -source.snr)
            del found[excess.argmin()]
        return []


def live_channels(covariance: Complexes) -> Array:
    """Which channels carry a signal; all, if that would leave fewer than two."""
    powers = covariance.diagonal().real
    live = powers > _DEAD * np.sort(powers)[len(powers) // 2]
    return np.asarray(live | (live.sum() < 2))


def _chance_fit(sensors: int, rank: int) -> float:
    """The share of channel errors that one path more than `rank` leaves, by the rarest `_CHANCE`;
    or 0 if it has too few sensors to be tested."""
    spare = sensors - rank - 2
    return float(_CHANCE ** (1 / max(spare, min(rank, 2)))) if spare > 0 else 0.0


def _modes(covariance: Complexes) -> tuple[Floats, Complexes]:
    """The eigenvalues in rising order, and their eigenvectors."""
    values, vectors = np.linalg.eigh(covariance)
    return np.maximum(values, _DYNAMIC_RANGE * values[-1]), vectors


def _noise_bandwidth(latest: Complexes, values: Floats, vectors: Complexes) -> float:
    """The share of the band that the noise fills, and so of the snapshots that are independent.

    It is mean(S)² / mean(S²), for S the spectrum of the weakest modes. The very weakest may have
    cancelled much of its own noise, so the next is heard too if the array can spare it.
    """
    if latest.shape[1] < 2 * len(values) or values[0] < 10 * _DYNAMIC_RANGE * values.sum():
        return 1.0
    weakest = slice(min(len(values) // 2, 2))
    noise = latest @ (vectors.conj() / np.sqrt(values))[:, weakest]
    spectra = np.abs(np.fft.fft(noise - noise.mean(axis=1, keepdims=True), axis=1)) ** 2
    # The mean square of a periodogram is twice that of its spectrum.
    means, squares = spectra.mean(axis=(0, 1)), np.mean(spectra**2, axis=(0, 1))
    shares = (2 * means**2 + _DYNAMIC_RANGE) / (squares + _DYNAMIC_RANGE)
    # A short record's leakage widens any spectrum by a few bins.
    return 1.0 if shares[0] > _WHITE else max(shares.min().item() - 3 / spectra.shape[1], 1e-3)


def _rank(values: Floats, snapshots: float) -> int:
    """Wax and Kailath's count (MDL) of the eigenvalues, in rising order, that are not noise."""
    sensors = len(values)
    noise = np.arange(1, sensors + 1)
    rank = sensors - noise
    spread = noise * np.log(np.cumsum(values) / noise) - np.cumsum(np.log(values))
    length = snapshots * spread + rank * (2 * sensors - rank) * math.log(snapshots) / 2
    return int(min(rank[length.argmin()], max(np.sum(values > _UNEQUAL_NOISE * values[0]), 1)))


def _misfits(noise: Complexes, steering: Complexes) -> Floats:
    """MUSIC's cost: the energy of each steering vector in the noise subspace."""
    return _energies(steering @ noise)


def _unlikeness(own: Complexes, steering: Complexes) -> Floats:
    """The squared sine between each steering vector and `own`."""
    return np.asarray(1 - np.abs(steering @ own.conj() / len(own)) ** 2)


def _energies(rows: Array) -> Floats:
    floats = np.ascontiguousarray(rows).view(np.float64)
    return np.asarray(np.einsum("ij,ij->i", floats, floats))
