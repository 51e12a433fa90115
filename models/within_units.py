"""The within-unit model (section 2.2): the likelihood of the effects η of a unit's cells.

Here η includes the period's intercept. A part of the data covers some blocks of k measures,
and sees η as an array (k, blocks, periods, units).
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from casemix.data.panel import DiscreteRows, NormalBlock, NormalEstimates, Panel
from casemix.models.discrete import log_constant, log_kernel
from casemix.models.terms import Tensor, data, half_normal, report, unit_sd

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


class WithinUnits:
    """Declares the coefficients and variances of each period in the current model."""

    def __init__(self, panel: Panel, *, paper: bool) -> None:
        self.panel, self.paper = panel, paper
        self.n_periods = len(panel.periods)
        self.measures = panel.observations.measures
        # Quantities that several parts contribute to: (name, dimension) -> label -> by period.
        self._reported: dict[tuple[str, str], dict[str, Tensor]] = {}

        self.beta = self._casemix_coefficients()
        self.likelihoods: list[Likelihood] = []
        for index, part in enumerate(panel.observations.parts):
            match part:
                case DiscreteRows():
                    self.likelihoods.append(self._discrete(part, index))
                case NormalBlock():
                    self.likelihoods.append(self._normal_block(part, index))
                case NormalEstimates():
                    self.likelihoods.append(_normal_estimates(part))
        for (name, dim), values in self._reported.items():
            report(name, pt.stack(list(values.values())), **{dim: values}, period=panel.periods)

    def _casemix_coefficients(self) -> Tensor:
        observations = self.panel.observations
        shape = (len(self.measures), self.n_periods, len(observations.terms))
        if not observations.terms:
            return pt.as_tensor(np.zeros(shape))
        if self.paper:
            per_term, over_periods = np.ones(shape[-1]), 100 * np.eye(self.n_periods)
        else:
            # A common N(0, 2.5²) effect and a N(0, 0.25²) change in each period, so that a
            # period with two events borrows its adjustment from the others.
            per_term = 1 / observations.term_scale
            over_periods = np.linalg.cholesky(2.5**2 + 0.25**2 * np.eye(self.n_periods))
        units = np.outer([measure.scale for measure in self.measures], per_term)
        return report(
            "beta",
            data(units[:, None]) * (over_periods @ pm.Normal("beta_raw", shape=shape)),
            measure=self.panel.measure_names,
            period=self.panel.periods,
            term=observations.terms,
        )

    def _report(self, name: str, dim: str, measures: list[int], value: Tensor) -> None:
        label = " & ".join(self.measures[m].name for m in measures)
        self._reported.setdefault((name, dim), {})[label] = value

    def _discrete(self, rows: DiscreteRows, index: int) -> DiscreteLikelihood:
        k, blocks = rows.measures.shape
        members = rows.measures[:, 0].tolist()
        strata = blocks * self.n_periods
        attenuation, shape = pt.as_tensor(np.ones(strata)), pt.as_tensor(np.zeros(strata))
        if rows.family == "probit" and k > 1:
            paired = self.panel.observations.seen[members].any(-1).sum(0) > 1
            tau = unit_sd(f"tau_raw_{index}", paired, paper=self.paper)
            self._report("tau", "binary_group", members, tau)
            attenuation, shape = (1 + tau**2) ** -0.5, pt.log1p(tau**2)
        elif rows.family == "negative_binomial":
            shape = half_normal(f"dispersion_raw_{index}", (strata,)) ** 2
            self._report("dispersion", "count_measure", members, shape)
        slopes = self.beta[rows.measures.ravel()].reshape((k, strata, len(rows.x)))
        slopes = attenuation[:, None, None] * slopes.transpose(1, 0, 2)
        return DiscreteLikelihood(rows, attenuation, slopes, shape)

    def _block_precision(self, members: list[int], index: int) -> tuple[Tensor, Tensor]:
        """Σ⁻¹ ~ Wishart for each period, by Bartlett's decomposition, and its log-determinant."""
        k = len(members)
        degrees = k if self.paper else k + 1  # k + 1 makes each correlation uniform
        sd = np.array([self.measures[m].scale for m in members])
        diagonal = pm.ChiSquared(
            f"wishart_diagonal_{index}", degrees - np.arange(k), shape=(self.n_periods, k)
        )
        root = pt.sqrt(diagonal)[:, :, None] * np.eye(k)
        if k > 1:
            below = np.eye(k * k)[np.tri(k, k, -1, dtype=bool).ravel()]
            free = pm.Normal(f"wishart_lower_{index}", shape=(self.n_periods, len(below)))
            root += (free @ below).reshape((self.n_periods, k, k))
        root /= data(sd[:, None])
        precision = (root[:, :, None] * root[:, None]).sum(-1)

        covariance: Tensor = pt.linalg.inv(precision)
        sigma = [pt.sqrt(covariance[:, j, j]) for j in range(k)]
        for j in range(k):
            self._report("sigma", "continuous_measure", [members[j]], sigma[j])
        for a, b in combinations(range(k), 2):
            correlation = covariance[:, a, b] / (sigma[a] * sigma[b])
            self._report("patient_correlation", "pair", [members[a], members[b]], correlation)
        return precision, pt.log(diagonal).sum(-1) - data([2 * np.log(sd).sum()])

    def _normal_block(self, block: NormalBlock, index: int) -> NormalLikelihood:
        """Eqs. 2.3-2.4, from cross-products."""
        members = block.measures[:, 0].tolist()
        k = len(members)
        precision, log_det = (value[None] for value in self._block_precision(members, index))
        for j in np.flatnonzero(~block.seen.all(0)):  # sweep out what a pattern lacks
            lacks = data(~block.seen[:, [j]])
            column, pivot = precision[..., j], precision[..., j, j]
            log_det -= lacks * pt.log(pivot)
            precision -= (lacks / pivot)[..., None, None] * column[..., None] * column[..., None, :]
        if not block.seen.all():  # exact zeros, where sweeping leaves rounding errors
            precision *= data(block.seen[:, None, :, None] & block.seen[:, None, None, :])

        # (y, x) · contrast = y - x β
        identity = np.broadcast_to(np.eye(k), (self.n_periods, k, k))
        contrast = pt.concatenate([identity, -self.beta[members].transpose(1, 2, 0)], axis=1)
        residual = data(block.mean) @ contrast
        within_cells = contrast.mT @ data(block.scatter) @ contrast
        n = data(block.n.astype(float))
        score = n[..., None] * (residual @ precision)
        constant = (
            (
                data(block.n.sum(-1).astype(float))
                * (log_det - LOG_2PI * block.seen.sum(1)[:, None])
            ).sum()
            - (within_cells * precision).sum()
            - (score * residual).sum()
        ) / 2
        centre = data([self.measures[m].centre for m in members])[:, None, None, None]
        cell_precision = (precision.transpose(2, 3, 0, 1)[..., None] * n).sum(2)
        gradient = score.sum(0).transpose(2, 0, 1)
        return NormalLikelihood(
            block.measures, constant, centre, gradient[:, None], cell_precision[:, :, None]
        )


def _normal_estimates(estimates: NormalEstimates) -> NormalLikelihood:
    """Eq. 3.2, with V diagonal."""
    published = estimates.precision[estimates.precision > 0]
    return NormalLikelihood(
        estimates.measures,
        constant=data([(np.log(published) - LOG_2PI).sum() / 2])[0],
        centre=data(estimates.value[None]),
        gradient=pt.as_tensor(np.zeros((1, 1, 1, 1))),
        precision=data(estimates.precision[None, None]),
    )
