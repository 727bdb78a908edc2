"""A real daemon's ports, among clients that are idle, slow or without the token."""

import http.client
import resource
import select
import signal
import socket
import sys
import time
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import pytest

import qstream
from testbed.live import LiveDaemon, free_port, wait_until
from testbed.readers import Webhook
from tests.cli.calls import call
from tests.monitoring.prometheus import scraping

SITE = """
[sources.station]
type = "http"
bind = "127.0.0.1:{http}"
payload = "json"
stream = "station"
fields = {{ speed = "speed" }}
{token}

[sources.wire]
type = "tcp"
bind = "127.0.0.1:{tcp}"
payload = "json"
stream = "wire"
fields = {{ speed = "speed" }}

[sources.bus]
type = "zeromq"
bind = "$source"

[stages.wind]
task = "forecast"
rate = 1
alarms.high = {{ above = 15, stale = "1h" }}

[sinks.results]
type = "zeromq"
bind = "$sink"

[sinks.phones]
type = "notify"
urls_file = "urls"

[sinks.relay]
type = "command"
command = ["/bin/sh", "-c", 'echo "$QSTREAM_STREAM $QSTREAM_STATUS" >> {relay}']
"""
STORM = b'{"speed": 30}\n'
OLD, NEW = "0ld-t0ken-0123456789", "new-t0ken-9876543210"


class Site(ExitStack):
    """A daemon with a listener of each kind, which may open 1,024 files."""

    def __init__(self, folder, token=None):
        super().__init__()
        self.token, self.relay = folder / "token", folder / "relay"
        self.hook, http, tcp = Webhook(free_port()), free_port(), free_port()
        key = 'token_file = "token"' if token else ""
        self.daemon = LiveDaemon(
            folder, SITE.format(http=http, tcp=tcp, token=key, relay=self.relay)
        )
        self.daemon.path.write_text(self.daemon.path.read_text() + key)
        self.token.write_text(token or "")
        self.relay.touch()
        (folder / "urls").write_text(self.hook.url)
        self.ports = {
            "metrics": urlsplit(f"//{self.daemon.listen}").port,
            "sources.station": http,
            "sources.wire": tcp,
            "sources.bus": urlsplit(self.daemon.source).port,
            "sinks.results": urlsplit(self.daemon.sink).port,
        }

    def __enter__(self):
        own = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(own[0], min(own[1], 8192)), own[1]))
        self.callback(resource.setrlimit, resource.RLIMIT_NOFILE, own)
        self.enter_context(self.hook)
        self.enter_context(self.daemon).process.rlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        return self

    def connect(self, listener, first=b""):
        client = self.enter_context(
            socket.create_connection(("127.0.0.1", self.ports[listener]), 30)
        )
        with suppress(ConnectionError):
            client.sendall(first)
        return client

    def ask(self, listener, path="/", body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.ports[listener], 30)) as client:
            client.request("POST" if body else "GET", path, body, headers)
            return client.getresponse().status

    def closed(self, listener, **labels):
        return self.daemon.total("closed_connections_total", listener=listener, **labels)

    def wait_for_alarm(self, stream):
        wait_until(lambda: f"{stream} raised" in self.relay.read_text(), 10)
        wait_until(lambda: f"raised at {stream}" in "".join(self.hook.texts), 10)


def count_ended(clients):
    """Those that the daemon has hung up on."""
    poller = select.poll()
    for client in clients:
        poller.register(client, select.POLLRDHUP)
    return len(poller.poll(0))


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limits")


def test_alarms_go_out_with_1050_idle_connections_to_each_listener(tmp_path):
    with Site(tmp_path) as site, qstream.Subscriber(site.daemon.sink) as reader:
        daemon, sensor = site.daemon, site.connect("sources.wire", b'{"speed": 3}\n')
        wait_until(lambda: daemon.total("received_samples_total", stream="wire"))
        idle = {name: [] for name in site.ports}
        for _ in range(
            21
        ):  # In bursts that ZeroMQ's backlog holds, or TCP would pause for seconds.
            for name, clients in idle.items():
                clients += [site.connect(name) for _ in range(50)]
            site.ask("metrics", "/healthz")
        wait_until(lambda: sum(map(count_ended, idle.values())) > 5 * 1050 - 800, 8)
        assert daemon.process.num_fds() < 900

        sensor.sendall(STORM)
        site.wait_for_alarm("wire")
        assert site.ask("sources.station", body=STORM) == 200
        site.wait_for_alarm("station")
        with qstream.Publisher(daemon.source, timeout=5) as publisher:
            publisher.send("bus", {"speed": 30})
        site.wait_for_alarm("bus")
        assert site.ask("metrics", "/api/alarms") == 200
        while reader.receive("wind/bus/alarms/high", timeout=5).fields["state"][-1] != 1:
            pass
        for name, clients in idle.items():
            wait_until(lambda n=name, c=clients: site.closed(n) == count_ended(c) > 0, 10)
        assert "Too many open files" not in daemon.log


@pytest.mark.parametrize("first", [b"", b'{"spe', b'{"speed": 3}\n'])
def test_a_new_sensor_gets_in_past_300_idle_clients(first, tmp_path):
    with Site(tmp_path) as site:
        idle = [site.connect("sources.wire", first) for _ in range(300)]
        wait_until(lambda: count_ended(idle) == site.closed("sources.wire") == 300 - 256, 10)
        time.sleep(1.1 if first.endswith(b"\n") else 0)
        site.connect("sources.wire", STORM)
        site.wait_for_alarm("wire")
        assert site.daemon.total("open_connections", listener="sources.wire") == 256


UPLOAD = b"POST / HTTP/1.1\r\nHost: localhost\r\n"
UNFINISHED = {
    "body": ("sources.station", UPLOAD + b"Content-Length: 1048576\r\n\r\n" + b" " * 10**6),
    "headers": ("metrics", UPLOAD + (b"Filler: " + b"x" * 8000 + b"\r\n") * 120),
    "line": ("sources.wire", b"{" + b" " * 10**6),
}


@pytest.mark.parametrize("kind", UNFINISHED)
def test_500_unfinished_uploads_take_bounded_memory(kind, tmp_path):
    listener, start = UNFINISHED[kind]
    with Site(tmp_path) as site:
        before = most = site.daemon.megabytes
        stalled = []
        for _ in range(500):
            stalled.append(site.connect(listener, start))
            most = max(most, site.daemon.megabytes)
        wait_until(lambda: 460 < count_ended(stalled) == site.closed(listener), 20)
        assert site.closed(listener, reason="unfinished") > 200
        assert max(most, site.daemon.megabytes) - before < 150
        assert site.ask("sources.station", body=STORM) == 200
        site.wait_for_alarm("station")
        assert "Traceback" not in site.daemon.log


def statuses(site, token):
    asked = ("metrics", "/api/alarms"), ("metrics", "/metrics"), ("sources.station", "/", STORM)
    return {site.ask(*each, Authorization=f"Bearer {token}") for each in asked}


def test_a_reload_takes_the_new_token_alone_and_an_empty_one_opens_nothing(tmp_path):
    with Site(tmp_path, OLD) as site:
        assert (statuses(site, OLD), statuses(site, NEW)) == ({200}, {401})
        for text, logged in (NEW, "reloaded"), ("", "the old configuration stays"):
            site.token.write_text(text)
            site.daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda logged=logged: logged in site.daemon.log)
            assert [statuses(site, each) for each in (OLD, NEW, "")] == [{401}, {200}, {401}]

        site.token.write_text(NEW)
        top = "top", site.daemon.listen, "--for", 0.1
        assert "station" in call(*top, "--token-file", site.token).out
        assert "--token-file" in call(*top).err


def test_prometheus_scrapes_with_the_token(program, tmp_path):
    with (
        Site(tmp_path, f"{OLD}\n") as site,
        scraping(site.daemon.listen, program("prometheus"), tmp_path, site.token) as prometheus,
    ):
        wait_until(lambda: prometheus.query("qstream_ready == 1"))


def test_no_malformed_request_puts_the_token_in_the_log(tmp_path):
    requests = [
        f"POST / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {OLD}\r\r\n\r\n",
        f"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {OLD}\rX\r\n\r\n",
        f"POST /{OLD} HTTP/9\r\n\r\n",
        f"POST http://[localhost/{OLD} HTTP/1.1\r\nHost: localhost\r\n\r\n",
        f"POST http://me:{OLD}/ HTTP/1.1\r\nHost: localhost\r\n\r\n",
        f"POST /{OLD} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n{OLD}\r\n",
    ]
    with Site(tmp_path, OLD) as site:
        for listener in ("metrics", "sources.station"):
            for request in requests:
                assert b" 200 " not in site.connect(listener, request.encode()).recv(100)
        assert statuses(site, OLD) == {200}
        assert OLD not in site.daemon.log


def test_metrics_on_loopback_refuse_a_foreign_host(tmp_path):
    with Site(tmp_path) as site:
        for path in ("/metrics", "/api/alarms"):
            assert site.ask("metrics", path, Host="localhost.example.org") == 403
            assert site.ask("metrics", path, Host="localhost:9464") == 200
