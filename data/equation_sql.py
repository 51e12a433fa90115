"""A risk model as one SQL expression, with the rules for gaps and categories written in."""

from itertools import pairwise
from typing import Any

from sqlglot import exp
from sqlglot.dialects import Dialects

from casemix.data.cells import label, spelling, spellings
from casemix.data.equation import MISSING, RARE, Category, Equation, Number
from casemix.data.errors import InputError, suggestion
from casemix.data.expressions import Tree
from casemix.data.predictors import WORDS

type Sql = Any  # an expression of SQLGlot, whose classes differ between its versions

ARITHMETIC = {"+": exp.Add, "-": exp.Sub, "*": exp.Mul, "/": exp.Div}
COMPARISONS = {"<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE, "==": exp.EQ, "!=": exp.NEQ}
FUNCTIONS = {"**": "POWER", "log": "LN", "exp": "EXP", "sqrt": "SQRT", "abs": "ABS"}
MOST_PARTS = 5000  # of one term
FAR = 700  # some databases refuse the exponential of more


def risk_sql(equation: Equation, dialect: str) -> str:
    if dialect not in (known := [d.value for d in Dialects if d.value]):
        raise InputError(f"There is no SQL dialect {dialect!r}. {suggestion(dialect, known)}")
    if any(_written_size(term.tree) > MOST_PARTS for term in equation.terms):
        raise InputError("A term nests so many clips, comparisons or splines that no SQL holds it.")
    write = _Writer(equation)
    parts = [write(equation.intercept), *(write(["*", t.estimate, t.tree]) for t in equation.terms)]
    while len(parts) > 1:  # in pairs, since databases limit how deep an expression nests
        sums = [exp.paren(a + b, copy=False) for a, b in zip(parts[::2], parts[1::2], strict=False)]
        parts = sums + parts[2 * len(sums) :]
    # Not GREATEST, which in some databases would turn a NULL into a risk.
    eta, low = parts[0], _number(-FAR)
    eta = exp.case().when(eta < low, low).else_(eta)
    risk = _number(1) / exp.paren(_number(1) + exp.func("EXP", -exp.paren(eta)))
    return str(risk.sql(dialect=dialect, identify=True))


def _written_size(tree: Tree) -> int:
    """SQL repeats the arguments of some operations, so nesting them doubles it each time."""
    match tree:
        case ["pieces", x, _, rows]:
            return _written_size(x) * sum(map(len, rows))
        case [name, *parts]:
            return (1 + (name in {"min", "max", *COMPARISONS})) * sum(map(_written_size, parts))
    return 1


def _number(value: float) -> Sql:
    """With an exponent, which makes it a float and not a decimal."""
    text = repr(abs(float(value)))
    literal = exp.Literal.number(text if "e" in text else text + "e0")
    return exp.paren(-literal) if value < 0 else literal


def _if(condition: Sql, then: Sql = 1, otherwise: Sql = 0) -> Sql:
    then, otherwise = (_number(v) if isinstance(v, int | float) else v for v in (then, otherwise))
    return exp.case().when(condition, then).else_(otherwise)


class _Writer:
    def __init__(self, equation: Equation) -> None:
        self.columns = equation.columns

    def __call__(self, tree: Tree) -> Sql:
        match tree:
            case str(name):
                fill = getattr(self.columns[name], "fill", None)
                return self._known(name) if fill is None else self(["fillna", name, fill])
            case ["fillna", name, value]:
                return exp.func("COALESCE", self._known(name), _number(value))
            case ["isna", name]:
                return _if(self._among(name, self._gap_codes(name)))
            case ["is", name, level]:
                return self._level(name, level)
            case ["pieces", x, breaks, rows]:
                return self._pieces(x, breaks, rows)
            case [sign, a, b] if sign in ARITHMETIC:
                return exp.paren(ARITHMETIC[sign](this=self(a), expression=self(b)), copy=False)
            case [sign, a, b] if sign in COMPARISONS:
                test = COMPARISONS[sign](this=self(a), expression=self(b))
                return exp.case().when(test, _number(1)).when(exp.not_(test), _number(0))
            case ["and", a, b]:
                return self(["!=", ["*", a, b], 0])
            case ["or", a, b]:
                return self(["!=", ["+", ["abs", a], ["abs", b]], 0])
            case ["min" | "max" as end, a, b]:
                a, b = self(a), self(b)
                return _if(b < a if end == "min" else b > a, b, a)
            case ["log1p", x]:
                return self(["log", ["+", 1, x]])
            case ["log2" | "log10" as name, x]:
                return self(["/", ["log", x], ["log", int(name[3:])]])
            case [name, *parts]:
                return exp.func(FUNCTIONS[name], *map(self, parts))
        return _number(tree)

    def _among(self, name: str, values: list[str]) -> Sql:
        """Whether a cell, as trimmed text, is one of these. A gap is the empty text."""
        text = exp.func("TRIM", exp.cast(exp.column(name), "varchar(4000)"))
        known = self.columns[name]
        levels = [*known.levels, *known.rare] if isinstance(known, Category) else []
        own = [form for level in levels for form in spellings(level) if level != RARE]
        if len(set(own)) == len(own):  # or else some differ only in letter case or zeros
            text = exp.func("LOWER", text)
            values = [s for value in values for s in spellings(value)]
        listed = map(exp.Literal.string, dict.fromkeys(values))
        return exp.func("COALESCE", text, exp.Literal.string("")).isin(*listed)

    def _gap_codes(self, name: str) -> list[str]:
        nan = ["nan"] * isinstance(self.columns[name], Number)
        codes = self.columns[name].missing
        return ["", *nan, *map(spelling, codes), *map(label, codes)]

    def _known(self, name: str) -> Sql:
        """A number, or NULL."""
        if getattr(self.columns[name], "words", False):
            yes, no = ([word for word in WORDS if WORDS[word] == side] for side in (1, 0))
            case = exp.case().when(self._among(name, yes), _number(1))
            return case.when(self._among(name, no), _number(0))
        number = exp.cast(exp.column(name), "double")
        return _if(self._among(name, self._gap_codes(name)), exp.null(), number)

    def _level(self, name: str, level: str) -> Sql:
        known = self.columns[name]
        if not isinstance(known, Category) or level not in known.levels:
            raise InputError(f"{level!r} is not among the categories of {name}.")

        def among(levels: list[str]) -> Sql:
            gaps = self._gap_codes(name) * (MISSING in levels)
            return self._among(
                name, [v for v in levels if v not in (MISSING, RARE)] + gaps or [RARE]
            )

        if level == RARE:
            return _if(among(known.levels), 0, 1)
        if RARE in known.levels:
            return _if(among([level]))
        share = known.shares[known.levels.index(level)] if known.shares else exp.null()
        return _if(among([level]), 1, _if(among(known.levels), 0, share))

    def _pieces(self, x: Tree, breaks: list[float], rows: list[list[float]]) -> Sql:
        case = exp.case().when(self(x) < _number(breaks[0]), _number(rows[0][0]))
        for (low, high), row in zip(pairwise(breaks), rows, strict=True):
            share = ["/", ["-", x, low], high - low]
            value: Tree = row[-1]
            for coefficient in row[-2::-1]:
                value = ["+", coefficient, ["*", share, value]]
            case = case.when(self(x) < _number(high), self(value))
        return case.when(self(x) >= _number(breaks[-1]), _number(sum(rows[-1])))
