import asyncio
import io
import time

import pytest
import typer
from aiohttp import test_utils, web
from rich.console import Console

from qstream.cli.live.table import StreamTable, follow
from qstream.cli.top import metrics_url
from qstream.config import MetricsSettings
from qstream.core.errors import InputError
from qstream.monitoring.readings import ReadingKey, Scrape, read_page
from qstream.monitoring.status import Status
from tests.daemon.web.serving import served
from tests.engine.echo import echo, frame


def draw(*pages, width=100, height=24):
    table = StreamTable("here")
    for second, readings in enumerate(pages):
        keyed = {ReadingKey("s", name): {"stream_up": 1} | each for name, each in readings.items()}
        table.add(Scrape(True, keyed), second)
    screen = io.StringIO()
    size = {"width": width, "height": height}
    Console(file=screen, force_terminal=True, color_system=None, **size).print(table)
    return screen.getvalue().splitlines()


def test_a_row_has_the_rate_and_the_error_with_its_past():
    pages = [{"m": {"received_samples_total": 20 * n, "mse": 0.1**n}} for n in range(3)]
    assert draw(*pages)[-1].split() == ["s", "m", "20", "0", "-20.0", "█▅▁", "-"]


def test_a_restart_gives_no_negative_rate():
    pages = [{"m": {"received_samples_total": count}} for count in (900, 950, 0, 30)]
    assert draw(*pages)[-1].split()[2] == "30"


def test_a_thousand_streams_fit_the_screen_with_the_worst_first():
    readings = {f"m{n}": {"nmse": n / 1000} for n in range(1000)}
    readings |= {"m1": {"stream_up": 0}, "m2": {"forecast_skill": -0.1}}
    lines = draw(readings, height=12)
    assert len(lines) < 12
    assert [line.split()[1] for line in lines[3:7]] == ["m1", "m2", "m999", "m998"]
    assert "999 live, 1 silent" in lines[0]
    assert "993 more" in lines[-1]


def test_values_and_alarms_are_shown_and_a_raised_alarm_comes_first():
    readings = {f"m{n}": {"alarm gale": 0, "wind_speed_meters_per_second": 4} for n in range(50)}
    readings["m7"] = {"alarm gale": 1, "wind_speed_meters_per_second": 21.54}
    readings["m8"] = {"alarm gale": -1, "stream_up": 0}
    lines = draw(readings, height=12)
    assert "alarms: 1 raised, 1 unknown, 48 cleared" in lines[0]
    assert lines[3].split()[-4:] == ["21.5", "m/s", "RAISED", "gale"]
    assert lines[4].split()[-2:] == ["unknown", "gale"]


def test_a_name_stays_text():
    assert r"[red]\x1b[2J\n" in draw({"[red]\x1b[2J\n": {}})[-1]


def test_a_long_name_leaves_room_for_the_figures():
    row = draw({"x" * 256: {"mse": 0.01, "frequency_hertz": 50}}, width=80)[-1]
    assert "-20.0" in row
    assert "50.0000 Hz" in row


def test_nodes_are_averaged_and_each_stream_shows_what_its_ring_has():
    page = read_page("""qstream_ready 1
qstream_stream_up{stage="s",stream="a",node="0"} 1
qstream_dropped_samples_total{stage="s",stream="a",node="0",reason="late"} 1
qstream_dropped_samples_total{stage="s",stream="a",node="0",reason="spike"} 2
qstream_dropped_samples_total{stage="s",stream="a",node="1",reason="late"} 5
qstream_frequency_hertz{stage="s",stream="ring"} 50
qstream_alarm_state{stage="s",stream="ring",alarm="low"} 1
qstream_voltage_rms_volts{stage="s",stream="a",phase="a"} 230
qstream_voltage_rms_volts{stage="s",stream="a",phase="b"} 115
""")
    expected = {"stream_up": 1, "dropped_samples_total": 4, "frequency_hertz": 50}
    expected |= {"alarm low": 1, "voltage_rms_volts": 115}
    assert page.readings == {("s", "a"): expected}


async def test_it_says_when_its_daemon_has_gone(free_port, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    listen, router, shown = f"127.0.0.1:{free_port()}", echo(), asyncio.Event()
    router.process([frame([1], stream="north")], time.time())
    add = StreamTable.add
    monkeypatch.setattr(StreamTable, "add", lambda *given: (add(*given), shown.set()))
    async with served(MetricsSettings(listen=listen), Status(ready=True, routers=[router])):
        following = asyncio.create_task(follow(metrics_url(listen), every=2, seconds=2))
        await shown.wait()
    await following
    table = capsys.readouterr().out
    assert "north" in table
    assert "out of date: no daemon answers" in table


async def test_an_address_with_no_daemon_is_an_error(free_port):
    with pytest.raises(OSError, match="no daemon answers"):
        await follow(metrics_url(f"127.0.0.1:{free_port()}"), 1, 1)


@pytest.mark.parametrize(("path", "cause"), [("/", "no metrics of a qstream"), ("/x", "is 404")])
async def test_another_server_is_an_error(path, cause):
    async def hello(_):
        return web.Response(text="<html>{hello</html>")

    app = web.Application()
    app.router.add_get("/", hello)
    async with test_utils.TestServer(app) as server:
        with pytest.raises(InputError, match=cause):
            await follow(str(server.make_url(path)), 1, 1)


@pytest.mark.parametrize(
    "given", ["", "tcp://host:5555", "host:port", "http://[", "me:secret@host"]
)
def test_a_wrong_address_is_refused(given):
    with pytest.raises((InputError, typer.BadParameter)) as refusal:
        metrics_url(given)
    assert "secret" not in str(refusal.value)
