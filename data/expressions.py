"""A term's value as a JSON tree, which NumPy evaluates here and `equation_sql` writes as SQL.

A text is a column, a number is itself, and a list is an operation and its arguments:
``["log", ["+", "visits", 1]]``. Nothing in a tree is ever run as code.
"""

from typing import Any, Protocol

import numpy as np

from casemix.data.errors import InputError

type Tree = Any
MOST_DEPTH = 100

OPERATIONS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "min": np.minimum,
    "max": np.maximum,
} | {name: getattr(np, name) for name in "log log2 log10 log1p exp sqrt abs".split()}


class Columns(Protocol):
    def number(self, name: str, fill: float | None = None) -> np.ndarray: ...
    def gaps(self, name: str) -> np.ndarray: ...
    def level(self, name: str, level: str) -> np.ndarray: ...


def columns_of(tree: Tree, depth: int = 0) -> list[str]:
    """The columns that a tree reads. It raises InputError for one that is malformed."""
    if depth > MOST_DEPTH:
        raise InputError(f"A term nests over {MOST_DEPTH} deep.")
    match tree:
        case str(name) | ["isna", str(name)] | ["is", str(name), str()]:
            return [name]
        case ["fillna", str(name), int() | float()]:
            return [name]
        case int() | float() if abs(tree) < 1e308:
            return []
        case ["pieces", x, list(breaks), list(rows)] if _are_pieces(breaks, rows):
            return columns_of(x, depth + 1)
        case [str(name), *parts] if name in OPERATIONS and len(parts) == OPERATIONS[name].nin:
            return list(dict.fromkeys(c for part in parts for c in columns_of(part, depth + 1)))
    raise InputError(f"{str(tree)[:60]} is not a term's value; see docs/scoring.md.")


def _are_pieces(breaks: list, rows: list) -> bool:
    table = np.array(rows, dtype=float)
    rising = (np.diff(np.array(breaks, dtype=float)) > 0).all()
    return bool(rising and table.ndim == 2 and table.size and len(table) == len(breaks) - 1)


def evaluate(tree: Tree, columns: Columns) -> Any:
    match tree:
        case str(name):
            return columns.number(name)
        case ["isna", name]:
            return columns.gaps(name).astype(float)
        case ["is", name, level]:
            return columns.level(name, level)
        case ["fillna", name, value]:
            return columns.number(name, value)
        case ["pieces", x, breaks, rows]:
            return _pieces(evaluate(x, columns), np.array(breaks), np.array(rows))
        case [name, *parts]:
            with np.errstate(all="ignore"):  # the caller refuses what is not finite
                return OPERATIONS[name](*(evaluate(part, columns) for part in parts)) * 1.0
    return float(tree)


def _pieces(x: np.ndarray, breaks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Between two breaks, a polynomial in the share of the way. Beyond them all, it stays level."""
    x = x.clip(breaks[0], breaks[-1])
    piece = np.searchsorted(breaks[1:-1], x, side="right")
    share = (x - breaks[piece]) / np.diff(breaks)[piece]
    return np.polynomial.polynomial.polyval(share, rows[piece].T, tensor=False)
