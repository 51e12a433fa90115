"""What the units' observed and expected totals say of their effects, with no model of classes."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from casemix.diagnostics import any_spread, smr
from casemix.fitting.glm import FAR
from casemix.fitting.standardise import Standardised


def _on_link_scale(totals: Standardised) -> tuple[Callable, Callable, np.ndarray]:
    """The link, its inverse, and each unit's expected mean."""
    binary = totals.data.family == "binary"
    mean = (totals.expected / totals.data.n).clip(1e-9, 1 - 1e-9 if binary else None)
    return (logit, expit, mean) if binary else (np.log, np.exp, mean)


def left_by(totals: Standardised, effect: np.ndarray) -> tuple[float, float]:
    """`smr.heterogeneity` of the units' totals, about what these effects would make them."""
    moved = totals.expected + totals.data.n * effect
    if totals.data.family != "continuous":
        link, inverse, mean = _on_link_scale(totals)
        moved = totals.data.n * inverse(link(mean) + effect)
    return smr.heterogeneity(totals.observed - moved, totals.variance)


def effect_draws(totals: Standardised, seed: int) -> np.ndarray:
    """Under any spread. An effect shifts the link of a unit's mean, from the average unit's."""
    n, observed, binary = totals.data.n, totals.observed, totals.data.family == "binary"
    if totals.data.family == "continuous":
        drawn = any_spread.shrunk_draws(*totals.mean_residuals(), seed)
        return drawn - np.average(drawn, 1, n, keepdims=True)

    # A binomial or a Poisson total, whose likelihood is scaled to give it the right variance.
    link, inverse, mean = _on_link_scale(totals)
    dispersion = (totals.variance / (n * mean * (1 - binary * mean))).clip(0.05)

    def log_likelihood(effect: np.ndarray) -> np.ndarray:
        eta = link(mean) + effect
        cumulant = np.logaddexp(0, eta) if binary else np.exp(eta.clip(max=FAR))
        return (observed * eta - n * cumulant) / dispersion

    rate = (observed + 0.5) / (n + binary)
    se = np.sqrt(dispersion / ((n + binary) * rate * (1 - binary * rate)))
    drawn = any_spread.shrunk_draws(link(rate) - link(mean), se, seed, log_likelihood)
    level = link(np.average(mean, weights=n))
    average = np.average(inverse((level + drawn).clip(max=FAR)), 1, n, keepdims=True)
    return drawn - (link(average) - level)
