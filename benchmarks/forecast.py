"""The default forecaster's skill on real records, beside LightGBM.

python -m benchmarks.forecast [FOLDER]

FOLDER holds the public records that docs/wind.md lists, in `wind` and `stations`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import qstream
from benchmarks import stations
from qstream import Flag
from qstream.core.arrays import Floats
from sensors.wind import Wind
from testbed.forecast import (
    SONICS,
    coverage,
    hindsight,
    interval_score_ratio,
    read_ring,
    read_sonic,
    skill,
    worst_change,
)

_FOLDER = Path(__file__).parents[2] / "shared" / "data"


def _figures(wind: Floats, rate: float) -> Iterator[tuple[str, str]]:
    results = {horizon: qstream.forecast(wind, horizon) for horizon in (2, 20)}
    for horizon, result in results.items():
        name = f"Skill at {horizon} samples (AR(16) fitted in hindsight)"
        yield name, f"{result.skill:.3f} ({hindsight(wind, horizon):.3f})"
    for span in ("10s", "60s"):
        ours, mean = (qstream.forecast(wind, span, f, rate=rate).skill for f in ("default", "mean"))
        yield f"Skill at {span[:-1]} s (a trailing ten-minute mean)", f"{ours:.3f} ({mean:.3f})"
    gusts = [qstream.forecast(wind, span, target="gust", rate=rate) for span in ("10s", "60s")]
    yield "Gust skill at 10 and 60 s", ", ".join(f"{gust.skill:.3f}" for gust in gusts)
    yield "Gusts under the 90% bound", ", ".join(f"{gust.coverage:.1%}" for gust in gusts)
    covered = 100 * np.array([coverage(wind, result) for result in results.values()])
    yield "Coverage of each axis, at 2 and 20", f"{covered.min():.1f}–{covered.max():.1f}%"
    ratio = interval_score_ratio(wind, results[2])
    yield "Interval score at 2, over the best fixed width's", f"{ratio:.2f}"
    yield "Samples flagged", f"{np.mean(results[2].flag != 0):.3%}"
    changes = [worst_change(wind, horizon) for horizon in results]
    for key, name in [
        ("units", "× 10⁻⁶, × 10⁶ or + 1,000"),
        ("spikes", "ten spikes of 1,000 m/s"),
        ("loss", "1% of samples lost"),
    ]:
        yield f"Change in skill from {name}", f"{max(change[key] for change in changes):.4f}"


def _print_table(columns: dict[str, dict[str, str]]) -> None:
    print("\n| |", " | ".join(columns), "|\n|---" + "|---" * len(columns) + "|")
    for name in next(iter(columns.values())):
        print(f"| {name} |", " | ".join(column[name] for column in columns.values()), "|")


def _ring_figures(wind: Floats) -> dict[str, dict[str, str]]:
    """Each airport's skill in the vector, over the year and over its first month."""
    ring, sites = qstream.forecast(wind, 1), {}
    for site, name in enumerate(("EWR", "JFK", "LGA")):
        own, faults = wind[:, site], ring.flag[:, site] & (Flag.SPIKE | Flag.STUCK) != 0
        forecasts = {
            "As a ring": ring.forecast[:, site],
            "Each alone, by the ring's filter": qstream.forecast(own, 1, "incaapa").forecast,
            "Each alone, by the default": qstream.forecast(own, 1).forecast,
        }
        sites[name] = {
            way: "{:.3f} ({:.3f})".format(
                *(skill(own[:n], each[:n], 1, faults[:n]) for n in (len(own), 31 * 24))
            )
            for way, each in forecasts.items()
        }
    return sites


def _simulator_figures() -> dict[str, dict[str, str]]:
    """The mean skill of four probes, over the simulator's first 1,500 samples."""
    probes = Wind(4).read(1500).swapaxes(0, 1)

    def mean(name: str, horizon: int) -> str:
        skills = [skill(p, qstream.forecast(p, horizon, name).forecast, horizon) for p in probes]
        return f"{np.mean(skills):.3g}"

    return {
        name: {f"Skill at {horizon} samples": mean(name, horizon) for horizon in (2, 20)}
        for name in ("default", "increments-qlms", "increments-aqlms", "qlms")
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else _FOLDER
    if not (folder / "stations").is_dir():
        sys.exit(__doc__)
    stations.report(folder)
    _print_table({name: dict(_figures(*read_sonic(folder / "wind" / name))) for name in SONICS})
    _print_table(_ring_figures(read_ring(folder)))
    _print_table(_simulator_figures())
    walks = np.random.default_rng(0).normal(size=(20, 18_000, 3)).cumsum(axis=1)
    worst = min(qstream.forecast(walk, horizon).skill for walk in walks for horizon in (2, 20))
    print(f"\nRandom walks, worst of 20 at 2 and 20 samples: {worst:.4f}")
