"""All the event tables as one: their uses of care, and the rows and codes of named events."""

import numpy as np
import pandas as pd

from casemix.cohorts import sql
from casemix.cohorts.event_sets import EventSets
from casemix.cohorts.event_table import EventTable
from casemix.data.errors import InputError, listing


def _numbered(meanings: pd.DataFrame) -> pd.DataFrame:
    kinds = meanings.groupby(["system", "code"]).ngroup().to_numpy()
    return pd.DataFrame({"number": meanings["number"].to_numpy(), "kind": kinds}).drop_duplicates()


class Events:
    def __init__(
        self, tables: list[EventTable], sets: EventSets, first_day: int, last_day: int
    ) -> None:
        self.tables, self.sets = tables, sets
        columns, count = [column for table in tables for column in table.columns], 0
        for column in columns:
            column.codes.index = pd.RangeIndex(count, count := count + len(column.codes))
        empty = pd.DataFrame({"system": [], "written": [], "n": []}).astype(
            {"system": "str", "written": "str"}
        )
        self.codes = pd.concat([empty, *(c.codes[["system", "written", "n"]] for c in columns)])
        self.meanings = sets.meanings(self.codes)
        self.taken = sets.taken(self.meanings, count)
        for bit, (_, clause) in enumerate(sets.clauses):
            self.taken[:, bit] |= not clause.codes
        for table in tables:
            table.find(sets, self.taken, first_day, last_day)
        self.uses = sql.union(f"SELECT * FROM {t.uses} AS u" for t in tables if t.spec.is_use)

    def with_any(self, names: list[str]) -> list[EventTable]:
        bits = set(self.sets.bits(names))
        return [table for table in self.tables if bits & set(table.bits)]

    def found(self, names: list[str], *more: str) -> str:
        """The rows of these events, with any `more` columns that all their tables have."""
        columns = ["id", "day", "known", *more, *(f"bits_{w}" for w in self.sets.words)]
        meets = self.sets.has(self.sets.bits(names))
        queries = [
            f"SELECT {', '.join(columns)} FROM {t.found} WHERE {meets}"
            for t in self.with_any(names)
        ]
        zeros = ", ".join(f"0 AS {name}" for name in columns[3:])
        return sql.union(
            queries or [f"SELECT u.*, {zeros} FROM {self.tables[0].uses} AS u WHERE FALSE"]
        )

    def keyed(self, name: str, system: str | None) -> str:
        """A row for each code of these events. `kind` numbers it,
        or what it counts as in `system`."""
        meanings, bits = self._meanings_of(name), self.sets.bits([name])
        chosen = meanings["system"] == system if system else ~meanings["linked"]
        if len(meanings) and not chosen.any():
            raise InputError(
                f"The events {name!r} have no codes of {system!r}, but of "
                f"{listing(meanings['system'].unique())}."
            )
        kinds, queries = _numbered(meanings[chosen]), []
        for table in self.with_any([name]):
            for place, own in table.column_bits.items():
                here = kinds[kinds["number"].isin(table.columns[place].codes.index)]
                for bit in set(own) & set(bits):
                    lookup = table.source.engine.put("kinds", here[self.taken[here["number"], bit]])
                    queries.append(
                        f"""SELECT id, day, known, k.kind FROM {table.found} AS e
                        JOIN {lookup} AS k ON k.number = e.code_{place}
                        WHERE {self.sets.has([bit])}"""
                    )
        none = f"SELECT id, day, known, 0 AS kind FROM {self.found([name])} AS e WHERE FALSE"
        return sql.union(queries or [none])

    def fills(self, name: str) -> str:
        """A row for each ingredient of each fill. A code with none is its own `kind`."""
        meanings, bits = self._meanings_of(name), self.sets.bits([name])
        ingredients = meanings[meanings["system"] == "ingredient"]
        plain = meanings[~meanings["linked"] & ~meanings["number"].isin(ingredients["number"])]
        kinds, queries = _numbered(pd.concat([ingredients, plain])), []
        for table in self.with_any([name]):

            def names_the_drug(place: int, table: EventTable = table) -> tuple[bool, bool]:
                codes = table.columns[place].codes
                known = codes.index.isin(ingredients["number"]).any()
                return bool(known), bool(codes["system"].isin(["ndc", "omop"]).any())

            kind, join = "-1", ""
            if places := [p for p, own in table.column_bits.items() if set(own) & set(bits)]:
                place = max(places, key=names_the_drug)  # just one, or a fill would count twice
                here = kinds[kinds["number"].isin(table.columns[place].codes.index)]
                lookup = table.source.engine.put("kinds", here)
                kind = "COALESCE(k.kind, -1)"
                join = f"LEFT JOIN {lookup} AS k ON k.number = e.code_{place}"
            queries.append(
                f"""SELECT id, day, known, supply, {kind} AS kind FROM {table.found} AS e {join}
                WHERE {self.sets.has(bits)}"""
            )
        return sql.union(
            queries or [f"SELECT e.*, 0 AS kind FROM {self.found([name], 'supply')} AS e"]
        )

    def _meanings_of(self, name: str) -> pd.DataFrame:
        return self.meanings[self.taken[self.meanings["number"]][:, self.sets.bits([name])].any(1)]

    def code_table(self) -> pd.DataFrame:
        """Each set's codes, with their rows in all the data; 0 for an entry that took none."""
        parts = []
        for name in self.sets.sets:
            bits = [bit for bit in self.sets.bits([name]) if self.sets.clauses[bit][1].codes]
            numbers = [
                column.codes.index[self.taken[column.codes.index][:, own].any(1)]
                for table in self.tables
                for place, column in enumerate(table.columns)
                if (own := [bit for bit in table.column_bits.get(place, []) if bit in bits])
            ]
            codes = self.codes.loc[np.concatenate([np.zeros(0, int), *numbers])]
            parts.append(
                codes.groupby(["system", "written"], as_index=False)["n"].sum().assign(events=name)
            )
        for (name, system), entries in self.sets.idle.items():
            parts.append(
                pd.DataFrame({"system": system, "written": sorted(entries), "n": 0, "events": name})
            )
        table = pd.concat(parts, ignore_index=True).rename(columns={"written": "code", "n": "rows"})
        return table[["events", "system", "code", "rows"]].astype({"rows": "int64"})
