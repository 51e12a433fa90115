"""Rows that could not be used: counted in the summary, and named in `faults.csv`."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from casemix.cohorts.engines import Engine
from casemix.data.errors import InputError

NAMED = 1000  # rows for each fault of each table
ALWAYS_BORNE = 10  # faulty rows, however small the table
CURES = {
    "date": "Correct them, list codes for unknown under `missing`, or give `date_format`.",
    "number": "Correct them, or list codes for unknown under `missing`.",
    "patient": "Check that the tables spell patients alike, leading zeros included.",
}


class Fault(NamedTuple):
    what: str
    column: str | None
    condition: str  # SQL
    value: str  # SQL for the cell at fault
    cure: str = ""  # without one, no number of such rows is refused
    consequence: str = "set aside"


@dataclass
class Faults:
    engine: Engine
    most_faulty: float
    counts: list[dict] = field(default_factory=list)
    _named: list[pd.DataFrame] = field(default_factory=list)

    def find(self, table: str, rows: str, patient: str, total: int, faults: list[Fault]) -> None:
        """A row counts under the first of the `faults` that it has. Too many are refused."""
        faults = [fault for fault in faults if fault.condition != "FALSE"]
        which = " ".join(f"WHEN {fault.condition} THEN {n}" for n, fault in enumerate(faults))
        value = " ".join(f"WHEN {f.condition} THEN CAST({f.value} AS TEXT)" for f in faults)
        found = self.engine.frame(
            f"""SELECT * FROM (
                SELECT *, COUNT(*) OVER (PARTITION BY fault) AS n,
                    ROW_NUMBER() OVER (PARTITION BY fault ORDER BY patient, cell) AS place
                FROM (
                    SELECT CASE {which} END AS fault, CAST({patient} AS TEXT) AS patient,
                        CASE {value} END AS cell
                    FROM {rows} WHERE CASE {which} END IS NOT NULL
                ) AS faulty
            ) AS numbered WHERE place <= {NAMED} ORDER BY fault, place"""
        )
        for number, own in found.groupby("fault"):
            fault, count = faults[int(str(number))], int(own["n"].iloc[0])
            about = {"table": table, "column": fault.column or "", "fault": fault.what}
            borne = min(max(ALWAYS_BORNE, self.most_faulty * total), total - (self.most_faulty < 1))
            if fault.cure and count > borne:
                raise InputError(
                    f"The table {table!r} has {fault.what} in column {fault.column!r}, in "
                    f"{count:,} of its {total:,} rows. {fault.cure} To go on without them, and "
                    f"have them listed, raise `most_faulty` above {self.most_faulty:g}."
                )
            self.counts.append(about | {"rows": count, "consequence": fault.consequence})
            named = {"patient": own["patient"].astype("str"), "value": own["cell"].astype("str")}
            self._named.append(pd.DataFrame(about | named))

    @property
    def named(self) -> pd.DataFrame:
        empty = pd.DataFrame(columns=["table", "column", "fault", "patient", "value"], dtype="str")
        return pd.concat([empty, *self._named], ignore_index=True)
