"""What can be asked of anything that has draws of scores: a fit, or an average of several."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from casemix.diagnostics import ranks, statements, trends
from casemix.diagnostics.scores import chosen

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Scored(ABC):
    """docs/diagnostics.md defines each table. Higher is better, and rank 1 is best."""

    @property
    @abstractmethod
    def score_draws(self) -> xr.DataArray:
        """Labelled for the functions of `casemix.diagnostics`."""

    @abstractmethod
    def scores(self) -> pd.DataFrame:
        """A row for each unit, period and factor."""

    @abstractmethod
    def _described(self, table: pd.DataFrame) -> pd.DataFrame:
        """With the units' names and peer groups, and the verdict."""

    def rank_distribution(self, period: Any = None, factor: Any = None) -> pd.DataFrame:
        """The probability of each rank for each unit, by default in the last period."""
        draws = chosen(self.score_draws, period=self._period(period), factor=factor)
        return self._described(ranks.rank_distribution(draws))

    def standings(self, q: float = 0.2, period: Any = None) -> pd.DataFrame:
        """The probability of being in the best and in the worst fraction `q`, by period."""
        return self._described(ranks.standings(chosen(self.score_draws, period=period), q))

    def consistency(self, q: float = 0.2, at_least: int | None = None) -> pd.DataFrame:
        """The same for `at_least` so many periods, or by default for all of a unit's."""
        return self._described(ranks.consistency(self.score_draws, q, at_least))

    def trends(self, q: float = 0.2) -> pd.DataFrame:
        """Slopes, Spearman correlations with time, and the chances of staying best or worst."""
        return self._described(trends.trends(self.score_draws, q))

    def factor_correlations(self) -> pd.DataFrame:
        """The correlation between factors' scores in each period."""
        return trends.factor_correlations(self.score_draws)

    def flags(self, fdr: float = 0.05, margin: float = 0.5, period: Any = None) -> pd.DataFrame:
        """Who is better or worse than average by `margin`, at a false discovery rate `fdr`."""
        draws = chosen(self.score_draws, period=period)
        table = statements.flags(draws, fdr, margin, average=0)
        status = table[["unit", "period", "factor"]].merge(self._statuses(), "left").get("status")
        flag = np.where(status == "not rated", "not rated", table["flag"])
        return self._described(table.assign(flag=flag))

    def p_beats(self, unit: Any, other: Any = None) -> pd.DataFrame:
        """The probability that `unit` scores higher than `other`, by default each of the rest."""
        return self._described(statements.p_beats(self.score_draws, unit, other))

    def composite(self, weights: Mapping[str, float] | None = None) -> pd.DataFrame:
        """Scores and ranks for a weighted sum of the factors, by default their mean."""
        factors = self.score_draws.get_index("factor")
        weights = dict.fromkeys(factors, 1 / len(factors)) if weights is None else weights
        return self._described(ranks.score_table(statements.composite(self.score_draws, weights)))

    def plot_scores(self, period: Any = None) -> "Figure":
        """A caterpillar plot of one period, by default the last."""
        from casemix.reports.score_figures import plot_ranked

        return plot_ranked(self._in_period(period), "mean")

    def plot_ranks(self, period: Any = None) -> "Figure":
        """Ranks with their intervals in one period, by default the last."""
        from casemix.reports.score_figures import plot_ranked

        return plot_ranked(self._in_period(period), "rank")

    def plot_rank_distribution(self, period: Any = None) -> "Figure":
        """Every unit's probability of every rank in one period, by default the last."""
        from casemix.reports.score_figures import plot_rank_distribution

        return plot_rank_distribution(self.rank_distribution(period), self._in_period(period))

    def plot_factors(self, first: Any = None, second: Any = None) -> "Figure":
        """The paper's Figure 2: two factors' scores against each other, in each period."""
        from casemix.reports.score_figures import plot_factors

        named = chosen(
            self.score_draws[:1, :1], factor=[f for f in (first, second) if f is not None]
        )
        pair = dict.fromkeys([*named.get_index("factor"), *self.score_draws.get_index("factor")])
        return plot_factors(self.scores(), list(pair)[:2])

    def plot_trajectories(self, units: Any = None) -> "Figure":
        """The paper's Figure 3: scores over time, by default of the units that change most."""
        from casemix.reports.score_figures import plot_trajectories, steepest

        if units is None:
            units = steepest(self.trends())
        shown = chosen(self.score_draws[:1, :1], unit=units)
        time = shown["time"].to_series()
        return plot_trajectories(self.scores(), list(shown.get_index("unit")), time)

    def _statuses(self) -> pd.DataFrame:
        return self.scores().filter(["unit", "period", "factor", "status"])

    def _period(self, period: Any) -> Any:
        return self.score_draws.get_index("period")[-1] if period is None else period

    def _in_period(self, period: Any) -> pd.DataFrame:
        one, scores = chosen(self.score_draws[:1, :1], period=self._period(period)), self.scores()
        return scores[scores["period"].isin(one.get_index("period"))]
