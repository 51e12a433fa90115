"""The diagnostics that come with every factor fit."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.factor_spec import FactorSpec
from casemix.data.panel import DiscreteRows, NormalBlock, Panel
from casemix.diagnostics import sensitivity
from casemix.diagnostics.predictive import CELL
from casemix.diagnostics.serial import has_structure
from casemix.diagnostics.tables import period_table
from casemix.diagnostics.trends import trend_table
from casemix.diagnostics.weights import equal_weight_table, implied_weights, weight_table
from casemix.factor_fit import FactorFit

if TYPE_CHECKING:
    from casemix.fitting.assess import Assessed

STANDINGS = "unit period factor flag p_better p_worse q_value p_top p_bottom reliability".split()


def with_diagnostics(
    fit: FactorFit, spec: FactorSpec, panel: Panel, assessed: "Assessed"
) -> FactorFit:
    score, signs = fit.score_draws, fit._known["signs"]
    weights = implied_weights(assessed.response, signs).where(fit._known["observed"])
    crude = assessed.result.copy(data=panel.observations.crude)
    tables = assessed.tables | {
        "trends": trend_table(score),
        "standings": fit.flags().merge(fit.standings()).merge(fit.reliability())[STANDINGS],
        "description": period_table(crude, xr.DataArray(panel.rows, dims=CELL[1:])),
        "weights": weight_table(weights, signs),
        "equal_weights": equal_weight_table(assessed.result, signs, score),
        "prior_sensitivity": _sensitivity(fit, spec),
    }
    for name in ("trends", "standings", "equal_weights", "residuals", "unit_residuals"):
        tables[name] = fit._described(tables[name])
    if markov := [f for f in spec.factors if has_structure(fit._posterior, f, "markov")]:
        tables["forecast"] = fit.forecast(factor=markov)
    if len(spec.factors) > 1:
        tables["factor_correlations"] = fit.factor_correlations()

    weight = weights.transpose("unit", "period", ...).astype("float32")
    groups = fit.idata.to_dict() | assessed.groups | {"weights": xr.Dataset({"weight": weight})}
    idata = xr.DataTree.from_dict(groups | {"counts": _counts(panel, crude)})
    return FactorFit(fit.summary | assessed.summary, fit._tables | tables, idata)


def _counts(panel: Panel, like: xr.DataArray) -> xr.Dataset:
    """The patients and events behind each result, which decide what may be published.

    Either is 0 where a measure has none, as a published rate has neither.
    """
    shape = panel.observations.seen.shape
    patients, events = np.zeros((2, *shape))
    for part in panel.observations.parts:
        if isinstance(part, NormalBlock):
            patients[part.measures[:, 0]] = np.tensordot(part.seen.T, part.n, 1)
        elif isinstance(part, DiscreteRows):
            for measures, y in zip(part.measures, part.y, strict=True):
                people = {"probit": y != 0, "binomial": part.size, "poisson": 0}.get(part.family, 1)
                for total, values in (patients, people), (events, y.clip(0)):
                    weights, cells = (part.weight * values).ravel(), total[measures].size
                    sums = np.bincount(part.cell.ravel(), weights, cells)
                    total[measures] = sums.reshape(-1, *shape[1:])
    return xr.Dataset({"patients": like.copy(data=patients), "events": like.copy(data=events)})


def _sensitivity(fit: FactorFit, spec: FactorSpec) -> pd.DataFrame:
    paper, (pi_star, c) = spec.priors == "paper", spec.pi_star_and_c
    loading = fit._posterior["loading"] / fit._known["scale" if paper else "spread"]

    def log_prior(pi_star: float, c: float) -> xr.DataArray:
        return sensitivity.loading_log_prior(loading, fit._known["signs"], pi_star, c, paper=paper)

    return sensitivity.by_prior(
        {
            prior: sensitivity.reweighted_shifts(
                fit.score_draws, log_prior(*prior) - log_prior(pi_star, c)
            )
            for prior in [(a * pi_star, b * c) for a, b in sensitivity.NEAR]
        }
    )
