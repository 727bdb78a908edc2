import pytest

from qstream.sources import gathering


def batches(monkeypatch, next_arrivals, seconds=10):
    """The size and pause of each. `next_arrivals` gives those after a time, up to another."""
    now, own, found = 0.0, gathering.Gathering(), []
    monkeypatch.setattr(gathering.time, "monotonic", lambda: now)
    count = 1
    while now < seconds:
        found.append((count, pause := own.pause(count)))
        count, now = next_arrivals(now, now + pause)
    return found


def steady(rate):
    def next_arrivals(last, earliest):
        before = int(last * rate + 1e-6)
        count = max(int(earliest * rate + 1e-6) - before, 1)
        return count, max(earliest, (before + 1) / rate)

    return next_arrivals


@pytest.mark.parametrize("rate", [500, 2000, 20_000])
def test_a_busy_feed_is_taken_in_few_batches(monkeypatch, rate):
    found = batches(monkeypatch, steady(rate))
    assert len(found) < 3400 and max(pause for _, pause in found) <= 0.006
    assert sum(count for count, _ in found) == pytest.approx(10 * rate, rel=0.01)


def test_a_quiet_feed_never_waits(monkeypatch):
    assert set(batches(monkeypatch, steady(100))) == {(1, 0)}


def test_a_sender_that_waits_for_each_result_is_seldom_held_up(monkeypatch):
    found = batches(monkeypatch, lambda _, earliest: (1, earliest + 0.0005))
    assert sum(pause for _, pause in found) < 0.07
