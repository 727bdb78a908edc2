"""An `identify` stage's format 1 state. It describes data that exists, so it must not change."""

from typing import Any

from qstream.core.arrays import Array
from qstream.migration.filters import convert

_MODELS = {"realincapa": "real", "incapa": "complex"}


def migrate(
    settings: dict[str, Any], layout: tuple[int, int | None], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The `meaning` and the arrays that the task's `load` takes."""
    name = settings.get("filter", {"type": "incaapa"})["type"]
    lines, idle, means = arrays["line"], arrays["watch"][:, 0], arrays["watch"][:, 1:]
    fields = [settings.get("input", "x"), settings.get("reference", "d")]
    meaning = {"fields": fields, "model": _MODELS.get(name, "widely linear complex")}
    learned = convert(name, arrays, taps=lines.shape[1] // means.shape[1], prefix="filter.")
    return meaning, {"lines": lines, "idle": idle, "means": means} | learned
