import json
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
import tomli_w
from regressions import COEFFICIENTS, FAMILIES, FIRST_CLASS, from_r, patients
from scipy import stats
from scipy.special import expit, logit

import casemix as cm

QUICK = {"starts": 8, "bootstrap": 40}


def model(family="binary", **keys):
    return cm.LatentClassModel(**FAMILIES[family], unit="unit", **keys)


@pytest.fixture(scope="module")
def ml():
    return model().fit(patients(), **QUICK)


def assert_recovers(fit):
    """The truth is within twice the intervals. How often they cover is in benchmarks/."""
    assert fit.trusted
    assert not fit.summary["not_identified"]
    found = fit.parameters().set_index("parameter")
    for name, truth in [
        ("coefficient[", COEFFICIENTS),
        ("mix[", np.column_stack([FIRST_CLASS, 1 - FIRST_CLASS])),
    ]:
        own = found[found.index.str.startswith(name)]
        skipped = own.index.str.contains("Intercept") & (fit.summary["family"] == "survival")
        reach = 2 * np.maximum(own.upper - own["mean"], own["mean"] - own.lower)
        assert (np.abs(own["mean"] - truth.ravel()) < reach)[~skipped].all()
    units = fit.units().query("n > 10")
    assert (units.p_best_class > 0.5).tolist() == (units.unit % 2 == 0).tolist()


def test_intervals_span_a_flat_ridge(ml):
    """These 3,935 binary outcomes put the maximum on a boundary, with a mix of 0.37 ± 0.03. Yet by
    a separate profile, the log-likelihood is only 1.7 lower at the true 0.2."""
    mix = ml.parameters().set_index("parameter").loc["mix[1, 1]"]
    assert mix.lower < FIRST_CLASS[0] < mix["mean"] - 4 * mix.sd
    assert "separated" in repr(ml)


def test_maximum_likelihood():
    assert_recovers(ml := model().fit(table := patients(size=1000), **QUICK))
    units, found = ml.units(), ml.parameters().set_index("parameter")["mean"]
    x = np.array([np.ones(len(table)), table.age, table.sex == "m"])
    prevalence = expit(found.filter(like="coefficient").values.reshape(2, 3) @ x).mean(1)
    np.testing.assert_allclose(
        ml.classes().query("quantity == 'overall prevalence'").estimate, prevalence
    )
    mean = found.filter(like="mix").values.reshape(2, 2) @ prevalence
    p_class = units[["p_class_1", "p_class_2"]].to_numpy()
    effect = p_class @ logit(mean) - logit(np.average(p_class @ mean, weights=units.n))
    np.testing.assert_allclose(units.effect, effect, atol=1e-9)
    assert units.sort_values("rank").effect.is_monotonic_increasing
    # The units of a class are tied, and one patient says next to nothing.
    assert (units.rank_upper - units.rank_lower).min() >= 10
    assert units.effect_lower[0] < 0 < units.effect_upper[0]
    assert ml.modal_classes("sex")[["patients", "outcome"]].sum().tolist() == [
        len(table),
        table.died.sum(),
    ]
    assert ml.summary["bic"] == pytest.approx(
        9 * np.log(len(table)) - 2 * ml.summary["log_likelihood"]
    )


@pytest.mark.parametrize("family", ["continuous", "count", "survival"])
def test_other_outcomes(family, tmp_path):
    fit = model(family).fit(patients(), starts=6, bootstrap=10)
    assert_recovers(fit)
    fit.save(tmp_path / "results")


@pytest.mark.parametrize("family", FAMILIES)
def test_one_class_at_each_level_is_rs_regression(family):
    fit = model(family, patient_classes=1, unit_classes=1).fit(patients(), bootstrap=0)
    assert fit.summary["log_likelihood"] == pytest.approx(
        from_r(f"{family}_log_likelihood").item(), abs=1e-4
    )
    assert fit.units()["rank"].isna().all()
    if family == "binary":
        found = fit.parameters()[:3]
        np.testing.assert_allclose(found["mean"], from_r("logistic"), atol=1e-4)
        np.testing.assert_allclose(found.sd, from_r("logistic_se"), rtol=1e-3)


@pytest.mark.parametrize("family", ["binary", "continuous"])
def test_one_unit_class_is_at_least_as_good_as_flexmix(family):
    fit = model(family, unit_classes=1).fit(patients(), bootstrap=0)
    assert 0 < fit.summary["log_likelihood"] - from_r(f"{family}_flexmix").item() + 1e-3 < 3


def test_the_strategy_finds_the_true_classes_and_its_first_step_is_lme4():
    fit = model().select(patients(), (1, 2), (1, 2), starts=4, bootstrap=0)
    table = fit.selection()
    assert table.log_likelihood[0] == pytest.approx(from_r("glmer_log_likelihood").item(), abs=1e-3)
    assert table.chosen.tolist() == [False, True, False, True]
    assert (fit.summary["patient_classes"], fit.summary["unit_classes"]) == (2, 2)


@pytest.mark.parametrize("sampler", ["nutpie", "numpyro"])
def test_bayes(sampler, tmp_path):
    fit = model("continuous").fit(
        patients(), method="bayes", sampler=sampler, starts=6, bootstrap=10
    )
    assert_recovers(fit)
    # With this much data, the posterior is about normal about the maximum likelihood.
    ml = model("continuous").fit(patients(), starts=6, bootstrap=0).parameters()[:6]
    found = fit.parameters()[:6]
    np.testing.assert_allclose((found["mean"] - ml["mean"]) / ml.sd, 0, atol=0.2)
    np.testing.assert_allclose(found.sd, ml.sd, rtol=0.12)
    loaded = cm.load(fit.save(tmp_path / "results"))
    assert loaded.idata["posterior/effect"].equals(fit.idata["posterior/effect"])


def test_alike_units_and_a_needless_class_are_reported(tmp_path):
    table = patients()
    # Systematic sampling gives every unit its expected deaths, to within one.
    table["died"] = np.diff(np.floor(expit(0.05 * table.age).cumsum()), prepend=0)
    table.to_csv(tmp_path / "patients.csv")
    study = {"model": "latent_class", "data": "patients.csv", "unit": "unit", "fit": QUICK}
    (tmp_path / "study.toml").write_text(tomli_w.dumps(study | FAMILIES["binary"]))
    folder = (fit := cm.read_study(tmp_path / "study.toml").fit()).save(tmp_path / "out")
    assert fit.trusted
    assert "found no difference" in repr(fit)
    assert "found no difference" in (folder / "report.html").read_text("utf-8")
    units = pd.read_csv(folder / "units.csv")
    assert units.p_best_class.isna().all()
    assert units[["rank_lower", "rank_upper"]].drop_duplicates().values.tolist() == [[1, 30]]
    assert cm.load(folder).classes().estimate.isna().all()
    assert {"log_likelihood", "aic", "bic"} <= json.loads(
        (folder / "summary.json").read_text()
    ).keys()


def test_units_that_differ_within_classes_get_intervals_that_cover():
    table, rng = patients(size=400), np.random.default_rng(0)
    rate = expit(rng.normal(size=30))
    table["died"] = 1 * (rng.random(len(table)) < rate[table.unit])
    units = (fit := model(patient_classes=1).fit(table, **QUICK)).units()
    true = pd.Series(logit(rate) - logit(np.average(rate, weights=units.n)))
    assert true.between(units.effect_lower, units.effect_upper).mean() >= 0.9
    assert "differ more than the model explains" in " ".join(repr(fit).split())
    assert (units.smr_rank_lower <= units.smr_rank_bootstrap_lower).all()
    assert (units.smr_rank_upper >= units.smr_rank_bootstrap_upper).all()


def test_a_class_of_one_outlier_is_not_lost_in_the_bootstrap():
    table, rng = patients(size=400), np.random.default_rng(0)
    table["died"] = 1 * (rng.random(len(table)) < expit(2 * (table.unit == 29) - 2))
    outlier = model(patient_classes=1).fit(table, **QUICK).units().iloc[29]
    assert 1 < outlier.effect_lower < 1.85 < outlier.effect_upper
    assert outlier.rank_lower >= 29


@pytest.mark.parametrize("unit_effect", ["categorical", "continuous"])
def test_units_that_differ_in_more_than_their_mix_are_not_trusted(unit_effect):
    rng, unit = np.random.default_rng(0), np.repeat(range(16), 400)
    cost = rng.normal(unit % 2 + 5 * (rng.random(len(unit)) < 0.3), 0.5)
    wrong = cm.LatentClassModel(
        "cost ~ 1", unit="unit", family="continuous", unit_effect=unit_effect
    )
    with pytest.warns(cm.UntrustedFitWarning, match="misses most of how the units differ"):
        wrong.fit(pd.DataFrame({"unit": unit, "cost": cost}), starts=4, bootstrap=0)


@pytest.mark.long
def test_the_papers_design_has_its_separation_named():
    """Stage D is always fatal in the second class."""
    simulated = cm.simulate_latent_class()
    fit = cm.LatentClassModel(**simulated.study).fit(simulated.patients, **QUICK)
    ratios = fit.classes().query("quantity == 'odds ratio'").set_index(["patient_class", "term"])
    assert ratios.status[2, "stage[T.D]"] == "separated: +infinity"
    assert ratios.estimate.isna().sum() == 1
    assert stats.pearsonr(fit.units().effect, simulated.units.effect)[0] > 0.8


def test_failed_replicates_are_counted(monkeypatch):
    from casemix.fitting import mixture_bootstrap

    real = mixture_bootstrap.Bootstrap.patients

    def sometimes(self, fitted, number):  # no climb converges on outcomes that are not numbers
        own = real(self, fitted, number)
        return own._replace(data=replace(own.data, y=own.data.y * (1 if number % 4 else np.nan)))

    monkeypatch.setattr(mixture_bootstrap.Bootstrap, "patients", sometimes)
    with pytest.warns(cm.UntrustedFitWarning, match="5 of 20 replicates"):
        fit = model(patient_classes=1, unit_classes=1).fit(patients(), bootstrap=20)
    assert fit.summary["replicates"]["patients"] == {"tried": 20, "failed": 5}


def test_replicates_in_batches_as_on_a_gpu_give_the_same_results(ml, monkeypatch):
    monkeypatch.setattr("casemix.fitting.mixture_likelihood.Likelihood.batch_size", 16)
    batched = model().fit(patients(), **QUICK)
    assert batched.summary["replicates"] == ml.summary["replicates"]
    pd.testing.assert_frame_equal(batched.units(), ml.units(), atol=1e-3)


@pytest.mark.slow
def test_a_dask_cluster_gives_the_serial_results(ml):
    from distributed import Client

    with joblib.parallel_config(backend="sequential"):
        serial = model().fit(patients(), **QUICK)
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with Client(**options) as client, joblib.parallel_config(backend="dask"):
        clustered = model().fit(patients(), **QUICK)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    for name in ("units", "parameters"):
        for fit in (ml, clustered):
            pair = getattr(fit, name)(), getattr(serial, name)()
            pd.testing.assert_frame_equal(*pair, check_exact=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"unit_classes": 3}, "5 units cannot carry 3 unit classes"),
        ({"patient_classes": 8}, "cannot carry 8 patient classes"),
        ({"unit_effect": "continuous", "unit_classes": 2}, "has no classes"),
        ({"patient_classes": 0}, "greater than or equal to 1"),
    ],
)
def test_more_classes_than_the_data_can_carry(keys, message):
    with pytest.raises(cm.InputError, match=message):
        model(**keys).fit(patients().groupby("unit").head(40).query("unit < 5"))
