"""New rows for a saved fit, other priors, and comparisons."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from studies import COUNTS, PUBLISHED, dense_priors, dense_results, published, sparse_patients

import casemix as cm
from casemix.data.compare_spec import CompareSpec
from casemix.data.simulate import STUDY


def assert_close(scores, reference, *, mean, sd):
    """`mean` in posterior standard deviations, and `sd` as a ratio."""
    both = scores.merge(reference, on=["unit", "period", "factor"], suffixes=("", "_0"))
    assert len(both) == len(scores) > 0
    assert ((both["mean"] - both.mean_0) / both.sd_0).abs().max() < mean
    assert (both.sd / both.sd_0 - 1).abs().max() < sd


def test_a_new_unit_has_the_closed_forms_score(published_fit, tmp_path):
    rows = published().query("hospital == '003' and year != 2017").assign(hospital="new")
    scores = cm.load(published_fit.save(tmp_path / "results")).score(rows)
    assert scores[["period", "units_ranked"]].values.tolist() == [
        [2016, 31],
        [2018, 31],
        [2019, 30],
    ]
    assert scores.new_unit.all()

    mean, a, with_score = dense_priors(published_fit)
    seen, y, se = dense_results(pd.concat([published(), rows]), "new", "rate", "se")
    gain = with_score[..., seen] @ np.linalg.inv(a[:, seen][..., seen] + np.diag(se**2))
    given = np.matvec(gain, y - mean[:, seen])
    variance = 1 - (gain * with_score[..., seen]).sum(-1).mean(0) + given.var(0)
    expected = scores.assign(mean=given.mean(0)[[0, 2, 3]], sd=np.sqrt(variance)[[0, 2, 3]])
    assert_close(scores, expected, mean=0.1, sd=0.07)  # 4.5 standard errors of 2,000 draws


@pytest.mark.long
def test_a_new_period_scores_about_as_a_refit_does(count_fit):
    table = published()
    earlier = cm.FactorModel(**COUNTS, keep={"year": [2016, 2017, 2018]}).fit(table)
    later = table.query("year == 2019")
    scores = earlier.score(later)
    assert len(scores) == 29
    # The refit also learns the shared parameters from a third more data.
    assert_close(scores, count_fit.scores(), mean=0.4, sd=0.2)
    assert_close(earlier.score(later.assign(due=later.due * 3)), scores, mean=0.15, sd=0.1)


def test_a_copy_of_a_units_patients_gets_its_scores(patient_fit):
    table = sparse_patients()
    rows = table.query("unit == '04'").assign(unit="copy")
    assert_close(patient_fit.score(rows).assign(unit="04"), patient_fit.scores(), mean=0.2, sd=0.1)
    # One patient, in a later year, with no continuous outcome.
    alone = patient_fit.score(rows.query("readmit == 0")[:1].assign(year=2015))
    assert alone[["period", "rank"]].values.tolist() == [[2015, 1]]
    assert alone.sd.item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ward": "d"}, "a new category"),
        ({"year": 2012}, "an earlier period"),
        ({"age": "old"}, "other than a number"),
        ({"unit": 4}, "only in leading zeros"),
    ],
)
def test_rows_that_cannot_be_scored(patient_fit, change, message):
    with pytest.raises(cm.InputError, match=message):
        patient_fit.score(sparse_patients()[:20].assign(**change))


@pytest.mark.parametrize("priors", ["default", "paper"])
def test_reweighting_uses_the_models_own_prior(priors):
    from casemix.data.prepare import prepare_panel
    from casemix.data.stored_panel import constant_data
    from casemix.diagnostics.sensitivity import loading_log_prior
    from casemix.fitting.graphs import FlatModel
    from casemix.models.factor import shared_model

    factors = {"quality": {"signs": {"a": -1, "c": 1}}}
    spec = cm.FactorModel(
        **PUBLISHED | {"factors": factors}, priors=priors, loading_prior={"pi_star": 0.4, "c": 0.3}
    )
    panel, rng = prepare_panel(spec, published()), np.random.default_rng(0)
    model, known = shared_model(spec, panel).model, constant_data(spec, panel)
    own = [v for v in model.free_RVs if any(n in v.name for n in ("load", "strength", "contrast"))]
    flat = FlatModel(model)
    evaluate, gaps = flat.function([model["loading"], model.logp(own, jacobian=False)]), []
    for point in rng.normal(size=(3, flat.size)):
        loading, log_prior = map(np.asarray, evaluate(point))
        loading = known.signs.copy(data=loading) / known["scale" if priors == "paper" else "spread"]
        ours = loading_log_prior(loading, known.signs, 0.4, 0.3, paper=priors == "paper")
        gaps.append(float(ours - log_prior))
    assert np.ptp(gaps) < 1e-9


@pytest.mark.long
def test_a_prior_that_forces_the_loadings_moves_the_scores(published_fit):
    slight, forced = (
        published_fit.prior_sensitivity(),
        published_fit.prior_sensitivity([(0.03, 0.03)]),
    )
    assert slight.reliable.all()
    assert slight.max_shift.max() < 0.05
    assert forced.mean_shift.item() > 0.2


def test_fits_of_different_data_are_not_compared(published_fit, count_fit):
    with pytest.raises(cm.InputError, match="different data"):
        cm.compare([published_fit, count_fit])
    other = cm.FactorFit(
        published_fit.summary, published_fit._tables, published_fit.idata.copy(deep=True)
    )
    assert cm.compare([published_fit, other]).table().weight.tolist() == pytest.approx([0.5, 0.5])
    other.idata["constant_data/crude"].values[0, 0, 0] += 0.1
    with pytest.raises(cm.InputError, match="different data"):
        cm.compare([published_fit, other])


def test_the_models_of_a_comparison():
    model = cm.FactorModel(**STUDY)
    models = CompareSpec(
        serial=["markov", {"outpatient": "unstructured"}], factors=[1, 2]
    ).candidates(model)
    assert list(models) == [
        "2 factors, markov",
        "1 factor, markov",
        "2 factors, inpatient markov, outpatient unstructured",
    ]
    assert len(models["1 factor, markov"].factors["inpatient + outpatient"].signs) == 8


def test_reading_results_loads_no_engine(published_fit, tmp_path):
    code = (
        "import sys, casemix; fit = casemix.load(sys.argv[1]); fit.trends(); fit.forecast();"
        "assert not {'jax', 'pymc'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, published_fit.save(tmp_path / "r")], check=True)
