"""The longitudinal factor model, as users meet it."""

import logging
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
import pandas as pd
import xarray as xr

from casemix.comparison import Comparison
from casemix.data.checkpoints import Results, resumed
from casemix.data.compare_spec import CompareSpec
from casemix.data.factor_spec import FactorSpec
from casemix.data.panel import Panel
from casemix.data.prepare import prepare_panel
from casemix.data.spec import SamplerSpec
from casemix.data.stored_panel import constant_data
from casemix.diagnostics.factor_checks import contradicted_signs, outlying_cells, switching
from casemix.diagnostics.ranks import score_table
from casemix.diagnostics.tables import parameter_table
from casemix.diagnostics.verdict import Verdict
from casemix.factor_fit import FactorFit
from casemix.factor_tables import with_diagnostics
from casemix.fit import Model, new_summary, seconds_since

if TYPE_CHECKING:
    import pymc as pm

    from casemix.fitting.factor import FactorDraws

ENOUGH_UNITS = 6
FEW_UNITS = (
    "So few units hardly fix the average and the spread, so even a gross outlier may not differ "
    'clearly from the average. Compare the units\' ranks, or use model = "smr".'
)


class FactorModel(Model, FactorSpec):
    """Quality scores and ranks of providers over time, from several outcomes at once.

    The arguments are the keys of a study file; docs/factor-model.md lists them, with the
    equations and priors.

    >>> import casemix as cm
    >>> model = cm.FactorModel(
    ...     unit="hospital",
    ...     period="year",
    ...     casemix="age + sex",
    ...     outcomes=[{"binary": ["died", "infection"]}],
    ...     factors={"safety": {"signs": {"died": -1, "infection": -1}}},
    ... )
    """

    def build(self, data: Any) -> "pm.Model":
        """The full PyMC model for these data, to inspect, extend or sample yourself."""
        panel = prepare_panel(self, data)
        from casemix.models.factor import full_model

        return full_model(self, panel)

    def fit(self, data: Any, *, progress: bool = True, **settings: Any) -> FactorFit:
        """Fit a pandas or Polars frame, or a file.

        `settings` are the keys of a study's ``[fit]`` table: sampler, device, seed, chains, draws,
        tune, target_accept and budget. A fit that is not to be trusted says so, and warns.
        """
        started, sampling = time.perf_counter(), SamplerSpec(**settings)
        panel = prepare_panel(self, data)
        # Imported only now, so that bad input is refused at once.
        from casemix.fitting.assess import assess
        from casemix.fitting.factor import sample_factor_model
        from casemix.fitting.progress import Progress

        draws = sample_factor_model(self, panel, sampling, Progress(show=progress))
        known = constant_data(self, panel)
        verdict = _verdict(panel, draws, known)
        tables = {
            "scores": _scores(panel, draws.posterior["score"], known, verdict),
            "parameters": parameter_table(
                draws.posterior.drop_vars("score"), draws.mixing.by_variable, known["measured"]
            ),
        }
        sizes = {"n_units": len(panel.units), "n_periods": len(panel.periods)}
        keys = panel.account | sizes | sampling.model_dump() | draws.record | draws.mixing.summary
        summary = new_summary("factor", self, verdict, started, **keys, widened=True)
        groups = {
            "posterior": draws.posterior,
            "sample_stats": draws.mixing.sample_stats,
            "constant_data": known,
            "effects": draws.eta,
        }
        fit, sampled = (
            FactorFit(summary, tables, xr.DataTree.from_dict(groups)),
            time.perf_counter(),
        )
        assessed = assess(panel, draws, sampling, Progress(show=progress))
        fit = with_diagnostics(fit, self, panel, assessed)
        fit.summary.update(
            seconds=seconds_since(started), diagnostics_seconds=seconds_since(sampled)
        )
        return fit

    def compare(
        self,
        data: Any,
        *,
        serial: Any = (),
        factors: Any = (),
        refit: bool = False,
        checkpoints: str | Path | None = None,
        progress: bool = True,
        **settings: Any,
    ) -> Comparison:
        """Fit this model and others with other `serial` structures or numbers of `factors`.

        The arguments are the keys of a study's ``[compare]`` table, and then those of `fit`.
        Finished fits are kept in the folder `checkpoints`, and a second call resumes from them.
        """
        models = CompareSpec(serial=serial, factors=factors, refit=refit).candidates(self)
        sampling = SamplerSpec(**settings).model_dump_json()
        # Any refusal comes before the first fit.
        inputs = {name: joblib.hash(prepare_panel(model, data)) for name, model in models.items()}

        def results(model: FactorModel) -> Results:
            fit = model.fit(data, progress=progress, **settings)
            return fit.summary, fit._tables, fit.idata

        fits: dict[str, FactorFit] = {}
        for name, model in models.items():
            logging.getLogger("casemix").info(
                "Model %d of %d: %s", len(fits) + 1, len(models), name
            )
            key = [inputs[name], model.model_dump_json(), sampling]
            fits[name] = FactorFit(*resumed(checkpoints, key, partial(results, model)))
        return Comparison(fits, refit=refit)


def _verdict(panel: Panel, draws: "FactorDraws", known: xr.Dataset) -> Verdict:
    loading = draws.posterior["loading"] / known["spread"]
    misfits = panel.observations.misfit_messages
    return (
        Verdict(misfits(gross=True), misfits(gross=False))
        + Verdict(cautions=[FEW_UNITS] * (len(panel.units) < ENOUGH_UNITS))
        + outlying_cells(draws.eta["mean"], draws.eta["sd"])
        + switching(loading)
        + contradicted_signs(loading, known["signs"])
        + draws.mixing.verdict
    )


def _scores(panel: Panel, score: xr.DataArray, known: xr.Dataset, verdict: Verdict) -> pd.DataFrame:
    peers = panel.unit_traits.get("peer_group", np.zeros(len(panel.units)))
    labels = {"observed": known["observed"], "peer_group": ("unit", np.asarray(peers))}
    table = score_table(score.assign_coords(labels))
    some = panel.observations.rated(known["signs"].to_numpy(), 0).ravel()
    table["status"] = np.select([table["observed"], some], ["rated", "not rated"], "no data")
    # The verdict travels with the scores, which are often passed on alone.
    return table.join(panel.unit_traits, on="unit").assign(trusted=verdict.trusted)
