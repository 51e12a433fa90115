import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import casemix as cm
from casemix.cohorts.code_files import ccs_links
from casemix.cohorts.codes import matches
from casemix.data.dates import parse_dates


def simple(rows, people=None, table=None, **keys):
    people = pd.DataFrame({"id": ["a", "b"], "born": "1940-01-01"}) if people is None else people
    return cm.Cohort(
        **{
            "patient": "id",
            "start": "2010-01-01",
            "end": "2011-12-31",
            "patients": {"table": people, "birth": "born"},
            "tables": {"rows": {"table": pd.DataFrame(rows), "date": "day"} | (table or {})},
            "outcome": {"events": "rows"},
            "features": {"n": {"count": "rows"}},
        }
        | keys
    )


@pytest.mark.parametrize(
    ("system", "entries", "taken", "others"),
    [
        ("icd9", ["296.4-296.8"], "2964 296.40 29689", "296 2963 296.90 297"),
        ("icd9", ["291–293", "780.09"], "291 2939 78009", "290.9 294 7800"),
        ("icd9", ["038", "42"], "0389 38.9 038.0 042", "389 389.1 420"),
        ("icd9", ["E950-E959", "V62.8"], "e950.0 E9599 V6284", "950 E960 V627"),
        ("icd9", ["29*"], "295.30 290", "029 0290"),
        ("icd9_procedure", ["1.2"], "0124 01.25", "124 12.4"),
        ("icd10", ["F31.0-F31.9", "F1*", "R41.x"], "F310 f31.81 F10.231 R410", "F32 F30.9 F2"),
        ("cpt", ["80361-80365", "0001F-0005F", 100], "80361 80365 0003F 00100", "80366 8036 0003T"),
        ("ndc", ["0002-1234-01", "5555*"], "00002123401 2123401 55550000101", "2123402"),
        ("ndc", ["00093-7146*"], "00093-7146-56 0093-7146-01 93714656", "00093-7147-56 100"),
        ("ccs", ["5-12", 650], "5 10 12 650", "100 13 65"),
        ("loinc", ["2345-7"], "2345-7", "2345 7 100"),
    ],
)
def test_code_entries(system, entries, taken, others):
    codes = pd.Series(f"{taken} {others}".split())
    found, idle = matches(system, entries, codes)
    assert (list(codes[found]), idle) == (taken.split(), [])


def test_hcup_files_as_downloaded(tmp_path):
    nine = (
        "NOTE: New codes are introduced in October.\r\n"
        "'ICD-9-CM CODE','CCS CATEGORY','CCS CATEGORY DESCRIPTION'\r\n'     ','0    ','No DX'\r\n"
        "'29590','659  ',\"Schizophrenia, other\"\r\n'042  ','5    ','HIV'\r\n"
    )
    with zipfile.ZipFile(tmp_path / "Single_Level_CCS_2015.zip", "w") as archive:
        archive.writestr("$dxref 2015.csv", nine)
        archive.writestr("$prref 2015.csv", nine.splitlines()[1] + "\n'042 ','9','Other'\n")
        archive.writestr("dxlabel 2015.csv", "CCS DIAGNOSIS CATEGORIES,LABELS\n1,Tuberculosis\n")
    (tmp_path / "ten.csv").write_text(
        "'ICD-10-CM CODE','CCS CATEGORY','x'\n'F209','659',\"a, b\"\n"
    )
    found = pd.concat(own for file in tmp_path.iterdir() for own in ccs_links(file))
    assert sorted(found.values.tolist()) == [
        ["icd10", "F209", "ccs", "659"],
        ["icd9", "042", "ccs", "5"],
        ["icd9", "29590", "ccs", "659"],
        ["icd9_procedure", "042", "ccs_procedure", "9"],
    ]


@pytest.mark.parametrize(
    "layout", "%Y-%m-%d %Y%m%d %d/%m/%Y %m/%d/%Y %d.%m.%Y %d%b%Y %d-%b-%Y %B_%d,_%Y".split()
)
def test_date_spellings(layout):
    days = [date(2011, 2, 3), date(1931, 12, 25), date(9999, 12, 31)]
    text = pd.Series(
        [day.strftime(layout.replace("_", " ")) for day in days] + ["2011-02-30", "soon"]
    )
    expected = [(day - date(1970, 1, 1)).days for day in days] + [np.nan] * 2
    np.testing.assert_array_equal(parse_dates(text, np.ones(5), None, ""), expected)


@pytest.mark.parametrize(
    "days", [["01/02/2011", "03/04/2011"], ["13/02/2011", "02/13/2011", "01/02/2011"]]
)
def test_ambiguous_dates_are_refused_until_the_format_is_given(days, tmp_path):
    events = {"id": "a", "day": days}
    with pytest.raises(
        cm.InputError, match=r"'day' of the table 'rows' has \d dates that could be"
    ):
        simple(events).build(tmp_path / "out")
    built = simple(events, table={"date_format": "%d/%m/%Y"}).build(
        tmp_path / "out", as_of="2011-02-01"
    )
    assert list(built.table("scoring").n) == [1]


def test_every_fault_is_counted_and_named(tmp_path):
    people = [
        ("a", "1940-01-01"),
        ("a", "1940-01-01"),
        ("b", "1940-01-01"),
        ("b", "1941-01-01"),
        ("c", "?"),
        ("d", "1950"),
    ]
    events = [
        ("a", "2010-06-01", "30"),
        ("a", "31 June 2010", "30"),
        ("a", "1939-12-31", "30"),
        ("=x", "2010-06-01", "30"),
    ]
    events += [
        ("a", "2010-06-02", "-30"),
        ("a", "", "30"),
        ("a", "2010-06-03", ""),
        ("b", "2010-06-01", "30"),
        ("d", "2010-06-01", "30"),
    ]
    cohort = simple(
        pd.DataFrame(events, columns=["id", "day", "supply"]),
        pd.DataFrame(people, columns=["id", "born"]),
        {"supply": "supply"},
    )
    built = cohort.build(tmp_path / "out", as_of="2010-07-01")
    named = pd.read_csv(tmp_path / "out/faults.csv").fillna("")
    assert sorted(named[["fault", "patient", "value"]].values.tolist()) == [
        ["a date before birth", "a", "1939-12-31"],
        ["a date that cannot be read", "a", "31 June 2010"],
        ["a date that cannot be read", "c", "?"],
        ["a negative days' supply", "a", "-30"],
        ["a patient who is repeated", "a", ""],
        ["a patient whose rows disagree", "b", ""],
        ["an unknown patient", "'=x", "2010-06-01"],
        ["no date", "a", ""],
        ["no days' supply", "a", ""],
    ]
    assert [fault["rows"] for fault in built.summary["faults"]] == [1] * 9
    assert sorted(built.table("scoring")[["patient", "age", "n"]].values.tolist()) == [
        ["a", 70, 2],
        ["d", 60, 1],
    ]
    assert {file.stat().st_mode & 0o077 for file in [built.folder, *built.folder.iterdir()]} == {0}


def test_patients_spelt_otherwise_are_refused(tmp_path):
    people = pd.DataFrame({"id": ["007"], "born": "1940-01-01"})
    with pytest.raises(cm.InputError, match=r"an unknown patient.*leading zeros"):
        simple({"id": [7], "day": "2010-06-01"}, people).build(tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_a_years_row_is_known_only_when_the_year_is_over(tmp_path):
    people = pd.DataFrame({"id": "a", "year": [2010, 2011], "ill": [0, 1]})
    keys = {"patients": {"table": people, "year": "year"}, "features": {"ill": {"patient": "ill"}}}
    cohort = simple({"id": ["a"], "day": "2011-06-01"}, **keys)
    found = [
        cohort.build(tmp_path / day, as_of=day).table("scoring").ill[0]
        for day in ("2011-12-30", "2011-12-31")
    ]
    assert found == [0, 1]


@pytest.mark.parametrize(("second", "expected"), [("x", 0.6), ("y", 0.5)])
def test_days_covered_by_the_worked_example(second, expected, tmp_path):
    fills = {"id": "a", "day": ["2011-01-01", "2011-01-21"], "drug": ["x", second], "supply": 30}
    cohort = simple(
        fills,
        table={"codes": {"ndc": "drug"}, "supply": "supply"},
        features={"pdc": {"days_covered": "rows"}},
    )
    assert cohort.build(tmp_path / "out", as_of="2011-04-10").table("scoring").pdc[0] == expected


def test_the_system_decides_and_what_matches_nothing_is_reported(tmp_path):
    events = {"id": ["a", "b"], "day": "2011-01-01", "dx": "E950", "version": ["ICD-9-CM", "10"]}
    keys = {
        "events": {"harm": {"icd9": ["E950", "E951"]}, "typo": {"icd10": "F99"}},
        "features": {"harm": {"any": "harm"}, "typo": {"any": "typo"}},
    }
    table = {"codes": {"icd": "dx"}, "system_column": "version"}
    built = simple(events, table=table, **keys).build(tmp_path / "out", as_of="2011-02-01")
    assert dict(built.table("scoring")[["patient", "harm"]].values) == {"a": 1, "b": 0}
    assert "match nothing: 'typo'" in repr(built)
    codes = pd.read_csv(tmp_path / "out/codes.csv")
    assert dict(codes[["code", "rows"]].values) == {"E950": 1, "E951": 0, "F99": 0}


def test_each_listed_value_that_no_row_has_is_named(tmp_path):
    rows = {"id": ["a", "b"], "day": "2011-01-01", "kind": ["Inpatient", "outpatient"]}
    cohort = simple(rows, table={"keep": {"kind": ["outpatinet", "inpatient"]}})
    cautions = cohort.build(tmp_path / "out", as_of="2011-02-01").summary["cautions"]
    assert any(caution.endswith("never has 'outpatinet'.") for caution in cautions)


@pytest.mark.parametrize("stored", [str, pd.Timestamp])
def test_a_placeholder_date_is_missing_however_it_is_stored(stored, tmp_path):
    left = [stored("1900-01-01"), stored("2010-06-01")]
    people = pd.DataFrame({"id": ["a", "b"], "born": "1940-01-01", "left": left})
    patients = {"table": people, "birth": "born", "left": "left", "missing": ["1900-01-01"]}
    cohort = simple({"id": ["a"], "day": "2011-01-01"}, patients=patients)
    built = cohort.build(tmp_path / "out", as_of="2011-02-01")
    assert built.table("scoring").patient.tolist() == ["a"]


@pytest.mark.parametrize(
    "hole", [("2011-09-01", "2012"), ("2011-03-01", "2011-06-01"), ("2009", "2011-05-01")]
)
def test_missing_records_cannot_pass_for_no_events(hole, tmp_path):
    days = pd.Series(pd.date_range("2010-01-01", "2011-12-31"))
    rows = {"id": "a", "day": days[~days.between(*hole) | (days == "2011-12-20")]}
    with pytest.raises(cm.InputError, match=r"few or no rows from 20.*outcomes would be missed"):
        simple(rows).build(tmp_path / "out")
    assert not simple(rows).build(tmp_path / "out", as_of="2011-12-21").trusted
    assert simple(rows, table={"steady": False}).build(tmp_path / "allowed").trusted
    assert not simple({"id": "a", "day": days}).build(tmp_path / "whole").summary["cautions"]


def test_a_fill_counts_once_however_it_matches(tmp_path):
    fills = {"id": "a", "day": ["2011-01-01", "2011-01-21"], "drug": "x", "shop": "s", "supply": 30}
    table = {"codes": {"shop": "shop", "ndc": "drug"}, "supply": "supply"}
    keys = {
        "events": {"rows": [{"ndc": "x"}, {"ndc": "x*"}, {"shop": "s"}]},
        "features": {"pdc": {"days_covered": "rows"}},
    }
    built = simple(fills, table=table, **keys).build(tmp_path / "out", as_of="2011-04-10")
    assert built.table("scoring").pdc[0] == 0.6


def test_keep_comes_first_and_a_value_that_no_row_has_is_named(tmp_path):
    people = pd.DataFrame({"id": "a", "current": [False, True], "sex": ["M", "F"]})
    keys = {
        "patients": {"table": people, "keep": {"current": 1}},
        "features": {"sex": {"patient": "sex"}, "female": {"patient": "sex", "among": "Female"}},
    }
    built = simple({"id": ["a"], "day": "2011-01-01"}, **keys).build(
        tmp_path / "out", as_of="2011-01-02"
    )
    assert list(built.table("scoring").sex) == ["F"]
    assert "never has 'Female'" in repr(built)


def test_files_of_one_table_must_have_the_same_columns(tmp_path):
    for name in ("dx", "diagnosis"):
        (tmp_path / f"{name}.csv").write_text(f"id,day,{name}\na,2011-01-01,F20\n")
    with pytest.raises(cm.InputError, match="Only one of"):
        simple({}, table={"table": tmp_path / "*.csv"}).build(tmp_path / "out")


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ({"codes": {"icd": "dx"}}, {}, "exist in both"),
        ({"codes": {"icd9": "number"}}, {}, "lose their zeros"),
        ({"date": "dya"}, {}, "Did you mean 'day'"),
        ({}, {"features": {"n": {"count": "row"}}}, "Did you mean 'rows'"),
        ({}, {"features": {"n": {"latest": "rows"}}}, "needs a `value` column"),
        ({}, {"features": {"age": {"any": "rows"}}}, "would name two columns"),
        ({}, {"events": {"rows": {"idc9": "1"}}}, "Did you mean 'icd9'"),
        ({}, {"events": {"rows": {"ccs": 5}}}, "need HCUP's files"),
        ({"codes": {"icd9": "dx"}}, {"events": {"rows": {"icd9": 250.00}}}, "in quotes"),
        ({"codes": {"icd9": "dx"}}, {"events": {"rows": {"icd9": "401"}}}, "match no row"),
        ({}, {"landmarks": "2011-12-01"}, "days of follow-up"),
        ({}, {"min_age": 99}, "after the step 'Aged 99 or more'"),
    ],
)
def test_bad_cohorts(table, keys, message, tmp_path):
    events = {"id": ["a"], "day": "2011-01-01", "dx": "250", "number": 250}
    with pytest.raises(cm.InputError, match=message):
        simple(events, table=table, **keys).build(tmp_path / "out")


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("examples/*_cohort.toml")))
def test_examples_are_valid_cohorts(path):
    assert cm.read_cohort(path).patients.table.startswith(str(path.parent))
