import asyncio
import itertools
import os
import random
import shutil
import socket
import sys
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest

from qstream.net.background import running
from qstream.net.link import Link
from qstream.sources import file as followed
from qstream.sources import tcp
from tests.net.waiting import take, until
from tests.sources.instruments import Cable, nmea, opened, windsonic

TABLE = {"payload": "delimited", "names": "speed,direction"}
ECOWITT = "PASSKEY=AB&dateutc=2024-03-05+10:00:00&winddir=196&windspeedmph=10.0&windgustmph=20.0"
MESSAGES = {
    "nmea": ({}, nmea("WIMWV,090,R,5.0,M,A")),
    "delimited": ({"names": "speed"}, b"5.0\n"),
    "json": ({"fields": {"speed": "s"}}, b'{"s": 5}\n'),
    "form": ({"fields": {"speed": "s"}}, b"s=5&t=1\n"),
    "raw": ({"rate": 1, "format": "s8", "scale": 128, "field": "speed"}, b"\x05"),
}


def speeds(frames):
    return [speed for frame in frames for speed in frame.fields["speed"].ravel().tolist()]


@asynccontextmanager
async def taking(folder, link=None, **table):
    """The frames that an open source has given so far, and its link."""
    frames = []
    async with opened(folder, link, **table) as (batches, link):

        async def gather():
            async for batch in batches:
                frames.extend(batch)

        async with running(gather()):
            yield frames, link


async def post(port, data, path="/", **headers):
    url = f"http://127.0.0.1:{port}{path}"
    async with aiohttp.request("POST", url, data=data, headers=headers) as response:
        return response.status


@pytest.mark.parametrize("payload", MESSAGES)
@pytest.mark.parametrize("carrier", ["tcp", "udp", "http", "file"])
async def test_any_carrier_takes_any_payload(tmp_path, free_port, carrier, payload):
    (keys, data), port = MESSAGES[payload], free_port()
    (tmp_path / "log").write_bytes(data)
    place = {"path": "log"} if carrier == "file" else {"bind": f"127.0.0.1:{port}"}
    async with taking(tmp_path, type=carrier, payload=payload, **keys, **place) as (frames, _):
        if carrier == "http":
            assert await post(port, data) == 200
        elif carrier != "file":
            with socket.socket(
                type=socket.SOCK_DGRAM if carrier == "udp" else socket.SOCK_STREAM
            ) as s:
                s.connect(("127.0.0.1", port))
                s.send(data)
        await until(lambda: frames)
    assert speeds(frames) == [5]
    assert frames[0].stream == ("in" if carrier == "file" else "in/127.0.0.1")


async def test_a_plug_pulled_in_mid_line_makes_no_sample(tmp_path):
    cable = Cable(tmp_path / "tty")
    async with opened(tmp_path, type="serial", port="tty", **TABLE) as (batches, link):
        await until(lambda: link.connected)
        cable.send(b"1.5,90\r\n12.5,90\r\n13.5,2")
        frames = await take(batches, 1)
        cable.pull()
        await until(lambda: not link.connected)
        cable.plug()
        await until(lambda: link.connected)
        cable.send(b"4.5,270\r\n15.5,90\r\n")
        frames += await take(batches, 1)
    cable.pull()
    assert speeds(frames) == [12.5, 15.5]
    assert link.rejected == {"cut_line": 3} and link.disconnections == 2


@pytest.mark.parametrize("head", [b"1", b""])
async def test_a_cable_pulled_from_an_open_port_makes_no_sample(tmp_path, head):
    cable = Cable(tmp_path / "tty")
    async with opened(tmp_path, type="serial", port="tty", **TABLE) as (batches, link):
        await until(lambda: link.connected)
        cable.send(b"\r\n12.5,90\r\n" + head)
        frames = await take(batches, 1)
        await asyncio.sleep(1.5)
        cable.send(b"4.5,270\r\n15.5,90\r\n")
        frames += await take(batches, 1)
    cable.pull()
    assert speeds(frames) == [12.5, 15.5]
    assert link.rejected == {"cut_line": 1 + len(head)}


async def test_a_peer_that_drops_is_called_again(tmp_path, free_port):
    port, lines = free_port(), windsonic(4)
    script = [lines[0] + lines[1][:9], lines[2][9:] + lines[3]]

    def answer(_, writer):
        if script:
            writer.write(script.pop(0))
        writer.close()

    source = {"type": "tcp", "connect": f"127.0.0.1:{port}", "payload": "delimited"}
    async with opened(tmp_path, **source) as (batches, link):
        await asyncio.sleep(0.05)
        async with await asyncio.start_server(answer, "127.0.0.1", port):
            frames = await take(batches, 2)
    assert speeds(frames) == [float(lines[n][7:13]) for n in (0, 3)]
    assert link.rejected == {"cut_line": 2} and link.disconnections >= 1


async def test_a_station_posts_with_its_token(tmp_path, free_port, caplog):
    port, token = free_port(), "0123456789abcdef"
    (tmp_path / "token").write_text(f"{token}\n")
    wind = {"speed": "windspeedmph", "gust": "windgustmph", "direction": "winddir"}
    source = {"type": "http", "bind": f"127.0.0.1:{port}", "payload": "form", "time": "dateutc"}
    source |= {"fields": {"wind": wind | {"unit": "mph"}}}
    async with taking(tmp_path, **source, token_file="token") as (frames, link):
        assert await post(port, ECOWITT, "/data/report/") == 401
        assert await post(port, b"x" * (2**20 + 1), f"/{token}") == 413
        assert await post(port, ECOWITT, f"/data/{token}/") == 200
        assert await post(port, ECOWITT, Authorization=f"Bearer {token}") == 200
    assert speeds(frames) == [4.4704] * 2 and frames[0].t == 1709632800
    assert link.rejected == {"token": 1, "size": 1} and token not in caplog.text
    async with opened(tmp_path, **source):
        assert await post(port, ECOWITT, Origin="https://example.org") == 403


@pytest.mark.parametrize(
    ("body", "expected"),
    [('{"s": 1}\r\n\r\n{"s": 2}', [1, 2]), ('{"a":\n{"s": 1}\n, "s": 3}\n', [3])],
)
async def test_a_post_holds_one_document_or_one_on_each_line(tmp_path, free_port, body, expected):
    source = {"bind": f"127.0.0.1:{(port := free_port())}", "fields": {"speed": "s"}}
    async with taking(tmp_path, type="http", payload="json", **source) as (frames, _):
        assert await post(port, body) == 200
        assert speeds(frames) == expected


class Logger:
    """Writes numbered rows, and rotates its file in one of the usual ways."""

    def __init__(self, folder, how):
        self.folder, self.how, self.rows, self.files = folder, how, 0, 8
        self.pattern = "mast_*.dat" if how == "numbered" else "mast.dat"
        self.append(b"n,speed\n")

    @property
    def path(self):
        return self.folder / self.pattern.replace("*", str(self.files))

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def write(self, count):
        self.append(
            b"".join(b"%d,%.2f\n" % (n, n / 100) for n in range(self.rows, self.rows + count))
        )
        self.rows += count

    def rotate(self):
        old, backup = self.path, self.folder / f"mast.dat.{self.files}.backup"
        self.files += 1
        if self.how == "replaced":  # As by rsync.
            os.replace(shutil.copy(old, self.folder / "partial"), old)  # noqa: PTH105
            return
        if self.how == "renamed":
            old.rename(backup)
        elif self.how == "truncated":
            shutil.copy(old, backup)
            old.write_bytes(b"")
        self.append(b"n,speed\n")


@pytest.mark.parametrize("how", ["renamed", "truncated", "numbered", "replaced"])
async def test_a_file_gives_each_row_once(tmp_path, how):
    (tmp_path / "state").mkdir()
    logger, frames, rng = Logger(tmp_path, how), [], random.Random(0)
    source = {"type": "file", "path": logger.pattern, "payload": "delimited"}

    async def gather(batches):
        async for batch in batches:
            frames.extend(batch)

    logger.write(3)
    for _ in range(3):
        async with opened(tmp_path, link := Link("in"), **source) as (batches, _):
            reader = asyncio.create_task(gather(batches))
            for _ in range(2):
                await until(lambda: len(frames) >= logger.rows)
                await asyncio.sleep(0.02)  # Files' times must tell one rotation from the next.
                logger.write(rng.randrange(1, 600))
                logger.rotate()
                logger.write(rng.randrange(1, 600))
            logger.append(b"%d," % logger.rows)
            await until(lambda link=link: link.position and link.position.content["held"])
            reader.cancel()
        link.position.write()
        assert not link.rejected and len(frames) == logger.rows
        logger.append(b"%.2f\n" % (logger.rows / 100))
        logger.rows += 1
        for _ in range(2):  # While nothing reads it.
            logger.write(5)
            await asyncio.sleep(0.02)
            logger.rotate()
    assert speeds(frames) == [n / 100 for n in range(len(frames))]
    assert [frame.seq for frame in frames] == list(range(len(frames)))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("how", ["renamed", "truncated"])
def test_a_file_rotated_when_only_its_header_was_read_loses_no_row(tmp_path, how, restarts):
    logger = Logger(tmp_path, how)
    os.utime(logger.path, (1e9, 1e9))
    tail = followed.Tail(logger.path, {})
    assert tail.read()[0] == b"n,speed\n"
    logger.write(3)
    logger.rotate()
    logger.write(2)
    if restarts:
        tail.close()
        (tail := followed.Tail(logger.path, tail.position(0))).begin()
    with closing(tail):
        lines = b"".join(tail.read()[0] for _ in range(5)).split()
    assert [line.split(b",")[0] for line in lines] == [b"0", b"1", b"2", b"n", b"3", b"4"]


def test_a_file_may_be_copied_and_truncated_at_any_line_of_a_read(tmp_path):
    old, unread, new = (b"%d\n" % n * 50 * n for n in (1, 2, 4))

    def read_with_rotation(path, step):
        """All that is read, or None if a read has fewer steps."""
        steps = itertools.count()

        def trace(frame, event, _):
            if frame.f_code.co_filename != followed.__file__:
                return None
            if event == "line" and next(steps) == step:
                path.with_suffix(".dat.1").write_bytes(old + unread)
                path.write_bytes(new)
            return trace

        path.parent.mkdir()
        path.write_bytes(old)
        with closing(followed.Tail(path, {})) as tail:
            data, tracing = tail.read()[0], sys.gettrace()
            sys.settrace(trace)
            try:
                data += tail.read()[0]
            finally:
                sys.settrace(tracing)
            data += b"".join(tail.read()[0] for _ in range(5))
        return data if next(steps) > step else None

    outcomes = (read_with_rotation(tmp_path / str(n) / "mast.dat", n) for n in itertools.count())
    assert set(itertools.takewhile(bool, outcomes)) == {old + unread + new}


async def ask(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(request + b" HTTP/1.1\r\nHost: a\r\n\r\n")
        return int((await reader.readline()).split()[1])


async def test_a_station_uploads_by_get_and_every_refusal_is_counted(tmp_path, free_port):
    source = {"type": "http", "bind": f"127.0.0.1:{(port := free_port())}", "payload": "form"}
    async with taking(tmp_path, **source, time="dateutc", fields={"speed": "s"}) as (frames, link):
        assert await ask(port, b"GET /update?dateutc=now&s=4") == 200
        assert await ask(port, b"GET update.php?dateutc=now&s=5") == 200
        assert await ask(port, b"GET /update?other=1") == await ask(port, b"GET /") == 400
        assert await ask(port, b"DELETE /") == 405
        assert await ask(port, b"\x01\x02 nonsense") == 400
        await until(lambda: link.rejected == {"field": 1, "malformed": 3})
    assert speeds(frames) == [4, 5]


async def test_200_waits_until_the_samples_are_taken(tmp_path, free_port):
    source = {"type": "http", "bind": f"127.0.0.1:{(port := free_port())}", **TABLE}
    async with opened(tmp_path, **source) as (batches, _):
        answer = asyncio.create_task(post(port, b"5,90"))
        assert speeds(await take(batches, 1)) == [5]
        await asyncio.sleep(0.1)
        assert not answer.done()  # The stages ask for the next batch once they have taken this.
        next_batch = asyncio.create_task(take(batches, 1))
        assert await answer == 200
        unanswered = asyncio.create_task(post(port, b"6,90"))
        await next_batch
    assert await asyncio.gather(unanswered, return_exceptions=True) != [200]


async def test_two_connections_that_both_deliver_are_two_streams(tmp_path, free_port):
    source = {"type": "tcp", "bind": f"127.0.0.1:{(port := free_port())}", "stream": "mast"}
    async with taking(tmp_path, **source, **TABLE) as (frames, link):

        async def send(writer, speed):
            count = link.messages
            writer.write(b"%d,90\n" % speed)
            await until(lambda: link.messages > count)

        calm, storm, again = [(await asyncio.open_connection("127.0.0.1", port))[1] for _ in "abc"]
        for _ in range(3):
            await send(calm, 4)
            await send(storm, 20)
        await send(again, 5)  # The first calls again, and its old connection is never closed.
        await until(lambda: len(frames) == 7)
        for writer in (calm, storm, again):
            writer.close()
    heard = {(frame.stream, *speeds([frame])) for frame in frames}
    assert heard == {("mast", 4), ("mast~2", 20), ("mast", 5)}


async def test_an_idle_gateway_is_called_again_and_loses_no_line(tmp_path, free_port, monkeypatch):
    monkeypatch.setattr(tcp, "_SHORTEST_IDLE", 1.0)
    monkeypatch.setattr(tcp, "QUIET_SECONDS", 0.05)
    port, writers = free_port(), []

    async def answer(_, writer):
        writers.append(writer)
        await asyncio.sleep(0.4)
        writer.write(b"%d,90\n" % len(writers))

    async with (
        await asyncio.start_server(answer, "127.0.0.1", port),
        taking(tmp_path, type="tcp", connect=f"127.0.0.1:{port}", **TABLE) as (frames, link),
    ):
        await until(lambda: len(frames) == 2)
        for writer in writers:
            writer.close()
    assert speeds(frames) == [1, 2] and not link.rejected


async def test_a_burst_of_datagrams_is_received_or_counted(tmp_path, free_port):
    source = {"type": "udp", "bind": f"127.0.0.1:{(port := free_port())}", "share": True, **TABLE}
    async with taking(tmp_path, **source) as (frames, link):
        with socket.socket(type=socket.SOCK_DGRAM) as sensors:
            for _ in range(200):  # Each is larger than a reading, so that they fill any buffer.
                sensors.sendto(b"5,90" + b" " * 60_000, ("127.0.0.1", port))
        await until(lambda: len(frames) + link.rejected["overflow"] == link.messages == 200)
        async with opened(tmp_path, **source):
            assert frames and link.rejected["overflow"]


def rows(first, last, day="2024-05-14"):
    return b"".join(
        b"%s 10:%02d:%02d,%d\n" % (day.encode(), *divmod(n, 60), n) for n in range(first, last)
    )


def read_all(tail):
    return b"".join(tail.read()[0] for _ in range(6))


def test_rows_that_are_trimmed_off_the_head_change_nothing(tmp_path):
    (path := tmp_path / "mast.dat").write_bytes(b"time,speed\n" + rows(0, 300))
    with closing(followed.Tail(path, {})) as tail:
        read_all(tail)
        path.write_bytes(b"time,speed\n" + rows(100, 310))
        assert read_all(tail) == rows(300, 310)
    path.write_bytes(b"time,speed\n" + rows(200, 320))
    with closing(followed.Tail(path, tail.position(0))) as restarted:
        restarted.begin()
        assert restarted.read()[0] == rows(310, 320) and restarted.written is not None
        assert not read_all(restarted) and restarted.written is None


@pytest.mark.parametrize("intruder", [rows(0, 50), rows(0, 80, "2023-01-01"), b"speed\n3\n"])
def test_a_pattern_stays_with_the_file_that_grows(tmp_path, intruder):
    (path := tmp_path / "mast_1.dat").write_bytes(rows(0, 50))
    with closing(followed.Tail(tmp_path / "mast_*.dat", {})) as tail:
        read_all(tail)
        (tmp_path / "mast_2.dat").write_bytes(intruder)
        assert read_all(tail) in (b"", b"speed\n3\n")  # With no stamps, only growth can tell.
        path.write_bytes(rows(0, 60))
        assert read_all(tail) == rows(50, 60)
        (tmp_path / "mast_3.dat").write_bytes(rows(60, 70))
        assert read_all(tail) == rows(60, 70)
