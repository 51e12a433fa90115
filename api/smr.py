"""Standardised ratios, funnel plots and their relatives, as users meet them."""

import time
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from casemix.data.errors import InputError
from casemix.data.provenance import IN_NUMPY
from casemix.data.regression import prepare_regression
from casemix.data.regression_spec import SmrSettings, SmrSpec
from casemix.diagnostics.smr import method_table
from casemix.diagnostics.verdict import Verdict
from casemix.fit import Fit, Model, new_summary
from casemix.fitting.standardise import Method, Standardised
from casemix.published_smr import published_units
from casemix.reports.findings import Overview
from casemix.reports.smr_findings import funnel_findings, headline, smr_findings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def ratios_verdict(ratios: Method) -> Verdict:
    problem = "The regression for expected counts did not converge. Remove rare or extreme terms."
    caution = (
        "Units' casemix goes with their results, so the expected counts use the effects of casemix "
        "within units. They differ from a plain regression's, which would hide real differences."
    )
    corrected = ratios.summary.get("slopes_corrected", False)
    return Verdict([] if ratios.converged else [problem], [caution] if corrected else [])


class RatioFit(Fit):
    """A fit whose table of units starts with their standardised ratios."""

    def units(self) -> pd.DataFrame:
        """A row for each unit; docs/smr.md defines the columns."""
        return self._table("units")

    def plot_funnel(self) -> "Figure":
        """Each ratio against its precision. A unit is outside a limit exactly if it is flagged."""
        from casemix.reports.smr_figures import plot_funnel

        if self.summary["family"] == "continuous":
            raise InputError("A continuous outcome has no ratio to draw in a funnel.")
        return plot_funnel(self.units())


class SmrFit(RatioFit):
    def coefficients(self) -> pd.DataFrame:
        """The casemix terms on the log-odds or log scale, in the data's own units."""
        return self._table("coefficients")

    def methods(self) -> pd.DataFrame:
        """Each method's verdict on each unit, with the units that they `disagree` on first."""
        return self._table("methods")

    def plot_methods(self) -> "Figure":
        """Where the methods disagree."""
        from casemix.reports.smr_figures import plot_methods

        return plot_methods(self.units(), self.methods())

    def _report(self) -> str:
        from casemix.reports.smr_report import smr_report

        return smr_report(self)

    def _overview(self) -> Overview:
        findings = {"Findings": smr_findings(self.summary, self._tables)}
        return Overview(headline("Standardised ratios", self.summary), [], findings)


class PublishedSmrFit(RatioFit):
    def _report(self) -> str:
        from casemix.reports.smr_report import published_smr_report

        return published_smr_report(self)

    def _overview(self) -> Overview:
        title = f"Standardised ratios of {self.summary['n_units']:,} units, from published counts."
        findings = {"Findings": funnel_findings(self.summary, self.units())}
        return Overview(title, [], findings)


class SmrModel(Model, SmrSpec):
    """Observed against expected events in each unit, by the standard methods side by side.

    >>> import casemix as cm
    >>> model = cm.SmrModel("died ~ age + sex", unit="hospital")
    """

    @threadpool_limits.wrap(limits=1, user_api="blas")  # the passes have their own threads
    def fit(self, data: Any, *, progress: bool = True, **settings: Any) -> Any:
        """Fit a pandas or Polars frame, or a file. It is too quick to show any `progress`."""
        started, checked = time.perf_counter(), SmrSettings(**settings)
        if self.estimates:
            units, keys = published_units(self, self.estimates, data)
            keys |= checked.model_dump() | IN_NUMPY
            summary = new_summary("smr", self, Verdict(), started, **keys)
            return PublishedSmrFit(summary, {"units": units}, xr.DataTree())
        rows = prepare_regression(self, data)
        fitted = Standardised(rows)
        ratios = fitted.ratios()
        others = {
            "fixed effects": fitted.fixed_effects(),
            "random intercepts": fitted.hierarchical(),
        }
        verdict = ratios_verdict(ratios) + Verdict(
            cautions=[
                f"The {name} could not be fitted to these data, so their columns are blank."
                for name, method in others.items()
                if not method.converged
            ]
        )
        methods = [ratios, *(method.unless_failed() for method in others.values())]
        units = pd.concat([method.columns for method in methods], axis=1)
        units = units.join(rows.unit_traits, on="unit").assign(trusted=verdict.trusted)
        tables = {
            "units": units,
            "methods": method_table(units),
            "coefficients": fitted.coefficients(),
        }
        keys = {key: value for method in methods for key, value in method.summary.items()}
        keys |= checked.model_dump() | IN_NUMPY
        summary = new_summary("smr", self, verdict, started, **rows.facts, **keys)
        return SmrFit(summary, tables, xr.DataTree())
