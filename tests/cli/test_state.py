import json
import time

import numpy as np
import pytest
from typer.testing import CliRunner

from qstream import InputError
from qstream.cli.state import state
from tests.daemon.lives import Life, contents
from tests.engine.echo import Echo, frame
from tests.released import archive, cases

TASKS = {"echo": Echo(alarms={"high": {"above": 15}}), "other": Echo(streams=["a"])}


def run(*words):
    result = CliRunner().invoke(state, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def listed(folder):
    return [(row["stage"], row["stream"]) for row in json.loads(run("list", folder, "--json"))]


@pytest.fixture
def old(tmp_path):
    return archive.write_state_folder(tmp_path / "state", "identify", "beamform-dipoles")


async def test_it_reads_beside_a_running_daemon_and_refuses_to_forget_there(tmp_path):
    async with Life(tmp_path, TASKS) as life:
        await life.take([frame([20, 4], stream="a"), frame([20], stream="b\x1b")], now=86400.0)
        await life.save()
        assert [line.split() for line in run("list", tmp_path).splitlines()[1:]] == [
            ["echo", "a", "echo", "2", "1970-01-02T00:00:00Z", "high", "cleared"],
            ["echo", r"b\x1b", "echo", "1", "1970-01-02T00:00:00Z", "high", "raised"],
            ["other", "a", "echo", "2", "1970-01-02T00:00:00Z"],
        ]
        events = json.loads(run("events", tmp_path, "a", "--json"))
        assert [(e["number"], e["state"], e["value"]) for e in events] == [
            (0, "raised", 20),
            (1, "cleared", 4),
        ]
        assert len(run("events", tmp_path, "--last", 2).splitlines()) == 3
        assert json.loads(run("export", tmp_path, "a", "--stage", "echo", "--all")) == {"sum": [24]}
        with pytest.raises(OSError, match="stop it first"):
            run("forget", tmp_path, "a")
        assert len(listed(tmp_path)) == 3


async def test_a_forgotten_stream_starts_afresh_and_no_other_does(tmp_path):
    async with Life(tmp_path, TASKS) as life:
        await life.add(20, "ab")
        await life.add(20, "ab")
        await life.take([frame([1], stream="retired")], now=time.time() - 100 * 86400)
    assert run("forget", tmp_path, "--silent-for", "90d") == "forgot stage 'echo' on 'retired'\n"
    run("forget", tmp_path, "a", "--stage", "echo")
    assert listed(tmp_path) == [("echo", "b"), ("other", "a")]
    async with Life(tmp_path, TASKS) as life:
        assert await life.add(1, "ab") == [1, 41, 41]


def test_it_exports_from_a_folder_of_format_1_and_leaves_it_as_it_was(old, tmp_path):
    before = contents(old)
    (row,) = json.loads(run("list", old, "ring", "--json"))
    assert (row["task"], row["received"]) == ("identify", 3 * cases.SAVED)
    printed = json.loads(run("export", old, "ring"))["filter.weights"]
    weights = np.array(printed["real"]) + 1j * np.array(printed["imag"])
    np.testing.assert_allclose(weights, archive.weights("identify"))
    run("export", old, "a", "--out", tmp_path / "w.NPZ")
    with np.load(tmp_path / "w.NPZ") as file:
        np.testing.assert_allclose(file["filter.weights"], archive.weights("beamform-dipoles"))
    assert contents(old) == before


def test_it_forgets_in_a_folder_of_format_1_by_its_configuration(old, tmp_path):
    before, config = contents(old), tmp_path / "qstream.toml"
    config.write_text('[stages.any]\ntask = "identify"\n')
    run("forget", config, "ring")
    assert listed(config) == [("beamform-dipoles", "a")]
    assert before.items() <= contents(old).items()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["forget"], "say what to forget"),
        (["forget", "b"], "no saved state of the stream 'b'"),
        (["forget", "--silent-for", "90"], "expected a duration"),
        (["export"], "name one stream"),
        (["export", "a", "--out", "w.mat"], "must end in"),
    ],
)
def test_a_wrong_call_is_explained(old, words, message):
    with pytest.raises(InputError, match=message):
        run(words[0], old, *words[1:])
    assert len(listed(old)) == 2


def test_another_folder_is_left_alone(tmp_path):
    with pytest.raises(InputError, match="not a state folder"):
        run("forget", tmp_path, "a")
    with pytest.raises(InputError, match="no state folder"):
        run("list", tmp_path / "absent")
    assert not contents(tmp_path)
