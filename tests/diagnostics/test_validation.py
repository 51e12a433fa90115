import numpy as np
import pandas as pd
import pytest
from risks import matrix, peer
from scipy.special import expit

from casemix.diagnostics.discrimination import Outcomes, Ranking, concordance
from casemix.diagnostics.validation import single_predictor_table, validation_tables


def judged(eta, y, weight=None, cluster=None, strata=None):
    seen = Outcomes(np.asarray(y, float), np.ones(len(y)) if weight is None else weight, cluster)
    return validation_tables(np.asarray(eta), seen, strata or {}, [0.05, 10], "validation")


def test_matches_proc_and_glm():
    table = matrix()
    eta, y = (np.floor(8 * table.x0) / 16 + table.x10 - 2).to_numpy(), table.y.to_numpy(float)
    row = judged(eta, y)["performance"].iloc[0]
    found = [row.c_lower, row.c_statistic, row.c_upper]
    np.testing.assert_allclose(found, peer("roc", "interval"), atol=1e-9)
    assert row.calibration_intercept == pytest.approx(peer("calibration", "intercept")[0], abs=1e-7)
    assert row.calibration_slope == pytest.approx(peer("calibration", "slope")[0], abs=1e-7)
    single = single_predictor_table(eta, {"x": table.x10.values}, Outcomes(y, 0 * y + 1), "")
    found = single[["gain_lower", "gain_upper"]].iloc[0]
    np.testing.assert_allclose(found, peer("roc", "difference"), atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_ranking_figures_equal_brute_force_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    risk, weight = rng.integers(1, 12, 200) / 20, rng.integers(1, 4, 200)
    y = 1.0 * (rng.random(200) < risk)
    seen = Outcomes(y, 1.0 * weight)
    ranking, c = Ranking(risk, seen), concordance(risk, seen)[0]

    risk, y = risk.repeat(weight), y.repeat(weight)
    assert c == pytest.approx(np.mean(np.sign(risk[y == 1, None] - risk[y == 0])) / 2 + 0.5)
    assert ranking.average_precision == pytest.approx(
        np.mean([y[risk >= own].mean() for own in risk[y == 1]])
    )
    for t in (0.01, 0.25, 0.31, 0.9):
        expected = np.mean((risk >= t) * (y - (1 - y) * t / (1 - t)))
        assert ranking.decisions(np.array([t]))["net_benefit"] == pytest.approx(expected)
    curve = ranking.curve(400)
    for t, sensitivity, specificity, _ in zip(*curve.values(), strict=True):
        assert sensitivity == pytest.approx((risk[y == 1] >= t).mean())
        assert specificity == pytest.approx((risk[y == 0] < t).mean())


def test_a_review_takes_a_fair_share_of_those_who_tie():
    ranking = Ranking(
        np.array([0.9, 0.5, 0.5, 0.5, 0.5]), Outcomes(np.array([1, 1, 0, 0, 0]), np.ones(5))
    )
    assert ranking.review(np.array([3]))["events_found"] == pytest.approx(1.5)


def test_the_smooth_curve_finds_a_known_bend():
    rng = np.random.default_rng(1)
    eta = rng.normal(-3, 1, 300_000)
    truth = expit(eta + 0.1 * (eta + 3) ** 2)
    tables = judged(eta, rng.random(len(eta)) < truth)
    ici = np.abs(truth - expit(eta)).mean()
    assert tables["performance"].ici[0] == pytest.approx(ici, rel=0.1)


def test_copies_of_a_patient_do_not_narrow_the_intervals():
    rng = np.random.default_rng(2)
    eta = rng.normal(-1, 1, 1000)
    y, rows = rng.random(1000) < expit(eta), np.arange(1000).repeat(4)
    once, copied = judged(eta, y), judged(eta[rows], y[rows], cluster=rows)
    limits = ["c_lower", "slope_lower", "intercept_lower"]
    np.testing.assert_allclose(
        copied["performance"][limits], once["performance"][limits], atol=0.005
    )


def test_a_subgroup_is_judged_as_if_alone_and_a_small_one_is_left_blank():
    table = matrix()
    labels = pd.Categorical(np.where(table.index < 20, "small", np.where(table.x21, "b", "a")))
    rows = judged(table.x0, table.y, strata={"g": labels})["performance"].set_index("level")
    alone = judged(table.x0[labels == "b"], table.y[labels == "b"])["performance"].iloc[0]
    pd.testing.assert_series_equal(rows.loc["b"][2:], alone[3:], check_names=False)
    assert rows.n["small"] == 20
    assert np.isnan(rows.c_statistic["small"])
