"""From an instrument to results and to people, through the real daemon and the real commands."""

import gzip
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile

from qstream.cli.init.sniffing import attempt
from testbed.live import LiveDaemon, wait_until
from testbed.readers import Webhook
from tests.cli.calls import breeze, call, read_table, stamps, write_wind
from tests.sources.instruments import Cable, MailServer, gill, nmea, table_of, windsonic

TABLES = '[sinks.tables]\ntype = "csv"\ndirectory = "results"\n'
AHEAD = '[stages.ahead]\ntask = "forecast"\n'


def source(name, **keys):
    return f"[sources.{name}]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items())


def replayed(folder, *words):
    status, _, err = call("replay", *words, "--out", folder / "replay.csv")
    assert status == 0, err
    return read_table(folder / "replay.csv")


def assert_alike(live, replay, *prefixes):
    keys = [key for key in replay[0] if key.startswith((*prefixes, "flag"))]
    assert len(keys) > 1 and len(live) == len(replay)
    live, replay = ([[float(r[k] or "nan") for k in keys] for r in t] for t in (live, replay))
    np.testing.assert_allclose(live, replay, rtol=1e-9, atol=1e-12)


def rows_of(folder, count):
    wait_until(lambda: len(table_of(folder)) >= count)
    return table_of(folder)


@pytest.mark.parametrize("name", ["windsonic.log", "boat.nmea.gz"])
def test_a_serial_port_gives_the_forecasts_of_replay(tmp_path, request, name):
    if name == "windsonic.log":
        (path := tmp_path / name).write_bytes(data := b"".join(windsonic(2000)))
        payload, rate = "delimited", 4
    else:
        path = request.getfixturevalue("recordings") / "stations" / name
        data, payload, rate = gzip.decompress(path.read_bytes()), "nmea", 0.25
    replay, cable = replayed(tmp_path, path, "--rate", rate), Cable(tmp_path / "tty")
    toml = source("mast", type="serial", port="tty", payload=payload)
    with LiveDaemon(tmp_path, f"{toml}{TABLES}{AHEAD}rate = {rate}") as daemon:
        wait_until(lambda: daemon.total("source_connected"))
        cable.send(data)
        live = rows_of(tmp_path / "results/ahead/mast", len(replay))
        assert_alike(live, replay, "forecast", "lower", "upper", "speed", "direction")

        line = nmea("IIMWV,338,R,13.41,N,A") if payload == "nmea" else windsonic(1)[0]
        cable.send(line[:12])
        time.sleep(0.2)
        cable.pull()
        wait_until(lambda: daemon.total("source_disconnections_total"))
        cable.plug()
        wait_until(lambda: daemon.total("source_connected"))
        cable.send(line[12:] + line)
        rows_of(tmp_path / "results/ahead/mast", len(replay) + 1)
        assert daemon.total("received_samples_total") == len(replay) + 1
        refused = daemon.total("rejected_messages_total")
        assert refused - daemon.total("rejected_messages_total", reason="filtered") == 2
    cable.pull()


def test_a_toa5_file_outlives_rotation_and_a_kill(tmp_path):
    header = '"TOA5","1","CR6"\n"TIMESTAMP","RECORD","u","v","w"\n"TS","RN","m/s","m/s","m/s"\n'
    header += '"","","Smp","Smp","Smp"\n'
    rows = zip(stamps(3000), *breeze(3000).T, strict=True)
    rows = [f'"{stamp}",{n},{u},{v},{w}\r\n' for n, (stamp, u, v, w) in enumerate(rows)]
    (whole := tmp_path / "whole.dat").write_text(header + "".join(rows))
    replay, path, results = replayed(tmp_path, whole), tmp_path / "mast.dat", tmp_path / "results"

    def grow(text):
        with path.open("a") as file:
            file.write(text)

    def rotate(number):
        path.rename(tmp_path / f"mast.dat.{number}.backup")
        grow(header)

    def has(row):
        return lambda: any(each["seq"] == str(row) for each in table_of(results / "ahead/mast"))

    grow(header + "".join(rows[:500]))
    toml = source("mast", type="file", path="mast.dat", payload="delimited") + TABLES + AHEAD
    with LiveDaemon(tmp_path, f"{toml}rate = 10\n[state]\ninterval = 2\n") as daemon:
        wait_until(has(499))
        grow("".join(rows[500:1000]))
        rotate(1)
        grow("".join(rows[1000:1400]) + rows[1400][:30])
        wait_until(has(1399))
        time.sleep(1.2)
        grow(rows[1400][30:] + "".join(rows[1401:2000]))
        wait_until(has(1999))
        daemon.stop(signal.SIGKILL)
        grow("".join(rows[2000:2500]))
        rotate(2)
        grow("".join(rows[2500:]))
        daemon.start()
        wait_until(has(2999))
        assert daemon.total("samples_total") == 3000
        assert daemon.total("rejected_messages_total") == daemon.total("lost_samples_total") == 0
    # A row that was lost, or learned from twice, would change every forecast after it.
    live = {int(row["seq"]): row for row in table_of(results / "ahead/mast")}
    assert_alike([live[n] for n in sorted(live)], replay, "forecast", "lower", "upper")


@pytest.mark.parametrize("name", ["made.wav", "mains_400hz.wav"])
def test_a_pipe_gives_the_frequencies_of_replay(tmp_path, request, name):
    if name == "made.wav":
        wave = 0.5 * np.sin(2 * np.pi * 50.1 * np.arange(8000) / 400)
        soundfile.write(path := tmp_path / name, wave, 400)
    else:
        path = request.getfixturevalue("recordings") / "power" / name
    replay = replayed(tmp_path, path, "--task", "frequency")
    toml = source("mains", type="stdin", payload="raw", rate=400) + TABLES
    daemon = LiveDaemon(tmp_path, toml + '[stages.grid]\ntask = "frequency"\n')
    command = [sys.executable, "-m", "qstream", "run", daemon.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        try:
            process.stdin.write(soundfile.read(path, dtype="int16")[0].tobytes())
            process.stdin.close()
            live = rows_of(tmp_path / "results/grid/mains", len(replay))
        finally:
            process.terminate()
    assert process.returncode == 0
    assert_alike(live, replay, "frequency_hz", "seq")


@contextmanager
def repeating(send, messages, rate):
    """Send what `messages` then holds, over and over."""
    stop, began = threading.Event(), time.monotonic()

    def work():
        count = 0
        while not stop.wait(began + (count := count + 1) / rate - time.monotonic()):
            send(messages[count % len(messages)])

    (thread := threading.Thread(target=work)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_the_quickstart_leads_from_a_cable_to_people(tmp_path, free_port, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/site.md").read_text()
    cable, lines = Cable(tmp_path / "tty"), windsonic(200)
    commands = re.findall(r"^qstream (.*)", page.replace("/dev/ttyUSB0", "tty"), re.MULTILINE)
    init, check, run = map(shlex.split, commands[:3])
    monkeypatch.chdir(tmp_path)
    hook, server = Webhook(free_port()), MailServer(free_port())
    with repeating(cable.send, lines, 4), server:
        assert call(*init).status == 0
        assert "notify.urls has no URL" in call(*check).err
        with Path("notify.urls").open("a") as file:
            file.write(f"{hook.url}\n{server.url}\n")
        with hook:
            assert call(*check).status == 0
        assert len(hook.posts) == len(server.mails) == 1

        text = Path(run[1]).read_text()
        assert run[0] == "run" and tomllib.loads(text)["stages"]["gusts"]["rate"] == 4
        with LiveDaemon(tmp_path, text) as daemon:
            wait_until(lambda: daemon.total("samples_total") > 8)
            lines[:] = windsonic(200, more=25)
            wait_until(lambda: len(server.mails) == 2 and "can't notify URL 1" in daemon.log)
            wait_until(
                lambda: "high_wind is raised" in (daemon.state / "sink-phones.json").read_text()
            )
            daemon.stop(signal.SIGKILL)
            daemon.start()
            with hook:
                wait_until(lambda: len(hook.posts) >= 2)
            assert "S3CRET" not in daemon.log
    cable.pull()
    for said in (hook.texts[1], server.mails[1][2].get_content()):
        assert re.match(r"high_wind is raised at sensor: .* knots \(alarm above 40 knots\)", said)


def initialised(folder, *words):
    status, _, err = call("init", *words, "--output", path := folder / "qstream.toml")
    assert status == 0, err
    assert call("check", path).status == 0
    return tomllib.loads(path.read_text())


def test_init_finds_the_wind_that_a_boat_sends(tmp_path):
    cable = Cable(tmp_path / "tty")
    with repeating(cable.send, [nmea("IIMWV,313,T,08.16,N,A"), nmea("IIHDT,,T")], 4):
        tables = initialised(tmp_path, cable.path, "--baud", 4800)
    assert tables["sources"]["sensor"].items() >= {"payload": "nmea", "wind": "true"}.items()
    assert "exists already" in call("init", cable.path, "--output", tmp_path / "qstream.toml").err
    assert "it is silent" in call("init", cable.path, "--for", 0.1, "--output", tmp_path / "b").err
    cable.pull()


def test_init_follows_a_table_whose_name_stays_text(tmp_path):
    path = write_wind(tmp_path / 'mast, "1"\n[x].csv', breeze(100))
    tables = initialised(tmp_path, path)
    assert tables["sources"]["sensor"] == {
        "type": "file",
        "path": str(path),
        "payload": "delimited",
    }
    assert tables["stages"]["gusts"]["rate"] == 10


def test_init_has_other_recordings_sent(tmp_path):
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(gill("Q,229,002.74,M,00,") * 9))
    assert initialised(tmp_path, path)["sources"]["sensor"]["type"] == "zeromq"


@pytest.mark.parametrize(
    "message",
    [
        '{"id": 3, "roof-top": {"wind_avg_km_h": 18, "wind_max_km_h": 30, "wind_dir_deg": 90}}',
        '{"uplink": {"decoded": {"speed": 5, "direction": 90}}}',
        "windspeedkmh=18&winddir=90",
    ],
)
def test_init_finds_the_wind_on_a_topic(tmp_path, mosquitto, message):
    mosquitto.start()
    with repeating(lambda text: mosquitto.publish("rtl/1", text), [message], 20):
        tables = initialised(tmp_path, f"mqtt://127.0.0.1:{mosquitto.port}", "--topic", "rtl/#")
    keys = tables["sources"]["sensor"]
    keys = {key: keys[key] for key in keys.keys() - {"type", "host", "port", "topics"}}
    ((_, frame),) = attempt(keys, [(0.0, message.encode())]).samples
    assert (frame.fields["speed"][0], frame.fields["direction"][0]) == pytest.approx((5, 90))


@pytest.mark.parametrize(
    ("age", "rows", "last"), [(0, 4000, "raised"), (7200, 4000, "unknown"), (0, 3400, "unknown")]
)
def test_nothing_is_done_about_the_storms_in_a_files_backlog(tmp_path, age, rows, last):
    speeds = [4 + n % 3 / 10 + 20 * (n // 500 % 2) for n in range(rows)]
    lines = (f"{stamp},{speed}\n" for stamp, speed in zip(stamps(rows, 1), speeds, strict=True))
    (path := tmp_path / "mast.csv").write_text("".join(["time,speed\n", *lines]))
    os.utime(path, (time.time() - age,) * 2)
    told = tmp_path / "told"
    toml = source("mast", type="file", path="mast.csv", payload="delimited") + AHEAD
    toml += 'rate = 1\nalarms.high.above = 15\n[sinks.relay]\ntype = "command"\n'
    toml += f'command = ["sh", "-c", "echo $QSTREAM_STATUS >> {told}"]\n'
    with LiveDaemon(tmp_path, toml) as daemon:
        wait_until(lambda: daemon.total("received_samples_total") == rows)
        time.sleep(1.5)
        assert set(told.read_text().split()) - {"unknown"} == {last} - {"unknown"}
        assert told.read_text().split()[-1] == last
