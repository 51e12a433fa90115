"""Units' effects under a spread of any width, and with tails of any weight.

    effect_i ~ centre + τ · Student's t(ν),   with flat priors on the centre and τ

A model that puts units in a few classes, or gives them a normal spread, is surer of them than its
data are. Intervals that span these draws too still hold when that shape is wrong. Everything is
summed on grids, since a unit with no events has nothing like a normal likelihood.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax, stdtr

type LogLikelihood = Callable[[np.ndarray], np.ndarray]  # of effects (G, 1), for units: (G, I)

# Equally likely. The heavy tails keep one outlier from passing for a spread among the rest.
DEGREES_OF_FREEDOM = np.array([1, 4, 15, 50])
WIDTHS, CENTRES = 50, 9  # points in the grids of τ and the centre
SPREADS, DRAWS = 100, 1000  # draws of (centre, τ, ν), and of the effects
MOST_VALUES = 4_000_000  # in the grid of all units' effects


def shrunk_draws(
    estimate: np.ndarray, se: np.ndarray, seed: int, log_likelihood: LogLikelihood | None = None
) -> np.ndarray:
    """(draw, unit). Given a `log_likelihood`, the estimates only place the grids."""
    of_effects = log_likelihood or (lambda effect: -(((effect - estimate) / se) ** 2) / 2)
    distance = np.abs(estimate - np.median(estimate))
    edges, widths = _grids(distance, se)
    middles = (edges[1:] + edges[:-1])[:, None] / 2
    below = stdtr(DEGREES_OF_FREEDOM[:, None, None], edges[1:-1] / widths[:, None])
    prior = np.diff(np.vstack(below), prepend=0, append=1).clip(1e-300)  # (ν and τ, G)
    flat = np.tile(np.log(widths), len(DEGREES_OF_FREEDOM))

    def given(centre: float) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's likelihood on the grid, and the log posterior of each ν and τ."""
        peak = (log := of_effects(centre + middles)).max(0)
        likelihood = np.exp(log - peak)
        return likelihood, np.log(prior @ likelihood).sum(1) + peak.sum() + flat

    step = (1 / (se**2 + np.median(distance**2))).sum() ** -0.5
    bounds, close = (min(estimate - se), max(estimate + se)), {"xatol": step / 2}
    best = minimize_scalar(lambda c: -logsumexp(given(c)[1]), bounds=bounds, options=close).x
    centres = best + step * np.linspace(-4, 4, CENTRES)
    posterior = softmax([given(centre)[1] for centre in centres])

    rng, drawn = np.random.default_rng(seed), []
    rungs = (np.arange(SPREADS) + rng.random()) / SPREADS
    chosen, spreads = np.divmod(np.searchsorted(posterior.cumsum()[:-1], rungs), len(prior))
    for at in np.unique(chosen):
        likelihood = given(centres[at])[0]
        for spread in spreads[chosen == at]:
            cell = choice((likelihood * prior[spread, :, None]).T, rng, (DRAWS // SPREADS,))
            drawn.append(centres[at] + rng.uniform(edges[cell], edges[cell + 1]))
    return np.vstack(drawn)


def _grids(distance: np.ndarray, se: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of cells about the centre, which widen away from it, and the values of τ."""
    finest, reach = se.min() / 10, 2 * (distance + 4 * se).max()
    end = np.arcsinh(reach / finest)
    growth = min(0.15, (se / (distance + se)).min() / 2)  # so that no cell is wider than its unit's
    cells = int(min(2 * end / growth, 4000, max(MOST_VALUES / len(se), 150)))
    return finest * np.sinh(np.linspace(-end, end, cells + 1)), np.geomspace(finest, reach, WIDTHS)


def choice(weight: np.ndarray, rng: np.random.Generator, size: tuple[int, ...] = ()) -> np.ndarray:
    """Columns (*size, row), with chances in proportion to each row of `weight`."""
    (rows, columns), total = weight.shape, weight.cumsum(1)
    ladder = total / total[:, -1:] + np.arange(rows)[:, None]  # one search serves all the rows
    found = np.searchsorted(ladder.ravel(), np.arange(rows) + rng.random((*size, rows)), "right")
    return (found - columns * np.arange(rows)).clip(max=columns - 1)
