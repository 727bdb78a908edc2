"""The manual's study, from its own files: a rule, its curves, and then a daemon and Prometheus."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from testbed.live import LiveDaemon, wait_until
from tests.monitoring.prometheus import scraping

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "study.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```', PAGE, re.DOTALL | re.MULTILINE))
(QUERY,) = re.findall(r"^```promql\n(.*)", PAGE, re.MULTILINE)
ADDRESS = "tcp://127.0.0.1:5555"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for name in ("variable.py", "curves.py"):
        (folder / name).write_text(FILES[name], encoding="utf-8")
    return folder


def test_the_rule_is_quick_and_accurate_and_the_theory_fits(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    curves = runpy.run_path("curves.py")["curves"]
    msd = {name: 10 * np.log10(curve.msd) for name, curve in curves.items()}
    variable, large, small = msd["Variable step"], msd["NLMS, μ = 0.3"], msd["NLMS, μ = 0.02"]
    assert np.argmax(variable < -15) < 1.5 * np.argmax(large < -15)
    assert variable[-1] < small[-1]
    assert np.abs(msd["Theory, μ = 0.02"] - small).max() < 1
    assert np.abs(msd["Theory, μ = 0.3"] - large).max() < 2
    assert (folder / "curves.png").exists()


def test_each_nodes_msd_falls_in_prometheus(folder, monkeypatch, program):
    monkeypatch.setenv("PYTHONPATH", f"{folder}:{ROOT}")
    with (
        LiveDaemon(folder, FILES["study.toml"].replace(ADDRESS, "$source")) as daemon,
        scraping(daemon.listen, program("prometheus"), folder) as prometheus,
    ):
        script = FILES["send.py"].replace(ADDRESS, daemon.source)
        with subprocess.Popen([sys.executable, "-c", script]) as sender:
            try:
                wait_until(lambda: len(prometheus.query(f"{QUERY} < -35")) == 3)
            finally:
                sender.kill()
        assert {each["metric"]["node"] for each in prometheus.query(QUERY)} == {"0", "1", "2"}
        assert len(prometheus.query("qstream_held_samples_total == 0")) == 3
        assert daemon.imbalance() == 0
