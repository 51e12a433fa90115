"""The units, given draws of the shared parameters from a finished fit."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from casemix.data.panel import NormalEstimates, Panel
from casemix.diagnostics.serial import correlation_matrices
from casemix.fitting.compiling import compiled
from casemix.fitting.gaussian import Quadratic
from casemix.fitting.slots import Slots, noise_rows
from casemix.models.between_units import BetweenUnits

VALUES_AT_ONCE = 100_000
CANDIDATES = 4  # for each unit's effects, where they need correcting


class Given(NamedTuple):
    """For each of n draws. Scores are (n, L, T, I), and effects (n, K, T, I)."""

    score: Any  # m candidates for each draw: (n, m, …)
    eta: Any  # likewise
    new_eta: Any
    mean_score: Any
    mean_eta: Any
    alpha: Any
    alpha_variance: Any
    penalty: Any  # (n, I)
    log_marginal: Any  # (n, I), without the estimates' constant


def carried_periods(measured: np.ndarray, n_periods: int) -> np.ndarray:
    """For each measure and period, the last fitted period up to it with data, or else the first."""
    own = np.where(measured, np.arange(measured.shape[1]), measured.argmax(1)[:, None])
    last = np.maximum.accumulate(own, axis=1)
    return last[:, np.arange(n_periods).clip(max=measured.shape[1] - 1)]


def between_draws(posterior: xr.Dataset, panel: Panel, carried: np.ndarray) -> BetweenUnits:
    """Draws along a first axis, for the units and periods of `panel`."""
    size = posterior.sizes["chain"] * posterior.sizes["draw"]

    def draws(name: str, *absent: int) -> np.ndarray:
        if name not in posterior:
            return np.zeros((size, *absent))
        return posterior[name].to_numpy().reshape(size, *posterior[name].shape[2:])

    def by_period(name: str) -> np.ndarray:
        values = draws(name, len(carried), posterior.sizes["period"])
        return np.take_along_axis(values, carried[None], axis=2)

    factors = posterior.get_index("factor")
    correlation = np.stack([correlation_matrices(posterior, f, panel.time) for f in factors], 2)
    return BetweenUnits(
        by_period("intercept"),
        draws("loading"),
        by_period("psi"),
        draws("lasting_sd", len(carried)),
        np.linalg.cholesky(correlation.reshape(size, *correlation.shape[2:])),
        draws("unit_slope", len(factors), 0) @ panel.unit_design.x.T,
    )


def spread_out(posterior: xr.Dataset, draws: int) -> xr.Dataset:
    """About so many draws in all, evenly spaced in each chain."""
    length = posterior.sizes["draw"]
    each = min(length, -(-draws // posterior.sizes["chain"]))
    return posterior.isel(draw=np.linspace(0, length - 1, each).round().astype(int))


def typical(posterior: xr.Dataset) -> xr.Dataset:
    """The posterior mean, as one draw."""
    return posterior.drop_vars("score").mean(["chain", "draw"], keepdims=True)


def shifted(one: BetweenUnits, shifts: np.ndarray) -> BetweenUnits:
    """One draw, as a draw for each shift (n, K, T) in its intercepts."""
    copies = BetweenUnits(*(np.repeat(field, len(shifts), axis=0) for field in one))
    return copies._replace(intercept=copies.intercept + shifts)


class GivenShared:
    """Works through draws in batches of one size, so that it compiles once."""

    def __init__(self, parts: list[NormalEstimates], candidates: int, work: int) -> None:
        """`work` is the number of values in one draw. With no `candidates`, none are drawn."""
        self.candidates, self.size = candidates, int(np.clip(VALUES_AT_ONCE // work, 1, 50))
        self.use(parts)

    def use(self, parts: list[NormalEstimates]) -> None:
        self._measures = jax.device_put([part.measures for part in parts])
        self._parts = jax.device_put([(part.value, part.precision) for part in parts])

    def batches(self, between: BetweenUnits, rng: np.random.Generator) -> Iterator[Given]:
        n_draws, n_factors, n_units = between.expected_score.shape
        rows = noise_rows(self._measures, n_factors, between.intercept.shape[-1])
        for start in range(0, n_draws, self.size):
            index = np.arange(start, start + self.size).clip(max=n_draws - 1)
            noise = rng.standard_normal((self.size, self.candidates, rows, n_units), np.float32)
            batch = BetweenUnits(*(field[index] for field in between))
            given = _given(self._measures, self._parts, batch, noise)
            yield Given(*(np.asarray(field)[: n_draws - start] for field in given))

    def gathered(self, between: BetweenUnits, name: str) -> np.ndarray:
        """One field for all draws, with the same noise in every call."""
        batches = self.batches(between, np.random.default_rng(0))
        return np.concatenate([getattr(given, name) for given in batches])


@partial(compiled, returns=[Given])
def _given(measures: list, parts: list, between: BetweenUnits, noise: jax.Array) -> Given:
    def one(draw: tuple[BetweenUnits, jax.Array]) -> Given:
        shared, noise = draw[0], draw[1].astype(float)
        slots, expected = Slots(measures, shared), shared.expected_score[:, None]
        units = slots.units([Quadratic(value, 0 * value, precision) for value, precision in parts])
        peak, (score, eta) = units.peak(), jax.vmap(units.draw)(noise)
        return Given(
            expected + score,
            jax.vmap(slots.by_measure)(eta),
            slots.by_measure(units.prior.draw(noise[:1].sum(0))[1]),
            expected + peak.score,
            slots.by_measure(peak.eta),
            slots.by_measure(peak.alpha),
            slots.by_measure(units.alpha_variance()),
            peak.penalty.sum((0, 1, 2)),
            units.log_marginal_by_unit(),
        )

    return jax.lax.map(one, (between, noise))


def choose(
    log_weight: np.ndarray, rng: np.random.Generator, *arrays: np.ndarray
) -> list[np.ndarray]:
    """For each draw and unit, one of the candidates (n, m, …, I), by `log_weight` (n, m, I)."""
    if log_weight.shape[1] == 1:
        return [array[:, 0] for array in arrays]
    best = (log_weight + rng.gumbel(size=log_weight.shape)).argmax(1)
    picks = (np.expand_dims(best, tuple(range(1, array.ndim - 1))) for array in arrays)
    return [np.take_along_axis(a, pick, 1)[:, 0] for a, pick in zip(arrays, picks, strict=True)]
