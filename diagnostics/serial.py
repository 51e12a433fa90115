"""Serial correlation from a posterior (Table 3), and forecasts (section 2.4).

The posterior has the variables that `models/serial.py` reports, and the coordinate `time`.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.errors import InputError
from casemix.diagnostics.scores import labelled

MOST_AHEAD = 60


def has_structure(posterior: xr.Dataset, factor: Any, structure: str) -> bool:
    return factor in posterior.indexes.get(f"{structure}_factor", [])


def step_correlations(posterior: xr.Dataset, factor: Any, time: np.ndarray) -> np.ndarray:
    """ρ across each gap in `time`, which may run past the fit's. Shape (chain, draw, gaps)."""
    if has_structure(posterior, factor, "unstructured"):
        raise InputError(
            f"The factor {factor!r} has an unstructured serial correlation, which says nothing "
            'about later periods. Fit it with serial = "markov" or "nonstationary", or '
            "forecast the others with `factor`."
        )
    gaps, fitted = np.diff(time), posterior["time"].to_numpy()
    if not has_structure(posterior, factor, "markov"):
        return np.zeros((posterior.sizes["chain"], posterior.sizes["draw"], len(gaps)))
    rho = posterior["rho"].sel(markov_factor=factor).to_numpy()[..., None]
    if has_structure(posterior, factor, "nonstationary"):
        when = (time[1:] + time[:-1] - fitted[0] - fitted[-1]) / (fitted[-1] - fitted[0])
        trend = posterior["rho_trend"].sel(nonstationary_factor=factor).to_numpy()[..., None]
        rho = np.tanh(np.arctanh(rho) + trend * when).clip(-1 + 1e-9, 1 - 1e-9)
    may_be_negative = (gaps % 1 == 0) & (np.diff(fitted) % 1 == 0).all()
    return np.where(may_be_negative, rho, rho.clip(1e-6)) ** gaps


def correlation_matrices(posterior: xr.Dataset, factor: Any, time: np.ndarray) -> np.ndarray:
    """Draws of R, of shape (chain, draw, T, T)."""
    size = len(time)
    upper = np.zeros((posterior.sizes["chain"], posterior.sizes["draw"], size, size))
    if has_structure(posterior, factor, "unstructured") and size == posterior.sizes["period"]:
        upper[..., *np.triu_indices(size, 1)] = posterior["correlation"].sel(
            unstructured_factor=factor
        )
    else:
        steps = step_correlations(posterior, factor, time)
        for t in range(size - 1):
            upper[..., t, t + 1 :] = steps[..., t:].cumprod(-1)
    return upper + upper.mT + np.eye(size)


def serial_correlation(posterior: xr.Dataset) -> xr.DataArray:
    """Draws of every factor's R, whatever its structure."""
    periods, factors = posterior.get_index("period"), posterior.get_index("factor")
    if len(periods) < 2:
        raise InputError("A serial correlation needs two periods or more, and there is one.")
    matrices = [correlation_matrices(posterior, f, posterior["time"].values) for f in factors]
    labels = {"factor": factors.values, "period": periods.values, "other_period": periods.values}
    return xr.DataArray(np.stack(matrices, axis=2), labels, ["chain", "draw", *labels])


def forecast_correlations(posterior: xr.Dataset, factors: list[Any], ahead: int) -> xr.DataArray:
    """ρ for each of the next `ahead` steps."""
    if ahead not in range(1, MOST_AHEAD + 1):
        raise InputError(f"`ahead` is a number of steps from 1 to {MOST_AHEAD}. Found {ahead!r}.")
    if posterior.sizes["period"] < 2:
        raise InputError("A forecast needs two periods or more, to show how scores persist.")
    time = float(posterior["time"][-1]) + np.arange(ahead + 1)
    steps = np.stack([step_correlations(posterior, f, time) for f in factors], axis=-1)
    return xr.DataArray(steps, {"factor": factors}, ["chain", "draw", "ahead", "factor"])


def forecast(
    score: xr.DataArray,
    rho: float | xr.DataArray,
    expected: float | xr.DataArray = 0.0,
    seed: int = 1,
) -> xr.DataArray:
    """Draws of the scores 1, 2, … periods on: θ' = m + ρ (θ - m) + √(1 - ρ²) z.

    `rho` has one value for each step along `ahead`, and m is the `expected` score. The units
    that were observed in the last period are those that count as observed in the later ones.
    """
    score, rng = labelled(score), np.random.default_rng(seed)
    rho = xr.DataArray(rho)
    last = score.isel(period=-1).drop_vars(["period", "time"])
    steps, current = [], last
    for step in range(rho.sizes.get("ahead", 1)):
        kept = rho.isel(ahead=step, missing_dims="ignore")
        noise = last.copy(data=rng.standard_normal(last.shape, dtype=np.float32))
        current = (current - expected) * kept + expected + noise * (1 - kept**2) ** 0.5
        steps.append(current.astype(np.float32))
    return labelled(xr.concat(steps, pd.RangeIndex(1, len(steps) + 1, name="period")))


def later_periods(time: pd.Series, ahead: int) -> list[Any]:
    """Labels that follow the index of `time`. Years go on; 2019Q4 or 201912 get "+ 1"."""
    periods, steps = time.index, np.arange(1, ahead + 1)
    if pd.api.types.is_integer_dtype(periods) and periods[-1] < 10_000:
        size = np.diff(periods) / np.diff(time)
        if np.allclose(size, size[0].round()):
            return (periods[-1] + round(size[0]) * steps).tolist()
    return [f"{periods[-1]} + {step}" for step in steps]
