"""A real daemon's messages to services that are small, slow, partly deaf or down."""

import re
import socket
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest

from qstream.core.errors import InputError
from testbed.live import free_port, wait_until
from testbed.readers import CALM, STORM, Webhook
from tests.cli.calls import call
from tests.notifier.sites import last_told, site
from tests.sources.instruments import AWKWARD, MailServer, configured


def test_each_of_many_alarms_is_named_even_to_a_service_that_takes_little(tmp_path):
    wind = {f"quay {n:02} of the north harbour": CALM for n in range(50)}
    sms = Webhook(free_port(), answer=lambda post: 400 if len(post["message"]) > 1600 else 200)
    with sms, site(tmp_path, wind, urls=[sms.url]) as at:
        for speed, status in ((STORM, "raised"), (CALM, "cleared")):
            wind |= dict.fromkeys(wind, speed)
            for texts in (lambda: at.phone.texts, lambda: sms.texts):
                wait_until(lambda: {last_told(texts(), name) for name in wind} == {status})  # noqa: B023
        assert len(at.phone.texts) < 20 and len(sms.texts) < 30


def test_services_that_may_have_a_message_get_it_thrice_and_then_the_next(tmp_path):
    slow, mail = Webhook(free_port(), delay=0.6), MailServer(free_port())
    urls = [f"{slow.url}?rto=0.3", f"{mail.url},nobody@example.org"]

    def counts():
        mails = [each.get_content() for *_, each in mail.mails]
        return [Counter(last_told([text], "a") for text in got) for got in (slow.texts, mails)]

    with slow, mail, site(tmp_path, wind := {"a": STORM}, urls=urls) as at:
        wait_until(lambda: counts() == [{"raised": 3}] * 2)
        time.sleep(3)
        assert counts() == [{"raised": 3}] * 2 and len(at.phone.texts) == 1
        assert at.daemon.total("sink_connected", sink="phone") == 0
        wind["a"] = CALM
        wait_until(lambda: all(each["cleared"] for each in counts()))


def test_a_webhook_that_trickles_its_answer_has_a_deadline(tmp_path):
    requests = []

    def trickle(server):
        with suppress(OSError):
            while True:
                with server.accept()[0] as peer, suppress(OSError):
                    requests.append(time.monotonic())
                    peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")
                    while peer.send(b" "):
                        time.sleep(0.2)

    with socket.create_server(("127.0.0.1", port := free_port())) as server:
        threading.Thread(target=trickle, args=(server,), daemon=True).start()
        with site(tmp_path, {"a": STORM}, urls=[f"json://127.0.0.1:{port}/"]) as at:
            wait_until(lambda: at.phone.texts and len(requests) == 2, 30)
            assert at.phone.posts[0][0] < requests[1] - 5


def test_a_storm_that_passed_during_an_outage_and_a_restart_is_told_as_past(tmp_path):
    late = Webhook(free_port())
    with site(tmp_path, wind := {"a": STORM}, urls=[late.url]) as at:
        wait_until(lambda: last_told(at.phone.texts, "a") == "raised")
        wind["a"] = CALM
        wait_until(lambda: last_told(at.phone.texts, "a") == "cleared")
        at.daemon.stop()
        at.daemon.start()
        wait_until(lambda: "working again" in at.phone.texts[-1])
        with late:
            wait_until(lambda: len(late.texts) == 2)
        assert re.match(r"high is cleared at a: .*\. high was raised at a: measured", late.texts[0])
        assert "Its alarms: 1 cleared" in late.texts[1]
    assert "can't notify URL 2" in at.daemon.log
    assert "S3CRET" not in at.daemon.log + (tmp_path / "state/sink-phone.json").read_text()


@pytest.mark.parametrize("content", ['{"content": {"destinations": {"x": {"a": [1]}}}}', "[1]"])
def test_a_name_stays_text_and_a_file_of_another_shape_is_set_aside(tmp_path, content):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/sink-phone.json").write_text(content)
    with MailServer(free_port()) as mail, site(tmp_path, {AWKWARD: STORM}, urls=[mail.url]) as at:
        wait_until(lambda: at.phone.posts and mail.mails)
        (_, recipients, message), (_, post) = mail.mails[0], at.phone.posts[0]
    title = "high is raised at " + AWKWARD.replace("\r\n", "  ")
    assert post["title"] == title and message["Subject"].split() == title.split()
    assert recipients == ["crew@example.org"] and message["Bcc"] is None
    assert message.get_content_type() == "text/plain" and title in message.get_content()
    (aside,) = tmp_path.glob("state/sink-phone.json.damaged-*")
    assert aside.read_text() == content and "is set aside" in at.daemon.log


def test_check_sends_a_test_and_shows_no_url(tmp_path, monkeypatch):
    (path := tmp_path / "q.toml").write_text(
        'sources.in = { type = "stdin", payload = "nmea" }\n'
        'stages.a = { task = "forecast", alarms.high.above = 9 }\n'
        'sinks.phones = { type = "notify", urls_env = "URLS" }\n'
    )
    with Webhook(free_port()) as hook:
        monkeypatch.setenv("URLS", f"{hook.url} {Webhook(free_port()).url}")
        assert call("check", path).status == 0 and not hook.posts
        status, out, err = call("check", path, "--notify")
    assert status == 1 and "sent a test to URL 1" in out and "URL 2" in err
    assert len(hook.posts) == 1 and "S3CRET" not in out + err
    for url, cause in (("nothing://S3CRET", "is not one"), ("json://a:S3CRET@b@localhost", "%40")):
        monkeypatch.setenv("URLS", url)
        status, _, err = call("check", path)
        assert status == 2 and "URL 1" in err and cause in err and "S3CRET" not in err


@pytest.mark.parametrize("pattern", ["*/alarms/high_wind", "high", "gusts/mast", "wind/*"])
def test_a_sink_that_no_alarm_can_reach_is_refused(tmp_path, pattern):
    relay = {"type": "command", "command": "true", "streams": ["gusts/mast/*/high", pattern]}
    with pytest.raises(InputError, match=re.escape(f"{pattern!r} matches no alarm")):
        configured(tmp_path, sinks={"relay": relay})
