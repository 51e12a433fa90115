"""A fit's criteria, residuals and weights against dense matrices and plain simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp
from studies import PUBLISHED, dense_priors, dense_results, published

import casemix as cm
from casemix.data.prepare import prepare_panel
from casemix.data.spec import SamplerSpec


def test_criteria_and_residuals(published_fit):
    fit, table = published_fit, published()
    (mean, a, _), unit = dense_priors(fit), "007"  # it lacks the last year
    seen, y, se = dense_results(table, unit, "rate", "se")
    mean, a, v = mean[:, seen], a[:, seen][..., seen], np.diag(se**2)
    inverse = np.linalg.inv(a + v)
    alpha = np.matvec(inverse, y - mean)
    distance = np.vecdot(alpha, y - mean)
    log_marginal = -(distance + np.linalg.slogdet(2 * np.pi * (a + v))[1]) / 2
    found = fit.idata["log_likelihood/units"].sel(unit=unit).values.ravel()
    np.testing.assert_allclose(found, log_marginal, atol=1e-8)
    own = fit.unit_residuals().set_index("unit").loc[unit]
    assert own.p_value == pytest.approx(stats.chi2.sf(distance, 9).mean())

    # pD is the trace of V⁻¹ times the posterior covariance of η. Its draws leave an error of 0.1.
    eta = mean + np.matvec(a, alpha)
    p_d = np.trace((np.mean(a - a @ inverse @ a, axis=0) + np.cov(eta.T)) / se**2)
    own = fit.loo().set_index("unit").loc[unit]
    assert own.p_d == pytest.approx(p_d, abs=0.4)
    assert own.dic == pytest.approx(
        2 * p_d - 2 * stats.norm.logpdf(y, eta.mean(0), se).sum(), abs=0.8
    )

    sd = np.diagonal(inverse, axis1=1, axis2=2) ** -0.5
    weight = 1 / stats.norm.pdf(alpha * sd**2, 0, sd)
    expected = stats.norm.ppf(np.average(stats.norm.cdf(alpha * sd), axis=0, weights=weight))
    found = fit.residuals().query("unit == @unit").sort_values(["measure", "period"])
    np.testing.assert_allclose(found.residual, expected, atol=1e-7)


def test_implied_weights_and_the_equal_weight_composite(published_fit):
    fit, table = published_fit, published()
    _, (a,), (with_score,) = dense_priors(fit, at_mean=True)
    _, _, se = dense_results(table, "003", "rate", "se")
    per_result = with_score[-1] @ np.linalg.inv(a + np.diag(se**2))
    sd = np.sqrt(np.median(np.diag(a).reshape(3, 4), axis=1))
    response = per_result.reshape(3, 4).sum(1) * sd * [-1, -1, 1]
    found = fit.weights("003").query("period == 2019").weight
    np.testing.assert_allclose(found, response / np.abs(response).sum(), atol=1e-3)

    rates = table.query("year == 2019").pivot(index="hospital", columns="measure", values="rate")
    composite = stats.zscore(rates) @ np.array([-1, -1, 1]) / 3
    found = fit.equal_weights().query("period == 2019").dropna()
    np.testing.assert_allclose(found.composite, composite)
    assert found.composite_rank.tolist() == stats.rankdata(-composite).tolist()


def test_small_counts_use_their_own_likelihood(count_fit):
    table, rng = published(), np.random.default_rng(0)
    mean, a, _ = dense_priors(count_fit)
    kept = count_fit.idata["log_likelihood/units"]
    posterior_draws = count_fit.idata["posterior"].sizes["draw"]
    index = np.add.outer(posterior_draws * kept.chain.values, kept.draw.values).ravel()
    # Plain simulation from the prior is accurate only for units with few events.
    for unit in table.groupby("hospital").seen.sum().nsmallest(3).index:
        seen, y, due = dense_results(table, unit, "seen", "due")
        eta = mean[index, :, None] + np.linalg.cholesky(a[index]) @ rng.normal(
            size=(len(index), 12, 300)
        )
        eta = eta.mT[..., seen]
        log_likelihood = stats.poisson.logpmf(y, due * np.exp(eta)).sum(-1)
        weight = np.exp(log_likelihood - logsumexp(log_likelihood, axis=1, keepdims=True))
        density = np.exp(kept.sel(unit=unit).values.ravel())
        assert np.log(density.mean()) == pytest.approx(
            np.log(np.exp(log_likelihood).mean()), abs=0.05
        )
        assert np.mean(np.exp(log_likelihood).mean(1) / density) == pytest.approx(1, abs=0.05)

        # Dividing by the density, and not by its noisy estimate, keeps the weights unbiased.
        weight = np.broadcast_to(np.exp(log_likelihood) / density[:, None], weight.shape)
        at_mean = stats.poisson.logpmf(y, due * np.exp(np.tensordot(weight, eta, 2) / weight.sum()))
        p_d = 2 * (at_mean.sum() - np.average(log_likelihood, weights=weight))
        assert count_fit.loo().set_index("unit").p_d[unit] == pytest.approx(p_d, abs=0.3)


@pytest.mark.long
def test_loo_matches_real_refits(monkeypatch):
    table = published().query("hospital < '008' and year < 2018")
    model = cm.FactorModel(**PUBLISHED)
    fit, draws = model.fit(table, draws=1000), 6000  # an outlier's density rests on few of them
    measures = prepare_panel(model, table).observations.measures

    def with_the_same_priors(spec, rows):
        """They follow the data's spread, which leaving an outlier out would change."""
        panel = prepare_panel(spec, rows)
        return replace(panel, observations=replace(panel.observations, measures=measures))

    monkeypatch.setattr("casemix.factor_model.prepare_panel", with_the_same_priors)
    monkeypatch.setattr("casemix.revisits._settings", lambda fit: SamplerSpec(draws=draws))
    smoothed = fit.loo().sort_values("pareto_k")
    fit._tables["criteria"]["reliable"] = fit.loo().unit != smoothed.unit.iloc[-1]  # refit just one
    refitted = fit.loo(refit=True).set_index("unit")
    assert refitted.refitted.sum() == 1
    for unit in smoothed.unit.iloc[[0, -1]]:  # the first by PSIS, and the last by a refit
        mean, a, _ = dense_priors(model.fit(table[table.hospital != unit], draws=draws))
        _, y, se = dense_results(table, unit, "rate", "se")
        densities = [
            stats.multivariate_normal.pdf(y, m, c + np.diag(se**2))
            for m, c in zip(mean, a, strict=True)
        ]
        assert refitted.elpd_loo[unit] == pytest.approx(np.log(np.mean(densities)), abs=0.2)
