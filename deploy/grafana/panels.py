"""The kinds of panel, and the frame that every dashboard has."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import TypeAlias, TypeVar

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    timeseries,
)
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model

Panel: TypeAlias = stat.Panel | timeseries.Panel | bargauge.Panel | statetimeline.Panel
Kind = TypeVar("Kind", stat.Panel, timeseries.Panel, bargauge.Panel, statetimeline.Panel)
Steps: TypeAlias = Sequence[tuple[float | None, str]]
"""Colours, each with the value from which it holds."""

PLAIN: Steps = ((None, "blue"),)
NONE_IS_GOOD: Steps = ((None, "green"), (1e-9, "red"))
_SOURCE = model.DataSourceRef("prometheus", "${datasource}")


def number(title: str, about: str, query: str, unit: str = "short", steps: Steps = PLAIN) -> Panel:
    """One present value."""
    panel = _described(stat.Panel(), title, about, unit).span(4).height(4)
    panel.graph_mode(styles.BigValueGraphMode.NONE).reduce_options(_latest())
    return _coloured(panel, steps).with_target(_query(query).instant())


def ranking(
    title: str, about: str, query: str, legend: str, unit: str, steps: Steps = PLAIN
) -> Panel:
    """Present values as bars, in the query's order."""
    panel = _described(bargauge.Panel(), title, about, unit).span(8).height(9).min(0)
    panel.orientation(styles.VizOrientation.HORIZONTAL).reduce_options(_latest())
    panel.display_mode(styles.BarGaugeDisplayMode.BASIC).display_name(_field_name(legend))
    return _coloured(panel, steps).with_target(_query(query).legend_format(legend).instant())


def graph(title: str, about: str, queries: Mapping[str, str], unit: str, span: int = 8) -> Panel:
    """Values over time. `queries` are by their legend."""
    panel = _described(timeseries.Panel(), title, about, unit).span(span).height(8)
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    panel.legend(legend.display_mode(styles.LegendDisplayMode.LIST))
    for letter, (name, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_query(query, letter).legend_format(name).range())
    return panel


def states(
    title: str, about: str, query: str, legend: str, words: Mapping[int, tuple[str, str]]
) -> Panel:
    """A band over time for each series. `words` has each value's name and colour."""
    panel = _described(statetimeline.Panel(), title, about, "none").span(16).height(8)
    named = {str(value): model.ValueMappingResult(*word) for value, word in words.items()}
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
    panel.mappings([model.ValueMap(options=named)])
    return panel.with_target(_query(query).legend_format(legend).range())


def board(name: str, about: str, rows: Mapping[str, Sequence[Panel]]) -> model.Dashboard:
    links = dashboard.DashboardLink("qstream").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(f"qstream {name}")
        .uid(f"qstream-{name}")
        .description(about)
        .tags(["qstream"])
        .time("now-15m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(links.tags(["qstream"]).include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(_choice("stage", "qstream_stage_info"))
        .with_variable(_choice("stream", 'qstream_stream_up{stage=~"$stage"}'))
    )
    for title, panels in rows.items():
        built.with_row(dashboard.Row(title))
        for panel in panels:
            built.with_panel(panel)
    finished = built.build()
    for index, placed in enumerate(finished.panels or (), start=1):
        placed.id_val = index
    for variable in finished.templating.list_val or ():
        variable.id_val = variable.name  # Before 11.3, Grafana tells variables apart by this.
    return finished


def _choice(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")  # Otherwise "All" would spell out a thousand names.
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
    )


def _described(panel: Kind, title: str, about: str, unit: str) -> Kind:
    return panel.title(title).description(about).unit(unit).datasource(_SOURCE)


def _coloured(panel: Kind, steps: Steps) -> Kind:
    thresholds = dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE)
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
    return panel.thresholds(thresholds.steps([model.Threshold(*step) for step in steps]))


def _field_name(legend: str) -> str:
    """A legend as a display name, without which a lone bar goes unnamed."""
    return legend.replace("{{", "${__field.labels.").replace("}}", "}")


def _latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def _query(expression: str, letter: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).ref_id(letter).datasource(_SOURCE)
