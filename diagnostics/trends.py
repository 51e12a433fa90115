"""How units' scores move over time (eq. 2.14), and together (eq. 2.15)."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.errors import InputError
from casemix.diagnostics.ranks import consistency
from casemix.diagnostics.scores import labelled
from casemix.diagnostics.tables import moments

VALUES_AT_ONCE = 4_000_000
COLUMNS = ["unit", "factor", "slope", "p_improving", "p_always_top", "p_always_bottom"]


def trends(score: xr.DataArray, q: float = 0.2) -> pd.DataFrame:
    """Each unit's slope and Spearman correlation with time, and eqs. 2.12-2.13.

    Only the periods in which a unit was observed count. A unit with one has no trend.
    """
    if labelled(score).sizes["period"] < 2:
        raise InputError(
            "A trend needs two periods or more, and there is one. `standings` gives the chances "
            "of being among the best or worst in it."
        )
    return trend_table(score, q)


def trend_table(score: xr.DataArray, q: float = 0.2) -> pd.DataFrame:
    """`trends`, blank where there is only one period."""
    score = labelled(score)
    table = consistency(score, q)
    table = table.rename(columns={"p_top": "p_always_top", "p_bottom": "p_always_bottom"})
    width, parts = max(1, VALUES_AT_ONCE // score.isel(unit=0).size), []
    for start in range(0, score.sizes["unit"], width):
        some = score.isel(unit=slice(start, start + width)).transpose(..., "factor", "period")
        observed = some["observed"].to_numpy().reshape(-1, score.sizes["period"])
        draws = some.to_numpy().reshape(-1, *observed.shape)
        parts.append(_trend_columns(draws, observed, score["time"].to_numpy()))
    table = table.join(pd.concat(parts, ignore_index=True))
    return table[[*COLUMNS, *table.columns.drop(COLUMNS)]]


def _trend_columns(draws: np.ndarray, observed: np.ndarray, time: np.ndarray) -> pd.DataFrame:
    """From draws (draws, series, periods)."""
    n = observed.sum(1, keepdims=True)
    centred = observed * (time - (observed * time).sum(1, keepdims=True) / n.clip(1))
    weight = centred / (centred**2).sum(1, keepdims=True).clip(1e-300)
    slope = np.einsum("sut,ut->su", np.where(observed, draws, 0), weight)

    # Periods without data sort last. The rest give the time rank of each score rank.
    order = np.where(observed, draws, np.inf).argsort(-1)
    by_time = np.where(observed, time, np.inf).argsort(1).argsort(1)
    time_rank = np.take_along_axis(by_time[None], order, -1)
    place, n = np.arange(len(time)), n[:, 0]
    squares = ((time_rank - place) ** 2 * (place < n[:, None])).sum(-1)
    spearman = 1 - 6 * squares / (n * (n**2 - 1)).clip(1)

    summary = moments(slope)
    columns = {
        "slope": summary["mean"],
        "p_improving": (slope > 0).mean(0),
        "slope_lower": summary["lower"],
        "slope_upper": summary["upper"],
        "spearman": spearman.mean(0),
        "p_spearman_positive": (spearman > 0).mean(0),
        "p_spearman_negative": (spearman < 0).mean(0),
    }
    return pd.DataFrame({name: np.where(n > 1, v, np.nan) for name, v in columns.items()})


def factor_correlations(score: xr.DataArray) -> pd.DataFrame:
    """The correlation between two factors' scores in each period, over the units with both."""
    score, rows = labelled(score), []
    factors, periods = score.get_index("factor"), score.get_index("period")
    if len(factors) < 2:
        raise InputError("A correlation between factors needs two factors, and there is one.")
    for pair, t in product(combinations(range(len(factors)), 2), range(len(periods))):
        both = score.isel(period=t, factor=list(pair))
        both = both.isel(unit=both["observed"].all("factor").to_numpy())
        labels = {"factor": factors[pair[0]], "other_factor": factors[pair[1]]}
        rows.append(labels | {"period": periods[t], "units": both.sizes["unit"]})
        if both.sizes["unit"] > 2:
            first, second = (both.isel(factor=f, drop=True) for f in (0, 1))
            draws = xr.corr(first, second, "unit").to_numpy().ravel()
            rows[-1] |= moments(draws) | {"p_positive": (draws > 0).mean()}
    columns = "factor other_factor period units mean sd lower upper p_positive".split()
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[4:], float))
