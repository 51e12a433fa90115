"""The logistic elastic-net path of all the rows, and of the rows without each fold, side by side.

Each fit minimises, as glmnet does,

    −log-likelihood / N + λ Σ_j factor_j (α |s_j b_j| + (1 − α) (s_j b_j)² / 2),

where s_j is the column's standard deviation in that fit's own rows. The method is proximal Newton.
Gradients are exact, and cost one pass for all the fits. Hessians only guide the steps, so they are
shared, corrected by secants, and renewed when that would have saved its cost in passes.
"""

import numpy as np
from scipy.linalg.blas import get_blas_funcs

from casemix.fitting.blocks import Blocks
from casemix.fitting.lasso_step import DIRECT_UP_TO, penalised_step

# A fit is done when its step d has d'Hd under this share of the null loss. It still takes the step.
TOLERANCE, TIGHT = 2e-7, 1e-10
ROUNDING = 1e-3  # of the null loss; the slopes measure a smaller change better than the loss does
MOST_PASSES = 200


class Fits:
    """Fit 0 has all the rows, and fit k all but those of fold k − 1."""

    def __init__(self, rows: Blocks, factor: np.ndarray, alpha: float, standardize: bool) -> None:
        self.rows, self.alpha = rows, alpha
        self.all = np.arange(1 + rows.n_folds)
        factor = np.append(0, factor * len(factor) / factor.sum())
        sd = rows.sd
        scale = sd if standardize else np.append(0, 1 / rows.scale) * (sd > 0)
        self._l1 = rows.total[:, None] * factor * scale
        self._l2 = self._l1 * scale
        self._constant = (sd == 0) & (np.arange(rows.size) > 0)

        events = np.bincount(rows.fold, rows.weight * rows.y)
        rate = (events.sum() - np.append(0, events)) / rows.total
        self.null_loss = -rows.total * (rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
        self.at = np.zeros((len(self.all), rows.size))  # where `loss` and `gradient` were taken
        self.at[:, 0] = np.log(rate / (1 - rate))
        self.loss, self.gradient = rows.loss(self.at, self.all)
        self.converged = True
        self._renewal_cost = rows.width / len(self.all) * (1 if rows.dense else 8)  # in passes
        self._renew(0, self.all)

    def _renew(self, source: int, fits: np.ndarray) -> None:
        precision = np.float32 if self.rows.size > DIRECT_UP_TO else float
        fresh = self.rows.curvature(self.at[source], precision)
        if len(fits) == len(self.all):
            self.curvature, self._wasted = fresh, 0.0
        else:
            self.curvature[fits] = fresh[fits]

    def unpenalised(self) -> tuple[float, np.ndarray]:
        """The least λ that keeps every penalised term out of fit 0, and its solution there."""
        b = self.solve(np.inf, TIGHT)[0]
        penalised = self._l1[0] > 0
        slope = self.gradient[0] + self.curvature[0] @ (b - self.at[0])
        ratios = np.abs(slope[penalised]) / self._l1[0, penalised]
        return float(ratios.max(initial=1e-12) / max(self.alpha, 1e-3)), b

    def explained(self, b: np.ndarray) -> float:
        """The share of the null deviance that fit 0 explains at a solution."""
        d = b - self.at[0]
        loss = self.loss[0] + d @ (self.gradient[0] + self.curvature[0] @ d / 2)
        return float(1 - loss / self.null_loss[0])

    def polish(self, strength: float, b: np.ndarray) -> np.ndarray:
        """Fit 0 at an earlier λ, from its solution there, to the limit of precision."""
        first = self.all[:1]
        self.at[0] = b
        self.loss[first], self.gradient[first] = self.rows.loss(b[None], first)
        self._renew(0, first)
        return self.solve(strength, TIGHT, first)[0]

    def solve(
        self, strength: float, tolerance: float = TOLERANCE, fits: np.ndarray | None = None
    ) -> np.ndarray:
        """Every fit's coefficients at λ = `strength`."""
        if np.isinf(strength):
            l1, l2 = np.where(self._l1 > 0, np.inf, 0), 0 * self._l2
        else:
            l1, l2 = strength * self.alpha * self._l1, strength * (1 - self.alpha) * self._l2
        l1[self._constant] = np.inf
        finite_l1 = np.where(np.isinf(l1), 0, l1)
        fits = self.all if fits is None else fits
        b, length = self.at.copy(), np.ones(len(self.all))
        size, allowed = np.zeros(len(self.all)), tolerance * self.null_loss
        patience = 4 + int(self._renewal_cost)

        def penalty(at: np.ndarray) -> np.ndarray:
            return (finite_l1[fits] * np.abs(at) + l2[fits] * at**2 / 2).sum(1)

        def step(k: int) -> None:
            b[k], size[k] = penalised_step(
                self.curvature[k], self.gradient[k], self.at[k], l1[k], l2[k], allowed[k] / 1e3
            )

        for count in range(MOST_PASSES):
            if count and self._wasted > self._renewal_cost and count < patience:
                self._renew(0, self.all)
            elif count and count % patience == 0:  # these fits are too unlike fit 0
                for k in fits:
                    self._renew(int(k), np.array([k]))
            self.rows.each_fit(step, fits)
            if not len(fits := fits[size[fits] > allowed[fits]]):
                return b
            trial = self.at[fits] + length[fits, None] * (b[fits] - self.at[fits])
            large = size[fits] > ROUNDING * self.null_loss[fits]
            loss, gradient = self.rows.loss(trial, fits, value=large.any())
            self._wasted += (count > 0) * (1 + len(fits) / len(self.all)) / 2
            by_slopes = ((gradient + self.gradient[fits]) * (trial - self.at[fits])).sum(1) / 2
            loss = np.where(large, loss, self.loss[fits] + by_slopes)
            rise = loss + penalty(trial) - self.loss[fits] - penalty(self.at[fits])
            better = rise < np.where(large, ROUNDING * self.null_loss[fits], allowed[fits]) / 10
            length[fits] = np.where(better, np.minimum(1, 2 * length[fits]), length[fits] / 4)
            for i in np.flatnonzero(better):
                self._move(fits[i], trial[i], loss[i], gradient[i])
        self.converged = False
        return b

    def _move(self, k: int, to: np.ndarray, loss: float, gradient: np.ndarray) -> None:
        """Take the step, and make the Hessian agree with the change in the gradient (BFGS)."""
        curvature, step = self.curvature[k], to - self.at[k]
        seen, expected = gradient - self.gradient[k], curvature @ step.astype(curvature.dtype)
        if min(step @ seen, step @ expected) > 1e-9 * self.null_loss[k]:  # well above rounding
            both = np.array([seen, expected])
            weighted = both / [[step @ seen], [-step @ expected]]
            add_product = get_blas_funcs("gemm", [curvature])  # in place, and in one pass
            add_product(1, weighted.T, both, beta=1, c=curvature.T, overwrite_c=True)
        self.at[k], self.loss[k], self.gradient[k] = to, loss, gradient
