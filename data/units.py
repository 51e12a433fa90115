"""What a table says of its units: their labels, names and traits."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from casemix.data.cells import as_text
from casemix.data.errors import listing
from casemix.data.formula import SafeFormula
from casemix.data.table import Table


def unit_labels(table: Table, units: pd.Categorical) -> pd.Index:
    """Numbers if the table has numbers, and otherwise text."""
    numeric = is_numeric_dtype(table.column(table.key))
    return pd.Index(pd.to_numeric(units.categories)) if numeric else units.categories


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
        listed = as_text(table.traits.column(table.key))
        if len(absent := units.difference(listed)):
            table.notes.append(f"`unit_data` has no row for the units {listing(absent)}.")
        if "name" in table.traits:
            names = as_text(table.traits.column("name")).set_axis(listed)
            columns["name"] = names.reindex(units).fillna("").to_numpy()
    if table.spec.unit_name:
        columns["name"] = (
            as_text(table.column(table.spec.unit_name)).fillna("").to_numpy()[first_row]
        )
    if table.spec.peer_group:
        columns["peer_group"] = np.asarray(table.labels(table.spec.peer_group)[first_row])
    return pd.DataFrame(columns, index=units)
