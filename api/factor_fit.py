"""A fitted factor model: its tables, figures and verdict."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.errors import InputError
from casemix.data.stored_panel import require_stored
from casemix.diagnostics import criteria, serial, statements
from casemix.diagnostics.ranks import score_table
from casemix.diagnostics.scores import chosen, labelled
from casemix.diagnostics.tables import summarise
from casemix.fit import Fit
from casemix.reports.findings import Overview, factor_findings, sampling_sentence
from casemix.reports.model_findings import check_sentences, comparison_sentences
from casemix.scored import Scored

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRAITS = ["name", "peer_group"]


class FactorFit(Fit, Scored):
    """docs/diagnostics.md defines its tables."""

    @cached_property
    def score_draws(self) -> xr.DataArray:
        peers = np.asarray(self._traits.get("peer_group", np.zeros(len(self._traits))))
        observed = self._known["observed"]
        return labelled(
            self._posterior["score"].assign_coords(observed=observed, peer_group=("unit", peers))
        )

    # The model

    def scores(self) -> pd.DataFrame:
        """A row for each unit, period and factor. Higher is better, and rank 1 is best."""
        return self._table("scores")

    def parameters(self) -> pd.DataFrame:
        """The parameters that units share, in the data's own units."""
        return self._table("parameters")

    def describe(self) -> pd.DataFrame:
        """The paper's Table 1: units, rows and the mean unit's crude results, by period."""
        table = self._table("description")
        wide = table.pivot(index="quantity", columns="period", values="value")
        return wide.loc[table["quantity"].unique(), table["period"].unique()]

    def loadings(self) -> pd.DataFrame:
        """The paper's Table 2: how much each measure changes with one point of each score."""
        table = summarise(self._posterior["loading"]).assign(sign=self._known["signs"].to_series())
        return table.reset_index()

    def serial_correlations(self) -> pd.DataFrame:
        """The paper's Table 3: each factor's correlation between every two periods."""
        table = summarise(serial.serial_correlation(self._posterior)).reset_index()
        place = self._known["time"].to_series()
        later = table["other_period"].map(place) > table["period"].map(place)
        return table[later].reset_index(drop=True)

    def common_trend(self) -> pd.DataFrame:
        """Each measure's level by period, on its link scale. Scores are relative to this."""
        table, known = summarise(self._posterior["intercept"]), self._known
        table = table[known["measured"].to_numpy().ravel()].reset_index()
        table["time"] = table["period"].map(known["time"].to_series())
        return table.assign(link=table["measure"].map(known["link"].to_series()))

    # What a score rests on

    def reliability(self) -> pd.DataFrame:
        """How much of the variance between units each score resolves, from 0 to 1."""
        between = 1 + self._expected_score().var("unit").mean(["chain", "draw"])
        return self._described(
            statements.reliability(self.score_draws, between.to_series().to_dict())
        )

    def weights(self, unit: Any = None) -> pd.DataFrame:
        """Each measure's implied weight in the scores: over all units, or for one."""
        if unit is None:
            return self._table("weights")
        require_stored("weights" in self.idata.children)
        own = chosen(self.idata["weights"].to_dataset()["weight"], unit=unit)
        return own.to_dataframe().dropna().reset_index()

    def equal_weights(self) -> pd.DataFrame:
        """Scores and ranks beside those of a composite in which all measures count the same."""
        return self._table("equal_weights")

    # Beyond the data

    def forecast(self, ahead: int = 1, factor: Any = None) -> pd.DataFrame:
        """Scores and ranks for each of the next `ahead` periods."""
        score = chosen(self.score_draws[..., -1:, :], factor=factor)
        factors = list(score.get_index("factor"))
        rho = serial.forecast_correlations(self._posterior, factors, ahead)
        expected = self._expected_score().sel(factor=factors)
        later = serial.forecast(score, rho, expected, self.summary["seed"])
        labels = serial.later_periods(self._known["time"].to_series(), ahead)
        table = score_table(later.assign_coords(period=labels)).drop(columns="observed")
        table.insert(2, "ahead", table["period"].map({p: i + 1 for i, p in enumerate(labels)}))
        return self._described(table)

    def score(self, data: Any, *, unit_data: Any = None) -> pd.DataFrame:
        """Score the units and periods in a new table, without sampling again."""
        from casemix.revisits import score_new_rows

        return score_new_rows(self, data, unit_data)

    # Does it fit?

    def criteria(self) -> pd.DataFrame:
        """DIC, WAIC and leave-one-unit-out cross-validation, with standard errors."""
        return criteria.totals(self._table("criteria"))

    def loo(self, *, refit: bool = False) -> pd.DataFrame:
        """Each unit's share of the criteria. `refit` replaces the unreliable ones by refits."""
        if not refit:
            return self._table("criteria")
        from casemix.revisits import refitted_loo

        return refitted_loo(self)

    def comparison(self) -> pd.DataFrame:
        """The paper's Table 4, for a study with a `[compare]` table."""
        if "comparison" not in self._tables:
            raise InputError("This fit was compared with no other. Use `model.compare(data, ...)`.")
        return self._table("comparison")

    def checks(self) -> pd.DataFrame:
        """A posterior predictive p-value for each correlation, across measures and periods."""
        return self._table("correlation_checks")

    def residuals(self) -> pd.DataFrame:
        """Each result against what the others predict for it, the least expected first."""
        return self._table("residuals")

    def unit_residuals(self) -> pd.DataFrame:
        """All of a unit's results against those of a new unit, the least expected first."""
        return self._table("unit_residuals")

    def loading_drift(self) -> pd.DataFrame:
        """For each measure, a test of whether its loadings stay the same over time."""
        return self._table("loading_drift")

    def prior_sensitivity(
        self, refit: bool | Sequence[tuple[float, float]] = False
    ) -> pd.DataFrame:
        """How far scores and ranks move with π* and c.

        By default for small changes, from the fit's own draws. `refit=True` refits with large
        ones, and a list of pairs (π*, c) with those.
        """
        if not refit:
            return self._table("prior_sensitivity")
        from casemix.revisits import refitted_sensitivity

        return refitted_sensitivity(self, None if refit is True else refit)

    # Figures

    def plot_loadings(self) -> "Figure":
        from casemix.reports.model_figures import plot_loadings

        return plot_loadings(self.loadings(), self._known["spread"].to_series())

    def plot_serial_correlations(self) -> "Figure":
        """The paper's Figure 1: the posteriors of some elements of R."""
        from casemix.reports.model_figures import plot_serial_correlations

        return plot_serial_correlations(serial.serial_correlation(self._posterior))

    def plot_checks(self) -> "Figure":
        """The predictive checks, the coverage by period and the residuals."""
        from casemix.reports.model_figures import plot_checks

        return plot_checks(self.checks(), self.summary["coverage_by_period"], self.residuals())

    def _report(self) -> str:
        from casemix.reports.factor_report import factor_report

        return factor_report(self, self._tables)

    def _overview(self) -> Overview:
        sections = {
            "Findings": factor_findings(self._tables["scores"]),
            "Checks": check_sentences(self.summary, self._tables),
            "Comparison": comparison_sentences(self._tables.get("comparison")),
        }
        units, periods = self.summary["n_units"], self.summary["n_periods"]
        title = f"Factor model of {units:,} units in {periods} period{'s' * (periods > 1)}."
        return Overview(title, [sampling_sentence(self.summary)], sections)

    @cached_property
    def _known(self) -> xr.Dataset:
        return self.idata["constant_data"].to_dataset()

    @cached_property
    def _posterior(self) -> xr.Dataset:
        return self.idata["posterior"].to_dataset().assign_coords(time=self._known["time"])

    @cached_property
    def _traits(self) -> pd.DataFrame:
        return self._tables["scores"].drop_duplicates("unit").set_index("unit").filter(TRAITS)

    def _described(self, table: pd.DataFrame) -> pd.DataFrame:
        # The verdict travels with tables that are often passed on alone.
        return table.join(self._traits, on="unit").assign(trusted=self.trusted)

    def _expected_score(self) -> xr.DataArray:
        if "unit_slope" not in self._posterior:
            return xr.zeros_like(self._posterior["score"].isel(period=0, drop=True))
        require_stored("unit_design" in self._known)
        return xr.dot(self._posterior["unit_slope"], self._known["unit_design"], dim="unit_term")
