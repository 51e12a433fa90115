"""However a table was saved, the model sees the same data."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from casemix import InputError
from casemix.data.spec import TableSpec
from casemix.data.table import Table

CLEAN = pd.DataFrame(
    {
        "unit": ["007", "010", "Zürich", "None"],
        "cost": [1234.5, 0.25, np.nan, -3.0],
        "died": [1.0, 0.0, 0.0, np.nan],
    }
)
CSV = CLEAN.to_csv(index=False)


def excel_with_a_title(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Our results"]]).to_excel(
            book, sheet_name="Notes", header=False, index=False
        )
        CLEAN.to_excel(book, sheet_name="Data", startrow=2, index=False)


SAVERS = {
    "plain.csv": lambda p: p.write_text(CSV, "utf-8"),
    "zipped.csv.gz": lambda p: p.write_bytes(gzip.compress(CSV.encode())),
    "bom.CSV": lambda p: p.write_text(CSV.replace("\n", "\r\n"), "utf-8-sig"),
    "german.csv": lambda p: CLEAN.to_csv(p, sep=";", decimal=",", encoding="cp1252", index=False),
    "unicode.txt": lambda p: CLEAN.to_csv(p, sep="\t", encoding="utf-16", index=False),
    "titled.csv": lambda p: p.write_text("Results, by unit\n\n" + CSV + ",,\n\n", "utf-8"),
    "shouting.csv": lambda p: p.write_text(CSV.replace("unit,cost", " UNIT,Cost "), "utf-8"),
    "grouped.csv": lambda p: p.write_text(CSV.replace("1234.5", '"1,234.50"'), "utf-8"),
    "table.parquet": CLEAN.to_parquet,
    "table.xlsx": excel_with_a_title,
    "table.dta": lambda p: CLEAN.to_stata(p, write_index=False, version=118),
    "table.xpt": lambda p: pyreadstat.write_xport(CLEAN, p),
}


def assert_clean(source):
    table = Table(source, TableSpec(), key="unit")
    assert list(table.labels("unit")) == list(CLEAN.unit)
    np.testing.assert_array_equal(table.numbers("cost"), CLEAN.cost)
    np.testing.assert_array_equal(table.binary("died"), CLEAN.died)


@pytest.mark.parametrize("name", SAVERS)
def test_files(name, tmp_path):
    SAVERS[name](tmp_path / name)
    assert_clean(tmp_path / name)


def test_frames():
    polars = pl.from_pandas(CLEAN)
    for frame in (
        polars,
        polars.lazy(),
        CLEAN.set_index("unit"),
        CLEAN.convert_dtypes(),
        CLEAN.astype(object),
    ):
        assert_clean(frame)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("unit,cost\n", "No rows"),
        ("units,cost\na,1\n", "Did you mean 'units'"),
        ("unit,cost\na,1\nb,2,3\n", "row 3 must have the header's 2 cells"),
        ('unit,cost\na,"1,234"\n', "decimal"),
        ('unit,cost,note\na,1,"fine\nb,2,well\nc,3,good\n', "row 2 is never closed"),
        ("unit;cost\na;1.234\n", "decimal"),
        ("unit,cost,cost\na,1,2\n", "2 columns 'cost'"),
        ("title\nunit,cost\na,1\n\nb,oops\n", "'cost'.* row 5: 'oops'"),
    ],
)
def test_refusals(text, message, tmp_path):
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Table(path, TableSpec(), key="unit").numbers("cost")


def test_damaged_and_unknown_files(tmp_path):
    for name, message in [
        ("a.parquet", "Cannot read"),
        ("a.sas7bdat", "Cannot read"),
        ("a.pkl", "Save it as"),
    ]:
        (tmp_path / name).write_bytes(b"nonsense")
        with pytest.raises(InputError, match=message):
            Table(tmp_path / name, TableSpec(), key="unit")
