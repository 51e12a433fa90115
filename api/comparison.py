"""Several fits of the same data: which predicts best, and their scores averaged."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.errors import InputError
from casemix.data.estimates_spec import has_values
from casemix.data.stored_panel import require_stored
from casemix.diagnostics.criteria import comparison_table, stacked_draws, stacking_weights
from casemix.diagnostics.ranks import score_table
from casemix.factor_fit import FactorFit
from casemix.reports.findings import bullets
from casemix.reports.model_findings import comparison_sentences
from casemix.scored import Scored

WITHIN_UNITS = ["casemix", "outcomes", "estimates"]  # the keys that define η̂
SHOWN = ["model", "dic", "p_d", "elpd_loo_diff", "elpd_loo_diff_se", "weight"]


class Comparison(Scored):
    """`table()` is the paper's Table 4. Scores, and all statements about them, are stacked.

    Stacking averages over the trusted `fits` that have the same factors as the first.
    """

    def __init__(self, fits: Mapping[str, FactorFit], *, refit: bool) -> None:
        self.fits = dict(fits)
        (first, self._first), *others = self.fits.items()
        for name, other in others:
            if not _same_data(self._first, other):
                raise InputError(
                    f"{first!r} and {name!r} were fitted to different data, or with different "
                    "outcomes or casemix, so their criteria cannot be compared."
                )
        self._by_unit = {name: fit.loo(refit=refit) for name, fit in self.fits.items()}
        signs = self._first._known["signs"]
        alike = [name for name, fit in self.fits.items() if fit._known["signs"].equals(signs)]
        stacked = [name for name in alike if self.fits[name].trusted]
        self.trusted = bool(stacked)
        self._weights = stacking_weights({name: self._by_unit[name] for name in stacked or alike})

    def table(self) -> pd.DataFrame:
        trusted = [name for name, fit in self.fits.items() if fit.trusted]
        table = comparison_table(self._by_unit, eligible=trusted)
        names = table["model"]
        return table.assign(weight=names.map(self._weights), trusted=names.isin(trusted))

    @cached_property
    def score_draws(self) -> xr.DataArray:
        draws = {name: self.fits[name].score_draws for name in self._weights.index}
        return stacked_draws(draws, self._weights)

    def scores(self) -> pd.DataFrame:
        return self._described(score_table(self.score_draws).merge(self._statuses(), "left"))

    def with_first_fit(self) -> FactorFit:
        """The first fit, with the comparison among its tables and in its report."""
        tables = {"comparison": self.table(), "stacked_scores": self.scores()}
        return FactorFit(self._first.summary, self._first._tables | tables, self._first.idata)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        return self.with_first_fit().save(folder, overwrite=overwrite)

    def _statuses(self) -> pd.DataFrame:
        return self._first._statuses()

    def _described(self, table: pd.DataFrame) -> pd.DataFrame:
        return self._first._described(table).assign(trusted=self.trusted)

    def __repr__(self) -> str:
        table = self.table()
        text = table[SHOWN].to_string(index=False, float_format="{:.2f}".format, na_rep="")
        return "\n\n".join([text, *bullets("Comparison", comparison_sentences(table))])

    def _repr_html_(self) -> str:
        from casemix.reports.model_tables import comparison_table
        from casemix.reports.notebook import notebook_html

        table = self.table()
        found = {"Findings": comparison_sentences(table)}
        title = f"Comparison of {len(table)} models"
        return notebook_html(title, comparison_table(table[SHOWN]), sections=found)


def _same_data(first: FactorFit, second: FactorFit) -> bool:
    """By the cells' crude results, since one table can come in many files and row orders."""
    require_stored("crude" in first._known and "crude" in second._known)
    crude, other = (fit._known["crude"].sortby("measure") for fit in (first, second))
    return (
        all(first.summary["study"].get(k) == second.summary["study"].get(k) for k in WITHIN_UNITS)
        and first.summary["rows_used"] == second.summary["rows_used"]
        and all(crude.get_index(dim).equals(other.get_index(dim)) for dim in crude.dims)
        and np.allclose(crude, other, rtol=1e-7, atol=0, equal_nan=True)
        and _same_errors(first, second)
    )


def _same_errors(first: FactorFit, second: FactorFit) -> bool:
    if not has_values(first.summary["study"]):
        return True
    own, other = (fit.idata["evidence/part_0/precision"].to_numpy() for fit in (first, second))
    return np.allclose(own, other, rtol=1e-7, atol=0)


def compare(
    fits: Mapping[str, FactorFit] | Sequence[FactorFit], *, refit: bool = False
) -> Comparison:
    """Compare fits of the same data. `refit` is as in `FactorFit.loo`."""
    if not isinstance(fits, Mapping):
        fits = {f"model {number}": fit for number, fit in enumerate(fits, start=1)}
    if len(fits) < 2 or not all(isinstance(fit, FactorFit) for fit in fits.values()):
        raise InputError('Give two fits or more: compare({"markov": fit, "independent": other}).')
    return Comparison(fits, refit=refit)
