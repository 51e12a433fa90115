"""All the event tables as one: their uses of care, and the rows and codes of named events."""

import numpy as np
import pandas as pd

from casemix.cohorts import sql
from casemix.cohorts.event_sets import EventSets
from casemix.cohorts.event_table import EventTable
from casemix.data.errors import InputError, listing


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

    def keyed(self, name: str, system: str | None, *, fills: bool = False) -> str:
        """A row for each code of these events. `kind` numbers it, or what it counts as in `system`.

        `fills` keep their supply, and count as themselves where they count as nothing else.
        """
        columns = "id, day, known" + ", supply" * fills
        meanings, bits = self.meanings, self.sets.bits([name])
        meanings = meanings[self.taken[meanings["number"]][:, bits].any(1)]
        chosen = meanings["system"] == system if system else ~meanings["linked"]
        if fills:
            chosen |= ~meanings["linked"] & ~meanings["number"].isin(meanings["number"][chosen])
        if len(meanings) and not chosen.any():
            raise InputError(
                f"The events {name!r} have no codes of {system!r}, but of "
                f"{listing(meanings['system'].unique())}."
            )
        meanings, queries = meanings[chosen], []
        kinds = meanings.groupby(["system", "code"]).ngroup()
        for table in self.with_any([name]):
            for place, own in table.column_bits.items():
                for bit in set(own) & set(bits):
                    numbers = meanings["number"]
                    used = numbers.isin(table.columns[place].codes.index) & self.taken[numbers, bit]
                    rows = pd.DataFrame(
                        {"number": numbers[used], "kind": kinds[used]}
                    ).drop_duplicates()
                    queries.append(
                        f"""SELECT {columns}, k.kind FROM {table.found} AS e
                        JOIN {table.source.engine.put("kinds", rows)} AS k
                            ON k.number = e.code_{place}
                        WHERE {self.sets.has([bit])}"""
                    )
        uncoded = f"SELECT {columns}, 0 AS kind FROM {self.found([name], *['supply'] * fills)} AS e"
        return sql.union(queries or [uncoded + " WHERE FALSE" * (not fills)])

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
