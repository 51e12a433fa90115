"""What a finished fit needs the engine for: new rows, and refits on its stored estimates."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.errors import InputError
from casemix.data.factor_spec import FactorSpec
from casemix.data.new_rows import prepare_new_rows
from casemix.data.panel import Panel
from casemix.data.reading import positions
from casemix.data.spec import SamplerSpec
from casemix.data.stored_panel import stored_panel
from casemix.diagnostics import sensitivity
from casemix.diagnostics.ranks import score_table
from casemix.diagnostics.scores import labelled
from casemix.diagnostics.serial import step_correlations
from casemix.reports.findings import data_sentences

if TYPE_CHECKING:
    from casemix.factor_fit import FactorFit

SCORING_DRAWS, SCORING_WORK = (500, 2000), 20_000_000


def _spec(fit: "FactorFit", **arguments: Any) -> FactorSpec:
    return FactorSpec(**fit.summary["study"] | {"unit_data": None} | arguments)


def _settings(fit: "FactorFit") -> SamplerSpec:
    keys = {key: fit.summary[key] for key in ("sampler", "seed", "chains")}
    on_cpu = fit.summary.get("device", "cpu") == "cpu"  # or else it names a GPU, which may be gone
    return SamplerSpec(**keys, device="cpu" if on_cpu else "auto")


def score_new_rows(fit: "FactorFit", data: Any, unit_data: Any) -> pd.DataFrame:
    fitted, posterior = stored_panel(fit.idata), fit._posterior
    new = prepare_new_rows(_spec(fit, unit_data=unit_data), fitted, data)
    if len(new.periods) > len(fitted.periods):
        for factor in posterior.get_index("factor"):
            step_correlations(posterior, factor, new.time)  # refuses an unstructured one
    if new.account["rows_set_aside"] or new.account["notes"]:
        warnings.warn(" ".join(data_sentences(new.account)), stacklevel=3)
    from casemix.fitting.given import spread_out
    from casemix.fitting.update import Update

    work = new.observations.seen.size
    kept = spread_out(posterior, int(np.clip(SCORING_WORK // work, *SCORING_DRAWS)))
    draws = Update(fitted, new, posterior).scores(kept, fit.summary["seed"])
    return _ranked_with_the_rest(fit, new, labelled(draws), kept["draw"].to_numpy())


def _ranked_with_the_rest(
    fit: "FactorFit", new: Panel, draws: xr.DataArray, kept: np.ndarray
) -> pd.DataFrame:
    """Rank the new scores among the fit's own, draw by draw, and keep the new ones' rows."""
    old, known = fit.score_draws, positions(new.units, fit._traits.index)
    n_units, n_periods = old.sizes["unit"], old.sizes["period"]
    place = np.where(known < 0, n_units + (known < 0).cumsum() - 1, known)
    traits = pd.concat([fit._traits, new.unit_traits[known < 0]])
    size = (len(traits), len(new.periods), old.sizes["factor"])
    values, observed = np.zeros((*draws.shape[:2], *size), np.float32), np.zeros(size, bool)
    values[:, :, :n_units, :n_periods] = old.to_numpy()[:, kept]
    observed[:n_units, :n_periods] = old["observed"]
    values[:, :, place] = draws
    observed[place] |= new.observations.rated(
        fit._known["signs"].to_numpy(), _spec(fit).min_expected
    )

    wanted = np.flatnonzero(new.rows.any(1))
    everyone = xr.DataArray(
        values[..., wanted, :],
        {
            "period": list(new.periods[wanted]),
            "time": ("period", new.time[wanted]),
            "factor": old["factor"].values,
            "observed": (old.dims[2:], observed[:, wanted]),
            "peer_group": ("unit", np.asarray(traits.get("peer_group", np.zeros(len(traits))))),
        },
        old.dims,
    )
    rows = pd.DataFrame({"unit": place, "label": new.units, "new_unit": known < 0})
    unit, period = new.rows.T.nonzero()
    table = rows.iloc[unit].assign(period=new.periods[period]).merge(score_table(everyone))
    table = table.join(traits.reset_index(drop=True).fillna(""), on="unit")
    table["unit"], table["new_unit"] = table.pop("label"), table.pop("new_unit")
    return table.assign(trusted=fit.trusted)


def refitted_loo(fit: "FactorFit") -> pd.DataFrame:
    table, panel = fit.loo().assign(refitted=False), stored_panel(fit.idata)
    from casemix.fitting.progress import Progress
    from casemix.fitting.refit import refit_without

    progress, doubtful = Progress(show=True), np.flatnonzero(~table["reliable"])
    with progress.stage(f"Refitting without each of {len(doubtful)} units", len(doubtful)):
        for unit in doubtful:
            elpd, converged = refit_without(int(unit), _spec(fit), panel, _settings(fit))
            if converged:
                elpd += float(fit.idata["evidence"].to_dataset()["correction"][unit])
                table.loc[unit, "p_loo"] += table.loc[unit, "elpd_loo"] - elpd
                table.loc[unit, ["elpd_loo", "reliable", "refitted"]] = elpd, True, True
            progress.advance()
    return table


def refitted_sensitivity(
    fit: "FactorFit", priors: Sequence[tuple[float, float]] | None
) -> pd.DataFrame:
    panel, own = stored_panel(fit.idata), _spec(fit).pi_star_and_c
    priors = priors or [(a * own[0], b * own[1]) for a, b in sensitivity.FAR]
    if np.shape(priors)[1:] != (2,):
        raise InputError("Give `refit` a list of pairs (pi_star, c), such as [(0.5, 0.2)].")
    specs = {(a, b): _spec(fit, loading_prior={"pi_star": a, "c": b}) for a, b in priors}
    from casemix.fitting.progress import Progress
    from casemix.fitting.refit import refit

    progress = Progress(show=True)

    def scores(spec: FactorSpec) -> tuple[xr.DataArray, bool]:
        posterior, converged = refit(spec, panel, _settings(fit))
        progress.advance()
        means = posterior["score"].mean(["chain", "draw"], keepdims=True).to_numpy()
        return fit.score_draws[:1, :1].copy(data=means), converged

    with progress.stage("Refitting with other priors", 1 + len(specs)):
        # The fit's own prior is refitted too, so that only the prior differs.
        baseline, sound = scores(_spec(fit))
        refits = {prior: scores(spec) for prior, spec in specs.items()}
    return sensitivity.by_prior(
        {
            prior: sensitivity.score_shifts(baseline, after, reliable=sound and converged)
            for prior, (after, converged) in refits.items()
        }
    )
