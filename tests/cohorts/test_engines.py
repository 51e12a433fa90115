"""The same cohort, index dates included, wherever the tables are."""

import os

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from needs import in_postgres
from records import LANDMARKS, both_sides, cohort, records

import casemix as cm

DESIGNS = [{"landmarks": LANDMARKS[1:]}, {"design": "paper", "landmarks": None}]
ODD = "o'ward\"; \\ ${x} %s --"


def stored():
    """With dates and numbers as text, some faults, and a name that needs quoting."""
    tables = records(5)
    tables["visits"]["day"] = [f"{day:%m/%d/%Y} 23:30" for day in tables["visits"].day]
    tables["stays"]["day"] = pd.to_datetime(tables["stays"].day) + pd.Timedelta(hours=23)
    tables["fills"] = tables["fills"].astype({"supply": "str"})
    tables["fills"].loc[:2, "supply"], tables["fills"].loc[3, "id"] = "-30", "stranger"
    people = tables["people"].assign(**{ODD: lambda t: t.ward.replace("x", ODD)})
    return tables | {"people": pd.concat([people, people[:1]], ignore_index=True)}


def assert_builds_alike(names, design, folder, **keys):
    built = []
    for place, own in [
        ("frames", cohort(stored(), **design)),
        ("other", cohort(names, **design, **keys)),
    ]:
        own["features"]["odd"] = {"patient": ODD, "among": ODD}
        built.append(cm.Cohort(**own).build(folder / place, sql=True))
    assert both_sides(built[0]).odd.sum() > 0
    pd.testing.assert_frame_equal(*map(both_sides, built), check_exact=True)
    for table in ("attrition", "codes", "faults"):
        assert len({(own.folder / f"{table}.csv").read_text() for own in built}) == 1
    return built[1]


@pytest.mark.parametrize("kind", ["csv", "parquet", "duckdb"])
def test_files(kind, tmp_path):
    tables, keys = stored(), {}
    names = {name: tmp_path / f"{name}.{kind}" for name in tables}
    if kind == "duckdb":
        names, keys = {name: name for name in tables}, {"database": str(tmp_path / "all.duckdb")}
        with duckdb.connect(keys["database"]) as connection:
            for name, table in tables.items():
                connection.from_arrow(pa.table(table)).create(name)
    for name, table in tables.items() if not keys else ():
        getattr(table, f"to_{kind}")(names[name], index=False)
    assert_builds_alike(names, DESIGNS[1], tmp_path, **keys)


@pytest.mark.parametrize("design", DESIGNS)
def test_postgres(design, tmp_path):
    names = {name: f"casemix_test.{name}" for name in stored()}
    built = assert_builds_alike(
        names, design, tmp_path, database=in_postgres("casemix_test", stored())
    )
    assert "BIT(32)" in (built.folder / "cohort.sql").read_text()
    if password := os.environ.get("PGPASSWORD"):
        assert not any(password.encode() in file.read_bytes() for file in built.folder.iterdir())


@pytest.mark.parametrize(
    "address", ["postgresql://me:secret@127.0.0.1/x", "postgresql:///x?password=secret"]
)
def test_a_password_in_the_file_is_refused_and_not_repeated(address, tmp_path):
    with pytest.raises(cm.InputError, match="PGPASSWORD") as error:
        cm.Cohort(**cohort(stored(), database=address)).build(tmp_path / "out")
    assert "secret" not in str(error.value)


@pytest.mark.long
@pytest.mark.parametrize("design", DESIGNS)
def test_spark(design, tmp_path, monkeypatch):
    builder = pytest.importorskip(
        "pyspark.sql", reason="needs `--extra spark`"
    ).SparkSession.builder
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {
        "sql.shuffle.partitions": 2,
        "ui.enabled": False,
        "sql.session.timeZone": "UTC",
        "sql.warehouse.dir": tmp_path,
    }
    session = (
        builder.master("local[2]")
        .config(map={f"spark.{k}": str(v) for k, v in settings.items()})
        .getOrCreate()
    )
    for name, table in stored().items():
        table.to_parquet(tmp_path / f"{name}.parquet", coerce_timestamps="us")
        session.read.parquet(str(tmp_path / f"{name}.parquet")).createOrReplaceTempView(name)
    assert_builds_alike({name: name for name in stored()}, design, tmp_path, database="spark")
