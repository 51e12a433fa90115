"""Logistic and Poisson regression with no, fixed or random unit effects, for millions of rows.

One pass over the rows gives each unit's sums. Units' effects are then eliminated from Newton's
equations, so a step solves only for the casemix coefficients.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import logit, logsumexp, roots_hermitenorm, softmax

from casemix.fitting.progress import CORES

ROWS_AT_ONCE = 16_384  # so that a pass stays in the processor's cache
RIDGE = 1e-6  # keeps a separated coefficient finite
STEPS = 100
MOST_VARIANCE = 25.0  # of the random intercept; beyond it, the unit alone decides the outcome
FAR = 30.0  # on the link scale, as good as infinite


class Sums(NamedTuple):
    """Averages over each unit's posterior, where it has one."""

    log_likelihood: np.ndarray  # (I,)
    posterior: np.ndarray  # (K nodes, I)
    slope: np.ndarray  # (I,) of the log-likelihood in the unit's effect
    information: np.ndarray  # (I,)
    cross: np.ndarray  # (P, I)
    gradient: np.ndarray  # (P,)
    gram: np.ndarray  # (P, P)


@dataclass(frozen=True)
class Rows:
    """Sorted by unit. Counts have a log `offset`, and binary outcomes None."""

    y: np.ndarray
    x: np.ndarray  # (P, N), starting with a row of ones
    n: np.ndarray
    offset: np.ndarray | None
    dispersion: float = 1.0  # of counts that vary more than the Poisson allows

    def moments(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the variance and the cumulant function."""
        odds = np.exp(eta.clip(-10 * FAR, 10 * FAR))
        if self.offset is not None:
            return odds, odds, odds
        mean = odds / (total := 1 + odds)
        return mean, mean / total, np.log(total)

    def predictor(self, beta: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        return beta @ self.x[:, rows] + (0 if self.offset is None else self.offset[rows])

    def means(self, beta: np.ndarray, effect: np.ndarray | None = None) -> np.ndarray:
        return self.moments(
            self.predictor(beta) + (0 if effect is None else effect.repeat(self.n))
        )[0]

    def sums(
        self, beta: np.ndarray, nodes: np.ndarray, log_weight: np.ndarray | None = None
    ) -> Sums:
        """With each unit's effect at `nodes` (K, I), which have the prior `log_weight`."""
        prior = np.zeros(nodes.shape) if log_weight is None else log_weight

        def of_chunk(chunk: tuple[slice, slice]) -> Sums:
            units, rows = chunk
            n, x, y = self.n[units], self.x[:, rows], self.y[rows]
            starts = n.cumsum() - n
            eta = self.predictor(beta, rows) + nodes[:, units].repeat(n, axis=1)
            mean, variance, cumulant = self.moments(eta)
            joint = (
                np.add.reduceat(y * eta - cumulant, starts, 1) / self.dispersion + prior[:, units]
            )
            total = joint[0] if len(nodes) == 1 else logsumexp(joint, axis=0)
            posterior = np.exp(joint - total)
            if len(nodes) > 1:
                weight = posterior.repeat(n, axis=1)
                mean, variance = (np.einsum("kn,kn->n", weight, v)[None] for v in (mean, variance))
            residual, weighted = (
                (y - mean[0]) / self.dispersion,
                x * (variance[0] / self.dispersion),
            )
            cross, slope = np.add.reduceat(weighted, starts, 1), np.add.reduceat(residual, starts)
            return Sums(total, posterior, slope, cross[0], cross, x @ residual, weighted @ x.T)

        chunks = list(self._chunks())
        if len(chunks) > 4:
            with ThreadPoolExecutor(CORES) as pool:
                parts = list(pool.map(of_chunk, chunks))
        else:
            parts = list(map(of_chunk, chunks))
        *by_unit, gradient, gram = zip(*parts, strict=True)
        joined = [np.concatenate(field, axis=-1) for field in by_unit]
        return Sums._make([*joined, np.sum(gradient, axis=0), np.sum(gram, axis=0)])

    def _chunks(self) -> Iterator[tuple[slice, slice]]:
        edges = np.append(0, self.n.cumsum())
        first = np.append(np.unique(edges[:-1] // ROWS_AT_ONCE, return_index=True)[1], len(self.n))
        for start, stop in pairwise(first):
            yield slice(start, stop), slice(edges[start], edges[stop])


class Fitted(NamedTuple):
    beta: np.ndarray
    covariance: np.ndarray
    effect: np.ndarray  # (I,)
    sums: Sums
    converged: bool


def _newton(
    sums: Sums, beta: np.ndarray, leverage: np.ndarray, pull: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The step in the `free` coefficients, their covariance, and the gain that the step promises.

    An effect moves by `leverage` for each unit of `pull` on it.
    """
    cross = sums.cross[free]
    gradient = sums.gradient[free] - cross @ (leverage * pull) - RIDGE * beta[free]
    curvature = sums.gram[np.ix_(free, free)] - cross * leverage @ cross.T
    covariance, step = np.linalg.inv(curvature + RIDGE * np.eye(len(cross))), 0 * beta
    step[free] = covariance @ gradient
    return step, covariance, float(gradient @ step[free] + leverage @ pull**2)


def fit_glm(
    rows: Rows,
    start: np.ndarray | None = None,
    *,
    free: np.ndarray | None = None,
    fixed_effects: bool = False,
    tolerance: float = 1e-7,
) -> Fitted:
    """Maximum likelihood for the `free` coefficients, and for each unit's effect if asked.

    A unit in which all or none have the event gets an effect of ±`FAR`.
    """
    beta = np.zeros(len(rows.x)) if start is None else start
    if start is None:
        binary = rows.offset is None
        beta[0] = logit(rows.y.mean()) if binary else np.log(rows.y.sum() / rows.means(beta).sum())
    free = np.ones(len(beta), dtype=bool) if free is None else free
    effect = np.zeros(len(rows.n))
    if fixed_effects:
        events = np.add.reduceat(rows.y, rows.n.cumsum() - rows.n)
        effect += FAR * (events == rows.n) * (rows.offset is None) - FAR * (events == 0)
    moves, sums = fixed_effects & (effect == 0), rows.sums(beta, effect[None])
    for _ in range(STEPS):
        leverage = moves / (sums.information + RIDGE)
        step, covariance, gain = _newton(sums, beta, leverage, sums.slope, free)
        shift = leverage * (sums.slope - step @ sums.cross)
        if gain < tolerance:
            return Fitted(beta + step, covariance, effect + shift, sums, True)
        before = sums.log_likelihood.sum() - RIDGE * beta @ beta / 2
        for length in 0.5 ** np.arange(30):
            trial = beta + length * step, effect + length * shift.clip(-3, 3)
            sums = rows.sums(trial[0], trial[1][None])
            if sums.log_likelihood.sum() - RIDGE * trial[0] @ trial[0] / 2 > before - 1e-6:
                break
        beta, effect = trial
    return Fitted(beta, covariance, effect, sums, False)


class RandomIntercept(NamedTuple):
    """Each unit's likelihood is about exp(pull · u - information · u² / 2) in its effect u."""

    beta: np.ndarray
    covariance: np.ndarray
    variance: float
    mean: np.ndarray  # (I,) the effects' posterior
    pull: np.ndarray
    information: np.ndarray
    log_likelihood: float
    converged: bool


def fit_random_intercept(rows: Rows, beta: np.ndarray, effect: np.ndarray) -> RandomIntercept:
    """Maximum likelihood by adaptive quadrature, from rough coefficients and effects."""
    z, weight = roots_hermitenorm(15 if len(rows.y) < 200_000 else 5)
    log_weight = (np.log(weight / weight.sum()) + z**2 / 2)[:, None]
    sums, everything = rows.sums(beta, effect[None]), np.ones(len(beta), dtype=bool)
    information, pull = sums.information, sums.slope + sums.information * effect
    variance = _likeliest_variance(pull, information)
    for count in range(STEPS):
        sd = (information + 1 / variance) ** -0.5
        nodes = pull * sd**2 + sd * z[:, None]
        prior = log_weight + np.log(sd / np.sqrt(variance)) - nodes**2 / (2 * variance)
        sums = rows.sums(beta, nodes, prior)
        information, (mean, square) = sums.information, (sums.posterior * [nodes, nodes**2]).sum(1)
        leverage = 1 / (information + 1 / variance)
        step, covariance, gain = _newton(sums, beta, leverage, 0 * mean, everything)
        pull = mean / leverage - step @ sums.cross

        # Fisher scoring, with the effects as the step in the coefficients leaves them.
        score = (square - mean**2 + (leverage * pull) ** 2 - variance).sum() / (2 * variance**2)
        fisher = ((information / (1 + variance * information)) ** 2).sum() / 2
        moved = variance + score / (fisher + 1e-9) / (1 + count // 15)
        moved = float(
            np.clip(moved, max(variance / 10, 1e-9), min(4 * variance + 1, MOST_VARIANCE))
        )
        gain += fisher * (moved - variance) ** 2
        beta, variance = beta + step / max(1, np.abs(step).max() / 3), moved
        if gain < 1e-6:
            break
    total, converged = float(sums.log_likelihood.sum()), gain < 1e-6 and variance < MOST_VARIANCE
    return RandomIntercept(beta, covariance, variance, mean, pull, information, total, converged)


def effect_errors(fitted: RandomIntercept, level: np.ndarray) -> np.ndarray:
    """The standard errors of each unit's effect: against its level, and together with it.

    `level` (P, I) has the terms that are constant within units. Both errors average over the
    variance, so that an estimate of 0 does not give intervals of no width.
    """
    pull, information = fitted.pull, fitted.information
    sd = np.geomspace(1e-3, 10, 400 if len(pull) < 10_000 else 60)
    spread = 1 / (information + sd[:, None] ** -2)
    kept, shrunk = spread * information, 1 / (information + 1 / fitted.variance)
    precision, moved = shrunk * information / fitted.variance, fitted.covariance @ level
    of_level = (level * moved).sum(0)
    # As in REML, the level's terms cost degrees of freedom, which matters among small peer groups.
    # Each unit gives up as much of its own as it has leverage.
    restricted = _variance_likelihood(pull, information, sd**2)
    restricted += np.log1p(sd[:, None] ** 2 * information) @ (precision * of_level).clip(max=1) / 2
    weight = softmax(restricted + np.log(sd) - sd)
    own = spread + ((spread - shrunk) * pull) ** 2
    # The more that units vary, the less they say of their level.
    growth = (moved * ((level * precision**2) @ level.T @ moved)).sum(0)
    of_level = (of_level + np.outer(sd**2 - fitted.variance, growth)).clip(0)
    return np.sqrt([weight @ (own + share**2 * of_level) for share in (kept, 1 - kept)])


def _variance_likelihood(
    pull: np.ndarray, information: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """The log-likelihood of each `variance`, were the units' likelihoods normal."""
    total = 1 + variance[:, None] * information
    return (variance[:, None] * pull**2 / total - np.log(total)).sum(1) / 2


def _likeliest_variance(pull: np.ndarray, information: np.ndarray) -> float:
    grid = np.geomspace(1e-5, MOST_VARIANCE, 120)
    return float(grid[_variance_likelihood(pull, information, grid).argmax()])
