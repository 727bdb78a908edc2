"""The manual's study, from its own files: a rule, its curves, and then a daemon and Prometheus."""

import runpy
import time

import numpy as np
import pytest

from testbed.live import wait_until
from tests.monitoring.prometheus import scraping
from tests.test_manual import DOCS, ROOT, blocks, files_of
from tests.test_manual_commands import daemon_of, simulating

PAGE = DOCS / "research.md"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for name, text in files_of(PAGE).items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def test_the_rule_is_quick_and_accurate_and_the_theory_fits(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    curves = runpy.run_path("curves.py")["curves"]
    msd = {name: 10 * np.log10(curve.msd) for name, curve in curves.items()}
    variable, large, small = msd["Variable step"], msd["QLMS, μ = 0.01"], msd["QLMS, μ = 0.001"]
    assert np.argmax(variable < -15) < 1.5 * np.argmax(large < -15)
    assert variable[-1] < small[-1] + 2 < large[-1]
    assert np.abs(msd["Theory, μ = 0.001"] - small).max() < 1
    assert np.abs(msd["Theory, μ = 0.01"] - large).max() < 1
    assert (folder / "curves.png").exists()


def test_prometheus_has_the_msd_of_the_rule_and_of_qlms(folder, monkeypatch, program):
    def stages(expression):
        time.sleep(0.2)  # Prometheus takes seconds to begin.
        return {each["metric"].get("stage") for each in prometheus.query(expression)}

    monkeypatch.setenv("PYTHONPATH", f"{folder}:{ROOT}")
    (query,), script = blocks(PAGE, "promql"), blocks(PAGE, "sh")[0]
    with (
        daemon_of(script, PAGE, folder) as daemon,
        scraping(daemon.listen, program("prometheus"), folder) as prometheus,
    ):
        wait_until(lambda: stages("qstream_stage_info"))
        with simulating(script, daemon):
            wait_until(lambda: stages(f"{query} < 20") == {"mine", "qlms"})
