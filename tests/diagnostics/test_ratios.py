from functools import reduce

import numpy as np
import pytest
from scipy import stats

from casemix.diagnostics import count_laws, smr


@pytest.mark.parametrize("n", [1, 7, 4000])  # the last is compiled, and drops its far tails
def test_poisson_binomial_law(n):
    risks = np.random.default_rng(0).beta(0.5, 2, n)
    risks[1:2] = 1
    (law,) = count_laws.poisson_binomial_laws(risks, np.array([n]))
    expected = reduce(np.convolve, np.column_stack([1 - risks, risks]))
    np.testing.assert_allclose(law, expected, rtol=1e-9, atol=1e-35)


@pytest.mark.parametrize("mean", [0.0005, 0.3, 10, 180])
def test_a_count_is_outside_a_limit_exactly_when_its_test_rejects(mean):
    counts = np.arange(300)
    exact = count_laws.exact_tests(count_laws.count_laws(mean + 0 * counts, 1 + 0 * counts), counts)
    for tail, lower, upper in zip([0.025, 0.001], exact.lower, exact.upper, strict=True):
        np.testing.assert_array_equal(counts > upper, stats.poisson.sf(counts - 1, mean) < tail)
        np.testing.assert_array_equal(counts < lower, stats.poisson.cdf(counts, mean) < tail)
    mid_p = stats.poisson.cdf(counts, mean) - stats.poisson.pmf(counts, mean) / 2
    np.testing.assert_allclose(stats.norm.cdf(smr.z_score(exact, ties=0.5)), mid_p, atol=1e-9)


def test_large_units_get_spiegelhalters_limits():
    rng = np.random.default_rng(0)
    expected = rng.uniform(2000, 9000, 200)
    observed = rng.poisson(expected * rng.lognormal(0, 0.1, 200))
    exact = count_laws.exact_tests(count_laws.count_laws(expected, np.ones(200)), observed)
    limits, spread = smr.funnel(observed, expected, expected, exact)
    z, weight = 2 * (np.sqrt(observed) - np.sqrt(expected)), 4 * expected
    phi = np.mean(stats.mstats.winsorize(z, (0.1, 0.1)) ** 2)
    tau_squared = (200 * phi - 199) / (weight.sum() - weight @ weight / weight.sum())
    assert (spread["phi"], spread["tau_squared"]) == pytest.approx((phi, tau_squared), rel=0.03)
    reach = stats.norm.ppf(0.999) * np.sqrt(1 / weight + spread["tau_squared"])
    np.testing.assert_allclose(
        limits[["lower_998", "upper_998"]].T, [(1 - reach) ** 2, (1 + reach) ** 2], atol=1e-3
    )


def test_the_empirical_null_absorbs_a_spread_that_grows_with_size():
    rng, size = np.random.default_rng(0), np.repeat([1, 2, 3, 4], 2000)
    z = rng.normal(0, size)
    z[0] = 5
    flagged = np.abs(smr.empirical_null(z, size)) > 1.96
    np.testing.assert_allclose(flagged.reshape(4, -1).mean(1), 0.05, atol=0.02)
    assert flagged[0]
