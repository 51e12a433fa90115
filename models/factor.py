"""The longitudinal factor model of Daniels and Normand (2006), put together."""

from dataclasses import dataclass

import pymc as pm

from casemix.data.factor_spec import FactorSpec
from casemix.data.panel import Panel
from casemix.models.between_units import BetweenUnits, between_units
from casemix.models.likelihoods import Likelihood
from casemix.models.terms import report
from casemix.models.within_units import WithinUnits


@dataclass(frozen=True)
class SharedModel:
    """The priors of all shared parameters, and what hangs on them.

    The units' own effects are left open: `full_model` declares them, and the engine in
    `casemix.fitting` integrates them out.
    """

    model: pm.Model
    between: BetweenUnits
    likelihoods: list[Likelihood]


def shared_model(spec: FactorSpec, panel: Panel) -> SharedModel:
    with pm.Model(check_bounds=False) as model:
        between = between_units(spec, panel)
        within = WithinUnits(panel, paper=spec.priors == "paper")
    return SharedModel(model, between, within.likelihoods)


def full_model(spec: FactorSpec, panel: Panel) -> pm.Model:
    """Eqs. 2.1-2.6, with every unit's scores and effects as variables."""
    shared = shared_model(spec, panel)
    between = shared.between
    n_measures, n_periods, n_units = panel.observations.seen.shape
    with shared.model as model:
        innovation = pm.Normal("score_raw", shape=(len(spec.factors), n_periods, n_units))
        score = between.expected_score[:, None] + between.cholesky @ innovation
        eta = between.intercept[..., None] + (between.loading[..., None, None] * score).sum(1)
        if "lasting_sd" in model.named_vars:
            lasting = pm.Normal("lasting_raw", shape=(n_measures, 1, n_units))
            eta += between.lasting_sd[:, None, None] * lasting
        if "psi" in model.named_vars:
            passing = pm.Normal("passing_raw", shape=(n_measures, n_periods, n_units))
            eta += between.psi[..., None] * passing

        cells = {"unit": panel.units, "period": panel.periods}
        report("score", score.T, **cells, factor=spec.factors)
        report("eta", eta.T, **cells, measure=panel.measure_names)
        pm.Potential(
            "likelihood", sum(part.total(eta[part.measures]) for part in shared.likelihoods)
        )
    return model
