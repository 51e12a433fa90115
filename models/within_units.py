"""The within-unit model (section 2.2): each period's coefficients and variances."""

from itertools import combinations

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from casemix.data.panel import DiscreteRows, NormalBlock, NormalEstimates, Panel
from casemix.models.likelihoods import (
    DiscreteLikelihood,
    Likelihood,
    block_likelihood,
    discrete_likelihood,
    estimates_likelihood,
)
from casemix.models.terms import Tensor, data, half_normal, report, unit_sd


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
                    precision = self._block_precision(part.measures[:, 0].tolist(), index)
                    self.likelihoods.append(
                        block_likelihood(part, self.beta, *precision, self.measures)
                    )
                case NormalEstimates():
                    self.likelihoods.append(estimates_likelihood(part))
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
        # Any rotation leaves the prior as it is. These uncorrelate the posterior too.
        roots = np.empty((*shape[:2], self.n_periods))
        for members in (part.measures.ravel() for part in observations.parts):
            patients = (observations.seen[members].any(0) * self.panel.rows).sum(1)
            information = over_periods.T * patients @ over_periods
            roots[members] = over_periods @ np.linalg.eigh(information)[1]
        units = np.outer([measure.scale for measure in self.measures], per_term)
        return report(
            "beta",
            data(units[:, None]) * (data(roots) @ pm.Normal("beta_raw", shape=shape)),
            measure=self.panel.measure_names,
            period=self.panel.periods,
            term=observations.terms,
        )

    def _report(self, name: str, dim: str, measures: list[int], value: Tensor) -> None:
        label = " & ".join(self.measures[m].name for m in measures)
        self._reported.setdefault((name, dim), {})[label] = value

    def _discrete(self, rows: DiscreteRows, index: int) -> DiscreteLikelihood:
        members, tau, dispersion = rows.measures[:, 0].tolist(), None, None
        if rows.family == "probit" and len(members) > 1:
            paired = self.panel.observations.seen[members].any(-1).sum(0) > 1
            tau = unit_sd(f"tau_raw_{index}", paired, paper=self.paper)
            self._report("tau", "binary_group", members, tau)
        elif rows.family == "negative_binomial":
            dispersion = half_normal(f"dispersion_raw_{index}", (self.n_periods,)) ** 2
            self._report("dispersion", "count_measure", members, dispersion)
        return discrete_likelihood(rows, self.beta, self.n_periods, tau=tau, dispersion=dispersion)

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
