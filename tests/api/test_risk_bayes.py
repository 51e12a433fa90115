import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import expit, logsumexp

import casemix as cm
from casemix.diagnostics.risks import posterior_to_save
from casemix.fitting import risk_posterior


def one_flag():
    """A rare flag with three events, whose likelihood is far from normal."""
    rows = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [19_560, 40, 397, 3], axis=0)
    return pd.DataFrame(rows, columns=["flag", "y"])


def exact_posterior(prior):
    """On a grid, with the prior's scales integrated out by plain simulation."""
    table, rng, n = one_flag(), np.random.default_rng(0), 40_000
    if prior == "horseshoe":
        tau_0 = 9 / np.sqrt(len(table) * table.y.var(ddof=0))
        spread = tau_0 * rng.standard_cauchy(n) * rng.standard_cauchy(n)
        s = (spread**-2 + 1 / stats.invgamma(2, scale=2).rvs(n, rng)) ** -0.5
    else:
        s = np.abs(rng.normal(0, 0.5, n)) * np.sqrt(2 * rng.exponential(size=n))
    edges, a = np.linspace(-5, 5, 401), np.linspace(-7.2, -5.2, 200)[:, None]
    mass = np.diff(stats.norm.cdf(edges[:, None] * table.flag.std(ddof=0) / s).mean(1))
    b = (edges[1:] + edges[:-1]) / 2
    joint = stats.binom.logpmf(40, 19_600, expit(a)) + stats.binom.logpmf(3, 400, expit(a + b))
    joint += np.log(mass) + stats.norm.logpdf(a, 0, 10)
    return b, np.exp(logsumexp(joint, 0) - logsumexp(joint))


@pytest.mark.parametrize(("prior", "sampler"), [("horseshoe", "nutpie"), ("laplace", "numpyro")])
def test_a_crude_summary_is_corrected_to_the_exact_posterior(prior, sampler, monkeypatch):
    monkeypatch.setattr(risk_posterior, "FIRST_SIZE", 64)
    settings = {"method": "bayes", "prior": prior, "sampler": sampler, "draws": 1000, "folds": 3}
    fit = cm.RiskModel("y ~ flag").fit(one_flag(), **settings)
    assert fit.trusted
    assert fit.summary["correction"] == "importance resampling"
    b, mass = exact_posterior(prior)
    mean = mass @ b
    sd, found = np.sqrt(mass @ (b - mean) ** 2), fit.parameters().iloc[1]
    error = 4 * sd / np.sqrt(found.ess_bulk)
    assert found["mean"] == pytest.approx(mean, abs=error)
    assert found.sd == pytest.approx(sd, abs=error)


def test_patients_get_intervals_that_agree_with_the_draws(tmp_path):
    simulated = cm.simulate_risk(20_000, 0, event_rate=0.05)
    formula = f"admitted ~ age + female + rural + {' + '.join(simulated.coefficients.term[1:])}"
    model, table = cm.RiskModel(formula), simulated.development
    fit = cm.load(model.fit(table, method="bayes", folds=3).save(tmp_path / "out"))
    assert fit.trusted
    assert fit.summary["c_statistic"] < fit.summary["apparent_c_statistic"]
    both = fit.coefficients().merge(simulated.coefficients, "left", "term").fillna(0)
    assert (abs(both.estimate_x - both.estimate_y) < 3.5 * both.sd).all()

    scored, draws = fit.predict(table[:500]), fit.idata.posterior.coefficient
    eta = scored.assign(Intercept=1)[draws.term.values].to_numpy() @ np.vstack(draws.values).T
    limits = -np.log(1 / scored[["risk_lower", "risk_upper"]].to_numpy().T - 1)
    assert np.abs((limits - np.quantile(eta, [0.025, 0.975], axis=1)) / eta.std(1)).mean() < 0.1


def test_a_skewed_posterior_is_saved_as_draws():
    rng, x = np.random.default_rng(0), sparse.csc_array(np.linspace(-2, 2, 50)[:, None])
    normal = rng.normal(size=(2000, 2))
    assert list(posterior_to_save(normal, x)) == ["covariance"]
    saved = posterior_to_save(skewed := np.exp(normal), x)
    model = cm.RiskScore(intercept=0, terms=[{"term": "x"}], **saved)
    lower = model.predict(pd.DataFrame({"x": [2]})).risk_lower[0]
    assert lower == pytest.approx(expit(np.quantile(skewed @ [1, 2], 0.025)), abs=0.02)


def test_build_gives_the_likelihood_of_every_row():
    table = one_flag()
    model = cm.RiskModel("y ~ flag").build(table)
    point = model.initial_point() | {"z": np.array([-0.6, 2.0])}
    outputs = model.replace_rvs_by_values([model["beta"], model.datalogp])
    beta, found = model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE")(point)
    risk = expit(beta[0] + beta[1] * table.flag / table.flag.std(ddof=0))
    assert found == pytest.approx(stats.bernoulli.logpmf(table.y, risk).sum())
