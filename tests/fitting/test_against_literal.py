"""The tuned path gives the posterior of the model as written, by either route."""

import literal
import pytest
from studies import COUNTS, SPARSE, assert_same_posterior, published, sparse_patients

import casemix as cm


def assert_agrees(fit, reference, names):
    assert fit.trusted, fit.summary["problems"]
    for name in names:
        draws = fit.idata["posterior"][name].to_numpy()
        assert_same_posterior(
            draws.reshape(*draws.shape[:2], *reference[name].shape[2:]), reference[name]
        )


@pytest.mark.parametrize("paper", [False, True])
def test_sparse_patients(paper):
    table = sparse_patients()
    assert (table.groupby(["unit", "year"]).visit.sum() == 0).sum() > 3
    options = {"priors": "paper", "lasting_effects": False} if paper else {}
    fit = cm.FactorModel(**SPARSE, **options).fit(table)
    spread = fit.idata["constant_data/spread"].to_numpy()
    reference = literal.posterior(literal.patient_model, table, spread, paper, draws=1200)
    assert_agrees(fit, reference, ["score", "loading", "rho", "psi", "beta", "tau", "sigma"])


def test_sparse_counts():
    table = published()
    assert (table.seen == 0).mean() > 0.25
    fit = cm.FactorModel(**COUNTS).fit(table, sampler="numpyro")
    spread = fit.idata["constant_data/spread"].to_numpy()
    reference = literal.posterior(literal.count_model, table, spread, draws=1500)
    assert fit.summary["correction"] == "exact chain"
    assert_agrees(fit, reference, ["score", "loading", "rho", "psi", "lasting_sd", "intercept"])
