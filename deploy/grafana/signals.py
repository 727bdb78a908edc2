"""What are the wind and the grid doing, and which alarms are raised?"""

from deploy.grafana.panels import NONE_IS_GOOD, board, graph, number, states
from deploy.grafana.queries import SHOWN, STREAM, per_stream, series, worst

_NAME = "{{stage}} {{stream}}"
_WINDIEST = f" The {SHOWN} windiest streams of each stage are drawn."
_ALARMS = f"max by ({STREAM}, alarm) ({series('alarm_state')})"
_SPEED = series("wind_speed_meters_per_second")
_VOLTAGE = series("voltage_rms_volts")


def _windiest(name: str, labels: str = "") -> str:
    return worst(f"max by ({STREAM}{labels}) ({series(name)})", _SPEED)


ALARMS = [
    number("Raised", "Alarms that are raised.", f"sum({_ALARMS} == bool 1)", steps=NONE_IS_GOOD),
    number(
        "Unknown",
        "Alarms with no fresh evidence. They are not cleared.",
        f"sum({_ALARMS} == bool -1)",
        steps=((None, "green"), (1, "orange")),
    ),
    states(
        "Alarms",
        "Each alarm's state at each scrape. A gap is a daemon that did not answer.",
        _ALARMS,
        "{{alarm}} on {{stream}}",
        {1: ("raised", "red"), 0: ("cleared", "green"), -1: ("unknown", "orange")},
    ),
]

WIND = [
    graph(
        "Wind and its forecast",
        "The newest values at each scrape. A forecast is drawn when it was made." + _WINDIEST,
        {
            f"{_NAME}, speed": _windiest("wind_speed_meters_per_second"),
            f"{_NAME}, gust": _windiest("wind_gust_meters_per_second"),
            f"{_NAME}, in {{{{horizon}}}}": _windiest(
                "forecast_speed_meters_per_second", ", horizon"
            ),
            f"{_NAME}, bound in {{{{horizon}}}}": _windiest(
                "forecast_upper_meters_per_second", ", horizon"
            ),
        },
        "velocityms",
        span=24,
    ).min(0),
    graph(
        "Chance of passing a level",
        "For each of a stage's levels, within its horizon." + _WINDIEST,
        {
            _NAME + ", {{level}} m/s in {{horizon}}": _windiest(
                "forecast_probability_ratio", ", level, horizon"
            )
        },
        "percentunit",
        span=12,
    )
    .min(0)
    .max(1),
    graph(
        "Direction",
        "Where the wind comes from." + _WINDIEST,
        {_NAME: _windiest("wind_direction_degrees")},
        "degree",
        span=12,
    )
    .min(0)
    .max(360),
]

GRID = [
    graph(
        "Phase voltages",
        "One cycle's RMS at each scrape, so a short sag shows only among the alarms and events."
        f" The {SHOWN} lowest streams of each stage are drawn.",
        {
            _NAME + ", phase {{phase}}": worst(
                f"min by ({STREAM}, phase) ({_VOLTAGE})", _VOLTAGE, "bottomk"
            )
        },
        "volt",
        span=12,
    ),
    graph(
        "Frequency",
        f"The estimate at each scrape. The {SHOWN} lowest streams of each stage are drawn.",
        {_NAME: worst(per_stream(series("frequency_hertz")), series("frequency_hertz"), "bottomk")},
        "hertz",
        span=12,
    ).decimals(3),
]

SIGNALS = board(
    "signals",
    "What are the wind and the grid doing, and which alarms are raised?",
    {"Alarms": ALARMS, "Wind": WIND, "Grid": GRID},
)
