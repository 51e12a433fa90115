"""A Markov chain on the full model, for data where importance weights are too uneven.

It alternates two Metropolis steps, each judged by the exact likelihood:

1. every unit redraws its noise, and accepts by its own weight;
2. the shared parameters take a Hamiltonian step with the noise held fixed.

One weight for all units degenerates as units are added. These steps do not, since units accept
one by one, and fixed noise moves the effects along with the parameters.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from casemix.fitting.chains import Record
from casemix.fitting.compiling import inline
from casemix.fitting.factor_density import Conditional, Effects, FactorDensity, marginal_gradient
from casemix.fitting.frame import Frame
from casemix.fitting.nuts import orbit

# How much of a unit's noise each redraw keeps. A partial one frees a unit stuck on a high weight.
MEMORIES = np.array([0.7, 0.0, 0.7])
# The weights pull gently and cost most, so the marginal gets more leapfrog steps than they do.
INNER_STEPS = 2
MOST_STEPS = 32
FIRST_STEP_SIZE, LARGEST_STEP_SIZE = 0.7, 1.2  # the posterior has about unit variance
DIVERGENT = 1000  # an error in the energy


class State(NamedTuple):
    point: Any
    noise: Any
    unit_log_weight: Any
    marginal: Any  # −∞ until it has been evaluated
    slope: Any  # of the marginal
    step_size: Any

    def placed(self, points: np.ndarray) -> "State":
        """The same draws of all chains, in new coordinates."""
        return self._replace(point=points, marginal=np.full(len(points), -np.inf), slope=0 * points)


def first_state(chains: int, noise_shape: tuple[int, int], rng: np.random.Generator) -> State:
    """It has yet to be `placed`. Without a weight, each unit takes its first proposal."""
    noise, no_weight = rng.normal(size=(chains, *noise_shape)), np.full(noise_shape[1], -np.inf)
    step_size = np.full(chains, FIRST_STEP_SIZE)
    return State(None, noise, np.tile(no_weight, (chains, 1)), None, None, step_size)


def learning_rates(tune: int) -> np.ndarray:
    """Of Robbins and Monro's search for the log step size."""
    return 2 / (np.arange(tune) + 4) ** 0.75


def advance(shared: tuple, state: State, inputs: tuple) -> tuple[State, Record]:
    """One iteration."""
    (density, frame, target_accept), (seed, learning_rate) = shared, inputs
    keys = jax.random.split(jax.random.key(seed))
    given = Conditional(density, frame.variables(state.point))
    state = state._replace(noise=_redraw_units(given, state, keys[0]))
    state, effects, change = _move_parameters(density, frame, state, keys[1])
    miss = jnp.exp(jnp.minimum(change, 0)) - target_accept
    step_size = jnp.minimum(state.step_size * jnp.exp(learning_rate * miss), LARGEST_STEP_SIZE)
    record = effects._asdict() | {"point": state.point, "diverging": jnp.isinf(change)}
    return state._replace(step_size=step_size), record


def _redraw_units(given: Conditional, state: State, key: Array) -> Array:
    def redraw(current: tuple[Array, Array], inputs: tuple) -> tuple[Any, None]:
        (noise, log_weight), (memory, keys) = current, inputs
        proposal = memory * noise + jnp.sqrt(1 - memory**2) * given.noise(keys[0])
        proposed = given.effects(proposal).unit_log_weight
        accept = proposed - log_weight > -jax.random.exponential(keys[1], proposed.shape)
        return _either(accept, (proposal, proposed), current), None

    inputs = MEMORIES, jax.random.split(key, (len(MEMORIES), 2))
    return lax.scan(redraw, (state.noise, state.unit_log_weight), inputs)[0][0]


class _Phase(NamedTuple):
    point: Array
    momentum: Array
    marginal: Array
    slope: Array


class _Path(NamedTuple):
    at: _Phase
    effects: Effects
    pull: Array  # the gradient of the log weight
    start: tuple[_Phase, Effects]
    change: Array  # the log of the acceptance ratio, and −∞ after a divergence
    steps: Array


def _move_parameters(
    density: FactorDensity, frame: Frame, state: State, key: Array
) -> tuple[State, Effects, Array]:
    keys = jax.random.split(key)
    jitter, length, chance = jax.random.uniform(keys[0], (3,))
    # About a quarter of an orbit of a standard normal, which gives an independent draw.
    outer = state.step_size * (0.8 + 0.4 * jitter)
    steps = jnp.minimum(jnp.ceil((0.8 + 1.2 * length) / outer), MOST_STEPS)

    @jax.jit
    def weight_gradient(point: Array) -> tuple[Array, Effects]:
        def log_weight(point: Array) -> tuple[Array, Effects]:
            effects = Conditional(density, frame.variables(point)).effects(state.noise)
            return effects.log_weight, effects

        return jax.grad(log_weight, has_aux=True)(point)

    def leapfrog(at: _Phase, size: Array) -> _Phase:
        gradient = partial(inline(marginal_gradient), (density, frame))
        return _Phase(*orbit(gradient, size, at.point, at.momentum, at.slope))

    def step(path: _Path) -> _Path:
        # Step 0 has no length: it evaluates the start, and spares compiling the gradients twice.
        moving, at = path.steps > 0, path.at
        size, inner = moving * outer, jnp.where(moving, INNER_STEPS, jnp.isinf(at.marginal))
        at = at._replace(momentum=at.momentum + size / 2 * path.pull)
        at = lax.fori_loop(0, inner, lambda _, at: leapfrog(at, size / INNER_STEPS), at)
        pull, effects = weight_gradient(at.point)
        at = at._replace(momentum=at.momentum + size / 2 * pull)
        start = _either(moving, path.start, (at, effects))
        change = _height(at, effects) - _height(*start)
        change = jnp.where((change > -DIVERGENT) & (change < jnp.inf), change, -jnp.inf)
        return _Path(at, effects, pull, start, change, path.steps + 1)

    momentum = jax.random.normal(keys[1], state.point.shape)
    at = _Phase(state.point, momentum, state.marginal, state.slope)
    pull, effects = jax.tree.map(jnp.zeros_like, weight_gradient.eval_shape(state.point))
    path = _Path(at, effects, pull, (at, effects), jnp.zeros(()), jnp.zeros((), int))
    path = lax.while_loop(lambda p: (p.steps <= steps) & jnp.isfinite(p.change), step, path)
    at, effects = _either(path.change > jnp.log(chance), (path.at, path.effects), path.start)
    state = state._replace(point=at.point, marginal=at.marginal, slope=at.slope)
    return state._replace(unit_log_weight=effects.unit_log_weight), effects, path.change


def _height(at: _Phase, effects: Effects) -> Array:
    """Minus the energy."""
    return at.marginal + effects.log_weight - at.momentum @ at.momentum / 2


def _either[T](condition: Array, first: T, second: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
