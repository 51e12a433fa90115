"""A user's table inside the engine, with its columns as dates, numbers, codes and identifiers."""

import glob
import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype
from pyarrow.parquet import read_schema

from casemix.cohorts import sql
from casemix.cohorts.engines import DuckDb, Engine
from casemix.cohorts.faults import CURES, Fault
from casemix.cohorts.spec import SourceSpec
from casemix.data.cells import as_text, fold, parse_numbers, spellings
from casemix.data.dates import TIME_OF_DAY, parse_dates
from casemix.data.errors import InputError, listing, suggestion
from casemix.data.reading import EXCEL, PARQUET, STATISTICAL, TEXT, read_batches, read_source

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
MOST_SPELLINGS = 5_000_000  # distinct values of a column of codes, or of dates or numbers as text


class Query(NamedTuple):
    """A table that is already in the engine."""

    relation: str


def is_file_name(table: Any) -> bool:
    return (
        isinstance(table, str | Path)
        and Path(table).suffix.lower() in TEXT | EXCEL | PARQUET | STATISTICAL
    )


def relation_of(
    engine: Engine, table: Any, label: str, key: str, sheet: str | None, in_database: bool
) -> str:
    """Parquet is read where it lies. Other files are loaded as text, a batch at a time."""
    if isinstance(table, Query):
        return table.relation
    if in_database and isinstance(table, str) and not is_file_name(table):
        return ".".join(map(sql.name, table.split(".")))
    if not isinstance(engine, DuckDb):
        raise InputError(
            f"The table {label!r} must be in the database, since patients' rows are never uploaded."
        )
    if not isinstance(table, str | Path):
        return engine.put(label, read_source(table, key).frame.apply(_one_type))
    path = Path(table).expanduser()
    found = path.rglob("*.parquet") if path.is_dir() else map(Path, glob.glob(str(path)))
    if not (files := [path] if path.is_file() else sorted(found)):
        raise InputError(f"There is no file {str(path)!r} for the table {label!r}. Check its name.")
    if all(file.suffix.lower() in PARQUET for file in files):
        for file in files[1:]:
            _require_same_columns(
                files[0], read_schema(files[0]).names, file, read_schema(file).names
            )
        names = ", ".join(sql.text(glob.escape(str(file.resolve()))) for file in files)
        return f"read_parquet([{names}], union_by_name = true)"
    batches = _text_batches(files, key, sheet)
    name = engine.put(label, next(batches))
    for batch in batches:
        engine.append(name, batch)
    return name


def _text_batches(files: list[Path], key: str, sheet: str | None) -> Iterator[pd.DataFrame]:
    first: list[str] = []
    for file in files:
        for batch in read_batches(file, key, sheet):
            frame = batch.frame.rename(columns=str.strip)
            frame = frame.loc[:, frame.columns != ""]
            if len(twice := frame.columns[frame.columns.map(fold).duplicated()]):
                raise InputError(f"{file.name} has two columns {twice[0]!r}. Rename one.")
            _require_same_columns(files[0], first := first or list(frame), file, list(frame))
            yield frame.apply(_one_type)


def _one_type(column: pd.Series) -> pd.Series:
    """Text, for a column such as CPT codes that mixes it with numbers."""
    mixed = column.dtype == object and infer_dtype(column).startswith("mixed")
    return as_text(column.astype("str")) if mixed else column


def _require_same_columns(first: Path, names: list[str], file: Path, others: list[str]) -> None:
    if odd := sorted(set(map(fold, names)) ^ set(map(fold, others))):
        raise InputError(
            f"Only one of {first.name} and {file.name} has {listing(odd)}. Name their columns "
            "alike, or declare them as two tables of one `kind`."
        )


class Source:
    """Its methods give SQL for a row `s`, and collect the `joins` that this needs."""

    def __init__(
        self, engine: Engine, label: str, spec: SourceSpec, patient: str | None, in_database: bool
    ) -> None:
        self.engine, self.label, self.spec = engine, label, spec
        if not (patient := spec.patient or patient):
            raise InputError(
                f'Name the column of patients for {label!r}, or for all tables: patient = "id".'
            )
        self.relation = relation_of(engine, spec.table, label, patient, spec.sheet, in_database)
        self.schema, self.patient = engine.columns(self.relation), patient
        self.joins: list[str] = []
        self.cautions: list[str] = []
        self.is_omop = isinstance(spec.table, Query)
        self._listed: set[str] = set()

    def _field(self, name: str) -> pa.Field:
        same = [f for f in self.schema if f.name == name] or [
            f for f in self.schema if fold(f.name) == fold(name)
        ]
        if not same:
            raise InputError(
                f"The table {self.label!r} has no column {name!r}. "
                f"{suggestion(name, self.schema.names)}"
            )
        return same[0]

    def raw(self, name: str) -> str:
        return f"s.{sql.name(self._field(name).name)}"

    def is_integer(self, name: str) -> bool:
        return bool(pa.types.is_integer(self._field(name).type))

    def is_number(self, name: str) -> bool:
        kind = self._field(name).type
        return self.is_integer(name) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)

    def is_date(self, name: str) -> bool:
        kind = self._field(name).type
        return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))

    def text(self, name: str) -> str:
        """Trimmed, and NULL for a gap."""
        return self._unless_missing(name, f"NULLIF(TRIM(CAST({self.raw(name)} AS TEXT)), '')")

    def _unless_missing(self, name: str, value: str) -> str:
        unknown = sql.among(self.raw(name), self.spec.missing)
        return f"CASE WHEN NOT {unknown} THEN {value} END" if self.spec.missing else value

    def identifier(self, as_integer: bool) -> str:
        if not self.is_number(self.patient):
            return f"NULLIF(TRIM(CAST({self.raw(self.patient)} AS TEXT)), '')"
        return (
            f"CAST(CAST({self.raw(self.patient)} AS BIGINT) AS "
            f"{'BIGINT' if as_integer else 'TEXT'})"
        )

    def cell(self, name: str) -> str:
        """A number if it is stored as one, and otherwise text."""
        if not self.is_number(name):
            return self.text(name)
        return (
            self._unless_missing(name, f"CAST({self.raw(name)} AS BIGINT)")
            if self.is_integer(name)
            else self.number(name)
        )

    def among(self, name: str, values: list) -> str:
        """With a caution for those of the `values` that no row has."""
        condition = sql.among(raw := self.raw(name), values)
        if condition not in self._listed and not self.is_omop:
            self._listed.add(condition)
            absent = list(values)
            while absent:  # each query stops at its first row, so only the last can be slow
                some = f"""SELECT {sql.spelt(raw)} AS cell FROM {self.relation} AS s
                    WHERE {sql.among(raw, absent)} LIMIT 1"""
                if (found := self.engine.frame(some)).empty:
                    self.cautions.append(f"{self._where(name)} never has {listing(absent)}.")
                    break
                absent = [v for v in absent if found["cell"].iloc[0] not in spellings(v)]
        return condition

    def meets(self, conditions: dict[str, list]) -> str:
        return sql.every(self.among(name, values) for name, values in conditions.items())

    @property
    def wanted(self) -> str:
        dropped = (self.among(name, values) for name, values in self.spec.drop.items())
        return f"({self.meets(self.spec.keep)} AND NOT {sql.either(dropped)})"

    def distinct(self, name: str, **values: str) -> pd.DataFrame:
        """Each combination of the `values`, with its number of rows `n`."""
        columns = ", ".join(f"{value} AS {alias}" for alias, value in values.items())
        found = self.engine.frame(
            f"""SELECT {", ".join(values)}, COUNT(*) AS n FROM (SELECT {columns}
                FROM {self.rows}) AS v
            WHERE raw IS NOT NULL GROUP BY {", ".join(values)} LIMIT {MOST_SPELLINGS + 1}"""
        )
        if len(found) > MOST_SPELLINGS:
            raise InputError(
                f"{self._where(name)} has over {MOST_SPELLINGS:,} different values. Is it the "
                "right column?"
            )
        return found.sort_values(list(values), ignore_index=True)

    def _where(self, name: str) -> str:
        return f"Column {name!r} of the table {self.label!r}"

    def _looked_up(self, key: str, written: pd.Series, values: pd.Series, kind: str) -> str:
        rows = pd.DataFrame({"raw": written, "meaning": values}).dropna().astype({"meaning": kind})
        table = self.engine.put(f"{self.label}_spellings", rows)
        self.joins.append(f"LEFT JOIN {table} ON {table}.raw = {key}")
        return f"{table}.meaning"

    def day(self, name: str | None, *, year_as: str = "") -> str:
        """NULL for a gap, or for what is no date. `year_as` is a bare year's month and day."""
        if name is None:
            return "CAST(NULL AS INT)"
        if self.is_date(name):
            when = f"CAST({self.raw(name)} AS DATE)"
            if codes := [code[:10] for code in map(str, self.spec.missing) if ISO_DATE.match(code)]:
                when = f"CASE WHEN NOT {sql.among(when, codes)} THEN {when} END"
            return f"CAST(DATE_DIFF('DAY', DATE '1970-01-01', {when}) AS INT)"
        key = f"REGEXP_REPLACE({self.text(name)}, '{TIME_OF_DAY}', '')"
        found = self.distinct(name, raw=key)
        written = found["raw"].astype("str")
        years = written.str.fullmatch(r"\d{4}(\.0)?") & bool(year_as)
        rows = found["n"].to_numpy(int)
        days = parse_dates(written[~years], rows[~years], self.spec.date_format, self._where(name))
        if year_as == "07-01" and "%y" in (self.spec.date_format or ""):  # nobody is born tomorrow
            days = days.mask(days > sql.day(date.today()), days - 36_525)
        of_years = parse_dates(written[years].str[:4] + f"-{year_as}", rows[years], None, "")
        return self._looked_up(key, written, pd.concat([days, of_years]), "int32")

    def number(self, name: str | None) -> str:
        """NULL for a gap, or for what is no number."""
        if name is None:
            return "CAST(NULL AS DOUBLE)"
        if self.is_number(name):
            value = f"CAST({self.raw(name)} AS DOUBLE)"
            return self._unless_missing(name, f"CASE WHEN ABS({value}) < 1e300 THEN {value} END")
        written = self.distinct(name, raw=self.text(name))["raw"].astype("str").rename(name)
        values = parse_numbers(written, decimal=self.spec.decimal, semicolons=False)
        return self._looked_up(self.text(name), written, pd.Series(np.asarray(values)), "float64")

    def unreadable(self, name: str | None, value: str, kind: str, then: str = "set aside") -> Fault:
        """The fault of a cell that holds something, of which `value` made no date or number."""
        cell = self.text(name) if name else "NULL"
        parsed = (
            f"{value} IS NULL AND {cell} IS NOT NULL" if value.endswith(".meaning") else "FALSE"
        )
        return Fault(f"a {kind} that cannot be read", name, parsed, cell, CURES[kind], then)

    @property
    def rows(self) -> str:
        """For a FROM clause, once all the columns have been asked for."""
        return " ".join([f"{self.relation} AS s", *self.joins])
