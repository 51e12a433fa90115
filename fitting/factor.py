"""Fit the factor model: approximate, sample, correct, and go on until the chains converge."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from casemix.data.factor_spec import FactorSpec
from casemix.data.panel import DiscreteRows, Panel
from casemix.data.spec import SamplerSpec
from casemix.diagnostics.verdict import Mixing
from casemix.fitting.approximation import Approximation
from casemix.fitting.budget import Budget, Run
from casemix.fitting.devices import device_for
from casemix.fitting.exact_likelihood import ExactLikelihood
from casemix.fitting.factor_density import FactorDensity, draw_effects
from casemix.fitting.frame import Frame
from casemix.fitting.graphs import FlatModel, evaluate_each
from casemix.fitting.progress import Progress
from casemix.fitting.routes import Draws, ExactRoute, Job, Route, WeightedRoute
from casemix.models.factor import shared_model

LEADING = {"loading", "rho", "rho_trend", "correlation"}
# Modes differ in which measures a factor follows, so restarts move the loadings.
SCATTER = {"strength": 1.5, "contrast": 0.7, "cross_loading": 0.3, "loading": 1.5, "rho": 1.0}
SCORE_DRAWS_ALLOWED = 200_000_000  # a longer run stops at 0.8 GB of scores
PILOT_DRAWS = 40
BLOCKS_FROM = 300  # casemix coefficients; fewer stay in the frame's dense core


@dataclass(frozen=True)
class FactorDraws:
    posterior: xr.Dataset
    eta: xr.Dataset  # `mean` and `sd` of the effects of the cells with data
    mixing: Mixing
    record: dict[str, Any]  # how the draws were made
    exact: list[ExactLikelihood]  # compiled, for the checks to use again


def sample_factor_model(
    spec: FactorSpec, panel: Panel, settings: SamplerSpec, progress: Progress
) -> FactorDraws:
    with device_for(settings) as device:
        with progress.stage("Compiling, and finding the mode"):
            shared = shared_model(spec, panel)
            flat, rng = FlatModel(shared.model), np.random.default_rng(settings.seed)
            _, n_periods, n_units = panel.observations.seen.shape
            density = FactorDensity.of(shared, flat, n_periods, n_units)
            scatter = np.array([SCATTER.get(name.split("_raw")[0], 0.0) for name in flat.names])
            frame = Frame.identity(flat.size, _coefficient_blocks(flat, panel))
            found = Approximation(density, frame, panel.observations, scatter=scatter, rng=rng)
            noise_shape = density.noise_shape(len(spec.factors), n_periods, n_units)
            job = Job(found.density, found.frame, noise_shape, settings, rng, progress)
            label = _Labeller(flat, spec, panel)
        route: Route = (weighted := WeightedRoute(job, _starts(job, found.rivals)))
        exact_draws, converged = _default_draws(panel, exact=True), None
        if not (promising := _promising(job)):  # probably only a warm-up for the exact chain
            short = (settings.draws or exact_draws) // 5
            run = Run(max(short, 10), settings.target_accept, afresh=True)
            route.extend(run, min(settings.tune, max(short, 60)))
        if promising or route.holds():
            converged = _converge(route, label, _default_draws(panel, exact=False))
        if not converged:
            converged = _converge(route := ExactRoute(weighted), label, exact_draws)
        assert converged  # the exact route always holds
        posterior, mixing = converged

    cells = {"measure": panel.measure_names, "period": panel.periods, "unit": panel.units}
    moments = (np.where(panel.observations.seen, m, np.nan) for m in route.eta_moments())
    eta = xr.Dataset(
        {n: (list(cells), m) for n, m in zip(["mean", "sd"], moments, strict=True)}, cells
    )
    _, pareto_k, efficiency = weighted.weights()
    record = {
        "draws": route.length,
        "target_accept": route.target_accept,
        "runs": route.runs,
        "correction": route.method,
        "pareto_k": pareto_k,
        "weight_efficiency": efficiency,
        **device,
    }
    return FactorDraws(posterior, eta, mixing, record, density.exact)


def _coefficient_blocks(flat: FlatModel, panel: Panel) -> list[np.ndarray]:
    """A block for each part of the data and each contrast between periods."""
    positions, (n_measures, n_periods, _) = flat.names == "beta_raw", panel.observations.seen.shape
    if positions.sum() < BLOCKS_FROM:
        return []
    beta = np.flatnonzero(positions).reshape(n_measures, n_periods, -1)
    return [np.hstack(beta[part.measures.ravel()]) for part in panel.observations.parts]


def _default_draws(panel: Panel, *, exact: bool) -> int:
    """Draws for each chain: more where they are cheap. It depends on sizes, never on a clock."""
    observations = panel.observations
    values = sum(p.y.size * len(p.y) for p in observations.parts if isinstance(p, DiscreteRows))
    work = values + observations.seen.size
    return 1000 if exact and work < 40_000 else 500 if work < 200_000 else 300


def _starts(job: Job, rivals: list[np.ndarray]) -> np.ndarray:
    """Chains start apart, and some at any rival mode, so that R-hat can see it."""
    starts = job.rng.normal(size=(job.settings.chains, 1, len(job.frame.origin)))
    for chain, rival in zip(range(1, len(starts), 2), rivals, strict=False):
        starts[chain] = rival
    return job.frame.variables(starts)


def _converge(route: Route, label: "_Labeller", draws: int) -> tuple[xr.Dataset, Mixing] | None:
    """Sample until the chains converge or the budget is spent. None if the route gives way."""
    budget = Budget(route.job.settings, draws)
    while run := budget.run:
        route.extend(run, route.job.settings.tune)
        if not route.holds():
            return None
        with route.job.progress.stage("Checking convergence"):
            posterior = label(kept := route.posterior())
            mixing = Mixing(posterior, kept.diverging, leading=LEADING, reported={"score"})
        budget.judge(mixing, SCORE_DRAWS_ALLOWED // kept.score[:, 0].size)
    return posterior, mixing


def _promising(job: Job) -> bool:
    """Whether importance weights may do, judged on draws from the curvature at the mode."""
    seeds = job.seeds(-(-PILOT_DRAWS // job.settings.chains))
    drawn = job.frame.variables(job.rng.normal(size=(*seeds.shape, len(job.frame.origin))))
    pilot = draw_effects(job.density, drawn, seeds, keep=lambda _, r: {"w": r["log_weight"]})
    return bool(pilot["w"].var() < 0.7)


class _Labeller:
    """Turns draws into the model's named quantities, with the user's labels."""

    def __init__(self, flat: FlatModel, spec: FactorSpec, panel: Panel) -> None:
        model = flat.model
        self._dims = {v.name: model.named_vars_to_dims[v.name] for v in model.deterministics}
        self._quantities = flat.function([model[name] for name in self._dims])
        self._coords: dict[str, Any] = {dim: list(labels) for dim, labels in model.coords.items()}
        self._coords |= {"unit": list(panel.units), "factor": list(spec.factors)}
        self._coords["time"] = ("period", panel.time)

    def __call__(self, draws: Draws) -> xr.Dataset:
        chains, length = draws.diverging.shape
        free = draws.variables.reshape(chains * length, -1)
        values = evaluate_each(self._quantities, free)
        variables = {
            name: (("chain", "draw", *dims), value.reshape(chains, length, *value.shape[1:]))
            for (name, dims), value in zip(self._dims.items(), values, strict=True)
        }
        variables["score"] = (("chain", "draw", "unit", "period", "factor"), draws.score)
        return xr.Dataset(variables, self._coords | {"chain": range(chains), "draw": range(length)})
