"""The latent class model's posterior by NUTS, in coordinates from the curvature at its mode."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import xarray as xr

from casemix.data.spec import SamplerSpec
from casemix.diagnostics.classes import labelled
from casemix.diagnostics.mixture import Mixture, Population
from casemix.diagnostics.verdict import Mixing
from casemix.fitting.budget import Budget
from casemix.fitting.compiling import compiled
from casemix.fitting.laplace import RIVAL_WITHIN, along, sample_root
from casemix.fitting.mixture_likelihood import Likelihood, objective
from casemix.fitting.mixture_modes import Modes, ascend, curvature_root
from casemix.fitting.nuts import Request
from casemix.fitting.progress import Progress
from casemix.fitting.samplers import sample
from casemix.models.latent_class import Parts

DRAWS = 500


@dataclass(frozen=True)
class MixtureDraws:
    posterior: xr.Dataset  # with classes in order, and each unit's `effect` and `p_class`
    log_likelihood: xr.DataArray  # of each unit
    mixing: Mixing


@compiled
def _gradient(arguments: tuple, point: Any) -> tuple[Any, Any]:
    densities, rows, origin, root = arguments
    return along(partial(objective, densities, rows, 1.0), origin, root)(point)


def sample_mixture(
    likelihood: Likelihood, modes: Modes, settings: SamplerSpec, progress: Progress
) -> MixtureDraws:
    rng, rows = np.random.default_rng(settings.seed), likelihood.rows()
    gradient = likelihood.gradient(rows, bayes=True)
    distinct = {round(found.value, 1): found.point.clip(-5, 5) for found in modes.optima[19::-1]}
    climb = partial(ascend, gradient, root=modes.best.root)
    peaks = progress.each_chain(lambda at: climb([*distinct.values()][at]), len(distinct))
    peaks.sort(key=lambda peak: -peak.value)
    best = peaks[0]
    origin, root = best.point, curvature_root(gradient, best, 3)
    population = Population(likelihood.data)
    at_mode = Mixture(likelihood.parts(origin, rows), population)

    # Chains start apart, and some at any rival mode, so that R-hat can see it.
    last = origin + 0.5 * rng.normal(size=(settings.chains, len(origin))) @ root.T
    rivals = {
        round(p.value, 1): p.point for p in peaks if 0.2 < best.value - p.value < RIVAL_WITHIN
    }
    for chain, rival in zip(range(1, settings.chains, 2), rivals.values(), strict=False):
        last[chain] = rival

    def describe(parts: Parts) -> dict[str, Any]:
        mixture = Mixture(parts, population, at_mode)
        return {
            "shared": mixture.quantities(),
            "effect": mixture.draw_effect(rng),
            "mean_effect": mixture.effect,
            "p_class": mixture.class_probabilities,
            "log_likelihood": mixture.log_likelihood,
        }

    budget, chains = Budget(settings, DRAWS), None
    while run := budget.run:
        if run.afresh:
            kept: list[list[dict[str, Any]]] = [[] for _ in last]
            diverging = np.zeros((len(last), 0), dtype=bool)
        tuning = chains.tuning if chains and run.tuned else None
        if chains and not tuning:
            root = root @ sample_root(chains.points)
        starts, seeds = (
            np.linalg.solve(root, (last - origin).T).T,
            rng.integers(2**62, size=len(last)),
        )
        request = Request(starts, seeds, settings.tune, run.draws, run.target_accept, tuning)
        arguments = jax.device_put((likelihood.compiled.densities, rows, origin, root))
        chains = sample(settings.sampler, _gradient, arguments, request, progress)
        points = origin + chains.points @ root.T
        for described, own in zip(kept, points, strict=True):
            described += map(describe, likelihood.unit_parts(own, rows))
        diverging = np.hstack([diverging, chains.diverging])
        found = _gathered(likelihood, kept, diverging)
        last = points[:, -1]
        budget.judge(found.mixing)
    return found


def _gathered(
    likelihood: Likelihood, kept: list[list[dict[str, Any]]], diverging: np.ndarray
) -> MixtureDraws:
    data, units = likelihood.data, {"unit": list(likelihood.data.units)}

    def by_unit(name: str, *dims: str) -> xr.DataArray:
        values = np.array([[draw[name] for draw in chain] for chain in kept])
        return xr.DataArray(values, units, ["chain", "draw", "unit", *dims])

    posterior = xr.concat([labelled([d["shared"] for d in chain], data) for chain in kept], "chain")
    if likelihood.structure.has_unit_level:
        posterior["effect"] = by_unit("effect")
    mixing = Mixing(posterior, diverging, leading=set(), reported={"effect", "coefficient"})
    posterior["mean_effect"] = by_unit("mean_effect")
    posterior["p_class"] = by_unit("p_class", "unit_class")
    labels = dict(zip(["chain", "draw"], map(range, diverging.shape), strict=True))
    return MixtureDraws(posterior.assign_coords(labels), by_unit("log_likelihood"), mixing)
