"""What a formula may contain.

formulaic runs the Python inside a formula, and studies travel between people. So each
expression is checked against a list of what may appear, before formulaic evaluates any.
"""

import ast
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.parser.types import Factor
from formulaic.transforms import C
from formulaic.utils.code import sanitize_variable_names

from casemix.data.errors import InputError, suggestion
from casemix.data.expressions import MOST_DEPTH
from casemix.data.formula_shape import MAX_DEGREE, adds_flags, has_name, is_modest, refuse_huge

MAX_TERMS, MAX_KNOTS = 200, 50


def _typed_plainly(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def _fillna(column: pd.Series, value: float | str) -> pd.Series:
    if isinstance(value, str):
        column = column.astype("category").cat.rename_categories(str)
        column = column.cat.add_categories([] if value in column.cat.categories else [value])
        return column.fillna(value).cat.remove_unused_categories()
    return column.fillna(value)


def _category(values: Any, *arguments: Any, **keywords: Any) -> Any:
    """`C(age + 1)` has as many levels as it finds, which no check of the text can know."""
    if pd.Series(values).nunique() > MAX_TERMS:
        raise ValueError(f"it has over {MAX_TERMS} categories")
    return C(values, *arguments, **keywords)


ELEMENTWISE = {name: getattr(np, name) for name in "log log2 log10 log1p exp sqrt abs".split()}
OUR_TRANSFORMS = ELEMENTWISE | {"clip": np.clip, "isna": pd.isna, "fillna": _fillna, "C": _category}
BASES = {"poly", "bs", "cr"}
TRANSFORMS = {*OUR_TRANSFORMS, *BASES, "I", "Treatment", "center", "scale"}
ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.BitAnd, ast.BitOr)


@dataclass
class _Size:
    """A factor makes at least `width` terms, times the levels of its categorical `columns`."""

    columns: set[str] = field(default_factory=set)
    width: int = 1


class AllowedFormula:
    """The right-hand side of a formula, known to run nothing but the listed transforms."""

    def __init__(self, text: str, *, key: str, dot: Iterable[str] = ()) -> None:
        self.key = key
        self.columns: list[str] = []
        self.complete: list[str] = []  # columns used outside fillna() and isna()
        self.categorical: set[str] = set()
        self.filled_with_text: set[str] = set()
        self._factors: dict[str, _Size] = {}
        self._flag_sums: list[ast.expr] = []

        try:
            text = "~ " + _typed_plainly(text).strip().removeprefix("~")
            refuse_huge(text, len(dot := list(dot)))
            parsed = Formula(text, _context={"__formulaic_variables_available__": dot})
        except Exception as error:  # formulaic's parser raises many kinds, such as IndexError
            raise self._error(str(error).partition("\n")[0].rstrip(".")) from None
        if not isinstance(parsed, SimpleFormula):
            raise self._error("give only the covariates, as in 'age + sex'")
        # The models have their own intercepts; this one only makes categories drop a level.
        terms = [term for term in parsed if term.degree]
        self.formula = Formula([*Formula("1"), *terms])
        for factor in {factor.expr: factor for term in terms for factor in term.factors}.values():
            self._check_factor(factor)

    def _error(self, fault: str) -> InputError:
        return InputError(f"Cannot use the formula in `{self.key}`: {fault}.")

    def _check_factor(self, factor: Factor) -> None:
        self._size = self._factors[factor.expr] = _Size()
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            self._use(factor.expr, within="")
        elif factor.eval_method is Factor.EvalMethod.PYTHON:
            self._aliases: dict[str, str] = {}
            code = sanitize_variable_names(factor.expr, {}, self._aliases)
            self._check(ast.parse(code, mode="eval").body, within="", depth=0)

    def _use(self, column: str, within: str) -> None:
        if within not in ("comparison", "isna"):
            self._size.columns.add(column)
        self.columns += [column] * (column not in self.columns)
        if within not in ("fillna", "isna") and column not in self.complete:
            self.complete.append(column)
        if within == "C":
            self.categorical.add(column)

    def _check(self, node: ast.expr, within: str, depth: int) -> None:
        """Walk an expression. `within` names the transform that `node` is an argument of."""
        if depth > MOST_DEPTH:
            raise self._error(f"it nests over {MOST_DEPTH} deep")
        children: list[ast.expr] = []
        inside = ""
        self._flag_sums += [node] * adds_flags(node)
        match node:
            case ast.Call(ast.Name("fillna"), [ast.Name(name), ast.Constant(str())]):
                self.filled_with_text.add(self._aliases.get(name, name))
        match node:
            case ast.Name(name):
                self._use(self._aliases.get(name, name), within)
            case ast.Constant(str(text)):
                # formulaic pastes a call's text into code, where a quote would break out.
                if not within or set(text) & set("\"'`\\") or not text.isprintable():
                    raise self._error(f"the text {text[:60]!r} has a quote, or is in arithmetic")
            case ast.Constant(int(number) | float(number)) if number < 1e300:
                pass
            case ast.List(knots) if within in BASES:
                if len(knots) > MAX_KNOTS:
                    raise self._error(f"a spline takes at most {MAX_KNOTS} knots")
                children = knots
            case ast.UnaryOp(_, operand):
                children = [operand]
            case ast.Compare(left, [_], [right]):
                children, inside = [left, right], "comparison"
            case ast.BinOp(left, ast.Pow(), right) if not (has_name(left) and is_modest(right)):
                # Python would work on 9**9**9 for hours.
                raise self._error(f"a power raises a column to a number up to {MAX_DEGREE}")
            case ast.BinOp(left, operator, right) if isinstance(operator, ARITHMETIC):
                children = [left, right]
            case ast.Call(function, arguments, keywords) if all(word.arg for word in keywords):
                inside = ast.unparse(function)
                if inside not in TRANSFORMS and inside not in {f"np.{f}" for f in ELEMENTWISE}:
                    hint = suggestion(inside, sorted(TRANSFORMS)).rstrip(".")
                    if inside == "offset":
                        hint = (
                            'For counts, name the column in place of its offset: exposure = "days"'
                        )
                    raise self._error(f"{inside[:60]!r} is not an allowed transform. {hint}")
                children = [*arguments, *(word.value for word in keywords)]
                sizes = [*arguments[1:2], *(w.value for w in keywords if w.arg in ("df", "degree"))]
                if inside in BASES and (len(arguments) > 2 or not all(map(is_modest, sizes))):
                    raise self._error(f"{inside}() takes a degree or df of at most {MAX_DEGREE}")
                if inside in BASES:
                    self._size.width = int(max([1, *map(ast.literal_eval, sizes)]))
            case _:
                raise self._error(f"{ast.unparse(node)[:60]!r} is not allowed; see docs/tables.md")
        for child in children:
            self._check(child, inside, depth + 1)
