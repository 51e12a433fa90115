"""What a risk model learns from its training rows before it fits: none of it uses the outcome."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from scipy import sparse

from casemix.data.cells import fold
from casemix.data.equation import MISSING, RARE, Category, Equation, Number, Term
from casemix.data.errors import InputError, suggestion
from casemix.data.formula import SafeFormula
from casemix.data.predictors import Predictors
from casemix.data.table import Table
from casemix.data.terms import formula_terms

YES_OR_NO = [{"y", "n", "yes", "no"}, {"t", "f", "true", "false"}]


@dataclass(frozen=True)
class Candidates:
    """P terms in N rows."""

    predictors: Predictors
    terms: list[Term]
    x: sparse.csc_array  # (N, P)
    sd: np.ndarray
    penalised: np.ndarray  # (P,)
    screening: pd.DataFrame  # every term: its prevalence, and whether it was kept

    def equation(self, coefficients: np.ndarray, **keys: Any) -> Equation:
        """With the terms whose coefficients, after the intercept, are not 0."""
        pairs = zip(self.terms, coefficients[1:], strict=True)
        terms = [term.changed(estimate=estimate) for term, estimate in pairs if estimate]
        used = {name: self.predictors.columns[name] for term in terms for name in term.columns}
        return Equation(
            intercept=coefficients[0],
            terms=terms,
            numbers={name: known for name, known in used.items() if isinstance(known, Number)},
            categories={name: known for name, known in used.items() if isinstance(known, Category)},
            **keys,
        )


def learn_predictors(table: Table, formula: SafeFormula, min_prevalence: float) -> Predictors:
    columns: dict[str, Number | Category] = {}
    predictors = Predictors(table, columns)
    for name in formula.columns:
        words = name not in formula.categorical and _holds_words(table, name)
        raw = table.binary(name) if words else None
        raw = table.covariate(name, categorical=name in formula.categorical) if raw is None else raw
        shared: dict[str, Any] = {
            "missing": table.missing_codes(name),
            "gaps": float(np.mean(pd.isna(raw))),
        }
        shared["definition"] = table.source.frame.attrs.get("definitions", {}).get(name)
        if isinstance(raw, pd.Categorical):
            columns[name] = Category(**shared, **_levels(raw, min_prevalence))
        else:
            columns[name] = Number(**shared, **_range(raw), words=words)
        predictors.hold(name, raw)
    return predictors


def _holds_words(table: Table, name: str) -> bool:
    if table.declared_categorical(name) or table.event_codes(name):  # a saved model has no `event`
        return False
    column = table.column(name)
    if is_numeric_dtype(column):
        return bool(is_bool_dtype(table.raw(name)))
    found = column.dropna().unique()
    words = set(map(fold, found)) if len(found) < 30 else {""}
    # N, F and Y may be never, former and yes.
    return bool(words) and any(words <= pair for pair in YES_OR_NO)


def _range(values: np.ndarray) -> dict[str, Any]:
    """A gap gets the median or, in a column of 0 and 1, the mean."""
    if not len(known := values[~np.isnan(values)]):
        return {"fill": 0.0}
    flag = ((known == 0) | (known == 1)).all()
    return {
        "fill": known.mean() if flag else np.median(known),
        "low": known.min(),
        "high": known.max(),
    }


def _levels(labels: pd.Categorical, min_prevalence: float) -> dict[str, Any]:
    """The commonest level first. Those under the prevalence, gaps included, are pooled last."""
    counts = np.bincount(labels.codes + 1, minlength=len(labels.categories) + 1)
    shares = pd.Series(counts / len(labels), [MISSING, *labels.categories])
    shares = shares[shares > 0].groupby(level=0, sort=False).sum()
    rare = shares[(shares < min_prevalence) | (shares.index == RARE)]
    shares = shares.drop(rare.index)
    if len(rare):
        shares[RARE] = rare.sum()
    levels = list(dict.fromkeys([shares.idxmax(), *shares.index]))
    pooled = [level for level in rare.index if level != MISSING]
    return {"levels": levels, "shares": shares[levels].tolist(), "rare": pooled}


def screen_candidates(
    formula: SafeFormula, predictors: Predictors, min_prevalence: float, unpenalised: list[str]
) -> Candidates:
    """Leave out terms that are constant, that are too rare, or that repeat an earlier one."""
    terms, n = formula_terms(formula, predictors), len(predictors.table)
    names = list(dict.fromkeys([*predictors.columns, *(term.term for term in terms)]))
    for name in unpenalised:
        if fold(name) not in map(fold, names):
            raise InputError(f"`unpenalised` names no term {name!r}. {suggestion(name, names)}")
    free = set(map(fold, unpenalised))

    def is_free(term: Term) -> bool:
        return fold(term.term) in free or set(map(fold, term.columns)) <= free

    # Terms that are the same up to scale and shift have the same product with a random vector.
    probe = np.random.default_rng(0).standard_normal(n)
    probe -= probe.mean()
    kept: list[Term] = []
    rows, cells, sds, marks, screening = [], [], [], np.empty(0), []
    for term in sorted(terms, key=lambda term: not is_free(term)):
        values = predictors.value(term)
        present = np.flatnonzero(values)
        common = 0 if 2 * len(present) < n else np.median(values)
        prevalence, sd = float(np.mean(values != common)), float(values.std())
        mark = abs(values @ probe) / (sd or 1)
        if not prevalence or sd <= 1e-12 * abs(common):
            status = "constant"
        elif prevalence < min_prevalence and not (is_free(term) or term.term.endswith(f"[{RARE}]")):
            status = "too rare"
        elif (same := np.abs(marks - mark) < 1e-9 * np.sqrt(n)).any():
            status = f"repeats {kept[same.argmax()].term}"
        else:
            status, marks = "kept", np.append(marks, mark)
            kept.append(term.changed(mean=values.mean()))
            rows.append(present.astype(np.int32))
            cells.append(values[present])
            sds.append(sd)
        screening.append((term.term, prevalence, status))
    if not kept:
        raise InputError(
            "No candidate is left: each is constant, or rarer than `min_prevalence`, or was left "
            "out of `.` as an identifier, a date or a copy of the outcome. Name the predictors."
        )
    starts = np.append(0, np.cumsum([len(own) for own in rows]))
    starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
    x = sparse.csc_array((np.concatenate(cells), np.concatenate(rows), starts), (n, len(kept)))
    table = pd.DataFrame(screening, columns=["term", "prevalence", "status"])
    return Candidates(
        predictors, kept, x, np.array(sds), ~np.array(list(map(is_free, kept))), table
    )
