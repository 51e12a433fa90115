"""Formulas to design matrices."""

import ast
import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError

from casemix.data.cells import fold
from casemix.data.coding import coded_covariates, coded_spec, write_coding
from casemix.data.errors import InputError, listing, row_numbers
from casemix.data.formula_rules import MAX_TERMS, OUR_TRANSFORMS, AllowedFormula
from casemix.data.panel import Design
from casemix.data.table import Table


class SafeFormula(AllowedFormula):
    """An allowed formula's terms in a table, checked for size, gaps and collinearity."""

    def refuse_use_of(self, names: list[str], what: str) -> None:
        if misused := [name for name in self.columns if fold(name) in map(fold, names)]:
            raise InputError(f"`{self.key}` uses {listing(misused)}, {what}. Remove it.")

    def require_complete(self, table: Table) -> None:
        self._check_size(len(self.formula) - 1)  # before thousands of columns are read
        for name in self.complete:
            cure = f'To keep such rows, write fillna({name}, "unknown") for a category, or '
            table.require(name, cure=cure + f"fillna({name}, 0) + isna({name}) for a number. ")

    def design(self, table: Table, rows: np.ndarray | slice, groups: np.ndarray) -> Design:
        """The terms for these rows, centred within each of `groups`."""
        if not self.columns:
            return Design([], np.zeros((len(groups), 0)), np.ones(0))
        for node in self._flag_sums:
            raise self._error(
                f"in {ast.unparse(node)[:60]}, + would mean 'or' and - 'not'. To count conditions, "
                "write each as 1 * (age > 65); for either one, write |"
            )
        covariates = {
            c: table.covariate(c, categorical=c in self.categorical) for c in self.columns
        }
        self._check_levels(covariates)
        x, learnt = self._matrix(table, covariates, rows, ModelSpec(formula=self.formula))
        terms = list(learnt.column_names)[1:]

        scale, means = np.ones(len(terms)), _group_means(x, groups)
        for j, (term, values) in enumerate(zip(terms, x.T, strict=True)):
            low, high = values.min(), values.max()
            two_values = ((values == low) | (values == high)).all()
            values -= means[groups, j]
            if values.std() <= 1e-10 * max(abs(low), abs(high)):
                within = " within a period" * (len(means) > 1)
                raise self._error(f"{term} never varies{within}, so remove it")
            scale[j] = high - low if two_values else 2 * values.std()
        self._check_rank(terms, x)
        categories = {c: v[rows] for c, v in covariates.items() if isinstance(v, pd.Categorical)}
        return Design(terms, x, scale, write_coding(covariates, learnt, means), categories)

    def design_as_before(
        self, coding: dict, table: Table, rows: np.ndarray | slice, groups: np.ndarray
    ) -> Design:
        """An earlier design's terms, for new rows. A group that it lacked is centred anew."""
        if not self.columns:
            return self.design(table, rows, groups)
        covariates = coded_covariates(coding, table)
        x, learnt = self._matrix(table, covariates, rows, coded_spec(coding, self.formula))
        means, before = _group_means(x, groups), np.array(coding["means"])
        means = np.vstack([before, means[len(before) :]])
        return Design(list(learnt.column_names)[1:], x - means[groups], np.ones(x.shape[1]))

    def _matrix(
        self, table: Table, covariates: dict[str, Any], rows: np.ndarray | slice, spec: ModelSpec
    ) -> tuple[np.ndarray, ModelSpec]:
        frame = pd.DataFrame({name: values[rows] for name, values in covariates.items()})
        try:
            with warnings.catch_warnings(action="ignore"):  # non-finite terms are refused below
                # Otherwise a category that is new would count as the reference.
                warnings.simplefilter("error", DataMismatchWarning)
                matrix = spec.get_model_matrix(
                    frame, context=OUR_TRANSFORMS, na_action="ignore", output="numpy"
                )
        except (FormulaicError, DataMismatchWarning, ValueError, TypeError, IndexError) as error:
            raise self._error(str(error).split(". They")[0].rstrip(".")) from None
        terms = list(matrix.model_spec.column_names)[1:]
        self._check_size(len(terms))
        x = np.asfortranarray(np.asarray(matrix)[:, 1:], dtype=float)
        for term, values in zip(terms, x.T, strict=True):
            if (bad := ~np.isfinite(values)).any():
                where = row_numbers(table.frame.index[rows][bad])
                raise self._error(f"{term} is not a finite number in {where}. Shift or clip it")
        return x, matrix.model_spec

    def _check_levels(self, covariates: dict[str, Any]) -> None:
        levels = {c: len(v.categories) for c, v in covariates.items() if hasattr(v, "categories")}
        for name, count in levels.items():
            if count < 2 and name in self.complete:
                raise self._error(f"{name} never varies, so remove it")
        total = 0
        for term in filter(lambda term: term.degree, self.formula):
            own = [self._factors[factor.expr] for factor in term.factors]
            counts = [levels.get(name, 1) for factor in own for name in factor.columns]
            width = math.prod(factor.width for factor in own)
            self._check_size(width * math.prod(counts), f" in {term}")
            total += width * math.prod(max(count - 1, 1) for count in counts)
        self._check_size(total)

    def _check_size(self, terms: int, where: str = "") -> None:
        if terms > MAX_TERMS:
            raise self._error(
                f"it makes {terms:,} terms{where}, and the limit is {MAX_TERMS}. Merge rare "
                "categories, and leave out identifiers"
            )

    def _check_rank(self, terms: list[str], x: np.ndarray) -> None:
        gram = x.T @ x
        sd = np.sqrt(np.diag(gram))
        values, vectors = np.linalg.eigh(gram / np.outer(sd, sd))
        if values[0] < 1e-10:
            tied = [t for t, weight in zip(terms, vectors[:, 0], strict=True) if abs(weight) > 1e-4]
            raise self._error(
                f"the terms {listing(tied, 10)} are collinear: one follows from the others. "
                "Remove one of them"
            )


def _group_means(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(groups, values) for values in x.T])
    return sums / np.bincount(groups).clip(1)[:, None]


def other_columns(table: Table, used: Iterable[str | None]) -> list[str]:
    """What `.` stands for: the columns with no other role that `exclude` does not name."""
    spec = table.spec
    taken = {
        fold(name)
        for name in [*used, *spec.exclude, spec.group, spec.peer_group, spec.unit_name]
        if name
    }
    return [name for name in table.frame.columns if fold(name) and fold(name) not in taken]
