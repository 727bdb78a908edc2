"""Replays a day of 20 Hz wind and ten days of it: time should grow tenfold, and memory not at all.
Then replays 3,000 small files, and the same rows in one.

python -m benchmarks.long_table [--rows 1800000] [--only-files]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.signal import lfilter

from benchmarks.measure import Row, beside_limit, show

_HEADER = (
    b'"TOA5","mast","CR3000","1","Std.32","CPU:mast.CR3","1","fast"\n'
    b'"TIMESTAMP","RECORD","Ux","Uy","Uz","diag_sonic"\n'
    b'"TS","RN","m/s","m/s","m/s",""\n'
    b'"","","Smp","Smp","Smp","Smp"\n'
)
_START, _STEP = np.datetime64("2024-03-15", "ms"), np.timedelta64(50, "ms")
_ROWS_AT_ONCE = 100_000


class Cost(NamedTuple):
    seconds: float
    """Of CPU, start-up included."""
    megabytes: float
    """The most that was resident."""


def write_table(path: Path, count: int) -> None:
    random, state = np.random.default_rng(0), np.zeros((3, 1))
    with path.open("wb") as file:
        file.write(_HEADER)
        for first in range(0, count, _ROWS_AT_ONCE):
            records = np.arange(first, min(first + _ROWS_AT_ONCE, count))
            noise = random.normal(0, 0.2, (3, len(records)))
            wind, state = lfilter([1], [1, -0.98], noise, zi=state)
            columns = [_START + records * _STEP, records, *wind.round(3), np.zeros_like(records)]
            table = pa.table(columns, names=list("truvwd"))
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def replay(count: int, files: int = 1) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mast.dat")
        write_table(path, count)
        paths = [path] if files == 1 else cut_up(path, files)
        command = [sys.executable, "-m", "qstream", "replay", *paths, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
    if status or json.loads(output)[0]["samples"] != count:
        raise RuntimeError(f"the replay of {count:,} rows failed or lost samples: {output!r}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def cut_up(path: Path, files: int) -> list[Path]:
    lines = path.read_bytes().removeprefix(_HEADER).splitlines(keepends=True)
    paths, size = [path.with_stem(f"part{at}") for at in range(files)], len(lines) // files
    for at, part in enumerate(paths):
        part.write_bytes(b"".join([_HEADER, *lines[at * size : (at + 1) * size]]))
    return paths


def small_files(files: int = 3000, rows_each: int = 144) -> Row:
    replay(100)  # Compiles the kernels, if they are not cached.
    one, many = (replay(files * rows_each, count).seconds for count in (1, files))
    return beside_limit(f"Replay of {files:,} small files", many, "their rows in one", one, "s")


def rows(count: int = 1_800_000) -> list[Row]:
    files, costs = small_files(), {size: replay(size) for size in (100, count, 10 * count)}
    return [files] + [
        Row(f"Replay of {size:,} rows", f"{cost.seconds:.1f} s of CPU, {cost.megabytes:.0f} MB")
        for size, cost in costs.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_800_000, help="of the shorter table")
    parser.add_argument("--only-files", action="store_true", help="skip the long tables")
    given = parser.parse_args()
    show([small_files()] if given.only_files else rows(given.rows))
