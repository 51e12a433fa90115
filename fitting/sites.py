"""Gaussian stand-ins, or sites, for the likelihood of discrete outcomes.

A site is quadratic in a cell's effects and its period's coefficients together. It has the
exact likelihood's gradient and curvature *on average over the posterior*, so it exists for
a cell with no events, where a maximum-likelihood η̂ does not.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax import Array
from jax.tree_util import Partial

from casemix.data.panel import DiscreteRows
from casemix.fitting.gaussian import Quadratic
from casemix.fitting.graphs import to_jax
from casemix.models.within_units import DiscreteLikelihood


class Coefficients(NamedTuple):
    """What a discrete likelihood takes from the shared parameters, for each of S strata."""

    attenuation: Array  # (S,)
    slopes: Array  # (S, k, P)
    shape: Array  # (S,)

    def flat(self) -> Array:
        return jnp.hstack([self.slopes.reshape(len(self.shape), -1), self.shape[:, None]])


class Sites(NamedTuple):
    """An expansion in the attenuated effects (k, S, I) and D = kP + 1 coefficients."""

    effects: Quadratic
    cross: Array  # (k, S, I, D) minus the mixed second derivatives
    centre: Array  # (S, D)
    gradient: Array  # (S, D)
    precision: Array  # (S, D, D)

    def given(self, coefficients: Coefficients) -> tuple[Array, Quadratic]:
        """The sites as a constant plus a function of η alone."""
        d, c = coefficients.flat() - self.centre, coefficients.attenuation[:, None]
        constant = (d * (self.gradient - (self.precision * d[:, None]).sum(-1) / 2)).sum()
        gradient = self.effects.gradient - (self.cross * d[:, None]).sum(-1)
        return constant, Quadratic(
            self.effects.centre / c, c * gradient, c**2 * self.effects.precision
        )


class ExactLikelihood(NamedTuple):
    """The declared likelihood of some discrete rows, in JAX."""

    predictor: Partial
    by_row: Partial
    stratum: Array
    unit: Array

    @classmethod
    def of(cls, declared: DiscreteLikelihood, n_periods: int, n_units: int) -> "ExactLikelihood":
        rows = declared.rows
        k, blocks = rows.measures.shape
        effects = pt.tensor(shape=(k, blocks * n_periods, n_units))
        slopes = pt.tensor(shape=(blocks * n_periods, k, len(rows.x)))
        xi, shape = pt.tensor(shape=rows.y.shape), pt.tensor(shape=rows.stratum.shape)
        return cls(
            to_jax([effects, slopes], declared.predictor(effects, slopes)),
            to_jax([xi, shape], declared.by_row(xi, shape)),
            *jax.device_put((rows.stratum, (rows.cell % n_units).astype(np.int32))),
        )

    def _arguments(self, eta: Array, coefficients: Coefficients) -> tuple[Array, Array]:
        xi = self.predictor(coefficients.attenuation[:, None] * eta, coefficients.slopes)
        return xi, coefficients.shape[self.stratum]

    def by_unit(self, eta: Array, coefficients: Coefficients) -> Array:
        rows = self.by_row(*self._arguments(eta, coefficients))
        return jax.ops.segment_sum(rows.ravel(), self.unit.ravel(), eta.shape[-1])

    @jax.jit
    def derivatives(self, eta: Array, coefficients: Coefficients) -> tuple[Array, ...]:
        """First and second derivatives of each row in ξ, and of each chunk in its shape."""
        xi, shape = point = self._arguments(eta, coefficients)
        gradient = jax.grad(lambda *args: self.by_row(*args).sum(), argnums=(0, 1))

        def along(direction: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            # Rows do not interact, so one direction serves them all.
            step = direction[:-1, None, None] + 0 * xi, direction[-1] + 0 * shape
            return jax.jvp(gradient, point, step)

        first, second = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(xi) + 1))
        return *first, second[0], second[1][-1]


def fit_sites(
    rows: DiscreteRows,
    exact: ExactLikelihood,
    coefficients: Coefficients,
    eta: np.ndarray,
    deviations: list[np.ndarray],
) -> Sites:
    """Expand about the effects `eta` (k, S, I), averaging over `eta` plus each deviation."""
    sums: list = [0.0] * 4
    for deviation in deviations:
        values = exact.derivatives(eta + deviation, coefficients)
        sums = [total + np.asarray(value) for total, value in zip(sums, values, strict=True)]
    row_gradient, shape_gradient, second, shape_second = (s / len(deviations) for s in sums)
    row_precision, row_cross = -second[:-1], -second[-1]
    k, n_strata, n_units = eta.shape
    x, size = rows.x, k * len(rows.x)

    def by_cell(values: np.ndarray) -> np.ndarray:
        flat = values.reshape(-1, rows.cell.size)
        cells = [np.bincount(rows.cell.ravel(), row, n_strata * n_units) for row in flat]
        return np.reshape(cells, (*values.shape[:-2], n_strata, n_units))

    def by_stratum(chunks: np.ndarray) -> np.ndarray:
        strata = np.zeros((n_strata, *chunks.shape[1:]))
        np.add.at(strata, rows.stratum, chunks)
        return strata

    def with_x(values: np.ndarray) -> np.ndarray:
        return by_stratum(np.einsum("kcn,pcn->ckp", values, x)).reshape(n_strata, size)

    cross = np.zeros((k, size + 1, n_strata, n_units))
    precision = np.zeros((n_strata, size + 1, size + 1))
    for a, b in np.ndindex(k, k):
        first, other = (slice(j * len(x), (j + 1) * len(x)) for j in (a, b))
        weighted = row_precision[a, b] * x
        cross[a, other] = by_cell(weighted)
        precision[:, first, other] = by_stratum(weighted.transpose(1, 0, 2) @ x.transpose(1, 2, 0))
    cross[:, -1] = by_cell(row_cross)
    precision[:, -1, :-1] = precision[:, :-1, -1] = with_x(row_cross)
    precision[:, -1, -1] = -by_stratum(shape_second)

    attenuation, slopes, shape = map(np.asarray, coefficients)
    return jax.device_put(
        Sites(
            Quadratic(
                attenuation[:, None] * eta, by_cell(row_gradient), _definite(by_cell(row_precision))
            ),
            cross.transpose(0, 2, 3, 1),
            np.column_stack([slopes.reshape(n_strata, size), shape]),
            np.column_stack([with_x(row_gradient), by_stratum(shape_gradient)]),
            precision,
        )
    )


def _definite(precision: np.ndarray) -> np.ndarray:
    """The likelihoods are log-concave, but rounding in a far tail can say otherwise."""
    if len(precision) == 1:
        return precision.clip(0)
    values, vectors = np.linalg.eigh(precision.transpose(2, 3, 0, 1))
    return ((vectors * values.clip(0)[..., None, :]) @ vectors.mT).transpose(2, 3, 0, 1)
