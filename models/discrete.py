"""Log-likelihoods of rows of discrete outcomes.

Each takes the linear predictors ξ (k, chunks, n), one shape parameter for each chunk
(chunks, 1) and the rows, and returns the log-likelihood of every row (chunks, n).
"""

from functools import reduce
from operator import mul

import numpy as np
import pytensor.tensor as pt
from scipy.special import gammaln, roots_hermitenorm, roots_legendre, xlogy

from casemix.data.panel import DiscreteRows
from casemix.models.terms import Tensor, data

FAR = 20.0  # Φ(-FAR) is 1e-89: nothing in practice, yet its derivatives do not underflow


def poisson(xi: Tensor, shape: Tensor, rows: DiscreteRows) -> Tensor:
    """y ~ Poisson(expected · exp ξ)."""
    y = rows.y[0]
    constant = xlogy(y, rows.size) - gammaln(y + 1)
    return data(y) * xi[0] - data(rows.size) * pt.exp(xi[0]) + data(constant)


def binomial(xi: Tensor, shape: Tensor, rows: DiscreteRows) -> Tensor:
    """y ~ Binomial(total, logit⁻¹ ξ)."""
    y, total = rows.y[0], rows.size
    constant = gammaln(total + 1) - gammaln(y + 1) - gammaln(total - y + 1)
    return data(y) * xi[0] - data(total) * pt.softplus(xi[0]) + data(constant)


def negative_binomial(xi: Tensor, dispersion: Tensor, rows: DiscreteRows) -> Tensor:
    """y has mean m = exposure · exp ξ and variance m + dispersion · m²."""
    y = data(rows.y[0])
    r = 1 / pt.maximum(dispersion, 1e-7)  # beyond this, rounding swamps the gamma functions
    log_odds = xi[0] + data(np.log(rows.size)) - pt.log(r)
    ways = pt.gammaln(y + r) - pt.gammaln(r) - data(gammaln(rows.y[0] + 1))
    return ways + y * log_odds - (y + r) * pt.softplus(log_odds)


def probit(xi: Tensor, rho: Tensor, rows: DiscreteRows) -> Tensor:
    """Eqs. 2.1-2.2 with the patient effect integrated out.

    The latent normals then have means ξ (already divided by √(1 + τ²)), variance 1 and a common
    correlation ρ = τ² / (1 + τ²).
    """
    k = len(rows.measures)
    sign = data(rows.y)
    # An unknown outcome has sign 0, and a threshold that every patient passes.
    h = pt.maximum(sign * xi, -FAR) + data(FAR * (rows.y == 0))
    if k == 1:
        return pt.log(_ndtr(h[0]))
    if k == 2:
        nodes = 8 if rows.correlation < 0.7 else 20
        return pt.log(_bivariate_ndtr(h[0], h[1], sign[0] * sign[1], rho, nodes))

    # The integrand narrows as 1 / √(1 + kτ²), and Gauss-Hermite nodes close up as 1 / √nodes.
    tau_squared = rows.correlation / (1 - rows.correlation)
    z, weight = roots_hermitenorm(int(np.clip(3 * (1 + k * tau_squared), 12, 150)))
    patient, noise = pt.sqrt(rho) * z[:, None, None], pt.sqrt(1 - rho)
    given_patient = reduce(mul, [_ndtr((h[j] + sign[j] * patient) / noise) for j in range(k)])
    return pt.log((given_patient * (weight / weight.sum())[:, None, None]).sum(0) + 1e-100)


def _ndtr(x: Tensor) -> Tensor:
    return 0.5 * pt.erfc(-x / np.sqrt(2))


def _bivariate_ndtr(a: Tensor, b: Tensor, sign: Tensor, rho: Tensor, nodes: int) -> Tensor:
    """Φ₂(a, b; sign · ρ), by integrating its derivative in arcsin ρ, which is smooth."""
    u, weight = roots_legendre(nodes)
    limit = pt.arcsin(rho)
    sine = pt.sin(limit * (u[:, None, None] + 1) / 2)
    density = pt.exp((sign * a * b * sine - (a**2 + b**2) / 2) * (1 / (1 - sine**2)))
    independent = _ndtr(a) * _ndtr(b)
    dependence = sign * limit / (4 * np.pi) * (density * weight[:, None, None]).sum(0)
    # Discordant outcomes subtract, and what is left below this floor is rounding.
    return pt.maximum(independent + dependence, 1e-10 * independent + 1e-100)


FAMILIES = {
    "poisson": poisson,
    "binomial": binomial,
    "negative_binomial": negative_binomial,
    "probit": probit,
}
