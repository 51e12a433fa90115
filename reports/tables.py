"""Tables for a page, declared by their columns. A column whose data are absent is left out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from html import escape
from typing import Any, NamedTuple

import pandas as pd

from casemix.reports.findings import unit_names

BLANK = "–"
MOST_COLUMNS = 14


def figure(value: Any, form: str = "z.2f") -> str:
    return BLANK if pd.isna(value) else format(value, form).removesuffix(".")


def between(lower: Any, upper: Any, form: str = "z.2f") -> str:
    return BLANK if pd.isna(lower) else f"{figure(lower, form)} to {figure(upper, form)}"


def probability(value: float) -> str:
    """No estimate can show that anything is certain."""
    return "<0.01" if value < 0.005 else ">0.99" if value > 0.995 else figure(value)


def percent(share: float) -> str:
    return BLANK if pd.isna(share) else f"{100 * share:.{3 if share >= 0.995 else 2}g}%"


class Column(NamedTuple):
    heading: str
    keys: tuple[Any, ...]
    write: Callable[..., str]  # from a row's values under `keys`
    kind: str = "number"  # or "text", or "flag"


def text(heading: str, key: Any) -> Column:
    return Column(heading, (key,), lambda value: "" if pd.isna(value) else str(value), "text")


def flag(heading: str = "Flag", key: str = "flag") -> Column:
    return text(heading, key)._replace(kind="flag")


def number(heading: str, key: Any, form: str | Callable[[Any], str] = "z.2f") -> Column:
    return Column(heading, (key,), form if callable(form) else lambda value: figure(value, form))


def interval(prefix: str = "", form: str = "z.2f") -> Column:
    keys = (f"{prefix}_lower", f"{prefix}_upper") if prefix else ("lower", "upper")
    return Column("95% interval", keys, lambda lower, upper: between(lower, upper, form))


UNIT = (text("Unit", "label"), text("Peer group", "peer_group"))


@dataclass(frozen=True)
class Table:
    caption: str
    columns: list[Column]
    rows: list[tuple[str, ...]]

    def only(self, positions: Iterable[int]) -> "Table":
        return replace(self, rows=[self.rows[position] for position in positions])

    def __html__(self) -> str:
        """More columns than a printed page holds go on in a further table."""
        parts, step = [], MOST_COLUMNS - 1
        for start in range(1, max(len(self.columns), 2), step) if self.rows else ():
            own = [0, *range(start, min(start + step, len(self.columns)))]
            caption = self.caption + ", continued" * (start > 1)
            rows = [tuple(row[n] for n in own) for row in self.rows]
            parts.append(Table(caption, [self.columns[n] for n in own], rows)._html())
        return "".join(parts)

    def _html(self) -> str:
        """Joined here, since a template is slow with 5,000 rows."""
        kinds, caption = [column.kind for column in self.columns], escape(self.caption)
        head = "".join(
            f'<th scope="col" class="{column.kind}">{escape(column.heading)}'
            for column in self.columns
        )
        body = "\n".join("<tr>" + "".join(map(_cell, kinds, row)) for row in self.rows)
        return (
            f'<div class="sheet" role="region" tabindex="0" aria-label="{caption}">'
            f"<table{' class="wide"' * (len(kinds) > 8)}><caption>{caption}</caption>"
            f"<thead><tr>{head}</thead><tbody>\n{body}</tbody></table></div>"
        )


def _cell(kind: str, value: str) -> str:
    if kind == "flag" and value in ("better", "worse"):
        kind += f" {value}"
    if kind == "text" and len(value) > 20:
        kind += " long"
    return ("<td>" if kind == "number" else f'<td class="{kind}">') + escape(value)


def table(caption: str, rows: pd.DataFrame, *columns: Column) -> Table:
    rows = rows.assign(label=unit_names(rows)) if "unit" in rows else rows
    present = [column for column in columns if all(key in rows for key in column.keys)]
    cells = [map(own.write, *(rows[key].tolist() for key in own.keys)) for own in present]
    return Table(caption, present, list(zip(*cells, strict=True)))
