"""The model for logger data on real records, beside LightGBM. Part of `benchmarks.forecast`.

Every figure is worked out here from the forecasts and the record, never by the product's scores.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qstream.core.arrays import Floats
from testbed.stations import (
    GUST_HORIZON,
    HORIZONS,
    LIMIT,
    Record,
    coming_peak,
    gust_figures,
    later,
    pinball,
    read_airports,
    read_lighthouse,
    read_mast,
    second_half,
    skill,
    speed_figures,
    useless,
)


def boosted(
    record: Record, neighbours: Mapping[str, Record], target: Floats, **loss: Any
) -> Floats:
    """LightGBM's forecast of the target, trained on the record's first half."""
    import lightgbm

    own = pd.DataFrame(record.fields)
    angle = np.radians(own.pop("direction"))
    own["u"], own["v"] = own["speed"] * np.sin(angle), own["speed"] * np.cos(angle)
    series = own.assign(**{name: each.fields["speed"] for name, each in neighbours.items()})
    hour = (record.start + record.dt * series.index.to_series()) % 86400 / 3600
    inputs = [series, hour, *(series.diff(lag) for lag in (1, 2, 3))]
    inputs += [series.ewm(span=span).mean() - series for span in (6, 24, 96, 512)]
    x = pd.concat(inputs, axis=1).to_numpy()
    rows = np.flatnonzero(np.isfinite(target + record.fields["speed"]))
    rows = rows[rows < second_half(record, target)[0]]
    options = {"learning_rate": 0.05, "num_leaves": 15, "min_data_in_leaf": 100, "max_bin": 63}
    options |= {"feature_fraction": 0.5, "num_threads": 1, "verbose": -1, **loss}
    model = lightgbm.train(options, lightgbm.Dataset(x[rows], target[rows]), 150)
    return np.asarray(model.predict(x))


def report(folder: Path) -> None:
    mast, airports = read_mast(folder), read_airports(folder)
    cases = [
        ("The mast", mast, {}, HORIZONS),
        ("The lighthouse", read_lighthouse(folder), {}, HORIZONS),
    ]
    for name, own in airports.items():
        others = {other: each for other, each in airports.items() if other != name}
        cases.append((f"{name}, with the other two", own, others, (1,)))
    print("| Skill of the speed | qstream | LightGBM | First month | With 8 useless inputs |")
    print("|---" * 5 + "|")
    for name, record, neighbours, horizons in cases:
        speed, ours = record.fields["speed"], list(speed_figures(record, neighbours, horizons))
        crowded = speed_figures(record, neighbours | useless(record, 8), horizons)
        trees = (speed + boosted(record, neighbours, later(speed, h) - speed) for h in horizons)
        half = second_half(record, speed)
        columns = (
            [each["second half"] for each in ours],
            [skill(speed, each, h, half) for h, each in zip(horizons, trees, strict=True)],
            [each["first month"] for each in ours],
            [each["second half"] for each in crowded],
        )
        print(f"| {name} |", " | ".join(" / ".join(f"{x:.3f}" for x in c) for c in columns), "|")

    ours, gust = gust_figures(mast), mast.fields["gust"]
    peak = coming_peak(gust, GUST_HORIZON)
    rows = second_half(mast, peak)
    passed = np.where(np.isfinite(peak), peak > LIMIT, np.nan)
    chance = boosted(mast, {}, passed, objective="binary")
    bound = gust + boosted(mast, {}, peak - gust, objective="quantile", alpha=0.9)
    brier = np.mean((chance - passed)[rows] ** 2)
    print("\n| The mast's peak gust within 30 min | qstream | LightGBM |\n|---|---|---|")
    print(f"| Brier score of passing 20 m/s | {ours['brier']:.4f} | {brier:.4f} |")
    loss = pinball(peak[rows], bound[rows])
    print(f"| Pinball loss of the 90% bound | {ours['pinball']:.4f} | {loss:.4f} |")
    print(f"| Worst miscalibration, in bins of 500 rows | {ours['calibration']:.1%} | |")
    print(f"| Coverage by 5 m/s class | {ours['least held']:.1%} to {ours['most held']:.1%} | |")
