"""A real Prometheus on loopback, with the project's alerts."""

import json
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import yaml

from qstream.monitoring.metrics import METRICS
from qstream.tasks import TASKS, task_class
from testbed.live import free_port, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS = DEPLOY / "prometheus" / "alerts.yml"
KNOWN = {name: "gauge" for task in TASKS for name in task_class(task).gauges}
KNOWN |= {name: metric.kind for name, metric in METRICS.items()}
"""The kind of every metric."""


def get(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=30) as response:
        return response.read().decode()


def answers(url):
    with suppress(OSError):
        get(url)
        return True
    return False


class Prometheus:
    def __init__(self):
        self.listen = f"127.0.0.1:{free_port()}"

    def ask(self, path, **parameters):
        url = f"http://{self.listen}/api/v1/{path}?{urlencode(parameters)}"
        return json.loads(get(url))["data"]

    def query(self, expression):
        return self.ask("query", query=expression)["result"]

    def firing(self):
        alerts = self.ask("alerts")["alerts"]
        return [alert["labels"] for alert in alerts if alert["state"] == "firing"]


@contextmanager
def scraping(target, executable, folder, token_file=None):
    """The committed configuration, with another target and a quicker pace."""
    text = (DEPLOY / "prometheus" / "prometheus.yml").read_text()
    if token_file:  # As its comment says.
        text = text.replace("# authorization", "authorization")
        shutil.copy(token_file, folder / "qstream.token")
    config = yaml.safe_load(text)
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(ALERTS.parent / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    del config["scrape_configs"][0]["dns_sd_configs"]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    server = Prometheus()
    command = [executable, "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command += [f"--web.listen-address={server.listen}", "--log.level=warn"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            wait_until(lambda: answers(f"http://{server.listen}/-/ready"))
            yield server
        finally:
            process.kill()
