"""The `frequency` task's state in checkpoint format 1. Frozen: it uses nothing of today's task."""

from typing import Any

import numpy as np

from qstream.core.arrays import Array

_METER_FIELDS = (
    *("flag", "clean", "calm", "flagged", "span", "fits", "level_only", "h", "slope"),
    *("expected", "noise", "unrest", "error", "signal", "usual"),
)


def migrate(
    settings: dict[str, Any], layout: tuple[Any, ...], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The meaning and the arrays that the task loads."""
    nodes, phases, dt = layout
    signs = np.ones((nodes, phases))
    for name in settings.get("invert", ()):
        node, _, phase = name.lower().rpartition(":")
        signs[int(node) if node else slice(None), "abc".index(phase)] = -1
    lines = {"dt": dt, "bandpass": "wide", "signs": signs.tolist()}

    clock, meters = arrays["clock"], arrays["meters"]
    samples, hop = int(clock["samples"][0]), round(1 / (4 * 55.0 * dt))
    span = round(settings.get("window", 0.2) / (hop * dt))
    saved = {f"meters.{name}": meters[name].copy() for name in _METER_FIELDS}
    saved |= {f"clock.{name}": clock[name].copy() for name in ("samples", "phase", "hertz", "h")}
    saved |= {
        "raw": _newest_first(arrays["raw"], samples),
        "filtered": _newest_first(arrays["filtered"], samples // hop)[:, :, : span + 2],
        "clock.seq": clock["cycles"].copy(),
        "clock.locked": np.array([meters["usual"].any()]),
        "clock.rms_hertz": clock["hertz"].copy(),
        # RMS windows are new. The first one ends now, if there have been enough samples for it.
        "clock.rms_end": np.array([float(samples) if samples * dt > 1 / 40 else 0.0]),
        "levels.reference": meters["usual"].copy(),
        "levels.averaged": np.asarray(meters["usual"].any(axis=1), np.int64),
    }
    return {"grid": [nodes, phases, 1.0], "lines": lines}, saved


def _newest_first(doubled: Array, written: int) -> Array:
    length = doubled.shape[2] // 2
    return doubled[:, :, -written % length :][:, :, :length].copy()
