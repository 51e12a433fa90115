"""A risk model in use: score new patients, export it, judge it and recalibrate it."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from casemix.data.cells import fold
from casemix.data.equation import Category, Equation, Term
from casemix.data.errors import InputError, UntrustedFitWarning, listing
from casemix.data.predictors import Guesses, Predictors
from casemix.data.reading import read_batches, read_source
from casemix.data.risk_spec import JudgingSpec
from casemix.data.samples import Sample, outcome_table, refuse_new_outcomes
from casemix.data.spec import TableSpec, as_list
from casemix.data.table import Table
from casemix.data.writing import new_file, write_batches
from casemix.diagnostics.calibration import calibration_line
from casemix.diagnostics.risks import risk_columns
from casemix.diagnostics.validation import APPARENT, VALIDATION

if TYPE_CHECKING:
    from casemix.validated import Validation


class RiskScore(Equation):
    """The saved model, with its rules for gaps and categories; see docs/scoring.md.

    >>> import casemix as cm
    >>> score = cm.RiskScore.from_coefficients({"Intercept": -6.9, "psychosis": 0.4})
    """

    @classmethod
    def from_coefficients(
        cls, coefficients: Mapping[str, float], *, levels: Mapping[str, Sequence[str]] = {}
    ) -> Self:
        """A published model. A term is a column, or `column[level]` for a column in `levels`."""
        slopes = {name: b for name, b in coefficients.items() if name.casefold() != "intercept"}
        if len(slopes) != len(coefficients) - 1:
            raise InputError('The coefficients must have one "Intercept".')
        terms = []
        for name, estimate in slopes.items():
            value = None
            if level := re.fullmatch(r"(.+?)\[(.+)\]", name):
                if level[2] not in levels.get(level[1], ()):
                    raise InputError(f"For {name}, `levels` must list every level of {level[1]!r}.")
                value = ["is", level[1], level[2]]
            terms.append(Term(term=name, estimate=estimate, value=value))
        [intercept] = (b for name, b in coefficients.items() if name not in slopes)
        categories = {name: Category(levels=list(own)) for name, own in levels.items()}
        return cls(intercept=intercept, terms=terms, categories=categories)

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Write the JSON file, which `RiskScore.load` and `casemix score` open."""
        with new_file(path := Path(path).expanduser(), overwrite=overwrite) as draft:
            draft.write_text(self.to_json(), encoding="utf-8")
        return path

    def sql(self, dialect: str = "duckdb") -> str:
        """An expression for the risk, over columns with the training table's names."""
        from casemix.data.equation_sql import risk_sql

        self._warn([], self.problems)
        return risk_sql(self, dialect)

    def predict(self, data: Any, *, reasons: int = 0, **reading: Any) -> pd.DataFrame:
        """The table's columns and `risk`, with each row's strongest `reasons` if any are wanted.

        `reading` takes `missing`, `decimal` and `sheet`. What was filled in comes as a warning.
        """
        guesses = Guesses(self.columns)
        table = Table(data, self._reading(TableSpec, reading), key=self._key)
        scored = self._scored(table, guesses, reasons)
        self._warn(guesses.notes, self.problems + guesses.problems)
        if not isinstance(data, str | Path):  # with any empty rows, and pandas' own index
            added = scored.iloc[:, table.frame.shape[1] :].reindex(table.source.frame.index)
            whole = data if isinstance(data, pd.DataFrame) else table.source.frame
            return whole.assign(**{name: own.array for name, own in added.items()})
        return scored

    def score_file(
        self,
        source: str | Path,
        out: str | Path,
        *,
        reasons: int = 0,
        overwrite: bool = False,
        **reading: Any,
    ) -> Guesses:
        """`predict` for a file of any size. The result has `rows`, `notes` and `problems`."""
        source, out = Path(source).expanduser(), Path(out).expanduser()
        if source.resolve() == out.resolve():
            raise InputError("The risks would replace the table. Name a new file.")
        spec, guesses = self._reading(TableSpec, reading), Guesses(self.columns)

        def batches() -> Iterator[pd.DataFrame]:
            for batch in read_batches(source, self._key, spec.sheet):
                yield self._scored(Table(batch, spec, key=self._key), guesses, reasons)

        write_batches(batches(), out, overwrite=overwrite)
        return guesses

    def validate(  # type: ignore[override]  # pydantic's own, which it has deprecated
        self, data: Any, outcome: str | None = None, **keys: Any
    ) -> "Validation":
        """Judge the model on a table with outcomes. `keys` are a study's, such as `subgroups`."""
        from casemix import validated
        from casemix.reports.findings import data_sentences

        spec, sample, predictors = self._judged_on(data, outcome, keys)
        name = APPARENT if sample.table.source.sha256 in self.trained_on else VALIDATION
        eta, guesses = predictors.log_odds(self), predictors.guesses
        tables = validated.judge(eta, sample, spec, name)
        tables |= validated.against_single_predictors(self, predictors, eta, sample, spec, name)
        notes = [*guesses.problems, *guesses.notes, *data_sentences(sample.table.account())]
        return validated.Validation(tables, self.problems + notes)

    def recalibrated(
        self, data: Any, outcome: str | None = None, *, slope: bool = True, **keys: Any
    ) -> Self:
        """The model with its intercept, and unless told not to its slope, fitted to new rows."""
        from casemix.validated import outcomes

        _, sample, predictors = self._judged_on(data, outcome, keys)
        line = calibration_line(predictors.log_odds(self), outcomes(sample), free_slope=slope)
        if not line.slope > (2 * line.se if slope else 0):
            raise InputError(
                "These rows are too few, or too unlike the model's, to give it a slope. Use "
                "slope=False to change only the intercept, or fit a new model."
            )
        self._warn(predictors.guesses.notes, predictors.guesses.problems)
        return self.changed(
            intercept=line.intercept + line.slope * self.intercept,
            terms=[term.changed(estimate=line.slope * term.estimate) for term in self.terms],
            covariance=None,  # the posterior was for other patients
            draws=None,
            trained_on=[*self.trained_on, sample.table.source.sha256],
            note=f"Recalibrated on {len(sample.y):,} rows: log-odds = {line.intercept:.4g} + "
            f"{line.slope:.4g} × the earlier model's. {self.note or ''}".strip(),
        )

    @property
    def _key(self) -> str:
        return next(iter(self.columns), "")

    def _reading[S: TableSpec](self, spec: type[S], keys: dict[str, Any], outcome: str = "") -> S:
        """With the model's own codes for unknown added to any that are given."""
        given = keys.get("missing", [])
        given = given if isinstance(given, dict) else {"*": given}
        missing = {fold(name): as_list(codes) for name, codes in given.items()}
        own = {name: known.missing for name, known in self.columns.items()}
        for name, codes in (own | ({outcome: self.outcome_missing} if outcome else {})).items():
            missing[fold(name)] = [*codes, *missing.get(fold(name), [])]
        keys = keys | {"missing": missing, "decimal": keys.get("decimal") or self.decimal}
        return spec(**keys)

    def _scored(self, table: Table, guesses: Guesses, reasons: int) -> pd.DataFrame:
        guesses.empty_rows += table.set_aside.get("empty rows", 0)
        added = risk_columns(self, Predictors(table, self.columns, guesses), reasons)
        if taken := [name for name in added if name in table]:
            raise InputError(
                f"{table.source.name} already has {listing(taken)}. Rename or remove it."
            )
        return table.frame.assign(**added)

    def _judged_on(
        self, data: Any, outcome: str | None, keys: dict[str, Any]
    ) -> tuple[JudgingSpec, Sample, Predictors]:
        if not (outcome := outcome or self.outcome):
            raise InputError('Name the column of outcomes: outcome="admitted".')
        same = outcome == self.outcome and "event" not in keys
        source = read_source(data, outcome, keys.get("sheet"))
        learnt: dict[str, Any] = {"event": {outcome: self.event}} if same and self.event else {}
        for key, column in ("group", self.group), ("weights", self.weights):
            if column and fold(column) in map(fold, source.frame):
                learnt[key] = column
        spec = self._reading(JudgingSpec, learnt | keys, outcome)
        table = outcome_table(source, spec, outcome, spec.weights)
        if self.weights and "weights" not in learnt | keys:
            warnings.warn(
                f"The model was fitted with the sampling weights {self.weights!r}, which "
                f"{source.name} lacks, so its rows count alike. Name its own in `weights`, or say "
                "weights=None.",
                stacklevel=3,
            )
        refuse_new_outcomes(table, outcome, self.no_event if same else [])
        return spec, Sample.of(table, outcome, spec), Predictors(table, self.columns)

    @staticmethod
    def _warn(notes: list[str], problems: list[str]) -> None:
        for sentences, kind in (notes, UserWarning), (problems, UntrustedFitWarning):
            if sentences:
                warnings.warn(" ".join(sentences), kind, stacklevel=3)

    def __repr__(self) -> str:
        estimates = {"Intercept": self.intercept} | {t.term: t.estimate for t in self.terms}
        table = pd.Series(estimates).to_string(float_format=lambda b: f"{b:.4g}")
        return f"Log-odds of {self.outcome or 'the event'}:\n{table}"

    __str__ = __repr__
