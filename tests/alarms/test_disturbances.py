import math

from qstream.cluster.state import Disturbances
from qstream.engine.results import Event
from qstream.formats import checkpoint
from tests.net.waiting import alarm


def test_a_storm_is_remembered_through_checkpoints_and_an_outage_of_the_cluster_is_not():
    def until(stream, state, now, after_outage=False):
        nonlocal saved
        disturbances = Disturbances(checkpoint.decode(saved)["ends"])
        event = Event(0, None, "high", alarm(stream, 0, state))
        disturbances.mark([event], now, after_outage=after_outage)
        saved = checkpoint.encode({"ends": disturbances.save(now)})
        return event.states[0].disturbed_until

    saved = checkpoint.encode({"ends": {}})
    assert until("stormy", 1, 10.0) == until("dead", -1, 10.0) == math.inf
    for stream in "stormy", "calm":
        until(stream, -1, 100.0, after_outage=True)
    assert [until(name, 0, 101.0) for name in ("stormy", "dead", "calm")] == [101, 101, -math.inf]
    assert until("stormy", 0, 200.0) == 101
