"""A published table's usable rows, and the rules that were learnt for reading them.

`coding` holds those rules as JSON. It starts empty for a fit, and is the fit's for new rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from casemix.data.cells import as_text
from casemix.data.errors import listing
from casemix.data.estimates_spec import Estimates
from casemix.data.suppression import (
    Suppression,
    could_be_hidden,
    learn_suppression,
    refuse_undeclared,
)
from casemix.data.table import Table
from casemix.data.units import unit_column
from casemix.data.windows import describe_windows, read_windows, refuse_overlap


def usable_published_rows(
    table: Table, given: Estimates, unit: str, period: str | None, coding: dict[str, Any]
) -> None:
    """Refuse repeated or impossible rows, and set aside those that say nothing."""
    if given.measures:
        _stack(table, given)
    columns = given.long
    if columns.measure:
        table.require(columns.measure)
    keys = list(filter(None, [unit, period, columns.measure]))
    table.refuse(
        pd.DataFrame({key: table.labels(key) for key in keys}).duplicated(keep=False).to_numpy(),
        unit,
        f"a duplicate of the same {' and '.join(keys)}",
        "Keep one row of each, or name the column that tells them apart as `period` or in `keep`.",
    )
    counts = table.counts(columns.events) if columns.events else None
    units = unit_column(table, counts).categories
    if columns.value:
        _usable_values(table, columns)
    else:
        _usable_counts(table, columns, period, coding)
    if len(lost := units.difference(table.labels(unit).categories)):
        table.notes.append(
            f"{len(lost):,} units have no usable row, and are left out: {listing(lost)}."
        )
    if period:
        windows = read_windows(table, columns, period, measure_names(table, columns))
        coding["windows"] = coding.get("windows", {}) | windows
        refuse_overlap(coding["windows"], period)
        table.notes += describe_windows(windows)


def measure_names(table: Table, columns: Estimates) -> pd.Series:
    return (
        as_text(table.column(columns.measure))
        if columns.measure
        else pd.Series(columns.events, table.frame.index)
    )


def strata(table: Table, *names: str | None) -> np.ndarray:
    """A number for each combination of these columns."""
    codes = [np.zeros(len(table)), *(table.labels(name).codes for name in names if name)]
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel()


def published_expected(table: Table, columns: Estimates) -> np.ndarray:
    """The table's own expected counts, or else its totals."""
    rate = table.amounts(columns.expected_rate) / columns.per if columns.expected_rate else 1
    return table.amounts(columns.size) * rate


def rough_expected(
    table: Table, columns: Estimates, stratum: np.ndarray, below: float
) -> np.ndarray:
    """Scaled to the events of each stratum's larger rows, which suppression leaves alone."""
    events, expected = table.counts(str(columns.events)), published_expected(table, columns)
    used = ~np.isnan(events)
    for _ in range(2):
        sums = [np.bincount(stratum, np.where(used, values, 0)) for values in (events, expected)]
        scaled = expected * (sums[0] / sums[1].clip(1e-300))[stratum]
        large = used & (scaled >= 2 * below)
        used = np.where(np.bincount(stratum, large)[stratum] >= 5, large, used)
    return np.where(scaled > 0, scaled, expected * np.nansum(events) / expected.sum())


def _stack(table: Table, given: Estimates) -> None:
    """A row for each measure, numbered as the row that it came from."""
    long, parts = given.long, []
    for name, own in given.measures.items():
        numbers = {
            long.columns[role]: table.numbers(column) for role, column in own.columns.items()
        }
        parts.append(table.frame.assign(**numbers, **{str(long.measure): name}))
    table.frame = pd.concat(parts)
    table.source = replace(
        table.source,
        frame=table.source.frame.iloc[:, :0].iloc[
            np.tile(np.arange(len(table.source.frame)), len(parts))
        ],
    )
    table.set_aside = {why: count * len(parts) for why, count in table.set_aside.items()}
    table.notes.append(f"Each row of the table counts here as {len(parts)}, one for each measure.")


def _usable_values(table: Table, columns: Estimates) -> None:
    table.remove(np.isnan(table.numbers(str(columns.value))), f"no value for {columns.value}")
    if columns.se:
        table.require(columns.se)
    else:  # one limit will do
        table.require(str(columns.upper), where=table.blank(str(columns.lower)))


def _usable_counts(table: Table, columns: Estimates, period: str | None, coding: dict) -> None:
    events, size, below = str(columns.events), columns.size, columns.suppressed_below
    if below is None and "suppression" not in coding:
        refuse_undeclared(table.counts(events), events)
    hiding = bool(below and below > 1)
    blank = f"no value for {events}" + ", which may be suppressed" * hiding
    sizeless = ~(table.amounts(size) > 0) | (
        table.blank(columns.expected_rate) if columns.expected_rate else False
    )
    table.remove(table.blank(events) & (sizeless | (not hiding)), blank)
    for name in filter(None, [size, columns.expected_rate]):
        table.remove(np.isnan(table.amounts(name)), f"no value for {name}")
    if columns.total:
        cure = f"Correct them or, if {size!r} is not a number of patients, give it as `expected`."
        table.refuse(table.counts(events) > table.counts(size), events, f"more than {size!r}", cure)
    impossible = (table.amounts(size) == 0) & (table.counts(events) > 0)
    table.remove(impossible, f"{size} is 0 although there are events")
    table.remove(table.amounts(size) == 0, f"{size} is 0")
    if rates := columns.expected_rate:
        rate = table.amounts(rates) / columns.per
        cure = "If it is a percentage, add per = 100 under [estimates]."
        table.refuse((rate <= 0) | (rate >= 1), rates, "a rate that is not between 0 and 1", cure)
    if not (below and hiding):
        coding["suppression"] = None
        return

    counts = table.counts(events)
    cure = "Leave suppressed counts blank, or correct `suppressed_below`."
    table.refuse((counts > 0) & (counts < below), events, f"a count under {below}", cure)
    expected = rough_expected(table, columns, strata(table, columns.measure, period), below)
    rule = Suppression(
        *coding.setdefault("suppression", learn_suppression(counts, expected, below))
    )
    if rule.first == 0:
        table.refuse(counts == 0, events, f"a count under {below}", cure)
    censored = np.isnan(counts) & could_be_hidden(rule, expected) & rule.censored
    table.remove(
        np.isnan(counts) & ~censored,
        f"no value for {events}, and too large to be suppressed" if rule.censored else blank,
    )
    note = (
        f"Counts under {below} are suppressed. Each count that is shown is judged given that it is "
        "shown, so a small unit gets no blame for reaching the threshold."
    )
    if rule.censored:
        note = f"{censored.sum():,} blank counts are taken as from {rule.first} to {below - 1}."
    table.notes.append(note)
