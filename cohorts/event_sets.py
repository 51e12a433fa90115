"""Named events as clauses. Each clause has a bit, which a row carries if it meets the clause."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from casemix.cohorts import sql
from casemix.cohorts.code_files import listed_codes
from casemix.cohorts.codes import SYSTEMS, matches, normalised
from casemix.cohorts.spec import Clause, CodeFile, EventsSpec
from casemix.data.errors import InputError, suggestion

BITS = 62  # in a word, which is a BIGINT


def resolved(
    name: str, events: dict[str, list[Clause]], tables: dict[str, EventsSpec]
) -> list[Clause]:
    """With `like` and files written out. A table's name or kind stands for all its rows."""
    kinds = {*tables, *filter(None, (table.kind for table in tables.values()))}
    if name not in events:
        if name not in kinds:
            raise InputError(
                f"There are no events {name!r}. {suggestion(name, [*events, *sorted(kinds)])}"
            )
        return [Clause(tables=[name])]
    systems = SYSTEMS.union(*(table.codes for table in tables.values())) - {"icd"}
    open_ended = any(table.system_column for table in tables.values())
    clauses = []
    for clause in events[name]:
        codes: dict[str, list] = defaultdict(list)
        for part in [clause, *events.get(clause.like or "", [])]:
            if part is not clause and part.like:
                raise InputError(
                    f"The events {name!r} are `like` others that are `like` others. Name the first."
                )
            if part is not clause and not part.codes:
                raise InputError(f"The events {name!r} are `like` others that have no codes.")
            for system, entries in part.codes.items():
                if system == "icd" or (system not in systems and not open_ended):
                    raise InputError(
                        f"The events {name!r} have the unknown key {system!r}. "
                        f"{suggestion(system, [*sorted(systems), *Clause.model_fields])}"
                    )
                codes[system] += listed_codes(entries) if isinstance(entries, CodeFile) else entries
        for table in set(clause.tables) - kinds:
            raise InputError(
                f"The events {name!r} name no table or kind {table!r}. "
                f"{suggestion(table, sorted(kinds))}"
            )
        if not (codes or clause.tables):
            raise InputError(f"The events {name!r} need codes, or `tables`.")
        clauses.append(clause.changed(codes=dict(codes), like=None))
    return clauses


@dataclass
class EventSets:
    sets: dict[str, list[Clause]]
    links: pd.DataFrame  # system, code, other, written
    idle: dict[tuple[str, str], set[str]] = field(default_factory=dict)  # entries that take no code

    def __post_init__(self) -> None:
        self.clauses = [(name, clause) for name, own in self.sets.items() for clause in own]
        self.words = range(1 + (len(self.clauses) - 1) // BITS)

    def bits(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [bit for bit, (name, _) in enumerate(self.clauses) if name in wanted]

    @staticmethod
    def mask(bits: Iterable[int], word: int) -> int:
        return sum(1 << bit % BITS for bit in bits if bit // BITS == word)

    def has(self, bits: list[int], prefix: str = "bits") -> str:
        """SQL for whether a row meets any of these clauses."""
        masks = {word: self.mask(bits, word) for word in self.words}
        return sql.either(
            f"({prefix}_{word} & {mask}) <> 0" for word, mask in masks.items() if mask
        )

    def meanings(self, codes: pd.DataFrame) -> pd.DataFrame:
        """A row for each code, with its `system` and as `written`, and for all it counts as."""
        own = codes[["system", "written"]].assign(code="")
        for system, rows in own.groupby("system"):
            own.loc[rows.index, "code"] = normalised(str(system), rows["written"])
        own = own.rename_axis("number").reset_index()
        linked = own[["number", "system", "code"]].merge(self.links)
        linked = linked.assign(
            system=linked["other"], code=linked["written"].str.upper(), linked=True
        )
        return pd.concat([own.assign(linked=False), linked[[*own, "linked"]]], ignore_index=True)

    def taken(self, meanings: pd.DataFrame, count: int) -> np.ndarray:
        """(codes, clauses): whether the clause takes the code."""
        taken = np.zeros((count, len(self.clauses)), dtype=bool)
        for name, clause in self.clauses:
            for absent in clause.codes.keys() - set(meanings["system"].unique()):
                self.idle.setdefault((name, absent), set()).update(map(str, clause.codes[absent]))
        for system, rows in meanings.groupby("system"):
            places, distinct = pd.factorize(rows["written"])
            for bit, (name, clause) in enumerate(self.clauses):
                if entries := clause.codes.get(str(system)):
                    found, idle = matches(str(system), list(entries), pd.Series(distinct))
                    taken[rows["number"].to_numpy()[found[places]], bit] = True
                    self.idle.setdefault((name, str(system)), set()).update(idle)
        return taken
