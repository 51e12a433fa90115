"""BFGS inside a compiled program, so that a GPU can climb many likelihoods as one batch.

JAX's own `minimize` compiles the function several times over. This has it once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

LONGEST_STEP = 3.0  # in any coordinate


class Climb(NamedTuple):
    point: Array
    value: Array
    slope: Array
    covariance: Array  # the inverse curvature, as the steps have shown it
    length: Array  # of the next step, as a share of Newton's
    evaluations: Array


def bfgs(gradient: Callable, size: int, tolerance: Any, steps: Any) -> tuple[Array, Array, Array]:
    """From 0, in coordinates of about unit curvature. Gives the best point, its value and slope."""

    def unfinished(at: Climb) -> Array:
        steep = jnp.abs(at.slope).max() > tolerance
        return (at.evaluations == 0) | (steep & (at.evaluations <= steps))

    def step(at: Climb) -> Climb:
        newton = at.covariance @ at.slope
        move = at.length * newton / jnp.maximum(1, jnp.abs(newton).max() / LONGEST_STEP)
        value, slope = gradient(at.point + move)
        better = jnp.isfinite(value + slope.sum()) & (value > at.value + 1e-4 * move @ at.slope)
        bend = move @ (at.slope - slope)
        concave = better & (bend > 1e-12)
        unit, bent = move / bend, at.covariance @ (at.slope - slope)
        half = jnp.outer(unit, (bend + bent @ (at.slope - slope)) / 2 * unit - bent)
        learnt = at.covariance + half + half.T
        longer = jnp.where(concave | (at.evaluations == 0), 1, 2 * at.length)
        return Climb(
            jnp.where(better, at.point + move, at.point),
            jnp.where(better, value, at.value),
            jnp.where(better, slope, at.slope),
            jnp.where(concave, learnt, at.covariance),
            jnp.where(better, longer, at.length / 3),
            at.evaluations + 1,
        )

    zero = jnp.zeros(size)
    start = Climb(zero, jnp.array(-jnp.inf), zero, jnp.eye(size), jnp.ones(()), jnp.array(0))
    return lax.while_loop(unfinished, step, start)[:3]
