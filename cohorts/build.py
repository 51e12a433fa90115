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
from casemix.cohorts.coverage import gaps, newcomers, unclassified_codes, unmatched_events
from casemix.cohorts.designs import Design
from casemix.cohorts.engines import Engine
from casemix.cohorts.event_sets import EventSets, resolved
from casemix.cohorts.event_table import EventTable
from casemix.cohorts.events import Events
from casemix.cohorts.faults import Faults
from casemix.cohorts.features import Features, Index
from casemix.cohorts.omop import Omop
from casemix.cohorts.patients import load_patients
from casemix.cohorts.sources import Source
from casemix.cohorts.spec import CohortSpec, EventsSpec, Feature, PatientsSpec
from casemix.data.errors import InputError

HELD_OUT = "held out"  # a column that no feature can be named


class Builder:
    """Reads and checks the tables. With `as_of` it builds rows to score, which have no outcome."""

    def __init__(
        self, engine: Engine, spec: CohortSpec, as_of: date | None, more: Mapping[str, Feature]
    ) -> None:
        self.engine, self.spec, self.as_of = engine, spec, as_of
        self.columns = spec.features | dict(more)
        self.faults = Faults(engine, spec.most_faulty)
        omop = None if spec.omop is None else Omop(engine, spec)
        patient_spec = omop.patients() if omop else spec.patients
        assert patient_spec  # the cohort has one or the other
        specs = (omop.tables() if omop else {}) | spec.tables
        if not patient_spec.birth and (spec.min_age or spec.max_age is not None):
            raise InputError("`min_age` and `max_age` need the patients' `birth`.")
        if not any(table.is_use for table in specs.values()):
            raise InputError("No table shows use of care. Set use = true for one that does.")

        features = [*self.columns.values(), *spec.at_risk]
        names = [spec.outcome.events, *(f.subject for f in features if not f.patient)]
        clauses = {name: resolved(name, spec.events, specs) for name in dict.fromkeys(names)}
        self.sets = EventSets(clauses, self._links(omop, clauses))
        sources = self._read(patient_spec, specs, features)
        self.features = Features(self.events, self.patients)
        self.design = Design(engine, spec, self.features)

        self.problems, self.cautions = gaps(self.events, spec, as_of)
        self.cautions += [*self._code_cautions(), *(omop.cautions if omop else [])]
        self.cautions += [caution for own in sources for caution in own.cautions]
        if as_of and patient_spec.year and not patient_spec.known:
            self.cautions += newcomers(engine, self.patients.versions, as_of)

    def _read(
        self, patients: PatientsSpec, tables: dict[str, EventsSpec], features: list[Feature]
    ) -> list[Source]:
        """Load and check the `patients` and the `events` that the features can reach."""
        spec, last = self.spec, sql.day(self.as_of or self.spec.end)
        people, *sources = (
            Source(self.engine, name, own, spec.patient, bool(spec.database))
            for name, own in [("patients", patients), *tables.items()]
        )
        numbered = all(own.is_number(own.patient) for own in [people, *sources])
        self.patients = load_patients(
            people, patients, people.identifier(numbered), features, last, spec.seed, self.faults
        )
        events = [EventTable(own, tables[own.label], own.identifier(numbered)) for own in sources]
        for table in events:
            table.check(self.patients.people, last, self.faults)
        longest = max(spec.baseline_days, *(feature.days or 0 for feature in features))
        self.events = Events(events, self.sets, sql.day(self.as_of or spec.start) - longest, last)
        return [people, *sources]

    def _code_cautions(self) -> list[str]:
        outcome = None if self.as_of else self.spec.outcome.events
        unmatched = unmatched_events(self.engine, self.events, outcome)
        return [*unmatched, *unclassified_codes(self.events)]

    @property
    def facts(self) -> dict[str, Any]:
        """For the summary. They hold neither the database's address nor any patient."""
        ends = [table.daily.index[-1] for table in self.events.tables if len(table.daily)]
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

    def definitions(self) -> dict[str, str]:
        """Each feature's fingerprint, by which a model knows that it gets what it learnt from."""

        def fingerprint(feature: Feature) -> str:
            own = feature.model_dump(exclude_defaults=True, exclude={"label"})
            if feature.days_since and feature.thresholds:
                own["without a row"] = "long ago"
            if not feature.patient:
                clauses = self.sets.sets[feature.subject]
                own[feature.measure] = [
                    clause.model_dump(exclude_defaults=True) for clause in clauses
                ]
                own["days"] = feature.days or self.spec.baseline_days
                own["tables"] = {
                    t.name: t.shape for t in self.events.tables if any(map(t.could_meet, clauses))
                }
            text = json.dumps(own, sort_keys=True, default=str)
            return hashlib.sha256(text.encode()).hexdigest()[:12]

        outcome = self.spec.outcome
        features = self.spec.features | {
            outcome.name: Feature(any=outcome.events, days=outcome.days)
        }
        return {name: fingerprint(feature) for name, feature in features.items()}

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
    if feature.patient:
        return None
    return pa.float64() if feature.latest or feature.days_covered else pa.int32()
