"""The `forecast` task's state in checkpoint format 2. Frozen: it uses nothing of today's task.

Format 2 kept every model's state in one record of the track, and some fields of its pending
forecasts as runs. It lacked the mixture's two-step member and five inputs of the regression.
"""

from typing import Any

import numpy as np

from qstream.core import named
from qstream.core.arrays import Array

_OF_TRACK = ("step_at", "seen_at", "whole_from", "scale", "issued", "errors")
_UNCHANGED = (
    *(f"pending.{name}" for name in ("forecast", "below", "above", "scale")),
    "histogram",
    "filter.",
)
_OF_LINE = {"means.position": "line_at", "lagged.position": "lagged_at"}
_PERSISTENCE_ROW = slice(28, 36)
"""Of the lower triangle of the mixture's covariance."""
_NEW_INPUTS = [33] * 5
"""Where they go, among the old."""
_AS_LARGE_AS = (9, 9, 9, 9, 7)
"""For each, an old input of about its size: the roughness, or the long mean."""
_PRIOR_EXAMPLES = 500
_EXAMPLE_HEAD = 6


def migrate(meaning: dict[str, Any], state: dict[str, Array]) -> dict[str, Array]:
    """The arrays that the task loads."""
    old = named.by_field(state)
    new = {key: old[key] for key in old if not key.startswith(("vector.", "speed.", "peak."))}
    outputs = 1 if next(iter(meaning["tracks"])).startswith("peak") else meaning["components"]
    for name, model in meaning["tracks"].items():
        own = {key[len(name) + 1 :]: old[key] for key in old if key.startswith(f"{name}.")}
        arrays = _track(own, name.startswith("peak"))
        arrays |= _predictor(own, model.partition(",")[0], outputs)
        new |= {f"{name}.{key}": np.array(values, order="C") for key, values in arrays.items()}
    return new


def _track(old: dict[str, Array], is_peak: bool) -> dict[str, Array]:
    samples = old["pending.sample"]
    if is_peak:
        samples = np.concatenate([_from_runs(old, "pending.peak", samples), samples], axis=-1)
    verdicts = _from_runs(old, "pending.verdict", samples).repeat(samples.shape[-1], axis=-1)
    new = {"past.sample": samples, "past.verdict": verdicts}
    for key, values in old.items():
        if key.partition(".")[0] in _OF_TRACK:
            new[f"track.{key}"] = values
        elif key == "pending.fitted":
            new["past.fitted"] = values
        elif key.startswith(_UNCHANGED):
            new[key] = values
    return new


def _from_runs(old: dict[str, Array], name: str, like: Array) -> Array:
    """A value for each node and slot."""
    shape = (*like.shape[:2], 1)
    changes = np.unpackbits(old[f"{name}.changes"], count=shape[0] * shape[1])
    return np.asarray(old[name][changes.cumsum(dtype=int) - 1].reshape(shape))


def _predictor(old: dict[str, Array], model: str, outputs: int) -> dict[str, Array]:
    if model == "mean":
        lines = old["lines"]
        return {"windows": lines[:, np.minimum(np.arange(outputs), lines.shape[1] - 1)]}
    record = {_OF_LINE.get(key, key) if model == "delay line" else key: old[key] for key in old}
    kept = {
        "delay line": ("line_at", "lagged_at", "gap_at", "updates"),
        "anchored": ("means", "lagged", "power", "updates", "mixture"),
        "regression": ("means",),
    }.get(model, ())
    new = {f"record.{key}": record[key] for key in record if key.partition(".")[0] in kept}
    if model == "delay line":
        new["lines"] = old["lines"]
    elif model == "anchored":
        # The new member has no share. With no weights yet, it has erred just as persistence has.
        covariance = old["mixture.covariance"]
        row = covariance[..., _PERSISTENCE_ROW]
        new["record.mixture.covariance"] = np.concatenate([covariance, row, row[..., -1:]], axis=-1)
        new["record.mixture.shares"] = np.pad(old["mixture.shares"], ((0, 0), (0, 0), (0, 1)))
    elif model == "regression":
        new |= _regression(old)
    return new


def _regression(old: dict[str, Array]) -> dict[str, Array]:
    fit = "regression.fit."
    moments = np.insert(old["regression.moments"], _NEW_INPUTS, 0.0, axis=-1)
    moments = np.insert(moments, _NEW_INPUTS, 0.0, axis=-2)
    # The ridge goes by the count of all examples, so it would not hold a new input's first few.
    share = np.minimum(_PRIOR_EXAMPLES / np.maximum(old[f"{fit}weight"], 1.0), 1.0)
    for place, alike in enumerate(_AS_LARGE_AS, _NEW_INPUTS[0]):
        moments[:, place, place] = share * moments[:, alike, alike]
    in_example = np.add(_NEW_INPUTS, _EXAMPLE_HEAD)
    return {f"record.{key[len(fit) :]}": old[key] for key in old if key.startswith(fit)} | {
        "others": old["regression.others"],
        "moments": moments,
        "weights": np.insert(old["regression.weights"], _NEW_INPUTS, 0.0, axis=-1),
        "examples": np.insert(old["regression.examples"], in_example, 0.0, axis=-1),
    }
