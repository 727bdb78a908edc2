"""QLMS and AQLMS forecasts of simulated turbulence."""

import numpy as np
from matplotlib.figure import Figure

from qstream.core.arrays import Floats
from qstream.experiments.outcome import Claim, Finding, Outcome, Track, decibels, panels
from qstream.offline.library import forecast
from sensors.wind import Wind

TAPS, MU, HORIZON = 16, 2.5e-4, 2
SPIN_UP = 600
_FILTERS = ("QLMS", "AQLMS")
_LOCKED_DB = -10
_SMOOTHING = 25


def run(track: Track, *, samples: int = 5000, probes: int = 16, points: int = 32) -> Outcome:
    """Each probe is a trial. Errors are those of forecasts really issued `HORIZON` steps before."""
    simulator, steps, flow = Wind(probes, points=points), [], []
    for _ in track(range(SPIN_UP + samples)):
        steps.append(simulator.read(1))
        flow.append((simulator.flow.energy, simulator.flow.dissipation))
    wind = np.concatenate(steps[SPIN_UP:])
    wind = (wind - wind.mean(axis=0)) / wind.std(axis=0)
    energy, dissipation = np.mean(flow[SPIN_UP:], axis=0)

    issued = {name: _forecast(wind, name) for name in _FILTERS}
    issued |= {f"{name} on increments": _forecast(wind, f"increments-{name}") for name in _FILTERS}
    issued["Persistence"] = wind
    forecasts = {name: values[:-HORIZON] for name, values in issued.items()}
    actual = wind[HORIZON:]
    curves = {name: np.mean((f - actual) ** 2, axis=(1, 2)) for name, f in forecasts.items()}
    nmse = {name: float(decibels(curve[samples // 2 :].mean())) for name, curve in curves.items()}
    curves = {name: decibels(_smooth(curve)) for name, curve in curves.items()}
    locked = {name: int(np.argmax(curves[name] < _LOCKED_DB)) for name in _FILTERS}
    twin_gap = float(np.abs(issued["AQLMS"] - _forecast(wind, "qlms", 2 * MU)).max())

    claims = [
        Claim(
            "QLMS and AQLMS track turbulent wind two steps ahead",
            "NMSE {QLMS:.1f} and {AQLMS:.1f} dB".format(**nmse),
            max(nmse["QLMS"], nmse["AQLMS"]) < _LOCKED_DB,
        )
    ]
    findings = [
        Finding("Repeating the last value, on the same wind", f"NMSE {nmse['Persistence']:.1f} dB"),
        Finding(
            "QLMS and AQLMS on the wind's increments",
            "NMSE {QLMS on increments:.1f} and {AQLMS on increments:.1f} dB".format(**nmse),
        ),
        Finding(
            "AQLMS on wind, against QLMS",
            f"{locked['AQLMS']} samples to {_LOCKED_DB} dB against {locked['QLMS']}. Its forecasts "
            f"differ from those of QLMS at twice the step by {twin_gap:.0e}",
        ),
    ]
    measured = {
        "trials": probes,
        "samples": samples,
        "energy": energy,
        "dissipation": dissipation,
        "nmse_db": nmse,
        "samples_to_lock": locked,
        "aqlms_less_qlms_at_twice_the_step": twin_gap,
    }
    figures = {"wind-forecast": _draw(actual, forecasts, curves)}
    return Outcome(claims, findings, measured, figures)


def _forecast(wind: Floats, name: str, mu: float = MU) -> Floats:
    choice = {"type": name, "taps": TAPS, "mu": mu}
    return np.stack([forecast(p, HORIZON, choice).forecast for p in wind.swapaxes(0, 1)], axis=1)


def _smooth(curve: Floats) -> Floats:
    return np.convolve(curve, np.full(_SMOOTHING, 1 / _SMOOTHING), mode="valid")


def _draw(actual: Floats, forecasts: dict[str, Floats], curves: dict[str, Floats]) -> Figure:
    title = f"Turbulent wind, {HORIZON} steps ahead ({TAPS} taps, μ = {MU:g})"
    figure, (*components, learning) = panels(title, 4, 1, 8, height_ratios=[1, 1, 1, 2])
    for part, axes in enumerate(components):
        axes.plot(actual[:1000, 0, part], "k", linewidth=2, label="Wind at one probe")
        for name in _FILTERS:
            axes.plot(forecasts[name][:1000, 0, part], linewidth=1, label=name)
        axes.set_ylabel(f"{'uvw'[part]}, normalised")
    components[0].legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    for name, curve in curves.items():
        learning.plot(curve, linewidth=1, label=name)
    learning.set(xlabel="Sample", ylabel=f"NMSE over {actual.shape[1]} probes, dB")
    learning.legend(ncols=3)
    return figure
