"""What a table says of its units: their labels, names and traits."""

import json
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from casemix.data.cells import as_text, fold, label
from casemix.data.errors import MissingKeyError, listing
from casemix.data.formula import SafeFormula
from casemix.data.panel import Design
from casemix.data.table import Table

TOTAL = re.compile(
    r"(grand |sub ?)?totals?|sum|overall|average|national|nationwide|gesamt|summe|totale|totaal"
    r"|(all|total)( (hospitals|providers|units|sites|trusts|facilities|cent(er|re)s))?"
    r"|national (total|average)",
)


def refuse_lost_zeros(table: Table, units: pd.Categorical, known: Iterable = ()) -> None:
    """A spreadsheet turns 006 into 6, and one unit would be two. `known` are an earlier fit's."""
    if table.declared_categorical(table.key):
        return
    names = units.categories.union(list(map(label, known)))
    numbers = names[names.str.fullmatch("[0-9]+")]
    twins = numbers[numbers.str.lstrip("0").duplicated(keep=False)]
    table.refuse(
        units.isin(twins),
        table.key,
        "a unit that differs from another only in leading zeros",
        f"Spell them alike or, if they do differ, list {table.key!r} under `categorical`.",
    )


def unit_column(table: Table, events: np.ndarray | None = None) -> pd.Categorical:
    """Each row's unit. `events` are the rows' counts, in a published table."""
    units = table.labels(table.key)
    refuse_lost_zeros(table, units)
    _refuse_totals(table, units, events)
    return units


def _refuse_totals(table: Table, units: pd.Categorical, events: np.ndarray | None) -> None:
    """A line of totals would be ranked as one more unit, and would count every patient twice.

    It is known by its name or, given each row's `events`, by having half of them.
    """
    if table.declared_categorical(table.key):
        return
    total = np.array([bool(TOTAL.fullmatch(fold(unit).strip(":*"))) for unit in units.categories])
    if events is not None and len(total) > 3:
        sums = np.bincount(units.codes + 1, np.nan_to_num(events))[1:]
        total |= (2 * sums == sums.sum()) & (sums >= 50)
    if found := list(units.categories[total]):
        raise MissingKeyError(
            f"In column {table.key!r}, {listing(found)} looks like a total, and not a unit.",
            f"Add drop = {{ {json.dumps(table.key)} = {json.dumps(found, ensure_ascii=False)} }} "
            f"or, if it is a unit, list {table.key!r} under `categorical`.",
            *("drop", {table.key: found}),
        )


def _labels(table: Table, units: pd.Categorical) -> pd.Index:
    """Numbers if the table has numbers, and otherwise text."""
    kind = table.raw(table.key).dtype
    numeric = is_numeric_dtype(getattr(kind, "categories", kind))
    return pd.Index(pd.to_numeric(units.categories)) if numeric else units.categories


def describe_units(
    table: Table, units: pd.Categorical, covariates: SafeFormula
) -> tuple[pd.Index, Design, pd.DataFrame]:
    """Their labels, the design of their `covariates`, and any `name` and `peer_group`."""
    if table.spec.group:
        table.notes.append("`group` keeps rows together in folds, and this model has none.")
    first, labels = first_rows(table, units, covariates), _labels(table, units)
    design = covariates.design(table, first, np.zeros(len(first), dtype=int))
    return labels, design, unit_traits(table, units.categories, first).set_axis(labels)


def first_rows(table: Table, units: pd.Categorical, traits: SafeFormula) -> np.ndarray:
    """A row of each unit, which speaks for its traits and its peer group."""
    first = np.flatnonzero(~pd.Series(units.codes).duplicated())
    first = first[np.argsort(units.codes[first])]
    for name in [*traits.columns, *filter(None, [table.spec.peer_group])]:
        codes, _ = pd.factorize(table.column(name))
        cure = "A unit's traits are the same in all its rows; `unit_data` can hold them."
        table.refuse(codes != codes[first][units.codes], name, "a change within a unit", cure)
    return first


def unit_traits(table: Table, units: pd.Index, first_row: np.ndarray) -> pd.DataFrame:
    columns = {}
    if table.traits:
        if len(absent := units[table.trait_rows()[first_row] < 0]):
            table.notes.append(f"`unit_data` has no row for the units {listing(absent)}.")
        if "name" in table.traits:
            names = as_text(table.traits.column("name")).fillna("")
            columns["name"] = np.append(names, "")[table.trait_rows()[first_row]]
    if table.spec.unit_name:
        columns["name"] = (
            as_text(table.column(table.spec.unit_name)).fillna("").to_numpy()[first_row]
        )
    if table.spec.peer_group:
        columns["peer_group"] = np.asarray(table.labels(table.spec.peer_group)[first_row])
    return pd.DataFrame(columns, index=units)
