"""Log-likelihoods of rows of discrete outcomes.

Shapes: the linear predictors ξ and outcomes y are (k, chunks, n); `size` and the results are
(chunks, n); a shape parameter is (chunks, 1). Terms free of parameters are in `log_constant`.
"""

from functools import reduce
from itertools import accumulate
from operator import mul

import numpy as np
import pytensor.tensor as pt
from scipy.special import gammaln, roots_hermitenorm, roots_legendre, xlogy

from casemix.data.panel import DiscreteRows
from casemix.models.terms import Tensor, data

FAR = 20.0  # Φ(-FAR) is 1e-89: nothing in practice, yet its derivatives do not underflow


def log_kernel(rows: DiscreteRows, xi: Tensor, shape: Tensor, y: Tensor, size: Tensor) -> Tensor:
    match rows.family:
        case "poisson":  # y ~ Poisson(size · exp ξ)
            return _count(rows, xi[0], y[0], size, log_zero=-size * pt.exp(xi[0]))
        case "binomial":  # y ~ Binomial(size, logit⁻¹ ξ)
            return _count(rows, xi[0], y[0], size, log_zero=-size * pt.softplus(xi[0]))
        case "negative_binomial":
            if rows.exposure_power:
                shape = shape * (data([rows.mean_exposure]) / size) ** rows.exposure_power
            return _negative_binomial(xi[0] + pt.log(size), shape, y[0])
        case "probit":  # its shape is log(1 + τ²), in which it is nearly quadratic
            return _probit(xi, -pt.expm1(-shape), y, len(rows.measures), rows.correlation)


def log_constant(rows: DiscreteRows) -> np.ndarray:
    y, size = rows.y[0].clip(0), rows.size  # which makes it 0 for a censored count
    match rows.family:
        case "poisson":
            return xlogy(y, size) - gammaln(y + 1)
        case "binomial":
            return gammaln(size + 1) - gammaln(y + 1) - gammaln(size - y + 1)
        case "negative_binomial":
            return -gammaln(y + 1)
        case "probit":
            return np.zeros_like(y)


def _count(rows: DiscreteRows, xi: Tensor, y: Tensor, size: Tensor, log_zero: Tensor) -> Tensor:
    """Under suppression: P(hidden) for a censored count,
    or P(y) / P(shown) in a truncated table."""
    kernel, rule = y * xi + log_zero, rows.suppression
    if rule is None:
        return kernel
    odds, binomial = pt.exp(pt.clip(xi, -FAR, FAR / 2)), rows.family == "binomial"
    steps = [odds * pt.maximum(size - j * binomial, 0) / (j + 1) for j in range(rule.below + 5)]
    terms = list(accumulate(steps, mul, initial=1))  # P(j) / P(0)
    hidden = sum(terms[rule.first : rule.below])
    log_hidden = log_zero + pt.log(hidden)
    if rule.censored:
        return pt.where(y < 0, log_hidden, kernel)
    log_shown = pt.log1mexp(pt.minimum(log_hidden, -1e-14))
    if rule.first == 0:  # where nearly all are hidden, 1 - P(hidden) has no digits left
        tail = sum(terms[rule.below :])
        log_shown = pt.where(tail < 1e-8 * hidden, log_zero + pt.log(tail), log_shown)
    return kernel - log_shown


def _negative_binomial(log_mean: Tensor, dispersion: Tensor, y: Tensor) -> Tensor:
    """y has variance mean + dispersion · mean², so a dispersion of 0 is the Poisson."""
    r = 1 / pt.maximum(dispersion, 1e-7)  # beyond this, rounding swamps the gamma functions
    log_odds = log_mean - pt.log(r)
    return pt.gammaln(y + r) - pt.gammaln(r) + y * log_odds - (y + r) * pt.softplus(log_odds)


def _probit(xi: Tensor, rho: Tensor, sign: Tensor, k: int, rho_at_most: float) -> Tensor:
    """Eqs. 2.1-2.2 with the patient effect integrated out.

    The latent normals then have means ξ (already divided by √(1 + τ²)), variance 1 and a common
    correlation ρ = τ² / (1 + τ²).
    """
    # An unknown outcome has sign 0, and a threshold that every patient passes.
    h = pt.maximum(sign * xi, -FAR) + FAR * (1 - sign**2)
    if k == 1:
        return pt.log(_ndtr(h[0]))
    if k == 2:
        nodes = 8 if rho_at_most < 0.7 else 20
        return pt.log(_bivariate_ndtr(h[0], h[1], sign[0] * sign[1], rho, nodes))

    # The integrand narrows as 1 / √(1 + kτ²), and Gauss-Hermite nodes close up as 1 / √nodes.
    tau_squared = rho_at_most / (1 - rho_at_most)
    z, weight = roots_hermitenorm(int(np.clip(3 * (1 + k * tau_squared), 12, 150)))
    threshold, patient = h / pt.sqrt(1 - rho), pt.sqrt(rho / (1 - rho)) * z[:, None, None]
    given_patient = reduce(mul, [_ndtr(threshold[j] + sign[j] * patient) for j in range(k)])
    return pt.log((given_patient * (weight / weight.sum())[:, None, None]).sum(0) + 1e-100)


def _ndtr(x: Tensor) -> Tensor:
    return 0.5 * pt.erfc(x * -(0.5**0.5))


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
