"""Indirect standardisation: one regression of all patients, without their units."""

from dataclasses import replace

import numpy as np
import pandas as pd

from casemix.data.regression import Regression
from casemix.fitting.glm import RIDGE, Fitted, Rows, fit_glm


def with_unit_terms(x: np.ndarray, by_unit: np.ndarray, n: np.ndarray) -> np.ndarray:
    return np.vstack([x, by_unit.T.repeat(n, axis=1)]) if by_unit.shape[1] else x


class Indirect:
    """What each patient is expected to have in an average unit of the same peer group."""

    def __init__(self, data: Regression, start: np.ndarray | None = None) -> None:
        """With a `start`, only to the precision that ranks need."""
        self.data, tolerance = data, 1e-7 if start is None else 1e-2
        groups = pd.get_dummies(data.peers, drop_first=True, dtype=float).to_numpy()
        offset = None if data.family == "binary" else np.log(data.size)
        self.rows = Rows(data.y, with_unit_terms(data.x, groups, data.n), data.n, offset)
        if data.family == "continuous":
            self.beta = np.linalg.lstsq(self.rows.x @ self.rows.x.T, self.rows.x @ data.y)[0]
            self.means = self.beta @ self.rows.x
        else:
            self.fitted = (
                self._cox(tolerance)
                if data.family == "survival"
                else fit_glm(self.rows, start, tolerance=tolerance)
            )
            self.beta, self.means = self.fitted.beta, self.rows.means(self.fitted.beta)
        self.observed, self.expected = data.by_unit(data.y), data.by_unit(self.means)

    def _cox(self, tolerance: float) -> Fitted:
        """Cox's model is a Poisson regression whose exposure is Breslow's cumulative hazard."""
        time, beta = np.unique(self.data.size, return_inverse=True)[1], np.zeros(len(self.rows.x))
        for _ in range(200):
            at_risk = np.bincount(time, np.exp(beta @ self.rows.x))[::-1].cumsum()[::-1]
            hazard = (np.bincount(time, self.data.y) / at_risk).cumsum()
            self.rows = replace(self.rows, offset=np.log(hazard.clip(1e-300))[time])
            fitted = fit_glm(self.rows, beta, tolerance=tolerance)
            step, beta = fitted.beta - beta, fitted.beta
            if step @ fitted.sums.gram @ step < tolerance:
                return fitted._replace(covariance=self._cox_covariance(fitted, time))
        return fitted._replace(converged=False)

    def _cox_covariance(self, fitted: Fitted, time: np.ndarray) -> np.ndarray:
        """The partial likelihood's, which allows for the hazard being estimated too."""
        x, risk = self.rows.x, np.exp(fitted.beta @ self.rows.x)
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
