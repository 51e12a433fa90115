"""Rows with known outcomes, on which a risk model is trained or judged."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from casemix.data.cells import as_categories, as_text, spelling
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
        y, group = events(table, outcome), groups(table)
        strata = {name: _strata(table, name, band=True) for name in spec.subgroups}
        strata |= {spec.site: _strata(table, spec.site, band=False)} if spec.site else {}
        return cls(table, y, table.amounts(spec.weights) if spec.weights else None, group, strata)


def events(table: Table, outcome: str) -> np.ndarray:
    y = table.binary(outcome)
    if min(count := int(y.sum()), len(y) - count) < 2:
        raise InputError(
            f"{table.source.name} has {count:,} events of {outcome!r} in {len(y):,} rows. A risk "
            "model needs several rows with the event and several without."
        )
    return y


def groups(table: Table) -> np.ndarray | None:
    """Codes, or None if no rows share one."""
    if not table.spec.group:
        return None
    codes, distinct = pd.factorize(table.column(table.spec.group))
    return codes if len(distinct) < len(table) else None


def outcome_table(data: Any, reading: Any, outcome: str, weights: str | None) -> Table:
    """The rows that can be used. A gap in a predictor removes none."""
    table = Table(data, reading, key=outcome)
    for name in filter(None, [outcome, reading.group, weights]):
        table.require(name)
    if weights:
        table.remove(table.amounts(weights) == 0, f"{weights} is 0")
    return table


def no_event_labels(table: Table, outcome: str) -> list[str]:
    """Where `event` names some labels, the others; unless they are too many to be a closed list."""
    if not table.event_codes(outcome):
        return []
    labels = sorted(as_text(table.column(outcome))[table.binary(outcome) == 0].unique())
    return labels if len(labels) <= 10 else []


def refuse_new_outcomes(table: Table, outcome: str, no_event: list[str]) -> None:
    """A label such as "died" for "dead" would otherwise count as no event."""
    if no_event:
        labels, known = as_text(table.column(outcome)), set(map(spelling, no_event))
        new = [
            label
            for label in labels[table.binary(outcome) == 0].unique()
            if spelling(label) not in known
        ]
        cure = "Recode it, or list it under `event` or `missing`."
        table.refuse(labels.isin(new).to_numpy(), outcome, "an outcome that training lacked", cure)


def _strata(table: Table, name: str, *, band: bool) -> pd.Categorical:
    labels = as_categories(as_text(table.column(name)))
    if band and len(labels.categories) >= BANDED_FROM:
        values = table.covariate(name)
        if isinstance(values, np.ndarray):
            bands = pd.Series(values).groupby(
                pd.cut(
                    values, np.unique([-np.inf, *np.nanquantile(values, [0.25, 0.5, 0.75]), np.inf])
                )
            )
            names = [f"{own.min():g} to {own.max():g}" for _, own in bands]
            if len(names) > 1:  # the lowest and the highest value may be one patient's
                names[0] = f"up to {bands.max().iloc[0]:g}"
                names[-1] = f"{bands.min().iloc[-1]:g} or more"
            labels = pd.Categorical.from_codes(bands.ngroup().fillna(-1).astype(int), names)
    if len(labels.categories) > MOST_LEVELS:
        raise InputError(
            f"{name!r} has {len(labels.categories):,} values, and a site or subgroup may have "
            f"{MOST_LEVELS:,}. For patients' identifiers, use `group`."
        )
    if not labels.isna().any():
        return labels
    return labels.add_categories([] if MISSING in labels.categories else [MISSING]).fillna(MISSING)
