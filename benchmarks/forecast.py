"""The default forecaster's skill on real records, beside LightGBM, and its speed.

python -m benchmarks.forecast [FOLDER]

FOLDER holds the public records that docs/forecasting.md lists, in `wind` and `stations`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import qstream
from benchmarks import stations
from benchmarks.load import gusty_wind
from benchmarks.measure import Row, at_most, best_seconds
from qstream import Flag
from qstream.arrays import Floats
from qstream.formats.options import Options
from qstream.formats.recording import open_recording
from qstream.offline.forecasts import Forecasts
from sensors.wind import Wind

SONICS = ("csat3_20hz_toa5.dat", "licor_10hz.ghg", "night_10hz.txt")
_FOLDER = Path(__file__).parents[2] / "shared" / "data"


def read_sonic(path: Path) -> tuple[Floats, float]:
    """The samples and their rate."""
    frames = list(open_recording([path], Options(kind="wind")))
    assert frames[0].dt
    return np.concatenate([frame.fields["wind"] for frame in frames]), 1 / frames[0].dt


def read_ring(folder: Path) -> Floats:
    """The airports as (hour, site, component), with NaN where a site has no reading."""
    sites = [each.fields for each in stations.read_airports(folder).values()]
    winds = [-each["speed"] * 1j * np.exp(-1j * np.radians(each["direction"])) for each in sites]
    return np.stack(winds, axis=1)[..., None].view(float)


def skill(wind: Floats, forecast: Floats, horizon: int, left_out: Floats | None = None) -> float:
    """Scored apart from the product, on pairs of which neither sample is missing or left out."""
    wind = wind if left_out is None else np.where(left_out[:, None], np.nan, wind)
    change, error = wind[horizon:] - wind[:-horizon], wind[horizon:] - forecast[:-horizon]
    return float(1 - np.sum(error**2, where=np.isfinite(change)) / np.nansum(change**2))


def hindsight(wind: Floats, horizon: int, taps: int = 16) -> float:
    """The skill of an autoregression that was fitted to the record that it forecasts."""
    past = np.lib.stride_tricks.sliding_window_view(wind[:-horizon], taps, axis=0)
    x = np.column_stack([past.reshape(len(past), -1), np.ones(len(past))])
    change = wind[taps - 1 + horizon :] - wind[taps - 1 : -horizon]
    error = change - x @ np.linalg.lstsq(x, change)[0]
    return float(1 - np.sum(error**2) / np.sum(change**2))


def coverage(wind: Floats, result: Forecasts) -> Floats:
    """Of each axis."""
    assert result.lower is not None
    ahead = result.horizon
    outcome = wind[ahead:]
    inside = (result.lower[:-ahead] <= outcome) & (outcome <= result.upper[:-ahead])
    return np.asarray(inside.mean(axis=0))


def interval_score_ratio(wind: Floats, result: Forecasts) -> float:
    """The 90% interval score, over that of the best fixed width for each axis. Less is better."""
    ahead = result.horizon
    size = np.abs(wind[ahead:] - result.forecast[:-ahead])

    def score(half_width: Floats) -> float:
        return float(np.mean(2 * half_width + 20 * np.maximum(size - half_width, 0)))

    return score((result.upper - result.forecast)[:-ahead]) / score(np.quantile(size, 0.9, axis=0))


def worst_change(wind: Floats, horizon: int) -> dict[str, float]:
    """How far the skill moves when the record is rescaled or damaged."""
    random, clean = np.random.default_rng(0), qstream.forecast(wind, horizon)
    forms = (1e-6 * wind, 1e6 * wind, wind + 1000)
    moved = {"units": max(abs(qstream.forecast(w, horizon).skill - clean.skill) for w in forms)}
    for name, count, value in (("spikes", 10, 1000.0), ("loss", len(wind) // 100, np.nan)):
        hit = np.zeros(len(wind), bool)
        hit[random.choice(np.arange(100, len(wind)), count, replace=False)] = True
        damaged = qstream.forecast(np.where(hit[:, None], value, wind), horizon)
        before, after = (skill(wind, r.forecast, horizon, hit) for r in (clean, damaged))
        moved[name] = abs(after - before)
    return moved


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


def rows() -> list[Row]:
    """The whole default forecaster beside the same RLS on ready-made regressors."""
    wind = gusty_wind(18_000)
    x, d = np.random.default_rng(0).normal(size=(len(wind), 18)), wind - wind.mean(axis=0)
    whole, alone = best_seconds(
        lambda: qstream.forecast(wind),
        lambda: qstream.RLS(18, 0.9999, delta=400.0, bounded=True, outputs=3).run(x, d),
    )
    each = 1e9 / len(wind)
    measured = f"{whole / alone:.2f} × ({whole * each:.0f} ns against {alone * each:.0f})"
    work, target = "The default forecaster, whole", "within 2 × its filter's time"
    return [at_most(work, target, measured, whole / alone, 2)]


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
