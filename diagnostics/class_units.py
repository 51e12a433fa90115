"""The latent class model's columns for each unit: its effect, its class and its rank."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from casemix.data.regression import Regression
from casemix.diagnostics.intervals import LIMITS
from casemix.diagnostics.scores import League


class UnitEffects(NamedTuple):
    """Draws have a row for each replicate or posterior draw."""

    effect: np.ndarray
    p_class: np.ndarray  # (I, T)
    effect_draws: np.ndarray
    resampled_effects: np.ndarray  # the paper's bootstrap; none for Bayes
    p_best_draws: np.ndarray


def ranks(data: Regression, standing: np.ndarray) -> np.ndarray:
    """Within peer groups and along the last axis, where a higher `standing` is better."""
    return League({}, standing, np.ones(len(data.n), dtype=bool), data.peers).ranks


def rank_limits(data: Regression, draws: np.ndarray) -> np.ndarray:
    """The lower limit, the median and the upper limit of each unit's rank."""
    if not len(draws):
        return np.full((3, len(data.n)), np.nan)
    # Ties, as within a unit class or between units without events, fall in a random order.
    tied = draws + np.random.default_rng(0).uniform(0, 1e-5 * draws.std(), draws.shape)
    levels = [LIMITS[0], 0.5, LIMITS[1]]
    return np.quantile(ranks(data, tied), levels, axis=0, method="inverted_cdf")


def _spanning(*limits: np.ndarray) -> np.ndarray:
    """Limits that hold all of these, about the first median that there is."""
    lower, medians, upper = np.stack(limits, axis=1)
    median = medians[np.isnan(medians[:, 0]).argmin()]
    return np.array([np.fmin.reduce(lower), median, np.fmax.reduce(upper)])


def _rank_columns(
    name: str, data: Regression, standing: np.ndarray, limits: np.ndarray
) -> pd.DataFrame:
    rank = ranks(data, standing)
    # An interval holds the rank that it stands beside.
    columns = [rank, np.minimum(limits[0], rank), np.maximum(limits[2], rank), limits[1]]
    names = [name, f"{name}_lower", f"{name}_upper", f"{name}_median"]
    return pd.DataFrame(dict(zip(names, columns, strict=True))).astype("Int64")


def ratio_rank_columns(
    data: Regression, standing: np.ndarray, resampled: np.ndarray, any_spread: np.ndarray
) -> pd.DataFrame:
    """The paper's resampling takes units' noise for real differences, so its limits are widened."""
    papers, sign = rank_limits(data, resampled), 1 if data.higher_is_better else -1
    limits = _spanning(papers, rank_limits(data, sign * any_spread))
    return _rank_columns("smr_rank", data, standing, limits).assign(
        smr_rank_bootstrap_lower=pd.array(papers[0], "Int64"),
        smr_rank_bootstrap_upper=pd.array(papers[2], "Int64"),
    )


def unit_columns(
    data: Regression, found: UnitEffects, any_spread: np.ndarray, *, differ: bool, classified: bool
) -> pd.DataFrame:
    """Intervals span the model's and those of the draws under `any_spread`."""
    sign, unknown = 1 if data.higher_is_better else -1, np.full(len(data.n), np.nan)
    draws = [found.effect_draws, any_spread] if len(found.effect_draws) else []
    limits = _spanning(*(rank_limits(data, sign * d) for d in [found.resampled_effects, *draws]))
    lower = upper = unknown
    # Finding no difference does not show how small one is, and these limits would claim to.
    if differ and draws:
        ends = np.vstack([np.quantile(own, LIMITS, axis=0) for own in draws])
        lower, upper = ends.min(0), ends.max(0)
    if not differ:
        limits[0], limits[2] = 1, pd.Series(data.peers).groupby(data.peers).transform("size")
    p_class = found.p_class if classified and found.p_class.shape[1] > 1 else found.p_class * np.nan
    known = len(found.p_best_draws) and not np.isnan(p_class).all()
    # Units whose class is all but certain have the same effect, but not the same odds of it.
    effect = found.effect.round(12)
    log_odds = np.log(found.p_class[:, [0, -1]].clip(1e-300)) @ [1, -1]
    standing = np.lexsort([log_odds, sign * effect]).argsort()
    table = pd.DataFrame({"p_best_class": p_class[:, 0], "effect": effect})
    table = table.join(_rank_columns("rank", data, standing, limits)).assign(
        effect_lower=lower,
        effect_upper=upper,
        p_best_class_median=np.median(found.p_best_draws, axis=0) if known else unknown,
    )
    return table.assign(**{f"p_class_{t}": p for t, p in enumerate(p_class.T, start=1)})
