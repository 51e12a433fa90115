"""Logistic regression with shrinkage priors, on columns that are divided by their sd.

    y_i ~ Bernoulli(expit(x_i'β)),   β_j ~ Normal(0, s_j)

Regularised horseshoe (Piironen and Vehtari 2017):
    1 / s_j² = 1 / (τ λ_j)² + 1 / c²,   λ_j ~ C⁺(1),  τ ~ C⁺(τ₀),  c² ~ InverseGamma(2, 2)
Laplace, as a mixture of normals:
    s_j² = 2 τ² λ_j²,   λ_j² ~ Exponential(1),  τ ~ HalfNormal(0.5)
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from casemix.models.terms import Tensor, data

INTERCEPT_SD, UNPENALISED_SD = 10.0, 2.5


class Prior(NamedTuple):
    kind: str
    penalised: np.ndarray  # (P,)
    tau_0: float

    @classmethod
    def of(cls, kind: str, penalised: np.ndarray, y: np.ndarray, expected: float | None) -> "Prior":
        """τ₀ is the value at which the `expected` number of terms escapes shrinkage."""
        count = max(int(penalised.sum()), 1)
        share = min((expected or max(1, count / 4)) / count, 0.9)
        return cls(kind, penalised, share / (1 - share) / np.sqrt(len(y) * y.var()))

    def scales(self) -> Tensor:
        """s, for the intercept and the terms."""
        shape = self.penalised.shape
        if self.kind == "horseshoe":
            tau = data(self.tau_0) * pm.HalfCauchy("global_scale", 1)
            local = pm.HalfCauchy("local_scale", 1, shape=shape)
            slab = pm.InverseGamma("slab", 2, 2)
            s = (1 / (tau * local) ** 2 + 1 / slab) ** -0.5
        else:
            tau = pm.HalfNormal("global_scale", 0.5)
            s = tau * pt.sqrt(2 * pm.Exponential("local_variance", 1, shape=shape))
        pm.Deterministic("tau", pt.atleast_1d(tau))
        return pt.concatenate([[INTERCEPT_SD], pt.where(data(self.penalised), s, UNPENALISED_SD)])


def risk_model(x: np.ndarray, y: np.ndarray, terms: list[str], prior: Prior) -> pm.Model:
    """On every row. `x` is (N, 1 + P), starting with a column of ones."""
    with pm.Model(coords={"term": ["Intercept", *terms]}) as model:
        beta = pm.Deterministic("beta", prior.scales() * pm.Normal("z", dims="term"), dims="term")
        pm.Bernoulli("y", logit_p=data(x) @ beta, observed=y.astype(np.int8))
    return model


class Summary(NamedTuple):
    """A few weighted rows, and a quadratic for what they leave out; see fitting/risk_summary."""

    x: Any  # (M, 1 + P)
    y: Any
    weight: Any
    linear: Any
    quadratic: Any
    pull: Any  # with `information`, the normal approximation of the whole likelihood
    information: Any


def summarised_model(summary: Summary, prior: Prior) -> pm.Model:
    """The same prior, with the likelihood of a summary whose fields are tensors.

    Given s, β is nearly normal with a known mean and covariance. NUTS works on z, which is β
    standardised by them, and so meets none of the funnels of a shrinkage prior.
    """
    size = 1 + len(prior.penalised)
    with pm.Model() as model:
        s, z = prior.scales(), pm.Flat("z", shape=(size,))
        root = pt.linalg.cholesky(np.eye(size) + s[:, None] * summary.information * s)
        centre = pt.linalg.solve_triangular(root, s * summary.pull, lower=True, b_ndim=1)
        standard = pt.linalg.solve_triangular(root.T, centre + z, lower=False, b_ndim=1)
        pm.Potential("prior", -standard @ standard / 2 - pt.log(pt.diagonal(root)).sum())

        beta = pm.Deterministic("beta", s * standard)
        rows = -summary.weight @ pt.softplus((1 - 2 * summary.y) * (summary.x @ beta))
        rest = beta @ (summary.linear - summary.quadratic @ beta / 2)
        pm.Potential("likelihood", rows + rest)
    return model
