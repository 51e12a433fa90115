"""Units' effects under a Gaussian likelihood: integrate them out, or draw them.

A unit's effects have the prior η ~ N(mean, A), where A adds up three sources: passing noise ε,
lasting effects and the factors. The likelihood has precision P, in k x k blocks. Everything
needs (I + PA)⁻¹, which Woodbury's identity gives one source at a time, so that the only large
matrix has size factors x periods.

Effects are arrays (k, B blocks, T periods, I units), and matrices have two leading axes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from casemix.fitting.small_matrices import (
    invert,
    invert_large,
    long_matvec,
    matmul,
    matvec,
    square_root,
    sum_of,
)


class Prior(NamedTuple):
    mean: Array  # (k, B, T, I)
    loading: Array  # (L, k, B)
    psi: Array  # (k, B, T, 1)
    lasting_sd: Array  # (k, B, 1, 1)
    cholesky: Array  # (L, T, T)

    def through_loadings(self, score: Array) -> Array:
        return sum_of(w[..., None, None] * s for w, s in zip(self.loading, score, strict=True))

    def onto_factors(self, effects: Array) -> Array:
        return (self.loading[..., None, None] * effects).sum((1, 2))

    def times(self, alpha: Array) -> tuple[Array, Array]:
        """The factors' share of A · alpha, as scores, and all of it."""
        score = self.cholesky @ self.cholesky.mT @ self.onto_factors(alpha)
        lasting = self.lasting_sd**2 * alpha.sum(2, keepdims=True)
        return score, self.through_loadings(score) + lasting + self.psi**2 * alpha

    def draw(self, noise: Array) -> tuple[Array, Array]:
        """Scores and effects of new units, from the noise that `Units.draw` takes."""
        k, blocks, n_periods, n_units = self.mean.shape
        slots = k * blocks
        lasting, by_period = noise[:slots], noise[slots:].reshape(-1, n_periods, n_units)
        score = self.cholesky @ by_period[2 * slots :]
        eta = self.mean + self.through_loadings(score)
        passing = by_period[:slots].reshape(self.mean.shape)
        return score, eta + self.lasting_sd * lasting.reshape(k, blocks, 1, -1) + self.psi * passing


class Quadratic(NamedTuple):
    """The log-likelihood gradient · d - d · precision · d / 2, with d = η - centre."""

    centre: Array
    gradient: Array
    precision: Array

    def slope_at(self, eta: Array) -> Array:
        return self.gradient - matvec(self.precision, eta - self.centre)

    def terms(self, eta: Array) -> Array:
        return (eta - self.centre) * (self.gradient + self.slope_at(eta)) / 2


class Peak(NamedTuple):
    """The posterior means, and the pieces of the log density there. All but one are like η."""

    score: Array  # (L, T, I)
    eta: Array
    alpha: Array  # (A + V)⁻¹ (η̂ - mean)
    penalty: Array  # sums to (η - mean)' A⁻¹ (η - mean)
    height: Array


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
        inverse, lasting_log_det = invert(identity + self._w.sum(3, keepdims=True) * variance)
        self._u = variance[:, None] * inverse

        # The scores have precision Q = R⁻¹ + Λ'(W - W U W)Λ.
        v = jnp.stack([matvec(self._w, loading[..., None, None]) for loading in prior.loading])
        uv = jnp.stack([matvec(self._u, column) for column in v])
        self._v, self._uv = v, uv
        same_period = jnp.stack([prior.onto_factors(column) for column in v])
        root = jax.scipy.linalg.solve_triangular(
            prior.cholesky, jnp.broadcast_to(jnp.eye(n_periods), prior.cholesky.shape), lower=True
        )
        r_inverse = root.mT @ root
        size = n_factors * n_periods
        v, uv = (a.transpose(1, 2, 0, 3, 4).reshape(-1, size, n_units) for a in (v, uv))
        q = (
            r_inverse[:, :, None, :, None] * jnp.eye(n_factors)[:, None, :, None, None]
            + same_period.transpose(0, 2, 1, 3)[:, :, :, None]
            * jnp.eye(n_periods)[:, None, :, None]
        ).reshape(size, size, n_units)
        # Only log det Q needs Q's derivative, which is tr(Q⁻¹ dQ). `trace` has that derivative,
        # so the inversion is never differentiated.
        v_fixed, uv_fixed = lax.stop_gradient((v, uv))
        lasting = sum_of(a[:, None] * b for a, b in zip(v_fixed, uv_fixed, strict=True))
        self._q_inverse, q_log_det = invert_large(lax.stop_gradient(q) - lasting)
        qv, quv = (
            long_matvec(self._q_inverse, a.swapaxes(0, 1)[:, :, None]) for a in (v_fixed, uv_fixed)
        )
        trace = (self._q_inverse * q).sum() - (qv * uv + quv * v).sum()
        self._trace = trace - lax.stop_gradient(trace)
        self._log_det = (
            passing_log_det.sum((0, 1))
            + lasting_log_det.sum((0, 1))
            + q_log_det
            + 2 * jnp.log(jnp.diagonal(prior.cholesky, axis1=1, axis2=2)).sum()
        )

    def _solve(self, slope: Array) -> Array:
        """(I + PA)⁻¹ slope. Not to be differentiated."""

        def less_lasting(r: Array) -> Array:
            return r - matvec(self._w, matvec(self._u, r.sum(2, keepdims=True)))

        r = matvec(self._passing, slope)
        pull = self.prior.onto_factors(less_lasting(r))
        score = long_matvec(self._q_inverse, pull.reshape(-1, pull.shape[-1])).reshape(pull.shape)
        return less_lasting(r - matvec(self._w, self.prior.through_loadings(score)))

    def peak(self) -> Peak:
        # The integrand peaks at η = mean + A alpha, so alpha's own derivative drops out.
        alpha = lax.stop_gradient(self._solve(self.likelihood.slope_at(self.prior.mean)))
        score, shift = self.prior.times(alpha)
        eta, penalty = self.prior.mean + shift, alpha * shift
        return Peak(score, eta, alpha, penalty, self.likelihood.terms(eta) - penalty / 2)

    def log_marginal(self) -> Array:
        """log ∫ exp(likelihood) dN(η; mean, A), summed over units."""
        return self.peak().height.sum() - (self._log_det.sum() + self._trace) / 2

    def log_marginal_by_unit(self) -> Array:
        """Not to be differentiated."""
        return self.peak().height.sum((0, 1, 2)) - self._log_det / 2

    def alpha_variance(self) -> Array:
        """The diagonal of (A + V)⁻¹: the precision of each estimate, given all the others."""
        w, v, uv = self._w, self._v, self._uv
        n_factors, _, _, n_periods, n_units = v.shape
        q_inverse = self._q_inverse.reshape(n_factors, n_periods, n_factors, n_periods, n_units)
        # (A + V)⁻¹ = W - W U W - G Q⁻¹ G', where G = v - W uv, and v stays within a period.
        quv = jnp.einsum("ltmsi,mabsi->labti", q_inverse, uv)
        lasting = self._u + (uv[:, :, None] * quv[:, None]).sum((0, 4))[..., None, :]
        same_period = jnp.einsum("ltmti->lmti", q_inverse)[:, :, None, None]
        return (
            jnp.einsum("aa...->a...", w)
            - (matmul(w, lasting) * w).sum(1)
            - (v[:, None] * same_period * v).sum((0, 1))
            + 2 * (v * (w * quv[:, None]).sum(2)).sum(0)
        )

    def draw(self, noise: Array) -> tuple[Array, Array]:
        """Scores and effects, as a smooth function of standard normal noise (rows, units).

        By Matheron's rule: a draw from the prior is updated with data that are redrawn too.
        Noise of 0 gives the posterior means.
        """
        prior, precision = self.prior, self.likelihood.precision
        k, blocks, n_periods, _ = prior.mean.shape
        score, eta = prior.draw(noise)
        data = noise[k * blocks * (1 + n_periods) :][: k * blocks * n_periods].reshape(eta.shape)
        alpha = lax.custom_linear_solve(
            lambda a: a + matvec(precision, prior.times(a)[1]),
            self.likelihood.slope_at(eta) + matvec(square_root(precision), data),
            solve=lambda _, b: self._solve(b),
            transpose_solve=lambda _, b: b - prior.times(self._solve(matvec(precision, b)))[1],
        )
        score_shift, shift = prior.times(alpha)
        return score + score_shift, eta + shift
