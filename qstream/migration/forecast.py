"""The `forecast` task's state in checkpoint format 1. Frozen: it uses nothing of today's task.

Format 1 stored the regressor of every pending forecast. Its successor keeps their samples, and the
running means or delay line as they were before the oldest of them.
"""

from typing import Any

import numpy as np

from qstream.core.arrays import Array
from qstream.migration.filters import convert

_FAR, _MISSING = 2**32, 1
_NETWORKS = {"realincapa": "", "incapa": "c", "incaapa": "wlc", "noncooperativeaapa": "wlc"}
_MODELS = {
    "": ("real", 1),
    "c": ("complex", 2),
    "wlc": ("widely linear complex", 2),
    "q": ("quaternion", 4),
    "aq": ("augmented quaternion", 4),
    "wlq": ("widely linear quaternion", 4),
}


def _record(counts: str, numbers: str = "", *others: tuple[Any, ...]) -> np.dtype[Any]:
    whole = [(name, "<i8") for name in counts.split()]
    return np.dtype([*whole, *((name, "<f8") for name in numbers.split()), *others])


def _vectors(names: str, *shape: int) -> list[tuple[Any, ...]]:
    return [(name, "<f8", shape) for name in names.split()]


_SCREEN = _record(
    "position leaps accepted_at changes suspects agreeing readings repeats",
    "scale recent_scale mean_repeats calm_share",
    *_vectors("previous accepted", 4),
    *_vectors("first_changes", 8),
)
_LEDGER = _record(
    "one_sided scored",
    "widen narrow first_factor error baseline covered recent_error recent_baseline recent_covered",
    *_vectors("mean spread factor forecast half_width", 4),
)
_ISSUED = _record("due", "", *_vectors("forecast half_width persistence", 4))
_MEANS = _record(
    "clock settled", "", *_vectors("memory samples rate", 6), *_vectors("values", 6, 4)
)
_MIXTURE = _record(
    "seen fitted",
    "memory evidence prior_evidence",
    *_vectors("prior", 8),
    *_vectors("shares work", 8, 4),
    *_vectors("covariance", 36, 4),
)
_NODE = _record(
    "mixed width offset learned",
    "power",
    *[("means", _MEANS), ("mixture", _MIXTURE), *_vectors("x", 28), *_vectors("d y", 8)],
)
_PENDING = _record("due", "", *_vectors("anchor", 4), *_vectors("changes", 7, 4))
_QUEUE = _record("head tail position whole_from", "", *_vectors("latest", 2, 2))
_CANDIDATE = _record("position", "gust")


def migrate(
    settings: dict[str, Any], layout: tuple[Any, ...], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The meaning and the arrays of format 2. The forecast of the speed is new."""
    nodes, components, horizon, window, _, ring = layout
    screens, ledgers = arrays["screens"].view(_SCREEN), arrays["ledgers"].view(_LEDGER)
    issued, now = arrays["issued"].view(_ISSUED), int(screens["position"][0])
    size, outputs = (2, 1) if window else (components, components)
    positions = now - (now - np.arange(horizon)) % horizon
    usable = issued["due"] == positions + horizon

    samples = np.where(usable[..., None], issued["persistence"][..., :size], -np.inf)
    forecast, half_width = ledgers["forecast"], ledgers["half_width"]
    track = {
        "issued": np.stack([forecast, forecast - half_width, forecast + half_width], axis=1),
        "pending.forecast": np.where(usable[..., None], issued["forecast"], np.nan)[..., :outputs],
        "pending.above": issued["half_width"][..., :outputs],
        **{f"errors.{name}": ledgers[name] for name in ("scored", "mean", "spread", "factor")},
        **{
            f"errors.{name}": ledgers[f"recent_{name}"] for name in ("error", "baseline", "covered")
        },
    }
    track["issued"][screens["accepted_at"] == 0] = np.nan
    saved = _sensors(screens, now)
    if window:
        saved |= _gust_windows(arrays["speeds"], now)
        track |= _peaks(arrays, now, samples)

    chosen = settings.get("filter", "default")
    if chosen in ("persistence", "mean"):
        model = chosen
        track |= {"lines": _windows(arrays["windows"], now)} if chosen == "mean" else {}
    else:
        if chosen == "default":
            chosen = {"type": "incaapa" if ring else "rls", "anchored": True}
        name = chosen["type"]
        numbers, parts = _MODELS[_NETWORKS.get(name, name[:-3].removesuffix("n"))]
        leaps = _FAR * screens["leaps"]
        if chosen.get("anchored") or name in _NETWORKS:
            model, taps = "anchored", 6
            usable = _anchored(arrays, track, positions + leaps[:, None], leaps, samples)
        else:
            model, taps = "delay line", chosen.get("taps") or 16
            offset = int(parts == 4 and size < 4)
            _delay_line(arrays, track, positions, leaps[0], usable[0], samples[0], taps, offset)
        model += f", {numbers}, {taps} taps"
        track |= convert(name, arrays, taps=taps * size if parts == 1 else taps, prefix="filter.")

    track["pending.sample"] = samples[..., 1:] if window else samples
    steady = {"verdict": np.where(usable, 0, _MISSING)} | (
        {"peak": samples[..., 0]} if window else {}
    )
    for key, values in steady.items():
        track[f"pending.{key}"] = values.ravel()
        track[f"pending.{key}.changes"] = np.packbits(np.ones(values.size, bool))
    label = f"{'peak' if window else 'vector'}.{horizon}"
    saved |= {f"{label}.{key}": values for key, values in track.items()}
    meaning = {
        "input": settings.get("input", "wind"),
        "nodes": nodes,
        "components": components,
        "tracks": {label: model},
        "coverage": settings.get("coverage", 0.9),
        "inputs": [],
    }
    return meaning, {key: np.array(values, order="C") for key, values in saved.items()}


def _sensors(screens: Array, now: int) -> dict[str, Array]:
    """The screen of the components, which also gives that of the speed its first scale."""
    both = np.zeros((len(screens), 4), _SCREEN)
    both[:, 0] = both[:, 1] = screens
    for name in ("previous", "accepted"):
        both[name][:, 1] = np.hypot(*screens[name][:, :2].T)[:, None] * [1, 0, 0, 0]
    saved = {f"screens.{name}": both[name] for name in (_SCREEN.names or ())[2:]}
    saved["sensors.last"] = both["accepted"][:, 1, :1].repeat(2, axis=1)
    return saved | {"position": np.array([now]), "windows": np.zeros((len(screens), 4, 0))}


def _windows(old: Array, now: int) -> Array:
    """Rows of (count, values) as a window for each value: its sum, its count, and its slots."""
    size = old.shape[1] - 2
    positions = now - (now - np.arange(size)) % size
    known = (old[:, :size, 0] > 0) & (positions <= old[:, -1, :1])
    slots = np.where(known[..., None], old[:, :size, 1:], np.nan).transpose(0, 2, 1)
    totals = np.stack([np.nansum(slots, axis=2), np.isfinite(slots).sum(axis=2)], axis=2)
    return np.concatenate([totals, slots], axis=2)


def _gust_windows(speeds: Array, now: int) -> dict[str, Array]:
    """The speeds stand in for their medians."""
    size = np.full(len(speeds), speeds.shape[1] - 2)
    return {"windows": _windows(speeds, now)[:, [0, 0, 1, 2]], "sensors.window": size}


def _peaks(arrays: dict[str, Array], now: int, samples: Array) -> dict[str, Array]:
    """Put each gust that may yet be the peak in its slot."""
    queues, candidates = arrays["queues"].view(_QUEUE), arrays["candidates"].view(_CANDIDATE)
    horizon = candidates.shape[1]
    for queue, waiting, own in zip(queues, candidates, samples, strict=True):
        live = waiting[np.arange(queue["head"], queue["tail"]) % horizon]
        live = live[live["position"] > now - horizon]
        own[live["position"] % horizon, 1] = live["gust"]
    return {"seen_at": queues["position"], "whole_from": queues["whole_from"]}


def _anchored(
    arrays: dict[str, Array], track: dict[str, Array], clocks: Array, leaps: Array, samples: Array
) -> Array:
    """Add the means and the mixture. Gives which pending forecasts will teach the filter."""
    nodes, (_, horizon, size) = arrays["nodes"].view(_NODE), samples.shape
    pending = np.take_along_axis(arrays["pending"].view(_PENDING), clocks % horizon, axis=1)
    ready = pending["due"] == clocks + horizon
    samples[ready] = pending["anchor"][ready][:, :size]
    means, lagged, mixture = nodes["means"], nodes["means"].copy(), nodes["mixture"]
    for k in np.flatnonzero(ready.any(axis=1)):
        slot = np.argmin(np.where(ready[k], clocks[k], np.iinfo(np.int64).max))
        oldest, memory, counts = pending[k, slot], means["memory"][k], means["samples"][k]
        lagged["clock"][k] = clocks[k, slot] - 1
        lagged["values"][k] = oldest["changes"][:6] + oldest["anchor"]
        # A mean that has reached its memory is as old as the longest, if that one is young.
        before = np.where(counts < memory, counts - ready[k].sum(), np.inf)
        lagged["samples"][k] = np.clip(np.minimum(before, before[-1]), 0, memory)
    for name, each in (("means", means), ("lagged", lagged)):
        track[f"{name}.position"] = np.maximum(each["clock"] - leaps, 0)
        track[f"{name}.samples"] = each["samples"]
        track[f"{name}.values"] = each["values"].transpose(0, 2, 1)
    track |= {f"mixture.{name}": mixture[name] for name in ("seen", "fitted", "evidence")}
    track |= {f"mixture.{n}": mixture[n].transpose(0, 2, 1) for n in ("shares", "covariance")}
    track |= {"power": nodes["power"], "updates": nodes["learned"]}
    track["pending.fitted"] = pending["changes"][:, :, 6, :size]
    return np.asarray(ready)


def _delay_line(
    arrays: dict[str, Array],
    track: dict[str, Array],
    positions: Array,
    leaps: int,
    usable: Array,
    samples: Array,
    taps: int,
    offset: int,
) -> None:
    """Add the line and its lagged copy. What was pending from before a gap teaches nothing."""
    lines, (last, whole_from) = arrays["lines"], arrays["clocks"]
    last, gap_at = max(last - leaps, 0), max(whole_from - leaps - taps + 1, 0)
    pending, width = lines[(positions + leaps) % len(positions)], lines.shape[1] // taps
    usable &= positions >= gap_at
    samples[usable] = pending[usable, offset : offset + samples.shape[1]]
    lagged, lagged_at = lines[-1], last
    if usable.any():
        slot = np.flatnonzero(usable)[np.argmin(positions[usable])]
        lagged, lagged_at = np.roll(pending[slot], -width), positions[slot] - 1
    track["lines"] = np.stack([lines[-1], lagged])[None]
    places = {"means.position": last, "lagged.position": lagged_at, "gap_at": gap_at}
    track |= {name: np.array([position]) for name, position in places.items()}
