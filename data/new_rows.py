"""From a table of new units or periods to a `Panel` that is coded like an earlier fit's."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from casemix.data.cells import fold, label
from casemix.data.errors import InputError, listing
from casemix.data.estimates import published_observations
from casemix.data.factor_spec import FactorSpec
from casemix.data.formula import SafeFormula
from casemix.data.outcomes import read_exposures
from casemix.data.panel import Design, Panel
from casemix.data.patients import Patients
from casemix.data.periods import MAX_PERIODS, period_index, place_periods
from casemix.data.prepare import VOLUME, check_size, usable_rows
from casemix.data.reading import positions
from casemix.data.table import Table
from casemix.data.units import first_rows, refuse_lost_zeros, unit_traits


def prepare_new_rows(spec: FactorSpec, fitted: Panel, data: Any) -> Panel:
    """The units of this table, in the fit's periods and then any later ones."""
    # Choosing units or periods made the study's sample. It must not hide the new ones.
    keys = [fold(name) for name in (spec.unit, spec.period) if name]
    spec = spec.changed(
        **{
            kind: {name: values for name, values in listed.items() if fold(name) not in keys}
            for kind, listed in [("keep", spec.keep), ("drop", spec.drop)]
        },
        exclude=[],
        unit_name=None,
        group=None,
    )
    coding, measures = fitted.observations.coding, fitted.observations.measures
    casemix = SafeFormula(spec.casemix or "1", key="casemix", dot=coding.get("columns", []))
    table = Table(data, spec, key=spec.unit)
    refuse_lost_zeros(table, given := table.labels(spec.unit), fitted.units)
    formula = spec.unit_covariates or coding.get("unit_covariates", "1")
    traits = SafeFormula(formula, key="unit_covariates")
    if (positions(given.categories, fitted.units) >= 0).all():
        # The fit knows these units' traits.
        traits, spec = SafeFormula("1", key="unit_covariates"), spec.changed(peer_group=None)
        table.spec = spec
    needed = [name for name in [*traits.columns, spec.peer_group] if name and name != VOLUME]
    if not table.traits and (lacking := [name for name in needed if name not in table]):
        raise InputError(f"New units need their {listing(lacking)}. Pass them as `unit_data`.")
    outcomes = usable_rows(spec, table, coding, casemix, traits)

    units = table.labels(spec.unit)
    period, periods, time = _extended_periods(spec, table, fitted)
    shape = len(periods), len(units.categories)
    check_size(spec, len(measures), 0, shape)
    cell, first_row = period * shape[1] + units.codes, first_rows(table, units, traits)
    if spec.estimates:
        observations = published_observations(
            table, spec.estimates.long, cell, periods, shape[1], coding, measures
        )
    else:
        design = casemix.design_as_before(coding, table, slice(None), period)
        exposures = read_exposures(table, spec.outcomes)
        patients = Patients(outcomes, exposures, design, cell, shape, table.frame.index.to_numpy())
        observations = patients.reduced(spec.outcomes, measures)

    before, known = fitted.unit_design, positions(units.categories, fitted.units)
    x = before.x[known]
    if traits.columns:
        own = traits.design_as_before(before.coding, table, first_row, np.zeros(shape[1], int))
        x[known < 0] = own.x[known < 0]
    labels = _unit_labels(units.categories, known, fitted.units)
    return Panel(
        observations,
        labels,
        periods,
        time,
        Design(before.terms, x, before.scale),
        unit_traits(table, units.categories, first_row).set_axis(labels),
        np.bincount(cell, minlength=np.prod(shape)).reshape(shape),
        table.account(),
    )


def _unit_labels(given: pd.Index, known: np.ndarray, fitted: pd.Index) -> pd.Index:
    """The fit's spelling, and numbers if it had numbers."""
    labels = pd.Index(
        [label(fitted[k]) if k >= 0 else g for g, k in zip(given, known, strict=True)]
    )
    if labels.has_duplicates:
        raise InputError(f"Spell the units {listing(labels[labels.duplicated()])} in one way.")
    numbers = pd.to_numeric(labels, errors="coerce")
    exact = is_numeric_dtype(fitted) and [label(n) for n in numbers] == list(labels)
    return numbers if exact and not numbers.hasnans else labels


def _extended_periods(
    spec: FactorSpec, table: Table, fitted: Panel
) -> tuple[np.ndarray, pd.Index, np.ndarray]:
    """Each row's period number, the labels of all periods, and their times on the fit's scale."""
    if spec.period is None:
        return np.zeros(len(table), dtype=int), fitted.periods, fitted.time
    given, old = table.labels(spec.period), list(map(label, fitted.periods))
    later = list(given.categories[positions(given.categories, old) < 0])
    if not later:
        return positions(given.categories, old)[given.codes], fitted.periods, fitted.time
    if len(old) < 2 or len(later) > MAX_PERIODS:
        raise InputError(
            f"A fit needs two periods or more to score later ones, and takes at most {MAX_PERIODS} "
            f"of them. Fit {listing(later)} together with the earlier periods."
        )
    time = place_periods(table, spec.period, old + later, spec.periods)
    time = ((time - time[0]) / (time[len(old) - 1] - time[0]) * fitted.time[-1]).round(5)
    early = np.array(later)[time[len(old) :] <= fitted.time[-1]]
    cure = f"A fit scores its own periods, and those after {old[-1]}. Fit them all together."
    table.refuse(given.isin(early), spec.period, "an earlier period that the fit lacks", cure)
    order = np.argsort(time[len(old) :])
    labels = old + [later[index] for index in order]
    time = np.append(fitted.time, time[len(old) :][order])
    return positions(given.categories, labels)[given.codes], period_index(labels), time
