"""The tables and figures that judge a risk model, which a fit and a later validation share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from casemix.data.equation import Equation
from casemix.data.errors import InputError, suggestion
from casemix.data.predictors import Predictors
from casemix.data.risk_spec import ValidationSpec
from casemix.data.samples import Sample
from casemix.diagnostics.discrimination import Outcomes
from casemix.diagnostics.validation import EVERYONE, single_predictor_table, validation_tables
from casemix.reports.findings import bullets
from casemix.reports.risk_findings import performance_sentences

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Tables = dict[str, pd.DataFrame]
COMPARED = 5  # of the model's own predictors, the strongest


def outcomes(sample: Sample) -> Outcomes:
    weight = np.ones(len(sample.y)) if sample.weight is None else sample.weight
    return Outcomes(sample.y, weight, sample.group)


def judge(
    eta: np.ndarray, sample: Sample, spec: ValidationSpec, name: str, of_subgroup: Any = None
) -> Tables:
    return validation_tables(eta, outcomes(sample), sample.strata, spec.review, name, of_subgroup)


def against_single_predictors(
    equation: Equation,
    predictors: Predictors,
    eta: np.ndarray,
    sample: Sample,
    spec: ValidationSpec,
    name: str,
) -> Tables:
    """A predictor of the model ranks patients by its own part of the log-odds."""
    parts = predictors.strongest_first(equation)
    strongest = list(parts)[:COMPARED]
    scores = {" × ".join(columns): parts[columns] for columns in strongest if len(parts) > 1}
    for column in spec.compare_with:
        values = sample.table.numbers(column)
        known = ~np.isnan(values)
        falls = known.any() and (values[known] - values[known].mean()) @ eta[known] < 0
        scores[column] = -values if falls else values  # turned by the model, not by the outcomes
    return {"single_predictors": single_predictor_table(eta, scores, outcomes(sample), name)}


def stacked(parts: Iterable[Tables]) -> Tables:
    found: dict[str, list[pd.DataFrame]] = {}
    for tables in parts:
        for name, table in tables.items():
            found.setdefault(name, []).append(table)
    return {
        name: pd.concat([t for t in tables if len(t)] or tables, ignore_index=True)
        for name, tables in found.items()
    }


class Validated:
    """`sample` is apparent, cross-validated or validation; docs/validation.md has the columns."""

    _tables: Tables

    def _rows(self, name: str, by: str | None) -> pd.DataFrame:
        table, groupings = self._tables[name], self.subgroups()["by"].unique()
        if by not in (None, EVERYONE, *groupings):
            raise InputError(f"{by!r} is no subgroup or site. {suggestion(str(by), groupings)}")
        return table[table["by"] == (by or EVERYONE)].reset_index(drop=True)

    def performance(self) -> pd.DataFrame:
        """The C-statistic, calibration and the Brier score, with a row for each sample."""
        return self._rows("performance", None).drop(columns=["by", "level"])

    def subgroups(self) -> pd.DataFrame:
        """The same, for each subgroup and site."""
        return self._tables["performance"].query("by != 'all'").reset_index(drop=True)

    def review(self, by: str | None = None) -> pd.DataFrame:
        """What a team finds among the highest risks. `by` names a subgroup or the site."""
        return self._rows("review", by)

    def curves(self, by: str | None = None) -> pd.DataFrame:
        """The ROC and precision-recall curves."""
        return self._rows("curves", by)

    def calibration(self, by: str | None = None) -> pd.DataFrame:
        """The smooth curve of observed against predicted risk."""
        return self._rows("calibration", by)

    def decisions(self, by: str | None = None) -> pd.DataFrame:
        """The net benefit of acting from each threshold up."""
        return self._rows("decisions", by)

    def single_predictors(self) -> pd.DataFrame:
        """What the model gains over its strongest predictors, and those in `compare_with`."""
        return self._tables["single_predictors"].copy()

    def plot_roc(self) -> "Figure":
        from casemix.reports.risk_figures import plot_roc

        return plot_roc(self.curves(), self.performance())

    def plot_calibration(self) -> "Figure":
        from casemix.reports.risk_figures import plot_calibration

        return plot_calibration(self.calibration())

    def plot_decisions(self) -> "Figure":
        from casemix.reports.risk_figures import plot_decisions

        return plot_decisions(self.decisions())


@dataclass(frozen=True, repr=False, eq=False)
class Validation(Validated):
    """A saved or published model, judged on a table."""

    _tables: Tables
    notes: list[str]

    def __repr__(self) -> str:
        found = bullets("Findings", performance_sentences(self._tables))
        return "\n\n".join([*found, *bullets("Data", self.notes)])

    def _repr_html_(self) -> str:
        from casemix.reports.model_tables import performance_table
        from casemix.reports.notebook import notebook_html

        found = {"Findings": performance_sentences(self._tables), "Data": self.notes}
        return notebook_html("Validation", performance_table(self.performance()), sections=found)
