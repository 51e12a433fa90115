"""Residuals that name what the model misses: one result, or one unit as a whole.

A result is judged against the model fitted *without* it, by importance weights. Otherwise an
outlier among 22 units would widen the variance that it is measured by, and hide.
"""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri
from scipy.stats import chi2

FAMILY_ERROR = 0.05  # the chance that anything is flagged when the model is right
FARTHEST = 30.0  # beyond this a normal density underflows


def tail_sums(z: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Weighted sums over draws (first axis) of the probabilities below and above a result.

    `z` is the result's residual given all other results, and `precision` is that prediction's.
    """
    z = z.clip(-FARTHEST, FARTHEST)
    weight, tail = np.exp(z**2 / 2) / np.sqrt(precision), ndtr(-np.abs(z))
    below, above = np.where(z < 0, tail, 1 - tail), np.where(z < 0, 1 - tail, tail)
    return np.array([(weight * below).sum(0), (weight * above).sum(0)])


def cell_residuals(tails: np.ndarray, results: xr.Dataset) -> pd.DataFrame:
    """A row for each result in `results` (measure, period, unit), largest residual first."""
    tail = tails.min(0) / tails.sum(0)
    dims = results["result"].dims
    table = results.assign(
        residual=(dims, np.copysign(ndtri(tail), tails[0] - tails[1])), p_value=(dims, 2 * tail)
    ).to_dataframe(["unit", "period", "measure"])
    return _flagged(table.dropna(subset="result").reset_index())


def unit_residuals(distance: xr.DataArray, degrees: xr.DataArray) -> pd.DataFrame:
    """From draws of (η̂ - μ)' (A + V)⁻¹ (η̂ - μ), which is χ² when the model is right."""
    columns = {
        "distance": distance.to_numpy().mean((0, 1)),
        "expected": degrees.to_numpy(),
        "p_value": chi2.sf(distance, degrees).mean((0, 1)),
    }
    return _flagged(pd.DataFrame({"unit": distance.get_index("unit")} | columns))


def _flagged(table: pd.DataFrame) -> pd.DataFrame:
    table["flagged"] = table["p_value"] * len(table) < FAMILY_ERROR  # Bonferroni
    return table.sort_values("p_value", kind="stable", ignore_index=True)
