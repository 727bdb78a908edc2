"""A `beamform` stage's format 1 state. It describes data that exists, so it must not change."""

from typing import Any

from qstream.core.arrays import Array
from qstream.migration.filters import convert

_NUMBERS = {1: "real", 2: "complex", 4: "quaternion"}
_REAL_RULES = ("lms", "nlms", "apa", "rls")
_AIM = ("look", "elevation", "tolerance", "spacing", "positions", "wavelength")


def migrate(
    settings: dict[str, Any], layout: tuple[int, int], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The `meaning` and the arrays that the task's `load` takes."""
    parts, name = layout[1], settings.get("filter", {"type": "rls"})["type"]
    if name in _REAL_RULES:
        name = {1: "", 2: "c", 4: "q"}[parts] + name
    kind = "widely linear " if name.startswith("wl") else "augmented " if name == "aqlms" else ""
    taps = len(arrays["channels"]) // parts
    span = [
        settings.get("taps", 16 if "main" in settings else 1),
        len(arrays["targets"]) // parts - 1,
    ]
    meaning = {
        "input": settings.get("input", "x"),
        "parts": parts,
        "span": span,
        "model": kind + _NUMBERS[parts],
    }
    if "look" in settings:
        meaning |= {"dt": 0.0, "aim": {key: settings[key] for key in _AIM if key in settings}}
    else:
        meaning["target"] = settings.get("main", settings.get("reference", "d"))
    progress = arrays["progress"]
    saved = {f"progress.{field}": progress[field] for field in progress.dtype.names or ()}
    saved |= {"channels": arrays["channels"], "targets": arrays["targets"]}
    return meaning, saved | convert(name, arrays, taps=taps, prefix="filter.")
