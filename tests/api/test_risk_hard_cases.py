"""Designs on which a validation can mislead."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit

import casemix as cm
from casemix.diagnostics.held_out import HeldOut


def patients(rng, n, intercept=-2.0):
    x, z = rng.normal(size=(2, n))
    died = rng.random(n) < expit(intercept + 0.8 * x + 0.4 * z)
    return pd.DataFrame({"x": x, "z": z, "died": died})


def case_control(rng):
    table = patients(rng, 30_000, -5)
    kept = table.died | (rng.random(len(table)) < 0.02)
    return table.assign(w=np.where(table.died, 1, 50))[kept]


def test_a_later_year_held_out_does_not_leave_training_the_dead():
    rng, years, alive = np.random.default_rng(0), [], np.arange(4000)
    for year in range(2020, 2024):
        years.append(patients(rng, len(alive)).assign(year=year, patient=alive))
        alive = alive[~years[-1].died]
    model = cm.RiskModel("died ~ x + z", group="patient", holdout={"year": 2023})
    judged = model.fit(pd.concat(years)).performance().iloc[-1]
    assert judged.intercept_lower < 0 < judged.intercept_upper


def test_sites_for_folds_keep_the_terms_and_are_really_left_out():
    rng, sites = np.random.default_rng(0), {"A": (6000, -1.5)} | dict.fromkeys("BCD", (1000, -3))
    table = pd.concat([patients(rng, *own).assign(site=site) for site, own in sites.items()])
    model = cm.RiskModel("died ~ x + z", site="site")
    fit = model.fit(table, folds="site")
    np.testing.assert_allclose(fit.coefficients().estimate[1:], [0.8, 0.4], atol=0.15)
    held = model.changed(holdout={"site": "A"}).fit(table, lambdas=[fit.summary["lambda"]])
    figures = ["mean_risk", "calibration_intercept", "calibration_slope", "c_statistic"]
    np.testing.assert_allclose(fit.subgroups()[figures][:1], held.subgroups()[figures][-1:], 1e-2)


def test_ties_are_not_broken_against_the_model():
    rng = np.random.default_rng(0)
    flag = rng.random(5000) < 0.05
    table = pd.DataFrame({"flag": flag, "died": rng.random(5000) < np.where(flag, 0.25, 0.04)})
    top = cm.RiskModel("died ~ flag").fit(table).review().query("top == '1%'")
    np.testing.assert_allclose(top.precision, table.died[flag].mean())


def test_pooled_log_odds_follow_the_folds_fits_and_not_the_final_ones_order():
    rng = np.random.default_rng(0)
    x, fold = rng.normal(size=(101, 2)), rng.integers(3, size=101)
    by_fold, final = np.array([[5, -3, 0], [0, 0, 2], [1, 0, 0]]), np.array([-1, 1, 0])
    pooled, scale = HeldOut(sparse.csc_array(x), fold, by_fold, final).pooled, np.sort(x[:, 0] - 1)
    ranks = [(-x[:, 0]).argsort().argsort(), x[:, 1].argsort().argsort(), 50]
    np.testing.assert_allclose(pooled, scale[np.choose(fold, ranks)])


def test_a_reversed_predictor_is_not_called_a_matter_of_calibration():
    rng = np.random.default_rng(0)
    other = patients(rng, 3000).eval("x = -x")
    fit = cm.RiskModel("died ~ x + z").fit(patients(rng, 3000), validation=other)
    [caution] = (text for text in fit.summary["cautions"] if "validation" in text)
    assert "backwards" in caution


def test_a_saved_model_remembers_its_weights(tmp_path):
    rng = np.random.default_rng(0)
    fit = cm.RiskModel("died ~ x + z", weights="w").fit(case_control(rng))
    model, other = cm.RiskScore.load(fit.save(tmp_path / "out")), case_control(rng)
    rate = np.average(other.died, weights=other.w)
    assert model.validate(other).performance().observed_risk[0] == pytest.approx(rate)
    risk = model.recalibrated(other).predict(other).risk
    assert np.average(risk, weights=other.w) == pytest.approx(rate, rel=1e-3)
    plain = model.validate(other, weights=None).performance()
    assert plain.observed_risk[0] == pytest.approx(other.died.mean())
    with pytest.warns(UserWarning, match="sampling weights 'w'"):
        model.validate(other.drop(columns="w"))


def test_weighted_calibration_has_intervals_as_wide_as_its_errors():
    rng, rows = np.random.default_rng(0), []
    model = cm.RiskScore.from_coefficients({"Intercept": -5, "x": 0.8, "z": 0.4})
    for _ in range(60):
        judged = model.validate(case_control(rng), "died", weights="w")
        curve = judged.calibration()
        at = {k: np.interp(0.01, curve.predicted, curve[k]) for k in ("observed", "lower", "upper")}
        rows.append(judged.performance().assign(**at))
    found = pd.concat(rows)
    for figure, limits in [
        ("calibration_slope", "slope_"),
        ("calibration_intercept", "intercept_"),
        ("observed", ""),
    ]:
        se = (found[f"{limits}upper"] - found[f"{limits}lower"]).mean() / 3.92
        assert se == pytest.approx(found[figure].std(), rel=0.3)


@pytest.mark.parametrize(
    "keys", [{"formula": "died ~ x"}, {"formula": "died ~ .", "exclude": "mrn"}]
)
def test_repeated_patients_are_noticed_outside_the_formula(keys):
    table = patients(np.random.default_rng(0), 1000)
    for repeats in (1, 4):
        fit = cm.RiskModel(**keys).fit(table.assign(mrn=table.index // repeats))
        assert any("mrn repeats" in text for text in fit.summary["cautions"]) == (repeats > 1)


@pytest.mark.parametrize("deaths", [9, 15])
def test_a_model_that_is_a_table_of_small_counts_is_not_published(deaths, tmp_path):
    row = np.arange(2000)
    table = pd.DataFrame({"dialysis": row < 40, "died": (row < deaths) | (row >= 1960)})
    fit = cm.load(cm.RiskModel("died ~ dialysis").fit(table).save(tmp_path / "out"))
    if deaths < 11:
        with pytest.raises(cm.InputError, match="few distinct risks"):
            fit.publish(tmp_path / "page")
    else:
        fit.publish(tmp_path / "page")
    assert (tmp_path / "page").exists() == (deaths >= 11)


def test_no_subgroup_is_named_after_the_oldest_patient():
    table = patients(np.random.default_rng(0), 2001).assign(age=[*[*range(20, 100)] * 25, 109])
    levels = cm.RiskModel("died ~ x", subgroups=["age"]).fit(table).subgroups().level
    assert list(levels) == ["up to 40", "41 to 60", "61 to 80", "81 or more"]


def test_one_stata_label_does_not_make_an_age_a_category(tmp_path):
    table = patients(np.random.default_rng(0), 1000).assign(age=lambda t: 41 + t.index % 50)
    labels = {"age": {90: "unknown"}}
    table.to_stata(path := tmp_path / "patients.dta", write_index=False, value_labels=labels)
    model = cm.RiskModel("died ~ x + age")
    with pytest.raises(cm.InputError, match=r"'age'.*text among numbers.*'unknown'"):
        model.fit(path)
    assert "age" in set(model.changed(missing=["unknown"]).fit(path).candidates().term)


def test_sites_for_folds_seldom_validate_noise():
    rng, site, validated = np.random.default_rng(0), np.repeat(range(8), 400), 0
    for _ in range(20):
        x = rng.normal(size=(len(site), 10)) + rng.normal(size=(8, 10))[site]
        died = rng.random(len(site)) < expit(rng.normal(-1.5, 0.7, 8)[site])
        table = pd.DataFrame(x).add_prefix("x").assign(site=site, died=died)
        fit = cm.RiskModel("died ~ .").fit(table, folds="site")
        validated += fit.performance().c_lower[1] > 0.501
    assert validated <= 3  # at a rate of 5%, more has a chance of 2%


def test_a_left_out_site_allows_for_its_repeated_patients():
    rng, sites = np.random.default_rng(0), {"A": -1, "B": -2, "C": -2.5}
    once = pd.concat([patients(rng, 800, level).assign(site=s) for s, level in sites.items()])
    once["patient"] = range(len(once))
    model = cm.RiskModel("died ~ x + z", site="site", group="patient")
    found = [model.fit(pd.concat([once] * times), folds="site").subgroups() for times in (1, 4)]
    np.testing.assert_allclose(*(own.c_upper - own.c_lower for own in found), rtol=0.02)
