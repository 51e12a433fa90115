"""Cohorts as users meet them: one file builds the training table and any day's scoring table."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import tomli_w
from pyarrow.parquet import ParquetWriter

from casemix.cohorts.build import HELD_OUT, Builder
from casemix.cohorts.engines import open_engine
from casemix.cohorts.sources import is_file_name
from casemix.cohorts.spec import CohortSpec, Feature
from casemix.data.errors import InputError
from casemix.data.files import beside, read_toml
from casemix.data.folders import new_results
from casemix.data.reading import DEFINITIONS
from casemix.data.writing import as_spreadsheet_text
from casemix.reports.findings import bullets


@dataclass(frozen=True, repr=False)
class BuiltCohort:
    """Print it for the attrition, the faults and the cautions."""

    folder: Path
    summary: dict[str, Any]
    attrition: pd.DataFrame

    @property
    def trusted(self) -> bool:
        return bool(self.summary["trusted"])

    def table(self, name: str = "development") -> pd.DataFrame:
        """The development, validation or scoring rows."""
        rows = pd.read_parquet(self.folder / f"{name}.parquet")
        rows.attrs = {"definitions": self.summary["definitions"]}  # for a model to remember
        return rows

    def __repr__(self) -> str:
        counts, dates = total_attrition(self.attrition), self.attrition["index_date"].nunique()
        counts = counts.assign(all=counts.sum(axis=1))
        counts = counts if "validation" in self.summary["rows"] else counts[["all"]]
        title = f"Patients, added up over {dates} landmarks" if dates > 1 else "Patients"
        table = counts.rename_axis(None).map("{:,}".format).to_string()
        faults = [*fault_sentences(self.summary), "faults.csv names their patients."]
        return "\n\n".join(
            [
                f"{title}\n{table}",
                *bullets("NOT TO BE TRUSTED.", self.summary["problems"]),
                *bullets("Cautions", self.summary["cautions"]),
                *bullets("Faults", faults if len(faults) > 1 else []),
            ]
        )


def total_attrition(attrition: pd.DataFrame) -> pd.DataFrame:
    return attrition.groupby("step", sort=False)[["development", "validation"]].sum()


def fault_sentences(summary: dict[str, Any]) -> list[str]:
    return [
        f"{f['table']}, column {f['column']}: {f['rows']:,} with {f['fault']} ({f['consequence']})."
        for f in summary["faults"]
    ]


class Cohort(CohortSpec):
    """From patients and events to one row a patient and index date; see docs/cohorts.md."""

    def build(
        self,
        folder: str | Path,
        *,
        as_of: date | str | None = None,
        sql: bool = False,
        overwrite: bool = False,
    ) -> BuiltCohort:
        """Write the development and validation tables or, `as_of` a day, the table to score."""
        folder, started = Path(folder).expanduser(), time.perf_counter()
        summary: dict[str, Any] = {"model": "cohort"}
        with (
            new_results(folder, summary, overwrite=overwrite, private=True) as draft,
            self.opened(as_of) as builder,
        ):
            rows = self._write_rows(builder, draft)
            attrition = pd.DataFrame(builder.design.attrition)
            if not sum(rows.values()):
                left = total_attrition(attrition).sum(axis=1)
                raise InputError(f"Nobody is left in the cohort after the step {left.idxmin()!r}.")
            tables = {
                "attrition": attrition,
                "codes": builder.events.code_table(),
                "faults": builder.faults.named,
            }
            for name, table in tables.items():
                as_spreadsheet_text(table).to_csv(draft / f"{name}.csv", index=False)
            if sql:
                (draft / "cohort.sql").write_text(builder.engine.script(), encoding="utf-8")
            if not as_of:
                (draft / "study.toml").write_text(
                    tomli_w.dumps(self._study(rows)), encoding="utf-8"
                )
            for file in draft.iterdir():
                file.chmod(0o600)
            summary |= builder.facts | {"rows": rows, "rows_used": sum(rows.values())}
            summary |= {
                "seconds": round(time.perf_counter() - started, 1),
                "versions": {"casemix": version("casemix")},
            }
        return BuiltCohort(folder, summary, attrition)

    @contextmanager
    def opened(
        self, as_of: date | str | None = None, more: Mapping[str, Feature] = {}
    ) -> Iterator[Builder]:
        try:
            day = (
                None if as_of is None else date.fromisoformat(str(as_of).removesuffix(" 00:00:00"))
            )
        except ValueError:
            raise InputError(
                f"Write the date {as_of!r} as year-month-day, as in 2015-01-31."
            ) from None
        with open_engine(self) as engine:
            yield Builder(engine, self, day, more)

    def _write_rows(self, builder: Builder, folder: Path) -> dict[str, int]:
        parts = (
            ["scoring"]
            if builder.as_of
            else ["development", "validation"][: 1 + (self.validation > 0)]
        )
        rows, writers = dict.fromkeys(parts, 0), {}
        definitions = {DEFINITIONS: json.dumps(builder.definitions())}
        with ExitStack() as stack:
            for batch in builder.batches():
                for side, part in enumerate(parts):
                    own = batch.filter(pc.equal(batch[HELD_OUT], side)) if len(parts) > 1 else batch
                    own = own.drop_columns(HELD_OUT)
                    if part not in writers:
                        schema = pa.schema(own.schema, definitions)
                        writers[part] = stack.enter_context(
                            ParquetWriter(folder / f"{part}.parquet", schema)
                        )
                    writers[part].write_table(own)
                    rows[part] += len(own)
        return rows

    def _study(self, rows: dict[str, int]) -> dict[str, Any]:
        """A risk study of the tables, to run as it is or to copy and change."""
        files = {"data": "development.parquet"} | (
            {"validation": "validation.parquet"} if rows.get("validation") else {}
        )
        return (
            {"model": "risk"}
            | files
            | {"formula": f"{self.outcome.name} ~ .", "group": "patient", "exclude": ["index_date"]}
        )


def read_cohort(path: str | Path) -> Cohort:
    """Read and check a cohort file. Its paths are relative to the file."""
    path = Path(path).expanduser()
    keys = read_toml(path)
    database = str(keys.get("database", ""))

    def files(name: Any) -> Any:
        return [*map(files, name)] if isinstance(name, list) else str(beside(path, str(name)))

    def located(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: located(own, name) for name, own in value.items()}
        if key == "file" or (key == "table" and (not database or is_file_name(value))):
            return files(value)
        return [located(own) for own in value] if isinstance(value, list) else value

    own_files = [
        "ccs",
        *["omop"] * (not database),
        *["database"] * database.endswith((".duckdb", ".db")),
    ]
    parts = {
        key: located(keys[key]) for key in ("patients", "tables", "drugs", "events") if key in keys
    }
    return Cohort(**keys | parts | {key: files(keys[key]) for key in own_files if key in keys})
