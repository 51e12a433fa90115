"""How much each measure counts in a score, beside a composite in which all count the same."""

import numpy as np
import pandas as pd
import xarray as xr

from casemix.diagnostics.scores import by_unit, leagues


def implied_weights(response: xr.DataArray, signs: xr.DataArray) -> xr.DataArray:
    """Each measure's share, from the scores' `response` to it being one standard deviation higher.

    A weight is negative where doing better on a listed measure lowers the score.
    """
    towards_better = (response * signs).where(signs != 0, abs(response))
    total = abs(response).sum("measure")
    return (towards_better / total.where(total > 0)).transpose(..., "factor", "measure")


def weight_table(weights: xr.DataArray, signs: xr.DataArray) -> pd.DataFrame:
    """The mean weight over units and periods, the range of the middle 80%, and an equal one."""
    cells, listed = ["unit", "period"], signs != 0
    columns = {
        "weight": weights.mean(cells),
        "weight_low": weights.quantile(0.1, cells).drop_vars("quantile"),
        "weight_high": weights.quantile(0.9, cells).drop_vars("quantile"),
        "equal_weight": listed / listed.sum("measure"),
    }
    return xr.Dataset(columns).to_dataframe(["factor", "measure"]).reset_index()


def equal_weight_table(
    result: xr.DataArray, signs: xr.DataArray, score: xr.DataArray
) -> pd.DataFrame:
    """The mean of a unit's standardised results on a factor's measures, and both its ranks.

    Nothing is shrunk, so small units reach the extremes by chance.
    """
    spread = result.std("unit")
    standard = ((result - result.mean("unit")) / spread.where(spread > 0)).fillna(0 * result)
    composite, tables = (standard * signs.where(signs != 0)).mean("measure"), []
    for league in leagues(score):
        own = composite.sel({dim: league.labels[dim] for dim in ("period", "factor")}).to_numpy()
        mean = league.draws.mean(0, dtype=float)
        rank, equal_rank = (
            pd.array(league.where_present(league.rank(np.nan_to_num(v))), "Int64")
            for v in (mean, own)
        )
        tables.append(league.table(score=mean, rank=rank, composite=own, composite_rank=equal_rank))
    return by_unit(tables)
