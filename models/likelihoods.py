"""The likelihood of the effects η of a unit's cells, given the within-unit parameters.

Here η includes the period's intercept. A part of the data covers some blocks of k measures,
and sees η as an array (k, blocks, periods, units). `beta` is (measures, periods, terms).
"""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from casemix.data.panel import DiscreteRows, Measure, NormalBlock, NormalEstimates
from casemix.models.discrete import log_constant, log_kernel
from casemix.models.terms import Tensor, data

LOG_2PI = np.log(2 * np.pi)


@dataclass(frozen=True)
class NormalLikelihood:
    """constant + gradient · d - d · precision · d / 2, with d = η - centre."""

    measures: np.ndarray
    constant: Tensor
    centre: Tensor  # (k, blocks, T, I)
    gradient: Tensor  # (k, blocks, T, I)
    precision: Tensor  # (k, k, blocks, T, I)

    def total(self, eta: Tensor) -> Tensor:
        d = eta - self.centre
        curvature = (d[:, None] * self.precision * d[None]).sum()
        return self.constant + (self.gradient * d).sum() - curvature / 2


@dataclass(frozen=True)
class DiscreteLikelihood:
    """Rows whose linear predictor is attenuation · η + x · slopes."""

    rows: DiscreteRows
    attenuation: Tensor  # (strata,)
    slopes: Tensor  # (strata, k, P)
    shape: Tensor  # (strata,)

    @property
    def measures(self) -> np.ndarray:
        return self.rows.measures

    def predictor(self, attenuated: Tensor, slopes: Tensor) -> Tensor:
        """ξ of every row (eq. 2.1), from attenuated effects of shape (k, strata, I)."""
        xi = attenuated.reshape((len(self.measures), -1))[:, data(self.rows.cell)]
        if self.rows.offset is not None:
            xi += data(self.rows.offset)
        if len(self.rows.x):
            x = data(self.rows.x.transpose(1, 0, 2))
            xi += (slopes[data(self.rows.stratum)] @ x).transpose(1, 0, 2)
        return xi

    def total(self, eta: Tensor) -> Tensor:
        rows = self.rows
        by_stratum = eta.reshape((len(self.measures), -1, eta.shape[-1]))
        xi = self.predictor(self.attenuation[:, None] * by_stratum, self.slopes)
        shape = self.shape[data(rows.stratum)][:, None]
        kernel = log_kernel(rows, xi, shape, data(rows.y), data(rows.size))
        return (data(rows.weight) * (kernel + data(log_constant(rows)))).sum()


type Likelihood = NormalLikelihood | DiscreteLikelihood


def discrete_likelihood(
    rows: DiscreteRows, beta: Tensor, n_periods: int, *, tau: Tensor, dispersion: Tensor
) -> DiscreteLikelihood:
    """Eqs. 2.1-2.2. A group of binary outcomes has `tau`, and a patient's count `dispersion`."""
    k, blocks = rows.measures.shape
    strata = blocks * n_periods
    attenuation, shape = pt.as_tensor(np.ones(strata)), pt.as_tensor(np.zeros(strata))
    if tau is not None:
        attenuation, shape = (1 + tau**2) ** -0.5, pt.log1p(tau**2)
    if dispersion is not None:
        shape = dispersion
    slopes = beta[rows.measures.ravel()].reshape((k, strata, len(rows.x)))
    slopes = attenuation[:, None, None] * slopes.transpose(1, 0, 2)
    return DiscreteLikelihood(rows, attenuation, slopes, shape)


def block_likelihood(
    block: NormalBlock, beta: Tensor, precision: Tensor, log_det: Tensor, measures: list[Measure]
) -> NormalLikelihood:
    """Eqs. 2.3-2.4, from cross-products. `precision` is Σ⁻¹ for each period."""
    members = block.measures[:, 0].tolist()
    k, precision, log_det = len(members), precision[None], log_det[None]
    for j in np.flatnonzero(~block.seen.all(0)):  # sweep out what a pattern lacks
        lacks = data(~block.seen[:, [j]])
        column, pivot = precision[..., j], precision[..., j, j]
        log_det -= lacks * pt.log(pivot)
        precision -= (lacks / pivot)[..., None, None] * column[..., None] * column[..., None, :]
    if not block.seen.all():  # exact zeros, where sweeping leaves rounding errors
        precision *= data(block.seen[:, None, :, None] & block.seen[:, None, None, :])

    # (y, x) · contrast = y - x β
    identity = np.broadcast_to(np.eye(k), (block.n.shape[1], k, k))
    contrast = pt.concatenate([identity, -beta[members].transpose(1, 2, 0)], axis=1)
    residual = data(block.mean) @ contrast
    within_cells = contrast.mT @ data(block.scatter) @ contrast
    n = data(block.n.astype(float))
    score = n[..., None] * (residual @ precision)
    constant = (
        (
            data(block.n.sum(-1).astype(float)) * (log_det - LOG_2PI * block.seen.sum(1)[:, None])
        ).sum()
        - (within_cells * precision).sum()
        - (score * residual).sum()
    ) / 2
    centre = data([measures[m].centre for m in members])[:, None, None, None]
    cell_precision = (precision.transpose(2, 3, 0, 1)[..., None] * n).sum(2)
    gradient = score.sum(0).transpose(2, 0, 1)
    return NormalLikelihood(
        block.measures, constant, centre, gradient[:, None], cell_precision[:, :, None]
    )


def estimates_likelihood(estimates: NormalEstimates) -> NormalLikelihood:
    """Eq. 3.2."""
    return NormalLikelihood(
        estimates.measures,
        constant=data([estimates.log_constant().sum()])[0],
        centre=data(estimates.value),
        gradient=pt.as_tensor(np.zeros((1, 1, 1, 1))),
        precision=data(estimates.precision),
    )
