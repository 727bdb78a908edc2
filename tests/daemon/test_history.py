import numpy as np
import pytest

from qstream import Frame, InputError, Pipeline
from qstream.config import parse
from qstream.core.settings import Limits
from qstream.engine.router import Router
from qstream.offline.history import learn
from tests.engine.echo import balanced, column

T0, DT, ROWS = 1715644800.0, 600.0, 900
SPEED = (8 + 3 * np.sin(np.arange(ROWS) / 20) + np.random.default_rng(0).random(ROWS)).round(2)


def stage(folder, **changes):
    for name, rows in (("a", range(400)), ("b", range(400, 800))):
        lines = [f"{np.datetime64(int(T0 + DT * n), 's')},{SPEED[n]}" for n in rows]
        (folder / f"{name}.csv").write_text("\n".join(["time,wind speed (m/s)", *lines]))
    table = {"task": "forecast", "horizon": "1h", "history": "*.csv", "alarms": {"a": {"above": 9}}}
    return parse({"stages": {"s": table | changes}}, folder).stages


def live(tasks, rows, *, history=True):
    router = Router(tasks)
    if history:
        router.start_from("s", learn("s", tasks["s"], Limits()))
    frames = [Frame("mast", {"speed": SPEED[n : n + 1]}, None, T0 + DT * n, DT) for n in rows]
    return router.process(frames, 0.0), balanced(router)[0]


@pytest.mark.parametrize("first", [790, 800, 805])
def test_the_live_feed_goes_on_from_the_recordings_as_if_it_had_sent_them(tmp_path, first):
    tasks = stage(tmp_path)
    results, report = live(tasks, range(first, ROWS))
    whole, _ = live(tasks, [*range(800), *range(max(first, 800), ROWS)], history=False)
    np.testing.assert_allclose(column(results, "speed"), column(whole, "speed")[800:], rtol=1e-12)
    assert report.dropped.get("repeat", 0) == max(800 - first, 0)
    assert min(event.t for event in results.alarm_events()) >= T0 + DT * first


def test_a_feed_with_another_clock_loses_nothing(tmp_path):
    assert live(stage(tmp_path), range(50))[1].used == 50


def test_history_for_another_stream_is_not_used(tmp_path):
    tasks = stage(tmp_path, history={"files": "*.csv", "stream": "roof"})
    with_history, _ = live(tasks, range(800, 850))
    without, _ = live(tasks, range(800, 850), history=False)
    assert column(with_history, "speed") == column(without, "speed")


def test_a_pattern_that_matches_nothing_is_named(tmp_path):
    with pytest.raises(InputError, match=r"\*\.dat matches no file"):
        live(stage(tmp_path, history="*.dat"), [])


def test_a_pipeline_starts_from_history_as_a_daemon_does(tmp_path):
    tasks = stage(tmp_path)
    expected, _ = live(tasks, range(800, ROWS))
    results = Pipeline(tasks).run({"speed": SPEED[800:]}, stream="mast", t=T0 + DT * 800, dt=DT)
    np.testing.assert_allclose(results["s/mast"].fields["speed"], column(expected, "speed"))
    with pytest.raises(InputError, match="matches no file"):
        Pipeline(stage(tmp_path, history="*.dat"))
