import logging

from qstream.core.logs import BURST, PlainFormat, RateLimit


def record(created, message="bad", line=1):
    return logging.makeLogRecord(
        {"levelno": 30, "levelname": "WARNING", "created": created, "msg": message, "lineno": line}
    )


def test_a_repeating_warning_is_held_back_then_summed_up():
    limit = RateLimit()
    assert sum(limit.filter(record(n / 100)) for n in range(1000)) == BURST
    assert limit.filter(record(11.0, line=2))
    assert limit.filter(later := record(61.0))
    assert later.getMessage() == f"bad (and {1000 - BURST} more like it)"


def test_a_name_can_neither_forge_a_line_nor_steer_the_terminal():
    assert PlainFormat().format(record(0.0, "é\n\x1b[2J")).endswith(r" é\n\x1b[2J")


def test_one_purpose_hides_no_other():
    limit, record = RateLimit(), {"levelno": logging.WARNING, "msg": "can't"}
    passed = [
        limit.filter(logging.makeLogRecord(record | {"kind": kind})) for kind in "a" * 20 + "b"
    ]
    assert passed[-2:] == [False, True]
