"""Rows with known outcomes, on which a risk model is trained or judged."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from casemix.data.cells import as_categories, as_text
from casemix.data.equation import MISSING
from casemix.data.errors import InputError
from casemix.data.risk_spec import ValidationSpec
from casemix.data.table import Table

MOST_LEVELS = 5000  # of a site or a subgroup
BANDED_FROM = 13  # distinct numbers; a subgroup with this many is cut at its quartiles


@dataclass(frozen=True)
class Sample:
    table: Table
    y: np.ndarray
    weight: np.ndarray | None
    group: np.ndarray | None  # codes, or None if no rows share one
    strata: dict[str, pd.Categorical]  # the subgroups and the site

    @classmethod
    def of(cls, table: Table, outcome: str, spec: ValidationSpec) -> "Sample":
        y, group = table.binary(outcome), None
        if min(events := int(y.sum()), len(y) - events) < 2:
            raise InputError(
                f"{table.source.name} has {events:,} events of {outcome!r} in {len(y):,} rows. A "
                "risk model needs several rows with the event and several without."
            )
        if table.spec.group:
            group, distinct = pd.factorize(table.column(table.spec.group))
            group = group if len(distinct) < len(y) else None
        strata = {name: _strata(table, name, band=True) for name in spec.subgroups}
        strata |= {spec.site: _strata(table, spec.site, band=False)} if spec.site else {}
        return cls(table, y, table.amounts(spec.weights) if spec.weights else None, group, strata)


def outcome_table(data: Any, reading: Any, outcome: str, weights: str | None) -> Table:
    """The rows that can be used. A gap in a predictor removes none."""
    table = Table(data, reading, key=outcome)
    for name in filter(None, [outcome, reading.group, weights]):
        table.require(name)
    if weights:
        table.remove(table.amounts(weights) == 0, f"{weights} is 0")
    return table


def _strata(table: Table, name: str, *, band: bool) -> pd.Categorical:
    labels = as_categories(as_text(table.column(name)))
    if band and len(labels.categories) >= BANDED_FROM:
        values = table.covariate(name)
        if isinstance(values, np.ndarray):
            bands = pd.Series(values).groupby(pd.qcut(values, 4, duplicates="drop"))
            names = [f"{own.min():g} to {own.max():g}" for _, own in bands]
            labels = pd.Categorical.from_codes(bands.ngroup().fillna(-1).astype(int), names)
    if len(labels.categories) > MOST_LEVELS:
        raise InputError(
            f"{name!r} has {len(labels.categories):,} values, and a site or subgroup may have "
            f"{MOST_LEVELS:,}. For patients' identifiers, use `group`."
        )
    if not labels.isna().any():
        return labels
    return labels.add_categories([] if MISSING in labels.categories else [MISSING]).fillna(MISSING)
