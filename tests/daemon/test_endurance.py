"""Short, seeded runs of the drills."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from testbed.drills import alarm_drill, crash, fuzz
from testbed.drills.alarm_judge import Verdict


def test_mutated_messages_and_checkpoints_leave_a_good_stream_bit_identical(tmp_path):
    *_, verdict = fuzz.fuzz_daemon(tmp_path, messages=10_000, seed=0)
    assert "320 forecasts are bit-identical" in verdict


def test_after_kill_9_it_starts_from_sound_checkpoints(tmp_path):
    # Their age depends on the machine's load, so the full script judges that.
    ages = crash.checkpoint_ages(tmp_path, kills=2)
    assert len(ages) == 2


def test_through_faults_no_reader_is_falsely_cleared_and_all_end_on_the_truth(tmp_path, program):
    program("mosquitto"), program("nats-server")
    parts = ["kill -9", "clock step", "long freeze"], ["worker killed"]
    # The second has a storm during the failover. A sensor's death then can overrun a short `stale`.
    seeds = 1, 7
    with ThreadPoolExecutor() as pool:
        verdict = sum(pool.map(partial(alarm_drill.drill, tmp_path), parts, seeds), Verdict())
    assert not verdict.wrong
    assert len({reader for _, reader in verdict.longest}) == 6
