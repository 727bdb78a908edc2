"""The files in deploy/, as far as they can be run without a container or a service manager."""

import configparser
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from qstream.cli import build_app
from qstream.config import load
from qstream.tasks import TASKS

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
MANUAL = (DEPLOY.parent / "docs" / "operations.md").read_text()
UNIT = DEPLOY / "systemd" / "qstream.service"


@pytest.mark.parametrize(
    "path", sorted(DEPLOY.rglob("*.toml")), ids=lambda path: str(path.relative_to(DEPLOY))
)
def test_every_configuration_passes_the_check(path):
    assert (
        CliRunner().invoke(build_app(), ["check", str(path)], catch_exceptions=False).exit_code == 0
    )


@pytest.mark.parametrize("task", TASKS)
def test_each_task_has_an_example(task):
    stages = load(DEPLOY / "examples" / f"{task}.toml").stages.values()
    assert {stage.task for stage in stages} == {task}


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_on_loopback_and_finds_its_files(name):
    service = SERVICES[name]
    assert "build" in service or service["image"].partition(":")[2].count(".") == 2
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    sources = [volume.partition(":")[0] for volume in service.get("volumes", ())]
    assert all((DEPLOY / source).exists() for source in sources if source.startswith("."))


def test_grafana_has_no_default_password():
    password = SERVICES["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD"]
    assert password.startswith("${GRAFANA_PASSWORD:?")


def test_the_daemon_saves_where_it_may_write():
    state = load(DEPLOY / "compose" / "qstream.toml").state.directory
    assert f"state:{state}" in SERVICES["qstream"]["volumes"]
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNIT)
    state = load(UNIT.with_suffix(".toml")).state.directory
    assert state.is_relative_to(f"/var/lib/{unit['Service']['StateDirectory'].split()[0]}")


@pytest.mark.parametrize("with_keys", [False, True])
def test_systemd_accepts_the_unit(with_keys, tmp_path):
    if not Path("/usr/bin/systemd-analyze").exists():
        pytest.skip("systemd is not installed")
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/qstream/bin", str(Path(sys.executable).parent)))
    if with_keys:
        (folder := tmp_path / f"{UNIT.name}.d").mkdir()
        shutil.copy(UNIT.with_name("keys.conf"), folder)
    verify = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verify.returncode == 0
    assert UNIT.name not in verify.stderr


def test_the_drop_ins_steps_name_the_credential_that_it_loads():
    drop_in = UNIT.with_name("keys.conf").read_text()
    name, path = re.search(r"^LoadCredential=(.*):(.*)", drop_in, re.MULTILINE).groups()
    assert f'secret_key = "/run/credentials/{UNIT.name}/{name}"' in drop_in
    assert f"qstream keygen {path.removesuffix('.key_secret')}\n" in drop_in


def test_the_manuals_reload_signals_from_inside_the_container():
    """Docker takes any signal from `docker kill` for a stop by hand."""
    commands = [shlex.split(line) for line in re.findall(r"^docker compose (.*)", MANUAL, re.M)]
    assert all(words[0] == "-f" and (DEPLOY.parent / words[1]).exists() for words in commands)
    reloads = {tuple(words[2:]) for words in commands if "HUP" in words[-1]}
    assert reloads == {("exec", "qstream", "sh", "-c", "kill -HUP 1")}


def test_nats_syncs_what_it_confirms_and_has_room_for_the_retention():
    text = (DEPLOY / "compose" / "nats.conf").read_text()
    keys = dict(re.findall(r"^ +(\w+): (\S+)", text, re.MULTILINE))
    assert keys["sync_interval"] == "always"
    retention = load(DEPLOY / "compose" / "worker.toml").cluster.retention_bytes
    assert int(keys["max_file_store"].removesuffix("GB")) * 2**30 > retention
    assert f"nats:{keys['store_dir']}" in SERVICES["nats"]["volumes"]


def test_prometheus_accepts_its_configuration(program):
    config = DEPLOY / "prometheus" / "prometheus.yml"
    subprocess.run([program("promtool"), "check", "config", config], check=True)
