"""The multilevel latent class model, as users meet it."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from casemix.data.errors import InputError, suggestion
from casemix.data.regression import prepare_regression, refuse_too_many_classes
from casemix.data.regression_spec import LatentClassSettings, LatentClassSpec
from casemix.fit import Model, new_summary
from casemix.fitting.standardise import Standardised
from casemix.reports.class_findings import class_findings, method_sentences, withheld_sentences
from casemix.reports.findings import Overview
from casemix.reports.smr_findings import headline
from casemix.smr import RatioFit, ratios_verdict

if TYPE_CHECKING:
    import pymc as pm
    from matplotlib.figure import Figure

FIRST_COLUMNS = (
    "unit n observed expected smr smr_lower smr_upper flag "
    "p_best_class effect rank rank_lower rank_upper smr_rank"
).split()


class LatentClassFit(RatioFit):
    """Whatever the data do not identify is blank, and `status` or the printed fit says why."""

    def parameters(self) -> pd.DataFrame:
        """All that units share, in the data's own units."""
        return self._table("parameters")

    def classes(self) -> pd.DataFrame:
        """The paper's Table 1: each patient class's size, prevalences and odds ratios."""
        return self._table("classes")

    def modal_classes(self, by: str | None = None) -> pd.DataFrame:
        """The paper's Table 2: patients and their outcomes by likeliest class, and a category.

        A patient's outcome helps to choose the class, so this describes and does not predict.
        """
        if "modal_classes" not in self._tables:
            raise InputError("This fit identified no patient classes to put patients in.")
        table = self._table("modal_classes")
        if by is not None and by not in (columns := table["column"].unique()[1:]):
            raise InputError(f"{by!r} is not a category in the formula. {suggestion(by, columns)}")
        return table[table["column"] == (by or "")].drop(columns="column").reset_index(drop=True)

    def ranks(self) -> pd.DataFrame:
        """The paper's Table 3: ranks by the model beside ranks by the standardised ratio."""
        columns = "^(unit|name|peer_group|trusted)$|^p_best_class|rank"
        return self.units().filter(regex=columns).sort_values("rank", ignore_index=True)

    def selection(self) -> pd.DataFrame:
        """The criteria of each model that was tried."""
        if "selection" not in self._tables:
            raise InputError("This fit had no choice of classes. Use `model.select(data)`.")
        return self._table("selection")

    def plot_ranks(self) -> "Figure":
        """The paper's Figure 1: both ranks with their intervals."""
        from casemix.reports.smr_figures import plot_two_ranks

        return plot_two_ranks(self.units())

    def plot_effects(self) -> "Figure":
        """Each unit's effect for one common population of patients."""
        from casemix.reports.smr_figures import plot_effects

        return plot_effects(self.units(), self.summary["family"])

    def _report(self) -> str:
        from casemix.reports.smr_report import latent_class_report

        return latent_class_report(self, self._tables)

    def _overview(self) -> Overview:
        sections = {
            "Findings": class_findings(self.summary, self._tables),
            "Not identified": withheld_sentences(self.summary, self._tables),
        }
        title = headline("Latent class model", self.summary)
        return Overview(title, method_sentences(self.summary), sections)


class LatentClassModel(Model, LatentClassSpec):
    """Classes of patients with their own regressions, in classes of units that set their mix.

    The arguments are the keys of a study file; docs/latent-classes.md lists them.

    >>> import casemix as cm
    >>> model = cm.LatentClassModel("died ~ stage + age", unit="trust", patient_classes=2)
    """

    def build(self, data: Any) -> "pm.Model":
        """The PyMC model for these data, with the largest numbers of classes listed."""
        rows = prepare_regression(self, data)
        from casemix.models.latent_class import Structure, latent_class_model

        counts = max(self.patient_classes), max(self.unit_class_counts)
        return latent_class_model(rows, Structure(*counts, self.unit_effect != "categorical")).model

    def select(
        self, data: Any, patient_classes: Any = (1, 2, 3), unit_classes: Any = None, **settings: Any
    ) -> LatentClassFit:
        """The paper's strategy: choose the patient classes, then the unit classes, and fit."""
        if unit_classes is None and self.unit_effect != "continuous":
            unit_classes = (2, 3)
        return self.changed(patient_classes=patient_classes, unit_classes=unit_classes).fit(
            data, **settings
        )

    def fit(
        self,
        data: Any,
        *,
        progress: bool = True,
        checkpoints: str | Path | None = None,
        **settings: Any,
    ) -> LatentClassFit:
        """Fit a pandas or Polars frame, or a file.

        `settings` are the keys of a study's ``[fit]`` table: method, starts, bootstrap, seed and
        the sampler's. A fit that is not to be trusted says so, and warns. A choice among numbers
        of classes keeps its finished fits in the folder `checkpoints`, and resumes from them.
        """
        started, checked = time.perf_counter(), LatentClassSettings(**settings)
        rows = prepare_regression(self, data)
        refuse_too_many_classes(rows, max(self.patient_classes), max(self.unit_class_counts))
        # Imported only now, so that bad input is refused at once.
        from casemix.fitting.latent_class import analyse
        from casemix.fitting.progress import Progress

        standardised = Standardised(rows)
        ratios = standardised.ratios()
        found = analyse(self, standardised, checked, Progress(show=progress), checkpoints)
        verdict = found.verdict + ratios_verdict(ratios)
        units = ratios.columns.join(found.tables["units"]).join(rows.unit_traits, on="unit")
        units = units[[*FIRST_COLUMNS, *units.columns.drop(FIRST_COLUMNS)]]
        keys = rows.facts | checked.model_dump() | ratios.summary | found.summary
        return LatentClassFit(
            new_summary("latent_class", self, verdict, started, **keys),
            found.tables | {"units": units.assign(trusted=verdict.trusted)},
            xr.DataTree.from_dict(found.groups),
        )
