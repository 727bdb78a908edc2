"""The manual's commands, as they are written. Those that set up a site have tests of their own."""

import shlex
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile

from qstream.config import read_tables
from testbed.beamform import line, noise
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon, wait_until
from testbed.writers import comtrade_cfg, comtrade_dat, three_phases
from tests.cli.calls import breeze, call, write_wind
from tests.test_manual import DOCS, PAGES, ROOT, blocks, files_of

SOURCE, SINK = "tcp://127.0.0.1:5555", "tcp://127.0.0.1:5556"
SCRIPTS = {
    f"{page.name} {number}": (page, text)
    for page in PAGES
    for number, text in enumerate(blocks(page, "sh"), 1)
    if text.startswith("qstream") and page.name != "site.md"
}
LIVE = [name for name, (_, text) in SCRIPTS.items() if text.startswith("qstream run")]


def daemon_of(script, page, folder):
    """The daemon of a script's first line, on free ports."""
    run = shlex.split(script.partition("&")[0])
    assert run[-3:-1] == ["qstream", "run"]
    toml = files_of(page).get(run[-1]) or (ROOT / run[-1]).read_text()
    return LiveDaemon(folder, toml.replace(SOURCE, "$source").replace(SINK, "$sink"))


@contextmanager
def simulating(script, daemon):
    """Runs the script's other lines: a simulator, and `top` once every stage has its samples."""

    def stages_at_work():
        time.sleep(0.2)  # A scrape is costly.
        used = (each for each in daemon.samples() if each.name == "qstream_samples_total")
        return {each.labels["stage"] for each in used if each.value}

    _, simulate, top = (shlex.split(each.removesuffix("&")) for each in script.splitlines())
    words = [word.replace(SOURCE, daemon.source) for word in simulate]
    stages = read_tables(daemon.path)["stages"].keys()
    with subprocess.Popen([sys.executable, "-m", *words]) as simulator:
        try:
            wait_until(lambda: stages_at_work() == stages)
            status, table, _ = call(*top[1:], daemon.listen, "--for", 0.01)
            assert status == 0
            assert stages <= set(table.split())
            yield
        finally:
            simulator.kill()


@pytest.mark.parametrize("name", LIVE)
def test_a_daemon_takes_its_simulators_samples(name, tmp_path):
    page, script = SCRIPTS[name]
    with daemon_of(script, page, tmp_path) as daemon, simulating(script, daemon):
        assert daemon.imbalance() == 0


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("recordings"), np.random.default_rng(0)
    write_wind(folder / "mast.csv", breeze(1500))
    source = 10 * noise(random, 2000, 1) * line(5, [20]).ravel()
    np.save(folder / "array.npy", source + noise(random, 2000, 5))
    soundfile.write(folder / "room.wav", 0.1 * random.normal(size=(4000, 4)), 16_000)
    (folder / "relay.cfg").write_bytes(comtrade_cfg(1000))
    (folder / "relay.dat").write_bytes(comtrade_dat(three_phases(1000)))
    return folder


@pytest.mark.parametrize("name", [name for name in SCRIPTS if name not in LIVE])
def test_commands_succeed_and_write_their_files(name, recorded, monkeypatch):
    monkeypatch.chdir(recorded)
    for command in SCRIPTS[name][1].splitlines():
        words = shlex.split(command, comments=True)
        status, out, err = call(*words[1:])
        assert status == 0 and out + err, err
        files = [word for word in words if word.endswith((".png", ".csv", ".wav"))]
        assert all((recorded / name).exists() for name in files)


def test_a_program_sends_a_sample_and_gets_its_forecast(tmp_path, capsys):
    with LiveDaemon(tmp_path, PULL_AND_PUSH + FORECAST) as daemon:
        program = files_of(DOCS / "data.md")["client.py"]
        exec(program.replace(SOURCE, daemon.source).replace(SINK, daemon.sink), {})
    assert capsys.readouterr().out.split() == ["[[", "1.2", "-0.4", "0.1]]"]


def test_the_recipe_for_a_certificate_makes_an_authority(tmp_path, program):
    (recipe,) = (each for each in blocks(DOCS / "operations.md", "sh") if "openssl" in each)
    key = f"{program('openssl')} ecparam -genkey -name prime256v1 -out ca.key"
    subprocess.run(["sh", "-ec", f"{key}\n{recipe}"], cwd=tmp_path, check=True)
    assert len(ssl.create_default_context(cafile=tmp_path / "ca-new.crt").get_ca_certs()) == 1
