"""`casemix check`: all that a fit would refuse, and what it would see, without PyMC or JAX."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from casemix.data.errors import listing
from casemix.data.factor_spec import FactorSpec
from casemix.data.files import read_toml
from casemix.data.formula import SafeFormula, other_columns
from casemix.data.prepare import prepare_panel
from casemix.data.reading import Source, read_source
from casemix.data.regression import prepare_regression, refuse_too_many_classes
from casemix.data.regression_spec import LatentClassSpec, RegressionSpec, SmrSpec
from casemix.data.risk_rows import prepare_risk
from casemix.data.risk_spec import RiskSettings, RiskSpec
from casemix.data.table import Table
from casemix.reports.findings import bullets, data_sentences
from casemix.study import Study, study_from

SHOWN = 40  # terms or measures


@dataclass(frozen=True)
class Checked:
    title: str
    sections: dict[str, list[str]]
    cautions: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # for which the results would not be trusted

    def __str__(self) -> str:
        verdict = {"Cautions": self.cautions, "THE RESULTS WOULD NOT BE TRUSTED.": self.problems}
        parts = (part for pair in (self.sections | verdict).items() for part in bullets(*pair))
        return "\n\n".join([self.title, *parts])


def check_file(path: Path) -> Checked:
    """Check a study file or a cohort file."""
    keys = read_toml(path)
    if "model" not in keys and keys.keys() & {"tables", "omop", "features"}:
        return _cohort(path)
    return check_study(study_from(keys, path))


def check_study(study: Study, source: Source | None = None) -> Checked:
    """`source` is the study's table, if that has been read already."""
    spec = study.model
    key = spec.outcome if isinstance(spec, RiskSpec) else spec.unit
    source = source or read_source(study.data, key, spec.sheet)
    if isinstance(spec, RiskSpec):
        return _risk(spec, RiskSettings(**study.settings), source, study.validation)
    if isinstance(spec, FactorSpec):
        others = list(study.compare.candidates(spec).values())[1:] if study.compare else []
        for other in others:
            prepare_panel(other, source)
        return _factor(spec, source)
    if isinstance(spec, SmrSpec) and spec.estimates:
        return _published_ratios(spec, source)
    return _regression(spec, source)


def _regression(spec: RegressionSpec, source: Source) -> Checked:
    rows, model = prepare_regression(spec, source), "standardised ratios"
    if isinstance(spec, LatentClassSpec):
        refuse_too_many_classes(rows, max(spec.patient_classes), max(spec.unit_class_counts))
        model = "latent classes"
    found = f"mean {rows.y.mean():.4g}, from {rows.y.min():g} to {rows.y.max():g}"
    if rows.family != "continuous":
        share = f" ({rows.y.mean():.1%} of the rows)" * (rows.family != "count")
        found = f"{rows.y.sum():,.0f} events{share}, and none in "
        found += f"{(rows.by_unit(rows.y) == 0).sum():,} units"
    outcome = f"{spec.outcome} ({rows.family}): {found}. {_direction(spec.higher_is_better)}"
    roles = [spec.unit, spec.outcome, spec.exposure, spec.time]
    return Checked(
        f"A valid study of {model}.",
        {
            "Rows": data_sentences(rows.account),
            "Units": [_sizes(spec.unit, rows.n, "rows")],
            "Outcome": [outcome],
            "Terms": _terms(rows.terms, rows.unit_design.terms),
            "Missing values": _gaps(spec, source, roles, spec.right_side),
        },
    )


def _published_ratios(spec: SmrSpec, source: Source) -> Checked:
    from casemix.published_smr import published_units  # its imports would slow the others

    assert spec.estimates
    units, account = published_units(spec, spec.estimates, source)
    outcome = f"{units['observed'].sum():,.0f} events, from published counts. "
    return Checked(
        "A valid study of standardised ratios.",
        {
            "Rows": data_sentences(account),
            "Units": [_sizes(spec.unit, units["expected"].to_numpy(), "events expected")],
            "Outcome": [outcome + _direction(spec.higher_is_better)],
            "Missing values": _gaps(spec, source, [spec.unit, spec.period]),
        },
    )


def _factor(spec: FactorSpec, source: Source) -> Checked:
    panel = prepare_panel(spec, source)
    seen = panel.observations
    signs = spec.sign_matrix(panel.measure_names)
    measures = []
    for name, cells, crude, own in zip(
        panel.measure_names, seen.seen, seen.crude, signs, strict=True
    ):
        ways = [
            f"{_direction(sign > 0)[:-1]} for {factor}."
            for factor, sign in zip(spec.factors, own, strict=True)
            if sign
        ]
        found = f"{cells.any(0).sum():,} units, whose results average {np.nanmean(crude):.3g}."
        measures.append(" ".join([f"{name}: {found}", *ways]))
    periods = [
        f"{period}: {rows.sum():,} rows in {np.count_nonzero(rows):,} units."
        for period, rows in zip(panel.periods, panel.rows, strict=True)
    ]
    named = [n for own in spec.outcomes for n in [*own.names, *own.gates, own.exposure]]
    return Checked(
        "A valid study for the factor model.",
        {
            "Rows": data_sentences(panel.account),
            "Units": [_sizes(spec.unit, panel.rows.sum(0), "rows")],
            "Periods": periods if spec.period else [],
            "Measures": measures,
            "Terms": [] if spec.estimates else _terms(seen.terms, panel.unit_design.terms),
            "Missing values": _gaps(spec, source, [spec.unit, spec.period, *named], spec.casemix),
        },
        seen.misfit_messages(gross=False),
        seen.misfit_messages(gross=True),
    )


def _risk(spec: RiskSpec, settings: RiskSettings, source: Source, second: Path | None) -> Checked:
    rows = prepare_risk(spec, settings, source, second)
    samples = {"training": rows.training, "validation": rows.validation}
    events = [
        f"{spec.outcome}: {own.y.sum():,.0f} events in {len(own.y):,} {name} rows "
        f"({own.y.mean():.1%})."
        for name, own in samples.items()
        if own
    ]
    kept, columns = rows.candidates.terms, rows.candidates.predictors.columns
    terms = [f"{len(kept):,} candidates: {listing((own.term for own in kept), SHOWN)}."]
    if unused := len(rows.candidates.screening) - len(kept):
        terms.append(f"{unused:,} more are constant, too rare, or repeat another.")
    gaps = [
        f"{name}: {own.gaps:.1%} of the training rows." for name, own in columns.items() if own.gaps
    ]
    return Checked(
        "A valid study for a risk model.",
        {
            "Rows": data_sentences(rows.facts),
            "Outcome": events,
            "Terms": terms,
            "Missing values": gaps or ["None in the predictors."],
        },
        rows.cautions,
    )


def _cohort(path: Path) -> Checked:
    from casemix.cohort import fault_sentences, read_cohort

    cohort = read_cohort(path)
    with cohort.opened() as builder:
        facts = builder.facts
    dates = cohort.index_dates
    design = f"{len(dates)} landmarks, from {dates[0]} to {dates[-1]}."
    outcome = cohort.outcome
    return Checked(
        "A valid cohort file.",
        {
            "Tables": [
                f"{name}: {rows:,} rows, of which {facts['rows_not_wanted'][name]:,} not wanted."
                for name, rows in facts["rows_read"].items()
            ],
            "Design": [
                design if cohort.design == "landmarks" else "The paper's design.",
                f"{outcome.name}: {outcome.events} within {outcome.days} days.",
                f"{len(cohort.features):,} features: {listing(cohort.features, SHOWN)}.",
            ],
            "Faults": fault_sentences(facts),
        },
        facts["cautions"],
        facts["problems"],
    )


def _direction(higher_is_better: bool) -> str:
    return f"More is {'better' if higher_is_better else 'worse'}."


def _sizes(unit: str, sizes: np.ndarray, what: str) -> str:
    least, median, most = np.quantile(sizes, [0, 0.5, 1])
    return (
        f"{len(sizes):,} in {unit}, with {least:,.0f} to {most:,.0f} {what} (median {median:,.0f})."
    )


def _terms(casemix: list[str], of_units: list[str]) -> list[str]:
    adjusted = f"{len(casemix)} of casemix: {listing(casemix, SHOWN)}."
    return [
        adjusted if casemix else "No casemix, so nothing is adjusted for.",
        *[f"{len(of_units)} of the units: {listing(of_units, SHOWN)}."] * bool(of_units),
    ]


def _gaps(
    spec: Any, source: Source, roles: Iterable[str | None], casemix: str | None = None
) -> list[str]:
    """In the columns that the study uses, after `keep` and `drop`."""
    table, names = Table(source, spec, key=spec.unit), list(filter(None, roles))
    names += SafeFormula(casemix or "1", key="casemix", dot=other_columns(table, names)).columns
    if estimates := getattr(spec, "estimates", None):
        names += [
            n for own in [estimates, *estimates.measures.values()] for n in own.columns.values()
        ]
    counts = {name: int(table.blank(name).sum()) for name in names}
    found = [f"{name}: {n:,} rows ({n / len(table):.1%})." for name, n in counts.items() if n]
    return found or ["None in the columns used."]
