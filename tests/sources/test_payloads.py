import asyncio
import io
import math
import random
import time
import wave

import numpy as np
import pytest

from qstream.alarms.groups import Tally
from qstream.alarms.state import AlarmName
from qstream.core.errors import InputError
from qstream.decode.streams import ArrivalCounter
from qstream.engine.router import Router
from qstream.net.link import Link
from qstream.sources.carrier import ByteStream, Inbox
from tests.cli.calls import call
from tests.sources.instruments import STAGES, configured, gill, nmea, windsonic, young

KNOT, NAN = 1852 / 3600, math.nan
TOA5 = b'"TOA5","1","CR6"\r\n"TIMESTAMP","RECORD","Ux","Uy","diag_csat"\r\n'
TOA5 += b'"TS","RN","cm/s","cm/s",""\r\n"","","Smp","Smp","Smp"\r\n'


@pytest.fixture
def read(tmp_path):
    """The frames in some pieces of a feed, and the counts of what was refused."""

    async def read(*pieces, **keys):
        source = configured(tmp_path, sources={"in": {"type": "stdin", **keys}}).sources["in"]
        inbox, frames = Inbox(source, link := Link("in")), []
        connection = ByteStream(inbox)
        for piece in pieces:
            connection.feed(piece)
        connection.close()
        inbox.put("in", [], on_taken=lambda _: reading.cancel())

        async def gather():
            async for batch in inbox.batches():
                frames.extend(batch)

        await asyncio.wait([reading := asyncio.create_task(gather())])
        assert reading.cancelled(), reading.exception()
        return frames, dict(link.rejected)

    return read


def values(frames):
    return [np.concatenate([v.ravel() for v in f.fields.values()]).tolist() for f in frames]


BOAT = b"".join(
    map(
        nmea,
        [
            "IIMWV,338,R,10.0,N,A",
            "IIMWV,313,T,36.0,K,A",
            "IIVWT,039,L,,N,04.0,M,,",
            "IIVWR,020,R,02.0,N,,,,",
            "IIMWD,200,T,195,M,03.0,N,,M",
            "WIMDA,30.2,I,1.02,B,17.7,C,,,43.3,,5.0,C,131.5,T,128.6,M,,N,0.4,M",
            "GPZDA,095559,,,,00,",
            "PGRME",
            "IIXYZ,1",
        ],
    )
)


@pytest.mark.parametrize(
    ("wind", "sample"),
    [
        ("apparent", [10 * KNOT, 338]),
        ("true", [10, 313]),
        ("VWT", [4, 321]),
        ("VWR", [2 * KNOT, 20]),
        ("MWD", [3 * KNOT, 200]),
        ("MDA", [0.4, 131.5]),
    ],
)
async def test_nmea_gives_one_wind_only(read, wind, sample):
    frames, refused = await read(BOAT, payload="nmea", wind=wind)
    assert values(frames) == [pytest.approx(sample)]
    assert refused == {"filtered": 8}


async def test_nmea_is_timed_by_its_fixes_and_equal_samples_are_no_repeats(read):
    wind = nmea("WIMWV,090,R,5.0,M,A")
    frames, _ = await read(nmea("GPZDA,100000,05,03,2024,00,00") + wind + wind, payload="nmea")
    assert [(frame.seq, frame.t) for frame in frames] == [(0, 1709632800), (1, 1709632800)]


async def test_nmea_checks_checksum_status_and_talker(read):
    good = nmea("WIMWV,090,R,5.0,M,A")
    lines = [good.replace(b"5.0", b"9.0"), good[:-5] + b"\n", nmea("WIMWV,090,R,5.0,M,V")]
    lines += [good[:12] + good, nmea("IIMWV,090,R,7.0,M,A"), nmea("WIMWV,090,R,5.0,?,A")]
    frames, refused = await read(*lines, payload="nmea")
    np.testing.assert_equal(values(frames), [[NAN, NAN], [5, 90], [7, 90], [NAN, NAN]])
    assert [frame.stream for frame in frames] == ["in", "in", "in~II", "in"]
    assert refused == {"checksum": 2, "cut_line": 1}


@pytest.mark.parametrize(
    ("line", "sample"),
    [
        (b"\x02Q,229,002.74,M,00,\x0316\r\n", [2.74, 229]),
        (gill("Q,,000.04,M,00,"), [0.04, NAN]),
        (gill("Q,229,010.00,N,00,"), [10 * KNOT, 229]),
        (gill("Q,229,002.74,M,04,"), [NAN, NAN]),
        (gill("A,121,000.08,M,+344.66,+021.76,60,"), [0.08, 121]),
        (gill("Q,+001.00,-002.00,M,00,"), [2, 1]),
        (gill("Q,+001.00,+002.00,+000.30,M,+344.66,+021.76,0B,"), [-2, 1, 0.3]),
        *((gill(f"Q,229,022.74,M,{code},"), [22.74, 229]) for code in (51, 62, 63, 65, 66)),
        (gill("Q,,,,M,,,07,"), [NAN, NAN]),
        (young("0 036.0 270 00"), [10, 270]),
        (young("0 036.0 270 01"), [NAN, NAN]),
        (young("0 -01.50 +02.25 00"), [-1.5, 2.25]),
    ],
)
async def test_the_lines_of_sonics(read, line, sample):
    frames, refused = await read(line, payload="delimited", units="km/h")
    np.testing.assert_allclose(values(frames), [sample])
    assert not refused


async def test_a_young_needs_its_unit_and_two_sensors_need_two_streams(read):
    assert await read(young("0 036.0 270 00"), payload="delimited") == ([], {"field": 1})
    lines = gill("A,001,001.00,M,00,"), gill("B,002,002.00,M,00,")
    assert [frame.stream for frame in (await read(*lines, payload="delimited"))[0]] == [
        "in",
        "in~B",
    ]
    frames, _ = await read(*lines, payload="delimited", stream="mast/{address}")
    assert [frame.stream for frame in frames] == ["mast/A", "mast/B"]


async def test_a_table_has_units_time_record_and_flag(read):
    rows = b'"2024-03-05 11:00:00",7,100,200,0\r\n"2024-03-05 11:00:01",8,100,200,4096\r\n'
    rows += b'"2024-03-05 11:00:02",9,"NAN",200,0\r\n"2024-03-05 11:00:03",10,1\r\n"2024-03'
    frames, refused = await read(TOA5, rows, payload="delimited", timezone="+01:00")
    np.testing.assert_equal(values(frames), [[1, 2], [NAN, NAN], [NAN, 2]])
    assert [(f.seq, f.t) for f in frames] == [(7 + n, 1709632800.0 + n) for n in range(3)]
    assert refused == {"shape": 1, "cut_line": 1}


async def test_a_new_header_is_followed_and_noise_is_none(read):
    text = b"speed;direction\n1,5;90\nERR;ERR\n2;NW\ndirection,speed (mph)\n100,10\n"
    text += b"WARNING,wind speed high\n200,20\n"
    frames, refused = await read(text, payload="delimited")
    np.testing.assert_allclose(values(frames), [[1.5, 90], [2, 315], [4.4704, 100], [8.9408, 200]])
    assert refused == {"malformed": 2}


async def test_names_stand_in_for_a_header(read):
    keys = {"names": "n,a,b,c", "field": "voltage", "columns": "c,b,a"}
    frames, _ = await read(b" 1  2.5 3 4\r", payload="delimited", **keys)
    assert frames[0].fields["voltage"].tolist() == [[4, 3, 2.5]]


async def test_a_row_of_units_may_hold_dashes_or_a_sweeps_times(read):
    frames, refused = await read(b"speed,direction\n-,-\n5,90\n", payload="delimited")
    assert (values(frames), refused) == ([[5, 90]], {})
    text = b"X,CH1,Start,Increment,\nSequence,Volt,-1.5e-01,1.0e-03\n0,325,\n1,309,\n"
    frames, refused = await read(text, payload="delimited", field="voltage")
    assert (values(frames), refused) == ([[325], [309]], {})
    assert [frame.t for frame in frames] == pytest.approx([-0.15, -0.149])


async def test_a_long_line_costs_only_itself(read):
    pieces = b"speed\n1\n", *[b"2" * 90] * 1000, b"\n3\n"
    frames, refused = await read(*pieces, payload="delimited", payload_bytes=100)
    assert (values(frames), refused) == ([[1], [3]], {"size": 1})


@pytest.mark.parametrize("seed", range(5))
async def test_no_damage_makes_a_wrong_sample(read, seed):
    rng, lines = random.Random(seed), windsonic(200)
    true = values((await read(*lines, payload="delimited"))[0])
    data = b"".join(lines)
    for _ in range(20):
        at = rng.randrange(len(data))
        data = data[:at] + rng.randbytes(rng.randrange(3)) + data[at + rng.randrange(60) :]
    cuts = sorted(rng.sample(range(len(data)), 100))
    pieces = (data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    frames, refused = await read(*pieces, payload="delimited")
    remaining = iter(true)
    assert len(frames) > 140 and refused
    assert all(sample in remaining for sample in values(frames))


async def test_raw_samples_survive_any_cut_and_a_wav_header(read):
    counts, file = np.arange(-30, 30, dtype="<i2").reshape(-1, 3), io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((3, 2, 400, 0, "NONE", ""))
        sound.writeframes(counts.tobytes())
    for data in (counts.tobytes(), file.getvalue()):
        pieces = [data[at : at + 7] for at in range(0, len(data), 7)]
        frames, _ = await read(*pieces, payload="raw", rate=400, channels=3, scale=32768)
        assert np.array_equal(np.concatenate([f.fields["voltage"] for f in frames]), counts)
        assert frames[-1].seq + len(frames[-1]) == 20 and frames[0].dt == 1 / 400
    assert await read(data, payload="raw", rate=8000, channels=3) == ([], {"shape": 1})


def test_a_silence_is_a_gap_but_a_stall_is_not():
    pacer, firsts = ArrivalCounter(), []
    for arrival, count in [(0, 1), (1, 1), (2, 1), (3.1, 1), (8, 5), (9, 1), (14, 1)]:
        pacer.skip_silence(count, arrival)
        firsts.append(pacer.count(count)[0])
    assert firsts == [0, 1, 2, 3, 4, 9, 14]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"type": "stdin"}, "expected 'payload', one of"),
        ({"type": "stdin", "payload": "nema"}, "did you mean 'nmea'"),
        ({"type": "stdin", "payload": "nmea", "units": "mph"}, "unknown key 'units'"),
        ({"type": "stdin", "payload": "json", "valid": "ok"}, "needs fields"),
        ({"type": "stdin", "payload": "raw"}, "rate"),
        ({"type": "stdin", "payload": "delimited", "names": "a,b"}, "found no wind"),
        ({"type": "serial", "port": "p", "payload": "raw", "rate": 1}, "can't carry raw"),
        ({"type": "tcp", "payload": "nmea"}, "one of connect and bind"),
        *(
            ({"type": kind, "bind": "0.0.0.0:1", "payload": "nmea"}, "trusted_network")
            for kind in ("tcp", "udp", "http")
        ),
    ],
)
def test_a_setting_is_obeyed_or_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        configured(tmp_path, sources={"in": table})


@pytest.mark.parametrize(
    "table", [{"type": "file", "path": "a"}, {"type": "tcp", "connect": "a:1"}]
)
def test_a_cluster_refuses_what_it_would_take_twice(tmp_path, table):
    with pytest.raises(InputError, match=r"source in: .*cluster"):
        configured(tmp_path, sources={"in": table | {"payload": "nmea"}}, cluster={})


def test_a_log_of_nmea_keeps_its_winds_apart_across_midnight(tmp_path):
    lines = []
    for n in range(40):
        clock = f"2359{40 + n}" if n < 20 else f"0000{n - 20:02}"
        fix = f"GPRMC,{clock},A,,,,,,,{'05' if n < 20 else '06'}0324,,"
        lines += map(nmea, [fix, f"IIMWV,90,R,{n},M,A", f"IIMWV,90,T,{n / 2},M,A"])
    (path := tmp_path / "log.txt").write_bytes(b"".join(lines))
    said = call("inspect", path).out
    assert "0 to 39 m/s" in said and "40 samples from 2024-03-05T23:59:40" in said
    assert "gaps" not in said
    assert "0 to 19.5 m/s" in call("inspect", path, "--columns", "true_wind_speed").out


def test_a_log_of_a_young_takes_its_unit_once(tmp_path):
    (path := tmp_path / "log.young").write_bytes(young("0 036.0 270 00") * 3)
    assert "10 to 10 m/s" in call("inspect", path, "--units", "km/h").out
    assert "does not send its unit" in call("inspect", path).err


async def test_a_void_fix_and_a_date_1024_weeks_behind_are_not_believed(read):
    rolled = time.strftime("%H%M%S,%d,%m,%Y", time.gmtime(time.time() - 1024 * 7 * 86400))
    wind = nmea("WIMWV,090,R,5.0,M,A")
    for fix in ("GPRMC,000001,V,,,,,,,060180,,", f"GPZDA,{rolled},00,00"):
        (frame,), _ = await read(nmea(fix), wind, payload="nmea")
        assert frame.t == pytest.approx(time.time(), abs=60)


async def test_a_storm_with_an_unreadable_time_is_a_sample(read):
    rows = b"time,speed\n2024-03-05 10:00:00,4\n2024-0#-05 10:0,25\n2024-03-05 10:00:02,5\n"
    frames, refused = await read(rows, payload="delimited")
    assert [frame.t for frame in frames] == [1709632800, None, 1709632802]
    assert (values(frames), refused) == ([[4], [25], [5]], {})


async def test_a_source_that_only_passes_messages_over_says_why(read, caplog, monkeypatch):
    monkeypatch.setattr("qstream.sources.carrier._BARREN_SECONDS", 0)
    await read(nmea("WIMWV,090,T,5.0,M,A"), payload="nmea", wind="apparent")
    assert 'has given no sample; its last message was a sentence for wind = "true"' in caplog.text


def test_a_second_sensor_goes_to_the_same_stages_and_groups(tmp_path):
    stages = {"gusts": STAGES["gusts"] | {"streams": "mast"}}
    config = configured(
        tmp_path, stages=stages, groups={"site": {"alarms": "gusts/mast/alarms/high"}}
    )
    assert Router(config.stages).takes("mast~II") and not Router(config.stages).takes("mast2")
    tally = Tally(*config.alarm_groups())
    tally.count(AlarmName("gusts", "mast", "high"), 0)
    assert tally.count(AlarmName("gusts", "mast~II", "high"), 1) and tally.state == 1
