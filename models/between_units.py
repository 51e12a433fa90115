"""The between-unit model (sections 2.3 and 3.1).

For measure k, period t, unit i and factor l:

    η_kti = intercept_kt + Σ_l loading_kl · score_lti + lasting_ki + ε_kti         (eq. 2.5)
    score_l·i ~ N(w_i · unit_slope_l, R_l)                                         (eq. 2.6)
    lasting_ki ~ N(0, lasting_sd_k²),  ε_kti ~ N(0, psi_kt²)

Free variables, named ``*_raw``, have no units. What is reported is in the data's own.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from casemix.data.factor_spec import FactorSpec
from casemix.data.panel import Panel
from casemix.models.serial import serial_cholesky
from casemix.models.terms import Tensor, data, half_normal, report, unit_sd


class BetweenUnits(NamedTuple):
    """The parameters that all units share. Given these, the units are independent."""

    intercept: Tensor  # (K, T)
    loading: Tensor  # (K, L)
    psi: Tensor  # (K, T)
    lasting_sd: Tensor  # (K,)
    cholesky: Tensor  # (L, T, T)
    expected_score: Tensor  # (L, I)


def between_units(spec: FactorSpec, panel: Panel) -> BetweenUnits:
    """Declare the shared parameters in the current model."""
    measures, names, periods = panel.observations.measures, panel.measure_names, panel.periods
    n_measures, n_periods = shape = len(measures), len(periods)
    paper = spec.priors == "paper"
    signs, (pi_star, c) = spec.sign_matrix(names), spec.pi_star_and_c
    centre, scale, spread, level_sd = (
        np.array([[getattr(measure, name)] for measure in measures])
        for name in ("centre", "scale", "spread", "level_sd")
    )

    if paper:
        # The paper standardises continuous outcomes, and leaves the others as they are.
        centre = centre * [[m.link == "identity" and not spec.estimates] for m in measures]
        level_sd, spread = 100 * scale, scale
        loading = data(pi_star * signs) + data([c]) * pm.Normal("loading_raw", shape=signs.shape)
    else:
        loading = _oriented_loadings(signs, data([pi_star]), data([c]))
    intercept = data(centre) + data(level_sd) * pm.Normal("intercept_raw", shape=shape)
    loading = data(spread) * loading
    report("loading", loading, measure=names, factor=spec.factors)

    serial = {name: factor.serial for name, factor in spec.factors.items()}
    cholesky = serial_cholesky(serial, periods, panel.time)
    report("intercept", intercept, measure=names, period=periods)

    # With one measure, what lasts in it *is* the factor.
    psi, lasting_sd = pt.as_tensor(np.zeros(shape)), pt.as_tensor(np.zeros(n_measures))
    if n_measures > 1 or any(f.shows_over_time(n_periods) for f in spec.factors.values()):
        psi = data(spread) * unit_sd("psi_raw", panel.observations.seen.any(-1), paper=paper)
        report("psi", psi, measure=names, period=periods)
    if spec.lasting_effects and n_measures > 1 and n_periods > 1:
        lasting_sd = data(spread[:, 0]) * unit_sd(
            "lasting_sd_raw", np.ones(n_measures), paper=paper
        )
        report("lasting_sd", lasting_sd, measure=names)

    expected_score = pt.as_tensor(np.zeros((len(serial), len(panel.units))))
    if (traits := panel.unit_design).terms:
        slope = pm.Normal("unit_slope_raw", 0, 2, shape=(len(serial), len(traits.terms)))
        slope /= data(traits.scale)
        report("unit_slope", slope, factor=spec.factors, unit_term=traits.terms)
        expected_score = slope @ data(traits.x.T)

    return BetweenUnits(intercept, loading, psi, lasting_sd, cholesky, expected_score)


def _oriented_loadings(signs: np.ndarray, pi_star: Tensor, c: Tensor) -> Tensor:
    """Loadings whose mean in the stated directions is positive, in units of a measure's spread.

    A factor therefore cannot flip, yet the data can still contradict any one sign.
    """
    columns = []
    strength = pi_star * half_normal("strength_raw", (signs.shape[1],))
    for factor, sign in enumerate(signs.T):
        place = np.eye(len(sign))
        listed, unlisted = place[:, sign != 0] * sign[:, None], place[:, sign == 0]
        column = strength[factor] * sign
        if (count := listed.shape[1]) > 1:
            contrast = pm.ZeroSumNormal(f"contrast_raw_{factor}", c[0], shape=count)
            column += listed @ contrast
        if count := unlisted.shape[1]:
            column += unlisted @ pm.Normal(f"cross_loading_raw_{factor}", 0, c / 2, shape=count)
        columns.append(column)
    return pt.stack(columns, axis=1)
