"""The units in which a report shows one stream."""

import math

from qstream.cli.report.figures import StreamFigures

_DECIMALS = {"m/s": 2, "V": 1, "Hz": 3, "dB": 1, "ratio": 1}


class Units:
    """Values are shown in the unit in which the stream's alarms were written."""

    def __init__(self, stream: StreamFigures) -> None:
        levels = (alarm.level for alarm in stream.alarms.values() if alarm.level.written_unit)
        self._shown = {each.unit: (each.written_unit, each.scale) for each in levels}
        self._shown["ratio"] = "%", 0.01

    def shown(self, unit: str) -> tuple[str, float]:
        """Its name, and its size in the unit of the results."""
        return self._shown.get(unit, (unit, 1.0))

    def write(self, value: float, unit: str | None, form: str = "") -> str:
        name, size = self.shown(unit := unit or "")
        form = form or (f".{_DECIMALS[unit]}f" if unit in _DECIMALS and size < 10 else ".4g")
        return f"{value / size:z{form}} {name}".strip() if math.isfinite(value) else "–"
