import numpy as np
import pytest

from qstream.decode.options import Options
from qstream.recordings import delimited, npy, table
from qstream.recordings.recording import open_recording


class Reading:
    """One stream of a recording, with its frames put end to end."""

    def __init__(self, recording, frames, stream):
        self.recording = recording
        self.assumed = recording.assumed
        self.warnings = "; ".join(recording.warnings)
        self.dropped = dict(recording.dropped[stream])
        self._all = frames
        self.frames = frames = [frame for frame in frames if frame.stream == stream]
        self.fields = {
            name: np.concatenate([frame.fields[name] for frame in frames])
            for name in frames[0].fields
        }
        self.values = next(iter(self.fields.values()))
        if self.values.ndim == 1:
            self.values = np.column_stack(list(self.fields.values()))
        self.times = np.concatenate([frame.times() for frame in frames])
        self.seq = np.concatenate([frame.seq + np.arange(len(frame)) for frame in frames])
        self.runs = np.concatenate([[frame.run] * len(frame) for frame in frames]).tolist()
        self.dt = frames[0].dt
        self.missing = np.isnan(self.values).reshape(len(self.values), -1).any(axis=1)
        self.gaps = [int(step) - 1 for step in np.diff(self.seq) if step != 1]

    def __getitem__(self, stream):
        return Reading(self.recording, self._all, stream)


@pytest.fixture(scope="session")
def read():
    def read(*paths, **options):
        recording = open_recording(paths, Options(**options))
        return Reading(recording, list(recording), recording.streams[0])

    return read


@pytest.fixture
def save(tmp_path):
    def save(content, name="mast.csv"):
        if isinstance(content, list):
            content = "\n".join(content) + "\n"
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def block_bytes(monkeypatch):
    """Sets how much of a file is read at once, so that a small one has many blocks."""

    def set_to(size):
        for module in (table, delimited, npy):
            monkeypatch.setattr(module, "BLOCK_BYTES", size)

    return set_to
