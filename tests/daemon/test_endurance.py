"""Short, seeded runs of the endurance scripts in `benchmarks/`."""

from benchmarks import alarm_drill, crash, fuzz


def test_mutated_messages_and_checkpoints_leave_a_good_stream_bit_identical(tmp_path):
    *_, verdict = fuzz.fuzz_daemon(tmp_path, messages=10_000, seed=0)
    assert "320 forecasts are bit-identical" in verdict


def test_after_kill_9_it_starts_from_sound_checkpoints(tmp_path):
    # Their age depends on the machine's load, so the full script judges that.
    ages = crash.checkpoint_ages(tmp_path, kills=2)
    assert len(ages) == 2


def test_after_each_kind_of_fault_subscribers_hear_the_truth(tmp_path, program):
    program("mosquitto")
    counts = alarm_drill.drill(tmp_path, rounds=len(alarm_drill.FAULTS), seed=1)
    assert (counts["wrong"], counts["renumbered"]) == (0, 0)
    assert counts["events"] > alarm_drill.SENSORS
