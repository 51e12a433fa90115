"""The full PyMC model at a random point, against loops over the rows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit
from studies import PUBLISHED, SPARSE, published, sparse_patients

import casemix as cm
from casemix.fitting.graphs import FlatModel


def at_random_point(study, table):
    model = cm.FactorModel(**study).build(table)
    assert isinstance(model, pm.Model)
    flat = FlatModel(model)
    names = [v.name for v in [*model.deterministics, *model.potentials, model["score_raw"]]]
    point = np.random.default_rng(0).normal(0, 0.3, flat.size)
    values = flat.function({name: model[name] for name in names})(point)
    return {name: np.asarray(value) for name, value in values.items()}


def codes(table, *columns):
    return [pd.factorize(table[column], sort=True)[0] for column in columns]


def test_patient_likelihood():
    table = sparse_patients()
    rng = np.random.default_rng(0)
    table = table.assign(falls=rng.poisson(2, len(table)), nights=rng.uniform(1, 5, len(table)))
    table.loc[::7, "days"] = np.nan
    outcomes = [*SPARSE["outcomes"], {"count": ["falls"], "exposure": "nights"}]
    v = at_random_point(SPARSE | {"outcomes": outcomes}, table)

    x = pd.concat([table.age, pd.get_dummies(table.ward, drop_first=True, dtype=float)], axis=1)
    x = (x - x.groupby(table.year).transform("mean")).to_numpy()
    total = 0.0
    for row, own, i, t in zip(table.itertuples(), x, *codes(table, "unit", "year"), strict=True):
        xi = v["eta"][i, t] + v["beta"][:, t] @ own
        sign = 2 * np.array([row.readmit, row.visit]) - 1
        seen = ~np.isnan(sign)
        covariance = (np.eye(2) + v["tau"][0, t] ** 2 * np.outer(sign, sign))[seen][:, seen]
        total += stats.multivariate_normal(cov=covariance).logcdf((sign * xi[:2])[seen])

        y, r = np.array([row.days, row.cost]), v["patient_correlation"][0, t]
        covariance = np.outer(v["sigma"][:, t], v["sigma"][:, t]) * [[1, r], [r, 1]]
        if (seen := ~np.isnan(y)).any():
            total += stats.multivariate_normal(xi[2:4][seen], covariance[seen][:, seen]).logpdf(
                y[seen]
            )

        size = 1 / v["dispersion"][0, t]
        total += stats.nbinom.logpmf(row.falls, size, size / (size + row.nights * np.exp(xi[4])))
    assert v["likelihood"] == pytest.approx(total, rel=1e-7)


@pytest.mark.parametrize(
    ("columns", "log_density"),
    [
        ({"value": "rate", "se": "se"}, lambda t, eta: stats.norm.logpdf(t.rate, eta, t.se)),
        (
            {"value": "rate", "lower": "low", "upper": "high", "level": 0.9},
            lambda t, eta: stats.norm.logpdf(t.rate, eta, t.se),
        ),
        (
            {"events": "seen", "expected": "due"},
            lambda t, eta: stats.poisson.logpmf(t.seen, t.due * np.exp(eta)),
        ),
        (
            {"events": "seen", "total": "n"},
            lambda t, eta: stats.binom.logpmf(t.seen, t.n, expit(eta)),
        ),
    ],
    ids=["se", "limits", "expected", "total"],
)
def test_published_likelihood(columns, log_density):
    table = published()
    table["low"], table["high"] = stats.norm.interval(0.9, table.rate, table.se)
    table["n"] = table.seen + 20
    v = at_random_point(PUBLISHED | {"estimates": {"measure": "measure", **columns}}, table)
    eta = v["eta"][*codes(table, "hospital", "year", "measure")]
    assert v["likelihood"] == pytest.approx(log_density(table, eta).sum())


@pytest.mark.parametrize("serial", ["independent", "markov", "nonstationary", "unstructured"])
def test_serial_structure_and_unit_covariates(serial):
    table = published().replace({"year": {2019: 2021}})
    table["beds"] = 10 + table.hospital.astype(int)
    factors = {"quality": PUBLISHED["factors"]["quality"] | {"serial": serial}}
    v = at_random_point(PUBLISHED | {"factors": factors, "unit_covariates": "log(beds)"}, table)

    time, correlation = np.array([0, 1, 2, 5]), np.eye(4)
    above = np.triu_indices(4, 1)
    if serial == "markov":
        correlation = v["rho"] ** np.abs(np.subtract.outer(time, time))
    elif serial == "nonstationary":
        midpoints = (time[1:] + time[:-1]) / 5 - 1
        steps = np.tanh(np.arctanh(v["rho"]) + v["rho_trend"] * midpoints) ** np.diff(time)
        correlation[above] = [steps[s:t].prod() for s, t in zip(*above, strict=True)]
    elif serial == "unstructured":
        correlation[above] = v["correlation"][0]
    log_beds = np.log(np.arange(10, 40))
    expected = v["unit_slope"][0] * (log_beds - log_beds.mean())
    expected = expected + np.linalg.cholesky(correlation, upper=True).T @ v["score_raw"][0]
    np.testing.assert_allclose(v["score"][..., 0], expected.T)


def test_pymc_can_sample_the_full_model():
    with cm.FactorModel(**PUBLISHED).build(published()):
        trace = pm.sample(draws=100, tune=150, chains=2, backend="jax", random_seed=0, quiet=True)
    loading = trace.posterior["loading"].mean(["chain", "draw"]).sel(factor="quality")
    np.testing.assert_allclose(loading.sel(measure=list("abc")), [-0.6, -0.5, 0.5], atol=0.25)
