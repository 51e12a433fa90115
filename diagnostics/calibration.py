"""Whether predicted risks match observed ones: intercept, slope, and a smooth curve."""

from typing import NamedTuple

import numpy as np

from casemix.diagnostics.discrimination import Outcomes
from casemix.diagnostics.intervals import Z

BINS = 500  # of the log-odds, for the smooth curve
KNOTS = {0: [0.1, 0.5, 0.9], 200: [0.05, 0.35, 0.65, 0.95], 1000: [0.05, 0.275, 0.5, 0.725, 0.95]}


def expit(eta: np.ndarray) -> np.ndarray:
    """As SciPy's, whose import would be a fifth of the time that scoring takes to start."""
    return 1 / (1 + np.exp(-np.clip(eta, -700, 700)))


def _logistic(
    x: np.ndarray, offset: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Coefficients of the rows of `x`, their covariance, and the risks. None if they run off."""
    beta = np.zeros(len(x))
    for _ in range(60):
        risk = expit(offset + beta @ x)
        information = (x * (weight * risk * (1 - risk))) @ x.T
        covariance = np.linalg.inv(information + 1e-12 * np.eye(len(x)))
        step = covariance @ (x @ (weight * (y - risk)))
        if np.abs(step).max() < 1e-5:
            return beta + step, covariance, risk
        beta = beta + step / max(1, np.sqrt(weight @ (step @ x) ** 2 / weight.sum()))
    return None


class Line(NamedTuple):
    """logit P(event) = intercept + slope × log-odds. `se` is of the slope, if that was free."""

    intercept: float
    slope: float
    se: float


def calibration_line(eta: np.ndarray, seen: Outcomes, *, free_slope: bool) -> Line:
    weight, centre = seen.weight / seen.weight.mean(), float(eta.mean())
    x = np.array([np.ones(len(eta)), eta - centre][: 1 + free_slope])
    fitted = None if free_slope and not np.ptp(eta) else _logistic(x, eta, seen.y, weight)
    if fitted is None:
        return Line(np.nan, np.nan, np.nan)
    beta, covariance, risk = fitted
    # Sampling weights are no counts of rows, as the model's own variance would take them to be.
    least = 0 if seen.weighted else covariance[-1, -1]
    se = seen.standard_error(covariance[-1] @ x * weight * (seen.y - risk), least)
    change = beta[1] if free_slope else 0.0
    return Line(float(beta[0] - change * centre), float(1 + change), se)


class Smooth(NamedTuple):
    """Observed against predicted risk, with the weight of the rows at each point."""

    predicted: np.ndarray
    observed: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    weight: np.ndarray

    @property
    def errors(self) -> dict[str, float]:
        """The integrated calibration index, and the 90th percentile and maximum of the error."""
        error = np.abs(self.observed - self.predicted)
        e90 = np.quantile(error, 0.9, weights=self.weight, method="inverted_cdf")
        return {"ici": self.weight @ error / self.weight.sum(), "e90": e90, "e_max": error.max()}


def smooth_calibration(eta: np.ndarray, seen: Outcomes) -> Smooth | None:
    """A logistic regression on a restricted cubic spline of the log-odds, in narrow bins."""
    bins = ((eta - eta.min()) * (BINS / (np.ptp(eta) or 1))).astype(int)
    own = seen.weight / seen.weight.mean()
    weight, events, total = (np.bincount(bins, own * values) for values in (1, seen.y, eta))
    used = weight > 0
    weight, rate, at = weight[used], events[used] / weight[used], total[used] / weight[used]
    # Knots go where the information is, which for a rare event is among the high risks.
    shares = KNOTS[max(count for count in KNOTS if count <= seen.fewer)]
    information = weight * expit(at) * expit(-at) + 1e-300
    knots = np.unique(np.quantile(at, shares, weights=information, method="inverted_cdf"))
    x = np.array([np.ones(len(at)), at, *_spline(at, knots)][: len(at)])
    if (fitted := _logistic(x, at, rate, weight)) is None:
        return None
    beta, covariance, risk = fitted
    if seen.weighted:
        residual = own * (seen.y - risk[used.cumsum()[bins] - 1])
        covariance = covariance @ (x * np.bincount(bins, residual**2)[used]) @ x.T @ covariance
    curve, reach = at + beta @ x, Z * np.sqrt(np.abs((covariance @ x * x).sum(0)))
    return Smooth(expit(at), expit(curve), expit(curve - reach), expit(curve + reach), weight)


def _spline(x: np.ndarray, knots: np.ndarray) -> list[np.ndarray]:
    """The non-linear terms of a cubic spline that is straight beyond its outer knots."""

    def ramp(knot: float) -> np.ndarray:
        return ((x - knot).clip(0) ** 3 - (x - knots[-1]).clip(0) ** 3) / (knots[-1] - knot)

    return [(ramp(knot) - ramp(knots[-2])) / np.ptp(knots) for knot in knots[:-2]]
