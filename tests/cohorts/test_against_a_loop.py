from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from records import LANDMARKS, assert_same, both_sides, cohort, everyone, records
from scipy.stats import chisquare

import casemix as cm


@pytest.mark.parametrize("seed", range(3))
def test_landmarks(seed, tmp_path):
    tables = records(seed)
    built = cm.Cohort(**cohort(tables)).build(tmp_path / "out")
    rows = [own.row(t) for own in everyone(tables).values() for t in LANDMARKS if own.included(t)]
    found = both_sides(built)
    assert_same(found, pd.DataFrame(rows))
    assert found.groupby("patient").side.nunique().eq(1).all()
    counts = built.attrition.groupby("step")[["development", "validation"]].sum().sum(axis=1)
    assert counts["Used care in the last 60 days"] == len(found)
    assert counts["Of them, had the outcome"] == found.y.sum()


@pytest.mark.parametrize("seed", range(2))
def test_the_papers_design(seed, tmp_path):
    tables = records(seed)
    found = both_sides(
        cm.Cohort(**cohort(tables, design="paper", landmarks=None)).build(tmp_path / "out")
    )
    people = everyone(tables)
    allowed = {who: days for who, own in people.items() if (days := own.days_for_the_paper())}
    assert sorted(found.patient) == sorted(allowed)
    drawn = dict(zip(found.patient, found.index_date, strict=True))
    assert all(t in allowed[who] for who, t in drawn.items())
    assert_same(found, pd.DataFrame(people[who].row(t) for who, t in drawn.items()))


def test_the_index_date_is_uniform_over_days_of_use_and_follows_the_seed(tmp_path):
    days = [0, 400, 400, 400, 401, 402, 500, 600, 900]
    visits = pd.DataFrame(
        {
            "id": np.arange(5000).repeat(9),
            "day": [date(2010, 1, 1) + timedelta(d) for d in days] * 5000,
        }
    )
    keys = {
        "patient": "id",
        "start": "2010-01-01",
        "end": "2012-06-20",
        "design": "paper",
        "steady": False,
        "validation": 0.3,
        "patients": {"table": visits[["id"]].drop_duplicates()},
        "tables": {"visits": {"table": visits, "date": "day"}},
        "outcome": {"events": "visits"},
        "features": {"n": {"count": "visits"}},
    }
    first, second = (
        both_sides(cm.Cohort(**keys, seed=s).build(tmp_path / str(s))).set_index("patient")
        for s in (1, 2)
    )
    counts = pd.crosstab(first.index_date, first.side)
    assert len(counts) == 5
    assert chisquare(counts.values.ravel(), [700, 300] * 5).pvalue > 0.001
    assert (first.index_date == second.index_date[first.index]).mean() == pytest.approx(
        0.2, abs=0.025
    )


@pytest.mark.parametrize("seed", range(3))
def test_nothing_after_the_index_date_matters_and_scoring_agrees(seed, tmp_path):
    tables, other, t = records(seed), records(seed + 10), LANDMARKS[1]

    def until_t(name, table):
        return table["since" if name == "people" else "day"] <= t

    past = {name: table[until_t(name, table)].copy() for name, table in tables.items()}
    past["stays"].loc[past["stays"].out.fillna(date.max) > t, ["out", "dx1", "unit"]] = (
        None,
        "F31",
        "Psychiatry",
    )
    past["people"].loc[past["people"].died.fillna(date.min) > t, "died"] = None
    rewritten = {
        n: pd.concat([past[n], own[~until_t(n, own)]], ignore_index=True)
        for n, own in other.items()
    }

    trained = both_sides(cm.Cohort(**cohort(tables)).build(tmp_path / "a"))
    expected = trained[trained.index_date == t].drop(columns=["y", "side"])
    assert_same(
        both_sides(cm.Cohort(**cohort(rewritten, landmarks=t)).build(tmp_path / "b")), expected
    )
    assert_same(cm.Cohort(**cohort(past)).build(tmp_path / "c", as_of=t).table("scoring"), expected)


def test_more_events_than_a_word_has_bits(tmp_path):
    tables = records(0)
    keys = cohort(tables, landmarks=LANDMARKS[0])
    expected = both_sides(cm.Cohort(**keys).build(tmp_path / "few"))
    keys["events"] |= {f"e{n}": {"clinic": 130 + n % 2} for n in range(70)}
    keys["features"] = {f"f{n}": {"any": f"e{n}", "days": 14} for n in range(70)} | keys["features"]
    found = both_sides(cm.Cohort(**keys).build(tmp_path / "many"))
    assert_same(found, expected)
    assert ((found.f68 | found.f69) == found.lately).all()


def test_leavers_can_be_dropped_and_history_required(tmp_path):
    tables = records(1, 400)
    built = cm.Cohort(**cohort(tables, leavers="drop", history_days=200)).build(tmp_path / "out")
    rows = []
    for own in everyone(tables).values():
        for t in filter(own.included, LANDMARKS):
            later = own.record(end := t + timedelta(30))
            lost = (
                not own.row(t)["y"]
                and later.left
                and later.left < min(end, own.record(date.max).died or end)
            )
            rows += [own.row(t)] * (not lost and (t - min(own.uses(t, 9999))).days >= 200)
    assert_same(both_sides(built), pd.DataFrame(rows))
