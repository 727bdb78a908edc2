"""A clock that nobody can set, and the steps of the one that anybody can."""

import time

# On Linux, the plain monotonic clock stands still while the machine is suspended.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
SMALLEST_STEP = 1.0
"""A smaller change of Unix time is taken for drift."""


def uptime() -> float:
    """Seconds since the machine started."""
    return time.clock_gettime(_STEADY)


def boot_time() -> float:
    """When the machine started, in Unix time as its clock is now set."""
    return time.time() - uptime()


class ClockSteps:
    """Notices when the machine's Unix time is set."""

    def __init__(self) -> None:
        self._boot_time = boot_time()

    def since_last(self) -> float:
        """The seconds by which it has been set ahead since the last call, or 0."""
        before = uptime()
        now = boot_time()
        if uptime() - before > SMALLEST_STEP / 10:  # Suspended between reading the two clocks.
            return 0.0
        step, self._boot_time = now - self._boot_time, now
        return step if abs(step) > SMALLEST_STEP else 0.0
