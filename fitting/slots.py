"""Lay the parts of the data side by side, padded to one block size with slots that have no data."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from casemix.fitting.gaussian import Prior, Quadratic, Units
from casemix.models.between_units import BetweenUnits


def noise_rows(measures: Sequence[Any], n_factors: int, n_periods: int) -> int:
    """How many standard normal numbers make a draw of one unit."""
    slots = max(map(len, measures)) * sum(part.shape[1] for part in measures)
    return (n_factors + 2 * slots) * n_periods + slots


class Slots:
    """`measures` are (k, blocks) for each part."""

    def __init__(self, measures: list[Array], between: BetweenUnits) -> None:
        self.measures, self.between = measures, between
        self.k = max(map(len, measures))
        self.cells = between.intercept.shape[1], between.expected_score.shape[1]

    def units(self, parts: list[Quadratic]) -> Units:
        between = self.between
        slots = jnp.hstack([self._padded(measures, 1) for measures in self.measures])
        loading = between.loading.T[:, slots]
        mean = between.intercept[slots][..., None]
        mean += (loading[..., None, None] * between.expected_score[:, None, None, None]).sum(0)
        psi, lasting_sd = between.psi[slots][..., None], between.lasting_sd[slots][..., None, None]
        slotted = map(self._in_slots, parts, self.measures)
        likelihood = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis=-3), *slotted)
        return Units(Prior(mean, loading, psi, lasting_sd, between.cholesky), likelihood)

    def by_part(self, slotted: Array) -> list[Array]:
        """Arrays (k, strata, I)."""
        parts, start = [], 0
        for k, blocks in (measures.shape for measures in self.measures):
            parts.append(slotted[:k, start : start + blocks].reshape(k, -1, self.cells[1]))
            start += blocks
        return parts

    def by_measure(self, slotted: Array) -> Array:
        """(K, T, I)."""
        order = jnp.argsort(jnp.concatenate([measures.ravel() for measures in self.measures]))
        return jnp.concatenate([p.reshape(-1, *self.cells) for p in self.by_part(slotted)])[order]

    def _padded(self, array: Array, axes: int) -> Array:
        return jnp.pad(array, [(0, self.k - len(array))] * axes + [(0, 0)] * (array.ndim - axes))

    def _in_slots(self, part: Quadratic, measures: Array) -> Quadratic:
        def arranged(array: Array, axes: int) -> Array:
            shape = (len(measures),) * axes + (measures.shape[1], *self.cells)
            full = (
                array.reshape(shape) if array.ndim < len(shape) else jnp.broadcast_to(array, shape)
            )
            return self._padded(full, axes)

        return Quadratic(
            arranged(part.centre, 1), arranged(part.gradient, 1), arranged(part.precision, 2)
        )
