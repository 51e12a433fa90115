"""The dashboard's pages: `index.html`, which names no patient, and one file for each provider."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casemix.data.cells import as_text, natural_order
from casemix.reports.templates import script_values, templates

TIERS = {"Very high": 0.01, "High": 0.05, "Raised": 0.2}  # the top shares of everyone scored
RISING = 1.25  # times the earlier risk
COUNTED = ("high", "rising", "due")
FEWEST_DESCRIBED = 5  # patients; the means of a smaller panel would describe a person
NO_PROVIDER = "No provider"
DATA = re.compile(r'<script id="data" type="application/json">(.*?)</script>', re.DOTALL)


@dataclass(frozen=True)
class Earlier:
    day: str
    risks: pd.Series  # by patient


@dataclass(frozen=True)
class Day:
    when: date
    spec: Any  # the cohort's [dashboard] table
    horizon: int  # days
    rows: pd.DataFrame  # the features, and what `spec` asks to show
    people: pd.DataFrame  # id, risk, any limits, and reasons
    labels: dict[str, str]  # of the model's predictors, from the strongest down
    flags: list[str]
    before: Earlier | None
    records_through: str | None


def earlier_risks(files: list[Path], when: date) -> Earlier | None:
    """From the last run's own pages, so that no one file has to hold everyone's risks.

    A second run for the same day keeps that day's comparison.
    """
    found, day = [], None
    for file in files:
        if (
            file.name.startswith("provider-")
            and file.is_file()
            and (data := DATA.search(file.read_text(encoding="utf-8")))
        ):
            page = json.loads(data[1])
            key, day = (
                ("before", page["since"])
                if page["asOf"] == when.isoformat()
                else ("risk", page["asOf"])
            )
            found.append(pd.Series(page["rows"][key], page["rows"]["id"], dtype=float))
    return Earlier(day, pd.concat(found)) if day and day < when.isoformat() else None


def file_name(provider: str) -> str:
    """The same from day to day, and different for names that differ only in case or signs."""
    plain = re.sub(r"[^a-z0-9]+", "-", provider.lower()).strip("-")[:40]
    return f"provider-{plain}-{sha256(provider.encode()).hexdigest()[:8]}.html"


def _everyone(day: Day) -> pd.DataFrame:
    rows, people, spec = day.rows, day.people.copy(), day.spec
    people["provider"] = as_text(rows["the provider"]).fillna(NO_PROVIDER)
    people["name"] = as_text(rows["the name"]) if spec.name else None
    people["age"] = rows.get("age")
    limits = [np.quantile(people["risk"], 1 - share) for share in TIERS.values()]
    people["tier"] = sum(people["risk"] <= limit for limit in limits)
    people["before"] = people["id"].map(day.before.risks) if day.before else np.nan
    people["rising"] = (people["risk"] >= RISING * people["before"]) & (people["tier"] < len(TIERS))
    people["due"] = False
    for n in range(len(spec.show)):
        people[f"shown_{n}"] = as_text(rows[f"shown {n}"])
    for n in range(len(spec.referrals)):
        people[f"referral_{n}"] = rows[f"referral {n}"].astype(float)
    for n, screening in enumerate(spec.screenings.values()):
        people[f"screening_{n}"] = rows[f"screening {n}"].astype(float)
        people["due"] |= ~(people[f"screening_{n}"] < screening.every)
    for n, name in enumerate(day.labels):
        values = rows[name].infer_objects()
        people[f"predictor_{n}"] = (
            values if values.dtype == "str" else values.astype(float).round(2)
        )
    return people.sort_values("risk", ascending=False, kind="stable")


def _providers(people: pd.DataFrame, day: Day) -> pd.DataFrame:
    people = people.assign(change=people["risk"] - people["before"])
    means = {f"predictor_{n}" for n in range(len(day.labels))} & set(people.select_dtypes("number"))
    table = people.groupby("provider").agg(
        patients=("risk", "size"),
        risk=("risk", "mean"),
        change=("change", "mean"),
        **{name: (name, "sum") for name in COUNTED},
        **{name: (name, "mean") for name in ("age", *sorted(means))},
    )
    table = table.astype(float).assign(patients=table["patients"])
    table.loc[table["patients"] < FEWEST_DESCRIBED, table.columns.drop("patients")] = np.nan
    table = table.loc[sorted(table.index, key=natural_order)].reset_index()
    return table.assign(file=table["provider"].map(file_name))


def _columns(table: pd.DataFrame) -> dict[str, list]:
    return {
        str(name): values.astype(object).where(values.notna(), None).tolist()
        for name, values in table.items()
    }


def pages(day: Day) -> Iterator[tuple[str, str]]:
    environment, spec, people = templates(), day.spec, _everyone(day)
    files = Path(__file__).parent
    style = (files / "dashboard.css").read_text(encoding="utf-8")
    shared = {
        "title": spec.title,
        "asOf": day.when.isoformat(),
        "since": day.before and day.before.day,
        "through": day.records_through,
        "horizon": day.horizon,
        "meanRisk": people["risk"].mean(),
        "tiers": [{"name": name, "share": share} for name, share in TIERS.items()],
        "predictors": [
            {"label": label, "flag": name in day.flags} for name, label in day.labels.items()
        ],
        "shown": list(spec.show),
        "referrals": list(spec.referrals),
        "referralDays": spec.referral_days,
        "screenings": [
            {"label": label, "every": own.every} for label, own in spec.screenings.items()
        ],
    }

    def page(view: str, **data: Any) -> str:
        script = script_values("dashboard_table.js", f"dashboard_{view}.js")
        return environment.get_template("dashboard.html").render(
            data=shared | data, when=day.when, style=style, **script
        )

    counted = people.assign(high=people["tier"] < 2)
    totals = {"patients": len(people)} | {name: int(counted[name].sum()) for name in COUNTED}
    yield "index.html", page("summary", rows=_columns(_providers(counted, day)), totals=totals)
    for provider, own in people.groupby("provider"):
        yield (
            file_name(str(provider)),
            page("panel", provider=provider, rows=_columns(own.drop(columns="provider"))),
        )
