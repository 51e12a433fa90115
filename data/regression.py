"""From a user's table to the checked rows of one outcome, sorted by unit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from casemix.data.errors import InputError
from casemix.data.formula import SafeFormula, other_columns
from casemix.data.panel import Design
from casemix.data.regression_spec import Family, RegressionSpec
from casemix.data.table import Table
from casemix.data.units import describe_units, unit_column

MAX_UNITS = 100_000
CASES_A_COEFFICIENT = 5


@dataclass(frozen=True)
class Regression:
    """N patients in I units. The covariates are centred and divided by `scale`."""

    family: Family
    y: np.ndarray  # (N,) for survival, whether the event was seen
    size: np.ndarray  # (N,) the exposure or the time, and otherwise 1
    x: np.ndarray  # (1 + P, N), starting with a row of ones
    terms: list[str]
    centre: np.ndarray  # (P,)
    scale: np.ndarray  # (P,)
    n: np.ndarray  # (I,)
    units: pd.Index
    unit_design: Design
    unit_traits: pd.DataFrame
    categories: dict[str, pd.Categorical]  # the formula's categorical columns
    higher_is_better: bool
    account: dict

    @cached_property
    def starts(self) -> np.ndarray:
        return self.n.cumsum() - self.n

    @cached_property
    def peers(self) -> np.ndarray:
        return np.asarray(self.unit_traits.get("peer_group", np.zeros(len(self.n))))

    @property
    def facts(self) -> dict[str, Any]:
        """For the summary."""
        return self.account | {"n_units": len(self.n), "family": self.family}

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1)

    def natural(self, standardised: np.ndarray) -> np.ndarray:
        """Coefficients (…, 1 + P) in the data's units, with the intercept where all terms are 0."""
        slopes = standardised[..., 1:] / self.scale
        return np.concatenate([standardised[..., :1] - slopes @ self.centre[:, None], slopes], -1)

    def resampled(self, rng: np.random.Generator) -> "Regression":
        """Patients drawn with replacement within each unit."""
        rows = self.starts.repeat(self.n) + rng.integers(self.n.repeat(self.n))
        return replace(self, y=self.y[rows], size=self.size[rows], x=self.x.take(rows, axis=1))


def prepare_regression(spec: RegressionSpec, data: Any) -> Regression:
    table = Table(data, spec, key=spec.unit)
    roles = [name for name in (spec.unit, spec.outcome, spec.exposure, spec.time) if name]
    dot = other_columns(table, roles)
    casemix = SafeFormula(spec.right_side, key="formula", dot=dot)
    traits = SafeFormula(spec.unit_covariates or "1", key="unit_covariates")
    casemix.refuse_use_of(roles[:2], "the unit or the outcome")
    for name in [*roles, *filter(None, [spec.peer_group])]:
        table.require(name)
    casemix.require_complete(table)
    traits.require_complete(table)
    y, size = _outcome(spec, table)

    units = unit_column(table)
    if not 1 < (count := len(units.categories)) <= min(MAX_UNITS, len(y) - 1):
        raise InputError(
            f"Column {spec.unit!r} has {count:,} unit{'s' * (count > 1)} for {len(y):,} patients. "
            f"Comparing needs 2 to {MAX_UNITS:,} providers, with several patients in some."
        )
    order = np.argsort(units.codes, kind="stable")
    design = casemix.design(table, order, np.zeros(len(order), dtype=int))
    x = np.ones((1 + len(design.terms), len(order)))
    np.divide(design.x.T, design.scale[:, None], out=x[1:])
    return Regression(
        spec.kind,
        y[order],
        size[order],
        x,
        design.terms,
        np.array(design.coding.get("means", [[]])[0], dtype=float),
        design.scale,
        np.bincount(units.codes),
        *describe_units(table, units, traits),
        design.categories,
        spec.higher_is_better,
        table.account() | {"outcome": spec.outcome},
    )


def _outcome(spec: RegressionSpec, table: Table) -> tuple[np.ndarray, np.ndarray]:
    read = {"count": table.counts, "continuous": table.numbers}.get(spec.kind, table.binary)
    if name := spec.exposure or spec.time:
        empty, events = table.amounts(name) == 0, read(spec.outcome) > 0
        cure = "Correct it. For an event on the first day, use half a day."
        table.refuse(empty & events, name, "0 for a patient with an event", cure)
        table.remove(empty, f"{name} is 0")
    try:
        y = read(spec.outcome)
    except InputError as error:
        if spec.kind != "binary" or spec.family:
            raise
        raise InputError(f'{error} For amounts, set family = "count" or "continuous".') from None
    if y.min() == y.max() and (spec.kind != "survival" or y.max() == 0):
        raise InputError(
            f"The outcome {spec.outcome!r} never varies, so it cannot tell units apart."
        )
    return y, table.amounts(name) if name else np.ones(len(y))


def refuse_too_many_classes(rows: Regression, patient_classes: int, unit_classes: int) -> None:
    if unit_classes > max(1, len(rows.n) // 2):
        raise InputError(
            f"{len(rows.n)} units cannot carry {unit_classes} unit classes, which need two units "
            'each. Use fewer, or unit_effect = "continuous".'
        )
    events = np.count_nonzero(rows.y)
    cases, what = (len(rows.y), "patients") if rows.family == "continuous" else (events, "events")
    if rows.family == "binary" and len(rows.y) < 2 * events:
        cases, what = len(rows.y) - events, "patients without the event"
    if patient_classes > 1 and cases < CASES_A_COEFFICIENT * patient_classes * len(rows.x):
        raise InputError(
            f"{cases:,} {what} cannot carry {patient_classes} patient classes with {len(rows.x)} "
            f"coefficients each, which need {CASES_A_COEFFICIENT} a coefficient. Use fewer "
            "classes or terms."
        )
