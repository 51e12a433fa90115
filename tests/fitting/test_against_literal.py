"""The tuned path gives the posterior of the model as written, by either route."""

import json
from pathlib import Path

import numpy as np
import pytest
from studies import COUNTS, SPARSE, assert_same_posterior, published, sparse_patients

import casemix as cm

REFERENCES = json.loads((Path(__file__).parents[1] / "literal.json").read_text())


def assert_agrees(fit, study):
    assert fit.trusted, fit.summary["problems"]
    np.testing.assert_allclose(fit.idata["constant_data/spread"], REFERENCES[study]["spread"])
    for name, reference in REFERENCES[study]["moments"].items():
        assert_same_posterior(fit.idata["posterior"][name], reference)


def test_sparse_patients(patient_fit):
    assert (sparse_patients().groupby(["unit", "year"]).visit.sum() == 0).sum() > 3
    assert_agrees(patient_fit, "patients")


@pytest.mark.slow
def test_sparse_patients_with_their_coefficients_in_blocks(monkeypatch, as_on_a_gpu):
    monkeypatch.setattr("casemix.fitting.factor.BLOCKS_FROM", 1)
    assert_agrees(cm.FactorModel(**SPARSE).fit(sparse_patients()), "patients")


@pytest.mark.long
def test_the_papers_priors():
    model = cm.FactorModel(**SPARSE, priors="paper", lasting_effects=False)
    assert_agrees(model.fit(sparse_patients()), "paper")


def test_sparse_counts(count_fit):
    assert (published().seen == 0).mean() > 0.25
    assert count_fit.summary["correction"] == "exact chain"
    assert_agrees(count_fit, "counts")


@pytest.mark.slow
def test_sparse_counts_with_all_chains_as_one_batch(as_on_a_gpu):
    assert_agrees(cm.FactorModel(**COUNTS).fit(published()), "counts")
