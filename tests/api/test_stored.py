"""Never write the folders in stored/ again: they stand for what users have kept."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from studies import published

import casemix as cm
from casemix.reports.dashboard import DATA, file_name

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("model", "table"),
    [
        ("factor", "residuals"),
        ("smr", "units"),
        ("latent_class", "units"),
        ("risk", "coefficients"),
        ("published_smr", "units"),
        ("latent_class_bayes", "units"),
        ("risk_bayes", "coefficients"),
    ],
)
def test_stored_results_open_whole(model, table, tmp_path):
    again = cm.load(STORED / model).save(tmp_path / "again")
    found, expected = (pd.read_csv(f / f"{table}.csv") for f in (again, STORED / model))
    pd.testing.assert_frame_equal(found[expected.columns], expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["risk", "risk_bayes"])
def test_a_stored_risk_model_gives_the_same_risks(name):
    scored, model = pd.read_csv(STORED / name / "scored.csv"), cm.RiskScore.load(STORED / name)
    rows = scored.drop(columns=scored.filter(regex="^risk").columns)
    pd.testing.assert_frame_equal(model.predict(rows), scored, rtol=1e-12)


def test_a_stored_factor_fit_still_scores_new_rows():
    fit, rows = cm.load(STORED / "factor"), published().query("hospital == '003' and year < 2018")
    scores, own = fit.score(rows.assign(hospital="copy")), fit.scores().query("unit == '003'")
    # Each mean has the error of 100 draws.
    assert (abs(scores["mean"] - own["mean"].values) < 0.65 * own.sd.values).all()


def small_cohort():
    """Of 200 patients, those with an even number visit every 20 days, and the others every 150."""
    ids, days = np.arange(200), pd.date_range("2018-01-01", "2020-03-31")
    visits = [(n, day) for n in ids for day in days[n % 20 :: 150 if n % 2 else 20]]
    return cm.Cohort(
        patient="id",
        start="2018-01-01",
        end="2019-06-30",
        patients={"table": pd.DataFrame({"id": ids, "doctor": "Dr A"})},
        tables={"visits": {"table": pd.DataFrame(visits, columns=["id", "day"]), "date": "day"}},
        outcome={"events": "visits"},
        features={"visits": {"count": "visits"}},
        dashboard={"provider": "doctor"},
        steady=False,
    )


def test_a_stored_cohort_still_trains_a_model_that_knows_its_features():
    study = cm.read_study(STORED / "cohort/study.toml")
    model = study.model.changed(formula="outcome ~ visits")  # `.` takes it for a copy
    fit = model.fit(study.data, validation=study.validation, progress=False, folds=3, n_lambda=5)
    with small_cohort().opened() as builder:
        assert fit.model.columns["visits"].definition == builder.definitions()["visits"]


def test_a_stored_dashboard_is_refreshed_with_its_risks_as_the_earlier_ones(tmp_path):
    def rows(folder):
        page = json.loads(DATA.search((folder / file_name("Dr A")).read_text("utf-8"))[1])
        return pd.DataFrame(page["rows"]).set_index("id").sort_index()

    site = shutil.copytree(STORED / "dashboard", tmp_path / "site")
    cm.write_dashboard(small_cohort(), STORED / "dashboard.json", site, as_of="2020-03-20")
    np.testing.assert_allclose(rows(site)["before"], rows(STORED / "dashboard")["risk"])


def test_a_built_cohorts_frame_trains_a_model_that_knows_its_features(tmp_path):
    built = small_cohort().build(tmp_path / "cohort")
    fit = cm.RiskModel("outcome ~ visits").fit(built.table(), progress=False, folds=3, n_lambda=5)
    assert fit.model.columns["visits"].definition == built.summary["definitions"]["visits"]
