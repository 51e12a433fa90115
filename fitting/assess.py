"""Run a finished fit's draws past its data, for the diagnostics that need the units' effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from casemix.data.panel import Panel
from casemix.data.spec import SamplerSpec
from casemix.data.stored_panel import evidence_groups
from casemix.diagnostics.assessment import Assessment, Batch, Tally
from casemix.diagnostics.cells import Cells
from casemix.diagnostics.predictive import CELL, Pairs
from casemix.fitting.devices import device_for
from casemix.fitting.evidence import Evidence
from casemix.fitting.factor import FactorDraws
from casemix.fitting.given import (
    CANDIDATES,
    GivenShared,
    between_draws,
    carried_periods,
    choose,
    shifted,
    spread_out,
    typical,
)
from casemix.fitting.progress import Progress
from casemix.models.between_units import BetweenUnits

# Draws are thinned to this many values in all, between these numbers of draws.
WORK, FEWEST_DRAWS, MOST_DRAWS = 4_000_000, 400, 2000


@dataclass(frozen=True)
class Assessed:
    tables: dict[str, pd.DataFrame]
    summary: dict[str, Any]
    groups: dict[str, xr.Dataset]  # of the stored draws
    response: xr.DataArray  # of each score, to a measure being one standard deviation higher
    result: xr.DataArray  # η̂, or observed over expected events


def assess(panel: Panel, draws: FactorDraws, settings: SamplerSpec, progress: Progress) -> Assessed:
    with device_for(settings), threadpool_limits(1, "blas"):  # chains run side by side
        return _assess(panel, draws, settings.seed, progress)


def _assess(panel: Panel, draws: FactorDraws, seed: int, progress: Progress) -> Assessed:
    seen, means = panel.observations.seen, typical(draws.posterior)
    carried = carried_periods(seen.any(-1), len(panel.periods))
    usual = between_draws(means, panel, carried)
    level = usual.intercept[0]
    mean = np.where(seen, draws.eta["mean"], level[..., None])
    evidence = Evidence(panel, means.squeeze(["chain", "draw"]), carried, draws.exact)
    cells = Cells(evidence.settle(mean, draws.eta["sd"].fillna(0).to_numpy(), level))

    def labelled(values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(np.where(seen, values[0], np.nan), draws.eta["mean"].coords, CELL)

    pairs = Pairs(labelled(cells.result(cells.observed)))
    precision = cells.joined([part.diagonal[None] for part in evidence.estimates])
    work = seen.size + len(pairs.labels) + cells.work
    shared = draws.posterior.drop_vars("score")
    kept = spread_out(shared, int(np.clip(WORK // work, FEWEST_DRAWS, MOST_DRAWS)))
    engine = GivenShared(evidence.estimates, CANDIDATES if evidence.stand_ins else 1, work)
    typical_log_weight = evidence.log_weight(mean[None])[0]
    constant = evidence.log_constant()

    def run(chain: int) -> Tally:
        rng, tally = np.random.default_rng([seed, chain]), Tally(cells, pairs, precision[0])
        for given in engine.batches(between_draws(kept.isel(chain=[chain]), panel, carried), rng):
            log_weights = evidence.log_weights(given.eta)
            eta, log_weight = choose(log_weights, rng, given.eta, log_weights)
            batch = Batch(
                eta,
                np.exp((log_weights - typical_log_weight).clip(-300, 300)).mean(1),
                evidence.log_likelihood(eta, log_weight) + constant,
                given.new_eta,
                given.log_marginal + typical_log_weight + constant,
                given.mean_eta,
                given.penalty,
                given.alpha,
                given.alpha_variance,
            )
            tally.add(batch, rng)
            progress.advance(len(eta))
        return tally

    with progress.stage("Checking the fit", kept.sizes["chain"] * kept.sizes["draw"]):
        tallies = progress.each_chain(run, kept.sizes["chain"])
    results = xr.Dataset({"result": labelled(cells.observed), "average": labelled(cells.average)})
    assessment = Assessment(tallies, pairs, results)
    at_mean = assessment.mean_eta[None]
    criteria = assessment.criteria(
        evidence.log_likelihood(at_mean, evidence.log_weight(at_mean))[0] + constant
    )
    tables, summary = assessment.checks(counted=bool(evidence.stand_ins))
    log_likelihood = assessment.log_likelihood.assign_coords(chain=kept.chain, draw=kept.draw)
    correction = assessment.correction + typical_log_weight + constant
    ratio = results["result"] / results["average"].where(cells.counted)
    return Assessed(
        {"criteria": criteria} | tables,
        {name: float(criteria[name].sum()) for name in ("dic", "p_d", "waic", "elpd_loo")}
        | summary,
        {"log_likelihood": xr.Dataset({"units": log_likelihood})}
        | evidence_groups(evidence.estimates, correction),
        _response(engine, usual, draws.posterior),
        ratio.fillna(results["result"]),
    )


def _response(engine: GivenShared, usual: BetweenUnits, posterior: xr.Dataset) -> xr.DataArray:
    """Raising a measure's results in all periods is the same as lowering its intercepts."""
    variance = (usual.loading[0] ** 2).sum(1) + usual.lasting_sd[0] ** 2
    sd = np.sqrt(variance + np.median(usual.psi[0], axis=1) ** 2)
    shifts = np.vstack([0 * sd, -np.diag(sd)])[..., None]
    scores = engine.gathered(shifted(usual, shifts), "mean_score")
    dims = ["measure", "factor", "period", "unit"]
    return xr.DataArray(scores[1:] - scores[0], {dim: posterior[dim] for dim in dims}, dims)
