"""Gaussian stand-ins, or sites, for the likelihood of discrete outcomes.

A site is quadratic in a cell's effects and its period's coefficients together. It has the
exact likelihood's gradient and curvature *on average over the posterior*, so it exists for
a cell with no events, where a maximum-likelihood η̂ does not.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from casemix.data.panel import DiscreteRows
from casemix.fitting.exact_likelihood import Coefficients, ExactLikelihood
from casemix.fitting.gaussian import Quadratic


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


def fit_sites(
    rows: DiscreteRows,
    exact: ExactLikelihood,
    coefficients: Coefficients,
    eta: np.ndarray,
    deviations: list[np.ndarray],
    slope_deviations: Sequence[np.ndarray] = (),
) -> Sites:
    """Expand about the effects `eta` (k, S, I), averaging over the deviations from them."""
    sums: list = [0.0] * 4
    attenuation, slopes, shape = map(np.asarray, coefficients)
    for of_eta, of_slopes in zip_longest(deviations, slope_deviations, fillvalue=0):
        values = exact.derivatives(eta + of_eta, coefficients._replace(slopes=slopes + of_slopes))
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
    # Sparse data can be flat or convex in the shape, and sites like that would let it run away.
    shape_gradient = by_stratum(shape_gradient[:, 0])
    precision[:, -1, -1] = np.maximum(-by_stratum(shape_second[:, 0]), np.abs(shape_gradient))

    effects = attenuation[:, None] * eta, by_cell(row_gradient), _definite(by_cell(row_precision))
    centre = np.column_stack([slopes.reshape(n_strata, size), shape])
    gradient = np.column_stack([with_x(row_gradient), shape_gradient])
    shared = cross.transpose(0, 2, 3, 1), centre, gradient, precision
    return Sites(Quadratic(*jax.device_put(effects)), *jax.device_put(shared))


def _definite(precision: np.ndarray) -> np.ndarray:
    """The likelihoods are log-concave, but rounding in a far tail can say otherwise."""
    if len(precision) == 1:
        return precision.clip(0)
    values, vectors = np.linalg.eigh(precision.transpose(2, 3, 0, 1))
    return ((vectors * values.clip(0)[..., None, :]) @ vectors.mT).transpose(2, 3, 0, 1)
