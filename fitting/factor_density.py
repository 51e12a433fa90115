"""The factor model's posterior, as a marginal density and each unit's weight.

With sites in place of the discrete likelihoods, units' effects integrate out, which leaves the
*marginal* density of the shared parameters. Writing the effects as a function of standard normal
noise, the full model's posterior is exactly

    marginal(shared) · N(noise; 0, I) · Π_units weight_i(shared, noise_i),

where a unit's weight is its exact likelihood over its sites.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from casemix.fitting.chains import Keep, Record, keep_all, run_chains
from casemix.fitting.compiling import compiled, inline
from casemix.fitting.exact_likelihood import Coefficients, ExactLikelihood
from casemix.fitting.frame import Frame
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
        )

    def marginal(self, variables: Array) -> Array:
        given = Conditional(self, variables)
        return given.log_prior + given.site_constant + given.units.log_marginal()

    def marginal_on_host(self, variables: np.ndarray) -> tuple[float, np.ndarray]:
        """The compiled marginal and its gradient, for loops that run in NumPy."""
        value, slope = _marginal_gradient(self, variables)
        return float(value), np.asarray(slope)

    def noise_shape(self, n_factors: int, n_periods: int, n_units: int) -> tuple[int, int]:
        return noise_rows(self.measures, n_factors, n_periods), n_units


class Conditional:
    """The units, given the shared parameters."""

    def __init__(self, density: FactorDensity, variables: Array) -> None:
        self.density = density
        self.log_prior, between, self.coefficients, normal = density.declared(variables)
        self.expected_score = between.expected_score[:, None]
        self.sites = [s.given(c) for s, c in zip(density.sites, self.coefficients, strict=True)]
        self.site_constant = sum((constant for constant, _ in self.sites), jnp.zeros(()))
        self.slots = Slots(density.measures, between)
        self.units = self.slots.units([q for _, q in self.sites] + normal)

    def noise(self, key: Array) -> Array:
        shape = self.density.noise_shape(len(self.expected_score), *self.slots.cells)
        return jax.random.normal(key, shape)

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
    variables: np.ndarray,
    seeds: np.ndarray,
    *,
    spread: float = 1.0,
    progress: Progress | None = None,
    keep: Keep = keep_all,
) -> Record:
    """`Effects` at `variables` (chain, draw, variable). With no `spread` they are the means."""
    shared, progress = (density, np.float64(spread)), progress or Progress(show=False)
    return run_chains(_draw, shared, (), (variables, seeds), progress, keep)[1]


def _draw(shared: tuple, state: tuple, inputs: tuple) -> tuple[tuple, Record]:
    (density, spread), (variables, seed) = shared, inputs
    given = Conditional(density, variables)
    return state, given.effects(spread * given.noise(jax.random.key(seed)))._asdict()


@partial(compiled, returns=[Coefficients])
def coefficients_at(density: FactorDensity, variables: Array) -> list[Coefficients]:
    return density.declared(variables)[2]


@compiled
def _marginal_gradient(density: FactorDensity, variables: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(density.marginal)(variables)


@compiled
def marginal_gradient(framed: tuple[FactorDensity, Frame], point: Any) -> tuple[Any, Any]:
    """In the coordinates of a frame."""
    density, frame = framed
    return frame.of_points(partial(inline(_marginal_gradient), density))(point)
