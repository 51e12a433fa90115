"""The factor model's posterior, in coordinates where it is nearly standard normal.

With sites in place of the discrete likelihoods, units' effects integrate out, which leaves the
*marginal* density of the shared parameters. Writing the effects as a function of standard normal
noise, the full model's posterior is exactly

    marginal(point) · N(noise; 0, I) · Π_units weight_i(point, noise_i),

where a unit's weight is its exact likelihood over its sites.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from casemix.fitting.chains import Record, run_chains
from casemix.fitting.compiling import compiled
from casemix.fitting.exact_likelihood import Coefficients, ExactLikelihood
from casemix.fitting.gaussian import Quadratic
from casemix.fitting.graphs import FlatModel
from casemix.fitting.progress import Progress
from casemix.fitting.sites import Sites
from casemix.fitting.slots import Slots, noise_rows
from casemix.models.factor import SharedModel
from casemix.models.likelihoods import DiscreteLikelihood, NormalLikelihood


class Effects(NamedTuple):
    """One draw for all units."""

    score: Array  # (L, T, I)
    eta: Array  # (K, T, I)
    unit_log_weight: Array  # (I,)
    log_weight: Array  # their sum, with the part of the sites that belongs to no unit


class FactorDensity(NamedTuple):
    """A pytree: its arrays can change without compiling anew."""

    declared: Partial  # the PyMC model, as a function of its unconstrained variables
    measures: list[Array]  # (k, blocks) for each part of the data, the discrete ones first
    exact: list[ExactLikelihood]
    sites: list[Sites]
    origin: Array
    scale: Array  # unconstrained variables = origin + scale @ point

    @classmethod
    def of(
        cls, shared: SharedModel, flat: FlatModel, n_periods: int, n_units: int
    ) -> "FactorDensity":
        """The density before its sites are fitted."""
        discrete = [p for p in shared.likelihoods if isinstance(p, DiscreteLikelihood)]
        normal = [p for p in shared.likelihoods if isinstance(p, NormalLikelihood)]
        outputs = (
            shared.model.logp() + sum(part.constant for part in normal),
            shared.between,
            [Coefficients(part.attenuation, part.slopes, part.shape) for part in discrete],
            [Quadratic(part.centre, part.gradient, part.precision) for part in normal],
        )
        return cls(
            flat.function(outputs),
            jax.device_put(
                [part.measures for part in discrete] + [part.measures for part in normal]
            ),
            [ExactLikelihood.of(part, n_periods, n_units) for part in discrete],
            [],
            *jax.device_put((np.zeros(flat.size), np.eye(flat.size))),
        )

    def marginal(self, point: Array) -> Array:
        given = Conditional(self, point)
        return given.log_prior + given.site_constant + given.units.log_marginal()

    def marginal_on_host(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The compiled marginal and its gradient, for loops that run in NumPy."""
        value, slope = marginal_gradient(self, point)
        return float(value), np.asarray(slope)

    def variables(self, points: np.ndarray) -> np.ndarray:
        """The model's unconstrained variables at these points."""
        return np.asarray(self.origin) + points @ np.asarray(self.scale).T

    def points(self, variables: np.ndarray) -> np.ndarray:
        inverse = np.linalg.inv(self.scale)
        return (variables - np.asarray(self.origin)) @ inverse.T


class Conditional:
    """The units, given the shared parameters."""

    def __init__(self, density: FactorDensity, point: Array) -> None:
        self.density = density
        self.log_prior, between, self.coefficients, normal = density.declared(
            density.origin + density.scale @ point
        )
        self.expected_score = between.expected_score[:, None]
        self.sites = [s.given(c) for s, c in zip(density.sites, self.coefficients, strict=True)]
        self.site_constant = sum((constant for constant, _ in self.sites), jnp.zeros(()))
        self.slots = Slots(density.measures, between)
        self.units = self.slots.units([q for _, q in self.sites] + normal)

    def noise(self, key: Array) -> Array:
        n_factors, (n_periods, n_units) = len(self.expected_score), self.slots.cells
        rows = noise_rows(self.density.measures, n_factors, n_periods)
        return jax.random.normal(key, (rows, n_units))

    def effects(self, noise: Array) -> Effects:
        score, slotted = self.units.draw(noise)
        parts = self.slots.by_part(slotted)
        log_weight, total = jnp.zeros(slotted.shape[-1]), -self.site_constant
        for exact, coefficients, (_, sites), eta in zip(
            self.density.exact, self.coefficients, self.sites, parts, strict=False
        ):
            by_unit, all_units = exact.evaluate(eta, coefficients)
            of_sites = sites.terms(eta).sum((0, 1))
            log_weight += by_unit - of_sites
            total += all_units - of_sites.sum()

        eta = self.slots.by_measure(slotted)
        return Effects(self.expected_score + score, eta, log_weight, total)


def draw_effects(
    density: FactorDensity,
    points: np.ndarray,
    seeds: np.ndarray,
    *,
    spread: float = 1.0,
    progress: Progress | None = None,
    keep: Callable[[int, Record], Record] = lambda chain, record: record,
) -> Record:
    """`Effects` at points (chain, draw, variable). With no `spread` they are the means."""
    shared, progress = (density, np.float64(spread)), progress or Progress(show=False)
    return run_chains(_draw, shared, (), (points, seeds), progress, keep)[1]


def _draw(shared: tuple, state: tuple, inputs: tuple) -> tuple[tuple, Record]:
    (density, spread), (point, seed) = shared, inputs
    given = Conditional(density, point)
    return state, given.effects(spread * given.noise(jax.random.key(seed)))._asdict()


@partial(compiled, returns=[Coefficients])
def coefficients_at(density: FactorDensity, variables: Array) -> list[Coefficients]:
    return density.declared(variables)[2]


@compiled
def marginal_gradient(density: FactorDensity, point: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(density.marginal)(point)
