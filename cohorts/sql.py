"""Pieces of SQL. It is written in DuckDB's dialect, and a date is its number of days from 1970."""

from collections.abc import Iterable
from datetime import date

from casemix.data.cells import spellings

EPOCH = date(1970, 1, 1)
NEVER, ALWAYS = 9_999_999, -9_999_999
PRIME = 2**31 - 1  # a product of two numbers below it fits a BIGINT


def day(when: date) -> int:
    return (when - EPOCH).days


def as_date(days: int) -> date:
    return date.fromordinal(EPOCH.toordinal() + int(days))


def name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def text(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def spelt(column: str) -> str:
    return f"COALESCE(LOWER(TRIM(CAST({column} AS TEXT))), '')"


def among(column: str, values: Iterable[object]) -> str:
    """Text matches in any letter case, and a number however it is written. It is never NULL."""
    listed = ", ".join(text(own) for value in values for own in spellings(value))
    return f"{spelt(column)} IN ({listed})" if listed else "FALSE"


def every(conditions: Iterable[str]) -> str:
    return " AND ".join(f"({condition})" for condition in conditions) or "TRUE"


def either(conditions: Iterable[str]) -> str:
    return "(" + (" OR ".join(f"({condition})" for condition in conditions) or "FALSE") + ")"


def flag(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END"


def union(queries: Iterable[str]) -> str:
    return "(" + "\nUNION ALL\n".join(queries) + ")"


def age(birth: str, on: str) -> str:
    """In completed years. Someone born on 29 February has a birthday on 1 March."""

    def digits(days: str) -> str:
        when = f"(DATE '1970-01-01' + CAST({days} AS INT))"
        parts = {"YEAR": 10_000, "MONTH": 100, "DAY": 1}.items()
        return " + ".join(
            f"{size} * CAST(EXTRACT({part} FROM {when}) AS INT)" for part, size in parts
        )

    return f"CAST(FLOOR((({digits(on)}) - ({digits(birth)})) / 1e4) AS INT)"


def seeded_draw(patient: str, seed: int) -> str:
    """A number below 2³², the same for a patient on every engine and in every extract."""
    return f"FROM_BASE_16(SUBSTRING(MD5('{seed}:' || CAST({patient} AS TEXT)), 1, 8))"


def scrambled(draw: str, days: str) -> str:
    """A number below `PRIME` for a patient's day, by squaring twice."""
    once = f"(({draw} + CAST({days} AS BIGINT) * 1103515245) % {PRIME})"
    twice = f"(({once} * {once} + {draw}) % {PRIME})"
    return f"({twice} * {twice} % {PRIME})"
