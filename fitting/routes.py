"""Two routes from the marginal density to draws of the full model's posterior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import jax
import numpy as np

from casemix.data.spec import SamplerSpec
from casemix.diagnostics.convergence import Weights, importance_weights, resampled
from casemix.fitting import exact_chain
from casemix.fitting.budget import Run
from casemix.fitting.chains import Record, run_chains
from casemix.fitting.factor_density import FactorDensity, draw_effects, marginal_gradient
from casemix.fitting.frame import Frame
from casemix.fitting.nuts import Request, Tuning
from casemix.fitting.progress import Progress
from casemix.fitting.samplers import sample


class Draws(NamedTuple):
    """Arrays whose first two axes are chain and draw."""

    variables: np.ndarray  # the model's unconstrained ones
    score: np.ndarray  # (…, I, T, L), in single precision to halve the largest array
    log_weight: np.ndarray
    diverging: np.ndarray


@dataclass(frozen=True)
class Job:
    """What both routes work with."""

    density: FactorDensity
    frame: Frame
    noise_shape: tuple[int, int]
    settings: SamplerSpec
    rng: np.random.Generator
    progress: Progress

    def seeds(self, *each: int) -> np.ndarray:
        return self.rng.integers(2**62, size=(self.settings.chains, *each))


class Route(ABC):
    """Keeps the draws so far, and the effects' moments, whose draws would not fit in memory."""

    method: str

    def __init__(self, job: Job, recent: np.ndarray) -> None:
        """Chains start at the last of `recent` (chain, draw, variable)."""
        self.job, self.frame, self.recent = job, job.frame, recent
        self.target_accept, self.runs = job.settings.target_accept, 0

    @property
    def length(self) -> int:
        return self.run.diverging.shape[1]

    def extend(self, run: Run, tune: int) -> None:
        """Run each chain for more draws. `self.run` holds them, before any resampling."""
        self.target_accept = run.target_accept
        if run.afresh:
            self._eta_sums: list[Any] = [0.0] * len(self.recent)
        new = self._sample(run, tune)
        joined = [new] if run.afresh else [self.run, new]
        self.run: Draws = Draws(*(np.concatenate(f, axis=1) for f in zip(*joined, strict=True)))
        self.recent, self.runs = self.run.variables, self.runs + 1

    def _learn_frame(self) -> None:
        """From the draws so far."""
        if self.recent.shape[1] > 1:
            self.frame = self.job.frame.with_core_like(self.recent)

    def holds(self) -> bool:
        """Whether this route gives the full model's posterior for these data."""
        return True

    def posterior(self) -> Draws:
        return self.run

    def eta_moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, square = np.mean(self._eta_sums, axis=0) / self.length
        return mean, np.sqrt((square - mean**2).clip(0))

    @abstractmethod
    def _sample(self, run: Run, tune: int) -> Draws: ...

    def _keep(self, chain: int, record: Record) -> Record:
        eta, score = record.pop("eta"), record.pop("score")
        self._eta_sums[chain] += np.array([eta.sum(0), (eta**2).sum(0)])
        del record["unit_log_weight"]
        return record | {"score": score.transpose(0, 3, 2, 1).astype(np.float32)}


class WeightedRoute(Route):
    """NUTS on the marginal, effects drawn afterwards, and all resampled by the exact weights."""

    method = "importance resampling"
    _tuning: Tuning | None = None

    def _sample(self, run: Run, tune: int) -> Draws:
        tuning = self._tuning if run.tuned else None
        if tuning is None:
            self._learn_frame()
        job, draws, starts = self.job, run.draws, self.frame.points(self.recent[:, -1])
        request = Request(starts, job.seeds(), tune, draws, run.target_accept, tuning)
        framed = job.density, jax.device_put(self.frame)
        nuts = sample(job.settings.sampler, marginal_gradient, framed, request, job.progress)
        variables, self._tuning = self.frame.variables(nuts.points), nuts.tuning
        with job.progress.stage("Drawing scores against the exact likelihood", nuts.diverging.size):
            drawn = draw_effects(
                job.density, variables, job.seeds(draws), progress=job.progress, keep=self._keep
            )
        return Draws(variables, drawn["score"], drawn["log_weight"], nuts.diverging)

    def weights(self) -> Weights:
        return importance_weights(self.run.log_weight)

    def holds(self) -> bool:
        return self.weights().usable

    def posterior(self) -> Draws:
        kept, index = self.run, resampled(self.weights().weights, self.job.rng)
        return Draws(*(field[index] for field in kept))._replace(diverging=kept.diverging)


class ExactRoute(Route):
    """The exact chain, started and scaled by NUTS's draws of the marginal."""

    method = "exact chain"

    def __init__(self, weighted: WeightedRoute) -> None:
        # Leave out the draws that the exact likelihood likes least: a chain could stick there.
        job, recent, log_weight = weighted.job, weighted.recent, weighted.run.log_weight
        liked = np.sort(np.argsort(-log_weight, axis=1)[:, : ceil(0.7 * weighted.length)], axis=1)
        super().__init__(job, np.take_along_axis(recent, liked[..., None], axis=1))
        self._state = exact_chain.first_state(job.settings.chains, job.noise_shape, job.rng)

    def _sample(self, run: Run, tune: int) -> Draws:
        self._learn_frame()
        job, draws, chains = self.job, run.draws, len(self.recent)
        state = self._state.placed(self.frame.points(self.recent[:, -1]))
        tune //= 4  # the chains start in the posterior, and have only a step size to learn
        shared = job.density, jax.device_put(self.frame), np.float64(run.target_accept)
        advance = partial(run_chains, exact_chain.advance, shared)
        with job.progress.stage("Sampling the full model", chains * (tune + draws)):
            inputs = job.seeds(tune), np.tile(exact_chain.learning_rates(tune), (chains, 1))
            state, _ = advance(state, inputs, job.progress, lambda chain, record: {})
            inputs = job.seeds(draws), np.zeros((chains, draws))
            self._state, drawn = advance(state, inputs, job.progress, self._keep)
        variables = self.frame.variables(drawn["point"])
        return Draws(variables, drawn["score"], drawn["log_weight"], drawn["diverging"])
