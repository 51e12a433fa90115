"""Simulated health records of older patients, for the cohort in `psychiatric_cohort.toml`.

No real patient is in them. The rates are our own choice, and the drug products and the list that
stands in for the Beers criteria are made up.
"""

from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import write_table

DAYS, FIRST_DAY, LAST_DAY = 1127, date(2012, 1, 1), date(2015, 1, 31)
DAY = np.timedelta64(1, "D")
ICD10_FROM = date(2015, 10, 1)
PATIENTS_A_FILE = 250_000
# ICD-9, ICD-10, CCS category, prevalence, and the log rate ratio of a psychiatric stay.
MENTAL = [
    ("311", "F32.9", 657, 0.13, 0.4), ("300.00", "F41.9", 651, 0.07, 0.2),
    ("309.81", "F43.10", 651, 0.05, 0.4), ("290.0", "F03.90", 653, 0.05, 0.9),
    ("303.90", "F10.20", 660, 0.03, 0.7), ("295.90", "F20.9", 659, 0.016, 1.7),
    ("296.50", "F31.30", 657, 0.016, 1.7), ("293.0", "F05", 653, 0.008, 0.6),
    ("V62.84", "R45.851", 662, 0.006, 1.2),
]  # fmt: skip
OTHER = [
    ("401.9", "I10", 98, 30), ("250.00", "E11.9", 49, 18), ("272.4", "E78.5", 53, 18),
    ("496", "J44.9", 127, 8), ("428.0", "I50.9", 108, 6), ("724.2", "M54.5", 205, 10),
    ("530.81", "K21.9", 138, 9), ("042", "B20", 5, 0.1), ("780.01", "R40.20", 85, 0.2),
]  # fmt: skip
# Shares of the rows, for anyone and for a patient whose mental illness is severe.
STOPS = {
    323: (55, 30),
    130: (4, 16),
    131: (2, 4),
    170: (2, 3),
    118: (2, 2),
    125: (3, 10),
    502: (1, 20),
    407: (31, 15),
}
TESTS = {
    "80053": (60, 35),
    "85025": (25, 15),
    "82607": (7, 6),
    "80164": (0.2, 5),
    "86592": (1, 3),
    "80321": (0.5, 6),
    "80345": (0.1, 1),
    "80361": (1, 4),
    "83655": (0.1, 0.1),
    "80346": (0.5, 4),
    "80324": (0.2, 2),
    "80349": (0.2, 2),
    "80353": (0.3, 4),
    "70450": (3, 6),
}
DRUGS = pd.DataFrame(
    [
        ("P01", "CN609", "sertraline", 0), ("P02", "CN609", "citalopram", 0),
        ("P03", "CN601", "amitriptyline", 1), ("P04", "CN709", "quetiapine", 1),
        ("P05", "CN302", "lorazepam", 1), ("P06", "CV800", "lisinopril", 0),
        ("P07", "CV350", "simvastatin", 0), ("P08", "HS502", "metformin", 0),
        ("P09", "HS502", "glyburide", 1),
    ],
    columns=["product", "va_class", "ingredient", "listed"],
)  # fmt: skip


def simulate_events(
    folder: str | Path, patients: int = 60_000, *, end: date = LAST_DAY, seed: int = 1
) -> Path:
    """Write about 25 events a patient over 37 months, and return the path of their cohort file."""
    folder, start = Path(folder).expanduser(), end - timedelta(DAYS - 1)
    folder.mkdir(parents=True)
    for part, first in enumerate(range(0, patients, PATIENTS_A_FILE)):
        ids = np.arange(first, min(first + PATIENTS_A_FILE, patients)) + 100_001
        records = _Records(ids, start, 1 + patients // 2500, np.random.default_rng([seed, part]))
        for name in ("patients", "visits", "stays", "procedures", "fills", "scores"):
            (folder / name).mkdir(exist_ok=True)
            table = pa.table(getattr(records, name)())
            write_table(
                table,
                folder / name / f"{part:03}.parquet",
                row_group_size=250_000,
                store_schema=False,
            )
    for place, system in enumerate(["icd9cm", "icd10cm"]):
        codes = [(str(row[place]).replace(".", ""), row[2]) for row in [*MENTAL, *OTHER]]
        pd.DataFrame(codes, columns=[system, "ccs"]).to_csv(
            folder / f"ccs_{system}.csv", index=False
        )
    DRUGS.drop(columns="listed").to_csv(folder / "drugs.csv", index=False)
    DRUGS.query("listed == 1")[["product", "ingredient"]].to_csv(
        folder / "inappropriate_drugs.csv", index=False
    )
    text = (files("casemix.data") / "psychiatric_cohort.toml").read_text(encoding="utf-8")
    text = text.replace(f"start = {FIRST_DAY}", f"start = {start}").replace(
        f"end = {LAST_DAY}", f"end = {end}"
    )
    (folder / "cohort.toml").write_text(text, encoding="utf-8")
    return folder / "cohort.toml"


def _labels(codes: np.ndarray, labels: list) -> pa.Array:
    return pa.DictionaryArray.from_arrays(pa.array(codes.astype(np.int32), mask=codes < 0), labels)


class _Records:
    """A patient's conditions and severity are fixed, and drive the rate of every kind of event."""

    def __init__(self, ids: np.ndarray, start: date, teams: int, rng: np.random.Generator) -> None:
        self.ids = ids
        self.start = np.datetime64(start)
        self.teams = teams
        self.rng = rng
        n = len(ids)
        self.frailty = rng.normal(size=n)
        prevalence, effect = np.array([row[3:] for row in MENTAL]).T
        self.has = (
            rng.random((n, len(MENTAL))) < prevalence * np.exp(0.7 * self.frailty - 0.245)[:, None]
        )
        self.ill = self.has.any(1)
        self.log_rate = np.minimum(self.has @ effect + 0.4 * self.frailty, 5)
        self.severity = self.ill * (0.1 + 0.9 * self.log_rate.clip(0) / 5)
        self.lives = (1 + rng.exponential(9000 * np.exp(-0.3 * self.frailty))).astype(int)

    def _events(self, mean: np.ndarray | float) -> tuple[np.ndarray, np.ndarray, dict]:
        days = np.minimum(self.lives, DAYS)
        who = np.arange(len(days)).repeat(self.rng.poisson(mean * days / DAYS))
        when = self.start + DAY * self.rng.integers(days[who])
        order = np.argsort(when, kind="stable")  # records accrue by date, not by patient
        return who[order], when[order], {"patient_id": self.ids[who[order]], "date": when[order]}

    def _draw(self, shares: list, size: int) -> np.ndarray:
        return self.rng.choice(len(shares), size, p=np.divide(shares, sum(shares)))

    def _by_severity(self, shares: dict, who: np.ndarray) -> pa.Array:
        usual, severe = (
            self._draw([own[side] for own in shares.values()], len(who)) for side in (0, 1)
        )
        codes = np.where(self.rng.random(len(who)) < self.severity[who], severe, usual)
        return _labels(codes, list(map(str, shares)))

    def _diagnoses(
        self, who: np.ndarray, when: np.ndarray, mental: np.ndarray | float, present: float = 1
    ) -> pa.Array:
        codes = len(MENTAL) + self._draw([row[3] for row in OTHER], len(who))
        own = np.flatnonzero(self.ill[who] & (self.rng.random(len(who)) < mental))
        codes[own] = (
            self.has[who[own]] * self.rng.random((len(own), len(MENTAL)), np.float32)
        ).argmax(1)
        codes += (len(MENTAL) + len(OTHER)) * (when >= np.datetime64(ICD10_FROM))
        labels = [row[side] for side in (0, 1) for row in [*MENTAL, *OTHER]]
        return _labels(np.where(self.rng.random(len(who)) < present, codes, -1), labels)

    def patients(self) -> dict:
        n, rng = len(self.ids), self.rng

        def category(**shares: float) -> pa.Array:
            return _labels(self._draw(list(shares.values()), n), list(shares))

        shares = {
            "rural": 0.35,
            "married": 0.55,
            "homeless": 0.02,
            "lives_with_kin": 0.45,
            "service_connected": 0.4,
            "private_insurance": 0.3,
        }
        team = rng.integers(self.teams, size=n)
        return {
            "patient_id": self.ids,
            "name": "Simulated patient " + pd.Series(self.ids - 100_000).astype("str"),
            "birth_date": self.start
            - DAY * (365.25 * (62.5 + np.minimum(rng.gamma(2, 6, n), 38))).astype(int),
            "death_date": pa.array(self.start + DAY * self.lives, mask=self.lives >= DAYS),
            "sex": category(Male=96, Female=4),
            "race": category(White=78, Black=12, Other=10),
            "means_test": category(Exempt=80, Copay=20),
            "provider": _labels(team, [f"Team {number + 1}" for number in range(self.teams)]),
        } | {name: (rng.random(n) < share).astype(np.int8) for name, share in shares.items()}

    def visits(self) -> dict:
        who, when, columns = self._events(10.6 + 16 * self.severity)
        codes = {
            "dx1": self._diagnoses(who, when, 0.4),
            "dx2": self._diagnoses(who, when, 0.35, 0.6),
        }
        return columns | {"stop_code": self._by_severity(STOPS, who)} | codes

    def stays(self) -> dict:
        psychiatric = 0.012 * self.ill * np.exp(1.5 * self.log_rate.clip(max=4))
        who, when, columns = self._events(psychiatric + 0.3)
        mental, own = self.rng.random((2, len(who))) < [
            psychiatric[who] / (psychiatric[who] + 0.3),
            np.full(len(who), 0.7),
        ]
        ends = when + DAY * self.rng.geometric(0.2, len(who))
        return columns | {
            "discharged": pa.array(ends, mask=ends >= self.start + DAY * DAYS),
            "hospital": _labels(1 - own, ["own", "community"]),
            "specialty": _labels(np.where(own, mental, -1), ["medicine", "psychiatry"]),
            "disposition": _labels(self._draw([9, 1], len(who)), ["home", "nursing home"]),
            "dx1": self._diagnoses(who, when, mental),
            "dx2": self._diagnoses(who, when, 0.5),
        }

    def procedures(self) -> dict:
        who, _, columns = self._events(2 + 3 * self.severity)
        return columns | {"cpt": self._by_severity(TESTS, who)}

    def fills(self) -> dict:
        who, _, columns = self._events(5.5 + 5 * self.ill)
        product = self._draw([0, 0, 0, 0, 0, 35, 35, 24, 6], len(who))
        usual = (self.ids[who] % 3 + self.rng.integers(2, size=len(who)) * 2) % 5
        product = np.where(self.ill[who] & (self.rng.random(len(who)) < 0.55), usual, product)
        supply = np.array([30, 60, 90], np.int16)[self._draw([3, 1, 6], len(who))]
        return columns | {
            "product": _labels(product, list(DRUGS["product"])),
            "days_supply": supply,
        }

    def scores(self) -> dict:
        who, _, columns = self._events(3 + 4 * self.ill)
        kind = self._draw([2, 1, 2, 2], len(who))
        level = 0.7 * self.frailty[who] + 0.7 * self.rng.normal(size=len(who))
        value = np.where(
            kind < 2, 100 / (1 + np.exp(-1.7 * level)), self.rng.integers(7, size=len(who))
        )
        return columns | {
            "score": _labels(kind, ["CAN90", "CAN365", "PHQ2", "AUDITC"]),
            "value": value.round(),
        }
