"""An OMOP database (CDM 5.3 or 5.4) as a cohort file would describe it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from casemix.cohorts import sql
from casemix.cohorts.code_files import links
from casemix.cohorts.engines import Engine
from casemix.cohorts.sources import Query, is_file_name, relation_of
from casemix.cohorts.spec import Clause, CohortSpec, EventsSpec, PatientsSpec
from casemix.data.errors import InputError, listing

INPATIENT = [9201, 262]  # visit concepts: inpatient, and emergency room with inpatient
PRIMARY = [32901, 32902, 32903]  # condition statuses: primary, at admission and at discharge
# Our name and kind for each table, its columns' prefix, its date, and what else it gives.
DOMAINS: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    "condition_occurrence": (
        "diagnoses",
        "condition",
        "condition_start_date",
        {"principal": {"condition_status_concept_id": PRIMARY}},
    ),
    "procedure_occurrence": ("procedures", "procedure", "procedure_date", {}),
    "drug_exposure": ("fills", "drug", "drug_exposure_start_date", {"supply": "days_supply"}),
    "measurement": (
        "measurements",
        "measurement",
        "measurement_date",
        {"value": "value_as_number"},
    ),
    "observation": (
        "observations",
        "observation",
        "observation_date",
        {"value": "value_as_number", "use": False},
    ),
}


def _number(column: str) -> str:
    """Files of text hold their keys as text."""
    return f"CAST(CAST(NULLIF(CAST({column} AS TEXT), '') AS DECIMAL(20, 0)) AS BIGINT)"


class Omop:
    """`omop` names a folder with a file for each table, or a schema of the database."""

    def __init__(self, engine: Engine, spec: CohortSpec) -> None:
        self.engine, self.spec = engine, spec
        self._opened: dict[str, tuple[str, dict[str, Any]] | None] = {}

    @property
    def cautions(self) -> list[str]:
        absent = [table for table, opened in self._opened.items() if not opened]
        return [f"These OMOP tables are absent or unreadable: {listing(absent, 10)}."] * bool(
            absent
        )

    def _open(self, table: str) -> tuple[str, dict[str, Any]] | None:
        if table not in self._opened:
            self._opened[table], place = None, f"{self.spec.omop}.{table}".lstrip(".")
            if not self.spec.database:
                folder = Path(self.spec.omop).expanduser()
                found = [p for p in folder.glob("*") if p.name.lower().split(".")[0] == table]
                if not (found := [p for p in found if p.is_dir() or is_file_name(p)]):
                    return None
                place = str(min(found))
            relation = relation_of(self.engine, place, table, "", None, bool(self.spec.database))
            try:
                self._opened[table] = (
                    relation,
                    {f.name.lower(): f for f in self.engine.columns(relation)},
                )
            except self.engine.errors:
                if not self.spec.database:
                    raise
        return self._opened[table]

    def _table(self, table: str) -> str:
        """With its keys as numbers, and its columns' names in small letters."""
        if not (opened := self._open(table)):
            raise InputError(f"The OMOP data at {str(self.spec.omop)!r} have no table {table!r}.")
        relation, fields = opened
        columns = []
        for name, field in fields.items():
            key = name.endswith(("concept_id", "occurrence_id", "provider_id", "_of_birth"))
            value = sql.name(field.name)
            value = _number(value) if key and not str(field.type).startswith("int") else value
            columns.append(f"{value} AS {sql.name(name)}")
        return f"(SELECT {', '.join(columns)} FROM {relation} AS o)"

    def _named(self, alias: str, key: str) -> str:
        return (
            f"LEFT JOIN {self._table('concept')} AS {alias} ON {alias}.concept_id = {key} "
            f"AND {key} <> 0"
        )

    def patients(self) -> PatientsSpec:
        traits = {"sex": "gender", "race": "race", "ethnicity": "ethnicity"}
        names = [self._named(f"c_{name}", f"p.{own}_concept_id") for name, own in traits.items()]
        death, deaths = "CAST(NULL AS DATE)", ""
        if self._open("death"):
            death = "d.death_date"
            deaths = f"""LEFT JOIN (
                SELECT person_id, MIN(death_date) AS death_date
                FROM {self._table("death")} AS d GROUP BY person_id
            ) AS d ON d.person_id = p.person_id"""
        query = f"""(SELECT p.*, {death} AS death_date,
                CAST(year_of_birth AS TEXT) || COALESCE('-' || CAST(month_of_birth AS TEXT) || '-'
                    || CAST(COALESCE(day_of_birth, 1) AS TEXT), '') AS birth_date,
                {", ".join(f"c_{name}.concept_name AS {name}" for name in traits)}
            FROM {self._table("person")} AS p {" ".join(names)} {deaths})"""
        return PatientsSpec(
            table=Query(query), patient="person_id", birth="birth_date", death="death_date"
        )

    def tables(self) -> dict[str, EventsSpec]:
        visits, codes = self._table("visit_occurrence"), {"omop": "visit_concept_id"}
        described = visits
        if self._open("provider"):
            codes["specialty"] = "specialty"
            described = f"""(SELECT v.*, c.concept_name AS specialty FROM {visits} AS v
                LEFT JOIN {self._table("provider")} AS p ON p.provider_id = v.provider_id
                {self._named("c", "p.specialty_concept_id")})"""
        shared: dict[str, Any] = {
            "table": Query(described),
            "patient": "person_id",
            "date": "visit_start_date",
            "codes": codes,
        }
        tables = {
            "encounters": EventsSpec(**shared, drop={"visit_concept_id": INPATIENT}),
            "stays": EventsSpec(**shared, keep={"visit_concept_id": INPATIENT}),
        }
        for table, (name, prefix, date, more) in DOMAINS.items():
            if not self._open(table):
                continue
            # A stay's diagnoses are coded when it ends.
            at_discharge = (
                f"CASE WHEN v.visit_concept_id IN {tuple(INPATIENT)} THEN v.visit_end_date "
                f"ELSE e.{date} END"
            )
            visit = f"LEFT JOIN {visits} AS v ON v.visit_occurrence_id = e.visit_occurrence_id"
            coded = name == "diagnoses"
            query = f"""(SELECT e.*, c.vocabulary_id AS source_system, c.concept_code AS source_code
                {f", v.visit_concept_id, {at_discharge} AS known_date" * coded}
                FROM {self._table(table)} AS e {self._named("c", f"e.{prefix}_source_concept_id")}
                    {visit * coded})"""
            tables[name] = EventsSpec(
                table=Query(query),
                patient="person_id",
                date=date,
                known="known_date" if coded else None,
                codes={"omop": [f"{prefix}_concept_id"], "icd": ["source_code"]},
                system_column="source_system",
                **more,
            )
        return tables

    def links(self, clauses: list[Clause]) -> Iterator[pd.DataFrame]:
        """From concepts to the ancestors that the cohort names, and to ingredients and classes."""
        if not self._open("concept_ancestor"):
            return
        named = [str(code) for clause in clauses for code in clause.codes.get("omop", ())]
        rows = f"""{self._table("concept_ancestor")} AS a
            JOIN {self._table("concept")} AS c ON c.concept_id = a.ancestor_concept_id"""
        wanted = {
            "omop": (
                "c.concept_id",
                f"c.concept_id IN ({', '.join(filter(str.isdecimal, named)) or -1})",
            )
        }
        if self._open("drug_exposure"):
            used = (
                "a.descendant_concept_id IN (SELECT drug_concept_id "
                f"FROM {self._table('drug_exposure')} AS d)"
            )
            wanted["ingredient"] = "c.concept_name", f"{used} AND c.concept_class_id = 'Ingredient'"
            wanted["drug_class"] = (
                "c.concept_code",
                f"{used} AND c.vocabulary_id IN ('ATC', 'VA Class')",
            )
        for system, (code, condition) in wanted.items():
            found = self.engine.frame(
                f"SELECT a.descendant_concept_id AS own, CAST({code} AS TEXT) AS other "
                f"FROM {rows} WHERE {condition}"
            )
            yield links("omop", found["own"], system, found["other"])
