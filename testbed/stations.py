"""Real records from weather stations, and scores worked out apart from the product."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import qstream
from qstream.core.arrays import Array, Floats

HORIZONS = (1, 6, 36)
GUST_HORIZON, LIMIT = 3, 20.0
_MPH = 0.44704


class Record(NamedTuple):
    """On a regular grid of times, with NaN where nothing was measured."""

    fields: dict[str, Floats]
    start: float
    dt: float

    @classmethod
    def of(cls, table: pd.DataFrame, dt: float, **columns: str) -> "Record":
        table = table[~table.index.duplicated()].sort_index().asfreq(f"{dt:.0f}s")
        fields = {role: table[name].to_numpy(float, copy=True) for role, name in columns.items()}
        return cls(fields, table.index[0].timestamp(), dt)


def read_mast(folder: Path) -> Record:
    columns = {"speed": "Spd80mN", "gust": "Spd80mNMax", "deviation": "Spd80mNStd"}
    table = pd.read_csv(folder / "stations/mast_10min.csv.gz", index_col=0, parse_dates=True)
    return Record.of(table, 600, direction="Dir38mS", **columns)


def read_lighthouse(folder: Path) -> Record:
    table = pd.read_parquet(folder / "stations/lighthouse_10min.parquet")
    return Record.of(table, 600, speed="WSPD", gust="GST", direction="WDIR")


def read_airports(folder: Path) -> dict[str, Record]:
    table = pd.read_csv(folder / "wind/three_airports_hourly.csv", parse_dates=["time_hour"])
    table["speed"] = (table["wind_speed"] * _MPH).where(table["wind_speed"] < 200)
    hours = pd.date_range(table["time_hour"].min(), table["time_hour"].max(), freq="h")
    sites = {str(name): own.set_index("time_hour") for name, own in table.groupby("origin")}
    return {
        name: Record.of(own.reindex(hours), 3600, speed="speed", direction="wind_dir")
        for name, own in sites.items()
    }


def run(record: Record, neighbours: Mapping[str, Record] = {}, **settings: Any) -> dict[str, Array]:
    """A stage's results on the record."""
    stage = {"task": "forecast", "streams": "own", "inputs": list(neighbours), **settings}
    pipeline = qstream.Pipeline({"a": stage})
    for name, each in {**neighbours, "own": record}.items():
        results = pipeline.run(each.fields, stream=name, t=each.start, dt=each.dt)
    return results["a/own"].fields


def later(values: Floats, horizon: int) -> Floats:
    return np.append(values[horizon:], np.full(horizon, np.nan))


def coming_peak(values: Floats, horizon: int) -> Floats:
    return np.asarray(np.max([later(values, k + 1) for k in range(horizon)], axis=0))


def second_half(record: Record, *known: Floats) -> Array:
    """Its rows on which all of these were measured."""
    measured = np.flatnonzero(np.isfinite(record.fields["speed"]))
    rows = measured[len(measured) // 2 :]
    return rows[np.isfinite(sum(known))[rows]]


def skill(speed: Floats, forecast: Floats, horizon: int, rows: Array) -> float:
    outcome = later(speed, horizon)
    rows = rows[np.isfinite(outcome + speed)[rows]]
    return float(
        1 - np.mean((outcome - forecast)[rows] ** 2) / np.mean((outcome - speed)[rows] ** 2)
    )


def pinball(outcome: Floats, bound: Floats, share: float = 0.9) -> float:
    return float(np.mean(np.maximum(share * (outcome - bound), (share - 1) * (outcome - bound))))


def useless(record: Record, count: int) -> dict[str, Record]:
    """Neighbours with the record's own weather, from other seasons and other times of day."""
    speed = record.fields["speed"]
    shifts = (len(speed) * (k + 1) // (count + 1) + 17 * k for k in range(count))
    return {f"far/{n}": record._replace(fields={"speed": np.roll(speed, n)}) for n in shifts}


def speed_figures(
    record: Record, neighbours: Mapping[str, Record], horizons: tuple[int, ...]
) -> Iterator[dict[str, float]]:
    """For each horizon: the skill on the second half, over the first month and over all."""
    speed = record.fields["speed"]
    forecasts = run(record, neighbours, horizon=horizons)["speed"].reshape(len(speed), -1)
    measured = np.flatnonzero(np.isfinite(speed))
    spans = {"second half": second_half(record, speed), "whole": measured}
    spans["first month"] = measured[: round(30 * 86400 / record.dt)]
    for horizon, forecast in zip(horizons, forecasts.T, strict=True):
        yield {name: skill(speed, forecast, horizon, rows) for name, rows in spans.items()}


def gust_figures(record: Record) -> dict[str, float]:
    """Of the peak gust within 30 minutes, on the second half."""
    results = run(record, target="gust", horizon=GUST_HORIZON, levels=LIMIT)
    peak = coming_peak(record.fields["gust"], GUST_HORIZON)
    rows = second_half(record, peak)
    peak, upper, chance = peak[rows], results["upper"][rows], results["probability"][rows, 0]
    table = pd.DataFrame({"stated": chance, "passed": peak > LIMIT, "held": peak <= upper})
    bins = table.groupby(np.minimum(chance * 10 // 1, 9)).filter(lambda rows: len(rows) >= 500)
    means = bins.groupby(np.minimum(bins["stated"] * 10 // 1, 9)).mean()
    classes = table.groupby(record.fields["speed"][rows] // 5)["held"].agg(["mean", "size"])
    held = classes["mean"][classes["size"] >= 2000]
    return {
        "brier": float(np.mean((chance - table["passed"]) ** 2)),
        "pinball": pinball(peak, upper),
        "calibration": float((means["stated"] - means["passed"]).abs().max()),
        "least held": float(held.min()),
        "most held": float(held.max()),
    }
