"""Reduce patient rows to what the likelihood needs, whose size hardly grows with the patients."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtri

from casemix.data.dispersion import exposure_power
from casemix.data.errors import InputError, listing
from casemix.data.factor_spec import Outcomes
from casemix.data.outcomes import heavy_tails, two_by_two, unmodelled_dependence
from casemix.data.panel import (
    Design,
    DiscreteRows,
    Measure,
    NormalBlock,
    Observations,
    Part,
    cell_ratio,
    crude_spread,
)

MAX_PATTERNS = 256  # of missingness within one block of continuous outcomes


@dataclass(frozen=True)
class Patients:
    """Checked patient rows."""

    outcomes: dict[str, np.ndarray]
    exposures: dict[str, np.ndarray]  # for each count outcome
    design: Design
    cell: np.ndarray  # index into (periods, units)
    shape: tuple[int, int]
    row_numbers: np.ndarray

    def observations(self, groups: list[Outcomes]) -> Observations:
        measures, residuals, noise_share, misfits = [], {}, {}, []
        for group in groups:
            for name in group.names:
                measure, residuals[name], noise_share[name] = self._crude(name, group)
                measures.append(measure)
                if group.continuous:
                    misfits += heavy_tails(name, residuals[name], self.row_numbers)
        misfits += unmodelled_dependence(groups, residuals, noise_share)
        return replace(self.reduced(groups, measures), misfits=misfits)

    def reduced(self, groups: list[Outcomes], measures: list[Measure]) -> Observations:
        """Without any checks, so it also serves the few rows of one new unit."""
        parts: list[Part] = []
        for group in groups:
            if group.binary:
                parts.append(self._discrete(group.binary))
            elif group.continuous:
                parts.append(self._normal_block(group.continuous, measures))
            for name in group.count:
                own = measures[self._positions([name]).item()]
                rows = replace(self._discrete([name]), exposure_power=own.exposure_power)
                parts.append(replace(rows, mean_exposure=own.mean_exposure))
        total, size = np.zeros((2, len(measures), *self.shape))
        for index, (name, y) in enumerate(self.outcomes.items()):
            total[index] = self._by_cell(np.nan_to_num(y))
            size[index] = self._by_cell(np.where(np.isnan(y), 0, self.exposures.get(name, 1)))
        design, crude = self.design, cell_ratio(total, size)
        return Observations(
            measures, parts, size > 0, crude, design.terms, design.scale, coding=design.coding
        )

    def _by_cell(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell, values, np.prod(self.shape)).reshape(self.shape)

    def _positions(self, names: list[str]) -> np.ndarray:
        return np.array([[list(self.outcomes).index(name)] for name in names])

    def _crude(self, name: str, group: Outcomes) -> tuple[Measure, np.ndarray, float]:
        """A rough linear adjustment for period and casemix, to size the priors and check fit.

        Returns the measure, residuals within cells (0 where unknown), and the share of noise in
        the variance of the cells' results.
        """
        known = ~np.isnan(self.outcomes[name])
        y, cell = self.outcomes[name][known], self.cell[known]
        exposure = self.exposures[name][known] if group.count else np.ones(len(y))
        period = cell // self.shape[1]
        rate = np.bincount(period, y)[period] / np.bincount(period, exposure)[period]
        residual, x = y - rate * exposure, self.design.x[known] / self.design.scale
        if len(y) > 5 * x.shape[1]:
            residual -= x @ np.linalg.lstsq(x.T @ x, x.T @ residual)[0]
        if residual.std() < 1e-6 * y.std():
            raise InputError(f"The outcome {name!r} follows from the period and casemix alone.")

        size = np.bincount(cell, exposure)
        deviation = np.bincount(cell, residual) / np.where(size > 0, size, 1)
        noise = residual.var() / exposure.mean() / size[size > 0]
        spread = crude_spread(deviation[size > 0], noise)
        within = np.zeros(len(known), dtype=np.float32)
        within[known] = (residual - deviation[cell] * exposure) / residual.std()

        mean = y.sum() / exposure.sum()
        if group.binary:
            slope = np.exp(-(ndtri(mean) ** 2) / 2) / np.sqrt(2 * np.pi)
            measure = Measure(name, "probit", ndtri(mean), 1, min(spread / slope, 1), 2.5)
        elif group.count:
            bursts = exposure_power(y, exposure, cell, x), exposure.mean()
            measure = Measure(name, "log", np.log(mean), 1, min(spread / mean, 1), 2.5, *bursts)
        else:
            measure = Measure(name, "identity", mean, y.std(), spread, 2.5 * y.std())
        return measure, within, (crude_spread(0 * noise, noise) / spread) ** 2

    def _correlation_bound(self, names: list[str]) -> float:
        """Pearson's tetrachoric approximation from the pooled odds ratio, two errors up."""
        if len(names) == 1:
            return 0.0
        pairs = combinations([self.outcomes[name] for name in names], 2)
        counts = 0.5 + np.array([two_by_two(*pair).ravel() for pair in pairs])
        precision = 1 / (1 / counts).sum(1)
        log_odds = np.average(np.log(counts) @ [1, -1, -1, 1], weights=precision)
        log_odds += 2 / np.sqrt(precision.sum())
        return float(np.clip(np.cos(np.pi / (1 + np.exp(log_odds / 2))), 0, 0.97))

    def _discrete(self, names: list[str]) -> DiscreteRows:
        """Patients alike in cell, covariates and outcomes become one weighted row."""
        y = np.array([self.outcomes[name] for name in names])
        is_count = names[0] in self.exposures
        size = self.exposures[names[0]] if is_count else np.ones(len(self.cell))
        rows = np.flatnonzero(~np.isnan(y).all(0))
        y = y if is_count else np.nan_to_num(2 * y - 1)
        first, weight = _distinct([v[rows] for v in (self.cell, size, *y, *self.design.x.T)])
        rows = rows[first]
        if not len(rows):  # new patients may have none of these outcomes
            rows, weight, y, size = np.zeros(1, int), np.zeros(1), np.nan_to_num(y), np.ones(1)
        return DiscreteRows.chunked(
            "negative_binomial" if is_count else "probit",
            self._positions(names),
            cell=self.cell[rows],
            n_units=self.shape[1],
            weight=weight,
            y=y[:, rows],
            size=size[rows],
            x=self.design.x[rows].T,
            correlation=self._correlation_bound(names),
        )

    def _normal_block(self, names: list[str], measures: list[Measure]) -> NormalBlock:
        y = np.column_stack([self.outcomes[name] for name in names])
        y -= [measures[index].centre for index in self._positions(names)[:, 0]]
        rows = np.flatnonzero(~np.isnan(y).all(1))
        known = ~np.isnan(y[rows])
        first, _ = _distinct(list(known.T))
        if len(first) > MAX_PATTERNS:
            raise InputError(
                f"{listing(names)} are missing in {len(first):,} different patterns, and the "
                f"limit is {MAX_PATTERNS}. Split them into smaller [[outcomes]] groups."
            )

        (n_periods, n_units), width = self.shape, len(names) + len(self.design.terms)
        n = np.zeros((len(first), n_periods, n_units))
        mean, scatter = np.zeros((*n.shape, width)), np.zeros((len(first), n_periods, width, width))
        period = self.cell[rows] // n_units
        for pattern, seen in enumerate(known[first]):
            alike = (known == seen).all(1)
            for t in np.unique(period[alike]):
                these = rows[alike & (period == t)]
                unit = self.cell[these] % n_units
                values = np.column_stack([np.nan_to_num(y[these]), self.design.x[these]])
                n[pattern, t] = np.bincount(unit, minlength=n_units)
                sums = np.column_stack([np.bincount(unit, v, n_units) for v in values.T])
                mean[pattern, t] = sums / n[pattern, t, :, None].clip(1)
                values -= mean[pattern, t][unit]
                scatter[pattern, t] = values.T @ values
        return NormalBlock(self._positions(names), known[first], n, mean, scatter)


def _distinct(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The first row with each distinct combination of values, and how many rows share it."""
    key, combinations_so_far = np.zeros(len(columns[0]), dtype=np.int64), 1
    for column in columns:
        codes, values = pd.factorize(column)
        if combinations_so_far * len(values) >= 2**62:
            key, distinct = pd.factorize(key)
            combinations_so_far = len(distinct)
        key, combinations_so_far = key * len(values) + codes, combinations_so_far * len(values)
    _, first, count = np.unique(key, return_index=True, return_counts=True)
    return first, count.astype(float)
