"""Mutated messages, checkpoints and files, beside a good stream, under caps on memory and time.

python -m testbed.drills.fuzz [MESSAGES [SEED]]
"""

import dataclasses
import gzip
import io
import itertools
import random
import resource
import sqlite3
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgpack
import numpy as np
import pandas as pd
import zmq

import qstream
from qstream import Frame, InputError, Subscriber
from qstream.cli import feeds
from qstream.core.arrays import Floats
from qstream.decode.options import Options
from qstream.net.zeromq import write_parts
from qstream.recordings.recording import open_recording
from testbed import writers
from testbed.drills.mutations import mutate_bytes, mutate_message
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon, wait_until
from testbed.load import connected, gusty_wind

MOST_BYTES, MOST_SECONDS = 2**30, 60
"""The daemon's memory, and the time for one file or between two of the good stream's results."""
BURST, GOOD_ROWS = 500, 16
CONFIG = f"""{PULL_AND_PUSH}streams = "ahead/mast/good"
{FORECAST}
alarms.windy = {{ field = "speed", above = 5 }}

[stages.gust]
task = "forecast"
streams = "mast/1*"
target = "gust"
horizon = "5s"

[stages.sites]
task = "forecast"
ring = ["mast/1", "mast/2"]
wait = 0.01

[stages.beam]
task = "beamform"
streams = "array*"

[stages.plant]
task = "identify"
streams = "network*"

[stages.mains]
task = "frequency"
streams = "grid*"

[limits]
streams = 300
queue_bytes = 8_000_000

[state]
interval = 2
"""


def sound_messages() -> Iterator[tuple[bytes, bytes]]:
    """What each simulator sends, and single samples, without end."""
    wind = gusty_wind(4096)
    simulators = feeds.array(rate=200, sensors=4), feeds.network(nodes=3), feeds.grid(rate=1600)
    recorded = [list(feed.frames(2.0)) for feed in simulators]
    for n in itertools.count():
        sample = {"fields": {"wind": wind[n % len(wind)].tolist()}, "t": n / 20, "dt": 0.05}
        yield b"mast/1", msgpack.packb(sample)
        frames = [Frame("mast/2", {"wind": wind[n % 4000 :][:2]}, 2 * n, n / 20, 0.05)]
        for frame in (each[n % len(each)] for each in recorded):
            seq = n * len(frame)
            frames.append(dataclasses.replace(frame, seq=seq, t=seq * (frame.dt or 0.0)))
        yield from ((frame.stream.encode(), write_parts(frame)[1]) for frame in frames)


@dataclasses.dataclass
class Outcome:
    refused_messages: float = 0
    megabytes: float = 0
    set_aside: int = 0
    """Mutated checkpoints that it found."""
    forecasts: int = 0
    harm: list[str] = dataclasses.field(default_factory=list)


def fuzz_daemon(folder: Path, messages: int, seed: int) -> Outcome:
    """Two lives of a daemon, with its checkpoints mutated in between."""
    chance, sound, bursts = random.Random(seed), sound_messages(), messages // BURST // 2
    wind, forecasts = gusty_wind(2 * bursts * GOOD_ROWS, seed=1), list[Floats]()
    daemon, damaged = LiveDaemon(folder, CONFIG), set[bytes]()
    outcome = Outcome()
    for life in range(2):
        with daemon, connected(zmq.PUSH, daemon.source) as push, Subscriber(daemon.sink) as results:
            daemon.process.rlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
            for seq in range(life * bursts * GOOD_ROWS, (life + 1) * bursts * GOOD_ROWS, GOOD_ROWS):
                good = Frame("mast/good", {"wind": wind[seq : seq + GOOD_ROWS]}, seq)
                push.send_multipart(write_parts(good))
                for name, payload in itertools.islice(sound, BURST):
                    push.send_multipart(mutate_message(name, payload, chance))
                while sum(map(len, forecasts)) < seq + GOOD_ROWS:  # A busy daemon cuts frames.
                    forecasts.append(results.receive(timeout=MOST_SECONDS).fields["forecast"])
            wait_until(lambda: daemon.total("source_messages_total") == bursts * (BURST + 1))
            outcome.refused_messages += daemon.total("rejected_messages_total")
            outcome.megabytes = max(outcome.megabytes, daemon.megabytes)
            if imbalance := daemon.imbalance():
                outcome.harm.append(f"the counts of samples are out by {imbalance}")
            if status := daemon.stop():
                outcome.harm.append(f"it exited with {status}")
        damaged = damaged or _damage_checkpoints(daemon.state, chance)

    outcome.harm += [text[:3000] for text in daemon.log.split("Traceback")[1:]]
    aside = {path.read_bytes() for path in daemon.state.glob("*.damaged-*")}
    # A checkpoint is not opened if its stream never returns and it is not among the most recent.
    unopened = damaged & {data for *_, data in _checkpoints(daemon.state)}
    if aside | unopened != damaged:
        outcome.harm.append("the checkpoints that were set aside are not those that were mutated")
    if not np.array_equal(np.concatenate(forecasts), qstream.forecast(wind, horizon=2).forecast):
        outcome.harm.append("the good stream's forecasts differ from the library's")
    outcome.set_aside, outcome.forecasts = len(aside), sum(map(len, forecasts))
    return outcome


def _checkpoints(folder: Path) -> list[tuple[Path, int, str, bytes]]:
    """The file, row, stream and bytes of each group's latest."""
    rows = []
    for path in folder.glob("checkpoints-?.sqlite"):
        with closing(sqlite3.connect(path)) as file:
            query = "SELECT serial, stage, rowid, stream, data FROM checkpoints"
            rows += [(serial, stage, path, *rest) for serial, stage, *rest in file.execute(query)]
    return list({(row[1], row[4]): row[2:] for row in sorted(rows)}.values())


def _damage_checkpoints(folder: Path, chance: random.Random) -> set[bytes]:
    """Mutate the latest of each group but the good stream's."""
    damaged = set()
    for path, row, stream, data in _checkpoints(folder):
        if stream != "mast/good" and (mutant := mutate_bytes(data, chance)) != data:
            with closing(sqlite3.connect(path)) as file, file:
                file.execute("UPDATE checkpoints SET data = ? WHERE rowid = ?", (mutant, row))
            damaged.add(mutant)
    return damaged


def fuzz_files(folder: Path, count: int, seed: int) -> str:
    """Each mutant is read or refused by name. Anything else is raised."""
    chance, outcomes = random.Random(seed), Counter[str]()
    recordings = itertools.cycle(sound_recordings())
    for files in itertools.islice(recordings, count):
        victim = chance.choice(list(files))
        for name, data in files.items():
            (folder / name).write_bytes(mutate_bytes(data, chance) if name == victim else data)
        began = time.monotonic()
        try:
            for _ in open_recording([folder / next(iter(files))], Options()):
                pass
            outcomes["read"] += 1
        except InputError:
            outcomes["refused"] += 1
        assert time.monotonic() - began < MOST_SECONDS
    return f"{count:,} mutated files: {outcomes['read']:,} read, {outcomes['refused']:,} refused"


def sound_recordings() -> list[dict[str, bytes]]:
    """A small recording in each format, as its files' names and contents."""
    wind, phases = writers.wind(60), writers.three_phases(60)
    table = "\n".join(writers.table(np.arange(60) / 10, wind)).encode()
    logged = [(writers.stamp(n / 10), n, *row) for n, row in enumerate(wind)]
    columns = pd.read_csv(io.BytesIO(table), parse_dates=["time"])
    cfg, dat = writers.comtrade_cfg, writers.comtrade_dat
    return [
        {"a.csv": table},
        {"a.csv.gz": gzip.compress(table, mtime=0)},
        {"a.zip": writers.zipped({"a.csv": table})},
        {"toa5.dat": writers.toa5(logged).encode()},
        {"tob1.dat": writers.tob1(wind)},
        {"a.ghg": writers.zipped({"a.data": writers.licor_table(wind)}, zipfile.ZIP_STORED)},
        {"a.jsonl": columns.to_json(orient="records", lines=True, date_format="iso").encode()},
        {"a.parquet": columns.to_parquet()},
        {"a.npy": writers.npy(wind)},
        {"text.cfg": cfg(60), "text.dat": dat(phases)},
        {"binary.cfg": cfg(60, "BINARY"), "binary.dat": dat(phases, "BINARY")},
        {"a.cff": writers.cff(cfg(60, "FLOAT32", 2013), dat(phases, "FLOAT32"), "FLOAT32")},
        {"a.sigmf-meta": writers.sigmf_meta().encode(), "a.sigmf-data": bytes(range(240))},
    ]


if __name__ == "__main__":
    messages = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    seed = int(sys.argv[2]) if sys.argv[2:] else 0
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MOST_BYTES, 2 * MOST_BYTES))
    with tempfile.TemporaryDirectory() as folder:
        print(outcome := fuzz_daemon(Path(folder), messages, seed), flush=True)
        print(fuzz_files(Path(folder), messages // 100, seed))
    sys.exit(bool(outcome.harm))
