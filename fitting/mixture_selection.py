"""The paper's strategy: patient classes under a continuous unit effect, and then unit classes."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.checkpoints import Results, resumed
from casemix.data.regression import Regression
from casemix.data.regression_spec import LatentClassSettings, LatentClassSpec
from casemix.diagnostics.criteria import comparison_table, loo
from casemix.fitting.mixture_fit import MixtureFit
from casemix.fitting.mixture_posterior import sample_mixture
from casemix.fitting.parallel import in_parallel
from casemix.fitting.progress import Progress
from casemix.models.latent_class import Structure


def select(
    spec: LatentClassSpec,
    data: Regression,
    slopes: np.ndarray,
    settings: LatentClassSettings,
    progress: Progress,
    checkpoints: str | Path | None,
) -> tuple[Structure, pd.DataFrame | None]:
    """The chosen structure, and the table of those tried if there was a choice."""
    steps, work = [], partial(_criteria, data, slopes, settings, progress, checkpoints)

    def choose(what: str, structures: list[Structure], criterion: str) -> Structure:
        if len(structures) == 1:
            return structures[0]
        found = in_parallel(f"Choosing {what}", work, structures, progress)
        table = pd.concat([own["criteria"] for own in found], ignore_index=True).assign(step=what)
        sound = table["converged"] | ~table["converged"].any()
        best = table.loc[sound, criterion].idxmin()
        if settings.method == "bayes":  # the simplest that is not clearly worse
            names, by_unit = table.index.astype(str), [own["loo"] for own in found]
            compared = comparison_table(dict(zip(names, by_unit, strict=True)), list(names[sound]))
            table = table.join(compared.filter(regex="loo|unreliable"))
            best = (sound & ~compared["clearly_worse"]).idxmax()
        steps.append(table.assign(chosen=table.index == best))
        return structures[best]

    first = [Structure(count, 1, True) for count in sorted(set(spec.patient_classes))]
    patient_classes = choose("patient classes", first, "bic").patient_classes
    continuous = spec.unit_effect != "categorical"
    second = [
        Structure(patient_classes, t, continuous) for t in sorted(set(spec.unit_class_counts))
    ]
    chosen = choose("unit classes", second, "bic_units")
    if not steps:
        return chosen, None
    table = pd.concat(steps, ignore_index=True)
    return chosen, table[["step", *table.columns.drop("step")]]


def _criteria(
    data: Regression,
    slopes: np.ndarray,
    settings: LatentClassSettings,
    progress: Progress,
    checkpoints: str | Path | None,
    structure: Structure,
) -> dict[str, pd.DataFrame]:
    """A row of `criteria`, and for a posterior each unit's `loo`."""

    def results() -> Results:
        silent, tables = progress.silent(), {}
        fit = MixtureFit(data, structure, slopes, settings, silent)
        converged = fit.modes.best.converged
        if settings.method == "bayes":
            draws = sample_mixture(fit.likelihood, fit.modes, settings, silent)
            converged, tables["loo"] = draws.mixing.verdict.trusted, loo(draws.log_likelihood)
        tables["criteria"] = pd.DataFrame([fit.criteria() | {"converged": converged}])
        return {}, tables, xr.DataTree()

    return resumed(checkpoints, [data, structure, settings.model_dump_json()], results)[1]
