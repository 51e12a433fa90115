"""Reduce patient rows to what the likelihood needs, whose size hardly grows with the patients."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtri

from casemix.data.errors import InputError, listing
from casemix.data.factor_spec import Outcomes
from casemix.data.panel import (
    Design,
    DiscreteRows,
    Measure,
    NormalBlock,
    Observations,
    Part,
    crude_spread,
)
from casemix.data.table import Table

MAX_PATTERNS = 256  # of missingness within one block of continuous outcomes
NESTED = 0.01  # share of the overlap that chance would give, below which a cell counts as empty


def read_outcomes(table: Table, groups: list[Outcomes]) -> dict[str, np.ndarray]:
    """Every outcome, NaN where unknown or behind its gate. Rows without any are set aside."""
    for group in groups:
        if group.exposure:
            counted = np.any([~table.blank(name) for name in group.count], axis=0)
            table.require(group.exposure, where=counted)

    outcomes = {}
    for group in groups:
        read = table.binary if group.binary else table.counts if group.count else table.numbers
        for name in group.names:
            outcomes[name] = _behind_gates(table, group, name, read(name))
            if group.exposure:
                unexposed = table.amounts(group.exposure) == 0
                cure = f"Correct the count or {group.exposure!r}."
                table.refuse(unexposed & (outcomes[name] > 0), name, "events without exposure", cure)
                if count := (unexposed & (outcomes[name] == 0)).sum():
                    table.notes.append(f"{count:,} values of {name} with no exposure were not used.")
                outcomes[name] = np.where(unexposed, np.nan, outcomes[name])

    useless = np.all([np.isnan(values) for values in outcomes.values()], axis=0)
    table.remove(useless, "no outcome recorded")
    return {name: values[~useless] for name, values in outcomes.items()}


def _behind_gates(table: Table, group: Outcomes, name: str, values: np.ndarray) -> np.ndarray:
    is_open = np.ones(len(table), dtype=bool)
    for gate, opens_at in group.gates.items():
        closed = table.binary(gate) != opens_at
        is_open &= ~closed
        if group.behind_gate == "refuse":
            cure = 'Empty those cells, or add behind_gate = "ignore" to these outcomes.'
            fault = f"a value behind a closed gate ({gate!r} is not {opens_at})"
            table.refuse(closed & ~np.isnan(values), name, fault, cure)
    if count := (~is_open & ~np.isnan(values)).sum():
        table.notes.append(f"{count:,} values of {name} behind a closed gate were not used.")
    if count := (is_open & np.isnan(values)).sum():
        table.notes.append(
            f"{name} is unknown for {count:,} of {is_open.sum():,} patients, and is taken to be "
            "missing at random."
        )
    return np.where(is_open, values, np.nan)


@dataclass(frozen=True)
class Patients:
    """Checked patient rows."""

    outcomes: dict[str, np.ndarray]
    exposures: dict[str, np.ndarray]  # for each count outcome
    design: Design
    cell: np.ndarray  # index into (periods, units)
    shape: tuple[int, int]

    def observations(self, groups: list[Outcomes]) -> Observations:
        measures = [self._measure(name, group) for group in groups for name in group.names]
        self._refuse_nested([name for group in groups for name in group.binary])
        parts: list[Part] = []
        for group in groups:
            if group.binary:
                parts.append(self._discrete(group.binary))
            elif group.continuous:
                parts.append(self._normal_block(group.continuous))
            parts += [self._discrete([name]) for name in group.count]
        seen = np.array([self._by_cell(~np.isnan(y)) > 0 for y in self.outcomes.values()])
        return Observations(measures, parts, seen, self.design.terms, self.design.scale)

    def _by_cell(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell, values, np.prod(self.shape)).reshape(self.shape)

    def _positions(self, names: list[str]) -> np.ndarray:
        return np.array([[list(self.outcomes).index(name)] for name in names])

    def _measure(self, name: str, group: Outcomes) -> Measure:
        known = ~np.isnan(self.outcomes[name])
        y, cell = self.outcomes[name][known], self.cell[known]
        if not known.any() or y.min() == y.max():
            raise InputError(f"The outcome {name!r} never varies, so it says nothing. Remove it.")

        # A rough linear adjustment for period and casemix, only to size the priors.
        exposure = self.exposures[name][known] if group.count else np.ones(len(y))
        period = cell // self.shape[1]
        rate = np.bincount(period, y)[period] / np.bincount(period, exposure)[period]
        residual, x = y - rate * exposure, self.design.x[known] / self.design.scale
        residual -= x @ np.linalg.lstsq(x.T @ x, x.T @ residual)[0]
        occupied = np.flatnonzero(np.bincount(cell))
        size = np.bincount(cell, exposure)[occupied]
        deviation = np.bincount(cell, residual)[occupied] / size
        spread = crude_spread(deviation, residual.var() / exposure.mean() / size)

        mean = y.sum() / exposure.sum()
        if group.binary:
            slope = np.exp(-ndtri(mean) ** 2 / 2) / np.sqrt(2 * np.pi)
            return Measure(name, "probit", ndtri(mean), 1, min(spread / slope, 1), 2.5)
        if group.count:
            return Measure(name, "log", np.log(mean), 1, min(spread / mean, 1), 2.5)
        if residual.std() < 1e-6 * y.std():
            raise InputError(f"The outcome {name!r} follows exactly from the casemix. Remove one.")
        return Measure(name, "identity", mean, y.std(), spread, 2.5 * y.std())

    def _two_by_two(self, first: str, second: str) -> np.ndarray:
        both = 2 * self.outcomes[first] + self.outcomes[second]
        return np.bincount(both[~np.isnan(both)].astype(int), minlength=4).reshape(2, 2)

    def _refuse_nested(self, binary: list[str]) -> None:
        """One event counted twice would pass for agreement between two measures."""
        for first, second in combinations(binary, 2):
            counts = self._two_by_two(first, second)
            chance = np.outer(counts.sum(1), counts.sum(0)) / max(counts.sum(), 1)
            for a, b in np.argwhere((counts <= NESTED * chance) & (chance >= 20)):
                raise InputError(
                    f"The outcomes {first!r} and {second!r} are nested: {counts[a, b]} patients "
                    f"have {first} = {a} with {second} = {b}, where chance would give "
                    f"{chance[a, b]:,.0f}. Keep one, or put {second!r} in its own [[outcomes]] "
                    f'with given = {{ {first} = {1 - a} }} and behind_gate = "ignore".'
                )

    def _correlation_bound(self, names: list[str]) -> float:
        """Pearson's tetrachoric approximation from the pooled odds ratio, two errors up."""
        if len(names) == 1:
            return 0.0
        counts = 0.5 + np.array([self._two_by_two(*pair).ravel() for pair in combinations(names, 2)])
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

    def _normal_block(self, names: list[str]) -> NormalBlock:
        y = np.column_stack([self.outcomes[name] for name in names])
        y -= np.nanmean(y, axis=0)
        rows = np.flatnonzero(~np.isnan(y).all(1))
        known = ~np.isnan(y[rows])
        first, _ = _distinct(list(known.T))
        if len(first) > MAX_PATTERNS:
            raise InputError(
                f"{listing(names)} are missing in {len(first):,} different patterns, and the "
                f"limit is {MAX_PATTERNS}. Split them into smaller [[outcomes]] groups."
            )
        _refuse_collinear(names, y[rows[known.all(1)]])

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


def _refuse_collinear(names: list[str], complete: np.ndarray) -> None:
    if len(names) > 1 and len(complete) > 5 * len(names) and complete.std(0).all():
        if np.linalg.eigvalsh(np.corrcoef(complete.T))[0] < 1e-8:
            raise InputError(f"One of the outcomes {listing(names)} follows from the others. Remove it.")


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
