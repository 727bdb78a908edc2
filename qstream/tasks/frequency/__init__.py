"""A grid's frequency, phasors, RMS voltages and events, from its voltage waveforms."""

from qstream.tasks.frequency.task import Frequency

__all__ = ["Frequency"]
