"""From a checked formula to terms whose values are trees, with all that they learn written in."""

import ast
from functools import reduce
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from casemix.data.cells import spelling
from casemix.data.equation import Category, Term
from casemix.data.errors import InputError
from casemix.data.expressions import OPERATIONS, Tree, columns_of, evaluate
from casemix.data.formula import SafeFormula
from casemix.data.formula_rules import BASES
from casemix.data.predictors import WORDS, Predictors
from casemix.data.risk_spec import MOST_CANDIDATES

SIGNS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.BitAnd: "and",
    ast.BitOr: "or", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==",
    ast.NotEq: "!=",
}  # fmt: skip
type Named = list[tuple[str, Tree]]


def formula_terms(formula: SafeFormula, predictors: Predictors) -> list[Term]:
    """Each category drops its reference level, unless no simpler term stands for that level."""
    sets = {frozenset(f.expr for f in term.factors) for term in formula.formula if term.degree}
    terms: dict[str, Tree] = {}
    for term in formula.formula:
        if not term.degree:
            continue
        names = frozenset(factor.expr for factor in term.factors)
        parts = [
            _Factor(factor, predictors).values(len(names) > 1 and names - {factor.expr} not in sets)
            for factor in term.factors
        ]
        if len(terms) + prod(map(len, parts)) > MOST_CANDIDATES:
            raise InputError(
                f"The formula makes over {MOST_CANDIDATES:,} candidate terms, which is the limit. "
                "Raise `min_prevalence`, or ask for fewer interactions."
            )
        for chosen in product(*parts):
            labels, trees = zip(*chosen, strict=True)
            terms[":".join(labels)] = reduce(lambda a, b: ["*", a, b], trees)
    for name, known in predictors.columns.items():
        if known.gaps and not isinstance(known, Category):
            terms.setdefault(f"isna({name})", ["isna", name])
    return [Term(term=name, value=None if tree == name else tree) for name, tree in terms.items()]


class _Factor:
    def __init__(self, factor: Factor, predictors: Predictors) -> None:
        self.text, self.predictors = factor.expr, predictors
        self.aliases: dict[str, str] = {}
        self.node: ast.expr = ast.Name(factor.expr)
        if factor.eval_method is not Factor.EvalMethod.LOOKUP:
            code = sanitize_variable_names(factor.expr, {}, self.aliases)
            self.node = ast.parse(code, mode="eval").body

    def values(self, every_level: bool) -> Named:
        match self.node:
            case ast.Name() if isinstance(self._known(self.node), Category):
                return self._levels(self.node, None, every_level)
            case ast.Call(ast.Name("C" | "fillna"), [ast.Name() as column, *rest]) if isinstance(
                self._known(column), Category
            ):
                chosen = [c for c in ast.walk(self.node) if isinstance(c, ast.Constant)]
                stated = rest and isinstance(rest[0], ast.Call) and chosen
                return self._levels(column, chosen[0].value if stated else None, every_level)
            case ast.Call(ast.Name(name), [x, *sizes], keywords) if name in BASES:
                options = {str(word.arg): word.value for word in keywords}
                return self._basis(name, self._tree(x), sizes, options)
        return [(self.text, self._tree(self.node))]

    def _name(self, node: ast.Name) -> str:
        return self.aliases.get(node.id, node.id)

    def _known(self, node: ast.Name) -> Any:
        return self.predictors.columns.get(self._name(node))

    def _level(self, column: ast.Name, value: object) -> str:
        levels = getattr(self._known(column), "levels", [])
        if not (same := [level for level in levels if spelling(level) == spelling(value)]):
            raise self._error(f"{value!r} is no category of {self._name(column)}, or is too rare")
        return str(same[0])

    def _levels(self, column: ast.Name, reference: object, every_level: bool) -> Named:
        name, levels = self._name(column), self._known(column).levels
        first = levels[0] if reference is None else self._level(column, reference)
        kept = [level for level in levels if every_level or level != first] or levels
        return [(f"{name}[{level}]", ["is", name, level]) for level in kept]

    def _error(self, fault: str) -> InputError:
        return InputError(f"A risk model cannot use the term {self.text}: {fault}.")

    def _tree(self, node: ast.expr) -> Tree:
        match node:
            case ast.Name():
                return self._name(node)
            case ast.Constant(int(value) | float(value)):
                return float(value)
            case ast.UnaryOp(ast.USub() | ast.Invert() | ast.Not() as sign, operand):
                return ["-" if isinstance(sign, ast.USub) else "==", 0, self._tree(operand)]
            case ast.Compare(
                ast.Name() as column, [ast.Eq() | ast.NotEq() as sign], [ast.Constant(value)]
            ) if isinstance(value, str) or isinstance(self._known(column), Category):
                if getattr(self._known(column), "words", False) and spelling(value) in WORDS:
                    level: Tree = ["==", self._name(column), WORDS[spelling(value)]]
                else:
                    level = ["is", self._name(column), self._level(column, value)]
                return level if isinstance(sign, ast.Eq) else ["-", 1, level]
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in SIGNS
            ):
                return [SIGNS[type(sign)], self._tree(left), self._tree(right)]
            case ast.Call(function, arguments, []):
                return self._call(ast.unparse(function).removeprefix("np."), arguments)
        raise self._error("see docs/risk.md for what it can use")

    def _call(self, name: str, arguments: list[ast.expr]) -> Tree:
        match name, list(map(self._tree, arguments)):
            case "I", [x]:
                return x
            case "clip", [x, low, high]:
                return ["min", ["max", x, low], high]
            case "isna", [str(column)]:
                return ["isna", column]
            case "fillna", [str(column), value] if not columns_of(value):
                return ["fillna", column, float(evaluate(value, self.predictors))]
            case "center" | "scale", [x]:
                values = self._values(x)
                centred = ["-", x, float(values.mean())]
                return centred if name == "center" else ["/", centred, values.std(ddof=1) or 1.0]
            case _, [x] if name in OPERATIONS:
                return [name, x]
        raise self._error(f"{name}() cannot take these arguments here")

    def _values(self, tree: Tree) -> np.ndarray:
        return self.predictors.value(Term(term=self.text, value=tree))

    def _basis(self, name: str, x: Tree, sizes: list[ast.expr], options: dict) -> Named:
        """formulaic's polynomials and splines, rewritten as polynomials between their knots."""
        values, state = self._values(x), dict[str, Any]()

        def basis(at: np.ndarray) -> np.ndarray:
            given = {key: ast.literal_eval(value) for key, value in options.items()}
            made = TRANSFORMS[name](at, *map(ast.literal_eval, sizes), **given, _state=state)
            made = getattr(made, "__wrapped__", made)
            return (
                np.column_stack(list(made.values())) if isinstance(made, dict) else np.array(made)
            )

        try:
            count = basis(values).shape[1]  # this first call places the knots
            degree = count if name == "poly" else ast.literal_eval(options.get("degree", "3"))
            knots = np.clip(state.get("knots", []), values.min(), values.max())
            breaks = np.unique([values.min(), values.max(), *knots])
            share = (np.polynomial.chebyshev.chebpts1(degree + 1) + 1) / 2
            fit = np.polynomial.polynomial.polyfit
            rows = np.array(
                [fit(share, basis(a + share * (b - a)), degree) for a, b in pairwise(breaks)]
            )
            trees = [
                ["pieces", x, breaks.tolist(), own.tolist()] for own in rows.transpose(2, 0, 1)
            ]
        except (ValueError, TypeError) as error:
            raise self._error(str(error).rstrip(".")) from None
        return [(f"{self.text}[{j}]", tree) for j, tree in enumerate(trees, start=1)]
