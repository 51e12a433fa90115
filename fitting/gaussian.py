"""Units' effects under a Gaussian likelihood: integrate them out, or draw them.

A unit's effects have the prior η ~ N(mean, A), where A adds up three sources: passing noise ε,
lasting effects and the factors. The likelihood has precision P, in k x k blocks. Everything
needs (I + PA)⁻¹, which Woodbury's identity gives one source at a time, so that the only large
matrix has size factors x periods.

Effects are arrays (k, blocks, periods, units), and matrices have two leading axes. With the
units last, each step is a few long vector operations in place of thousands of LAPACK calls.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

LAPACK_FROM = 17  # the size at which separate factorisations beat vector operations


class Prior(NamedTuple):
    mean: Array  # (k, B, T, I)
    loading: Array  # (L, k, B)
    psi: Array  # (k, B, T, 1)
    lasting_sd: Array  # (k, B, 1, 1)
    cholesky: Array  # (L, T, T)

    def through_loadings(self, score: Array) -> Array:
        return sum_of(w[..., None, None] * s for w, s in zip(self.loading, score, strict=True))

    def onto_factors(self, effects: Array) -> Array:
        return total(self.loading[..., None, None] * effects, (1, 2))

    def times(self, alpha: Array) -> tuple[Array, Array]:
        """The factors' share of A · alpha, as scores, and all of it."""
        score = self.cholesky @ self.cholesky.mT @ self.onto_factors(alpha)
        lasting = self.lasting_sd**2 * total(alpha, (2,))[:, :, None]
        return score, self.through_loadings(score) + lasting + self.psi**2 * alpha


class Quadratic(NamedTuple):
    """The log-likelihood gradient · d - d · precision · d / 2, with d = η - centre."""

    centre: Array
    gradient: Array
    precision: Array

    def slope_at(self, eta: Array) -> Array:
        return self.gradient - matvec(self.precision, eta - self.centre)

    def terms(self, eta: Array) -> Array:
        return (eta - self.centre) * (self.gradient + self.slope_at(eta)) / 2


class Noise(NamedTuple):
    """Standard normal variables, which `Units.draw` turns into a draw of the effects."""

    score: Array
    lasting: Array
    passing: Array
    data: Array


class Units:
    """The Gaussian posterior of every unit's effects."""

    def __init__(self, prior: Prior, likelihood: Quadratic) -> None:
        self.prior, self.likelihood = prior, likelihood
        k, _, n_periods, n_units = prior.mean.shape
        n_factors = len(prior.loading)
        identity = jnp.eye(k).reshape(k, k, 1, 1, 1)

        # Passing noise turns the precision P into W.
        self._passing, passing_log_det = invert(identity + likelihood.precision * prior.psi**2)
        self._w = matmul(self._passing, likelihood.precision)

        # Lasting effects then have posterior covariance U, and W loses W U W.
        variance = prior.lasting_sd**2
        inverse, lasting_log_det = invert(identity + total(self._w, (3,))[:, :, :, None] * variance)
        self._u = variance[:, None] * inverse

        # The scores have precision Q = R⁻¹ + Λ'(W - W U W)Λ.
        v = jnp.stack([matvec(self._w, loading[..., None, None]) for loading in prior.loading])
        uv = jnp.stack([matvec(self._u, column) for column in v])
        same_period = jnp.stack([prior.onto_factors(column) for column in v])
        root = jax.scipy.linalg.solve_triangular(
            prior.cholesky, jnp.broadcast_to(jnp.eye(n_periods), prior.cholesky.shape), lower=True
        )
        r_inverse = root.mT @ root
        size = n_factors * n_periods
        v, uv = (a.transpose(1, 2, 0, 3, 4).reshape(-1, size, n_units) for a in (v, uv))
        q = (
            r_inverse[:, :, None, :, None] * jnp.eye(n_factors)[:, None, :, None, None]
            + same_period.transpose(0, 2, 1, 3)[:, :, :, None] * jnp.eye(n_periods)[:, None, :, None]
        ).reshape(size, size, n_units)
        # Only log det Q needs Q's derivative, which is tr(Q⁻¹ dQ).
        self._q_inverse, q_log_det = invert_large(
            lax.stop_gradient(q - sum_of(a[:, None] * b for a, b in zip(v, uv, strict=True)))
        )
        trace = _trace(self._q_inverse, q, v, uv)
        self._log_det = (
            passing_log_det.sum()
            + lasting_log_det.sum()
            + (q_log_det.sum() + trace - lax.stop_gradient(trace))
            + 2 * n_units * jnp.log(jnp.diagonal(prior.cholesky, axis1=1, axis2=2)).sum()
        )

    def _solve(self, slope: Array) -> Array:
        """(I + PA)⁻¹ slope. Not to be differentiated."""

        def less_lasting(r: Array) -> Array:
            return r - matvec(self._w, matvec(self._u, total(r, (2,))[:, :, None]))

        r = matvec(self._passing, slope)
        pull = self.prior.onto_factors(less_lasting(r))
        score = matvec(self._q_inverse, pull.reshape(-1, pull.shape[-1])).reshape(pull.shape)
        return less_lasting(r - matvec(self._w, self.prior.through_loadings(score)))

    def log_marginal(self) -> Array:
        """log ∫ exp(likelihood) dN(η; mean, A), summed over units."""
        # The integrand peaks at η = mean + A alpha, so alpha's own derivative drops out.
        alpha = lax.stop_gradient(self._solve(self.likelihood.slope_at(self.prior.mean)))
        _, shift = self.prior.times(alpha)
        peak = self.likelihood.terms(self.prior.mean + shift) - alpha * shift / 2
        return peak.sum() - self._log_det / 2

    def draw(self, noise: Noise) -> tuple[Array, Array]:
        """Scores and effects, as a smooth function of the noise. No noise gives their means.

        By Matheron's rule: a draw from the prior is updated with data that are redrawn too.
        """
        prior, precision = self.prior, self.likelihood.precision
        score = prior.cholesky @ noise.score
        eta = prior.mean + prior.through_loadings(score)
        eta += prior.lasting_sd * noise.lasting + prior.psi * noise.passing
        alpha = lax.custom_linear_solve(
            lambda a: a + matvec(precision, prior.times(a)[1]),
            self.likelihood.slope_at(eta) + matvec(square_root(precision), noise.data),
            solve=lambda _, b: self._solve(b),
            transpose_solve=lambda _, b: b - prior.times(self._solve(matvec(precision, b)))[1],
        )
        score_shift, shift = prior.times(alpha)
        return score + score_shift, eta + shift


def _trace(q_inverse, q, v, uv):
    qv = jnp.stack([matvec(q_inverse, lax.stop_gradient(a)) for a in v])
    quv = jnp.stack([matvec(q_inverse, lax.stop_gradient(a)) for a in uv])
    return (q_inverse * q).sum() - (qv * uv + quv * v).sum()


def sum_of(terms):
    return sum(terms)


def total(x, axes):
    return x.sum(axes)


def matvec(matrix: Array, vector: Array) -> Array:
    return sum_of(matrix[:, j] * vector[j] for j in range(len(vector)))


def matmul(first: Array, second: Array) -> Array:
    return sum_of(first[:, j, None] * second[j] for j in range(len(second)))


def _pivot(j: int | Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
    """One step of Gauss-Jordan inversion in place."""
    matrix, log_det = state
    here = (jnp.arange(len(matrix)) == j).reshape(-1, *[1] * (matrix.ndim - 2))
    pivot = matrix[j, j]
    row = jnp.where(here, 1, matrix[j]) / pivot
    rest = jnp.where(here, 0, matrix) - matrix[:, j][:, None] * row
    return jnp.where(here[:, None], row, rest), log_det + jnp.log(pivot)


def invert(matrix: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants of small matrices with positive leading minors."""
    state = matrix, jnp.zeros(matrix.shape[2:])
    for j in range(len(matrix)):
        state = _pivot(j, state)
    return state


def invert_large(matrix: Array) -> tuple[Array, Array]:
    if len(matrix) < LAPACK_FROM:
        return lax.fori_loop(0, len(matrix), _pivot, (matrix, jnp.zeros(matrix.shape[2:])))
    root = jnp.linalg.cholesky(matrix.transpose(2, 0, 1))
    identity = jnp.broadcast_to(jnp.eye(len(matrix)), root.shape)
    inverse = jax.scipy.linalg.cho_solve((root, True), identity)
    return inverse.transpose(1, 2, 0), 2 * jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(1)


def square_root(matrix: Array) -> Array:
    """Cholesky factors of small matrices that are singular where a cell has no data."""
    columns, rest = [], matrix
    for j in range(len(matrix)):
        informed = rest[j, j] > 1e-12 * matrix[j, j]
        column = jnp.where(informed, rest[:, j] * lax.rsqrt(jnp.where(informed, rest[j, j], 1)), 0)
        rest -= column[:, None] * column
        columns.append(column)
    return jnp.stack(columns, axis=1)
