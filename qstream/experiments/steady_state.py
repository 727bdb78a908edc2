"""A ring's steady-state MSD and largest stable step: simulation against both theories."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from qstream import theory
from qstream.core.arrays import Floats
from qstream.experiments.ensemble import (
    DELTA,
    MU,
    NODES,
    SIGNALS,
    SMALL_MU,
    TAPS,
    Ensemble,
    settling,
)
from qstream.experiments.outcome import Claim, Finding, Outcome, Track, decibels, panels
from qstream.filters import IncAAPA

ORDERS = (1, 2, 4, 8)
UNSTABLE_MU = 2.1
_LONGER = 5
"""The smaller step settles later, so its trials are this many times as long, and as few."""
_STYLES = {"Simulation": "ko", "Corrected theory": "C0-", "Published theory": "C3--"}


class _AnyStep(IncAAPA):
    """It takes a step beyond the stable range too."""

    def check(self) -> None:
        pass


class Case(NamedTuple):
    """One input at one order. `msd_db` has each node's MSD, for each key of `_STYLES`."""

    msd_db: dict[str, list[float]]
    rounds_to_settle: int
    step_bound: float
    published_step_bound: float
    diverges: bool
    """Whether the MSD grows at `UNSTABLE_MU`."""


def run(track: Track, *, trials: int = 100, rounds: int = 2000) -> Outcome:
    """The theories see the first trial's input, and nothing of its targets."""
    cases: dict[str, dict[int, Case]] = {}
    at_small_mu: list[dict[str, list[float]]] = []
    for name in track(list(SIGNALS)):
        ensemble, brief = Ensemble(SIGNALS[name], trials, rounds), Ensemble(SIGNALS[name], 5, 300)
        cases[name] = {order: _measure(ensemble, brief, order) for order in ORDERS}
        long = Ensemble(SIGNALS[name], max(trials // _LONGER, 1), rounds * _LONGER)
        at_small_mu += [_steady_msds(long, _ring(order, SMALL_MU))[0] for order in ORDERS]
    every = [case for orders in cases.values() for case in orders.values()]
    worst = {name: max(_miss(case.msd_db, name) for case in every) for name in list(_STYLES)[1:]}
    small = {name: max(_miss(each, name) for each in at_small_mu) for name in worst}
    means = np.array([np.mean(case.msd_db["Simulation"]) for case in every]).reshape(len(cases), -1)
    waits = np.array([case.rounds_to_settle for case in every]).reshape(means.shape)
    bounds = [case.step_bound for case in every]
    allowed = [case for case in every if case.published_step_bound > UNSTABLE_MU]
    diverged = sum(case.diverges for case in allowed)
    claims = [
        Claim(
            "The theory predicts each node's steady-state MSD",
            f"It misses by up to {small['Published theory']:.1f} dB at μ = {SMALL_MU}, and "
            f"{worst['Published theory']:.1f} dB at {MU}",
            min(small["Published theory"], worst["Published theory"]) < 1,
        ),
        Claim(
            "Steps below the theory's bound are stable",
            f"It allows up to {max(case.published_step_bound for case in every):.1f}, yet "
            f"{diverged} of {len(allowed)} cases diverge at {UNSTABLE_MU}",
            not diverged,
        ),
        Claim(
            "A higher order T converges faster, to a higher MSD",
            f"From T = {ORDERS[0]} to {ORDERS[-1]} on AR input: {waits[0, 0]} to {waits[0, -1]} "
            f"rounds, {means[0, 0]:.1f} to {means[0, -1]:.1f} dB",
            bool((np.diff(means) > 0).all() and (np.diff(waits) <= 0).all()),
        ),
    ]
    findings = [
        Finding(
            "A corrected theory",
            f"It misses by up to {small['Corrected theory']:.1f} dB at μ = {SMALL_MU}, and "
            f"{worst['Corrected theory']:.1f} dB at {MU}. Its bound on the step is "
            f"{min(bounds):.2f} to {max(bounds):.2f}",
        )
    ]
    measured = {
        "trials": trials,
        "noise_variance": ensemble.noise_variance.tolist(),
        "worst_miss_db": worst,
        "worst_miss_db_at_the_smaller_step": small,
        "cases": {
            name: {order: case._asdict() for order, case in orders.items()}
            for name, orders in cases.items()
        },
    }
    figures = {
        "network-msd-per-node": _draw_nodes(cases, ensemble.noise_variance),
        "network-msd-per-order": _draw_orders(cases),
    }
    return Outcome(claims, findings, measured, figures)


def _ring(order: int, mu: float) -> IncAAPA:
    return _AnyStep(NODES, TAPS, order=order, mu=mu, delta=DELTA)


def _steady_msds(ensemble: Ensemble, ring: IncAAPA) -> tuple[dict[str, list[float]], int]:
    """Each node's MSD in dB for each key of `_STYLES`, and the rounds that it took to settle."""
    msd, known = ensemble.msd(ring), (ring, ensemble.x[0], ensemble.noise_variance)
    theories = theory.steady_state_msd(*known), theory.steady_state_msd(*known, published=True)
    levels = decibels([msd[len(msd) // 2 :].mean(axis=0), *theories]).tolist()
    return dict(zip(_STYLES, levels, strict=True)), settling(msd.mean(axis=1)).rounds


def _miss(msd_db: dict[str, list[float]], name: str) -> float:
    """A theory's distance from the simulation at the worst node, in dB."""
    return float(np.abs(np.subtract(msd_db[name], msd_db["Simulation"])).max())


def _measure(ensemble: Ensemble, brief: Ensemble, order: int) -> Case:
    ring, x, unstable = _ring(order, MU), ensemble.x[0], brief.msd(_ring(order, UNSTABLE_MU))
    return Case(
        *_steady_msds(ensemble, ring),
        theory.step_bound(ring, x),
        theory.step_bound(ring, x, published=True),
        bool(unstable[-1].mean() > 1e6 * unstable[0].mean()),
    )


def _draw_nodes(cases: dict[str, dict[int, Case]], noise: Floats) -> Figure:
    title = f"Steady-state MSD at each node (μ = {MU})"
    figure, grid = panels(title, 1 + len(cases), len(ORDERS), 8.5, sharex=True, sharey="row")
    nodes = np.arange(1, NODES + 1)
    for axes in grid[0, 1:]:
        axes.remove()
    grid[0, 0].bar(nodes, noise, color="grey")
    grid[0, 0].set(title="Noise profile", xlabel="Node", ylabel="Variance")
    grid[0, 0].tick_params(labelbottom=True)
    for row, (name, orders) in zip(grid[1:], cases.items(), strict=True):
        for axes, (order, case) in zip(row, orders.items(), strict=True):
            for label, style in _STYLES.items():
                axes.plot(nodes, case.msd_db[label], style, markersize=3, label=label)
            axes.set_title(f"{name}, T = {order}")
        row[0].set_ylabel("MSD, dB")
    for axes in grid[-1]:
        axes.set(xlabel="Node", xticks=nodes)
    figure.legend(handles=grid[1, 0].lines, loc="center", bbox_to_anchor=(0.6, 0.84))
    return figure


def _draw_orders(cases: dict[str, dict[int, Case]]) -> Figure:
    title = f"The order T trades steady-state MSD for speed (μ = {MU})"
    figure, (above, below) = panels(title, 2, len(cases), 5.5, sharex=True, sharey="row")
    for msd, speed, (name, orders) in zip(above, below, cases.items(), strict=True):
        for label, style in _STYLES.items():
            means = [np.mean(case.msd_db[label]) for case in orders.values()]
            msd.plot(ORDERS, means, style, label=label)
        msd.set_title(name)
        speed.semilogy(ORDERS, [case.rounds_to_settle for case in orders.values()], "ko-")
        speed.set(xlabel="T", xticks=ORDERS)
    above[0].set_ylabel("MSD, mean over nodes, dB")
    above[0].legend()
    below[0].set_ylabel("Rounds to come within 3 dB")
    return figure
