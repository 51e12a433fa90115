"""The Woodbury algebra against dense matrices."""

import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

import casemix.fitting.graphs  # noqa: F401 (turns on float64)
from casemix.fitting.gaussian import Prior, Quadratic, Units

SHAPES = [(1, 3, 4, 1), (3, 2, 3, 2), (2, 1, 9, 2)]  # k, blocks, periods, factors
UNITS = 2


def random_problem(k, blocks, periods, factors):
    rng, shape = np.random.default_rng(0), (k, blocks, periods, UNITS)
    root = (
        rng.normal(size=(k, k, *shape[1:])) * (rng.random(shape) < 0.7)[:, None]
    )  # some lack data
    cholesky = np.tril(rng.normal(0, 0.3, (factors, periods, periods)), -1) + np.eye(periods)
    scales = rng.random((k, blocks, periods, 1)), rng.random((k, blocks, 1, 1))
    prior = Prior(rng.normal(size=shape), rng.normal(size=(factors, k, blocks)), *scales, cholesky)
    precision = np.einsum("ac...,bc...->ab...", root, root)
    return prior, Quadratic(rng.normal(size=shape), rng.normal(size=shape), precision)


def dense(prior, likelihood, unit):
    """The log marginal, the mean and covariance of (scores, effects), and diag (A + V)⁻¹."""
    k, blocks, periods, _ = prior.mean.shape
    r = block_diag(*(c @ c.T for c in prior.cholesky))
    z = np.kron(prior.loading.reshape(-1, k * blocks).T, np.eye(periods))
    a = z @ r @ z.T + np.diag(prior.psi.ravel() ** 2)
    a += np.kron(np.diag(prior.lasting_sd.ravel() ** 2), np.ones((periods, periods)))
    cells = likelihood.precision[..., unit].reshape(k, k, -1)
    p = np.block([[np.diag(entry) for entry in row] for row in cells])
    mean, centre, g = (v[..., unit].ravel() for v in (prior.mean, *likelihood[:2]))
    d, inverse = mean - centre, np.linalg.inv(np.eye(len(a)) + p @ a)
    slope = g - p @ d
    log_marginal = (
        g @ d + (slope @ a @ inverse @ slope - d @ p @ d + np.linalg.slogdet(inverse)[1]) / 2
    )
    joint, with_eta = np.block([[r, r @ z.T], [z @ r, a]]), np.vstack([r @ z.T, a])
    posterior_mean = np.r_[np.zeros(len(r)), mean] + with_eta @ inverse @ slope
    covariance = joint - with_eta @ inverse @ p @ with_eta.T
    return log_marginal, posterior_mean, covariance, np.diag(inverse @ p)


@pytest.mark.parametrize("shape", SHAPES)
def test_marginal_and_draws(shape):
    prior, likelihood = random_problem(*shape)
    k, blocks, periods, factors = shape
    rows = (factors + 2 * k * blocks) * periods + k * blocks
    noises = np.vstack([np.zeros(rows), np.eye(rows)])[..., None] * np.ones(UNITS)

    @jax.jit
    def run(prior, likelihood):
        units = Units(prior, likelihood)
        return units.log_marginal(), units.log_marginal_by_unit(), jax.vmap(units.draw)(noises)

    log_marginal, by_unit, draws = run(prior, likelihood)
    draws = np.hstack([part.reshape(rows + 1, -1, UNITS) for part in draws])
    expected = [dense(prior, likelihood, unit) for unit in range(UNITS)]
    assert log_marginal == pytest.approx(sum(e[0] for e in expected))
    variance = jax.jit(lambda *model: Units(*model).alpha_variance())(prior, likelihood)
    for unit, (own, mean, covariance, left_out) in enumerate(expected):
        assert by_unit[unit] == pytest.approx(own)
        np.testing.assert_allclose(variance[..., unit].ravel(), left_out, atol=1e-9)
        root = draws[1:, :, unit] - draws[0, :, unit]  # a draw is linear in the noise
        np.testing.assert_allclose(draws[0, :, unit], mean, atol=1e-9)
        np.testing.assert_allclose(root.T @ root, covariance, atol=1e-9)


def test_gradients_despite_the_shortcuts():
    prior, likelihood = random_problem(2, 2, 3, 2)
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(34, UNITS))
    change = Prior(*(a * rng.normal(size=a.shape) for a in prior))

    def along(step):
        moved = jax.tree.map(lambda a, b: a + step * b, prior, change)
        units = Units(moved, likelihood._replace(precision=likelihood.precision * (1 + step)))
        return jax.numpy.array([units.log_marginal(), *((x**3).sum() for x in units.draw(noise))])

    value = jax.jit(along)
    differences = (value(1e-6) - value(-1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jit(jax.jacrev(along))(0.0), differences, rtol=1e-6)
