"""Directions from a covariance: the count by minimum description length, the angles by MUSIC."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qstream.toolkit import Array, Complexes, Floats, steer

_DYNAMIC_RANGE = 1e-10
"""Eigenvalues below this share of the largest are rounding, as in samples without noise."""
_MISFIT = 0.3
"""The most of a source's steering vector that may lie in the noise subspace, over a random one's.
It admits phase errors of about 25°, and no peak that is due to unequal noise."""
_SAME_SOURCE = 0.95
"""Steering vectors this alike (squared cosine) are one source that moves or scatters."""
_ALIAS, _EXACT_ALIAS = 0.99, 1 - 1e-5
_POINTS_A_BEAM = 32
_SWEEPS, _SETTLED = 20, 0.01
_UNEQUAL_NOISE = 2.5
"""The spread of the channels' noise powers that must not be counted as sources: ±2 dB."""
_STRONG = 4.0
_DEAD = 1e-2
"""A channel with less than this share of the median power is left out."""


class Source(NamedTuple):
    angle: float
    snr: float
    """At one sensor, as a ratio of powers."""
    aliases: list[float]
    """Other angles with the same steering vector, the nearest to broadside first."""


class Estimate(NamedTuple):
    sources: list[Source]
    """The strongest first."""
    unexplained: bool
    """Whether a strong signal arrives, yet no direction fits it."""
    spectrum: Floats
    """MUSIC's pseudo-spectrum at `Music.angles`, in dB below its peak."""
    moved: bool = False
    """Whether it stands in for a longer record, over which a source moved."""


def search_step(positions: Floats) -> float:
    """Degrees between the angles that are searched: a share of the narrowest beam."""
    aperture = float(np.linalg.norm(np.ptp(positions[:, :2], axis=0)))
    return 1 / math.ceil(max(2, _POINTS_A_BEAM * math.radians(aperture)))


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

    def steer(self, angles: Array) -> Complexes:
        return steer(self._positions, angles, self._elevation)

    def estimate(self, covariance: Complexes, snapshots: float, count: int | None) -> Estimate:
        """Find `count` sources, or as many as there are."""
        live = live_channels(covariance)
        if not live.all():
            rest = Music(self._positions[live], self._elevation, self.angles)
            count = count and min(count, int(live.sum()) - 1)
            return rest.estimate(covariance[np.ix_(live, live)], snapshots, count)
        covariance = covariance / covariance.trace().real
        values, vectors = np.linalg.eigh(covariance)
        values = np.maximum(values, _DYNAMIC_RANGE * values[-1])
        rank, sources = count or _rank(values, snapshots), list[Source]()
        # A source that moves or scatters fills more than one eigenvector, so fewer may fit better.
        dimensions, misfit = rank, _energies(self._steering @ vectors[:, :-1].conj())
        while dimensions:
            noise = vectors[:, :-dimensions].conj()
            trial = _misfits(noise, self._steering)
            angles, depths = self._minima(trial, functools.partial(_misfits, noise))
            fitting = angles if count else angles[depths < _MISFIT * noise.shape[1]]
            groups = self._group(fitting, dimensions, _EXACT_ALIAS if count else _SAME_SOURCE)
            found = self._weigh(groups, covariance, values, None if count else snapshots)
            if not self._includes(found, sources):
                break
            sources, misfit = found, trial
            dimensions = 0 if count or len(found) == dimensions else len(found) or dimensions - 1
        if count and count > max(_rank(values, snapshots), 1):
            sources = self._weigh(self._project(covariance, count), covariance, values, None)
        each = misfit[1 :: self._each_degree][: len(self.angles)] + _DYNAMIC_RANGE
        unexplained = not sources and rank > 0 and values[-1] > _STRONG * values[:-1].mean()
        return Estimate(sources, bool(unexplained), 10 * np.log10(each.min() / each))

    def _project(self, covariance: Complexes, count: int) -> list[list[float]]:
        """Maximum likelihood by alternating projection (Ziskind and Wax), for sources that share
        an eigenvector, as the paths of one signal do. Each in turn is fitted beside the others."""
        groups: list[list[float]] = []
        for turn in range(_SWEEPS * count):
            before = groups.pop(0)[0] if turn >= count else math.inf
            others = self.steer(np.array([group[0] for group in groups]))
            beyond = np.eye(len(covariance), dtype=complex) - np.linalg.pinv(others) @ others
            cost = functools.partial(_unexplained, covariance, beyond)
            groups += self._group(self._minima(cost(self._steering), cost)[0], 1, _EXACT_ALIAS)
            if not groups or (turn >= 2 * count and abs(groups[-1][0] - before) < _SETTLED):
                break
        return groups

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
        if self._widest == 90:
            angles = np.degrees(np.arcsin(np.sin(np.radians(angles))))
        order = np.argsort(depths, kind="stable")
        return (angles[order] + 180) % 360 - 180, depths[order]

    def _group(self, angles: Floats, most: int, same: float) -> list[list[float]]:
        """For each of the best distinct peaks, its angle and then its aliases."""
        vectors = self.steer(angles)
        alike = np.abs(vectors @ vectors.conj().T / len(self._positions)) ** 2
        free, groups = np.ones(len(angles), bool), list[list[float]]()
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
        found: list[list[float]],
        covariance: Complexes,
        values: Floats,
        snapshots: float | None,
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


def _unexplained(covariance: Complexes, beyond: Complexes, steering: Complexes) -> Floats:
    """Less the power that each steering vector explains, once projected `beyond` other sources."""
    new = steering @ beyond
    explained = np.sum(new.conj() @ covariance * new, axis=1).real
    return np.asarray(-explained / (_energies(new) + 1e-6))


def _energies(rows: Array) -> Floats:
    floats = np.ascontiguousarray(rows).view(np.float64)
    return np.asarray(np.einsum("ij,ij->i", floats, floats))
