import json

import numpy as np
import pandas as pd
import pytest
from risks import matrix, patients, peer

import casemix as cm
from casemix.cli import main
from casemix.data.folds import stratified_folds, stratified_split

STUDY = {"formula": "admitted ~ .", "group": "patient", "site": "site", "subgroups": ["sex", "age"]}


@pytest.fixture(scope="module")
def fit():
    return cm.RiskModel(**STUDY).fit(patients(), validation=patients(seed=1), se_rule=0)


def statuses(fit):
    return dict(fit.candidates()[["term", "status"]].values)


def test_a_study_file_gives_glmnets_model(tmp_path):
    matrix().drop(columns="w").to_csv(tmp_path / "rows.csv", index=False)
    study = 'model="risk"\ndata="rows.csv"\nformula="y ~ ."\n[fit]\nfolds="fold"\nmin_prevalence=0'
    study += '\nmeasure="mse"'
    (tmp_path / "study.toml").write_text(study)
    assert main(["fit", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")]) == 0
    expected = peer("mse", "coefficients")
    found = pd.read_csv(tmp_path / "out/coefficients.csv")
    np.testing.assert_allclose(found.estimate, expected[expected != 0], rtol=1e-3)
    path = pd.read_csv(tmp_path / "out/path.csv")
    np.testing.assert_allclose(path.cv_mean, peer("mse", "cv_mean"), rtol=1e-4)


def test_the_truth_is_found_and_each_figure_has_its_name(fit):
    found = dict(fit.coefficients()[["term", "estimate"]].values)
    truth = {"age": 0.04, "visits": 0.3, "smoker": 0.8, "sex[M]": 0.9, "ward[c]": 1.0}
    assert {term: found[term] for term in truth} == pytest.approx(truth, rel=0.3)
    assert found["isna(bmi)"] > 0.5
    c = fit.performance().set_index("sample").c_statistic
    assert c["apparent"] == fit.summary["apparent_c_statistic"] > c["cross-validated"]
    assert c["cross-validated"] == fit.summary["c_statistic"]
    assert c["validation"] == fit.summary["validation_c_statistic"]
    assert fit.subgroups().groupby(["sample", "by"]).n.sum().eq(4000).all()


def test_results_open_as_they_were_saved_and_labels_stay_text(tmp_path):
    table = patients().replace({"ward": {"c": "<script>"}, "site": {"west": "=cmd()"}})
    fit = cm.RiskModel(**STUDY).fit(table)
    again = cm.load(fit.save(tmp_path / "out"))
    assert repr(again) == repr(fit)
    pd.testing.assert_frame_equal(again.predict(table), fit.predict(table))
    report = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;" in report
    assert "<script>" not in report
    assert ",'=cmd()" in (tmp_path / "out/performance.csv").read_text()
    assert json.loads((tmp_path / "out/summary.json").read_text())["format_version"] == 1


def test_nothing_is_learnt_from_the_held_out_rows():
    table = patients().assign(year=[2019] * 3000 + [2020] * 1000)
    model = cm.RiskModel("admitted ~ .", holdout={"year": 2020}, group="patient")
    changed = table.copy()
    changed.loc[3000:, ["bmi", "ward"]] = 60.0, "new"
    changed.loc[3000:, "admitted"] = table.admitted[:1000].values
    first, second = model.fit(table), model.fit(changed)
    assert first.model.terms == second.model.terms
    assert first.model.columns == second.model.columns
    on_both_sides = table.patient[3000:].isin(table.patient[:3000]).sum()
    assert first.summary["training_rows"] == 3000
    assert f"{on_both_sides:,} validation rows have a patient" in first.summary["cautions"][0]


@pytest.mark.parametrize("groups", [40, 3000])
def test_folds_and_splits_are_stratified_and_keep_groups_whole(groups):
    rng = np.random.default_rng(groups)
    group, y = rng.integers(groups, size=8000), 1.0 * (rng.random(8000) < 0.05)
    for parts in stratified_folds(y, group, 5, rng), 1 * stratified_split(y, group, 0.5, rng):
        assert pd.Series(parts).groupby(group).nunique().eq(1).all()
        events = np.bincount(parts, y)
        assert np.ptp(events) <= np.bincount(group, y).max()


def test_identifiers_dates_and_copies_never_slip_in():
    table, rng = patients(), np.random.default_rng(5)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(700, size=4000), "D")
    unfit = {
        "row": np.arange(4000),
        "chart": rng.integers(10**8, 10**9, 4000),
        "who": [f"P{number}" for number in rng.permutation(4000)],
        "seen": days,
        "seen_text": days.strftime("%d/%m/%Y"),
        "seen_number": days.strftime("%Y%m%d").astype(int),
        "year": days.year,
        "pid": rng.choice(rng.integers(10**5, 10**6, 500), 4000),
        "admitted_on": 43_000 + rng.integers(700, size=4000),
        "cause": np.where(table.admitted, rng.integers(300, size=4000).astype(str), "alive"),
        "wait": np.where(table.admitted & (rng.random(4000) < 0.8), rng.gamma(2, 9, 4000), np.nan),
        "stayed": table.admitted.map({0: "no", 1: "yes"}),
        "nights": table.admitted * rng.integers(1, 30, 4000),
        "bill": np.where(table.admitted, rng.gamma(2, 900, 4000), np.nan),
        "home": 1 - table.admitted.mask(rng.random(4000) < 0.005, 1 - table.admitted),
    }
    fine = {"cost": rng.lognormal(9, 1, 4000).round(), "num_drugs": rng.poisson(30, 4000)}
    fine |= {"steroid": rng.integers(2, size=4000), "source_id": rng.integers(1, 4, 4000)}
    fine |= {
        "cost_to_date": fine["cost"] / 3 + table.age,
        "days_since": rng.integers(730, size=4000),
    }
    fit = cm.RiskModel("admitted ~ .").fit(table.assign(**unfit, **fine))
    left_out = {term for term, why in statuses(fit).items() if why.startswith("looks like")}
    assert left_out == {*unfit, "patient"}
    assert any(term.startswith("source_id[") for term in statuses(fit))
    assert 'group = "patient"' in " ".join(fit.summary["cautions"])
    named = cm.RiskModel("admitted ~ . + year").fit(table.assign(year=days.year))
    assert not statuses(named)["year"].startswith("looks like")


def test_a_number_filled_with_text_is_a_category():
    table = patients().assign(stage=lambda t: (t.index % 4).where(t.index % 5 > 0))
    fit = cm.RiskModel("admitted ~ age + fillna(stage, 'X')", unpenalised=["stage"]).fit(table)
    assert sorted(fit.model.categories["stage"].levels) == ["(missing)", "0", "1", "2", "3"]
    with pytest.warns(UserWarning, match="a category of their own"):
        table["risk"] = fit.model.predict(table)["risk"]
    means = table.groupby("stage", dropna=False)[["risk", "admitted"]].mean()
    np.testing.assert_allclose(means.risk, means.admitted, atol=1e-3)  # as it is unpenalised


def test_letters_are_not_taken_for_yes_and_no():
    table = patients().replace({"sex": {"M": "N", "X": "Y"}})
    assert cm.RiskModel(**STUDY).fit(table).model.categories["sex"].levels == ["F", "N", "Y"]


def test_sites_of_unlike_rates_as_folds_do_not_turn_the_ranking():
    rng, site = np.random.default_rng(0), np.arange(5000) % 5
    table = pd.DataFrame({"site": site, "x": rng.normal(size=5000)})
    table["y"] = rng.logistic(size=5000) < 0.4 * table.x + 0.7 * site - 3
    fit = cm.RiskModel("y ~ x").fit(table, folds="site", se_rule=0)
    assert fit.summary["c_statistic"] == pytest.approx(
        fit.summary["apparent_c_statistic"], abs=0.01
    )


def test_validation_reads_outcomes_and_groups_as_training_did():
    table = patients().replace({"admitted": {0: "home", 1: "in"}})
    keys = {"event": {"admitted": "in"}, "missing": "?", "incomplete": "drop"}
    model = cm.RiskModel(**STUDY, **keys)
    saved = model.fit(table).model
    later = table.assign(admitted=table.admitted.mask(table.index < 99, "?"))
    once = saved.validate(later, missing={"age": -9}, incomplete="drop").performance()
    twice = saved.validate(pd.concat([later, later]), incomplete="drop").performance()
    assert once.n[0] == 3901
    assert twice.c_lower[0] == pytest.approx(once.c_lower[0], abs=1e-3)
    with pytest.raises(cm.InputError, match="training lacked in 99 rows"):
        saved.validate(later.replace({"admitted": {"?": "inpatient"}}))
    with pytest.raises(cm.InputError, match="is the training table"):
        model.fit(table, validation=table)


def test_rare_constant_and_repeated_candidates_are_listed():
    table = patients()
    table = table.assign(months=12 * table.age + 6, one=1, rare=table.index < 30)
    found = statuses(cm.RiskModel(**STUDY).fit(table))
    assert [found[n] for n in ("months", "one", "rare")] == ["repeats age", "constant", "too rare"]


def test_perfect_separation_gives_a_finite_model_and_a_caution():
    fit = cm.RiskModel("admitted ~ age + bmi").fit(patients().eval("admitted = age > 80"))
    assert fit.summary["c_statistic"] == 1
    assert list(fit.coefficients().term) == ["Intercept", "age"]
    assert "separate the outcomes" in " ".join(fit.summary["cautions"])


def test_pure_noise_keeps_nothing_and_still_reports_and_scores(tmp_path):
    table = patients()
    fit = cm.RiskModel("admitted ~ noise").fit(table, se_rule=3)
    assert "No predictor was kept" in repr(cm.load(fit.save(tmp_path / "out")))
    np.testing.assert_allclose(fit.predict(table).risk, table.admitted.mean(), rtol=1e-4)


def test_an_unpenalised_term_stays_in():
    fit = cm.RiskModel("admitted ~ noise + age", unpenalised="noise").fit(patients(), se_rule=3)
    assert "noise" in list(fit.coefficients().term)


def test_weights_undo_the_sampling_of_controls():
    table = patients(20_000)
    kept = table[(table.admitted == 1) | (table.index % 4 == 0)].eval("w = 4 - 3 * admitted")
    fit = cm.RiskModel("admitted ~ age + visits + ward", weights="w").fit(kept)
    assert fit.predict(table).risk.mean() == pytest.approx(table.admitted.mean(), rel=0.03)
    assert abs(fit.performance().calibration_intercept).max() < 0.01


@pytest.mark.parametrize(
    ("keys", "settings", "message"),
    [
        ({"formula": "admitted ~ age + admitted"}, {}, "uses 'admitted', the outcome"),
        ({"unpenalised": "aeg"}, {}, "Did you mean 'age'"),
        ({}, {"folds": "site"}, "several folds within a group"),
        ({"holdout": {"site": "east"}}, {}, "does not have"),
        ({"formula": "admitted ~ log(visits)"}, {}, "not a finite number in"),
        ({"formula": "admitted ~ log(ward)"}, {}, "holds categories"),
        ({"weights": "age"}, {"method": "bayes"}, "no meaning in a posterior"),
    ],
)
def test_bad_studies(keys, settings, message):
    with pytest.raises(cm.InputError, match=message):
        cm.RiskModel(**STUDY | keys).fit(patients(), **settings)


def test_a_path_that_has_not_converged_is_not_trusted_even_when_scoring(monkeypatch):
    monkeypatch.setattr("casemix.fitting.lasso_path.MOST_PASSES", 1)
    with pytest.warns(cm.UntrustedFitWarning):
        fit = cm.RiskModel(**STUDY).fit(patients())
    with pytest.warns(cm.UntrustedFitWarning, match="did not converge"):
        fit.model.sql()
