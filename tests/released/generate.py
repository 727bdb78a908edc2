"""Writes `format_1.tar.xz`. It runs against commit f0098b4 alone:

git worktree add /tmp/release f0098b4
PYTHONPATH=/tmp/release python tests/released/generate.py
"""

import asyncio
import json
import tempfile
from pathlib import Path

import cases
import numpy as np
import tarball

from qstream.config import parse
from qstream.daemon.cluster import vault
from qstream.daemon.cluster.part import Part
from qstream.daemon.cluster.replica import Replica
from qstream.daemon.cluster.turns import Turns
from qstream.daemon.store import Store
from qstream.formats import checkpoint, message
from qstream.frame import Frame
from qstream.monitoring.status import Checkpointing, Clustering
from qstream.pipeline.router import Pipeline
from qstream.transports.link import Link
from qstream.transports.nats.log import Entry

assert checkpoint.VERSION == 1, "this is not the release that wrote format 1"


def weights_of(task):
    """`Filter.weights`, or the one weight of a frequency stage; nothing for a baseline."""
    if hasattr(task, "_clock"):
        return {"weights": task._clock["h"].copy()}
    for owner in (task, getattr(task, "_predictor", None)):
        for name in ("ring", "filter", "_filter"):
            if hasattr(getattr(owner, name, None), "weights"):
                return {"weights": getattr(owner, name).weights}
    return {}


def facts_of(group):
    alarms = {
        name: {"state": alarm.status, "events": int(alarm.state["memory"][-1])}
        for name, alarm in group.alarms.items()
    }
    return {"reports": [report._asdict() for report in group.reports()], "alarms": alarms}


def arrays_of(results):
    """Each result stream's rows, joined, under the names STREAM:FIELD."""
    parts = {}
    for frame in results:
        place = {"seq": frame.seq + np.arange(len(frame)), "t": frame.times()}
        for field, values in (frame.fields | place).items():
            parts.setdefault(f"{frame.stream}:{field}", []).append(values)
    return {name: np.concatenate(values) for name, values in parts.items()}


def write_expected(path, facts, arrays):
    path.with_suffix(".json").write_text(json.dumps(facts))
    np.savez(path.with_suffix(".npz"), **arrays)


def write_case(name, case, store, folder):
    stage = parse({"stages": {name: case.stage}}).stages[name]
    pipeline = Pipeline({name: Part.of(stage, "a") if name == "node" else stage})
    for frame, now in case.frames_before():
        pipeline.process([Frame(**frame)], now)
    (group,) = pipeline.groups.values()
    store.write({group.key: checkpoint.encode(group.snapshot())})
    facts, weights = facts_of(group), weights_of(group.task)
    results = pipeline.process([Frame(**frame) for frame in case.frames_after()], case.saved_at)
    write_expected(folder / name, facts | {"after": facts_of(group)}, weights | arrays_of(results))


class Pieces(list):
    """Stands for a partition's log of checkpoints."""

    async def append(self, piece):
        super().append(piece)
        return len(self)


def write_partition(folder):
    replica = Replica(0, 1, parse(cases.CLUSTER), Clustering(Link("cluster"), 1))

    def apply(frames):
        for frame, now in frames:
            subject, data = f"qstream.frames.0.{frame['stream']}", message.encode(Frame(**frame))
            for _, results in replica.apply(Entry(subject, data, replica.position + 1, now, 0)):
                yield from results

    list(apply(cases.entries_before()))
    assert list(replica._parked) == [("gusts", "idle")]
    pieces, vault._PIECE_BYTES = Pieces(), 2**17  # So that a part spans two pieces.
    asyncio.run(vault.write(replica, pieces, Turns()))
    for number, piece in enumerate(pieces):
        (folder / f"piece-{number}").write_bytes(piece)
    facts = {
        "position": replica.position,
        "reports": [report._asdict() for report in replica.pipeline.reports()],
        "alarms": facts_of(replica.pipeline.groups["gusts", "mast"])["alarms"],
    }
    write_expected(folder / "expected", facts, arrays_of(apply(cases.entries_after())))


def main():
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        store = Store(root / "state", Checkpointing())
        for name in ("expected", "partition"):
            (root / name).mkdir()
        write_partition(root / "partition")
        for name, case in cases.CASES.items():
            write_case(name, case, store, root / "expected")
        tarball.write("format_1", root)


if __name__ == "__main__":
    main()
