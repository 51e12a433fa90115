"""Published tables: a row for each unit, period and measure."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

from casemix.data.errors import InputError, listing
from casemix.data.factor_spec import Estimates
from casemix.data.panel import (
    DiscreteRows,
    Measure,
    NormalEstimates,
    Observations,
    cell_ratio,
    crude_spread,
)
from casemix.data.reading import positions
from casemix.data.table import Table


def set_aside_uninformative(table: Table, columns: Estimates, keys: list[str]) -> None:
    """Refuse repeated or impossible rows, and set aside those that say nothing."""
    table.require(columns.measure)
    repeated = pd.DataFrame({key: table.labels(key) for key in [*keys, columns.measure]})
    table.refuse(
        repeated.duplicated(keep=False).to_numpy(),
        keys[0],
        f"a duplicate of the same {' and '.join(repeated.columns)}",
        "Keep one row of each, or name the column that tells them apart as `period` or in `keep`.",
    )
    if columns.value:
        table.remove(np.isnan(table.numbers(columns.value)), f"no value for {columns.value}")
        for name in filter(None, [columns.se, columns.lower, columns.upper]):
            table.require(name)
        return

    events, size = str(columns.events), columns.size
    table.remove(np.isnan(table.counts(events)), f"no value for {events}")
    table.remove(np.isnan(table.amounts(size)), f"no value for {size}")
    if columns.total:
        cure = f"Correct them or, if {size!r} is not a number of patients, give it as `expected`."
        table.refuse(table.counts(events) > table.counts(size), events, f"more than {size!r}", cure)
    impossible = (table.amounts(size) == 0) & (table.counts(events) > 0)
    table.remove(impossible, f"{size} is 0 although there are events")
    table.remove(table.amounts(size) == 0, f"{size} is 0")


def published_observations(
    table: Table,
    columns: Estimates,
    cell: np.ndarray,
    shape: tuple[int, int],
    measures: list[Measure] | None = None,
) -> Observations:
    """`cell` gives each row's index into `shape`, which is (periods, units).

    `measures` are those of an earlier fit, if these are new rows for it.
    """
    labels = table.labels(columns.measure)
    if columns.value:
        numbers = table.numbers(columns.value), _standard_errors(table, columns)
        describe: Callable[..., Measure] = _value_measure
    else:
        numbers = table.numbers(str(columns.events)), table.numbers(columns.size)
        describe = partial(_count_measure, binomial=bool(columns.total))
    measure = labels.codes.astype(int)
    if measures:
        measure = positions(labels.categories, [m.name for m in measures])[measure]
        cure = f"The fit has only {listing((m.name for m in measures), 30)}."
        table.refuse(measure < 0, columns.measure, "a new measure", cure)
    else:
        measures = [
            describe(name, *(v[measure == index] for v in (*numbers, cell // shape[1])))
            for index, name in enumerate(labels.categories)
        ]
    blocks, cell = np.arange(len(measures))[None], measure * np.prod(shape) + cell

    def dense(values: np.ndarray) -> np.ndarray:
        return np.bincount(cell, values, blocks.size * np.prod(shape)).reshape(-1, *shape)

    seen = dense(np.ones(len(cell))) > 0
    if columns.value:
        value, se = numbers
        filled = np.where(seen, dense(value), np.array([m.centre for m in measures])[:, None, None])
        part = NormalEstimates(blocks, filled[None], dense(se**-2.0)[None, None])
        return Observations(measures, [part], seen, cell_ratio(dense(value), seen))

    events, size = numbers
    counts = DiscreteRows.chunked(
        "binomial" if columns.total else "poisson",
        blocks,
        cell=cell,
        n_units=shape[1],
        weight=np.ones(len(cell)),
        y=events[None],
        size=size,
        x=np.zeros((0, len(cell))),
    )
    return Observations(measures, [counts], seen, cell_ratio(dense(events), dense(size)))


def _standard_errors(table: Table, columns: Estimates) -> np.ndarray:
    given = {role: table.numbers(name) for role, name in columns.columns.items()}
    cure = "Correct it. For rates of 0% or 100%, give `events` and `total` in place of `value`."
    if columns.se:
        table.refuse(given["se"] <= 0, columns.se, "a standard error that is not positive", cure)
        return given["se"]

    below, above = given["value"] - given["lower"], given["upper"] - given["value"]
    wrong = (below < 0) | (above < 0) | (below + above == 0)
    table.refuse(wrong, str(columns.value), "a value that is not between its limits", cure)
    if np.median(np.abs(above - below) / (above + below)) > 0.2:
        raise InputError(
            f"The limits {columns.lower!r} and {columns.upper!r} are far from symmetric about "
            f"{columns.value!r}, so normal errors would mislead. Give `events` with `total` or "
            "`expected`, or take logarithms of all three columns."
        )
    return (below + above) / (2 * ndtri((1 + columns.level) / 2))


def _value_measure(name: str, value: np.ndarray, se: np.ndarray, period: np.ndarray) -> Measure:
    weight = 1 / (se**2 + np.median(se**2))
    level = np.bincount(period, weight * value)[period] / np.bincount(period, weight)[period]
    spread = crude_spread(value - level, se**2)
    return Measure(name, "identity", value.mean(), 1, spread, 5 * np.hypot(level.std(), spread))


def _count_measure(
    name: str, events: np.ndarray, size: np.ndarray, period: np.ndarray, *, binomial: bool
) -> Measure:
    rate = events.sum() / size.sum()
    if rate == 0 or (binomial and rate == 1):
        raise InputError(f"The measure {name!r} never varies. Remove it with `drop`.")
    expected = size * np.bincount(period, events)[period] / np.bincount(period, size)[period]
    information = size * rate * (1 - rate * binomial)
    spread = min(crude_spread((events - expected) / information, 1 / information), 1)
    if binomial:
        return Measure(name, "logit", logit(rate), 1, spread, 2.5)
    return Measure(name, "log", np.log(rate), 1, spread, 2.5)
