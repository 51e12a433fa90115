"""A table's columns as a risk model reads them, with a count of each value that it guessed."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from casemix.data.cells import as_text, label, spelling
from casemix.data.equation import MISSING, RARE, Category, Equation, Number, Term
from casemix.data.errors import InputError, listing, row_numbers
from casemix.data.expressions import evaluate
from casemix.data.table import NO, YES, Table

WORDS = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)
MOSTLY, ENOUGH_TO_TELL = 0.5, 20


class Guesses:
    """What scoring filled in or could not place, over any number of batches."""

    def __init__(self, columns: Mapping[str, Number | Category]) -> None:
        self.columns, self.rows, self.empty_rows = columns, 0, 0
        self.gaps: Counter[str] = Counter()
        self.fills: defaultdict[str, set] = defaultdict(set)  # what the terms put in the gaps
        self.outside: Counter[str] = Counter()
        self.unseen: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def _treatment(self, name: str, *, gap: bool) -> str:
        if isinstance(known := self.columns[name], Number):
            fills = sorted(self.fills[name]) if gap else [known.fill]
            filled = " or ".join(f"{fill:g}" for fill in fills)
            return f"filled with {filled}" if fills else "scored as missing"
        if gap and MISSING in known.levels:
            return "scored as a category of their own"
        pooled = RARE in known.levels
        return "joined to the pooled rare categories" if pooled else "scored as an average patient"

    @property
    def notes(self) -> list[str]:
        notes = [f"Skipped {self.empty_rows:,} empty rows."] * bool(self.empty_rows) + [
            f"{name}: {_rows(found.total())} a category that the training rows lacked "
            f"({listing(found, 10)}); {self._treatment(name, gap=False)}."
            for name, found in self.unseen.items()
        ]
        notes += [
            f"{name}: {_rows(count)} no value; {self._treatment(name, gap=True)}."
            for name, count in (+self.gaps).items()
        ]
        return notes + [
            f"{name}: {_rows(count)} a value outside the training rows' range."
            for name, count in (+self.outside).items()
        ]

    @property
    def problems(self) -> list[str]:
        """Columns that are so unlike the training rows' that the risks are mostly guesses."""
        shares = {
            name: (self.gaps[name] + self.outside[name] + self.unseen.get(name, Counter()).total())
            / max(self.rows, 1)
            for name in self.columns
        }
        return [
            f"{name} is missing, new or out of range in {share:.0%} of the rows. Check its codes "
            "and units against the model's."
            for name, share in shares.items()
            if self.rows >= ENOUGH_TO_TELL and share > self.columns[name].gaps + MOSTLY
        ]


def _rows(count: int) -> str:
    return "1 row has" if count == 1 else f"{count:,} rows have"


class Predictors:
    """Columns are read when first needed, and kept in as few bytes as will hold them."""

    def __init__(
        self, table: Table, columns: Mapping[str, Number | Category], guesses: Guesses | None = None
    ) -> None:
        self.table, self.columns = table, columns
        self.guesses = guesses or Guesses(columns)
        self.guesses.rows += len(table)
        self._values: dict[str, np.ndarray] = {}
        self._gaps: dict[str, np.ndarray] = {}

    def number(self, name: str, fill: float | None = None) -> np.ndarray:
        """A term may `fill` the gaps otherwise than the model does."""
        if isinstance(known := self.columns[name], Category):
            raise InputError(f"{name} holds categories, so a term cannot calculate with it.")
        values = self._read(name).astype(float)
        self.guesses.fills[name].add(known.fill if fill is None else fill)
        return values if fill is None else np.where(self.gaps(name), fill, values)

    def gaps(self, name: str) -> np.ndarray:
        self._read(name)
        return self._gaps.get(name, np.zeros(len(self.table), dtype=bool))

    def level(self, name: str, level: str) -> np.ndarray:
        """1 or 0, or for a row that fits no level, that level's share of the training rows."""
        known = self.columns[name]
        if not isinstance(known, Category) or level not in known.levels:
            raise InputError(f"{level!r} is not among the categories of {name}, or is too rare.")
        values = np.zeros(len(known.levels) + 1)
        values[index := known.levels.index(level)] = 1
        values[-1] = known.shares[index] if known.shares else np.nan
        return values[self._read(name)]

    def value(self, term: Term) -> np.ndarray:
        values = np.broadcast_to(evaluate(term.tree, self), len(self.table))
        if not np.isfinite(values).all():
            rows = row_numbers(self.table.frame.index[~np.isfinite(values)])
            raise InputError(
                f"The term {term.term} is not a finite number in {rows} of "
                f"{self.table.source.name}. Correct the rows, or shift or clip the term."
            )
        return values

    def contributions(self, equation: Equation) -> dict[tuple[str, ...], np.ndarray]:
        """What each predictor adds to the log-odds of an average patient."""
        parts: dict[tuple[str, ...], np.ndarray] = {}
        for term in equation.terms:
            own = term.estimate * (self.value(term) - term.mean)
            parts[term.columns] = own + parts.get(term.columns, 0)
        return parts

    def strongest_first(self, equation: Equation) -> dict[tuple[str, ...], np.ndarray]:
        """The contributions, by how much they vary in these rows."""
        return dict(sorted(self.contributions(equation).items(), key=lambda part: -part[1].std()))

    def log_odds(self, equation: Equation) -> np.ndarray:
        eta = np.full(len(self.table), equation.intercept)
        for term in equation.terms:
            eta += term.estimate * self.value(term)
        return eta

    def _read(self, name: str) -> np.ndarray:
        if name not in self._values:
            self.hold(name, self._raw(name))
        return self._values[name]

    def _raw(self, name: str) -> np.ndarray | pd.Categorical:
        known, column = self.columns[name], self.table.column(name)
        if isinstance(known, Category):
            return pd.Categorical.from_codes(*pd.factorize(as_text(column)))
        if not is_numeric_dtype(column) and (known.high is None or known.high <= 1):
            codes, found = pd.factorize(column)
            words = list(map(spelling, found))
            if (known.words and known.fill is not None) or set(words) <= WORDS.keys() - {"f", "t"}:
                values = np.array([WORDS.get(word, known.fill) for word in words] + [np.nan])
                self._count_unseen(name, found, codes, [word not in WORDS for word in words])
                return values[codes]
        return self.table.numbers(name)

    def hold(self, name: str, raw: np.ndarray | pd.Categorical) -> None:
        """Apply the model's rules to a column as it was read."""
        known, gaps = self.columns[name], np.asarray(pd.isna(raw))
        if gaps.any():
            self._gaps[name] = gaps
            self.guesses.gaps[name] += int(gaps.sum())
        if isinstance(known, Category):
            self._values[name] = self._codes(name, known, raw)
            return
        if known.fill is None:
            self.table.refuse(gaps, name, "no value", "The model has none to fill in. Supply them.")
        if known.low is not None and known.high is not None:
            margin = (known.high - known.low) / 2  # a new extreme is no surprise
            far = (raw < known.low - margin) | (raw > known.high + margin)
            self.guesses.outside[name] += int(far.sum())
        values = np.where(gaps, known.fill or 0, raw) if gaps.any() else np.asarray(raw)
        small = values.clip(-128, 127).astype(np.int8)
        self._values[name] = small if np.array_equal(small, values) else values

    def _codes(self, name: str, known: Category, raw: pd.Categorical) -> np.ndarray:
        pooled = known.levels.index(RARE) if RARE in known.levels else -1
        exact = dict.fromkeys(known.rare, pooled) | {v: i for i, v in enumerate(known.levels)}
        loose = {spelling(level): index for level, index in exact.items()}
        places = [exact.get(label(v), loose.get(spelling(v))) for v in raw.categories.tolist()]
        self._count_unseen(name, raw.categories, raw.codes, [place is None for place in places])
        lookup = [pooled if place is None else place for place in [*places, exact.get(MISSING)]]
        codes = np.array(lookup, dtype=np.min_scalar_type(-1 - len(known.levels)))[raw.codes]
        if not known.shares:
            cure = f"Recode it as one of {listing(known.levels, 30)}."
            self.table.refuse(codes < 0, name, "no value, or a category that is new", cure)
        return codes

    def _count_unseen(self, name: str, found: pd.Index, codes: np.ndarray, new: list[bool]) -> None:
        if any(new):
            counts = np.bincount(codes[codes >= 0], minlength=len(found))[new]
            labels = map(label, found[new].tolist())
            self.guesses.unseen[name].update(dict(zip(labels, counts.tolist(), strict=True)))
