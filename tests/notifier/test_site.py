"""The manual's site, run as it is written."""

import json
import shlex
import signal
from contextlib import ExitStack

from testbed.live import LiveDaemon, free_port, wait_until
from testbed.readers import Webhook
from tests.cli.calls import call
from tests.notifier.sites import served
from tests.sources.instruments import Cable, windsonic
from tests.sources.test_instruments import repeating
from tests.test_manual import DOCS, blocks, files_of

FILES = files_of(DOCS / "site.md")
CALM, STORM = windsonic(200), windsonic(200, more=25)


def test_two_anemometers_with_a_beacon_a_phone_a_heartbeat_and_a_report(tmp_path, monkeypatch):
    def beacon():
        path = tmp_path / "beacon.state"
        return path.read_text().strip() if path.exists() else None

    def told(words):
        return words in "".join(phone.texts)

    def stoppages():
        entries = json.loads(call("report", daemon.path, "--json").out or "[]")
        return {each["stream"]: each["alarms"]["red"]["raised"] for each in entries}

    (tmp_path / "beacon").write_text(FILES["beacon"])
    (tmp_path / "beacon").chmod(0o755)
    with ExitStack() as stack:
        phone, alive = (stack.enter_context(Webhook(free_port())) for _ in range(2))
        (tmp_path / "notify.urls").write_text(phone.url)
        main, spare = [b""], [b""]
        for number, lines in enumerate((main, spare)):
            cable = Cable(tmp_path / f"ttyUSB{number}")
            stack.callback(cable.pull)
            stack.enter_context(repeating(cable.send, lines, 200))  # Fifty times as fast as life.
        daemon = LiveDaemon(tmp_path, FILES["qstream.toml"].replace("/dev/", ""))
        daemon.environment = {"QSTREAM_HEARTBEAT": f"http://127.0.0.1:{alive.port}/ping"}
        stack.enter_context(daemon)
        wait_until(lambda: beacon() == "on" and alive.gets)

        spare[:] = CALM  # The main sensor is still dead.
        wait_until(lambda: beacon() == "off" and (served(daemon) or {}).get("amber") == "cleared")
        assert not phone.posts

        main[:] = STORM
        wait_until(lambda: beacon() == "on" and told("red is raised at main, measured gust"))
        main[:] = CALM
        wait_until(lambda: beacon() == "off" and told("red is cleared"))

        monkeypatch.chdir(tmp_path)
        wait_until(lambda: stoppages() == {"main": 1, "spare": 0, "": 1})
        (monthly,) = (each for each in blocks(DOCS / "site.md", "sh") if "report" in each)
        this_month = monthly.replace("2025-02-01", "2200-01-01")
        assert call(*shlex.split(this_month)[1:]).status == 0
        assert "spare" in (tmp_path / "january.html").read_text("utf-8")

        daemon.stop(signal.SIGKILL)
        wait_until(lambda: beacon() == "on", 2)
        wait_until(lambda: told("has stopped, so 2 alarms"))
