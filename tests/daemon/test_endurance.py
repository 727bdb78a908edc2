"""Short, seeded runs of the drills."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from testbed.drills import alarm_drill, crash, fuzz
from testbed.drills.alarm_judge import Verdict


def test_mutated_messages_and_checkpoints_leave_a_good_stream_bit_identical(tmp_path):
    outcome = fuzz.fuzz_daemon(tmp_path, messages=10_000, seed=0)
    assert outcome.harm == []
    assert outcome.forecasts == 320
    assert outcome.refused_messages > 1000
    assert outcome.set_aside > 0


def test_after_kill_9_it_starts_from_sound_checkpoints(tmp_path):
    # Their age depends on the machine's load, so the full script judges that.
    first, second = crash.drill(tmp_path, kills=2)
    assert first.is_sound, first
    assert second.is_sound, second
    assert 0 < first.saved_samples <= second.saved_samples


def test_through_faults_no_reader_is_falsely_cleared_and_all_end_on_the_truth(tmp_path, program):
    program("mosquitto"), program("nats-server")
    parts = ["kill -9", "clock step", "long freeze"], ["worker killed"]
    # The second has a storm during the failover. A sensor's death then can overrun a short `stale`.
    seeds = 1, 7
    with ThreadPoolExecutor() as pool:
        verdict = sum(pool.map(partial(alarm_drill.drill, tmp_path), parts, seeds), Verdict())
    assert not verdict.wrong
    assert len({reader for _, reader in verdict.longest}) == 6
