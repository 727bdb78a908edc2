"""Campbell, LI-COR, SigMF, NumPy, Parquet and JSON Lines; and archives of them."""

import bz2
import gzip
import json
import lzma
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qstream.core.errors import InputError
from qstream.core.settings import Limits
from testbed import writers
from testbed.writers import START, T0, npy, sigmf_meta, stamp, toa5, wav, wind, zipped

WIND = wind(50)
TEXT = "\n".join(writers.table(np.arange(50) / 10)).encode()
TOA5 = toa5([(stamp(at / 10), at, *row) for at, row in enumerate(WIND)])


def assert_whole(reading):
    assert_allclose(reading.values, WIND, rtol=1e-7)
    assert_allclose(reading.times, T0 + np.arange(50) / 10, rtol=0, atol=1e-6)
    assert (reading.dt, reading.gaps, reading.dropped) == (0.1, [], {})


def test_a_toa5_header_with_no_rows(read, save):
    empty = save(toa5([]), "empty.dat")
    with pytest.raises(InputError, match=r"empty\.dat: it has a header but no rows"):
        read(empty)
    reading = read(empty, save(TOA5))
    assert_whole(reading)
    assert "empty.dat has no rows" in reading.warnings


def test_a_toa5_line_cut_anywhere_is_counted_and_never_read(read, save):
    last = f'"{stamp(5)}",50,1.25,2.25,3.25'
    for length in (3, 24, 27, 32, len(last) - 4, len(last) - 1):
        reading = read(save(TOA5 + last[:length]))
        assert_array_equal(reading.values, WIND)
        assert reading.dropped == {"cut_line": 1}


def test_a_toa5_file_whose_last_line_end_was_trimmed_loses_nothing(read, save):
    rows = [(stamp(at / 10), at, *row, 21.5) for at, row in enumerate(WIND)]
    assert_whole(read(save(toa5(rows, ["Ts"]).rstrip())))


def test_tob1(read, save):
    assert_whole(read(save(writers.tob1(WIND), "mast.dat")))


def test_tob1_in_two_byte_floats(read, save):
    words = [[0x4000 + 125, 0xA000 + 31, 7], [0x9FFE, 0x1FFF, 0]]
    reading = read(save(writers.tob1(words, "FP2", ">3H"), "mast.dat"))
    assert_array_equal(reading.values, [[1.25, -3.1, 7], [np.nan, np.nan, 0]])


def test_ghg_passes_over_the_analysers_diagnostic_and_its_other_tables(read, save):
    members = {"a.data": writers.licor_table(WIND), "a-biomet.data": "x", "a.status": "x"}
    assert_whole(read(save(zipped(members), "a.ghg")))


def test_ghg_metadata_turns_volts_into_wind(read, save):
    keys = "variable={}", "conversion=gain_offset", "a_value=2", "b_value=-1", "unit_out=m_sec"
    lines = [f"col_{at}_{key.format(axis)}" for at, axis in enumerate("uvw", 5) for key in keys]
    members = {
        "a.data": writers.licor_table((WIND + 1) / 2, "Aux 1\tAux 2\tAux 3"),
        "a.metadata": "\n".join([";GHG_METADATA", "[FileDescription]", *lines]),
    }
    assert_whole(read(save(zipped(members), "a.ghg")))


@pytest.mark.parametrize("size", [8, 12, 2**20])
def test_sigmf_channels_interleave_however_the_file_is_chunked(read, save, block_bytes, size):
    block_bytes(size)
    save(np.array([16384, 0, 0, -16384] * 5, "<i2").tobytes(), "a.sigmf-data")
    reading = read(save(sigmf_meta(), "a.sigmf-meta"))
    assert reading.values.tolist() == [[0.5, -0.5j]] * 5
    assert reading.seq.tolist() == list(range(5))


@pytest.mark.parametrize(
    ("datatype", "parts"),
    [
        ("cf32_le", np.array([0.5, -0.25], "<f4")),
        ("cf64_be", np.array([0.5, -0.25], ">f8")),
        ("ci16_be", np.array([16384, -8192], ">i2")),
        ("ci32_le", np.array([2**30, -(2**29)], "<i4")),
        ("ci8", np.array([64, -32], "i1")),
        ("cu8", np.array([192, 96], "u1")),
    ],
)
def test_sigmf_types(read, save, datatype, parts):
    save(sigmf_meta(datatype, 1), "a.sigmf-meta")
    assert read(save(parts.tobytes(), "a.sigmf-data")).values.tolist() == [[0.5 - 0.25j]]


def test_sigmf_captures_have_headers_and_gaps_in_an_archive(read, save, tmp_path):
    captures = [
        {"sample_start": 0, "global_index": 100, "header_bytes": 4, "datetime": START.isoformat()},
        {"sample_start": 2, "global_index": 107, "header_bytes": 4},
    ]
    with tarfile.open(tmp_path / "a.sigmf", "w") as archive:
        archive.add(save(sigmf_meta("rf32_le", 1, captures), "meta"), "a/a.sigmf-meta")
        archive.add(save(np.array([9, 1, 2, 9, 3], "<f4").tobytes(), "data"), "a/a.sigmf-data")
    reading = read(tmp_path / "a.sigmf")
    assert (reading.values[:, 0].tolist(), reading.gaps) == ([1, 2, 3], [5])
    assert_allclose(reading.times - T0, [0, 0.001, 0.007], atol=1e-6)


def test_an_array_with_its_reference_from_real_and_imaginary_columns(read, save):
    path = save(["x1_re,x1_im,x2_re,x2_im,d_re,d_im", "1,2,3,4,5,6"])
    fields = read(path, kind="array").fields
    assert (fields["x"].tolist(), fields["d"].tolist()) == ([[1 + 2j, 3 + 4j]], [5 + 6j])


@pytest.mark.parametrize("array", [WIND, np.asfortranarray(WIND), WIND.astype(">f4")])
def test_npy_in_either_order(read, save, block_bytes, array):
    block_bytes(200)
    assert_allclose(read(save(npy(array), "a.npy")).values, WIND, rtol=1e-7)


def test_npy_records(read, save):
    times = np.datetime64("2024-03-15T10:00") + np.arange(50) * np.timedelta64(100, "ms")
    assert_whole(read(save(npy(np.rec.fromarrays([times, *WIND.T], names="time,u,v,w")), "a.npy")))


def test_npy_of_quaternions(read, save):
    array = np.arange(24.0).reshape(2, 3, 4)
    fields = read(save(npy(array), "a.npy"), reference=("3",)).fields
    assert_array_equal(fields["x"], array[:, :2])
    assert_array_equal(fields["d"], array[:, 2])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(np.array([{}], object)), "expected numbers"),
        (npy(np.zeros((3, 1000))), "transpose"),
        (npy(WIND).replace(b"(50, 3), }     ", b"(5000000, 3), }"), "cut short"),
    ],
    ids=["pickle", "transposed", "short"],
)
def test_npy_refusals(read, save, content, cause):
    with pytest.raises(InputError, match=cause):
        read(save(content, "a.npy"))


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
def test_parquet_with_its_time_as_the_index(read, tmp_path, zone):
    index = pd.date_range(START, periods=50, freq="100ms").tz_convert(zone)
    pd.DataFrame(WIND, index, list("uvw")).to_parquet(tmp_path / "a.parquet", row_group_size=7)
    assert_whole(read(tmp_path / "a.parquet"))


@pytest.mark.parametrize(
    "shape",
    [
        lambda u, v, w: {"w": w, "u": u, "v": v},
        lambda u, v, w: {"wind": {"u": str(u), "v": str(v), "w": str(w)}},
        lambda u, v, w: {"wind": [u, v, w], "ok": True},
    ],
)
def test_json_lines(read, save, shape):
    lines = [json.dumps({"t": T0 + at / 10, **shape(*row)}) for at, row in enumerate(WIND.tolist())]
    assert_whole(read(save(lines, "a.jsonl")))


def test_json_lines_with_absent_values_and_a_cut_line(read, save):
    lines = ['{"u":1,"v":2}', '{"u":null,"v":2}', '{"u":NaN,"v":2}', '{"v":2}', '{"u":true,"v":2}']
    reading = read(save([*lines, '{"u":1,"v'], "a.jsonl"))
    assert reading.missing.tolist() == [False, True, True, True, True]
    assert reading.dropped == {"cut_line": 1}


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_text(read, save, suffix, module):
    reading = read(save(module.compress(TEXT), f"mast.csv.{suffix}"))
    assert_whole(reading)
    assert reading.recording.streams == ["mast"]


def test_a_zips_tables_join_and_its_clutter_is_passed_over(read, save):
    header, *rows = TEXT.split(b"\n")
    members = {
        "a.csv": b"\n".join([header, *rows[20:]]),
        "older/b.csv.gz": gzip.compress(b"\n".join([header, *rows[:20]])),
        "README.txt": "About these files",
        "__MACOSX/._a.csv": b"\0\5\26\7",
    }
    assert_whole(read(save(zipped(members), "mast.zip")))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "nested.zip", "a.parquet"])
def test_the_limit_on_unpacked_size(read, save, name):
    text = b"u,v,w\n" + b"1,2,3\n" * 5000
    content = {
        "a.csv.gz": gzip.compress(text),
        "a.zip": zipped({"a.csv": text[:15_006], "b.csv": text[:15_006]}),
        "nested.zip": zipped({"a.csv.gz": gzip.compress(text)}),
        "a.parquet": pd.DataFrame(np.ones((5000, 3)), columns=list("uvw")).to_parquet(),
    }
    path = save(content[name], name)
    assert len(read(path).values) == 5000
    with pytest.raises(InputError, match=rf"{name}.*more than 20,000 bytes.*unpacked_bytes"):
        read(path, limits=Limits(unpacked_bytes=20_000))


def test_a_zip_whose_members_cannot_be_unpacked_in_pieces_is_refused(read, save):
    with pytest.raises(InputError, match="unpack it first"):
        read(save(zipped({"a.csv": TEXT}, zipfile.ZIP_BZIP2), "a.zip"))


def test_the_limit_on_streams(read, save):
    path = save(["id,u,v", *(f"{at},1,2" for at in range(20))])
    with pytest.raises(InputError, match="limit of 10 streams"):
        read(path, by="id", limits=Limits(streams=10))


def ghg(save, conversion, instrument=()):
    keys = ("variable={}", "instrument=sonic_1", "unit_in=m_sec", "unit_out=m_sec", *conversion)
    lines = [f"col_{at}_{key.format(axis)}" for at, axis in enumerate("uvw", 5) for key in keys]
    text = "\n".join(
        ["[Instruments]", *(f"instr_1_{key}" for key in instrument), "[FileDescription]", *lines]
    )
    model = instrument[0].removeprefix("model=") if instrument else "sonic_1"
    members = {
        "a.data": writers.licor_table(WIND / 12 + 2.5),
        "a.metadata": text.replace("sonic_1", model),
    }
    return save(zipped(members), "a.ghg")


def test_ghg_maps_an_inputs_range_to_the_winds(read, save):
    keys = "conversion=zero_fullscale", "min_value=0", "max_value=5", "a_value=-30", "b_value=30"
    assert_allclose(read(ghg(save, keys)).values, WIND, atol=1e-12)


@pytest.mark.parametrize(
    ("instrument", "orientation"),
    [
        (["model=wmpro_1", "wref=spar", "north_offset=12"], ("north-west", 12)),
        (["model=r3_50_1", "wref=axis", "north_offset=12"], ("north-west", -18)),
        (["model=csat3_1", "north_offset=200"], ("south-east", 200)),
        (["model=csat3_1"], ("south-east",)),
        (["model=generic_sonic_1", "north_offset=5"], ()),
    ],
)
def test_ghg_tells_which_way_its_sonic_points(read, save, instrument, orientation):
    reading = read(ghg(save, (), instrument))
    assert tuple(reading.recording.orientation.values()) == orientation
    assert ("sensor's own" in reading.assumed) == (len(orientation) < 2)


def test_a_binary_waveform_has_no_code_for_missing(read, save):
    steps = np.array([[-9999, 5, 6], [1, 2, 3]], np.int16)
    reading = read(save(wav(steps), "a.wav"), kind="voltage")
    assert (reading.values.tolist(), reading.dt) == ((steps / 2**15).tolist(), 1 / 400)
    assert read(save(npy(steps), "a.npy"), kind="voltage").values.tolist() == steps.tolist()


def test_wav_files_are_channels_side_by_side(read, save):
    paths = save(wav([8192, 16384]), "far.wav"), save(wav([-8192, 0, 7]), "mic.wav")
    with pytest.raises(InputError, match="--reference mic or --reference far"):
        read(*paths, kind="network")
    reading = read(*paths, kind="network", reference=("mic",))
    assert (reading.fields["x"].tolist(), reading.fields["d"].tolist()) == (
        [[0.25], [0.5]],
        [[-0.25], [0]],
    )
    assert (reading.values.dtype, reading.dropped) == (np.float64, {"cut_line": 1})
    with pytest.raises(InputError, match="all one rate"):
        read(paths[0], save(wav([1, 2], 800), "fast.wav"))


def test_a_workbook_with_a_title_and_several_sheets(read, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["About these data"])
    rows = [(pd.Timestamp(stamp(at / 10)), *row) for at, row in enumerate(WIND.tolist())]
    for name in ("North", "South"):
        sheet = book.create_sheet(name)
        for row in (["Mast 3"], [], ["Time", "u", "v", "w"], *rows):
            sheet.append(row)
        book.save(path)
        assert_whole(read(path, sheet="south" if name == "South" else None))
    with pytest.raises(InputError, match="--sheet 'North' or --sheet 'South'"):
        read(path)


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("a.dat", b'"TOB3","mast"', "TOB3.*CardConvert"),
        ("a.mat", b"\0\1", "MATLAB.*writematrix"),
        ("a.bin", b"\xd4\xc3\xb2\xa1\2\0", "pcap.*tshark"),
    ],
)
def test_other_formats_are_refused_with_the_way_to_convert_them(read, save, name, start, advice):
    with pytest.raises(InputError, match=advice):
        read(save(start, name))
