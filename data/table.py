"""The table that every model reads from: checked columns, and an account of every row."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype, is_timedelta64_dtype

from casemix.data.cells import (
    as_categories,
    as_text,
    fold,
    label,
    likeness,
    matches,
    parse_numbers,
)
from casemix.data.errors import InputError, listing, row_numbers, suggestion
from casemix.data.reading import Source, positions, read_source
from casemix.data.spec import TableSpec

YES, NO = ["1", "yes", "y", "true", "t"], ["0", "no", "n", "false", "f"]


class Table:
    """A user's table after `keep` and `drop`. Columns of `unit_data` read like its own."""

    def __init__(self, data: Any, spec: TableSpec, *, key: str) -> None:
        self.source = data if isinstance(data, Source) else read_source(data, key, spec.sheet)
        self.spec, self.key = spec, (key := key or self.source.frame.columns[0])
        self.frame = self.source.frame
        self.set_aside: dict[str, int] = {}
        self.notes: list[str] = []
        self.traits = None if spec.unit_data is None else self._read_traits()

        keys = self.raw(key)
        keyless = (keys if is_numeric_dtype(keys) else as_text(keys)).isna()
        if keyless.any():
            empty = self.frame[keyless].astype("str").apply(as_text).isna().all(axis=1)
            keyless = empty.reindex(self.frame.index, fill_value=False)
        self.remove(keyless.to_numpy(bool), "empty rows")
        named = [*spec.event, *spec.categorical, *spec.exclude, *filter(None, [spec.group])]
        for name in [
            *named,
            *(spec.missing.keys() - "*" if isinstance(spec.missing, dict) else []),
        ]:
            self.raw(name)
        for name, values in spec.keep.items():
            self.remove(~self.listed(name, values, "keep"), f"not listed in keep.{name}")
        for name, values in spec.drop.items():
            self.remove(self.listed(name, values, "drop"), f"listed in drop.{name}")

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: str) -> bool:
        return fold(name) in map(fold, self.frame.columns)

    # Rows

    def remove(self, rows: np.ndarray, reason: str) -> None:
        """Set rows aside, and count them."""
        if rows.any():
            self.set_aside[reason] = self.set_aside.get(reason, 0) + int(rows.sum())
            self.frame = self.frame[~rows]
        if self.frame.empty:
            gone = "".join(f" {count:,} set aside: {why}." for why, count in self.set_aside.items())
            raise InputError(f"No rows of {self.source.name} are left to use.{gone}")

    def subset(self, rows: np.ndarray) -> "Table":
        """Some of the rows. Notes on them are the whole table's."""
        part = copy(self)
        part.frame = self.frame.iloc[rows]
        return part

    def refuse(self, rows: np.ndarray, name: str, fault: str, cure: str) -> None:
        """If any of `rows` is true, raise an error with the column, the rows and the cure."""
        if rows.any():
            found = listing(as_text(self.raw(name)[rows]).dropna().unique(), most=3)
            where = f"{self.source.name} has {fault} in {row_numbers(self.frame.index[rows])}"
            if self._is_trait(name):
                units = listing(as_text(self.raw(self.key)[rows]).unique())
                where = f"`unit_data` has {fault} for the units {units}"
            raise InputError(f"Column {name!r} of {where}{': ' * bool(found)}{found}. {cure}")

    def require(self, name: str, *, where: np.ndarray | bool = True, cure: str = "") -> None:
        """Refuse rows that lack a value or, if the study says so, set them aside."""
        lacking = self.blank(name) & where
        if self.spec.incomplete == "drop":
            return self.remove(lacking, f"no value for {name}")
        if self.spec.missing and as_text(self.raw(name)[lacking]).notna().any():
            cure += "If that is a real value here, give `missing` by column: { column = [...] }. "
        if self._is_trait(name) and (self.trait_rows()[lacking] < 0).any():
            cure = "Give each unit a row there, spelt alike and with any leading zeros. "
        cure += 'Fill in the values, or set such rows aside with incomplete = "drop".'
        return self.refuse(lacking, name, "no value", cure)

    def account(self) -> dict[str, Any]:
        return {
            "data_sha256": self.source.sha256,
            "rows_read": len(self.source.frame),
            "rows_used": len(self),
            "rows_set_aside": self.set_aside,
            "notes": list(dict.fromkeys(self.notes)),
        }

    # Columns

    def column(self, name: str) -> pd.Series:
        """Numbers or trimmed text, missing where a cell is empty or listed in `missing`."""
        column = self.raw(name)
        if is_bool_dtype(column):
            column = column.astype("Float64")
        if is_timedelta64_dtype(column):
            column = column / pd.Timedelta(days=1)
        column = column if is_numeric_dtype(column) else as_text(column)
        codes = self.missing_codes(name)
        return column.mask(matches(column, codes)) if codes else column

    def missing_codes(self, name: str) -> list[Any]:
        codes = self.spec.missing
        return _entry(codes, name) + _entry(codes, "*") if isinstance(codes, dict) else codes

    def event_codes(self, name: str) -> list[Any]:
        return _entry(self.spec.event, name)

    def blank(self, name: str) -> np.ndarray:
        return self.column(name).isna().to_numpy()

    def numbers(self, name: str) -> np.ndarray:
        """Floats, NaN where missing."""
        column = self.column(name)
        values = self._parse(column)
        self.refuse(
            ~np.isfinite(values) & column.notna().to_numpy(),
            name,
            "something other than a number",
            "Correct it or, if it means unknown, list it under `missing`.",
        )
        return values

    def counts(self, name: str) -> np.ndarray:
        values = self.numbers(name)
        wrong = (values < 0) | (np.abs(values - values.round()) > 1e-8)
        cure = "Counts are whole numbers from 0. List codes for unknown under `missing`."
        self.refuse(wrong, name, "something other than a count", cure)
        return values.round()

    def amounts(self, name: str) -> np.ndarray:
        values = self.numbers(name)
        cure = "Correct it or, if it means unknown, list it under `missing`."
        self.refuse(values < 0, name, "a negative number", cure)
        return values

    def binary(self, name: str) -> np.ndarray:
        """1 for an event, 0 for none, NaN where missing."""
        column = self.column(name)
        known = column.notna().to_numpy()
        if events := self.event_codes(name):
            event = self.listed(name, events, "event")
            if len(others := sorted(as_text(column[known & ~event]).unique())) > 1:
                self.notes.append(f"In {name}, all of {listing(others)} count as no event.")
        else:
            codes, values = pd.factorize(column)
            words = pd.Series([fold(label(v)) for v in values.tolist()], dtype="str")
            words = words.str.replace(r"^([01])[.,]0*$", r"\1", regex=True)
            event, no_event = (np.append(words.isin(kind), False)[codes] for kind in (YES, NO))
            self.refuse(
                known & ~event & ~no_event,
                name,
                "a value that is not 0/1, yes/no or true/false",
                "If it means unknown, list it under `missing`. Otherwise say which value is the "
                f'event: event = {{ {name} = "..." }}.',
            )
        return np.where(known, event, np.nan)

    def labels(self, name: str) -> pd.Categorical:
        """Categories in their natural order, with their leading zeros."""
        labels = as_categories(as_text(self.column(name)))
        if not self.declared_categorical(name):
            alike = labels.categories.map(likeness)
            if alike.has_duplicates:
                rarer = pd.Series(alike, labels.categories).iloc[labels.value_counts().argsort()]
                self.refuse(
                    labels.isin(rarer.index[rarer.duplicated(keep="last")]),
                    name,
                    "a label that differs from another only in letter case or typing",
                    f"Spell them alike or, if they do differ, list {name!r} under `categorical`.",
                )
        return labels

    def covariate(self, name: str, *, categorical: bool = False) -> np.ndarray | pd.Categorical:
        """Categories if the column mostly holds text, and otherwise numbers."""
        raw = self.raw(name)
        if isinstance(raw.dtype, pd.CategoricalDtype):
            labels = self.labels(name)
            declared = dict.fromkeys(map(label, raw.cat.categories))
            return labels.reorder_categories([c for c in declared if c in labels.categories])
        if categorical or self.declared_categorical(name):
            return self.labels(name)
        if is_numeric_dtype(column := self.column(name)):
            return self.numbers(name)
        distinct = column.dropna().drop_duplicates()
        numeric = distinct[np.isfinite(self._parse(distinct))]
        if numeric.str.match("0[0-9]").any():
            self.notes.append(f"{name} has leading zeros, so its values are taken as categories.")
            return self.labels(name)
        if len(numeric) < len(distinct):
            text = column.isin(distinct.drop(numeric.index)).to_numpy()
            if 2 * len(numeric) <= len(distinct) and 2 * text.sum() > column.count():
                return self.labels(name)
            cure = f"Correct it, list it under `missing`, or list {name!r} under `categorical`."
            self.refuse(text, name, "text among numbers", cure)
        return self.numbers(name)

    def declared_categorical(self, name: str) -> bool:
        return fold(name) in map(fold, self.spec.categorical)

    def raw(self, name: str) -> pd.Series:
        columns = self.frame.columns
        if columns.is_unique and name in columns:  # the usual case, and quick among thousands
            return self.frame[name]
        names = list(columns)
        same = [n for n in names if n == name] or [n for n in names if fold(n) == fold(name)]
        if len(same) > 1:
            raise InputError(f"{self.source.name} has {len(same)} columns {name!r}. Rename one.")
        if same:
            return self.frame[same[0]]
        if self.traits and name in self.traits:
            values = self.traits.column(name).array.take(self.trait_rows(), allow_fill=True)
            return pd.Series(values, self.frame.index, name=name)
        names += list(self.traits.frame.columns) if self.traits else []
        raise InputError(f"{self.source.name} has no column {name!r}. {suggestion(name, names)}")

    def trait_rows(self) -> np.ndarray:
        """Each row's unit among the rows of `unit_data`, or else -1."""
        assert self.traits
        codes, units = pd.factorize(as_text(self.raw(self.key)))
        return np.append(positions(units, as_text(self.traits.column(self.key))), -1)[codes]

    def _is_trait(self, name: str) -> bool:
        return bool(self.traits and name not in self and name in self.traits)

    def _parse(self, column: pd.Series) -> np.ndarray:
        if is_numeric_dtype(column):
            return column.to_numpy(dtype=float, na_value=np.nan)
        owner = self.traits if self.traits and self._is_trait(str(column.name)) else self
        semicolons = owner.source.separator == ";"
        codes, distinct = pd.factorize(column)  # most columns hold few different cells
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        text = pd.Series(distinct, column.index[first], name=column.name)
        values = parse_numbers(text, decimal=self.spec.decimal, semicolons=semicolons)
        if owner.source.is_workbook:  # whose stored numbers come as text with a decimal point
            grouped = text.str.fullmatch(r"-?[0-9]{1,3}\.[0-9]{3}") & (abs(values) >= 1000)
            fault = "a point that may be decimal, in a column that is read with a decimal comma"
            cure = "Store all its cells as numbers, and leave out `decimal`."
            rows = self.frame.index.isin(text.index[grouped])
            self.refuse(rows, str(column.name), fault, cure)
        return np.append(values, np.nan)[codes]

    def listed(self, name: str, values: list[Any], key: str) -> np.ndarray:
        column = self.raw(name)
        distinct = column.drop_duplicates()
        if absent := [value for value in values if not matches(distinct, [value]).any()]:
            message = f"`{key}` lists {listing(absent)}, which column {name!r} does not have."
            if key != "drop" and len(absent) == len(values):
                found = as_text(distinct).dropna()
                raise InputError(f"{message} {suggestion(label(absent[0]), found)}")
            self.notes.append(message)
        return matches(column, values)

    def _read_traits(self) -> "Table":
        missing = [] if isinstance(self.spec.missing, dict) else self.spec.missing
        reading = TableSpec(missing=missing, decimal=self.spec.decimal)
        traits = Table(self.spec.unit_data, reading, key=self.key)
        traits.require(self.key)
        repeated = as_text(traits.column(self.key)).duplicated(keep=False).to_numpy()
        traits.refuse(repeated, self.key, "a repeated unit", "`unit_data` has one row a unit.")
        return traits


def _entry(by_column: dict[str, list[Any]], name: str) -> list[Any]:
    return next((values for key, values in by_column.items() if fold(key) == fold(name)), [])
