"""The outputs of a `frequency` stage."""

import math

from qstream.tasks.frequency.bandpass import Band
from qstream.toolkit import NODE, Axis, Flag, Output


def declared(band: Band, outage: float, clear_hold: float) -> tuple[Output, ...]:
    of_grid = Output("", axes=(), is_measured=True, longest_outage=outage, clear_hold=clear_hold)
    of_meter = of_grid._replace(axes=(NODE,))
    of_phase = of_grid._replace(axes=(NODE, Axis("phase", ("a", "b", "c"))))
    estimate = of_grid._replace(unusable=Flag.WARMING_UP | Flag.NO_SIGNAL)
    frequency = estimate._replace(label="frequency", unit="Hz", published=False)
    rocof = estimate._replace(unit="Hz/s")
    sequence = of_meter._replace(unit="V", range=(0, math.inf), unusable=0)
    volts = sequence._replace(axes=of_phase.axes)
    rms = volts._replace(label="RMS voltage", published=False)
    return (
        frequency._replace(
            name="frequency_hz",
            published=True,
            range=(band.lowest, band.highest),
            advice=""", unless 'nominal_hz' says otherwise; for a voltage, write "207 V" or so""",
            judged_as="steady_hz",
            measured_high="coarse_hz",
            measured_low="coarse_hz",
        ),
        rocof._replace(name="rocof_hz_per_s", judged_as="steady_rocof", measured_high="rocof_size"),
        rms._replace(
            name="rms",
            published=True,
            gauge="voltage_rms_volts",
            measured_high="highest_rms",
            measured_low="lowest_rms",
        ),
        # An RMS value bounds a fundamental from above, and needs no frequency.
        volts._replace(name="magnitude", measured_low="lowest_rms"),
        of_phase._replace(name="angle", unit="°", range=(-180, 180)),
        of_phase._replace(name="thd", unit="ratio", range=(0, math.inf)),
        sequence._replace(name="positive_sequence", measured_low="mean_rms"),
        sequence._replace(name="negative_sequence"),
        sequence._replace(name="zero_sequence"),
        sequence._replace(
            name="unbalance", label="unbalance", unit="ratio", range=(0, 1), gauge="unbalance_ratio"
        ),
        of_meter._replace(name="phase_order", range=(-1, 1)),
        of_meter._replace(name="reversed_phase", range=(0, 3), gauge="reversed_phase"),
        Output("flag", axes=()),
        rocof._replace(name="rocof_size", label="size of the ROCOF", published=False),
        rocof._replace(name="steady_rocof", published=False),
        frequency._replace(name="steady_hz"),
        frequency._replace(name="coarse_hz"),
        rms._replace(name="lowest_rms"),
        rms._replace(name="highest_rms"),
        rms._replace(name="mean_rms", axes=(NODE,)),
        Output("in_event", axes=(NODE,), published=False),
    )


_OF_ANY_STAGE = declared(Band.around(None, "wide"), 0.0, 0.0)
COLUMNS = ("seq", "t", "ended", *(each.name for each in _OF_ANY_STAGE if each.name != "flag"))
"""In the order in which the compiled loop gets them."""


def places(*names: str) -> tuple[int, ...]:
    return tuple(map(COLUMNS.index, names))
