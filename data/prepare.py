"""From a user's table to a `Panel`. Every refusal comes from here, before anything compiles."""

from dataclasses import replace
from typing import Any

import numpy as np

from casemix.data.cells import fold
from casemix.data.errors import InputError, listing, suggestion
from casemix.data.estimates import published_observations, relative_volume
from casemix.data.factor_spec import FactorSpec
from casemix.data.formula import SafeFormula, other_columns
from casemix.data.outcomes import read_exposures, read_outcomes, refuse_redundant
from casemix.data.panel import Observations, Panel
from casemix.data.patients import Patients
from casemix.data.periods import read_periods
from casemix.data.published_rows import usable_published_rows
from casemix.data.table import Table
from casemix.data.units import describe_units, unit_column

MIN_UNITS = 3
VOLUME, BY_VOLUME, UNITS_FOR_VOLUME = "relative_volume", "log(relative_volume)", 100
MAX_EFFECTS = 5_000_000  # units x periods x measures
MAX_COEFFICIENTS = 8_000  # periods x measures x (terms + 2)


def prepare_panel(spec: FactorSpec, data: Any) -> Panel:
    table = Table(data, spec, key=spec.unit)
    roles = [spec.unit, *(n for group in spec.outcomes for n in [*group.names, *group.gates])]
    dot = other_columns(table, [spec.period, *roles, *(group.exposure for group in spec.outcomes)])
    casemix = SafeFormula(spec.casemix or "1", key="casemix", dot=dot)
    traits = SafeFormula(spec.unit_covariates or "1", key="unit_covariates")
    casemix.refuse_use_of(roles, "a unit or an outcome")
    coding: dict[str, Any] = {}
    outcomes = usable_rows(spec, table, coding, casemix, traits)
    if not spec.unit_covariates and _volume_matters(spec, table):
        coding["unit_covariates"] = BY_VOLUME
        traits = SafeFormula(BY_VOLUME, key="unit_covariates")
        table.notes.append("Scores are shrunk towards those of units with a like volume.")

    units = unit_column(table)
    period, periods, time = read_periods(table, spec.period, spec.periods)
    shape = len(periods), len(units.categories)
    cell = period * shape[1] + units.codes
    if shape[1] < MIN_UNITS:
        raise InputError(f"Column {spec.unit!r} has {shape[1]} units. Comparing needs {MIN_UNITS}.")
    if spec.estimates:
        columns = spec.estimates.long
        check_size(spec, len(table.labels(str(columns.measure)).categories), 0, shape)
        observations = published_observations(table, columns, cell, periods, shape[1], coding)
    else:
        design = casemix.design(table, slice(None), period)
        check_size(spec, len(outcomes), len(design.terms), shape)
        refuse_redundant(outcomes, spec.outcomes, design.x / design.scale)
        exposures = read_exposures(table, spec.outcomes)
        patients = Patients(outcomes, exposures, design, cell, shape, table.frame.index.to_numpy())
        observations = patients.observations(spec.outcomes)

    observations = _spelt_as_in_signs(spec, observations)
    _check_identified(spec, observations, table.notes)
    labels, unit_design, described = describe_units(table, units, traits)
    rows = np.bincount(cell, minlength=np.prod(shape)).reshape(shape)
    return Panel(observations, labels, periods, time, unit_design, described, rows, table.account())


def usable_rows(
    spec: FactorSpec, table: Table, coding: dict, *formulas: SafeFormula
) -> dict[str, np.ndarray]:
    """Refuse or set aside the rows that cannot be used. Returns the patients' outcomes, if any."""
    for name in filter(None, [spec.unit, spec.period, spec.peer_group]):
        table.require(name)
    counted = spec.estimates and spec.estimates.long.events and VOLUME not in table
    if counted:
        table.frame = table.frame.assign(**{VOLUME: 1.0})  # known only once the rows are
    for formula in formulas:
        formula.require_complete(table)
    if not spec.estimates:
        return read_outcomes(table, spec.outcomes)
    usable_published_rows(table, spec.estimates, spec.unit, spec.period, coding)
    if counted:
        volume = relative_volume(table, spec.estimates.long, spec.unit, spec.period, coding)
        table.frame = table.frame.assign(**{VOLUME: volume})
    return {}


def _volume_matters(spec: FactorSpec, table: Table) -> bool:
    """One common mean would flatter or wrong the small units, if they differ from the large."""
    if not (spec.estimates and spec.estimates.long.events):
        return False
    units = len(table.labels(spec.unit).categories)
    return units >= UNITS_FOR_VOLUME and bool(np.log(table.numbers(VOLUME)).std() > 0.2)


def check_size(spec: FactorSpec, measures: int, terms: int, shape: tuple[int, int]) -> None:
    periods, units = shape
    if units * periods * measures > MAX_EFFECTS:
        raise InputError(
            f"{units:,} units x {periods} periods x {measures:,} measures is over the limit of "
            f"{MAX_EFFECTS:,}. Check that {spec.unit!r} names providers, or `keep` a part."
        )
    if periods * measures * (terms + 2) > MAX_COEFFICIENTS:
        raise InputError(
            f"{periods} periods, {measures:,} measures and {terms} casemix terms need more than "
            f"the limit of {MAX_COEFFICIENTS:,} coefficients. Use fewer of any of them."
        )


def _spelt_as_in_signs(spec: FactorSpec, observations: Observations) -> Observations:
    """Match the names under `signs` to the measures, in any letter case."""
    names = [measure.name for measure in observations.measures]
    signed = {name: factor for factor, listed in spec.factors.items() for name in listed.signs}
    folded = [fold(name) for name in names]
    for name, factor in signed.items():
        if name in names:
            continue
        if fold(name) not in folded or names[folded.index(fold(name))] in signed:
            raise InputError(
                f"factors.{factor}.signs lists {name!r}, which is not a measure with data. "
                + suggestion(name, names)
            )
        names[folded.index(fold(name))] = name
    measures = [replace(m, name=name) for m, name in zip(observations.measures, names, strict=True)]
    return replace(observations, measures=measures)


def _check_identified(spec: FactorSpec, observations: Observations, notes: list[str]) -> None:
    names = [measure.name for measure in observations.measures]
    n_periods = observations.seen.shape[1]
    signs = spec.sign_matrix(names)
    for (name, factor), listed in zip(spec.factors.items(), signs.T != 0, strict=True):
        if factor.serial == "nonstationary" and n_periods < 3:
            raise InputError(f'factors.{name}: "nonstationary" needs 3 periods. Use "markov".')
        # Units that have two of the factor's measures show what those measures share.
        shared = (observations.seen[listed].any(1).sum(0) > 1).sum() >= MIN_UNITS
        if not (shared or factor.shows_over_time(n_periods) or len(names) == 1):
            raise InputError(
                f"Nothing identifies the factor {name!r}: it cannot be told from the noise in a "
                "single measure. List two or more measures that the same units report under its "
                "`signs`, or fit that measure in a study of its own."
            )
    if unlisted := [name for name, row in zip(names, signs, strict=True) if not row.any()]:
        notes.append(
            f"No factor lists {listing(unlisted)}, so their loadings are shrunk towards 0."
        )
