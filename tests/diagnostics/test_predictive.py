import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from casemix.data.panel import DiscreteRows
from casemix.diagnostics.cells import Counts
from casemix.diagnostics.predictive import CELL, Pairs, correlation_checks, coverage

LOADING = np.array([1.0, 0.8, -0.8, 0.6])


def results(rng, draws, *, rho=0.7, loading=LOADING[:, None], second_factor=0):
    """(draws, 4 measures, 5 periods, 80 units)."""
    lag = np.abs(np.subtract.outer(range(5), range(5)))
    score = np.linalg.cholesky(rho**lag) @ rng.normal(size=(2, draws, 1, 5, 80))
    other = second_factor * np.array([0, 0, 1, 1])[:, None, None] * score[1]
    return loading[..., None] * score[0] + other + 0.7 * rng.normal(size=(draws, 4, 5, 80))


def test_p_values_against_a_loop():
    rng = np.random.default_rng(0)
    observed, replicated = 1e6 + results(rng, 1)[0], 1e6 + results(rng, 20)
    observed[rng.random(observed.shape) < 0.3] = observed[0, 0, 3:] = np.nan
    table = correlation_checks(
        xr.DataArray(observed, dims=CELL), xr.DataArray(replicated, dims=["draw", *CELL])
    )
    assert table.across.value_counts().to_dict() == {"periods": 4 * 10 - 4, "measures": 5 * 6 - 3}
    for row in table.itertuples():
        pair = [row.measure, row.other_measure], [row.period, row.other_period]
        both = ~np.isnan(observed[pair]).any(0)
        own, *others = (np.corrcoef(r[pair][:, both])[0, 1] for r in [observed, *replicated])
        assert (row.observed, row.p_value) == pytest.approx((own, np.mean(others > own)))


def test_overall_checks_keep_their_level_and_can_fail():
    rng = np.random.default_rng(0)
    replicated = None

    def p_values(**truth):
        nonlocal replicated
        pairs = Pairs(xr.DataArray(results(rng, 1, **truth)[0], dims=CELL))
        if replicated is None:
            replicated = pairs.correlations(results(rng, 600))
        return pairs.overall(replicated) | {"drift": pairs.drift(replicated).p_value.min()}

    right = pd.DataFrame([p_values() for _ in range(100)])
    assert all(stats.kstest(right[name], "uniform").pvalue > 0.001 for name in right)
    assert p_values(second_factor=0.7)["measures"] < 0.01
    assert p_values(rho=0.3)["periods"] < 0.01
    weakened = LOADING[:, None] * np.where(np.outer([0, 1, 0, 0], [0, 0, 0, 1, 1]), 0.2, 1)
    assert p_values(loading=weakened)["drift"] < 0.01


def test_coverage_counts_only_the_cells_with_data():
    rng, dims = np.random.default_rng(0), ["chain", "draw", "period", "unit"]
    cells = xr.DataArray(rng.integers(0, 4, (2, 50)), dims=dims[2:])
    deviance, again = rng.gamma(cells / 2, 2, (2, 1, 1000, 2, 50))
    deviance = xr.DataArray(deviance * [[1], [2]], dims=dims)
    second = stats.chi2.cdf(stats.chi2.ppf(0.95, cells[1]) / 2, cells[1])
    for replicated in (None, xr.DataArray(again, dims=dims)):
        found = coverage(deviance, cells, replicated)
        assert found.by_period.tolist() == pytest.approx([0.95, np.nanmean(second)], abs=0.01)


def counts(family, y, *, weight=1.0, size=1.0, shape=0.0):
    """One cell, whose two rows have the offsets -0.5 and 0.5."""
    k, both = len(y), np.ones(2)
    rows = DiscreteRows.chunked(
        family,
        np.arange(k)[:, None],
        cell=np.zeros(2, int),
        n_units=1,
        weight=weight * both,
        y=np.array(y, dtype=float),
        size=size * both,
        x=np.array([[-0.5, 0.5]]),
    )
    return Counts(rows, (np.ones(1), np.ones((1, k, 1)), np.array([shape])), np.zeros((k, 1, 1)), 1)


@pytest.mark.parametrize("family", ["poisson", "binomial", "negative_binomial"])
def test_replicated_counts_and_their_deviance(family):
    cell = counts(family, [[0, 3]], size=5, shape=0.5, weight=2)
    xi, eta = 0.2 + np.array([-0.5, 0.5]), np.full((40_000, 1, 1, 1, 1), 0.2)
    rows = {
        "poisson": stats.poisson(5 * np.exp(xi)),
        "binomial": stats.binom(5, stats.logistic.cdf(xi)),
        "negative_binomial": stats.nbinom(2, 2 / (2 + 5 * np.exp(xi))),
    }[family]
    mean, variance = 2 * rows.mean().sum(), 2 * rows.var().sum()
    drawn = cell.replicate(eta, np.random.default_rng(0))
    assert (drawn.mean(), drawn.var()) == pytest.approx((mean, variance), rel=0.03)

    size = mean**2 / (variance - mean + 1e-12)
    total = {
        "poisson": stats.poisson,
        "binomial": lambda m: stats.binom(20, m / 20),
        "negative_binomial": lambda m: stats.nbinom(size, size / (size + m)),
    }[family]
    expected = 2 * (total(6).logpmf(6) - total(mean).logpmf(6))
    assert cell.deviance(cell.observed, eta[:1]).item() == pytest.approx(expected)


def test_replicated_binary_outcomes_share_their_patients_effect():
    cell = counts("probit", [[1, -1], [1, 0]], weight=3, shape=np.log(2))  # ρ = 0.5
    drawn = cell.replicate(np.zeros((40_000, 2, 1, 1, 1)), np.random.default_rng(0)).squeeze()
    p = stats.norm.cdf(-0.5)
    both = stats.multivariate_normal(cov=[[1, 0.5], [0.5, 1]]).cdf([-0.5, -0.5])
    np.testing.assert_allclose(drawn.mean(0), [3, 3 * p], atol=0.02)  # one row lacks the second
    assert np.cov(drawn.T)[0, 1] == pytest.approx(3 * (both - p**2), abs=0.02)
