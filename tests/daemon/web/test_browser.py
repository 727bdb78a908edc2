"""The page in Chromium, on a real daemon."""

import re
import signal
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlencode

import numpy as np
from playwright.sync_api import expect

from qstream import Frame, Publisher
from qstream.cli import feeds
from testbed.live import LiveDaemon
from tests.daemon.web.screens import fits_a_phone, keep

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;#?=</script> " + "w" * 120
CONFIGURATION = """
[sources.in]
type = "zeromq"
socket = "pull"
bind = "$source"

[stages.gusts]
task = "forecast"
streams = ["crane", "<*"]
target = "gust"
horizon = "2s"
alarms.stop = { field = "gust", above = "40 knots" }

[stages.ahead]
task = "forecast"
streams = "mast/*"
horizon = "1s"

[stages.beam]
task = "beamform"
streams = "array"
spacing = 0.5

[stages.find]
task = "direction"
streams = "array"
spacing = 0.5

[stages.plant]
task = "identify"
streams = "network"

[stages.mains]
task = "frequency"
streams = "grid"

[stages.own]
task = "tests.engine.echo:Echo"
streams = "level"
"""


class Sensors:
    """Simulators, and anemometers whose speeds a test sets."""

    def __init__(self):
        self.speeds = {"crane": 5.0, "mast/1": 7.0, HOSTILE: 6.0}

    def _read(self, n):
        noise = np.random.default_rng().normal
        streams = {name: {"wind": noise([v, 1], 0.3, (n, 2))} for name, v in self.speeds.items()}
        return streams | {"level": {"x": noise(size=n)}}

    @contextmanager
    def sending(self, address):
        stop, began = threading.Event(), time.time()
        own = feeds.SimulatedFeed(self._read, 20)
        simulators = [each.frames() for each in (own, feeds.array(), feeds.network(), feeds.grid())]

        def send():
            with Publisher(address) as publisher:
                due = [next(frames) for frames in simulators]
                while not stop.wait(0.05):
                    for k, frames in enumerate(simulators):
                        while due[k].t < time.time():
                            publisher.send_frame(due[k])
                            due[k] = next(frames)

        with Publisher(address) as publisher:  # A past, in which the forecast has settled.
            past = np.random.default_rng(0).normal(size=(4000, 2)).cumsum(axis=0) / 30 + [7, 1]
            publisher.send_frame(Frame("mast/1", {"wind": past}, 0, began - 200, 0.05, "past"))
        thread = threading.Thread(target=send, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join(10)


def sees_each_tasks_view(page, address):
    views = {
        ("ahead", "mast/1"): ["Wind, 1s ahead", "Direction", "Error and MSD"],
        ("beam", "array"): ["Output", "Beam pattern", "Error and MSD"],
        ("find", "array"): ["Directions", "Spatial spectrum"],
        ("plant", "network"): ["MSD of each node", "Error and MSD"],
        ("mains", "grid"): ["Frequency", "RMS voltage", "Error and MSD"],
        ("own", "level"): ["sum"],
    }
    for (stage, stream), titles in views.items():
        page.goto(f"{address}?{urlencode({'stage': stage, 'stream': stream})}")
        for title in titles:
            figure = page.locator("figure", has=page.locator("figcaption", has_text=title)).first
            expect(figure.locator("> svg path.line").first).to_have_attribute(
                "d", re.compile(r"^M\d")
            )
        if stage == "mains":
            expect(page.locator("h1")).to_contain_text(re.compile(r"(49\.9|50\.0)\d\d Hz"))
        if stage == "beam":
            pattern = page.locator("figure", has_text="Beam pattern")
            expect(pattern.locator(".legend")).to_contain_text(re.compile(r"Highest at-?\d+°"))
            assert {"-60", "-30", "30", "60"} <= set(pattern.locator("text").all_text_contents())
        keep(page, stage)
        fits_a_phone(page, stage)


def test_the_page_from_the_first_sample_through_a_storm_and_a_crash(page, tmp_path):
    verdict, rows = page.locator("#verdict"), page.locator("#streams tbody tr")
    with LiveDaemon(tmp_path, CONFIGURATION) as daemon:
        page.goto(address := f"http://{daemon.listen}/")
        expect(verdict).to_contain_text("1 alarm unknown")
        expect(page.locator("#streams")).to_contain_text(
            re.compile(f"Waiting for.*{daemon.source}")
        )
        keep(page, "waiting")

        with Sensors().sending(daemon.source) as sensors:
            expect(rows).to_have_count(8)
            expect(verdict).to_contain_text("8 streams live, 2 alarms cleared", timeout=90_000)
            expect(rows.filter(has_text="ahead")).to_contain_text(re.compile(r"skill -?\d"))
            expect(rows.filter(has_text="plant")).to_contain_text(re.compile(r"MSD -\d.* dB"))
            keep(page, "overview")
            page.get_by_role("button", name="Stage").press("Enter")
            expect(rows.first).to_contain_text("ahead")
            page.get_by_role("searchbox").fill("GRID")
            expect(rows).to_have_count(1)
            page.get_by_role("searchbox").fill("")

            sensors.speeds["crane"] = 25.0
            expect(verdict).to_contain_text("1 alarm raised")
            page.get_by_label("Wind in").select_option("knots")
            expect(page.locator("#alarms")).to_contain_text("gust above 40.0 knots")
            keep(page, "raised")
            fits_a_phone(page, "raised")
            page.locator("#alarms a").press("Enter")
            expect(page.locator("h1")).to_contain_text(re.compile(r"craneGust 4[789]\.\d knots"))
            expect(page.locator(".details")).to_contain_text("raised")
            keep(page, "gusts")

            page.goto(address)
            page.get_by_role("link", name=HOSTILE, exact=True).click()
            expect(page.locator("h1")).to_contain_text(HOSTILE)
            expect(page.locator("main img")).to_have_count(0)
            fits_a_phone(page, "hostile")
            del sensors.speeds[HOSTILE]
            expect(verdict).to_contain_text(re.compile("1 stream (late|silent)"))

            sees_each_tasks_view(page, address)

            for how in (signal.SIGSTOP, signal.SIGKILL):
                daemon.process.send_signal(how)
                expect(verdict).to_contain_text("No answer from the daemon since")
                assert page.title().startswith("▲")
                keep(page, "blind")
                if how == signal.SIGSTOP:
                    daemon.process.resume()
                else:
                    daemon.process.wait()
                    daemon.start()
                expect(verdict).to_have_text("✓ This stream is live")


def test_a_token_is_the_password(page, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    daemon = LiveDaemon(
        tmp_path, CONFIGURATION.partition("[stages")[0] + '[stages.a]\ntask = "identify"'
    )
    daemon.path.write_text(daemon.path.read_text() + 'token_file = "token"\n')
    with daemon:
        page.goto(f"http://anyone:secret@{daemon.listen}/")
        expect(page.locator("#verdict")).to_have_text("? No samples yet")
