"""A damaged file of any format is read in part or refused by name, in little time and memory.

Set QSTREAM_MUTATIONS for a longer search.
"""

import gzip
import json
import os
import random
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from qstream.core.errors import InputError
from testbed import writers
from testbed.writers import T0, comtrade_cfg, comtrade_dat, npy, stamp, wind, zipped

MUTATIONS = int(os.environ.get("QSTREAM_MUTATIONS", "25"))
WIND, STEPS = wind(12), writers.three_phases(12)
TEXT = "\n".join(writers.table(range(12))) + "\n"
BINARY = comtrade_cfg(12, "BINARY", 2013), comtrade_dat(STEPS, "BINARY")
CAPTURES = [
    {"sample_start": 0, "datetime": "2024-03-15T10:00:00Z", "header_bytes": 0},
    {"sample_start": 5, "global_index": 9},
]
META, SAMPLES = writers.sigmf_meta(captures=CAPTURES), np.arange(48, dtype="<i2").tobytes()
RECORDS = [{"t": T0 + at, "wind": row} for at, row in enumerate(WIND.tolist())]

# The first file of each is the one to damage.
FILES = {
    "text": {"a.csv": TEXT},
    "parts": {
        "a.csv": "year,doy,hhmm,ws,wd\n" + "".join(f"2024,75,{n},3,{20 * n}\n" for n in range(12))
    },
    "gzip": {"a.csv.gz": gzip.compress(TEXT.encode(), mtime=0)},
    "zip": {"a.zip": zipped({"a.csv": TEXT})},
    "toa5": {"a.dat": writers.toa5([(stamp(n), n, *WIND[n], 0) for n in range(12)], ["diag"])},
    "tob1": {"a.dat": writers.tob1(WIND)},
    "ghg": {"a.ghg": zipped({"a.data": writers.licor_table(WIND)})},
    "licor": {"a.data": writers.licor_table(WIND)},
    "cfg": {"a.cfg": BINARY[0], "a.dat": BINARY[1]},
    "stamped cfg": {"a.cfg": comtrade_cfg(12, rates=[]), "a.dat": comtrade_dat(STEPS)},
    "binary dat": {"a.dat": BINARY[1], "a.cfg": BINARY[0]},
    "ascii dat": {"a.dat": comtrade_dat(STEPS), "a.cfg": comtrade_cfg(12)},
    "cff": {"a.cff": writers.cff(*BINARY, "BINARY")},
    "sigmf meta": {"a.sigmf-meta": META, "a.sigmf-data": SAMPLES},
    "sigmf data": {"a.sigmf-data": SAMPLES, "a.sigmf-meta": META},
    "npy": {"a.npy": npy(WIND)},
    "wav": {"a.wav": writers.wav(STEPS)},
    "history": {
        "a.csv": "entity_id,last_changed,state\n"
        + "".join(f"sensor.wind_speed_mph,{stamp(n)},{n}\n" for n in range(12))
    },
    "toa5 twice": {"a.dat": 2 * writers.toa5([(stamp(n), n, *WIND[n]) for n in range(4)])},
    "parquet": {
        "a.parquet": pd.DataFrame(WIND, columns=list("uvw")).assign(t=range(12)).to_parquet()
    },
    "jsonl": {"a.jsonl": "".join(json.dumps(record) + "\n" for record in RECORDS)},
}
EXTREMES = b"0 -1 99999999 4294967296 99999999999999999999 1e308 1e-320 nan".split()


def mutate(content, chance):
    at = chance.randrange(len(content))
    numbers = list(re.finditer(rb"\d+", content))
    match chance.randrange(6):
        case 0:
            return content[:at] + content[at + chance.randint(1, 30) :]
        case 1:
            return content[:at] + content[chance.randrange(len(content)) :]
        case 2:
            return content[:at] + bytes([chance.choice(b'\0\n",;:-\xff')]) + content[at:]
        case 3 | 4 if numbers:
            start, stop = chance.choice(numbers).span()
            return content[:start] + chance.choice(EXTREMES) + content[stop:]
    return content[:at] + chance.randbytes(1) + content[at + 1 :]


@pytest.fixture(params=FILES)
def attempt(request, read, save, tmp_path):
    """The first file's content, and a way to read it as changed: None if it is refused."""
    paths = [save(content, name) for name, content in FILES[request.param].items()]
    whole = paths[0].read_bytes()

    def attempt(content):
        paths[0].write_bytes(content)
        try:
            return read(paths[0])
        except InputError as refusal:
            assert re.match(rf"{re.escape(str(tmp_path))}/a\.\S+ \S", str(refusal))
            return None

    return whole, attempt


def test_a_truncated_file_gives_its_first_samples_or_none(attempt):
    whole, read = attempt
    values = read(whole).values
    for length in np.linspace(0, len(whole) - 1, MUTATIONS // 2, dtype=int):
        if reading := read(whole[:length]):
            # An open last line of plain text may be whole for all that anyone can tell.
            count = len(reading.values) - 1
            assert_array_equal(reading.values[:count], values[:count])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_mutated_file_gives_sound_frames_or_a_refusal(attempt):
    whole, read = attempt
    assert read(whole)
    for seed in range(MUTATIONS):
        if reading := read(mutate(whole, random.Random(seed))):
            assert not np.isinf(reading.values).any()
            assert np.all(np.diff(reading.seq) > 0)
            assert all(frame.dt is None or 0 < frame.dt < np.inf for frame in reading.frames)
            assert not np.isinf(reading.times).any()


@pytest.mark.parametrize(
    "files",
    [
        {"a.cfg": BINARY[0].replace(b"4,3A,1D", b"99999999,99999998A,1D"), "a.dat": BINARY[1]},
        {"a.cfg": BINARY[0].replace(b"\n1\r\n1000", b"\n999999999\r\n1000"), "a.dat": BINARY[1]},
        {"a.sigmf-meta": writers.sigmf_meta(channels=10**9), "a.sigmf-data": SAMPLES},
        {"a.npy": npy(WIND).replace(b"(12, 3), }" + b" " * 9, b"(12000000000, 3), }")},
        {"a.jsonl": '{"a":' * 100_000},
        {"a.csv.gz": gzip.compress(b"0" * 2**25, 1)},
    ],
    ids=["channels", "rates", "sigmf", "npy", "nesting", "one line"],
)
def test_a_size_that_a_file_only_claims_is_never_allocated(read, save, files):
    paths = [save(content, name) for name, content in files.items()]
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=paths[0].name):
            read(paths[0])
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_a_path_that_is_no_file(read, tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="holds no recording"):
        read(tmp_path)
