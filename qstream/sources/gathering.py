"""A batch costs as much as some fifty messages, so a busy feed is left to gather a few."""

import math
import time

_SECONDS = 0.006
"""Messages that come further apart than this are taken at once."""
_SECONDS_IF_MANY, _MANY = 0.003, 16
_TRIAL_SECONDS = 1.0


class Gathering:
    def __init__(self) -> None:
        self._last = self._tried = -math.inf

    def pause(self, messages: int) -> float:
        """The seconds to wait after a batch of so many, before the next is read."""
        now = time.monotonic()
        is_busy, self._last = now - self._last < _SECONDS, now
        if messages > 1:
            return _SECONDS_IF_MANY if messages >= _MANY else _SECONDS
        # A sender that waits for each result would only be slowed, so this is seldom tried.
        if messages and is_busy and now > self._tried + _TRIAL_SECONDS:
            self._tried = now
            return _SECONDS
        return 0.0
