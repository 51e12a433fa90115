"""Tidy tables from labelled draws. Intervals are 95% and equal-tailed."""

import numpy as np
import pandas as pd
import xarray as xr

from casemix.diagnostics.verdict import element_name

LIMITS = (0.025, 0.975)


def _moments(draws: np.ndarray) -> dict[str, np.ndarray]:
    """Of draws along the first axis."""
    lower, upper = np.quantile(draws, LIMITS, axis=0).astype(float)
    mean, sd = draws.mean(0, dtype=float), draws.std(0, ddof=1, dtype=float)
    return {"mean": mean, "sd": sd, "lower": lower, "upper": upper}


def summarise(draws: xr.DataArray) -> pd.DataFrame:
    """Mean, sd, lower and upper, indexed by the variable's own dimensions."""
    draws = draws.transpose("chain", "draw", ...)
    index = pd.MultiIndex.from_product([draws.get_index(dim) for dim in draws.dims[2:]])
    return pd.DataFrame(_moments(draws.to_numpy().reshape(-1, len(index))), index)


def parameter_table(
    posterior: xr.Dataset, convergence: dict[str, xr.Dataset], informed: xr.DataArray
) -> pd.DataFrame:
    """A row for each parameter, except where `informed` says that it only repeats its prior."""
    tables = []
    for name, draws in posterior.items():
        table = summarise(draws)
        for statistic in ("ess_bulk", "r_hat"):
            table[statistic] = convergence[str(name)][statistic].to_numpy().ravel()
        if set(informed.dims) <= set(draws.dims):
            table = table[
                informed.broadcast_like(convergence[str(name)]["r_hat"]).to_numpy().ravel()
            ]
        table.insert(0, "parameter", [element_name(str(name), labels) for labels in table.index])
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def score_table(score: xr.DataArray, observed: xr.DataArray, peers: np.ndarray) -> pd.DataFrame:
    """Scores, and ranks among the units of one peer group that were `observed` in the period.

    Rank 1 is best. `rank` orders the posterior means, and its limits come from ranking each draw.
    """
    tables, units = [], score.get_index("unit")
    for period in score.get_index("period"):
        for factor in score.get_index("factor"):
            at = {"period": period, "factor": factor}
            draws = score.sel(at).transpose(..., "unit").to_numpy().reshape(-1, len(units)).copy()
            moments, present = _moments(draws), observed.sel(at).to_numpy()
            ranks = np.full((4, len(units)), np.nan)
            for group in np.unique(peers[present]):
                members = present & (peers == group)
                by_draw = _ranks(draws[:, members])
                ranks[0, members] = _ranks(moments["mean"][None, members])[0]
                ranks[1:3, members] = np.quantile(by_draw, LIMITS, axis=0, method="inverted_cdf")
                ranks[3, members] = members.sum()
            names = ["rank", "rank_lower", "rank_upper", "units_ranked"]
            columns = {name: pd.array(r, "Int64") for name, r in zip(names, ranks, strict=True)}
            tables.append(
                pd.DataFrame({"unit": units, **at, **moments, **columns, "observed": present})
            )
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _ranks(scores: np.ndarray) -> np.ndarray:
    ranks = np.empty(scores.shape, dtype=np.int32)
    np.put_along_axis(ranks, (-scores).argsort(1), np.arange(1, scores.shape[1] + 1)[None], axis=1)
    return ranks
