"""The outputs of a `frequency` stage."""

import math

from qstream.stages.frequency.bandpass import Band
from qstream.toolkit import NODE, Axis, Flag, Output

_PHASE = Axis("phase", ("a", "b", "c"))
_OF_METER = Output("", axes=(NODE,), is_measured=True)
_OF_PHASE = _OF_METER._replace(axes=(NODE, _PHASE))
_SEQUENCE = _OF_METER._replace(unit="V", range=(0, math.inf), unusable=Flag.MISSING)
_VOLTS = _SEQUENCE._replace(axes=_OF_PHASE.axes)
_RMS = _VOLTS._replace(label="RMS voltage", published=False)


def declared(band: Band) -> tuple[Output, ...]:
    frequency = Output("", "frequency", "Hz", (), published=False, is_measured=True)
    return (
        frequency._replace(
            name="frequency_hz",
            published=True,
            range=(band.lowest, band.highest),
            advice=""", unless 'nominal_hz' says otherwise; for a voltage, write "207 V" or so""",
            judged_as="steady_hz",
            measured_high="coarse_hz",
            measured_low="coarse_hz",
            unusable=Flag.WARMING_UP | Flag.NO_SIGNAL,
        ),
        Output("rocof_hz_per_s", unit="Hz/s", axes=(), is_measured=True),
        _RMS._replace(
            name="rms",
            published=True,
            gauge="voltage_rms_volts",
            measured_high="highest_rms",
            measured_low="lowest_rms",
        ),
        # An RMS value bounds a fundamental from above, and needs no frequency.
        _VOLTS._replace(name="magnitude", measured_low="lowest_rms"),
        _OF_PHASE._replace(name="angle", unit="°", range=(-180, 180)),
        _OF_PHASE._replace(name="thd", unit="ratio", range=(0, math.inf)),
        _SEQUENCE._replace(name="positive_sequence", measured_low="mean_rms"),
        _SEQUENCE._replace(name="negative_sequence"),
        _SEQUENCE._replace(name="zero_sequence"),
        _SEQUENCE._replace(
            name="unbalance", label="unbalance", unit="ratio", range=(0, 1), gauge="unbalance_ratio"
        ),
        _OF_METER._replace(name="phase_order", range=(-1, 1)),
        _OF_METER._replace(name="reversed_phase", range=(0, 3), gauge="reversed_phase"),
        Output("flag", axes=()),
        frequency._replace(name="steady_hz"),
        frequency._replace(name="coarse_hz"),
        _RMS._replace(name="lowest_rms"),
        _RMS._replace(name="highest_rms"),
        _RMS._replace(name="mean_rms", axes=(NODE,)),
        Output("in_event", axes=(NODE,), published=False),
    )
