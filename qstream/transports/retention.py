"""Which of a sink's files are older than its `keep`, whatever the clock has done."""

import math
import time
from pathlib import Path

from qstream.clock import uptime
from qstream.transports.saved import Saved

_PERIODS = 100
"""In one `keep` of running time."""
_SAVE_SECONDS = 600.0
_FILE_TIME_LAG = 0.1
"""A file's time comes from a coarser clock."""


class Retention:
    """Counts running time, and the lowest reading of the clock in each period of it.

    A file that was written within the last `keep` of running time can't be dated before those.
    """

    def __init__(self, folder: Path, keep: float) -> None:
        self._keep, self._saved = keep, Saved.read(folder, ".running-time")
        self._lowest: list[tuple[float, float]]
        """The end of each period, and its lowest reading."""
        try:
            content = self._saved.content
            self._lowest = [(float(end), float(low)) for end, low in content.get("lowest", ())]
            self._saved_at = float(content.get("seconds", 0))
        except (TypeError, ValueError) as error:
            self._saved.set_aside(error)
            self._lowest, self._saved_at = [], 0.0
        self._origin = uptime() - self._saved_at

    def read_clock(self) -> None:
        """Call it before writing."""
        running, now = uptime() - self._origin, time.time()
        end, low = self._lowest[-1] if self._lowest else (-math.inf, now)
        if running > end:
            self._lowest = [each for each in self._lowest if each[0] > running - self._keep]
            self._lowest.append((running + self._keep / _PERIODS, now))
        elif now < low:
            self._lowest[-1] = end, now
        elif running < self._saved_at + _SAVE_SECONDS:
            return
        self.save()

    def cutoff(self) -> float:
        """Files that are dated before this may be deleted."""
        if (since := uptime() - self._origin - self._keep) < 0:
            return -math.inf
        readings = (low - _FILE_TIME_LAG for end, low in self._lowest if end > since)
        return min([time.time() - self._keep, *readings])

    def save(self) -> None:
        self._saved_at = uptime() - self._origin
        self._saved._replace(content={"seconds": self._saved_at, "lowest": self._lowest}).write()
