"""Ranks, and the chances of being among the best or worst (eqs. 2.12-2.13).

A unit is ranked among those of its peer group that were observed in the period. Rank 1 is best.
"""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from casemix.data.errors import InputError
from casemix.diagnostics import any_spread
from casemix.diagnostics.intervals import LIMITS
from casemix.diagnostics.scores import League, by_unit, check_fraction, labelled, leagues
from casemix.diagnostics.tables import moments

OUTLIER_LEVEL = 0.01


def score_table(score: xr.DataArray) -> pd.DataFrame:
    """Scores and ranks. `rank` orders the posterior means; its limits come from each draw's.

    Under a normal prior, outliers make the other units seem to differ more than they do.
    Where there are any, the limits also span those under a spread with heavy tails.
    """
    tables = []
    for league in leagues(score):
        summary = moments(league.draws)
        lower, upper = _limits(league.ranks)
        if (heavy := _with_heavy_tails(league)) is not None:
            wider = _limits(league.rank(heavy))
            lower, upper = np.minimum(lower, wider[0]), np.maximum(upper, wider[1])
        ranks = {
            "rank": league.rank(summary["mean"]),
            "rank_lower": lower,
            "rank_upper": upper,
            "units_ranked": league.size,
        }
        counts = {name: pd.array(league.where_present(r), "Int64") for name, r in ranks.items()}
        tables.append(league.table(**summary, **counts, observed=league.present))
    return by_unit(tables)


def _limits(ranks: np.ndarray) -> np.ndarray:
    return np.quantile(ranks, LIMITS, axis=0, method="inverted_cdf")


def _with_heavy_tails(league: League) -> np.ndarray | None:
    """Draws from what each unit's posterior knows beyond the prior. None without outliers."""
    if league.present.sum() < 5:
        return None
    draws = league.draws[:, league.present]
    sd = draws.std(1, keepdims=True)
    if not (varied := sd[:, 0] > 0).any():
        return None
    standard = (draws - draws.mean(1, keepdims=True))[varied] / sd[varied]
    mean, reliability = standard.mean(0), (1 - standard.var(0, dtype=float)).clip(0.05, 1 - 1e-6)
    if not _has_outliers(mean / np.sqrt(reliability)):
        return None
    scores, se = np.zeros((any_spread.DRAWS, len(league.size))), np.sqrt(1 / reliability - 1)
    scores[:, league.present] = any_spread.shrunk_draws(mean / reliability, se, seed=0)
    return scores


def _has_outliers(z: np.ndarray) -> bool:
    """By Rosner's test of up to a fifth of the units, if they swell the variance by a quarter."""
    ordered = z[np.argsort(np.abs(z - np.median(z)))]
    rest = np.arange(len(z) - len(z) // 5, len(z))  # how many lie nearer than each suspect
    mean, square = (np.cumsum(ordered**power)[rest - 1] / rest for power in (1, 2))
    variance = (square - mean**2) * rest / (rest - 1)
    t = stdtrit(rest - 1, OUTLIER_LEVEL / 2 / (rest + 1))
    outlying = (ordered[rest] - mean) ** 2 > t**2 * variance * (1 + 1 / rest)
    return bool((outlying & (z.var(ddof=1) > 1.25 * variance)).any())


def rank_distribution(score: xr.DataArray) -> pd.DataFrame:
    """The probability of each rank. Ranks that no draw gave a unit have no row."""
    tables = []
    for league in leagues(score):
        width = league.size.max() + 1
        cells = (league.ranks + width * np.arange(len(league.size)))[:, league.present]
        cell, count = np.unique(cells, return_counts=True)
        unit, rank = league.labels["unit"][cell // width], cell % width
        tables.append(league.table(unit=unit, rank=rank, probability=count / len(cells)))
    return pd.concat(tables, ignore_index=True)


def standings(score: xr.DataArray, q: float = 0.2) -> pd.DataFrame:
    """The probability of being in the best and in the worst fraction `q`, in each period."""
    check_fraction("q", q)
    tables = []
    for league in leagues(score):
        top, bottom = (league.where_present(side.mean(0)) for side in league.extremes(q))
        tables.append(league.table(p_top=top, p_bottom=bottom))
    return by_unit(tables)


def consistency(score: xr.DataArray, q: float = 0.2, at_least: int | None = None) -> pd.DataFrame:
    """The probability of being in the best or worst fraction `q` in `at_least` so many periods.

    By default, in every one of the `periods` in which the unit was observed.
    """
    check_fraction("q", q)
    score, tables = labelled(score), []
    if at_least is not None and at_least not in range(1, score.sizes["period"] + 1):
        raise InputError(
            f"`at_least` is a number of periods from 1 to {score.sizes['period']}. "
            f"Found {at_least!r}."
        )
    for index, factor in enumerate(score.get_index("factor")):
        own = score.isel(factor=slice(index, index + 1))
        times = sum(np.array(league.extremes(q), np.int16) for league in leagues(own))
        periods = own["observed"].to_numpy().sum((1, 2))
        top, bottom = np.where(periods > 0, np.mean(times >= (at_least or periods), 1), np.nan)
        columns = {"p_top": top, "p_bottom": bottom, "periods": periods}
        tables.append(pd.DataFrame({"unit": score.get_index("unit"), "factor": factor} | columns))
    return by_unit(tables)
