"""The three inputs of the network experiments, and a ring against lone nodes and diffusion."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qstream.core.arrays import Complexes, Floats
from qstream.experiments.ensemble import (
    DELTA,
    MU,
    NODES,
    SIGNALS,
    SMALL_MU,
    TAPS,
    Ensemble,
    Settling,
    settling,
)
from qstream.experiments.outcome import Claim, Finding, Outcome, Track, decibels, panels
from qstream.filters import IncAAPA

RING, ALONE = "Ring, μ = 0.02", "Alone, μ = 0.2"
QUICK_RING, UNSTABLE = "Ring, μ = 0.2", "Alone, μ = 2"
ATC, CTA, FULL = "ATC, two neighbours", "CTA, two neighbours", "ATC, all linked"
RIVALS: dict[str, dict[str, Any]] = {
    RING: {"mu": SMALL_MU},
    ALONE: {"mu": NODES * SMALL_MU, "cooperation": "none"},
    QUICK_RING: {"mu": MU},
    UNSTABLE: {"mu": NODES * MU, "cooperation": "none"},
    ATC: {"mu": NODES * SMALL_MU, "cooperation": "atc"},
    CTA: {"mu": NODES * SMALL_MU, "cooperation": "cta"},
    FULL: {"mu": NODES * SMALL_MU, "cooperation": "atc", "graph": np.ones((NODES, NODES))},
}


def run(track: Track, *, trials: int = 100, rounds: int = 4000) -> Outcome:
    """Every filter projects on one sample: T = 1."""
    inputs, curves = {}, {}
    for name in track(list(SIGNALS)):
        ensemble = Ensemble(SIGNALS[name], trials, rounds)
        inputs[name] = ensemble.x[0].ravel()
        curves[name] = {
            rival: ensemble.msd(IncAAPA(NODES, TAPS, order=1, delta=DELTA, **keys)).mean(axis=1)
            for rival, keys in RIVALS.items()
        }
    improper = {name: _noncircularity(x) for name, x in inputs.items()}
    settled = {
        name: {rival: settling(curve) for rival, curve in rivals.items()}
        for name, rivals in curves.items()
    }
    gains = [each[ALONE].msd_db - each[RING].msd_db for each in settled.values()]
    claims = [
        Claim(
            "The AR input is circular; the ARMA and Ikeda inputs are not",
            "|E x²| / E |x|² about the mean: {AR:.2f}, {ARMA:.2f}, {Ikeda:.2f}".format(**improper),
            improper["AR"] < 0.05 < min(improper["ARMA"], improper["Ikeda"]),
        ),
        Claim(
            'A ring at "μ = 02" beats lone nodes at N times that step',
            f"Read as {SMALL_MU}, which is likelier: by {min(gains):.1f} to {max(gains):.1f} dB on "
            f"the three inputs. Read as {MU}: lone nodes never converge, at "
            f"{settled['AR'][UNSTABLE].msd_db:+.0f} dB",
            min(gains) > 3,
        ),
    ]
    measured = {
        "trials": trials,
        "noncircularity": improper,
        "learning": {
            name: {rival: each._asdict() for rival, each in rivals.items()}
            for name, rivals in settled.items()
        },
    }
    figures = {
        "network-inputs": _draw_inputs(inputs),
        "network-learning": _draw_learning(
            "A ring against lone nodes, under both readings of the step (T = 1)",
            curves,
            [RING, ALONE, QUICK_RING, UNSTABLE],
        ),
        "network-diffusion": _draw_learning(
            "Our comparison: diffusion at μ = 0.2, between a ring and lone nodes (T = 1)",
            curves,
            [RING, ALONE, ATC, CTA, FULL],
        ),
    }
    return Outcome(claims, _findings(settled["AR"]), measured, figures)


def _findings(settled: dict[str, Settling]) -> list[Finding]:
    def figures(*rivals: str) -> str:
        return ". ".join(
            f"{rival}: {settled[rival].msd_db:.1f} dB in {settled[rival].rounds} rounds"
            for rival in rivals
        )

    return [
        Finding("A ring and lone nodes at the same step, on AR input", figures(QUICK_RING, ALONE)),
        Finding("Diffusion at μ = 0.2 against a ring, on AR input", figures(CTA, ATC, FULL, RING)),
    ]


def _noncircularity(x: Complexes) -> float:
    return float(abs(np.mean((x - x.mean()) ** 2)) / np.var(x))


def _draw_inputs(inputs: dict[str, Complexes]) -> Figure:
    figure, row = panels("The three inputs", 1, len(inputs), 3.7)
    for axes, (name, x) in zip(row, inputs.items(), strict=True):
        axes.plot(x.real[:5000], x.imag[:5000], ".", markersize=1.5)
        axes.set(title=name, xlabel="Re x", ylabel="Im x")
        axes.set_aspect("equal", adjustable="datalim")
    return figure


def _draw_learning(title: str, curves: dict[str, dict[str, Floats]], shown: list[str]) -> Figure:
    figure, row = panels(title, 1, len(curves), 4, sharey=True)
    for axes, (name, rivals) in zip(row, curves.items(), strict=True):
        for rival in shown:
            curve, colour = decibels(rivals[rival][1:]), f"C{list(RIVALS).index(rival)}"
            axes.semilogx(range(1, len(curve) + 1), curve, colour, linewidth=1, label=rival)
        axes.set(title=name, xlabel="Round")
    row[0].set_ylabel("MSD, mean over nodes, dB")
    figure.legend(handles=row[0].lines, loc="outside lower center", ncols=len(shown))
    return figure
