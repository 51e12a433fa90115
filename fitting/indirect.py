"""Indirect standardisation: one regression of all patients, without their units.

Where the sicker patients go to the better units, or to the worse, that regression takes part of
the units' quality for casemix. Its slopes are then corrected to those seen within units.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg

from casemix.data.regression import Regression
from casemix.fitting.glm import RIDGE, Fitted, Rows, fit_glm

# A slope is corrected if it is off by more than chance (p < 0.01), and by enough to move the
# units' expected counts by 2%. One that is nearly a trait of the units has too little to go on.
BEYOND_CHANCE, MATERIAL, MOST_BETWEEN_UNITS = 2.58, 0.02, 0.9


def with_unit_terms(x: np.ndarray, by_unit: np.ndarray, n: np.ndarray) -> np.ndarray:
    return np.vstack([x, by_unit.T.repeat(n, axis=1)]) if by_unit.shape[1] else x


class Indirect:
    """What each patient is expected to have in an average unit of the same peer group."""

    def __init__(self, data: Regression, start: np.ndarray | None = None) -> None:
        """With a `start`, only to the precision that ranks need."""
        self.data, self._tolerance = data, 1e-7 if start is None else 1e-2
        groups = pd.get_dummies(data.peers, drop_first=True, dtype=float).to_numpy()
        offset = None if data.family == "binary" else np.log(data.size)
        self.rows = Rows(data.y, with_unit_terms(data.x, groups, data.n), data.n, offset)
        self.corrected = False
        if data.family == "continuous":
            self.beta = np.linalg.lstsq(self.rows.x @ self.rows.x.T, self.rows.x @ data.y)[0]
            self.means = self.beta @ self.rows.x
        else:
            self.fitted = self._fit(start)
            if data.family == "survival":
                self.fitted = self.fitted._replace(covariance=self._cox_covariance(self.fitted))
            if self.fitted.converged:
                self._correct_slopes()
            self.beta, self.means = self.fitted.beta, self.rows.means(self.fitted.beta)
        self.observed, self.expected = data.by_unit(data.y), data.by_unit(self.means)

    @cached_property
    def varies_within(self) -> np.ndarray:
        """For each term, whether it differs between the patients of some unit."""
        x, starts = self.rows.x, self.data.starts
        return (np.maximum.reduceat(x, starts, 1) > np.minimum.reduceat(x, starts, 1)).any(1)

    def _fit(self, start: np.ndarray | None, free: np.ndarray | None = None) -> Fitted:
        if self.data.family == "survival":
            return self._cox(np.zeros(len(self.rows.x)) if start is None else start, free)
        return fit_glm(self.rows, start, free=free, tolerance=self._tolerance)

    def _correct_slopes(self) -> None:
        """Hausman's test and one Newton step, along each combination of terms that is tested apart.

        Unlike fixed effects, this estimates nothing for a unit, so small units do not bias it.
        """
        pooled, sums = self.fitted, self.fitted.sums
        unit_means = sums.cross / (sums.information + RIDGE)
        total = sums.gram + RIDGE * np.eye(len(pooled.beta))
        between, axes = linalg.eigh(unit_means @ sums.cross.T, total)  # shares of the information
        tested = (between > 0) & (between < MOST_BETWEEN_UNITS)
        between, axes = between[tested], axes[:, tested]
        # The score within units, at the pooled estimate itself and not the step before it.
        score = between * (sums.gradient @ axes) - unit_means @ sums.slope @ axes
        step, variance, dispersion = score / (1 - between), between / (1 - between), 1.0
        if self.data.family == "count":
            means = self.rows.means(pooled.beta)
            dispersion = max(1, ((self.data.y - means) ** 2).sum() / means.sum())
        off = (step**2 > BEYOND_CHANCE**2 * dispersion * variance) & (
            step**2 * between > MATERIAL**2 * sums.information.sum()
        )
        if off.any():
            refitted = self._fit(pooled.beta + axes @ (step * off), free=~self.varies_within)
            covariance = pooled.covariance + axes * (variance * off) @ axes.T
            self.fitted, self.corrected = refitted._replace(covariance=covariance), True

    @cached_property
    def _time(self) -> np.ndarray:
        return np.unique(self.data.size, return_inverse=True)[1]

    def _cox(self, beta: np.ndarray, free: np.ndarray | None) -> Fitted:
        """Cox's model is a Poisson regression whose exposure is Breslow's cumulative hazard."""
        time = self._time
        for _ in range(200):
            at_risk = np.bincount(time, np.exp(beta @ self.rows.x))[::-1].cumsum()[::-1]
            hazard = (np.bincount(time, self.data.y) / at_risk).cumsum()
            self.rows = replace(self.rows, offset=np.log(hazard.clip(1e-300))[time])
            fitted = fit_glm(self.rows, beta, free=free, tolerance=self._tolerance)
            step, beta = fitted.beta - beta, fitted.beta
            if step @ fitted.sums.gram @ step < self._tolerance:
                return fitted
        return fitted._replace(converged=False)

    def _cox_covariance(self, fitted: Fitted) -> np.ndarray:
        """The partial likelihood's, which allows for the hazard being estimated too."""
        x, risk, time = self.rows.x, np.exp(fitted.beta @ self.rows.x), self._time
        sums = np.array([np.bincount(time, risk * term)[::-1].cumsum()[::-1] for term in x])
        mean, covariance = sums / sums[0], np.diag(np.diag(fitted.covariance))
        information = fitted.sums.gram - mean * np.bincount(time, self.data.y) @ mean.T
        covariance[1:, 1:] = np.linalg.inv(information[1:, 1:] + RIDGE * np.eye(len(x) - 1))
        return covariance

    @property
    def standing(self) -> np.ndarray:
        """The ratio, or a continuous outcome's mean residual, signed so that higher is better."""
        data, sign = self.data, 1 if self.data.higher_is_better else -1
        base = data.n if data.family == "continuous" else self.expected.clip(1e-12)
        return sign * (self.observed - self.expected) / base
