"""One field of the results, such as a beamformer's output, as rotating SigMF recordings."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from qstream.core.arrays import Array
from qstream.core.frame import Frame
from qstream.formats.columns import iso_times
from qstream.formats.gnuradio import encode_vectors
from qstream.sinks.rotation import FileSink, Volume

_MOST_CAPTURES = 1000
"""The metadata is written anew at each gap, so it must stay small."""


class _Recording(Volume):
    suffixes = (".sigmf-data", ".sigmf-meta")

    def __init__(self, stem: Path) -> None:
        super().__init__(stem)
        self._captures: list[dict[str, object]] = []
        self._rows = 0
        self._next: object = None
        """The run and `seq` that would continue the last capture."""

    def is_full(self, most_bytes: int) -> bool:
        return super().is_full(most_bytes) or len(self._captures) >= _MOST_CAPTURES

    def append(self, frames: list[Frame]) -> None:
        captures, rows, following = list(self._captures), self._rows, self._next
        for frame in frames:
            if (frame.run, frame.seq) != following:
                captures.append(_capture(frame, rows))
            rows += len(frame)
            following = frame.run, None if frame.seq is None else frame.seq + len(frame)
        samples = _channels(np.concatenate([v for frame in frames for v in frame.fields.values()]))
        if len(captures) > len(self._captures):
            self._describe(frames[0], samples, captures)
        self._write(encode_vectors(samples))
        self._captures, self._rows, self._next = captures, rows, following

    def _describe(self, frame: Frame, samples: Array, captures: list[dict[str, object]]) -> None:
        overall: dict[str, object] = {
            "core:version": "1.2.0",
            "core:datatype": "cf32_le" if samples.dtype.kind == "c" else "rf32_le",
            "core:num_channels": samples[0].size,
            "core:recorder": "qstream",
            "core:description": f"{', '.join(frame.fields)} of {frame.stream}",
        }
        if frame.dt:
            overall["core:sample_rate"] = float(f"{1 / frame.dt:.15g}")
        metadata = {"global": overall, "captures": captures, "annotations": []}
        draft = self.path.with_suffix(".draft")
        try:
            draft.write_text(json.dumps(metadata, indent=2), encoding="utf-8")
            draft.replace(self.path.with_suffix(".sigmf-meta"))
        finally:
            draft.unlink(missing_ok=True)


def _capture(frame: Frame, start: int) -> dict[str, object]:
    (time,) = iso_times(frame.cut(0, 1).times())
    keys = {"core:sample_start": start, "core:global_index": frame.seq, "core:datetime": time}
    return {key: value for key, value in keys.items() if value is not None}


def _channels(values: Array) -> Array:
    """A quaternion, (Re x, Re y, Im x, Im y), becomes its two polarisations."""
    if values.shape[1:] == (4,) and values.dtype.kind == "f":
        return values.take([0, 2, 1, 3], axis=1).view(np.complex128)
    return values


class SigmfSink(FileSink):
    """Writes SigMF recordings. Each gap begins a capture."""

    type: Literal["sigmf"]
    field: str = "output"
    """The field to record, as `cf32_le` or `rf32_le`. A quaternion is two complex channels."""
    volume = _Recording

    def describe(self) -> str:
        return f"SigMF recordings of {self.field} in {self.directory}"

    def select(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        name = self.field
        return [replace(f, fields={name: f.fields[name]}) for f in frames if name in f.fields]
