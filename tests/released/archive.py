"""What release 1 stored for each of `cases.CASES`, and what it went on to give."""

import io
import json

import numpy as np

from qstream.migration import format_1
from tests.released import tarball

_HEADER_BYTES = 53


def _files():
    return tarball.read("format_1")


def _state_files(*names):
    for path, data in _files().items():
        folder, _, file = path.partition("/")
        if folder == "state" and file != "lock" and (not names or file.rpartition("-")[0] in names):
            yield file, data


def write_state_folder(folder, *names):
    """A state folder with these cases, or all. Each is a stage under the name of its case."""
    folder.mkdir(parents=True, exist_ok=True)
    for file, data in _state_files(*names):
        (folder / file).write_bytes(data)
    return folder


def checkpoint_bytes(name):
    ((_, data),) = _state_files(name)
    return data


def task_state(name):
    """The `settings`, `layout` and `arrays` that a task's `migrate` is given."""
    saved = format_1.unpack(checkpoint_bytes(name)[_HEADER_BYTES:])
    return saved["settings"], tuple(saved["layout"]), saved["task"]


def _path(name):
    return "partition/expected" if name == "partition" else f"expected/{name}"


def _arrays(name):
    return dict(np.load(io.BytesIO(_files()[f"{_path(name)}.npz"])))


def facts(name):
    """The "reports" of each node and the "alarms" at the checkpoint; and both "after" the rest."""
    return json.loads(_files()[f"{_path(name)}.json"])


def weights(name):
    """`Filter.weights` at the checkpoint, or a frequency stage's h; None if there are none."""
    return _arrays(name).get("weights")


def results(name):
    """By stream, then by field with "seq" and "t": the results of the case's `frames_after`."""
    streams = {}
    for key, values in _arrays(name).items():
        stream, _, field = key.rpartition(":")
        if stream:
            streams.setdefault(stream, {})[field] = values
    return streams


def partition_pieces():
    """A cluster's checkpoint of `cases.PARTITION`, whose facts and results are "partition"."""
    return [data for path, data in _files().items() if path.startswith("partition/piece-")]
