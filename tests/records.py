"""Small random records, a cohort of them, and the same cohort by a plain loop over patients."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

START, END = date(2015, 1, 1), date(2016, 3, 31)
BASELINE, FOLLOW_UP = 120, 30
LANDMARKS = [date(2015, 7, 1), date(2015, 10, 20), date(2016, 2, 29)]
DRUGS = pd.DataFrame({"ndc": ["01", "02", "03", "04"], "what": ["a", "a", "b", None], "class": "N"})
MOOD = {9: ["296.4", "29650", "296.89"], 10: ["F31.0", "f319"]}
OTHER = {9: ["296.3", "296.9", "401.9", "E950"], 10: ["F32.9", "F30", "I10", "E95.0"]}


def records(seed, n=150):
    rng = np.random.default_rng(seed)
    # Half the dates are on a window's edge, or a day from it.
    edges = [
        t + timedelta(d + e)
        for t in LANDMARKS
        for d in (-BASELINE, -60, -14, 0, FOLLOW_UP)
        for e in (-1, 0, 1)
    ]
    edges = [day for day in edges if day <= END]

    def days(size):
        anywhere = [
            START + timedelta(int(d)) for d in rng.integers((END - START).days + 1, size=size)
        ]
        return np.where(rng.random(size) < 0.5, rng.choice(edges, size), anywhere)

    def sometimes(values, share):
        return np.where(rng.random(len(values)) < share, values, None)

    def events(size):
        return pd.DataFrame(
            {"id": [f"p{i:03}" for i in rng.integers(n, size=size)], "day": days(size)}
        )

    def codes(versions):
        return [rng.choice(MOOD[v] + OTHER[v]) for v in versions]

    born = [
        date(1950, 7, 1),
        date(1950, 7, 2),
        date(1948, 2, 29),
        date(1940, 5, 5),
        date(1960, 1, 1),
    ]
    people = pd.DataFrame({"id": [f"p{i:03}" for i in range(n)], "born": rng.choice(born, n)})
    people = people.assign(since=START, died=None, left=None, ward=rng.choice(["x", "y", None], n))
    moved = people[: n // 2].assign(since=days(n // 2) + timedelta(1), ward="Z")
    moved = moved.assign(died=sometimes(days(n // 2), 0.3), left=sometimes(days(n // 2), 0.3))

    visits, stays, fills, scores = events(12 * n), events(2 * n), events(12 * n), events(4 * n)
    version = rng.choice([9, 10], len(visits))
    visits = visits.assign(version=version, dx1=codes(version), dx2=sometimes(codes(version), 0.6))
    visits["clinic"] = rng.choice([130, 131, 323], len(visits))
    version = np.where(stays.day < date(2015, 10, 1), 9, 10)
    stays = stays.assign(
        dx1=codes(version), dx2=codes(version), unit=rng.choice(["Psychiatry", "other"], len(stays))
    )
    stays["out"] = sometimes(
        stays.day + [timedelta(int(d)) for d in rng.integers(3, size=len(stays))], 0.9
    )
    fills = fills.assign(
        ndc=rng.choice(DRUGS.ndc, len(fills)), supply=rng.choice([0, 7, 30, 30, 45], len(fills))
    )
    scores["value"] = rng.integers(80, 100, len(scores))
    return {
        "people": pd.concat([people, moved], ignore_index=True),
        "visits": visits,
        "stays": stays,
        "fills": fills,
        "scores": scores,
    }


def cohort(tables, **keys):
    """`tables` are frames, or the names of tables."""
    icd = {"icd": ["dx1", "dx2"]}
    return {
        "patient": "id",
        "start": START,
        "end": END,
        "landmarks": LANDMARKS,
        "baseline_days": BASELINE,
        "active_days": 60,
        "min_age": 65,
        "patients": {
            "table": tables["people"],
            "birth": "born",
            "death": "died",
            "left": "left",
            "known": "since",
        },
        "tables": {
            "visits": {
                "table": tables["visits"],
                "date": "day",
                "codes": icd | {"clinic": "clinic"},
                "system_column": "version",
            },
            "stays": {
                "table": tables["stays"],
                "date": "day",
                "known": "out",
                "codes": icd | {"specialty": "unit"},
                "icd10_from": "2015-10-01",
            },
            "fills": {
                "table": tables["fills"],
                "date": "day",
                "codes": {"ndc": "ndc"},
                "supply": "supply",
                "delay": 1,
            },
            "scores": {
                "table": tables["scores"],
                "date": "day",
                "kind": "scores",
                "value": "value",
            },
        },
        "drugs": {"file": DRUGS, "code": "ndc", "ingredient": "what", "drug_class": "class"},
        "events": {
            "mood": {"icd9": "296.4-296.8", "icd10": "F31"},
            "urgent_mood": {"like": "mood", "tables": "visits", "where": {"clinic": [130, 131]}},
            "urgent": {"clinic": "130-131"},
            "drug": {"drug_class": "n"},
            "stay": [
                {"specialty": "psychiatry"},
                {"tables": "stays", "like": "mood", "principal": True},
            ],
        },
        "at_risk": [{"count": "mood", "at_least": 2}, {"any": "stay", "days": 14}],
        "outcome": {"name": "y", "events": "stay", "days": FOLLOW_UP},
        "features": {
            "stayed": {"any": "stay"},
            "lately": {"any": "urgent", "days": 14},
            "urgent": {"count": "urgent_mood", "days": 60},
            "days": {"days_with": "visits"},
            "moods": {"distinct": "mood"},
            "since": {"days_since": "stay"},
            "just_out": {"days_since": "stay", "at_most": 20},
            "long_out": {"days_since": "stay", "above": 20},
            "score": {"latest": "scores"},
            "high": {"latest": "scores", "above": 90},
            "pdc": {"days_covered": "drug"},
            "covered": {"days_covered": "drug", "period": "window", "days": 60},
            "ward": {"patient": "ward"},
        },
    } | keys


def _moods(row, version):
    return {(version, code) for code in (row.dx1, row.dx2) if code in MOOD[version]}


def _stay_version(row):
    return 9 if row.day < date(2015, 10, 1) else 10


def _is_stay(row):
    return row.unit == "Psychiatry" or row.dx1 in MOOD[_stay_version(row)]


def _covered_days(fills, t):
    covered, free_from = set(), {}
    for fill in sorted(fills, key=lambda fill: fill.day):
        kind = {"01": "a", "02": "a"}.get(fill.ndc, fill.ndc)
        first = max(fill.day, free_from.get(kind, fill.day))
        covered |= {first + timedelta(d) for d in range(fill.supply)}
        free_from[kind] = first + timedelta(fill.supply)
    return sum(day <= t for day in covered)


class Patient:
    def __init__(self, tables, who):
        self.id = who
        self.rows = {name: list(t[t.id == who].itertuples()) for name, t in tables.items()}

    def seen(self, table, t, days=BASELINE):
        known = {"stays": lambda r: r.out or date.max, "fills": lambda r: r.day + timedelta(1)}
        when = known.get(table, lambda r: r.day)
        return [r for r in self.rows[table] if 0 <= (t - r.day).days < days and when(r) <= t]

    def uses(self, t, days):
        return [r.day for table in ("visits", "stays", "fills") for r in self.seen(table, t, days)]

    def moods(self, t, days=BASELINE):
        found = [_moods(r, r.version) for r in self.seen("visits", t, days)]
        return [
            own
            for own in found + [_moods(r, _stay_version(r)) for r in self.seen("stays", t, days)]
            if own
        ]

    def record(self, t):
        return max((r for r in self.rows["people"] if r.since <= t), key=lambda r: r.since)

    def age(self, t):
        born = self.rows["people"][0].born
        return t.year - born.year - ((t.month, t.day) < (born.month, born.day))

    def at_risk(self, t, days):
        return len(self.moods(t, days)) >= 2 or any(map(_is_stay, self.seen("stays", t, 14)))

    def included(self, t):
        record = self.record(t)
        present = (record.died or date.max) > t and (record.left or date.max) >= t
        return present and self.age(t) >= 65 and self.at_risk(t, BASELINE) and self.uses(t, 60)

    def days_for_the_paper(self):
        died, whole = self.record(date.max).died or END, (END - START).days + 1
        if self.age(died) < 65 or not self.at_risk(END, whole):
            return set()
        uses = self.uses(END, whole)
        return {
            d
            for d in uses
            if (d - min(uses)).days >= BASELINE and (max(uses) - d).days >= FOLLOW_UP
        }

    def row(self, t):
        stays, fills = list(filter(_is_stay, self.seen("stays", t))), self.seen("fills", t)
        score = max(((r.day, r.value) for r in self.seen("scores", t)), default=(0, None))[1]
        period = (t - min((r.day for r in fills), default=t)).days + 1
        followed_to = min(
            t + timedelta(FOLLOW_UP), (self.record(date.max).died or END) + timedelta(31)
        )
        eligible = len({r.day for r in fills}) > 1 and period >= 91
        return {
            "patient": self.id,
            "index_date": t,
            "age": self.age(t),
            "stayed": int(bool(stays)),
            "lately": int(any(r.clinic < 200 for r in self.seen("visits", t, 14))),
            "urgent": sum(
                r.clinic < 200 and bool(_moods(r, r.version)) for r in self.seen("visits", t, 60)
            ),
            "days": len({r.day for r in self.seen("visits", t)}),
            "moods": len(set().union(*self.moods(t))),
            "since": min(((t - r.day).days for r in stays), default=None),
            "just_out": int(any((t - r.day).days <= 20 for r in stays)),
            "long_out": int(all((t - r.day).days > 20 for r in stays)),
            "score": score,
            "high": score and int(score > 90),
            "pdc": _covered_days(fills, t) / period if eligible else None,
            "covered": _covered_days(self.seen("fills", t, 60), t) / 60,
            "ward": self.record(t).ward,
            "y": int(any(_is_stay(r) and t < r.day <= followed_to for r in self.rows["stays"])),
        }


def everyone(tables):
    return {who: Patient(tables, who) for who in tables["people"].id.unique()}


def both_sides(built):
    return pd.concat([built.table(name).assign(side=name) for name in built.summary["rows"]])


def assert_same(found, expected):
    found, expected = (
        t[list(expected)].sort_values(["index_date", "patient"], ignore_index=True)
        for t in (found, expected)
    )
    assert len(expected) > 10
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-12)
