"""What a column's cells mean: labels or numbers, however they were typed."""

import re
from typing import Any

import numpy as np
import pandas as pd

from casemix.data.errors import InputError


def _number_pattern(decimal: str, grouping: str) -> str:
    whole = f"[1-9][0-9]{{0,2}}(?:[{grouping} '\u00a0\u202f][0-9]{{3}})+|[0-9]+"
    return f"[-+\u2212]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def label(value: Any) -> str:
    """One spelling for a value, whichever format held it: 2016.0 and "2016" agree."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip().removesuffix(" 00:00:00")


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
    categories = pd.Categorical.from_codes(codes, values)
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
