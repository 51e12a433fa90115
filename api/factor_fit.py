"""A fitted factor model: its tables, figures and verdict, and the way to and from a folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from casemix.data.errors import InputError, suggestion
from casemix.data.results import new_results, read_results, write_tables
from casemix.diagnostics.tables import summarise
from casemix.reports.findings import factor_findings, fit_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class UntrustedFitWarning(UserWarning):
    """A fit finished, but its results must not be used. `fit.summary["problems"]` says why."""


@dataclass(frozen=True, repr=False, eq=False)
class FactorFit:
    """Print it for the findings and the verdict. `idata` holds the draws, for ArviZ."""

    summary: dict[str, Any]
    _tables: dict[str, pd.DataFrame]
    idata: xr.DataTree

    @property
    def trusted(self) -> bool:
        return bool(self.summary["trusted"])

    def scores(self) -> pd.DataFrame:
        """A row for each unit, period and factor. Higher is better, and rank 1 is best."""
        return self._tables["scores"].copy()

    def parameters(self) -> pd.DataFrame:
        """The parameters that units share, in the data's own units."""
        return self._tables["parameters"].copy()

    def loadings(self) -> pd.DataFrame:
        """How much each measure changes with one standard deviation of each factor."""
        table = summarise(self.idata["posterior/loading"])  # type: ignore[arg-type]
        return table.assign(sign=self.idata["constant_data/signs"].to_series()).reset_index()

    def common_trend(self) -> pd.DataFrame:
        """Each measure's level by period, on its link scale. Scores are relative to this."""
        table = summarise(self.idata["posterior/intercept"])  # type: ignore[arg-type]
        known = self.idata["constant_data"]
        table = table[known["measured"].to_numpy().ravel()].reset_index()
        table["time"] = table["period"].map(known["time"].to_series())
        return table.assign(link=table["measure"].map(known["link"].to_series()))

    def plot_ranks(self, period: Any = None) -> "Figure":
        """Ranks with their intervals in one period, by default the last."""
        from casemix.reports.figures import plot_ranked

        return plot_ranked(self._in_period(period), "rank")

    def plot_scores(self, period: Any = None) -> "Figure":
        """Scores with their intervals in one period, by default the last."""
        from casemix.reports.figures import plot_ranked

        return plot_ranked(self._in_period(period), "mean")

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write the results folder. `overwrite` replaces earlier results, and nothing else."""
        folder = Path(folder).expanduser()
        with new_results(folder, self.summary, overwrite=overwrite) as draft:
            self._write(draft)
        return folder

    def _write(self, folder: Path) -> None:
        from casemix.reports.factor_report import factor_report

        write_tables(folder, self._tables, self.idata)
        page = factor_report(self.summary, self._tables, self.loadings(), self.common_trend())
        (folder / "report.html").write_text(page, encoding="utf-8")

    def _in_period(self, period: Any) -> pd.DataFrame:
        scores = self._tables["scores"]
        labels = scores["period"].astype(str)
        chosen = labels.iloc[-1] if period is None else str(period)
        if not (labels == chosen).any():
            raise InputError(
                f"There is no period {chosen!r}. {suggestion(chosen, labels.unique())}"
            )
        return scores[labels == chosen]

    def __repr__(self) -> str:
        return fit_text(self.summary, factor_findings(self._tables["scores"]))


def load(folder: str | Path) -> FactorFit:
    """Open a results folder."""
    return FactorFit(*read_results(Path(folder).expanduser()))
