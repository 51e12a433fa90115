import numpy as np
import pandas as pd
import pytest
from regressions import FAMILIES, from_r, patients
from scipy import stats
from scipy.special import expit

import casemix as cm
from casemix.diagnostics.smr import METHODS


@pytest.fixture(scope="module")
def fit():
    return cm.SmrModel("died ~ age + sex", unit="unit").fit(patients())


@pytest.mark.parametrize("family", ["binary", "count", "survival"])
def test_expected_counts_match_glm_and_coxph(family):
    table = patients().sample(frac=1, random_state=0)
    fit = cm.SmrModel(**FAMILIES[family], unit="unit").fit(table)
    np.testing.assert_allclose(fit.units().expected, from_r(f"{family}_expected"), rtol=1e-4)
    if family == "survival":
        np.testing.assert_allclose(fit.coefficients().se, from_r("cox_se"), rtol=1e-3)


def test_the_regressions_match_r(fit):
    plain, random = (rows for _, rows in fit.coefficients().groupby("regression", sort=False))
    np.testing.assert_allclose(plain.estimate, from_r("logistic"), atol=1e-6)
    np.testing.assert_allclose(plain.se, from_r("logistic_se"), rtol=1e-4)
    np.testing.assert_allclose(random.estimate, from_r("glmer"), atol=1e-3)
    assert fit.summary["unit_sd"] == pytest.approx(from_r("glmer_sd").item(), abs=1e-3)
    assert fit.summary["log_likelihood"] == pytest.approx(
        from_r("glmer_log_likelihood").item(), abs=1e-4
    )
    units = fit.units()
    # lme4 gives the effects' modes, and we their means.
    np.testing.assert_allclose(units.pe_ratio, from_r("glmer_ratio"), atol=0.01)
    assert units.fixed_effect.isna().equals((units.observed == 0) | (units.observed == units.n))
    assert np.ptp((units.fixed_effect - from_r("fixed_effects")).dropna()) < 1e-4


def test_limits_rates_and_reliability_against_their_definitions(fit):
    table, units = patients(), fit.units()
    x = np.column_stack([np.ones(len(table)), table.age, table.sex == "m"])
    risk = expit(x @ from_r("logistic"))
    some = units[units.observed > 0]
    np.testing.assert_allclose(
        stats.poisson.sf(some.observed - 1, some.smr_lower * some.expected), 0.025
    )
    np.testing.assert_allclose(
        stats.poisson.cdf(units.observed, units.smr_upper * units.expected), 0.025
    )
    direct = [expit(x @ from_r("glmer") + effect).mean() for effect in units.random_effect]
    np.testing.assert_allclose(units.direct_rate, direct, atol=5e-4)

    rng, within = np.random.default_rng(0), []
    for rows in table.groupby("unit").indices.values():
        drawn = rng.choice(rows, (2000, len(rows)))
        within.append(np.var(table.died.values[drawn].sum(1) / risk[drawn].sum(1)))
    n = units.n.to_numpy()
    mean_square = n @ (units.smr - np.average(units.smr, weights=n)) ** 2 / (len(n) - 1)
    a_patient = np.average(np.array(within) * n**2 / (n - 1).clip(1), weights=n - 1)
    assert fit.summary["reliability"] == pytest.approx(1 - a_patient / mean_square, abs=0.005)


def alike(rng, units=400):
    unit = np.repeat(range(units), rng.geometric(1 / 60, units))
    x = rng.normal(rng.normal(size=units)[unit])  # units' patients differ
    frailty = rng.gamma(1, 1, len(x))
    return pd.DataFrame(
        {
            "unit": unit,
            "x": x,
            "died": rng.random(len(x)) < expit(x - 2),
            "falls": rng.poisson(frailty * np.exp(0.3 * x)),
        }
    )


@pytest.mark.parametrize(
    "study", [{"formula": "died ~ x"}, {"formula": "falls ~ x", "family": "count"}]
)
def test_no_method_flags_alike_units_above_its_rate(study):
    rng, model = np.random.default_rng(0), cm.SmrModel(**study, unit="unit")
    units = pd.concat([model.fit(alike(rng)).units() for _ in range(5)])
    for method in METHODS:
        flagged, rate = (
            units[method].isin(["better", "worse"]).sum(),
            0.002 if method == "flag" else 0.05,
        )
        assert stats.binomtest(flagged, len(units), rate, "greater").pvalue > 0.01, method
    assert units.fixed_flag.ne("as expected").mean() > 0.02  # so the test is not merely timid


def test_a_bad_unit_is_flagged_where_the_funnel_shows_it(tmp_path):
    table = alike(np.random.default_rng(1), 100)
    bad = table.unit.mode()[0]
    table.loc[(table.unit == bad) & (table.index % 2 == 0), "died"] = True
    names = pd.DataFrame({"unit": range(100), "name": "<script>"})
    fit = cm.SmrModel("died ~ x", unit="unit", unit_data=names).fit(table)
    units = fit.units()
    assert (units.set_index("unit").loc[bad, list(METHODS)] == "worse").all()
    axis = fit.plot_funnel().axes[0]
    lower, upper = (line.get_ydata() for line in axis.lines[2:4])
    points = np.vstack([marks.get_offsets() for marks in axis.collections])
    ratio = points[points[:, 0].argsort(), 1]
    assert list((ratio < lower) | (ratio > upper)) == list(
        units.sort_values("precision").flag != "as expected"
    )

    survived = cm.SmrModel("lived ~ x", unit="unit", higher_is_better=True)
    other = survived.fit(table.assign(lived=~table.died)).units()
    assert other.fixed_flag.equals(units.fixed_flag)

    loaded = cm.load(folder := fit.save(tmp_path / "results"))
    pd.testing.assert_frame_equal(loaded.units(), units)
    assert repr(loaded) == repr(fit)
    assert (
        (folder / "units.csv")
        .read_text()
        .startswith("unit,n,observed,expected,smr,smr_lower,smr_upper,flag")
    )
    assert "<script>" not in (folder / "report.html").read_text("utf-8")


def test_rare_events_do_not_pass_for_overdispersion():
    rng = np.random.default_rng(0)
    unit = np.repeat(range(201), [3000, *rng.integers(20, 200, 200)])
    table = pd.DataFrame(
        {"unit": unit, "died": rng.random(len(unit)) < 0.006 * (1 + 3 * (unit == 0))}
    )
    table["group"] = unit == 200
    flag = cm.SmrModel("died ~ 1", unit="unit", peer_group="group").fit(table).units().flag
    assert flag[[0, 200]].tolist() == ["worse", "no peers"]


def test_peer_groups_and_traits_explain_what_they_should():
    within = cm.SmrModel("died ~ age + sex", unit="unit", peer_group="worse").fit(patients())
    totals = within.units().groupby("peer_group")[["observed", "expected"]].sum()
    np.testing.assert_allclose(totals.observed, totals.expected, rtol=1e-5)
    assert within.units().fixed_flag.ne("as expected").sum() < 5
    # A trait moves what a unit is shrunk towards, and does not excuse it.
    traits = cm.SmrModel("died ~ age + sex", unit="unit", unit_covariates="worse").fit(patients())
    assert traits.summary["unit_sd"] < 0.15
    assert (traits.units().pe_ratio > 1).tolist() == [False, True] * 15


@pytest.mark.parametrize("died", ["index == 100", "age > 3", "worse == 1"])
def test_extreme_outcomes_give_ratios_and_withhold_what_fails(died, tmp_path):
    table = patients()
    fit = cm.SmrModel("died ~ age", unit="unit").fit(table.assign(died=table.eval(died)))
    units = fit.units()
    assert units.expected.sum() == pytest.approx(units.observed.sum(), rel=1e-3)
    assert units.pe_ratio.isna().all() == ("random intercepts could not be" in repr(fit))
    assert units.pe_ratio.isna().all() or died != "worse == 1"
    fit.save(tmp_path / "results")


def test_separation_is_named():
    table = patients().assign(
        stage=lambda t: np.where((t.index % 9 == 0) & (t.died == 1), "D", "A")
    )
    fit = cm.SmrModel("died ~ age + stage", unit="unit").fit(table)
    terms = fit.coefficients().set_index("term")
    assert fit.trusted
    assert set(terms.status["stage[T.D]"]) == {"separated: +infinity"}
    assert terms.estimate.isna().tolist() == [False, False, True] * 2


@pytest.mark.parametrize("model", [cm.SmrModel, cm.LatentClassModel])
@pytest.mark.parametrize(
    ("change", "formula", "message"),
    [
        ({"unit": "a"}, "died ~ age", "has 1 unit for"),
        ({"died": 0}, "died ~ age", "never varies"),
        (
            {"unit": lambda t: t.unit.mask(t.index == 7)},
            "died ~ age",
            "'unit' .* no value in row 7",
        ),
        ({}, "falls ~ age", 'family = "count"'),
        ({}, "died ~ age + unit", "the unit or the outcome"),
        ({}, "age + sex", "names the outcome"),
    ],
)
def test_bad_input(model, change, formula, message):
    with pytest.raises(cm.InputError, match=message):
        model(formula, unit="unit").fit(patients().assign(**change))


def test_a_categorical_column_of_numbers_gives_numbers_back(fit):
    table = patients().astype({"unit": "category"})
    units = cm.SmrModel("died ~ age + sex", unit="unit").fit(table).units()
    pd.testing.assert_frame_equal(units, fit.units())
