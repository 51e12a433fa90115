"""From a user's tables to the training rows, folds and validation rows of a risk model."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from casemix.data.candidates import Candidates, learn_predictors, screen_candidates
from casemix.data.cells import as_text, fold
from casemix.data.column_names import PATIENT, words
from casemix.data.errors import InputError, listing
from casemix.data.folds import check_folds, check_lasso, stratified_folds, stratified_split
from casemix.data.formula import SafeFormula, other_columns
from casemix.data.risk_spec import MOST_CANDIDATES, RiskSettings, RiskSpec
from casemix.data.samples import (
    Sample,
    events,
    groups,
    no_event_labels,
    outcome_table,
    refuse_new_outcomes,
)
from casemix.data.suspects import CODE, COPY, IDENTIFIER, suspects
from casemix.data.table import Table

MOST_BAYES_TERMS = 300  # a step of the sampler factorises a matrix of this size


@dataclass(frozen=True)
class RiskRows:
    training: Sample
    validation: Sample | None
    candidates: Candidates
    fold: np.ndarray
    left_out: dict[str, str]  # columns that `.` did not take, and why
    cautions: list[str]
    facts: dict[str, Any]  # for the summary


def prepare_risk(spec: RiskSpec, settings: RiskSettings, data: Any, validation: Any) -> RiskRows:
    rng, cautions = np.random.default_rng(settings.seed), list[str]()
    table = outcome_table(data, spec, spec.outcome, spec.weights)
    if isinstance(settings.folds, str):
        table.require(settings.folds)
    own, other, kind = table, None, None
    if spec.holdout and validation is not None:
        raise InputError("Give a `validation` table or a `holdout`, not both.")
    if spec.holdout:
        own, other = _split(table, spec, rng)
        kind = "held-out rows" if isinstance(spec.holdout, dict) else "random split"
    elif validation is not None:
        other, kind = _external(validation, spec), "separate table"
        if other.source.sha256 == table.source.sha256:
            raise InputError(
                "The validation table is the training table. Use `holdout` to split it."
            )
        refuse_new_outcomes(other, spec.outcome, no_event_labels(own, spec.outcome))
    # A group may be on both sides, unless the split is random. To take its rows out of training
    # would leave only the patients who died or left.
    group = None if isinstance(spec.holdout, float) else spec.group
    if other and group and (shared := _shared_groups(other, own, group).sum()):
        cautions.append(
            f"{shared:,} validation rows have a {group} that is in the training rows too. "
            "If these are the same patients, the validation flatters the model for new ones."
        )
    training = Sample.of(own, spec.outcome, spec)
    judged = None if other is None else Sample.of(other, spec.outcome, spec)

    formula, left_out = _formula(spec, settings, training, cautions)
    cautions += [] if spec.group else _repeated_patients(table, left_out)
    for sample in filter(None, [training, judged]):
        for name in spec.compare_with:
            sample.table.numbers(name)
    predictors = learn_predictors(own, formula, settings.min_prevalence)
    candidates = screen_candidates(formula, predictors, settings.min_prevalence, spec.unpenalised)
    facts = table.account() | {
        "outcome": spec.outcome,
        "training_rows": len(own),
        "events": int(training.y.sum()),
        "validation": kind,
        "validation_data": other.account() if other and validation is not None else None,
    }
    folds = _folds(training, settings.folds, rng)
    if settings.method == "lasso":
        check_lasso(training.y, folds, candidates.penalised, settings.measure)
    elif training.weight is not None:
        raise InputError('`weights` have no meaning in a posterior. Use method = "lasso".')
    elif len(candidates.terms) > MOST_BAYES_TERMS:
        raise InputError(
            f"The Bayesian fit takes up to {MOST_BAYES_TERMS} candidate terms, and these are "
            f'{len(candidates.terms):,}. Raise `min_prevalence`, or use method = "lasso".'
        )
    return RiskRows(training, judged, candidates, folds, left_out, cautions, facts)


def _external(data: Any, spec: RiskSpec) -> Table:
    """Read by the study's rules, which may name columns that only the training table has."""
    subgroups = [name for name in spec.categorical if fold(name) in map(fold, spec.subgroups)]
    reading = spec.changed(exclude=[], categorical=subgroups)
    return outcome_table(data, reading, spec.outcome, spec.weights)


def _shared_groups(table: Table, other: Table, group: str) -> np.ndarray:
    own, theirs = table.column(group), other.column(group)
    return (
        own.isin(theirs) if own.dtype == theirs.dtype else as_text(own).isin(as_text(theirs))
    ).to_numpy()


def _split(table: Table, spec: RiskSpec, rng: np.random.Generator) -> tuple[Table, Table]:
    if isinstance(spec.holdout, float):
        held = stratified_split(events(table, spec.outcome), groups(table), spec.holdout, rng)
    else:
        listed = [table.listed(n, values, "holdout") for n, values in (spec.holdout or {}).items()]
        held = np.all(listed, axis=0)
    if held.all() or not held.any():
        raise InputError("`holdout` must leave some rows to train on, and hold some out.")
    return table.subset(~held), table.subset(held)


def _formula(
    spec: RiskSpec, settings: RiskSettings, training: Sample, cautions: list[str]
) -> tuple[SafeFormula, dict[str, str]]:
    table, text = training.table, spec.right_side
    dot, unfit = [], {}
    if re.search(r"(?<![\w`])\.(?![\w`])", text):
        split_by = list(spec.holdout) if isinstance(spec.holdout, dict) else []
        roles = [spec.outcome, spec.weights, spec.site, str(settings.folds), *split_by]
        dot = other_columns(table, roles)
        if len(dot) > MOST_CANDIDATES:
            raise InputError(
                f"`.` stands for {len(dot):,} columns, and the limit is {MOST_CANDIDATES:,} "
                "candidate terms. `exclude` some."
            )
        unfit = suspects(table, dot, training.y)
    formula = SafeFormula(text, key="formula", dot=[c for c in dot if unfit.get(c, CODE) == CODE])
    formula.refuse_use_of([spec.outcome], "the outcome")
    formula.categorical |= formula.filled_with_text
    if codes := [name for name, why in unfit.items() if why == CODE and name in formula.columns]:
        formula.categorical.update(codes)
        table.notes.append(
            f"By their names {listing(codes, 20)} are codes, so they are categories."
        )

    used = set(map(fold, formula.columns))
    left_out = {n: why for n, why in unfit.items() if why != CODE and fold(n) not in used}
    for name, why in left_out.items():
        table.notes.append(
            f"Left {name} out of `.`, since it looks like {why}. To use it, add it to the formula."
        )
        if why == COPY:
            cautions.append(
                f"{name} gives the outcome away, and was left out. Check that every other column "
                "is known at the time of prediction, and `exclude` those that are not."
            )
    return formula, left_out


def _repeated_patients(table: Table, left_out: dict[str, str]) -> list[str]:
    """Also by a column that the formula ignores, or the study excludes."""
    return [
        f"{name} repeats. If its rows are one patient's, cross-validation flatters the model "
        f'until the study says group = "{name}".'
        for name in table.frame.columns.drop_duplicates(keep=False)
        if (left_out.get(name) == IDENTIFIER or PATIENT.search(words(name)))
        and table.column(name).dropna().duplicated().any()
    ]


def _folds(training: Sample, folds: int | str, rng: np.random.Generator) -> np.ndarray:
    if isinstance(folds, int):
        fold = stratified_folds(training.y, training.group, folds, rng)
    else:
        fold = training.table.labels(folds).codes.astype(int)
        if training.group is not None:
            apart = pd.Series(fold).groupby(training.group).transform("nunique").to_numpy() > 1
            cure = f"Give each {training.table.spec.group} one fold, or give a number of `folds`."
            training.table.refuse(apart, folds, "several folds within a group", cure)
    check_folds(training.y, fold)
    return fold
