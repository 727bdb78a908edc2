import functools
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from qstream import experiments
from qstream.cli import build_app
from qstream.core.errors import InputError
from qstream.experiments.cooperation import ALONE, ATC, CTA, FULL, RING

SMALLER = {
    "gradient": {"trials": 3},
    "wind": {"samples": 1000, "probes": 4, "points": 12},
    "array": {"trials": 10},
    "cooperation": {"trials": 4, "rounds": 3000},
    "steady_state": {"trials": 20},
}


@pytest.fixture(scope="module")
def reproduction(tmp_path_factory):
    """The command's folder and table, from fewer trials than were published."""
    folder = tmp_path_factory.mktemp("reproduction") / "new" / "folder"
    with pytest.MonkeyPatch.context() as patch:
        for name, run in experiments.EXPERIMENTS.items():
            patch.setitem(experiments.EXPERIMENTS, name, functools.partial(run, **SMALLER[name]))
        call = ["reproduce", "--out", str(folder)]
        return folder, CliRunner().invoke(build_app(), call, catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def results(reproduction):
    return json.loads((reproduction[0] / "results.json").read_text(encoding="utf-8"))


def test_it_draws_eight_figures_and_prints_a_verdict_on_every_claim(reproduction, results):
    folder, table = reproduction
    assert len(list(folder.glob("*.png"))) == 8
    verdicts = [claim["agrees"] for result in results.values() for claim in result["claims"]]
    assert verdicts == [True] * 8 + [False] * 2 + [True]
    assert (table.count("│ yes "), table.count("│ no  ")) == (9, 2)


def test_our_own_findings_stand_apart_from_the_published_claims(reproduction):
    published, ours = reproduction[1].split("Our finding")
    for words in ("against QLMS", "Diffusion", "corrected"):
        assert words in ours
        assert words not in published


def test_diffusion_settles_between_a_ring_and_lone_nodes(results):
    settled = results["cooperation"]["learning"]["AR"]
    ring, full, atc, cta, alone = (settled[k]["msd_db"] for k in (RING, FULL, ATC, CTA, ALONE))
    assert ring == pytest.approx(full, abs=1)
    assert full < atc < cta < alone
    assert alone - ring == pytest.approx(10, abs=1)


def test_the_corrected_theory_is_within_a_decibel_at_every_node(results):
    cases = results["steady_state"]["cases"]
    assert {name: list(orders) for name, orders in cases.items()} == {
        name: ["1", "2", "4", "8"] for name in ("AR", "ARMA", "Ikeda")
    }
    for orders in cases.values():
        for case in orders.values():
            msd = case["msd_db"]
            np.testing.assert_allclose(msd["Corrected theory"], msd["Simulation"], rtol=0, atol=1)
            assert 2 <= case["step_bound"] < 2.1
            assert case["diverges"]
    assert results["steady_state"]["worst_miss_db_at_the_smaller_step"]["Corrected theory"] < 1.5


def test_the_beamformer_reaches_the_wiener_floor(results):
    array = results["array"]
    assert array["error_db"][-1] == pytest.approx(array["wiener_error_db"], abs=0.7)


def test_on_increments_both_filters_beat_persistence(results):
    nmse = results["wind"]["nmse_db"]
    assert max(nmse["QLMS on increments"], nmse["AQLMS on increments"]) < nmse["Persistence"] - 3


def test_aqlms_on_wind_is_qlms_with_twice_the_step(results):
    assert results["wind"]["aqlms_less_qlms_at_twice_the_step"] < 1e-12


def test_a_folder_that_cannot_be_made_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    error = CliRunner().invoke(build_app(), ["reproduce", "--out", str(tmp_path / "file")])
    assert isinstance(error.exception, InputError)
