"""Units' effects under a spread of any width, and with tails of any weight.

    estimate_i ~ N(centre + u_i, variance_i),   u_i ~ τ · Student's t(ν),   τ flat

A model that puts units in a few classes, or gives them a normal spread, is surer of them than its
data are. Intervals that span these draws too still hold when that shape is wrong.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import gammainc, softmax

type Linearised = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# Equally likely. The heavy tails keep one outlier from passing for a spread among the rest.
DEGREES_OF_FREEDOM = np.array([1, 4, 15, 50])
GRID, ROUNDS, DRAWS = 60, 8, 1000


def draw_effects(linearised: Linearised, units: int, seed: int) -> np.ndarray:
    """(draw, unit). `linearised` gives the estimates and variances that hold near any effects."""
    effect, centre = np.zeros(units), 0.0
    for _ in range(ROUNDS):
        estimate, variance = linearised(effect)
        posterior = _Spread(estimate - centre, variance)
        precision = posterior.mean_precision()
        centre = np.average(estimate, weights=precision)
        mean = estimate - variance * precision * (estimate - centre)
        effect = effect + (mean - effect).clip(-1, 1)  # Newton overshoots on a link scale

    rng = np.random.default_rng(seed)
    centres = rng.normal(centre, precision.sum() ** -0.5, (DRAWS, 1))
    prior_variance = posterior.draw_variances(rng)
    kept = prior_variance / (prior_variance + variance)
    return rng.normal(centres + kept * (estimate - centres), np.sqrt(kept * variance))


class _Spread:
    """A t is a mixture of normals. Their standard deviations, and τ, lie on one grid."""

    def __init__(self, residual: np.ndarray, variance: np.ndarray) -> None:
        noise = np.sqrt(np.quantile(variance, 0.1))
        self._sd = np.geomspace(noise / 30, 3 * max(np.abs(residual).max(), noise), GRID)
        # u has variance τ² ν / χ², and each point of the grid takes the chance of those nearest it.
        edges, half = np.sqrt(self._sd[1:] * self._sd[:-1]), DEGREES_OF_FREEDOM[:, None, None] / 2
        above = gammainc(half, half * (self._sd[:, None] / edges) ** 2).reshape(-1, GRID - 1)
        self._prior = -np.diff(above, prepend=1, append=0).clip(max=-1e-300)  # (ν and τ, sd)

        self._total = variance[:, None] + self._sd**2
        log = -(residual[:, None] ** 2 / self._total + np.log(self._total)) / 2
        self._likelihood = softmax(log, axis=1)  # (unit, sd)
        self._marginal = self._likelihood @ self._prior.T
        flat = np.tile(np.log(self._sd), len(DEGREES_OF_FREEDOM))
        self._posterior = softmax(np.log(self._marginal).sum(0) + flat)

    def mean_precision(self) -> np.ndarray:
        """Of each residual."""
        return (self._likelihood / self._total) @ self._prior.T / self._marginal @ self._posterior

    def draw_variances(self, rng: np.random.Generator) -> np.ndarray:
        """Of each unit's normal, (draw, unit)."""
        shapes = rng.choice(len(self._prior), DRAWS, p=self._posterior)
        return self._sd[[choice(self._likelihood * self._prior[at], rng) for at in shapes]] ** 2


def choice(weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each row, with chances in proportion to `weight`."""
    total = weight.cumsum(1)
    return (rng.random((len(total), 1)) * total[:, -1:] > total[:, :-1]).sum(1)
