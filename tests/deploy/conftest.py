"""The quick start's folder, with an anemometer on its port, a phone and a relay."""

from contextlib import chdir
from types import SimpleNamespace

import pytest

from testbed.live import free_port
from testbed.readers import Webhook
from tests.cli.calls import call
from tests.sources.instruments import Cable, windsonic
from tests.sources.test_instruments import repeating

RELAY = """
[sinks.relay]
type = "command"
command = ["sh", "-c", "sleep 0.5; echo $QSTREAM_STATUS >> {device}"]

[metrics]
listen = "127.0.0.1:{port}"
"""


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """What `qstream init` writes for the port /dev/ttyUSB0."""
    folder = tmp_path_factory.mktemp("init")
    cable = Cable(folder / "tty")
    with chdir(folder), repeating(cable.send, windsonic(200), 4):
        assert call("init", "tty", "--above", "40 knots", "--notify").status == 0
    cable.pull()
    text = (folder / "qstream.toml").read_text()
    return text.replace(str(cable.path), "tty").replace('"tty"', '"/dev/ttyUSB0"')


@pytest.fixture
def storm(tmp_path, written):
    (folder := tmp_path / "site").mkdir()
    cable = Cable(tmp_path / "tty")
    with Webhook(free_port()) as phone, repeating(cable.send, windsonic(200, more=25), 4):

        def configure(port, relay):
            text = written.replace("/dev/ttyUSB0", str(port))
            text += RELAY.format(device=relay, port=free_port())
            (folder / "qstream.toml").write_text(text)

        def times_told(words):
            return sum(words in post["message"] for _, post in phone.posts)

        (folder / "notify.urls").touch(0o600)
        (folder / "notify.urls").write_text(phone.url)
        yield SimpleNamespace(
            folder=folder, port=cable.path, configure=configure, times_told=times_told
        )
    cable.pull()
