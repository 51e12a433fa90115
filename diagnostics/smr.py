"""Standardised ratios, funnel limits, an empirical null and reliability, from units' sums."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import ndtr, ndtri

from casemix.diagnostics.count_laws import TAILS, Exact
from casemix.diagnostics.intervals import LIMITS

UNITS_IN_A_STRATUM = 50  # for the empirical null
PRECISION_NEEDED = 5  # for a unit to help estimate the overdispersion
METHODS = {
    "flag": "Funnel, 99.8%",
    "flag_95": "Funnel, 95%",
    "fixed_flag": "Exact test",
    "empirical_flag": "Empirical null",
    "pe_flag": "Random intercept",
}


def flag(high: np.ndarray, low: np.ndarray, *, higher_is_better: bool) -> np.ndarray:
    words = ["better", "worse"] if higher_is_better else ["worse", "better"]
    return np.select([high, low], words, "as expected")


def unless_alone(flag: ArrayLike, peer_group: ArrayLike) -> np.ndarray:
    """A unit that is its own baseline is always as expected, which says nothing."""
    return np.where(pd.Series(peer_group).duplicated(keep=False), flag, "no peers")


def ratio_interval(
    observed: np.ndarray, expected: np.ndarray, dispersion: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Garwood's exact Poisson limits."""
    events, scale = observed / dispersion, dispersion / expected
    lower = np.where(events > 0, stats.gamma.ppf(LIMITS[0], events.clip(1e-9)), 0)
    return lower * scale, stats.gamma.ppf(LIMITS[1], events + 1) * scale


def overdispersion(deviation: np.ndarray, se: np.ndarray) -> tuple[float, float]:
    """Spiegelhalter's φ and τ², from z-scores winsorised at their 10th and 90th percentiles."""
    z, weight = np.sort(deviation / se), se**-2.0
    if len(z) < 3:  # neither can be told to be the odd one
        return float(np.mean(z**2)), 0.0
    # Of ten units or fewer, those percentiles would keep a part of the extremes.
    phi = float(np.mean(z.clip(*np.quantile(z, [0.1, 0.9]).clip(z[1], z[-2])) ** 2))
    excess = len(z) * phi - (len(z) - 1)
    return phi, max(0.0, float(excess / (weight.sum() - (weight**2).sum() / weight.sum())))


def widening(deviation: np.ndarray, se: np.ndarray) -> tuple[dict[int, float], dict[str, float]]:
    """The τ² of the lower limits (-1) and the upper (1), and the summary's keys.

    A large outlier drags the average away from all the others, and their common distance from it
    would pass for a spread that hides the outlier. So on its side, only their own spread counts.
    """
    (phi, tau_squared), bulk = overdispersion(deviation, se), np.median(deviation)
    sides = {-1: tau_squared, 1: tau_squared}
    if (about_bulk := overdispersion(deviation - bulk, se)[1]) < tau_squared / 2:
        sides[1 if bulk < 0 else -1] = about_bulk
    return sides, {"phi": phi, "tau_squared": tau_squared}


def ratio_table(
    observed: np.ndarray,
    expected: np.ndarray,
    variance: np.ndarray,
    dispersion: np.ndarray,
    exact: Exact,
    flagged: Callable[[Any, Any], np.ndarray],
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, float]]:
    """Ratios with their intervals and flags, and then the results of `funnel`.

    `flagged` gives the words for those that are above their limit, and below.
    """
    (limits, spread), ratio = funnel(observed, expected, variance, exact), observed / expected
    lower, upper = ratio_interval(observed, expected, dispersion)
    table = pd.DataFrame({"smr": ratio, "smr_lower": lower, "smr_upper": upper})
    for name, level in [("flag", "998"), ("flag_95", "95")]:
        table[name] = flagged(ratio > limits[f"upper_{level}"], ratio < limits[f"lower_{level}"])
    return table, limits, spread


def funnel(
    observed: np.ndarray, expected: np.ndarray, variance: np.ndarray, exact: Exact
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Each unit's limits for its ratio: the exact ones, widened by τ on the square-root scale.

    `precision` is the expected count of a Poisson with the same noise.
    """
    se, deviation = np.sqrt(variance) / (2 * expected), np.sqrt(observed / expected) - 1
    # With few events, that deviation is far from normal, and chance would pass for overdispersion.
    large = expected**2 / variance >= PRECISION_NEEDED
    if large.sum() >= min(10, max(2, len(large) / 2)):
        tau_squared, spread = widening(deviation[large], se[large])
    else:
        tau_squared, spread = widening(z_score(exact, ties=0.5) * se, se)
    table = pd.DataFrame({"precision": expected**2 / variance})
    for (level, tail), lower, upper in zip(TAILS.items(), exact.lower, exact.upper, strict=True):
        for side, sign, limit in [("lower", -1, lower), ("upper", 1, upper)]:
            # With well under one event expected, an upper limit can be below the expected count.
            gap = (sign * (np.sqrt(limit / expected) - 1)).clip(0)
            root = 1 + sign * np.sqrt(gap**2 + ndtri(tail) ** 2 * tau_squared[sign])
            table[f"{side}_{level}"] = root.clip(0) ** 2
    return table, spread


def heterogeneity(residual: np.ndarray, variance: np.ndarray) -> tuple[float, float]:
    """The p-value and z-score of the units' squared residuals, by Satterthwaite's χ²."""
    share, weight = variance / variance.sum(), unit_weights(variance)
    total, own = weight @ (residual - share * residual.sum()) ** 2, weight * variance
    mean, half_variance = own @ (1 - share), own**2 @ (1 - 2 * share) + (own @ share) ** 2
    p = stats.chi2.sf(total * mean / half_variance, mean**2 / half_variance)
    return float(p), float((total - mean) / np.sqrt(2 * half_variance))


def unit_weights(variance: np.ndarray) -> np.ndarray:
    """For squared residuals, so that neither a few large units nor the tiny ones drown the rest."""
    return 1 / (variance + np.median(variance) + 1e-3 * variance.mean())


def z_score(exact: Exact, ties: float = 1) -> np.ndarray:
    """Positive for more events than expected. Counting `ties` as half gives the mid-p value's."""
    below, above = exact.below + ties * exact.equal, exact.above + ties * exact.equal
    return np.copysign(ndtri(np.minimum(below, above).clip(1e-40, 0.5)), below - above)


def empirical_null(z: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """z-scores against the bulk of those of units of like size, which vary by more than chance.

    The null is never narrower than the theoretical one.
    """
    adjusted, strata = z.copy(), int(np.clip(len(z) // UNITS_IN_A_STRATUM, 1, 4))
    for members in np.array_split(np.argsort(precision, kind="stable"), strata):
        own = z[members]
        centre, spread = np.median(own), max(1, stats.median_abs_deviation(own, scale="normal"))
        for _ in range(20):  # Huber's estimate of location
            centre += (own - centre).clip(-1.345 * spread, 1.345 * spread).mean()
        adjusted[members] = (own - centre) / spread
    return adjusted


def two_sided(z: np.ndarray) -> np.ndarray:
    return 2 * ndtr(-np.abs(z))


def reliability(measure: np.ndarray, size: np.ndarray, noise: float) -> tuple[float, np.ndarray]:
    """Inter-unit reliability (He et al. 2019), overall and at each unit's size.

    By chance alone, a unit's measure has the variance `noise` / `size`.
    """
    size = size.astype(float)
    typical = (size.sum() - size @ size / size.sum()) / (len(size) - 1)
    mean_square = size @ (measure - np.average(measure, weights=size)) ** 2 / (len(size) - 1)
    if (between := (mean_square - noise) / typical) <= 0:
        return 0.0, 0 * size
    return float(1 - noise / mean_square), between / (between + noise / size)


def reliability_limits(overall: float, n_units: int) -> np.ndarray:
    """Rough ones, for the variance between units having only so many degrees of freedom."""
    return (1 - (1 - overall) * stats.chi2.isf(LIMITS, n_units - 1) / (n_units - 1)).clip(0)


def method_table(units: pd.DataFrame) -> pd.DataFrame:
    """Each method's flag, with the units that they disagree about first."""
    table = units.filter(
        ["unit", "name", "peer_group", "n", "smr", "pe_ratio", *METHODS, "trusted"]
    )
    verdicts = units[list(METHODS)].replace(["too few", "no peers", "not fitted"], np.nan)
    table["disagree"] = verdicts.nunique(axis=1) > 1
    return table.sort_values(["disagree", "smr"], ascending=[False, True], ignore_index=True)
