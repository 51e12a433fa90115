"""The risk model's posterior: NUTS on a summary of the rows, resampled by the exact likelihood."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from casemix.data.risk_rows import RiskRows
from casemix.data.risk_spec import RiskSettings
from casemix.diagnostics.convergence import Weights, importance_weights, resampled
from casemix.diagnostics.verdict import Mixing
from casemix.fitting.blocks import Blocks
from casemix.fitting.budget import Budget, Run
from casemix.fitting.compiling import compiled
from casemix.fitting.devices import device_for
from casemix.fitting.graphs import FlatModel, evaluate_each
from casemix.fitting.lasso_path import Fits
from casemix.fitting.nuts import Chains, Request, Tuning
from casemix.fitting.progress import Progress
from casemix.fitting.risk_summary import Expansion, exact_log_likelihood, unsigned_rows
from casemix.fitting.samplers import SAMPLERS
from casemix.models.risk import Prior, Summary, risk_model, summarised_model
from casemix.models.terms import data

DRAWS = 500
FOLD_DRAWS, FOLD_TUNE = 80, 40  # of all chains together, and of each
FIRST_SIZE = 2048  # rows in a summary; each that fails is followed by one four times as large
ROUGH_SD = 0.25  # of the normal prior that places the first summary


@dataclass(frozen=True)
class RiskDraws:
    posterior: xr.Dataset  # `coefficient`, on the data's own scale, and `tau`
    mixing: Mixing
    by_fold: np.ndarray  # (folds, 1 + P) the mean coefficients, sampled without each fold
    record: dict[str, Any]


def _ingredients(rows: RiskRows, settings: RiskSettings) -> tuple[Blocks, Prior]:
    candidates, y = rows.candidates, rows.training.y
    prior = Prior.of(settings.prior, candidates.penalised, y, settings.expected_terms)
    return Blocks(candidates.x, y, rows.fold, None), prior


def full_model(rows: RiskRows, settings: RiskSettings) -> pm.Model:
    blocks, prior = _ingredients(rows, settings)
    x, names = unsigned_rows(blocks, np.arange(len(blocks.y))), rows.candidates.terms
    return risk_model(x, blocks.y, [term.term for term in names], prior)


@compiled
def _gradient(arguments: tuple, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    log_density, summary = arguments
    return jax.value_and_grad(log_density)(point, *summary)


class _Sampler:
    """Compiled for summaries of one size."""

    def __init__(self, like: Summary, prior: Prior, sampler: str, progress: Progress) -> None:
        fields = [data(np.asarray(field, dtype=float)) for field in like]
        model = summarised_model(Summary(*fields), prior)
        self.flat, self.name, self.progress = FlatModel(model), sampler, progress
        self._log_density = self.flat.function(model.logp(), fields)
        named = {name: model[name] for name in ("beta", "tau", "likelihood")}
        self._quantities = self.flat.function(named, fields)

    def run(self, summary: Summary, request: Request) -> tuple[Chains, dict[str, np.ndarray]]:
        summary = jax.device_put(summary)
        chains = SAMPLERS[self.name](
            _gradient, (self._log_density, summary), request, self.progress
        )
        found = evaluate_each(self._quantities, chains.points.reshape(-1, self.flat.size), *summary)
        shape = chains.diverging.shape
        return chains, {n: v.reshape(*shape, *v.shape[1:]) for n, v in found.items()}


def sample_risk_model(rows: RiskRows, settings: RiskSettings, progress: Progress) -> RiskDraws:
    with threadpool_limits(1, user_api="blas"), device_for(settings) as device:
        blocks, prior = _ingredients(rows, settings)
        rng, n = np.random.default_rng(settings.seed), len(blocks.y)
        terms = ["Intercept", *(term.term for term in rows.candidates.terms)]
        with progress.stage("Summarising the rows"):
            expansion = _rough_expansion(blocks)
        size = FIRST_SIZE
        while True:
            size = n if 2 * size > n else size
            summary = expansion.summary(size, rng)
            sampler = _Sampler(summary, prior, settings.sampler, progress)
            run = _Chains(sampler, summary, blocks if size < n else None, settings, rng)
            if converged := run.converge(blocks, terms):
                break
            beta = run.kept["beta"].reshape(-1, blocks.size)
            expansion, size = Expansion(blocks, beta.mean(0), np.cov(beta.T)), 4 * size

        draws = -(-FOLD_DRAWS // settings.chains)
        request = run.request(Run(draws, run.target_accept, afresh=True, tuned=True))
        request = request._replace(tune=min(settings.tune, FOLD_TUNE))

        def without_fold(k: int) -> np.ndarray:
            """In the model's z, its posterior is nearly that of all the rows."""
            own = request._replace(seeds=rng.integers(2**62, size=settings.chains))
            return sampler.run(expansion.summary(size, rng, 1 + k), own)[1]["beta"].mean((0, 1))

        with progress.stage("Sampling without each fold", blocks.n_folds * request.iterations):
            means = np.array([without_fold(k) for k in range(blocks.n_folds)])
    record = {
        "draws": run.kept["tau"].shape[1],
        "target_accept": run.target_accept,
        "correction": "importance resampling" if size < n else "none needed",
        "summary_rows": size,
        "pareto_k": run.weights.pareto_k,
        "weight_efficiency": run.weights.efficiency,
        **device,
    }
    return RiskDraws(*converged, blocks.natural(means), record)


def _rough_expansion(blocks: Blocks) -> Expansion:
    ridge = Fits(blocks, np.ones(blocks.size - 1), alpha=0, standardize=True)
    centre = ridge.solve(1 / (ROUGH_SD**2 * len(blocks.y)), fits=np.array([0]))[0]
    precision = blocks.curvature(centre)[0] + np.diag([0.01] + [ROUGH_SD**-2] * (blocks.size - 1))
    return Expansion(blocks, centre, np.linalg.inv(precision))


class _Chains:
    """Chains on one summary. `exact` holds all the rows, unless the summary itself does."""

    def __init__(
        self,
        sampler: _Sampler,
        summary: Summary,
        exact: Blocks | None,
        settings: RiskSettings,
        rng: np.random.Generator,
    ) -> None:
        self.sampler, self.summary, self.exact = sampler, summary, exact
        self.settings, self.rng = settings, rng
        self.last = rng.normal(size=(settings.chains, sampler.flat.size))
        self.kept: dict[str, np.ndarray] = {}
        self.tuning: Tuning | None = None

    def request(self, run: Run) -> Request:
        seeds = self.rng.integers(2**62, size=self.settings.chains)
        tuning = self.tuning if run.tuned else None
        return Request(self.last, seeds, self.settings.tune, run.draws, run.target_accept, tuning)

    def _extend(self, run: Run) -> None:
        chains, progress = self.settings.chains, self.sampler.progress
        request, self.target_accept = self.request(run), run.target_accept
        with progress.stage(f"Sampling with {self.sampler.name}", request.iterations):
            found, new = self.sampler.run(self.summary, request)
        self.last, self.tuning = found.points[:, -1], found.tuning
        new["diverging"] = found.diverging
        new["log_weight"] = np.zeros(found.diverging.shape)
        if self.exact:
            with progress.stage("Weighting the draws by every row's likelihood"):
                exact = exact_log_likelihood(self.exact, np.vstack(list(new["beta"])))
            new["log_weight"] = exact.reshape(chains, -1) - new["likelihood"]
        self.kept = new if run.afresh else {k: np.hstack([self.kept[k], new[k]]) for k in new}
        self.weights: Weights = importance_weights(self.kept["log_weight"])

    def converge(self, blocks: Blocks, terms: list[str]) -> tuple[xr.Dataset, Mixing] | None:
        """Sample until the chains converge or the budget is spent. None if the summary fails."""
        budget = Budget(self.settings, DRAWS)
        while run := budget.run:
            self._extend(run)
            if not self.weights.usable:
                return None
            index, diverging = resampled(self.weights.weights, self.rng), self.kept["diverging"]
            posterior = xr.Dataset(
                {
                    "coefficient": (
                        ("chain", "draw", "term"),
                        blocks.natural(self.kept["beta"][index]),
                    ),
                    "tau": (("chain", "draw", "scale"), self.kept["tau"][index]),
                },
                {
                    "chain": range(len(diverging)),
                    "draw": range(diverging.shape[1]),
                    "term": terms,
                    "scale": ["global"],
                },
            )
            mixing = Mixing(posterior, diverging, leading=set(), reported={"coefficient"})
            budget.judge(mixing)
        return posterior, mixing
