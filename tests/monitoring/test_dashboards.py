import json
import re

from deploy.grafana import generate
from tests.monitoring.prometheus import ALERTS, KNOWN

FILES = sorted(generate.FOLDER.iterdir())


def test_the_committed_dashboards_are_current():
    committed = {path: path.read_text(encoding="utf-8") for path in FILES}
    assert committed == generate.files(), "run python -m deploy.grafana.generate"


def test_each_panel_has_a_description_a_unit_and_the_chosen_data_source():
    boards = [json.loads(path.read_text(encoding="utf-8")) for path in FILES]
    panels = [panel for board in boards for panel in board["panels"] if panel["type"] != "row"]
    assert panels
    for panel in panels:
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"]["uid"] == "${datasource}"


def test_dashboards_and_alerts_name_only_metrics_that_exist():
    text = "".join(path.read_text(encoding="utf-8") for path in (*FILES, ALERTS))
    named = {name.removesuffix("_bucket") for name in re.findall(r"qstream_(\w+)", text)}
    assert named
    assert named <= KNOWN.keys()


def test_variables_have_ids_of_their_own_and_bars_start_at_zero():
    boards = [json.loads(path.read_text(encoding="utf-8")) for path in FILES]
    for variables in (board["templating"]["list"] for board in boards):
        assert len({variable["id"] for variable in variables}) == len(variables) > 1
    bars = [panel for board in boards for panel in board["panels"] if panel["type"] == "bargauge"]
    assert {bar["fieldConfig"]["defaults"]["min"] for bar in bars} == {0}
