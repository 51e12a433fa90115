"""Never write the folders in stored/ again: they stand for what users have kept."""

from pathlib import Path

import pandas as pd
import pytest
from studies import published

import casemix as cm

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("model", "table"),
    [
        ("factor", "residuals"),
        ("smr", "units"),
        ("latent_class", "units"),
        ("risk", "coefficients"),
    ],
)
def test_stored_results_open_whole(model, table, tmp_path):
    again = cm.load(STORED / model).save(tmp_path / "again")
    found, expected = (pd.read_csv(f / f"{table}.csv") for f in (again, STORED / model))
    pd.testing.assert_frame_equal(found[expected.columns], expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stored_risk_model_gives_the_same_risks():
    scored, model = pd.read_csv(STORED / "risk/scored.csv"), cm.RiskScore.load(STORED / "risk")
    pd.testing.assert_frame_equal(model.predict(scored.drop(columns="risk")), scored, rtol=1e-12)


def test_a_stored_factor_fit_still_scores_new_rows():
    fit, rows = cm.load(STORED / "factor"), published().query("hospital == '003' and year < 2018")
    scores, own = fit.score(rows.assign(hospital="copy")), fit.scores().query("unit == '003'")
    # Each mean has the error of 100 draws.
    assert (abs(scores["mean"] - own["mean"].values) < 0.65 * own.sd.values).all()
