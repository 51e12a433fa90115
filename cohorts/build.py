"""From a cohort file to rows: the training table, or the table to score on one day."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

import pandas as pd
import pyarrow as pa

from casemix.cohorts import sql
from casemix.cohorts.code_files import ccs_links, drug_links, links
from casemix.cohorts.designs import Design
from casemix.cohorts.engines import Engine
from casemix.cohorts.event_sets import EventSets, resolved
from casemix.cohorts.events import Events, EventTable
from casemix.cohorts.faults import Faults
from casemix.cohorts.features import Features, Index
from casemix.cohorts.omop import Omop
from casemix.cohorts.patients import load_patients
from casemix.cohorts.sources import Source
from casemix.cohorts.spec import CohortSpec, Feature
from casemix.data.errors import InputError, listing

HELD_OUT = "held out"  # a column that no feature can be named
GAP, ROWS_EXPECTED = 14, 20  # a table has a gap if so many days, and so many rows, are missing


class Builder:
    """Reads and checks the tables. With `as_of` it builds rows to score, which have no outcome."""

    def __init__(
        self, engine: Engine, spec: CohortSpec, as_of: date | None, more: Mapping[str, Feature]
    ) -> None:
        self.engine, self.spec, self.as_of = engine, spec, as_of
        self.columns = spec.features | dict(more)
        self.faults = Faults(engine, spec.most_faulty)
        omop = None if spec.omop is None else Omop(engine, spec)
        patient_spec = spec.patients or Omop.patients(omop)  # type: ignore[arg-type]
        specs = (omop.tables() if omop else {}) | spec.tables
        if not patient_spec.birth and (spec.min_age or spec.max_age is not None):
            raise InputError("`min_age` and `max_age` need the patients' `birth`.")
        if not any(table.is_use for table in specs.values()):
            raise InputError("No table shows use of care. Set use = true for one that does.")

        features = [*self.columns.values(), *spec.at_risk]
        names = [spec.outcome.events, *(f.subject for f in features if not f.patient)]
        clauses = {name: resolved(name, spec.events, specs) for name in dict.fromkeys(names)}
        self.sets = EventSets(clauses, self._links(omop, clauses))

        def source(name: str, own: Any) -> Source:
            return Source(engine, name, own, spec.patient, bool(spec.database))

        people, sources = (
            source("patients", patient_spec),
            [source(*pair) for pair in specs.items()],
        )
        numbered = all(own.is_number(own.patient) for own in [people, *sources])
        self.patients = load_patients(
            people, patient_spec, people.identifier(numbered), features, spec.seed, self.faults
        )
        tables = [EventTable(own, specs[own.label], own.identifier(numbered)) for own in sources]
        self.last = sql.day(as_of or spec.end)
        for table in tables:
            table.check(self.patients.people, self.last, self.faults)
        longest = max(spec.baseline_days, *(feature.days or 0 for feature in features))
        self.events = Events(tables, self.sets, sql.day(as_of or spec.start) - longest, self.last)
        self.features = Features(self.events, self.patients)
        self.design = Design(engine, spec, self.features)
        self.problems: list[str] = []
        self.cautions = [*self._unmatched(), *self._gaps()]

    @property
    def facts(self) -> dict[str, Any]:
        """For the summary. They hold neither the database's address nor any patient."""
        ends = [table.span[1] for table in self.events.tables if table.span]
        return {
            "trusted": not self.problems,
            "problems": self.problems,
            "cautions": self.cautions,
            "engine": self.engine.dialect,
            "design": "landmarks" if self.as_of else self.spec.design,
            "as_of": self.as_of and self.as_of.isoformat(),
            "records_through": sql.as_date(max(ends)).isoformat() if ends else None,
            "seed": self.spec.seed,
            "rows_read": {table.name: table.rows for table in self.events.tables},
            "rows_not_wanted": {t.name: t.rows - t.wanted for t in self.events.tables},
            "faults": self.faults.counts,
            "definitions": self.definitions(),
        }

    def code_table(self) -> pd.DataFrame:
        return self.events.code_table()

    def _links(self, omop: Omop | None, clauses: dict[str, list]) -> pd.DataFrame:
        spec, every = self.spec, [clause for own in clauses.values() for clause in own]
        if (
            not spec.ccs
            and not any("ccs" in t.codes for t in spec.tables.values())
            and any("ccs" in c.codes for c in every)
        ):
            raise InputError('CCS categories need HCUP\'s files: ccs = ["$dxref 2015.csv"].')
        none = pd.Series([], dtype="str")
        found = [links("", none, "", none), *(own for file in spec.ccs for own in ccs_links(file))]
        found += [
            *(drug_links(spec.drugs) if spec.drugs else ()),
            *(omop.links(every) if omop else ()),
        ]
        return pd.concat(found, ignore_index=True).drop_duplicates()

    def _unmatched(self) -> Iterator[str]:
        sets, seen = self.sets, 0
        for table in (table for table in self.events.tables if table.found):
            words = ", ".join(f"COALESCE(BIT_OR(bits_{w}), 0) AS w{w}" for w in sets.words)
            found = self.engine.frame(f"SELECT {words} FROM {table.found}").iloc[0]
            for bit in table.bits:
                seen |= any(int(found.iloc[w]) & sets.mask([bit], w) for w in sets.words) << bit
        self.unmatched = [
            n for n in sets.sets if not any(seen >> bit & 1 for bit in sets.bits([n]))
        ]
        if self.spec.outcome.events in self.unmatched and not self.as_of:
            raise InputError(
                f"The outcome's events {self.spec.outcome.events!r} match no row from `start` to "
                "`end`. Check their codes, their system and their `tables`."
            )
        if self.unmatched:
            yield f"These events match nothing: {listing(self.unmatched, 100)}. Check their codes and systems."

        meanings = self.events.meanings
        for system in {"icd9", "icd10"} if any("ccs" in c.codes for _, c in sets.clauses) else ():
            own = meanings["number"][meanings["system"] == system]
            rows = self.events.codes["n"][own]
            lacking = rows[~own.isin(meanings["number"][meanings["system"] == "ccs"]).to_numpy()]
            if lacking.sum() > 0.02 * rows.sum():
                yield (
                    f"{lacking.sum() / rows.sum():.0%} of the {system} codes are in no CCS category. "
                    "Check the system, and that `ccs` lists its file."
                )

    def _gaps(self) -> Iterator[str]:
        """Records that end early would pass for patients with no events."""
        spec, needed = self.spec, self.last
        if not self.as_of and spec.design == "landmarks":
            needed = sql.day(spec.index_dates[-1]) + spec.outcome.days
        first = (self.last if self.as_of else sql.day(spec.index_dates[0])) - spec.baseline_days
        outcomes = self.events.with_any([spec.outcome.events])
        for table in self.events.tables:
            if table.span is None:
                yield f"The table {table.name!r} has no rows up to {sql.as_date(self.last)}."
                continue
            (start, end), rate = table.span, table.dated / (table.span[1] - table.span[0] + 30)
            if (late := start - first) > GAP and late * rate > ROWS_EXPECTED:
                yield f"The table {table.name!r} starts on {sql.as_date(start)}, so it misses part of the first baseline."
            early = needed - end - table.spec.delay * bool(self.as_of)
            if early > GAP and early * rate > ROWS_EXPECTED:
                ends = f"The table {table.name!r} ends on {sql.as_date(end)}, {needed - end} days before {sql.as_date(needed)}."
                if table in outcomes and not self.as_of:
                    raise InputError(
                        f"{ends} Outcomes would be missed. Make `end` no later than that."
                    )
                if self.as_of:
                    self.problems.append(
                        f"{ends} Bring it up to date, give its `delay`, or score an earlier day."
                    )
                else:
                    yield ends

    def definitions(self) -> dict[str, str]:
        """A fingerprint of each feature, by which a model knows that it gets what it learnt from."""

        def fingerprint(feature: Feature) -> str:
            own = feature.model_dump(exclude_defaults=True, exclude={"label"})
            if not feature.patient:
                clauses = [
                    c.model_dump(exclude_defaults=True) for c in self.sets.sets[feature.subject]
                ]
                own |= {feature.measure: clauses, "days": feature.days or self.spec.baseline_days}
            return hashlib.sha256(
                json.dumps(own, sort_keys=True, default=str).encode()
            ).hexdigest()[:12]

        return {name: fingerprint(feature) for name, feature in self.spec.features.items()}

    def batches(self) -> Iterator[pa.Table]:
        """In an order that the seed fixes, with `HELD_OUT` for the validation rows."""
        spec, design = self.spec, self.design
        if self.as_of:
            yield from self._rows(design.at_landmark(self.as_of))
        elif spec.design == "paper":
            yield from self._rows(design.followed_up(design.by_the_paper(), None))
        else:
            for when in spec.index_dates:
                yield from self._rows(design.followed_up(design.at_landmark(when), when))

    def _rows(self, index: Index) -> Iterator[pa.Table]:
        values, rows = self.features.select(index, self.columns, self.spec.baseline_days)
        own = {"patient": "i.id", "index_date": "i.t"}
        own |= {"age": sql.age("i.birth", "i.t")} if self.patients.has_birth else {}
        values = own | values | {HELD_OUT: sql.flag(self.design.held_out)}
        values |= {} if self.as_of else {self.spec.outcome.name: "i.outcome"}
        kinds = {name: _kind(feature) for name, feature in self.columns.items()}
        kinds |= {"index_date": pa.int32(), "age": pa.int16(), self.spec.outcome.name: pa.int8()}
        selected = ", ".join(f"{value} AS {sql.name(name)}" for name, value in values.items())
        for batch in self.engine.batches(f"SELECT {selected} FROM {rows} ORDER BY i.draw, i.id"):
            columns = {
                name: batch[name].cast(kinds.get(name) or batch[name].type) for name in values
            }
            yield pa.table(columns | {"index_date": columns["index_date"].cast(pa.date32())})
        if index.table.isidentifier():
            self.engine.drop(index.table)


def _kind(feature: Feature) -> pa.DataType | None:
    if feature.is_flag:
        return pa.int8()
    return (
        None
        if feature.patient
        else pa.float64()
        if feature.latest or feature.days_covered
        else pa.int32()
    )
