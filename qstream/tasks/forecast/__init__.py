"""Wind forecasts. `measure` judges each sample, and `loop` forecasts each series that results."""

from qstream.tasks.forecast.task import Forecast

__all__ = ["Forecast"]
