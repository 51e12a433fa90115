"""What can be said of a unit in a period: who stands out, who beats whom, and how surely."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.errors import InputError
from casemix.diagnostics.scores import by_unit, check_fraction, chosen, labelled, leagues, position


def flags(
    score: xr.DataArray, fdr: float = 0.05, margin: float = 0.5, average: float | None = None
) -> pd.DataFrame:
    """Units that are `better` or `worse` by `margin` than the `average` (or their own mean).

    In each period and factor, the list is the longest in which the expected share of wrong
    flags is at most `fdr`. `q_value` is that share when the list ends at this unit. Nobody is
    exactly average, so a margin of 0 flags most units, some of them on little evidence.
    """
    check_fraction("fdr", fdr)
    if not margin >= 0:
        raise InputError(f"`margin` is a distance from the average, so 0 or more. Found {margin}.")
    tables = []
    for league in leagues(score):
        if average is None:
            present = league.draws[:, league.present]
            gap = league.draws - present.sum(1, keepdims=True) / max(present.shape[1], 1)
        else:
            gap = league.draws - average
        better, worse = (gap > margin).mean(0), (gap < -margin).mean(0)
        wrong = league.where_present(1 - np.maximum(better, worse))
        ordered = np.sort(wrong[league.present])
        share = np.append(np.nan, ordered.cumsum() / np.arange(1, len(ordered) + 1))
        q_value = league.where_present(share[np.searchsorted(ordered, wrong, side="right")])
        # Sure flags leave room in the average for others that are more likely wrong than right.
        listed = (q_value <= fdr) & (wrong < 0.5)
        side = np.where(better > worse, "better", "worse")
        tables.append(
            league.table(
                flag=np.select([listed, league.present], [side, "as expected"], "no data"),
                p_better=league.where_present(better),
                p_worse=league.where_present(worse),
                q_value=q_value,
            )
        )
    return by_unit(tables)


def p_beats(score: xr.DataArray, unit: Any, other: Any = None) -> pd.DataFrame:
    """The probability that `unit` scores higher than `other`, by default each of the others.

    It is blank for a period in which either has no data.
    """
    score = labelled(score)
    own = position(score, "unit", unit)
    others = np.arange(score.sizes["unit"]) if other is None else [position(score, "unit", other)]
    if not len(others := np.setdiff1d(others, own)):
        raise InputError(f"Name another unit to compare {str(unit)!r} with.")
    tables = []
    for league in leagues(score if other is None else score.isel(unit=sorted([own, *others]))):
        first = league.labels["unit"].get_loc(score.get_index("unit")[own])
        wins = league.where_present((league.draws[:, [first]] > league.draws).mean(0))
        table = league.table(probability=wins if league.present[first] else np.nan).drop(first)
        table = table.rename(columns={"unit": "other"})
        table.insert(0, "unit", league.labels["unit"][first])
        tables.append(table)
    return by_unit(tables)


def composite(score: xr.DataArray, weights: Mapping[Any, float]) -> xr.DataArray:
    """Draws of Σ weight · score, observed where every factor with a weight is."""
    if not isinstance(weights, Mapping):
        raise InputError('Give the weights by factor: {"inpatient": 0.7, "outpatient": 0.3}.')
    values = np.array(list(weights.values()), dtype=float)
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise InputError(f"Weights are 0 or more, and one must be positive. Found {dict(weights)}.")
    score = chosen(labelled(score), factor=[name for name in weights if weights[name]])
    total = score.isel(factor=[0]).copy(data=score.to_numpy() @ values[values > 0, None])
    observed = score["observed"].all("factor")
    return labelled(total.assign_coords(observed=observed, factor=["composite"]))


def reliability(score: xr.DataArray, variance: Mapping[Any, float] | None = None) -> pd.DataFrame:
    """The share of the variance between units that a unit's data resolve, from 0 to 1.

    `variance` is by factor. By default it is that of the units' scores within a draw.
    """
    tables = []
    for league in leagues(score):
        between = (
            variance[league.labels["factor"]]
            if variance
            else np.nanvar(league.draws, 1, ddof=1).mean()
        )
        unresolved = league.draws.var(0, ddof=1, dtype=float) / between
        tables.append(league.table(reliability=(1 - unresolved).clip(0), observed=league.present))
    return by_unit(tables)
