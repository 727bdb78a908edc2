"""Filters as format 1 stored them, in checkpoints and pickles: the kernels' raw memory.

This describes data that exists, so it must not follow changes elsewhere in the package. Rows were
padded to a multiple of four floats, and a regressor was in the order (tap, part).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qstream.core.arrays import Array, Floats

_SIGNS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]])
_INVOLUTIONS = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
_MODELS = {"": (1, 1), "c": (2, 1), "wlc": (2, 2), "q": (4, 1), "wlq": (4, 4)}
_FILTERS = {
    **{key + rule: (rule, *model) for key, model in _MODELS.items() for rule in ("lms", "nlms")},
    **{key + rule: (rule, *model) for key, model in _MODELS.items() for rule in ("apa", "rls")},
    "aqlms": ("lms", 4, 2),
    "realincapa": ("apa", 1, 1),
    "incapa": ("apa", 2, 1),
    "incaapa": ("apa", 2, 2),
    "noncooperativeaapa": ("apa", 2, 2),
}
"""Each filter's rule, the parts of its numbers, and the forms of x that it weighs."""


def convert_pickle(kind: type, pickled: tuple[Any, bool, Mapping[str, Array]]) -> dict[str, Any]:
    """A pickle's state, as `Filter.__setstate__` takes it. It has every rule's parameters."""
    parameters, frozen, raw = pickled
    name = next(base.__name__ for base in kind.__mro__ if base.__name__.lower() in _FILTERS)
    saved = convert(name, raw, parameters.taps)
    return {
        "parameters": vars(parameters) | {"frozen": frozen},
        "saved": saved,
        "line": raw["line"],
    }


def convert(name: str, raw: Mapping[str, Array], taps: int, prefix: str = "") -> dict[str, Array]:
    """A filter's "weights", "memory" and "running", as `Filter.load` takes them."""
    rule, parts, forms = _FILTERS[name.lower()]
    w, memory, running = raw["weights"], raw["memory"], raw["running"]
    weights = convert_weights(name, w, taps)
    saved = {"weights": weights if name.lower() == "noncooperativeaapa" else weights[0]}
    inputs, (outputs, width) = taps * parts, w.shape[1:]
    # A strictly linear filter's inputs are now in the order (part, tap).
    order = np.arange(inputs).reshape(taps, parts).ravel("C" if forms == parts else "F")
    if forms == parts > 1:
        saved["real_form"] = w[..., :inputs]
    if rule == "rls":
        saved["rls.P"] = memory[:, order][:, :, order]
    elif rule == "apa":  # The blocks [Z, Z Zᵀ] over [0, targets].
        kept = memory.shape[1] - outputs
        saved["apa.Z"] = memory[:, :kept, order]
        saved["apa.gram"] = memory[:, :kept, width : width + kept]
        saved["apa.D"] = memory[:, kept:, width : width + kept]
        saved["apa.oldest"] = running[:, 2:] % kept
    if rule != "lms":
        saved["power"] = running[:, :2]
    return {prefix + key: np.ascontiguousarray(values) for key, values in saved.items()}


def convert_weights(name: str, w: Floats, taps: int) -> Array:
    """Raw weights (..., rows, width) in their public shape, after the same leading axes."""
    rule, parts, forms = _FILTERS[name.lower()]
    leading = w.shape[:-2]
    if parts == 4 and forms < 4 and rule in ("lms", "nlms"):  # A row for each part.
        floats = np.moveaxis(w.reshape(*leading, 4, forms, -1)[..., :taps], -3, -1)
    else:
        floats = w[..., : taps * parts].reshape(*w.shape[:-1], taps, parts)
    if forms == parts > 1:  # A real filter, with an output for each part.
        a, c = np.indices((parts, parts))
        product = np.zeros((parts,) * 3)
        product[a, a ^ c, c] = _SIGNS[a, c]
        flips = _INVOLUTIONS if parts == 4 else np.array([[1, 1], [1, -1]])
        floats = np.einsum("kaoc,...olc->...kla", product * flips[:, None, None], floats) / parts
    rows = floats.shape[-3:-2] if floats.shape[-3] > 1 else ()
    numbers = np.ascontiguousarray(floats).view(complex if parts == 2 else float)
    return numbers.reshape(*leading, *rows, taps, *((4,) if parts == 4 else ()))
