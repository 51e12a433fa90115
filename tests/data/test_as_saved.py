"""Tables and study files as people save them, and input that is past the limits."""

import gzip
import os
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest

import casemix as cm
from casemix import InputError
from casemix.check import check_file
from casemix.cohorts.code_files import ccs_links
from casemix.data.regression import prepare_regression
from casemix.data.spec import TableSpec
from casemix.data.suspects import DATE, IDENTIFIER, suspects
from casemix.data.table import Table

rng, N = np.random.default_rng(0), 400
PATIENTS = pd.DataFrame(
    {
        "unit": np.tile(["Zürich", "St Mary's", "Kings", "Lake"], N // 4),
        "age": rng.integers(40, 90, N),
        "died": rng.integers(0, 2, N),
    }
)
COUNTS = pd.DataFrame({"unit": [*"abcd"], "deaths": [30, 41, 0, 52], "expected": [33.0, 35, 2, 50]})
RATIOS = {"unit": "unit", "estimates": {"events": "deaths", "expected": "expected"}}
STUDY = "# Décès\nmodel = 'smr'\nunit = 'unit'\nformula = 'died ~\u00a0age'\ndata = {}\n"


def prepared(table=PATIENTS, formula="died ~ age", **keys):
    return prepare_regression(cm.SmrModel(formula, unit="unit", **keys), table)


@pytest.mark.parametrize("typed", ["St Mary’s", "ST MARY'S", "St  Mary's.", "St Mary's\0"])
def test_one_label_typed_otherwise_makes_no_new_unit(typed):
    with pytest.raises(InputError, match=r"letter case or typing in row 5:"):
        prepared(PATIENTS.assign(unit=PATIENTS.unit.mask(PATIENTS.index == 5, typed)))


def test_a_unit_that_lost_its_leading_zeros_makes_no_new_unit():
    table = PATIENTS.assign(unit=np.resize(["006", "012", "6", "120"], len(PATIENTS)))
    with pytest.raises(InputError, match=r"only in leading zeros in 200 rows \(0, 2, 4"):
        prepared(table)
    assert len(prepared(table, categorical=["unit"]).units) == 4
    assert len(prepared(table.replace("6", "060")).units) == 4


def test_an_accent_stored_apart_is_the_same_letter():
    apart = PATIENTS.unit.mask(PATIENTS.index == 4, unicodedata.normalize("NFD", "Zürich"))
    assert prepared(PATIENTS.assign(unit=apart)).n.tolist() == [100] * 4


@pytest.mark.parametrize("name", ["Total", "ALL HOSPITALS", "Ruritania"])
def test_a_line_of_totals_is_no_unit(name):
    table = pd.concat([COUNTS, pd.DataFrame([[name, 123, 120.0]], columns=COUNTS.columns)])
    with pytest.raises(InputError, match=f"'{name}' looks like a total"):
        cm.SmrModel(**RATIOS).fit(table)
    assert len(cm.SmrModel(**RATIOS, drop={"unit": name}).fit(table).units()) == 4
    assert len(cm.SmrModel(**RATIOS, categorical="unit").fit(table).units()) == 5


def test_unit_data_is_read_as_its_own_file_was_saved(tmp_path):
    keys = {"unit_data": tmp_path / "units.csv", "unit_covariates": "beds"}
    rows = "unit;beds\nKINGS;1.450\nLake;300\nSt Mary’s;88\nZürich;2.210\n"
    keys["unit_data"].write_text(rows, "cp1252")
    with pytest.raises(InputError, match="decimal"):
        prepared(**keys)
    beds = np.array([1450, 300, 88, 2210])
    np.testing.assert_allclose(
        prepared(decimal=",", **keys).unit_design.x[:, 0], beds - beds.mean()
    )
    keys["unit_data"].write_text(rows.replace("Lake", "Pond"), "utf-8")
    with pytest.raises(InputError, match="`unit_data` has no value for the units 'Lake'"):
        prepared(decimal=",", **keys)


def test_windows_overlap_in_a_spreadsheets_serial_dates_too():
    table = pd.concat(
        COUNTS.assign(year=year, start=42_736 + 365 * step, end=43_465 + 365 * step)
        for step, year in enumerate([2018, 2019])
    )
    with pytest.raises(InputError, match="share 50% of their days"):
        cm.SmrModel(**RATIOS, period="year").fit(table)


def test_amounts_and_counts_are_no_identifiers():
    columns = {
        "wages": [f"{value:,.2f}" for value in rng.gamma(4, 9000, N)],
        "visits_num": rng.geometric(0.04, N) - 1,
        "ward_num": rng.integers(1, 90, N),
        "seen": rng.integers(43_000, 44_000, N),
    }
    table = Table(pd.DataFrame(columns), TableSpec(), key="wages")
    found = suspects(table, list(columns), 1.0 * PATIENTS.died.to_numpy())
    assert found == {"ward_num": IDENTIFIER, "seen": DATE}


def test_a_listed_value_matches_as_it_does_in_sql():
    table = pd.DataFrame({"unit": [*"abcd"], "flag": ["TRUE", "1.0", "0", "1"]})
    assert Table(table, TableSpec(keep={"flag": "1"}), key="unit").frame.unit.tolist() == [*"abd"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("died ~ age + offset(log(age))", "exposure = "),
        ("died ~ I((age > 50) + (age > 70))", "would mean 'or'"),
    ],
)
def test_formulas_that_would_mislead(formula, message):
    with pytest.raises(InputError, match=message):
        prepared(formula=formula)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_study_from_windows(encoding, tmp_path):
    (tmp_path / "new").mkdir()
    PATIENTS.to_csv(tmp_path / "new/t.csv", index=False)
    (tmp_path / "s.toml").write_text(STUDY.format(r"'new\t.csv'"), encoding, newline="\r\n")
    assert check_file(tmp_path / "s.toml").sections["Terms"] == ["1 of casemix: 'age'."]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (r'"new\t.csv"', "backslash"),
        (r'"C:\Users\t.csv"', "backslash"),
        ("“t.csv”", "curled its quotes"),
        ("t.csv", "in quotes"),
        ("[" * 5000, "too deeply"),
        ("{" + "a." * 5000 + "b = 1}", "too deeply"),
    ],
    ids=range(6),
)
def test_a_mistyped_study_names_the_cause(data, cause, tmp_path):
    (tmp_path / "s.toml").write_text(STUDY.format(data), "utf-8")
    with pytest.raises(InputError, match=cause):
        cm.read_study(tmp_path / "s.toml")


def test_a_ccs_file_saved_again(tmp_path):
    (tmp_path / "ccs.txt").write_text("label\tccs\ticd9cm\nHIV\t5\t042\nNone\t\t043\n", "utf-16")
    assert next(ccs_links(tmp_path / "ccs.txt")).values.tolist() == [["icd9", "042", "ccs", "5"]]


CAPPED = """
import resource, sys, numpy as np, pandas as pd
from casemix import InputError
from casemix.data.regression import prepare_regression
from casemix.data.regression_spec import SmrSpec
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
names = [f"x{n}" for n in range(30)]
table = pd.DataFrame(np.random.default_rng(0).random((30_000, 30)), columns=names)
table = table.assign(unit=table.index % 5, y=table.index % 2)
for line in sys.stdin:
    formula, _, file = line.strip().partition(" @ ")
    try:
        prepare_regression(SmrSpec("y ~ " + formula, unit="unit"), file or table)
    except InputError as error:
        print(str(error)[-150:])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_input_past_the_limits_is_refused_within_a_gigabyte(tmp_path):
    rows = gzip.compress(b"1,0\n" * 1_000_000)
    (tmp_path / "swollen.csv.gz").write_bytes(gzip.compress(b"unit,y\n") + rows * 300)
    (tmp_path / "wide.csv").write_text("unit" + ",y" * 20_000)
    cases = {
        "(.)**9": "from 1 to 4",
        "(.)**4": "over 30,000 terms",
        "(.)**3": "the limit is 200",
        "*".join(f"x{n}" for n in range(30)): "over 30,000 terms",
        ":".join(f"bs(x{n}, df=12)" for n in range(4)): "the limit is 200",
        "C(x1 + 1)": "over 200 categories",
        "abs(" * 120 + "x1" + ")" * 120: "over 100 deep",
        "x1 + " * 3000 + "x1": "10,000 characters",
        "1 @ swollen.csv.gz": "200 times its size",
        "1 @ wide.csv": "20,000 columns",
    }
    threads = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each has a stack
    options = {"cwd": tmp_path, "env": threads, "capture_output": True, "text": True}
    run = subprocess.run([sys.executable, "-c", CAPPED], input="\n".join(cases), **options)
    assert run.returncode == 0, run.stderr
    for message, limit in zip(run.stdout.splitlines(), cases.values(), strict=True):
        assert limit in message


def test_a_workbooks_number_is_never_read_as_thousands(tmp_path):
    pd.DataFrame({"unit": list("abc"), "ratio": [1.125, 2, "3,5"]}).to_excel(
        path := tmp_path / "ratios.xlsx", index=False
    )
    with pytest.raises(InputError, match=r"'ratio'.*row 2: '1.125'"):
        Table(path, TableSpec(), key="unit").numbers("ratio")


def test_a_missing_code_matches_in_single_precision():
    frame = pd.DataFrame({"unit": list("ab"), "bmi": np.array([99.9, 22.5], np.float32)})
    found = Table(frame, TableSpec(missing=[99.9]), key="unit").numbers("bmi")
    np.testing.assert_array_equal(found, [np.nan, 22.5])
