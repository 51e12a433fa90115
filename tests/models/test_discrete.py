"""Each row likelihood against SciPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats
from scipy.special import expit, ndtr

from casemix.data.panel import DiscreteRows
from casemix.fitting.graphs import to_jax
from casemix.models.discrete import log_constant, log_kernel


def by_row(family, xi, shape, y, size=1.0, correlation=0.0):
    k, n = y.shape
    rows = DiscreteRows(
        family,
        np.zeros((k, 1)),
        None,
        None,
        None,
        y[:, None],
        size * np.ones((1, n)),
        None,
        correlation,
    )
    predictor = pt.tensor(shape=(k, 1, n))
    given = map(pt.as_tensor, (np.array([[shape]], dtype=float), rows.y, rows.size))
    kernel = to_jax([predictor], log_kernel(rows, predictor, *given))(xi[:, None])
    return (np.asarray(kernel) + log_constant(rows))[0]


def test_counts():
    xi, y, size = np.array([[-2.0, 0, 1.5]]), np.array([[0.0, 3, 40]]), np.array([4.0, 3, 50])
    mean = size * np.exp(xi[0])
    np.testing.assert_allclose(by_row("poisson", xi, 0, y, size), stats.poisson.logpmf(y[0], mean))
    np.testing.assert_allclose(
        by_row("binomial", xi, 0, y, size), stats.binom.logpmf(y[0], size, expit(xi[0]))
    )
    expected = stats.nbinom.logpmf(y[0], 2, 2 / (2 + mean))
    np.testing.assert_allclose(by_row("negative_binomial", xi, 0.5, y, size), expected)
    nearly_poisson = by_row("negative_binomial", xi, 0.0, y, size)
    np.testing.assert_allclose(nearly_poisson, stats.poisson.logpmf(y[0], mean), rtol=1e-4)


@pytest.mark.parametrize(
    ("k", "tau"), [(1, 0), (2, 0.5), (2, 1.4), (2, 3), (3, 0.5), (4, 1), (4, 2)]
)
def test_probit_integrates_the_patient_effect_out(k, tau):
    rng, rho = np.random.default_rng(0), tau**2 / (1 + tau**2)
    xi = rng.normal(-1, 1, (k, 40))
    y = np.sign(xi + tau * rng.normal(size=40) + rng.normal(size=xi.shape))
    y[0, :5] = 0  # unknown

    def given(phi):
        return np.where(y == 0, 1, ndtr(y * (xi + tau * phi))).prod(0) * stats.norm.pdf(phi)

    expected = np.log(integrate.quad_vec(given, -10, 10)[0])
    found = by_row("probit", xi / np.sqrt(1 + tau**2), np.log1p(tau**2), y, correlation=rho)
    np.testing.assert_allclose(found, expected, atol=1e-6 if k < 3 else 1e-3)


def test_probit_is_finite_far_in_the_tail():
    found = by_row("probit", np.array([[10.0]]), 0, np.array([[-1.0]]))
    assert found == pytest.approx(stats.norm.logcdf(-10))
