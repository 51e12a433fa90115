"""The simulated psychiatric cohort in vectorised pandas: `cohort_pandas.py FOLDER DESIGN`.

It reads only the columns that it needs, matches each distinct code once, narrows to the patients at
risk early, and loops over no patient. It makes casemix's checks and draws, so the tables agree.
"""

import hashlib
import os
import sys
import tomllib

import numpy as np
import pandas as pd

os.chdir(sys.argv[1])
with open("cohort.toml", "rb") as file:
    STUDY = tomllib.load(file)
START, END, DAY = pd.Timestamp(STUDY["start"]), pd.Timestamp(STUDY["end"]), pd.Timedelta(days=1)
PRIME = 2**31 - 1


def read(name):
    table = pd.read_parquet(name, to_pandas_kwargs={"date_as_object": False})
    return table.rename(columns={"patient_id": "patient"})


patients = read("patients").drop(columns=["name", "provider"]).drop_duplicates("patient")
patients = patients.set_index("patient")
tables = {name: read(name) for name in ("visits", "stays", "procedures", "fills", "scores")}
for name, table in tables.items():
    sound = table["date"] >= table["patient"].map(patients["birth_date"])
    tables[name] = table[sound & (table["days_supply"] >= 0 if name == "fills" else True)]
visits, stays, procedures, fills, scores = tables.values()
stays["known"] = stays["discharged"]

ccs = pd.read_csv("ccs_icd9cm.csv", dtype=str).set_index("icd9cm")["ccs"].astype(int)
written = pd.Series(pd.concat([visits["dx1"], visits["dx2"]]).dropna().unique())
plain = written.str.replace(".", "")
category = plain.map(ccs)
DIAGNOSES = {
    "mental": category.between(650, 663) | (category == 670),
    "physical": category < 650,
    "hiv": category == 5,
    "alcohol_disorder": category == 660,
    "psychosis": category == 659,
    "bipolar_disorder": plain.str[:4].between("2964", "2968"),
    "delirium": plain.str[:3].between("291", "293") | (plain == "78009"),
    "self_harm": category == 662,
    "dementia": category == 653,
    "brain_injury": category == 85,
}
DIAGNOSES = {name: written[taken] for name, taken in DIAGNOSES.items()}
drugs = pd.read_csv("drugs.csv").set_index("product")
mental_drugs = drugs.index[drugs["va_class"].str.match("CN302|CN6|CN7")]
listed_drugs = pd.read_csv("inappropriate_drugs.csv")["product"]


def diagnosed(table, name):
    return table["dx1"].isin(DIAGNOSES[name]) | table["dx2"].isin(DIAGNOSES[name])


def psychiatric(table):
    own = table["hospital"] == "own"
    return (own & (table["specialty"] == "psychiatry")) | (
        ~own & table["dx1"].isin(DIAGNOSES["mental"])
    )


mental_rows = pd.concat(
    [
        t.loc[diagnosed(t, "mental"), t.columns.intersection(["patient", "date", "known"])]
        for t in (visits, stays.dropna(subset="known"))
    ]
)
mental_fills = fills.loc[fills["product"].isin(mental_drugs), ["patient", "date"]]


def age(birth, on):
    return (on.dt.year - birth.dt.year) - (
        on.dt.month * 100 + on.dt.day < birth.dt.month * 100 + birth.dt.day
    )


def during(table, first, last):
    inside = table["date"].between(first, last)
    return table[inside & ~(table["known"] > last)] if "known" in table else table[inside]


def at_risk(people, first, last):
    counts = during(mental_rows, first, last)["patient"].value_counts()
    treated = during(mental_fills, first, last)["patient"]
    return people[people.index.isin(counts.index[counts >= 2]) | people.index.isin(treated)]


def uses(people, first, last):
    parts = (
        during(t[t.columns.intersection(["patient", "date", "known"])], first, last)
        for t in (visits, stays.dropna(subset="known"), procedures, fills)
    )
    return pd.concat(t.loc[t["patient"].isin(people.index), ["patient", "date"]] for t in parts)


def draws(ids):
    return pd.Series([int(hashlib.md5(f"1:{i}".encode()).hexdigest()[:8], 16) for i in ids], ids)


def by_the_paper():
    people = patients[age(patients["birth_date"], patients["death_date"].fillna(END)) >= 65]
    people = at_risk(people, START, END)
    rows = uses(people, START, END)
    dates = rows.groupby("patient")["date"]
    rows = rows[
        rows["date"].between(dates.transform("min") + 365 * DAY, dates.transform("max") - 90 * DAY)
    ]
    draw, days = rows["patient"].map(draws(people.index)), (rows["date"] - START).dt.days
    key = (((draw + days * 1103515245) % PRIME) ** 2 + draw) % PRIME
    first = (key**2 % PRIME * 65536 + days).groupby(rows["patient"]).min() % 65536
    return START + first * DAY


def at_landmark(t):
    people = patients[~(patients["death_date"] <= t)]
    people = at_risk(
        people[age(people["birth_date"], pd.Series(t, people.index)) >= 65], t - 364 * DAY, t
    )
    return pd.Series(t, people.index[people.index.isin(uses(people, t - 364 * DAY, t)["patient"])])


def baseline(table, index):
    if index.min() == index.max():
        table = during(table, index.min() - 364 * DAY, index.min())
    t = table["patient"].map(index)
    inside = (table["date"] <= t) & (table["date"] > t - 365 * DAY)
    inside &= table["known"] <= t if "known" in table else True
    return table[inside].assign(ago=(t[inside] - table["date"][inside]).dt.days)


def days_covered(rows):
    rows = rows.assign(day=-rows["ago"], kind=rows["product"].map(drugs["ingredient"]))
    rows = rows.sort_values(["patient", "kind", "day"])
    keys, supply = [rows["patient"], rows["kind"]], rows["days_supply"].astype(int)
    total = supply.groupby(keys).cumsum()
    rows["ends"] = total + (rows["day"] - 1 - total + supply).groupby(keys).cummax()
    rows = rows.assign(after=rows["ends"] - supply).sort_values(["patient", "after"])
    before = rows.groupby("patient")["ends"].cummax().groupby(rows["patient"]).shift()
    new = (rows["ends"].clip(upper=0) - np.fmax(rows["after"], before)).clip(lower=0)
    span = rows.groupby("patient")["day"].agg(["min", "max"])
    share = new.groupby(rows["patient"]).sum() / (1 - span["min"])
    return share[(span["max"] > span["min"]) & (span["min"] <= -90)]


def features(index):
    seen, stayed, tested, filled, scored = (baseline(table, index) for table in tables.values())
    people = patients.loc[index.index]
    out = {"index_date": index, "age": age(people["birth_date"], index), "race": people["race"]}
    out |= {"female": people["sex"] == "Female", "pays_copay": people["means_test"] == "Copay"}
    out |= dict(people.select_dtypes("int8").items())

    def count(rows, taken):
        return rows["patient"][taken].value_counts().reindex(index.index, fill_value=0)

    stop = seen["stop_code"].astype("category")
    for name, code in {"ed": "130", "urgent": "131"}.items():
        for window, days in {"1_month": 30, "3_months": 90, "1_year": 365}.items():
            out[f"{name}_visits_{window}"] = count(seen, (stop == code) & (seen["ago"] < days))
    for name, code in {
        "primary_care": "323",
        "home_primary_care": "170",
        "home_health": "118",
    }.items():
        out[f"{name}_visits"] = count(seen, stop == code)
    social = seen[stop == "125"]
    out["mental_social_work_visits"] = count(social, diagnosed(social, "mental"))
    out["other_social_work_visits"] = count(social, social["dx1"].isin(DIAGNOSES["physical"]))
    out["nursing_home"] = count(stayed, stayed["disposition"] == "nursing home") > 0
    out["previous_admission"] = count(stayed, psychiatric(stayed)) > 0
    codes = pd.concat(
        t[["patient", c]].set_axis(["patient", "code"], axis=1)
        for t in (seen, stayed)
        for c in ("dx1", "dx2")
    )
    codes = codes.dropna().astype({"code": "category"}).drop_duplicates()
    out["mental_diagnoses"] = count(codes, codes["code"].isin(DIAGNOSES["mental"]))
    for name in list(DIAGNOSES)[2:]:
        out[name] = count(codes, codes["code"].isin(DIAGNOSES[name])) > 0
    cpt = tested["cpt"].astype("category")
    for name, events in STUDY["events"].items():
        if "cpt" in events:
            ends = [entry.split("-") for entry in np.atleast_1d(events["cpt"])]
            listed = [str(n) for own in ends for n in range(int(own[0]), int(own[-1]) + 1)]
            out[name] = count(tested, cpt.isin(listed)) > 0
    out["days_covered"] = days_covered(filled[filled["product"].isin(mental_drugs)])
    out["inappropriate_fills"] = count(filled, filled["product"].isin(listed_drugs))
    out["no_inappropriate_fill"] = out["inappropriate_fills"] == 0
    for name, code in {"can_90_days": "CAN90", "can_1_year": "CAN365"}.items():
        own = scored[scored["score"] == code].sort_values(["date", "value"])
        out[name] = own.drop_duplicates("patient", keep="last").set_index("patient")["value"]
    out["can_90_days_over_90"] = 1.0 * (out["can_90_days"] > 90)
    later = stays[psychiatric(stays)]
    out["admitted"] = (
        count(later, (later["date"] - later["patient"].map(index)).between(DAY, 90 * DAY)) > 0
    )
    return pd.DataFrame(out, index.index)


landmarks = pd.date_range(START + 365 * DAY, END - 90 * DAY, freq="90D")
indexes = [by_the_paper()] if sys.argv[2] == "paper" else map(at_landmark, landmarks)
cohort = pd.concat(map(features, indexes))
held = cohort.index.map(draws(cohort.index.unique()) % 10_000 < 5000).to_numpy(bool)
cohort[~held].reset_index().to_parquet("pandas_development.parquet")
cohort[held].reset_index().to_parquet("pandas_validation.parquet")
