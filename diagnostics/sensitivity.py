"""How far scores and ranks move with the prior on the loadings (section 4.3)."""

import numpy as np
import pandas as pd
import xarray as xr

from casemix.diagnostics.convergence import PARETO_K_ALLOWED, importance_weights
from casemix.diagnostics.scores import labelled, leagues

# Multiples of (π*, c). As in the paper, first their ratio stays, and then π* does.
NEAR = [(0.8, 0.8), (1.25, 1.25), (1, 0.8), (1, 1.25)]  # within reach of reweighting
FAR = [(0.5, 0.5), (2, 2), (1, 0.7), (1, 1.5)]


def loading_log_prior(
    loading: xr.DataArray, signs: xr.DataArray, pi_star: float, c: float, *, paper: bool
) -> xr.DataArray:
    """Up to a constant, for loadings in the units of their prior; see models/between_units.py."""
    if paper:
        return -(((loading - pi_star * signs) / c) ** 2).sum(["measure", "factor"]) / 2
    strength = (loading * signs).sum("measure") / abs(signs).sum("measure")
    rest = (loading - strength * signs) / xr.where(signs != 0, c, c / 2)
    return -((strength / pi_star) ** 2 + (rest**2).sum("measure")).sum("factor") / 2


def reweighted_shifts(score: xr.DataArray, log_ratio: xr.DataArray) -> pd.DataFrame:
    """`score_shifts` under another prior, from the log of its ratio to the fitted one.

    They are blank where the weights are too uneven to tell.
    """
    score = labelled(score)
    weights, k, _ = importance_weights(log_ratio.transpose("chain", "draw").to_numpy())
    after = np.tensordot(weights.astype(score.dtype), score.to_numpy(), 2)
    before = score.to_numpy().mean((0, 1), dtype=float)
    means = (score[:1, :1].copy(data=mean[None, None]) for mean in (before, after))
    return score_shifts(*means, reliable=(k or 0) < PARETO_K_ALLOWED)


def score_shifts(
    score: xr.DataArray, other: xr.DataArray, *, reliable: bool = True
) -> pd.DataFrame:
    """For each factor, the mean and the largest change in observed units' scores and ranks."""
    changes = []
    for before, after in zip(leagues(score), leagues(other), strict=True):
        first, second = (league.draws.mean(0, dtype=float) for league in (before, after))
        ranks = np.abs(before.rank(second) - before.rank(first)).astype(float)
        changes.append(before.table(score=np.abs(second - first), rank=ranks)[before.present])
    table = (
        pd.concat(changes)
        .groupby("factor", sort=False, as_index=False)
        .agg(
            mean_shift=("score", "mean"),
            max_shift=("score", "max"),
            mean_rank_shift=("rank", "mean"),
            max_rank_shift=("rank", "max"),
        )
    )
    if not reliable:
        table.iloc[:, 1:] = np.nan
    return table.assign(reliable=reliable)


def by_prior(shifts: dict[tuple[float, float], pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(shifts, names=["pi_star", "c", "row"]).droplevel("row").reset_index()
