"""What a column's cells mean: labels or numbers, however they were typed."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from casemix.data.errors import InputError


def _number_pattern(decimal: str, grouping: str) -> str:
    whole = f"[1-9][0-9]{{0,2}}(?:[{grouping} '\u00a0\u202f][0-9]{{3}})+|[0-9]+"
    return f"[-+\u2212]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
TYPOGRAPHY = str.maketrans("‘’“”–—", "''\"\"--", "\0\u200b\ufeff")


def label(value: Any) -> str:
    """One spelling for a value, whichever format held it: 2016.0 and "2016" agree."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip().removesuffix(" 00:00:00")


def on_one_line(name: str) -> str:
    """A spreadsheet wraps long headers, and pastes spaces that do not break."""
    return " ".join(filter(None, map(str.strip, re.split("[\r\n\t\u00a0]", name))))


def fold(name: object) -> str:
    """Names match whatever their letter case, surrounding spaces, line breaks and typography."""
    text = str(name)
    if text.isascii() and text.isprintable():
        return text.strip().lower()
    return unicodedata.normalize("NFKC", on_one_line(text)).casefold().translate(TYPOGRAPHY)


def likeness(text: str) -> str:
    """Labels that agree in this are one label typed in two ways, more often than two."""
    return " ".join(fold(text).split()).rstrip(".") or text


def spelling(value: object) -> str:
    """A value is the same in any letter case, a code with or without ".0", and true is 1."""
    text = re.sub(r"^(-?[0-9]+)\.0+$", r"\1", unicodedata.normalize("NFC", label(value)).casefold())
    return {"true": "1", "false": "0"}.get(text, text)


def spellings(value: object) -> list[str]:
    """In small letters, as a file or a database may write it: a decimal column adds zeros."""
    text = spelling(value)
    if not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text):
        lower = unicodedata.normalize("NFC", label(value).lower())  # SQL keeps ß; `text` has ss
        forms = (form for own in (text, lower) for form in (own, unicodedata.normalize("NFD", own)))
        return list(dict.fromkeys(forms))
    padded = [text + "." * ("." not in text) + "0" * zeros for zeros in (1, 2, 3, 4, 6, 9, 10)]
    return [text, *padded, *{"1": ["true"], "0": ["false"]}.get(text, [])]


def matches(column: pd.Series, values: Iterable[Any]) -> np.ndarray:
    """A value matches its `spellings`, and a number however it is written."""
    codes, found = pd.factorize(column)
    found = pd.Series(found)
    if pd.api.types.is_numeric_dtype(found):
        wanted = pd.to_numeric(pd.Series(map(spelling, values), dtype=object), errors="coerce")
        wanted = wanted.astype(float)
        single = wanted[wanted % 1 > 0].astype("float32")  # as Stata stores 99.9
        match = found.astype(float).isin([*wanted, *single.astype(float)])
    else:
        text = as_text(found).str.casefold()
        match = text.isin([form for value in values for form in spellings(value)])
        if numbers := [value for value in values if isinstance(value, int | float)]:
            match |= pd.to_numeric(text.str.replace(",", "."), errors="coerce").isin(numbers)
    return np.append(match, False)[codes]


def natural_order(text: str) -> tuple[list, str]:
    """Sort "ward 2" before "ward 10"."""
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def as_text(column: pd.Series) -> pd.Series:
    """Trimmed text, missing where a cell is empty."""
    if isinstance(column.dtype, pd.StringDtype):
        text = column.astype("str").str.strip()
    else:
        codes, values = pd.factorize(column)
        if column.dtype in ("float32", "Float32"):  # or 250.01 would be 250.00999450683594
            values = pd.Index(np.asarray(values, np.float32).astype(str).astype(float))
        labels = pd.array([label(value) for value in values.tolist()], dtype="str")
        text = pd.Series(labels.take(codes, allow_fill=True), index=column.index, name=column.name)
    return text.mask(text == "")


def as_categories(text: pd.Series) -> pd.Categorical:
    codes, values = pd.factorize(text)
    merged, values = pd.factorize(values.str.normalize("NFC"))  # macOS stores an accent apart
    categories = pd.Categorical.from_codes(np.append(merged, -1)[codes], values)
    return categories.reorder_categories(sorted(values, key=natural_order))


def parse_numbers(text: pd.Series, *, decimal: str | None, semicolons: bool) -> np.ndarray:
    """Numbers from text, NaN where a cell is none. Refuses a column that reads two ways."""
    if decimal is None:
        marks = ",." if semicolons else ","  # with semicolons, a point may group thousands
        decimal = _decimal_mark(text[text.str.contains(f"[{marks}]")], text)
    plain = text.where(text.str.fullmatch(NUMBER[decimal]))
    if plain.str.contains("[^-+0-9eE.]" if decimal == "." else "[^-+0-9eE]").any():
        plain = plain.str.replace("\u2212", "-").str.replace(f"[^-+0-9eE{decimal}]", "", regex=True)
        plain = plain.str.replace(",", ".")
    return plain.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)


def rough_numbers(values: pd.Series) -> np.ndarray:
    """For a first look, by whichever decimal mark reads more of them."""
    if pd.api.types.is_numeric_dtype(values):
        return values.to_numpy(float, na_value=np.nan)
    readings = (parse_numbers(values, decimal=mark, semicolons=False) for mark in ".,")
    return max(readings, key=lambda numbers: np.isfinite(numbers).sum())


def _decimal_mark(marked: pd.Series, text: pd.Series) -> str:
    if marked.empty:
        return "."
    point, comma = (text.str.fullmatch(NUMBER[mark]) for mark in ".,")
    both = marked[(point & comma)[marked.index]]
    if point.sum() == comma.sum() and not both.empty:
        raise InputError(
            f"Column {text.name!r}, row {both.index[0]}: {both.iloc[0]!r} could have a decimal "
            'mark or a thousands separator. Say which mark is decimal: decimal = "." or ",".'
        )
    return "," if comma.sum() > point.sum() else "."
