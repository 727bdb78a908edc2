from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qstream.core.errors import InputError
from testbed.writers import T0, cff, comtrade_cfg, comtrade_dat, three_phases, zipped

STEPS = three_phases(40)
VOLTS = np.array(STEPS) / 2
CFG, DAT = comtrade_cfg(40), comtrade_dat(STEPS)


@pytest.fixture
def pair(read, save):
    def pair(cfg=CFG, dat=DAT, **options):
        save(dat, "bay.dat")
        return read(save(cfg, "bay.cfg"), **options)

    return pair


@pytest.mark.parametrize(
    ("year", "kind"),
    [(year, kind) for year in (1991, 1999, 2013) for kind in ("ASCII", "BINARY")]
    + [(2013, "BINARY32"), (2013, "FLOAT32")],
)
def test_every_revision_and_type_in_two_files_or_one(pair, read, save, year, kind):
    cfg = comtrade_cfg(40, kind, year, date="03/15/24" if year == 1991 else "15/03/2024")
    dat = comtrade_dat(STEPS, kind)
    for reading in pair(cfg, dat), read(save(cff(cfg, dat, kind), "bay.cff")):
        assert_array_equal(reading.values, VOLTS)
        assert_allclose(reading.times, T0 + np.arange(40) / 1000, rtol=0, atol=1e-6)
        assert (reading.dt, reading.warnings) == (0.001, "")


@pytest.mark.parametrize("name", ["Süd".encode("cp1252"), "变电站".encode("gbk"), b"\x85\x0c\x1c"])
def test_names_in_any_encoding(pair, name):
    assert_array_equal(pair(CFG.replace(b"Bay", name).replace(b"trip", name)).values, VOLTS)


def test_each_rate_has_its_own_run(pair):
    reading = pair(comtrade_cfg(5, rates=["1000,3", "500,5"]), comtrade_dat(STEPS[:5]))
    assert_allclose(reading.times - T0, np.array([0, 1, 2, 4, 6]) / 1000, atol=1e-6)
    assert [(len(frame), frame.dt, frame.run) for frame in reading.frames] == [
        (3, 0.001, 0),
        (2, 0.002, 1),
    ]


def test_the_stated_rate_wins_over_stamps_that_wrap(pair):
    stamps = np.arange(40) * 1000 % 16_384
    reading = pair(comtrade_cfg(40, "BINARY"), comtrade_dat(STEPS, "BINARY", stamps))
    assert (reading.dt, reading.gaps, set(reading.runs)) == (0.001, [], {0})


def test_with_no_stated_rate_the_stamps_and_their_multiplier_give_it(pair):
    assert pair(comtrade_cfg(40, rates=[], tail=["0.25"])).dt == pytest.approx(0.00025, rel=1e-12)


def test_lost_sample_numbers_are_a_gap(pair):
    numbers = [*range(1, 11), *range(14, 41)]
    assert pair(dat=comtrade_dat(STEPS[:37], numbers=numbers)).gaps == [3]


@pytest.mark.parametrize(
    ("cfg", "dat"),
    [
        (CFG.replace(b",0.5,0,0,", b",0.5,0,,"), DAT),
        (CFG.replace(b",1,1,P", b",,,"), DAT),
        (CFG.replace(b",1,1,P", b""), DAT),
        (CFG.replace(b"Bay 2,relay", b","), DAT),
        (CFG.replace(b"trip,,,0", b",,,"), DAT),
        (CFG.replace(b"\r\n50\r\n", b"\r\n\r\n"), DAT),
        (CFG.replace(b".000000", b""), DAT),
        (CFG.replace(b"15/03/2024,10:00:00.000000", b","), DAT),
        (comtrade_cfg(40, tail=[]), DAT),
        (comtrade_cfg(40, year=2013, tail=["1"]), DAT),
        (CFG, comtrade_dat(STEPS, stamps=[""] * 40)),
        (CFG, DAT.replace(b",0\r\n", b",\r\n")),
        (CFG, DAT.replace(b",0\r\n", b"\r\n")),
        (CFG + b"\x1a", DAT + b"\x1a"),
    ],
    ids=range(14),
)
def test_optional_fields_may_be_blank_or_absent(pair, cfg, dat):
    reading = pair(cfg, dat)
    assert_array_equal(reading.values, VOLTS)
    assert reading.dt == 0.001


@pytest.mark.parametrize(
    ("year", "date", "month", "day"), [(1991, "03/04/97", 3, 4), (1999, "03/04/1997", 4, 3)]
)
def test_the_revision_sets_the_order_of_a_date(pair, year, date, month, day):
    start = pair(comtrade_cfg(40, year=year, date=date)).times[0]
    assert start == datetime(1997, month, day, 10, tzinfo=UTC).timestamp()


def test_a_zone_in_the_file_wins_over_one_that_is_given(pair):
    assert pair(timezone="+02:00").times[0] == T0 - 7200
    cfg = comtrade_cfg(40, year=2013, tail=["1", "-5h30,-5h30", "0,0"])
    assert pair(cfg, timezone="+02:00").times[0] == T0 + 19_800


@pytest.mark.parametrize(
    ("year", "kind", "code"),
    [
        (1991, "ASCII", 999999),
        (1991, "BINARY", -1),
        (1999, "ASCII", 99999),
        (1999, "ASCII", 999999),
        (1999, "BINARY", -32768),
        (2013, "ASCII", ""),
        (2013, "ASCII", 99999),
        (2013, "BINARY32", -(2**31)),
        (2013, "FLOAT32", -3.4028234e38),
    ],
)
def test_a_missing_value_is_no_spike(pair, year, kind, code):
    steps = [*STEPS[:7], [2, code, 4], *STEPS[8:]]
    reading = pair(comtrade_cfg(40, kind, year, date="03/04/1997"), comtrade_dat(steps, kind))
    assert np.flatnonzero(reading.missing).tolist() == [7]


def test_either_file_names_the_pair_in_any_letter_case_or_in_a_zip(read, save):
    paths = save(CFG, "BAY.CFG"), save(DAT, "bay.DAT")
    archive = save(zipped({"event/BAY.CFG": CFG, "event/BAY.DAT": DAT}), "event.zip")
    for given in (paths[:1], paths[1:], paths, [archive]):
        assert_array_equal(read(*given).values, VOLTS)


@pytest.mark.parametrize(("kind", "stray"), [("BINARY", b"\x1a" * 40), ("ASCII", b"\xff\x01end")])
def test_stray_bytes_at_the_end_are_ignored_with_a_warning(pair, kind, stray):
    reading = pair(comtrade_cfg(40, kind), comtrade_dat(STEPS, kind) + stray)
    assert_array_equal(reading.values, VOLTS)
    assert "bay.dat" in reading.warnings


def test_a_short_file_is_not_filled_with_zeros(pair):
    reading = pair(comtrade_cfg(10**9, "BINARY"), comtrade_dat(STEPS, "BINARY"))
    assert_array_equal(reading.values, VOLTS)
    assert "absent: 999,999,960" in reading.warnings


def test_a_configuration_alone_names_what_is_missing(read, save):
    with pytest.raises(InputError, match=r"no bay\.dat beside it"):
        read(save(CFG, "bay.cfg"))


def test_voltages_are_not_forecast_as_wind(pair):
    with pytest.raises(InputError, match="--task frequency"):
        pair(kind="wind")


def record(save, channels, seconds, rates, name="bay", start="10:00:00.000000"):
    """Each channel is its line of the configuration, with the function of time that it holds."""
    head = ["Bay 2,relay,1999", f"{len(channels)},{len(channels)}A,0D"]
    head += [f"{number},{line}" for number, line in enumerate(channels, 1)]
    tail = ["50", str(len(rates)), *(rates or [f"0,{len(seconds)}"]), *[f"15/03/2024,{start}"] * 2]
    columns = [np.arange(len(seconds)) + 1, 1e6 * seconds, *(f(seconds) for f in channels.values())]
    save(
        [",".join(f"{cell:.0f}" for cell in row) for row in zip(*columns, strict=True)],
        f"{name}.dat",
    )
    return save([*head, *tail, "ASCII", "1"], f"{name}.cfg")


def phase(at, skew=0.0):
    return lambda t: 30_000 * np.cos(2 * np.pi * (50 * (t + skew) - at / 3))


def line(name, skew=0, ending="1,1,P", unit="V"):
    return f"{name},,,{unit},1,0,{skew},-99998,99998,{ending}"


def assert_balanced(reading, scale=1):
    truth = np.transpose(
        [phase(at)(np.arange(len(reading.values)) * reading.dt) for at in range(3)]
    )
    assert_allclose(reading.values, scale * truth, rtol=0, atol=scale * 30)
    assert (reading.gaps, set(reading.runs)) == ([], {0})


SECONDS, RATE = np.arange(400) / 1600, ["1600,400"]
PHASES = {line(f"V{name}"): phase(at) for at, name in enumerate("abc")}


@pytest.mark.parametrize("size", [300, 2**20])
def test_skewed_channels_are_brought_to_one_instant(read, save, block_bytes, size):
    channels = {line(f"V{n}", 200 * at): phase(at, 2e-4 * at) for at, n in enumerate("abc")}
    path = record(save, channels, SECONDS, RATE)
    block_bytes(size)
    assert_balanced(read(path))


def test_secondary_values_become_primary(read, save):
    channels = {key.replace("1,1,P", "220000,100,S"): value for key, value in PHASES.items()}
    assert_balanced(read(record(save, channels, SECONDS, RATE)), 2200)


@pytest.mark.parametrize("names", ["Vab Vbc Vca", "U12 U23", "UL1L2 UL3L2", "U_RS U_TR", "Vcb Vab"])
def test_line_voltages_come_in_one_order_and_sense(read, save, names):
    def between(name):
        a, b = ("abc123RST".index(letter) % 3 for letter in name[1:] if letter not in "_L")
        return lambda t: phase(a)(t) - phase(b)(t)

    channels = {line(name): between(name) for name in names.split()} | {line("Vo"): np.sin}
    lines = np.transpose([between(name)(SECONDS) for name in ("Vab", "Vbc", "Vca")])
    assert_allclose(read(record(save, channels, SECONDS, RATE)).values, lines, atol=1.5)


def test_a_dead_phase_stays_one_of_the_three(read, save):
    values = read(record(save, PHASES | {line("Vb"): np.zeros_like}, SECONDS, RATE)).values
    assert values.any(axis=0).tolist() == [True, False, True]


def test_waveforms_are_preferred_to_phasors(read, save):
    sizes = {line(f"Bus V{name}", unit="kV"): lambda t: 100 - 200 * t for name in "abc"}
    assert_balanced(read(record(save, sizes | PHASES, SECONDS, RATE)))


@pytest.mark.parametrize("stated", [True, False])
def test_a_rate_that_follows_the_grid_is_made_even(read, save, stated):
    rates = [1600, 1603, 1607, 1602, 1597, 1594]
    seconds = np.r_[0, np.cumsum(1 / np.repeat(rates, 64))]
    said = [f"{rate},{65 + 64 * at}" for at, rate in enumerate(rates)]
    reading = read(record(save, PHASES, seconds, said * stated))
    assert len(reading.values) == len(seconds)
    assert_balanced(reading)


def test_records_that_do_not_adjoin_are_separate_streams(read, save):
    starts = {"late": "10:07:00.000000", "next": "10:00:00.250000", "first": "10:00:00.000000"}
    reading = read(*(record(save, PHASES, SECONDS, RATE, *each) for each in starts.items()))
    assert (len(reading.values), len(reading["late"].values), reading.gaps) == (800, 400, [])
    found = {name: each[:2] for name, each in reading.recording.records.items()}
    assert found == {"first": ("Bay 2", T0), "late": ("Bay 2", T0 + 420)}


def test_in_a_folder_one_bad_record_stops_no_other(read, save, tmp_path):
    (tmp_path / "march").mkdir()
    record(save, PHASES, SECONDS, RATE, "march/late", "10:07:00.000000")
    record(save, PHASES, SECONDS, RATE, "early")
    for name in ("bad.cfg", "notes.txt", ".hidden.cfg"):
        save("nothing", name)
    reading = read(tmp_path)
    assert reading.recording.streams == ["early", "late"]
    assert [name in reading.warnings for name in ("bad", "notes", "hidden")] == [True, True, False]


def test_in_1991_a_count_of_minus_one_on_a_dead_line_or_at_a_zero_crossing_is_a_value(pair):
    steps = [[100, 200, 300], [-1, 150, -1], [-100, -1, -1], *[[0, -1, -1], [-1, -1, -1]] * 10]
    steps += [[100, 200, 300]]
    cfg = comtrade_cfg(len(steps), "BINARY", 1991, date="03/04/97")
    assert_array_equal(pair(cfg, comtrade_dat(steps, "BINARY")).values, np.array(steps) / 2)


@pytest.mark.parametrize("names", [("Va", "Vb", "Vc"), ("Vab", "Vbc")])
def test_each_bus_is_a_stream_whatever_its_level(read, save, names):
    channels = {line(f"North V{name}", unit="kV"): phase(at) for at, name in enumerate("abc")}
    channels |= {line(f"South {name}"): phase(at) for at, name in enumerate(names)}
    reading = read(record(save, channels, SECONDS, RATE))
    buses = {name: each.bus for name, each in reading.recording.records.items()}
    assert buses == {"bay": "Bay 2: North", "bay~2": "Bay 2: South"}
    assert_allclose(reading["bay"].values, 1000 * reading["bay~2"].values, atol=2000)
    assert reading.warnings == ""


@pytest.mark.parametrize("counts", [[0], [-1, 0, 2], [4, 5], [np.nan]])
def test_buses_are_named_in_the_records_order_though_the_first_is_dead(read, save, counts):
    dead = np.nan_to_num(np.resize(counts, len(SECONDS)), nan=99999)
    channels = {line(f"North V{name}"): lambda _: dead for name in "abc"}
    channels |= {line(f"South V{name}", unit="kV"): phase(at) for at, name in enumerate("abc")}
    records = read(record(save, channels, SECONDS, RATE)).recording.records
    buses = {name: each.bus for name, each in records.items()}
    assert buses == {"bay": "Bay 2: North", "bay~2": "Bay 2: South"}


def test_line_voltages_beside_their_phases_are_no_second_bus(read, save):
    lines = {line(name): phase(at) for at, name in enumerate(("Vab", "Vbc", "Vca"))}
    assert read(record(save, lines | PHASES, SECONDS, RATE)).recording.streams == ["bay"]


def test_a_lost_line_voltage_leaves_the_other(read, save):
    channels = {line("Vab"): phase(0), line("Vbc"): lambda t: np.full_like(t, 99999)}
    values = read(record(save, channels, SECONDS, RATE)).values
    assert np.isfinite(values).all(axis=0).tolist() == [True, False, False]
