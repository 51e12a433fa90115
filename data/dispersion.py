"""How the overdispersion of patients' counts depends on their exposure.

Var(y) = m + κ m² (ē / e)^p. With p = 0 patients differ in a lasting rate, and with p = 1 their
events come in bursts. The wrong p overstates the precision of the units with short exposures.
"""

import numpy as np
from scipy.special import gammaln

POWERS = (0, 0.25, 0.5, 0.75, 1)
CLEARLY_BETTER = 3.3  # in the log-likelihood, as for a test at 1%
LOOKED_AT = 20_000  # rows


def exposure_power(y: np.ndarray, exposure: np.ndarray, cell: np.ndarray, x: np.ndarray) -> float:
    """The likeliest p given rough means, or 0 unless another is clearly better."""
    if not np.ptp(exposure):
        return 0.0
    from scipy.optimize import minimize_scalar  # slow to import, and seldom needed

    mean = _rough_means(y, exposure, cell, x)
    rows = np.flatnonzero(mean > 0)[:: 1 + len(y) // LOOKED_AT]
    y, mean, relative = y[rows], mean[rows], exposure[rows] / exposure.mean()

    def loss(log_kappa: float, power: float) -> float:
        r = relative**power / np.exp(log_kappa)
        return float(
            (gammaln(r) - gammaln(y + r) + r * np.log1p(mean / r) + y * np.log1p(r / mean)).sum()
        )

    losses = np.array([minimize_scalar(loss, bounds=(-9, 7), args=(p,)).fun for p in POWERS])
    return float(POWERS[losses.argmin()] * (losses[0] - losses.min() > CLEARLY_BETTER))


def _rough_means(y: np.ndarray, size: np.ndarray, cell: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A few steps of a Poisson regression, with a rate for each cell."""

    def levelled(mean: np.ndarray) -> np.ndarray:
        return mean * np.bincount(cell, y)[cell] / np.bincount(cell, mean)[cell].clip(1e-300)

    mean = levelled(size)
    for _ in range(3 * (len(y) > 5 * x.shape[1])):
        step = np.linalg.lstsq((x.T * mean) @ x, x.T @ (y - mean))[0]
        mean = levelled(mean * np.exp((x @ step).clip(-2, 2)))
    return mean
