"""The data as the checks see them: one result for each measure, period and unit.

A result is an estimate η̂ with normal errors (eq. 3.2) or, where events are too few for that, a
count with its own likelihood. Arrays are (draws, k, blocks, T, I) within a part of the data, and
(draws, K, T, I) for all parts together.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, kl_div, ndtr

from casemix.data.panel import DiscreteRows, NormalEstimates
from casemix.diagnostics.hidden_counts import reported, reported_mean


class Estimates:
    """η̂ ~ N(η, V)."""

    def __init__(self, part: NormalEstimates, level: np.ndarray) -> None:
        """`level` (k, blocks, T) is the effect of an average unit."""
        self.measures, self.observed, self.deviance = part.measures, part.value[None], part.deviance
        self.average = np.broadcast_to(level[..., None], self.observed.shape)
        root = np.linalg.cholesky(np.linalg.inv(part.completed_precision()))
        self._root = np.ascontiguousarray(np.moveaxis(root, (-2, -1), (0, 1)))
        self.work = 0

    def replicate(self, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return eta + np.einsum("ac...,nc...->na...", self._root, rng.standard_normal(eta.shape))

    def result(self, values: np.ndarray) -> np.ndarray:
        return values


class Counts:
    """Each cell's events. Replicates are drawn row by row, with the rows' own casemix."""

    def __init__(
        self, rows: DiscreteRows, coefficients: Sequence[Any], level: np.ndarray, units: int
    ) -> None:
        """`coefficients` are those of `DiscreteLikelihood`, and `level` is (k, blocks, T)."""
        real = rows.weight > 0
        stratum = np.broadcast_to(rows.stratum[:, None], real.shape)[real]
        attenuation, slopes, shape = coefficients
        self.measures, self._family, self._cells = rows.measures, rows.family, (*level.shape, units)
        self._cell, self._attenuation = rows.cell[real], attenuation[stratum]
        self._offset = np.einsum("ckp,pcn->kcn", slopes[rows.stratum], rows.x)[:, real]
        self._offset += 0 if rows.offset is None else rows.offset[real]
        self._shape, self._weight = shape[stratum], rows.weight[real].astype(int)
        if rows.exposure_power:
            self._shape *= (rows.mean_exposure / rows.size[real]) ** rows.exposure_power
        y, self._bounded = rows.y[:, real], rows.family in ("probit", "binomial")
        self._size = rows.size[real] * self._weight * (y != 0 if rows.family == "probit" else 1)
        self._size = np.broadcast_to(self._size, y.shape)
        self._sum = sparse.csr_array(
            (np.ones(real.sum()), (self._cell, np.arange(real.sum()))),
            shape=(level[0].size * units, real.sum()),
        )

        self._rule = rule = rows.suppression
        events = np.where(y < 0, rule.stand_in(self._size, self._bounded) if rule else 0, y)
        self.observed = self._total(self._weight * events[None])
        self.average = self.expected(np.broadcast_to(level[..., None], self._cells)[None])
        self._trials = self._total(self._size[None])
        without = self._trials - self.observed if self._bounded else np.inf
        self.fewest = np.minimum(self.observed, without)[0]
        # The random numbers in one replicate.
        self.work = len(y) * int(self._weight.sum()) if len(y) > 1 else len(self._weight)
        if rows.family == "negative_binomial":  # a sum of them, matched by its variance
            mean = self._size * np.exp(self._offset[None])
            excess = self._total(self._shape.clip(1e-7) * mean**2 / self._weight)
            self._nb_size = (self._total(mean) ** 2 / excess.clip(1e-300)).clip(1e-7, 1e7)

    def _total(self, rows: np.ndarray) -> np.ndarray:
        return (self._sum @ rows.reshape(-1, rows.shape[-1]).T).T.reshape(-1, *self._cells)

    def _predictor(self, eta: np.ndarray) -> np.ndarray:
        by_row = eta.reshape(len(eta), len(self.measures), -1).take(self._cell, axis=-1)
        return self._attenuation * by_row + self._offset

    def _rate(self, eta: np.ndarray) -> np.ndarray:
        inverse_link = {"probit": ndtr, "binomial": expit}.get(self._family, np.exp)
        return inverse_link(self._predictor(eta).clip(-30, 20))

    def expected(self, eta: np.ndarray) -> np.ndarray:
        if self._rule:
            return self._total(
                reported_mean(self._rule, self._size, self._rate(eta), self._bounded)
            )
        return self._total(self._size * self._rate(eta))

    def replicate(self, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if len(self.measures) > 1:  # a patient's outcomes share an effect
            xi = self._predictor(eta).repeat(self._weight, axis=-1)
            shared = -np.expm1(-self._shape).repeat(self._weight)
            latent = xi + np.sqrt(1 - shared) * rng.standard_normal(xi.shape)
            latent += np.sqrt(shared) * rng.standard_normal(xi[:, :1].shape)
            events = np.add.reduceat(1.0 * (latent > 0), self._weight.cumsum() - self._weight, -1)
            return self._total(events * (self._size > 0))
        rate = self._rate(eta)
        if self._family == "negative_binomial":
            size = self._weight / self._shape.clip(1e-7)
            rate *= rng.gamma(size, 1 / size, rate.shape)
        if self._bounded:
            counts = rng.binomial(self._size.astype(int), rate)
        else:
            counts = rng.poisson(self._size * rate)
        if self._rule:
            counts = reported(self._rule, counts, self._size, rate, self._bounded, rng)
        return self._total(counts)

    def deviance(self, values: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return self._deviance(values, self.expected(eta))

    def _deviance(self, events: np.ndarray, mean: np.ndarray) -> np.ndarray:
        half = kl_div(events, mean)
        if self._bounded:
            half += kl_div(self._trials - events, (self._trials - mean).clip(1e-12))
        elif self._family == "negative_binomial":
            half -= kl_div(self._nb_size + events, self._nb_size + mean)
        return 2 * half.clip(0)

    def result(self, values: np.ndarray) -> np.ndarray:
        """The deviance residual against an average unit, which exists for a count of 0."""
        return np.copysign(np.sqrt(self._deviance(values, self.average)), values - self.average)


class Cells:
    """All parts of the data."""

    def __init__(self, parts: list[Estimates | Counts]) -> None:
        self.parts = parts
        self._order = np.argsort(np.concatenate([part.measures.ravel() for part in parts]))
        self.observed = self.joined([part.observed for part in parts])
        self.average = self.joined([part.average for part in parts])
        self.work = sum(part.work for part in parts)
        counted = [np.full(part.measures.size, isinstance(part, Counts)) for part in parts]
        self.counted = np.concatenate(counted)[self._order, None, None]

    def joined(self, arrays: list[np.ndarray]) -> np.ndarray:
        flat = [array.reshape(len(array), -1, *array.shape[-2:]) for array in arrays]
        return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)[:, self._order]

    def replicate(self, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.joined([p.replicate(eta[:, p.measures], rng) for p in self.parts])

    def deviance(self, values: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return self.joined(
            [p.deviance(values[:, p.measures], eta[:, p.measures]) for p in self.parts]
        )

    def result(self, values: np.ndarray) -> np.ndarray:
        return self.joined([p.result(values[:, p.measures]) for p in self.parts])
