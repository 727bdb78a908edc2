"""The same bytes give the same samples and times from `replay`, a followed file, TCP and MQTT."""

import asyncio
import gzip
import json
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from qstream.core.errors import InputError
from qstream.decode.options import Options
from qstream.recordings.recording import open_recording
from tests.net.waiting import until
from tests.sources.instruments import gill, nmea, opened

T0, ROWS = 1715680800, 40
SPEEDS = [round(6 + 2 * math.sin(n / 3), 1) for n in range(ROWS)]
BEARINGS = [200 + 7 * n % 90 for n in range(ROWS)]


def clock(n, form, step=600):
    return np.datetime64(T0 + step * n, "s").item().strftime(form)


def table(header, row):
    return "\n".join([header, *map(row, range(ROWS), SPEEDS, BEARINGS), ""]).encode()


def stamped(header, form, mark=","):
    return table(header, lambda n, s, d: mark.join([clock(n, form), str(s), str(d)]))


def sentences(*each):
    return b"".join(
        line(n, s, d)
        for n, s, d in zip(range(ROWS), SPEEDS, BEARINGS, strict=True)
        for line in each
    )


def fix(talker="GP", date="140524", void_until=0):
    def line(n, *_):
        if n < void_until:
            return nmea(f"{talker}RMC,0000{n:02},V,,,,,,,060180,,")
        return nmea(f"{talker}RMC,{clock(n, '%H%M%S', 1)},A,,,,,,,{date},,")

    return line


def wind(form="WIMWV,{d},R,{s},M,A", before=lambda n: ""):
    return lambda n, s, d: before(n).encode() + nmea(form.format(s=s, d=d))


ISO = "%Y-%m-%d %H:%M:%S"
OWN = {
    "plain.csv": stamped("time,speed,direction", ISO),
    "packed.csv": stamped("TIMESTAMP,wind_speed,wind_dir", "%Y%m%d%H%M"),
    "dotted.csv": stamped("Mast 7\n\nZeit;Speed (m/s);Direction", "%d.%m.%Y %H:%M", ";"),
    "two-columns.csv": stamped("Date,Time,speed,direction", "%Y-%m-%d,%H:%M"),
    "parts.txt": stamped("YY MM DD hh mm WSPD WDIR", "%Y %m %d %H %M", " "),
    "zone.csv": table(
        "Time (UTC+02:00),speed,direction", lambda n, s, d: f"{clock(n + 12, ISO)},{s},{d}"
    ),
    "unit-column.csv": table(
        "dateTime,usUnits,windSpeed,windDir",
        lambda n, s, d: f"{T0 + 600 * n},{16 + n // 20},{s * (3.6 if n < 20 else 1)},{d}",
    ),
    "unit-in-cell.csv": table(
        "time,speed,direction", lambda n, s, d: f"{clock(n, ISO)},{s * 3.6:.2f} km/h,{d}"
    ),
    "a unit in one cell": table(
        "time,speed,direction",
        lambda n, s, d: f"{clock(n, ISO)},{f'{s * 3.6:.2f} km/h' if n == 9 else s},{d}",
    ),
    "hour-24.dat": table(
        '"TOA5","1","CR6"\n"TIMESTAMP","RECORD","WS","WindDir"\n"TS","RN","m/s","deg"\n"","","Avg","Smp"',
        lambda n, s, d: (
            f'"2024-05-13 24:00:00",{n},{s},{d}'
            if n == 0
            else f'"{clock(n - 60, ISO)}",{n},{s},{d}'
        ),
    ),
    "log.jsonl": table(
        "", lambda n, s, d: json.dumps({"time": T0 + 600 * n, "wind": {"speed": s, "dir": d}})
    ),
    "gill.log": sentences(lambda n, s, d: gill(f"Q,{d:03},{s:06.2f},M,{'00' if n % 2 else '65'},")),
    "true-only.nmea": sentences(fix(), wind("WIMWV,{d},T,{s},M,A")),
    "vaisala.nmea": sentences(fix(), wind("PAMWV,{d},R,{s},M,A")),
    "no-status.nmea": sentences(fix(), wind("WIMWV,{d},R,{s},M")),
    "two-clocks.nmea": sentences(fix("GN"), fix(date="280904"), wind()),
    "logger.log": sentences(wind(before=lambda n: clock(n, "%Y-%m-%dT%H:%M:%SZ ", 1))),
    "tagged.log": sentences(wind(before=lambda n: f"\\c:{T0 + n}*00\\")),
    "two-talkers.nmea": sentences(fix(), wind(), wind("IIMWV,{d},R,20,M,A")),
}
SHARED = Path(__file__).resolve().parents[3] / "shared"
NOT_LINES_IN_ORDER = {
    *("format-netcdf.nc", "sheet-split-at-spaces.xlsx", "format-long-table.csv"),
    *("repeats-autumn-newest-first.csv", "buoy_44013.txt", "heights-in-blocks.txt"),
    *("csat3_tob1.dat", "licor_10hz.ghg", "lighthouse_10min.parquet", "mast_10min_faults.csv"),
}
FOLDERS = "cases/tables", "cases/nmea", "cases/files", "cases/gusts", "data/wind", "data/stations"
MOST_LINES = 400


def known_differences(name, replay, live):
    """What only a whole file shows, or what a stream's clock does after the source."""
    if name == "repeats-one-differs.csv":  # Its stage drops them.
        firsts = np.unique(live["t"], return_index=True)[1]
        return {"t": replay["t"]}, {"t": live["t"][firsts]}
    if name == "time-unsynced.csv":  # Only later rows show that the first had no true time.
        return replay, {key: values[-len(replay["t"]) :] for key, values in live.items()}
    if name == "cold-start.nmea":  # Until the first fix, a sample is timed as it arrives.
        return replay | {"t": replay["t"][10:]}, live | {"t": live["t"][10:]}
    if name == "boat.nmea.gz":  # It has no date, which live is today's.
        return replay | {"t": replay["t"][1:] // 1 % 86400}, live | {
            "t": live["t"][1:] // 1 % 86400
        }
    if name == "night_10hz.txt":  # A file's rows that share a stamp are spread.
        live["t"] = np.where(np.diff(live["t"], prepend=0) == 0, replay["t"], live["t"])
    return replay, live


def payload_of(data):
    return "nmea" if b"MWV," in data else "json" if data.strip()[:1] == b"{" else "delimited"


def samples(frames):
    """For each sensor's ending: its values by field, and its times."""
    found = {}
    for ending in dict.fromkeys(frame.stream.partition("~")[2] for frame in frames):
        own = [frame for frame in frames if frame.stream.partition("~")[2] == ending]
        values = {name: np.concatenate([f.fields[name] for f in own]) for name in own[0].fields}
        found[ending] = values | {"t": np.concatenate([frame.times() for frame in own])}
    return found


def replayed(path):
    """Its samples, or None if it is refused."""
    with suppress(InputError):
        return samples(list(open_recording([path], Options(kind="wind"))))
    return None


async def heard(folder, data, send=None, **source):
    """All that a source gives of these bytes, once each of their lines is accounted for."""
    frames, lines = [], [line for line in data.splitlines() if line]
    async with opened(folder, payload=payload_of(data), **source) as (batches, link):

        async def gather():
            async for batch in batches:
                frames.extend(batch)

        reading = asyncio.create_task(gather())
        await until(lambda: link.connected)
        if send:
            await send(lines)
        await until(lambda: link.messages == len(lines) and not link.queued_bytes)
        await asyncio.sleep(0.02)
        reading.cancel()
    return samples(frames)


@pytest.fixture
def every_way(tmp_path, free_port, mosquitto):
    mosquitto.start("max_queued_messages 0")

    async def read(name, data):
        (path := tmp_path / name).write_bytes(data)
        port = free_port()

        async def by_tcp(lines):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            for number, line in enumerate(lines):
                writer.write(line + b"\r\n")
                if number < 12:  # As a cable gives them, one at a time.
                    await asyncio.sleep(0.002)
            writer.close()

        async def by_mqtt(lines):
            await asyncio.to_thread(mosquitto.publish, "mast", b"\n".join(lines), each_line=True)

        return replayed(path), {
            "file": await heard(tmp_path, data, type="file", path=name),
            "tcp": await heard(tmp_path, data, by_tcp, type="tcp", bind=f"127.0.0.1:{port}"),
            "mqtt": await heard(
                tmp_path, data, by_mqtt, type="mqtt", port=mosquitto.port, topics="mast"
            ),
        }

    return read


def assert_alike(replay, live, way):
    assert replay.keys() == live.keys(), way
    for ending, expected in replay.items():
        assert expected.keys() == live[ending].keys(), way
        for name, values in expected.items():
            if not (name == "t" and np.isnan(values).all()):
                np.testing.assert_allclose(
                    live[ending][name], values, 1e-12, 1e-6, err_msg=f"{name} by {way}"
                )


@pytest.mark.parametrize("name", OWN)
async def test_every_way_gives_the_samples_that_were_written(every_way, name):
    replay, ways = await every_way(name, OWN[name])
    np.testing.assert_allclose(replay[""]["speed"], SPEEDS)
    np.testing.assert_allclose(replay[""]["direction"], BEARINGS)
    if name != "gill.log":
        step = 1 if b"MWV" in OWN[name] else 600
        start = T0 - 36000 * (name == "hour-24.dat")
        np.testing.assert_array_equal(replay[""]["t"], start + step * np.arange(ROWS))
    assert len(replay) == 1 + (name == "two-talkers.nmea")
    for way, live in ways.items():
        assert_alike(replay, live, way)


def shared_files():
    paths = [path for folder in FOLDERS for path in sorted((SHARED / folder).glob("*"))]
    absent = pytest.param(None, marks=pytest.mark.skip(reason="the shared recordings are absent"))
    return [pytest.param(p, id=p.name) for p in paths if p.name not in NOT_LINES_IN_ORDER] or [
        absent
    ]


@pytest.mark.parametrize("path", shared_files())
async def test_every_way_agrees_on_a_shared_file(every_way, path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    data = b"".join(data.splitlines(keepends=True)[:MOST_LINES])
    replay, ways = await every_way(path.name.removesuffix(".gz"), data)
    for way, live in ways.items():
        if replay is not None:
            expected, found = known_differences(path.name, replay[""], live[""])
            assert_alike({"": expected}, {"": found}, way)
        elif live:  # A feed can't refuse what it has yet to see, so it withholds the doubtful.
            assert np.isnan(live[""]["direction"]).all(), way
