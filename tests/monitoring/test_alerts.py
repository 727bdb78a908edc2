import re
import subprocess
import sys

import yaml

from testbed.live import LiveDaemon, wait_until
from tests.monitoring.prometheus import ALERTS, DEPLOY, scraping

RULE_TESTS = ALERTS.with_name("alerts.test.yml")
NAMES = {
    rule["alert"]
    for group in yaml.safe_load(ALERTS.read_text())["groups"]
    for rule in group["rules"]
}
NETWORKS = """
[sources.in]
type = "zeromq"
bind = "$source"

[stages.plant]
task = "identify"
"""


def test_each_alert_fires_on_its_fault_and_none_on_healthy_data(program):
    subprocess.run([program("promtool"), "test", "rules", RULE_TESTS], check=True)
    tests = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == NAMES


def test_the_manual_says_what_to_do_about_each_alert():
    manual = (DEPLOY.parent / "docs" / "operations.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`(Qstream\w+)`", manual)) == NAMES


def test_stopping_a_simulator_fires_the_alert_for_that_sensor_alone(program, tmp_path):
    with (
        LiveDaemon(tmp_path, NETWORKS) as daemon,
        scraping(daemon.listen, program("prometheus"), tmp_path) as prometheus,
    ):
        command = [sys.executable, "-m", "qstream", "simulate", "network", "--to", daemon.source]
        simulators = [
            subprocess.Popen([*command, "--rate", "10", "--stream", name])
            for name in ("doomed", "sound")
        ]
        try:
            wait_until(lambda: len(prometheus.query("count by (stream) (qstream_mse)")) == 2)
            assert not prometheus.firing()
            simulators[0].kill()
            wait_until(prometheus.firing, 120)
            fired = [(alert["alertname"], alert.get("stream")) for alert in prometheus.firing()]
            assert fired == [("QstreamSensorSilent", "doomed")]
            assert not prometheus.query('qstream_mse{stream="doomed"}')
            assert prometheus.query('qstream_samples_total{stream="doomed"} > 0')
        finally:
            for simulator in simulators:
                simulator.kill()
                simulator.wait()
