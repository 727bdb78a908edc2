"""The QLMS beamformer on an array of crossed dipoles."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from qstream.core.arrays import Floats
from qstream.experiments.outcome import Claim, Outcome, Track, decibels, panels
from qstream.filters import QLMS
from sensors.array import PUBLISHED_POSITIONS, PUBLISHED_SOURCES, AntennaArray, Source

MU = 1e-6
STOPS = (1200, 5000, 10_000)
"""The counts of samples after which the beam is drawn. The first gives the published error."""
ANGLES = np.arange(-90.0, 91.0)
_PUBLISHED_DB = -10
_AVERAGED = 20


def run(track: Track, *, trials: int = 100) -> Outcome:
    """Errors are over the wanted source's power, and beams are mean power gains."""
    scene, power = AntennaArray(), PUBLISHED_SOURCES[0].power
    errors, gains = np.zeros(STOPS[-1]), np.zeros((len(STOPS), len(ANGLES)))
    for trial in track(range(trials)):
        array, qlms = AntennaArray(seed=trial), QLMS(taps=len(PUBLISHED_POSITIONS), mu=MU)
        for index, (start, stop) in enumerate(itertools.pairwise((0, *STOPS))):
            errors[start:stop] += np.sum(qlms.run(*array.read(stop - start)).error ** 2, axis=1)
            weights = qlms.weights
            gains[index] += [scene.gain(weights, Source(angle)) for angle in ANGLES]
    errors /= trials * power
    floor = float(decibels(1 / (1 + scene.sinr(scene.truth["weights"]))))

    beams = decibels(gains / trials)
    error_db = [float(decibels(errors[stop - _AVERAGED : stop].mean())) for stop in STOPS]
    angles = [source.angle for source in PUBLISHED_SOURCES]
    gain_db = beams[:, np.searchsorted(ANGLES, angles)]
    wanted, *nulls = gain_db[-1]
    claims = [
        Claim(
            f"The beamformer's error reaches about {_PUBLISHED_DB} dB",
            f"{error_db[0]:.1f} dB after {STOPS[0]:,} samples, and {error_db[-1]:.1f} dB after "
            f"{STOPS[-1]:,}",
            error_db[-1] <= _PUBLISHED_DB,
        ),
        Claim(
            "The beam keeps the source at 0°, and nulls 30° and -20°",
            f"Gains of {wanted:.2f}, {nulls[0]:.0f} and {nulls[1]:.0f} dB",
            bool(abs(wanted) < 1 and max(nulls) < -20),
        ),
    ]
    measured = {
        "trials": trials,
        "samples": STOPS,
        "error_db": error_db,
        "wiener_error_db": floor,
        "angles": angles,
        "gain_db": gain_db.tolist(),
    }
    figures = {"beam-learning": _draw_learning(errors, floor), "beam-pattern": _draw_beams(beams)}
    return Outcome(claims, [], measured, figures)


def _draw_learning(errors: Floats, floor: float) -> Figure:
    figure, axes = panels(f"The QLMS beamformer's learning curve (μ = {MU:g})", 1, 1, 3.5)
    axes.plot(decibels(errors), linewidth=0.5, label="QLMS")
    axes.axhline(_PUBLISHED_DB, color="C3", linestyle="--", label="Published error")
    axes.axhline(floor, color="k", linestyle=":", label="Wiener floor")
    axes.set(xlabel="Sample", ylabel="Error over source power, dB")
    axes.legend()
    return figure


def _draw_beams(beams: Floats) -> Figure:
    figure, axes = panels("The QLMS beam pattern, with the three sources dotted", 1, 1, 3.5)
    for stop, beam in zip(STOPS, beams, strict=True):
        axes.plot(ANGLES, beam, linewidth=1, label=f"After {stop:,} samples")
    for source in PUBLISHED_SOURCES:
        axes.axvline(source.angle, color="k", linestyle=":")
    axes.set(xlabel="Angle, degrees", ylabel="Gain, dB", xlim=(-90, 90), ylim=(-70, 5))
    figure.legend(loc="outside lower center", ncols=len(STOPS))
    return figure
