"""Features as SQL over an index, which has one day `t` for each patient.

A window of d days is the days t − d + 1 to t. It holds only the rows that were known by t.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from casemix.cohorts import sql
from casemix.cohorts.events import Events
from casemix.cohorts.patients import Patients, trait_key
from casemix.cohorts.spec import Feature
from casemix.data.errors import InputError

LEAST_PERIOD = 91  # days from the first fill, for a proportion of days covered (as the PQA has it)
SO_FAR = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
BEFORE = "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"


class Index(NamedTuple):
    """`table` has id, t and born, and the patient's traits. Every t is within `first` to `last`."""

    table: str
    first: int
    last: int


def _count_distinct(column: str, rows: str) -> str:
    return f"""SELECT id, COUNT(*) AS result
        FROM (SELECT DISTINCT id, {column} FROM {rows}) AS d GROUP BY id"""


class Features:
    def __init__(self, events: Events, patients: Patients) -> None:
        self.events, self.patients, self.sets = events, patients, events.sets
        self._codes, self._fills = cache(events.keyed), cache(events.fills)  # they upload tables

    def select(
        self, index: Index, features: Mapping[str, Feature], days: int
    ) -> tuple[dict[str, str], str]:
        """SQL for each feature, and the FROM clause, in which the index is `i`.

        `days` is the window of a feature that names none.
        """
        features = {
            n: f if f.patient or f.days else f.changed(days=days) for n, f in features.items()
        }
        parts: dict[str, str] = {}  # each query, and its alias

        def part(query: str) -> str:
            return parts.setdefault(query, f"part_{len(parts)}")

        simple = {n: f for n, f in features.items() if f.any or f.count or f.days_since}
        values = self._in_one_pass(index, simple, part) if simple else {}
        for name, feature in features.items():
            if feature.patient:
                values[name] = f"i.{self.patients.traits[trait_key(feature)]}"
            elif name not in simple:
                value = f"{part(getattr(self, f'_{feature.measure}')(index, feature))}.result"
                none_is_0 = feature.days_with or feature.distinct or feature.period == "window"
                values[name] = f"COALESCE({value}, 0)" if none_is_0 else value
            if feature.thresholds:
                if feature.days_since:  # with no row in the window, longer ago than any threshold
                    values[name] = f"COALESCE({values[name]}, {sql.NEVER})"
                meets = sql.every(
                    f"{values[name]} {sign} {limit!r}" for sign, limit in feature.thresholds.items()
                )
                values[name] = f"CASE WHEN {values[name]} IS NOT NULL THEN {sql.flag(meets)} END"
        joins = (
            f"LEFT JOIN ({query}) AS {alias} ON {alias}.id = i.id" for query, alias in parts.items()
        )
        return {name: values[name] for name in features}, "\n".join([f"{index.table} AS i", *joins])

    def window(self, index: Index, rows: str, days: int | None) -> str:
        """The rows of each patient's window, with t."""
        days = days or 0
        return f"""(SELECT e.*, i.t FROM {rows} AS e JOIN {index.table} AS i ON i.id = e.id
            WHERE e.day > i.t - {days} AND e.known <= i.t AND e.day >= i.born
            AND e.day BETWEEN {index.first - days + 1} AND {index.last}) AS w"""

    def _in_one_pass(
        self, index: Index, features: Mapping[str, Feature], part: Callable[[str], str]
    ) -> dict[str, str]:
        """Flags, counts and days since. The flags of one window share the OR of its rows' bits."""
        sums, values = {}, {}
        for n, (name, feature) in enumerate(features.items()):
            bits, inside = self.sets.bits([feature.subject]), f"day > t - {feature.days}"
            if feature.any:
                for word in self.sets.words:
                    sums[f"in_{feature.days}_{word}"] = (
                        f"BIT_OR(CASE WHEN {inside} THEN bits_{word} END)"
                    )
                values[name] = sql.flag(self.sets.has(bits, f"@.in_{feature.days}"))
            elif feature.count:
                sums[f"f{n}"] = (
                    f"CAST(COUNT(CASE WHEN {inside} AND {self.sets.has(bits)} THEN 1 END) AS INT)"
                )
                values[name] = f"COALESCE(@.f{n}, 0)"
            else:
                sums[f"f{n}"] = (
                    f"MIN(CASE WHEN {inside} AND {self.sets.has(bits)} THEN t - day END)"
                )
                values[name] = f"@.f{n}"
        rows = self.events.found([feature.subject for feature in features.values()])
        window = self.window(index, rows, max(feature.days or 0 for feature in features.values()))
        columns = ", ".join(f"{value} AS {name}" for name, value in sums.items())
        alias = part(f"SELECT id, {columns} FROM {window} GROUP BY id")
        return {name: value.replace("@", alias) for name, value in values.items()}

    def _days_with(self, index: Index, feature: Feature) -> str:
        rows = self.events.found([feature.subject])
        return _count_distinct("day", self.window(index, rows, feature.days))

    def _distinct(self, index: Index, feature: Feature) -> str:
        rows = self._codes(feature.subject, feature.of)
        return _count_distinct("kind", self.window(index, rows, feature.days))

    def _latest(self, index: Index, feature: Feature) -> str:
        """Of several values on the last day, the largest."""
        self._require(feature, "value")
        window = self.window(index, self.events.found([feature.subject], "amount"), feature.days)
        return f"""SELECT id, amount AS result FROM (
                SELECT id, amount,
                    ROW_NUMBER() OVER (PARTITION BY id ORDER BY day DESC, amount DESC) AS place
                FROM {window} WHERE amount IS NOT NULL
            ) AS ranked WHERE place = 1"""

    def _days_covered(self, index: Index, feature: Feature) -> str:
        """A fill waits for the supply of its own ingredient to run out.

        So the n-th ends on day Sₙ + max over j ≤ n of (dayⱼ − 1 − Sⱼ₋₁), where S sums the supply.
        """
        self._require(feature, "supply")
        window = self.window(index, self._fills(feature.subject), feature.days)
        supply = "CAST(FLOOR(LEAST(COALESCE(supply, 0), 1e5)) AS INT)"
        summed = f"""SELECT *,
                SUM(supply) OVER (PARTITION BY id, kind ORDER BY day, supply {SO_FAR}) AS total
            FROM (SELECT id, t, kind, day, {supply} AS supply FROM {window}) AS fills"""
        shifted = f"""SELECT id, t, day, supply, CAST(total + MAX(day - 1 - total + supply)
                OVER (PARTITION BY id, kind ORDER BY day, total, supply DESC {SO_FAR})
                AS INT) AS ends
            FROM ({summed}) AS summed"""
        ordered = f"""SELECT id, t, day, ends, ends - supply AS eve,
                MAX(ends) OVER (PARTITION BY id ORDER BY ends - supply, ends {BEFORE}) AS covered_to
            FROM ({shifted}) AS shifted"""
        new_days = "GREATEST(LEAST(ends, t) - GREATEST(eve, COALESCE(covered_to, eve)), 0)"
        period = "t - MIN(day) + 1"
        eligible = f"MAX(day) > MIN(day) AND {period} >= {LEAST_PERIOD}"
        if feature.period == "window":
            period, eligible = str(feature.days), "COUNT(*) > 0"
        return f"""SELECT id, CAST(SUM({new_days}) AS DOUBLE) / ({period}) AS result
            FROM ({ordered}) AS ordered GROUP BY id, t HAVING {eligible}"""

    def _require(self, feature: Feature, key: str) -> None:
        for table in self.events.with_any([feature.subject]):
            if not getattr(table.spec, key):
                raise InputError(
                    f"`{feature.measure}` of {feature.subject!r} needs a `{key}` column in the "
                    f"table {table.name!r}. Name it, or limit the events to other `tables`."
                )
