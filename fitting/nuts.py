"""NUTS on a JAX log density: NumPyro's transitions, in a compiled loop."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from casemix.fitting.chains import Record, Step, run_chains
from casemix.fitting.compiling import inline
from casemix.fitting.coordinates import Stretched, fisher_coordinates
from casemix.fitting.progress import Progress

type ValueAndGradient = Callable[[Any, Any], tuple[Array, Array]]  # of (arguments, point)

FIRST_STEP_SIZE, DEEPEST_TREE = 0.3, 10
LARGEST_STEP_SIZE = 1.1  # three such steps are half an orbit
WINDOW_ENDS = (0.1, 0.25, 0.5, 0.75)  # shares of the warm-up, after which the coordinates change
SHORTEST_WINDOW, BURN_IN = 20, 10


class Tuning(NamedTuple):
    axes: Stretched
    centre: np.ndarray  # (chain, variable), since chains may be at different modes
    log_step: np.ndarray  # (chain,)
    deepest: int


class Chains(NamedTuple):
    points: np.ndarray  # (chain, draw, variable)
    diverging: np.ndarray  # (chain, draw)
    tuning: Tuning | None = None  # nutpie keeps its own


class Request(NamedTuple):
    starts: np.ndarray  # (chain, variable)
    seeds: np.ndarray  # (chain,)
    tune: int
    draws: int
    target_accept: float
    tuning: Tuning | None = None  # to go on with, in this posterior or one much like it

    @property
    def warm_up(self) -> int:
        return BURN_IN if self.tuning else self.tune

    @property
    def iterations(self) -> int:
        return len(self.starts) * (self.warm_up + self.draws)


class _Averaging(NamedTuple):
    """The state of NumPyro's dual averaging of the log step size."""

    latest: Any
    mean: Any
    miss: Any
    count: Any
    centre: Any


class _State(NamedTuple):
    centre: Any
    z: Any  # from the centre
    potential: Any  # infinite until it has been evaluated
    slope: Any
    log_step: _Averaging


def numpyro_chains(
    gradient: ValueAndGradient, arguments: Any, request: Request, progress: Progress
) -> Chains:
    """The chains learn their coordinates together, and each its own step size."""
    points, (chains, size) = request.starts, request.starts.shape
    rngs = [np.random.default_rng(seed) for seed in request.seeds]
    log_step, zero = np.full(chains, np.log(FIRST_STEP_SIZE)), np.zeros(chains)
    first = Tuning(Stretched.identity(size), 0 * points, log_step, DEEPEST_TREE)
    axes, centre, log_step, deepest = request.tuning or first

    def run(iterations: int, *, tuning: bool) -> tuple[_State, Record]:
        rules = np.float64(request.target_accept), np.int64(deepest), np.bool(tuning)
        shared = arguments, jax.device_put(axes), *rules
        averaging = _Averaging(log_step, log_step, zero, zero.astype(int), log_step)
        state = _State(
            centre, axes.standardised(points - centre), zero + np.inf, 0 * points, averaging
        )
        seeds = np.array([rng.integers(2**62, size=iterations) for rng in rngs])
        return run_chains(_transition(gradient), shared, state, seeds, progress)

    for window, iterations in enumerate(windows := _windows(request.warm_up)):
        state, drawn = run(iterations, tuning=not request.tuning)
        points = drawn["point"][:, -1]
        log_step = state.log_step.mean.clip(max=np.log(LARGEST_STEP_SIZE))
        if request.tuning:
            continue
        # In many dimensions, some step sizes make NumPyro miss every U-turn, and orbit for long.
        deepest = min(int(np.quantile(drawn["depth"], 0.75)) + 1, DEEPEST_TREE)
        if window + 1 < len(windows):
            settled = iterations // 2 if window == 0 else 0
            seen, slopes = drawn["point"][:, settled:], drawn["slope"][:, settled:]
            if learnt := fisher_coordinates(seen, slopes):
                # In a normal posterior, Newton's step from any draw ends at the mean.
                axes, centre = (
                    learnt,
                    seen.mean(1) + learnt.point(learnt.slope_in_z(slopes.mean(1))),
                )
    drawn = run(request.draws, tuning=False)[1]
    return Chains(drawn["point"], drawn["diverging"], Tuning(axes, centre, log_step, deepest))


def _windows(tune: int) -> np.ndarray:
    ends = [0]
    for end in (int(share * tune) for share in WINDOW_ENDS):
        if ends[-1] + SHORTEST_WINDOW <= end <= tune - SHORTEST_WINDOW:
            ends.append(end)
    return np.diff([*ends, tune])


def orbit(gradient: Callable, size: Array, z: Array, momentum: Array, slope: Array) -> tuple:
    """A leapfrog step that is exact in a standard normal, and kicks by what is left over.

    Variables that are nearly normal then do not shorten the step, however many they are. Returns
    the new z and momentum, and the log density and its `slope` there.
    """
    momentum, cos, sin = momentum + size / 2 * (slope + z), jnp.cos(size), jnp.sin(size)
    z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
    value, slope = gradient(z)
    return z, momentum + size / 2 * (slope + z), value, slope


@cache
def _transition(gradient: ValueAndGradient) -> Step:
    def transition(shared: tuple, state: _State, seed: Array) -> tuple[_State, Record]:
        from numpyro.infer import hmc_util as hmc  # a warm cache never needs it

        arguments, axes, target_accept, deepest, tuning = shared

        def in_z(z: Array) -> tuple[Array, Array]:
            value, slope = inline(gradient)(arguments, state.centre + axes.point(z))
            return value, axes.slope_in_z(slope)

        def leapfrog(size: Array, _: Array, at: tuple) -> tuple:
            z, momentum, value, slope = orbit(in_z, size, at[0], at[1], -at[3])
            return z, momentum, -value, -slope  # NumPyro's potential is minus the log density

        kinetic, keys = hmc.euclidean_kinetic_energy, jax.random.split(jax.random.key(seed))
        momentum = jax.random.normal(keys[0], state.z.shape)
        # One step of no length evaluates the start, and spares compiling the gradient twice.
        started = jnp.isfinite(state.potential)
        log_step = jnp.where(tuning, state.log_step.latest, state.log_step.mean)
        tree = hmc.build_tree(
            leapfrog,
            kinetic,
            hmc.IntegratorState(state.z, momentum, state.potential, state.slope),
            jnp.ones_like(momentum),
            started * jnp.minimum(jnp.exp(log_step), LARGEST_STEP_SIZE),
            keys[1],
            max_tree_depth=(jnp.where(started, deepest, 1), DEEPEST_TREE),
        )
        miss = target_accept - tree.sum_accept_probs / tree.num_proposals
        averaging = jax.tree.map(
            lambda new, old: jnp.where(tuning & started, new, old),
            _Averaging(*hmc.dual_averaging()[1](miss, state.log_step)),
            state.log_step,
        )
        z, slope = tree.z_proposal, tree.z_proposal_grad
        state = _State(state.centre, z, tree.z_proposal_pe, slope, averaging)
        record = {"point": state.centre + axes.point(z), "slope": -axes.slope_in_point(slope)}
        return state, record | {"diverging": tree.diverging, "depth": tree.depth}

    transition.__qualname__ = f"transition of {gradient.__module__}.{gradient.__qualname__}"
    return transition
