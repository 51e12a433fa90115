"""Fit the between-unit model again to a fit's stored estimates, which needs no rows of data."""

from dataclasses import replace

import numpy as np
import xarray as xr

from casemix.data.factor_spec import FactorSpec
from casemix.data.panel import NormalEstimates, Panel
from casemix.data.spec import SamplerSpec
from casemix.diagnostics.criteria import log_mean
from casemix.fitting.factor import sample_factor_model
from casemix.fitting.given import GivenShared, between_draws, carried_periods
from casemix.fitting.progress import Progress


def refit(spec: FactorSpec, panel: Panel, settings: SamplerSpec) -> tuple[xr.Dataset, bool]:
    """The posterior, and whether its chains converged."""
    draws = sample_factor_model(spec, panel, settings, Progress(show=False))
    return draws.posterior, draws.mixing.verdict.trusted


def refit_without(
    unit: int, spec: FactorSpec, panel: Panel, settings: SamplerSpec
) -> tuple[float, bool]:
    """A unit's log predictive density from the others, without its constant, and convergence."""
    observations, others = panel.observations, np.arange(len(panel.units)) != unit
    parts = [part for part in observations.parts if isinstance(part, NormalEstimates)]
    # The unit keeps its place, so that all refits share their compiled code.
    without = [replace(part, precision=part.precision * others) for part in parts]
    rest = replace(observations, parts=list(without), seen=observations.seen & others)
    posterior, converged = refit(spec, replace(panel, observations=rest), settings)

    between = between_draws(
        posterior, panel, carried_periods(observations.seen.any(-1), len(panel.periods))
    )
    alone = [
        replace(p, value=p.value[..., [unit]], precision=p.precision[..., [unit]]) for p in parts
    ]
    between = between._replace(expected_score=between.expected_score[..., [unit]])
    engine = GivenShared(alone, 1, observations.seen[..., unit].size)
    return float(log_mean(engine.gathered(between, "log_marginal"))[0]), converged
