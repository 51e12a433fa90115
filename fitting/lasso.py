"""The cross-validated LASSO and elastic net, by glmnet's conventions."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from casemix.data.errors import InputError
from casemix.data.folds import event_rates_differ
from casemix.data.risk_spec import LassoSettings
from casemix.diagnostics.discrimination import Outcomes, concordance
from casemix.fitting.blocks import Block, Blocks
from casemix.fitting.lasso_path import Fits
from casemix.fitting.progress import Progress

LEAST_GAIN, MOST_EXPLAINED = 1e-5, 0.999  # of the null deviance; either ends the default path
MANY_TERMS, OVERFITTED = 200, 1.1
LEAST_RISK = 1e-5  # in a held-out deviance
NOT_CONVERGED = (
    "The path did not converge. A term may separate the outcomes: remove it, or end the path "
    "sooner with a larger `lambda_min_ratio`."
)


@dataclass(frozen=True)
class LassoPath:
    """L values of λ, from the largest down. Coefficients start with the intercept."""

    lambdas: np.ndarray
    coefficients: np.ndarray  # (L, 1 + P) on the data's own scale
    explained: np.ndarray  # (L,) the share of the null deviance
    cv_mean: np.ndarray
    cv_se: np.ndarray
    best: int
    chosen: int  # by the standard-error rule
    by_fold: np.ndarray  # (folds, 1 + P) the coefficients at the chosen λ, without each fold
    converged: bool

    @property
    def nonzero(self) -> np.ndarray:
        return np.count_nonzero(self.coefficients[:, 1:], axis=1)


def cross_validated_path(
    x: Any,
    y: np.ndarray,
    fold: np.ndarray,
    weight: np.ndarray | None,
    factor: np.ndarray,
    settings: LassoSettings,
    progress: Progress,
) -> LassoPath:
    """`x` is dense or sparse. `factor` is each column's share of the penalty, and may be 0."""
    with threadpool_limits(1, user_api="blas"):  # the passes have their own threads
        rows = Blocks(x, y, fold, weight)
        fits = Fits(rows, factor, settings.alpha, settings.standardize)
        largest, null = fits.unpenalised()
        grid = _grid(largest, x.shape, settings)
        _refuse_unbounded(fits, factor)
        with progress.stage("Fitting the path in every fold", len(grid)):
            solutions, explained = _follow(fits, grid, settings.lambdas is None, progress)
        lambdas = grid[: len(solutions)]

        measured = _held_out_measure(rows, solutions[:, 1:], settings.measure)
        cv_mean, cv_se, best, chosen = _choose(measured, rows, settings)

        solutions[chosen, 0] = fits.polish(lambdas[chosen], solutions[chosen, 0])
        if settings.alpha >= 1e-3:  # rounding must not let the first term in early
            solutions[lambdas > largest * (1 - 1e-5), 0] = null
    coefficients, by_fold = rows.natural(solutions[:, 0]), rows.natural(solutions[chosen, 1:])
    return LassoPath(
        lambdas, coefficients, explained, cv_mean, cv_se, best, chosen, by_fold, fits.converged
    )


def _choose(
    measured: np.ndarray, rows: Blocks, settings: LassoSettings
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """The mean of the measure (folds, L), its standard error, the best λ and the chosen one."""
    share = np.bincount(rows.fold, rows.weight) / rows.total[0]

    def standard_error(values: np.ndarray) -> np.ndarray:
        return np.sqrt(share @ (values - share @ values) ** 2 / (len(share) - 1))

    mean, se = share @ measured, standard_error(measured)
    error = -mean if settings.measure == "auc" else mean
    best = int(error.argmin())
    margin = se[best]
    if settings.measure != "auc" and event_rates_differ(rows.y, rows.fold):
        # As among sites. Their losses differ at every λ alike, which says nothing about λ. But a
        # few sites' casemix can go with their rates by chance, so the gain must be a clear one.
        paired = standard_error(measured - measured[:, [best]])
        margin = paired if error[0] - error[best] > 2 * paired[0] else margin
    return mean, se, best, int(np.argmax(error <= error[best] + settings.se_rule * margin))


def _grid(largest: float, shape: tuple[int, int], settings: LassoSettings) -> np.ndarray:
    if settings.lambdas is not None:
        return np.sort(settings.lambdas)[::-1]
    ratio = settings.lambda_min_ratio or (1e-2 if shape[0] < shape[1] else 1e-4)
    return largest * np.geomspace(1, ratio, settings.n_lambda)


def _refuse_unbounded(fits: Fits, factor: np.ndarray) -> None:
    """Without a penalty, a term that separates the outcomes runs off until it has no curvature."""
    free = np.append(True, (factor == 0) & (fits.rows.sd[0, 1:] > 0))
    if free.sum() > 1:
        curvature = fits.rows.curvature(fits.at[0])[0][np.ix_(free, free)]
        if np.linalg.eigvalsh(curvature)[0] < 1e-6 * fits.null_loss[0]:
            raise InputError(
                "The unpenalised terms separate the outcomes perfectly, or follow from each other, "
                "so they have no finite estimates. Penalise them, or remove one."
            )


def _follow(
    fits: Fits, grid: np.ndarray, may_stop: bool, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    solutions: list[np.ndarray] = []
    explained = []

    @cache
    def deviance(step: int) -> float:
        return float(_held_out_measure(fits.rows, solutions[step][None, 1:], "deviance").mean())

    for strength in grid:
        solutions.append(fits.solve(strength))
        explained.append(fits.explained(solutions[-1][0]))
        progress.advance()
        if (may_stop and len(explained) >= 5) and (
            explained[-1] - explained[-2] < LEAST_GAIN or explained[-1] > MOST_EXPLAINED
        ):
            break
        # Towards separation, each λ costs more than all before it, and none can be chosen.
        wide = may_stop and fits.rows.size > MANY_TERMS and explained[-1] > 0.3
        if wide and deviance(len(solutions) - 1) > OVERFITTED * deviance(0):
            break
    progress.advance(len(grid) - len(solutions))
    return np.array(solutions), np.array(explained)


def _held_out_measure(rows: Blocks, solutions: np.ndarray, measure: str) -> np.ndarray:
    """(folds, L) from the solutions (L, folds, 1 + P)."""
    by_fold = np.ascontiguousarray(solutions.transpose(1, 2, 0), dtype=np.float32)
    if measure == "auc":
        return np.array([_held_out_auc(rows, k, path) for k, path in enumerate(by_fold)])

    def of_block(block: Block) -> np.ndarray:
        odds = block.odds(by_fold[block.fold])
        if measure == "deviance":
            loss = np.log1p(odds.clip(LEAST_RISK / (1 - LEAST_RISK), 1 / LEAST_RISK - 1))
        else:
            loss = np.square(odds / (1 + odds))
        return 2 * block.weight.astype(float) @ loss  # glmnet's "mse" is twice the Brier score

    sums = np.zeros((rows.n_folds, len(solutions)))
    for block, value in rows.each(of_block):
        sums[block.fold] += value
    return sums / np.bincount(rows.fold, rows.weight)[:, None]


def _held_out_auc(rows: Blocks, fold: int, path: np.ndarray) -> list[float]:
    blocks = [block for block in rows.blocks if block.fold == fold]
    held = np.concatenate([block.rows for block in blocks])
    seen = Outcomes(rows.y[held], rows.weight[held])
    # In double precision, and then rounded, patients who are alike get exactly the same score.
    eta = np.hstack([(block.x @ path.astype(float)).T.astype(np.float32) for block in blocks])
    return [concordance(score * (1 - 2 * seen.y), seen)[0] for score in eta]
