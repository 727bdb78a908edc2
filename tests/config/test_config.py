import subprocess
import sys

import pytest

from qstream import InputError
from qstream.config import load

GOOD = """
[sources.masts]
type = "zeromq"
bind = "tcp://127.0.0.1:5555"

[stages.ahead]
task = "forecast"
streams = "mast/*"
horizon = 2
"""


def written(tmp_path, text):
    path = tmp_path / "qstream.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_defaults_are_safe(tmp_path):
    config = load(written(tmp_path, GOOD))
    assert config.metrics.listen == "127.0.0.1:9464"
    assert (config.state.enabled, config.state.directory) == (True, tmp_path / "state")


def test_a_file_saved_on_windows_is_the_same(tmp_path):
    saved = GOOD.replace("\n", "\r\n").encode("utf-8-sig")
    assert load(written(tmp_path, saved)) == load(written(tmp_path, GOOD))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            GOOD.replace("horizon", "horizen"),
            "stages.ahead: unknown key 'horizen'; did you mean 'h",
        ),
        (GOOD.replace("[stages.", "[stage."), "did you mean 'stages'"),
        (GOOD.replace('"forecast"', '"Forecast"'), "did you mean 'forecast'"),
        (GOOD.replace('type = "zeromq"', ""), "sources.masts: expected a table with 'type'"),
        (GOOD.replace("tcp://", ""), "sources.masts: expected an address like"),
        (GOOD.replace("127.0.0.1", "0.0.0.0"), "trusted_network"),
        (GOOD.replace("ahead", '"../x"'), "a name is"),
        (GOOD.replace("= 2", "="), "line 9"),
        (GOOD + "[metrics]\nlisten = '9464'", "HOST:PORT"),
        (GOOD + "[limits]\nstreams = 0", "limits.streams: .* got 0"),
        (GOOD + "[state]\ninterval = 'soon'", "state.interval: expected a duration"),
        (GOOD + "[stages.ahead.alarms.a]\nfield = 'forcast'\nabove = 1", "mean 'forecast'"),
        (GOOD + "ring = ['a', 'b']", "either streams or ring"),
        (GOOD.split("[stages")[0], "no stage"),
        ("[stages" + GOOD.split("[stages")[1], "no source"),
        (GOOD.encode("utf-16"), "not UTF-8"),
        pytest.param("a = " + "[" * 100_000, "nested", id="deep"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=f"qstream.toml: .*{message}"):
        load(written(tmp_path, text))


def qstream(*arguments):
    command = [sys.executable, "-m", "qstream", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_check_says_what_would_run_and_touches_nothing(tmp_path):
    done = qstream("check", written(tmp_path, GOOD))
    assert done.returncode == 0
    assert "SUB on tcp://127.0.0.1:5555" in done.stdout
    assert "forecast of wind on mast/*" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["qstream.toml"]


def test_a_missing_file_is_one_line_and_status_2(tmp_path):
    done = qstream("check", tmp_path / "none.toml")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_help_loads_nothing_heavy():
    code = "import sys, qstream.cli as c; c.build_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "numpy", "pandas", "pydantic", "matplotlib"} & set(loaded)
