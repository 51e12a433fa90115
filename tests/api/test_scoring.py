import subprocess
import sys
from pathlib import Path

import duckdb
import formulaic
import numpy as np
import pandas as pd
import psycopg
import pytest
from needs import in_postgres
from risks import patients
from scipy.special import expit

import casemix as cm
from casemix.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RICH = """admitted ~ bs(age, df=5) + cr(bmi, df=3) + poly(noise, 3) + log1p(visits) + smoker * sex
    + ward + I((age > 80) & (ward == "c")) + scale(visits) + clip(bmi, 20, 30)
    + I(visits / 2 + 1)"""


@pytest.fixture(scope="module")
def model():
    fit = cm.RiskModel(RICH, missing=["?"]).fit(patients(), alpha=0, lambdas=[1e-3])
    return fit.model


def untidy():
    table = patients(300, seed=2)
    table.loc[:4, "ward"] = ["it's new", "Y", " C ", None, "?"]
    table.loc[5:7, "sex"] = ["new", None, "m"]
    table.loc[8:10, "smoker"] = ["TRUE", None, "perhaps"]
    table.loc[11:12, "age"] = [5, 300]
    return table


@pytest.mark.parametrize("term", ["bs(age, df=6)", "cr(age, df=4)", "poly(age, 4)", "scale(age)"])
def test_terms_equal_formulaics(term):
    table = patients()
    fit = cm.RiskModel(f"admitted ~ {term}").fit(table, alpha=0, lambdas=[1e-3])
    x = formulaic.model_matrix(term, table).to_numpy()
    np.testing.assert_allclose(fit.predict(table).risk, expit(x @ fit.coefficients().estimate))


@pytest.mark.parametrize("as_text", [False, True])
def test_the_sql_gives_the_same_risks_in_duckdb(model, as_text):
    table = untidy()
    stored = (
        table.astype("str").assign(bmi=table.bmi.astype("str").fillna("?")) if as_text else table
    )
    found = duckdb.from_df(stored).select(model.sql() + " AS risk").df().risk
    np.testing.assert_allclose(found, model.predict(table).risk, rtol=1e-9)


def test_the_sql_gives_the_same_risks_in_postgres(model):
    with psycopg.connect(in_postgres("scoring", {"rows": untidy()})) as connection:
        found = connection.execute(f"SELECT {model.sql('postgres')} FROM scoring.rows").fetchall()
    np.testing.assert_allclose(
        np.array(found, float)[:, 0], model.predict(untidy()).risk, rtol=1e-9
    )


def test_the_sql_reads_decimals_booleans_and_short_floats():
    table = patients().assign(code=lambda t: t.ward.map({"a": 428, "b": 401.9}).fillna(250.01))
    table = table.assign(smoker=table.smoker == "Yes", bmi=table.bmi.fillna(999)).astype(
        {"code": "float32"}
    )
    model = (
        cm.RiskModel("admitted ~ C(code) + C(smoker) + bmi", missing=999)
        .fit(table, se_rule=0)
        .model
    )
    columns = "CAST(code AS DECIMAL(6, 2)) AS code, smoker, CAST(bmi AS DECIMAL(6, 2)) AS bmi"
    for stored in (duckdb.from_df(table), duckdb.from_df(table).select(columns)):
        np.testing.assert_allclose(
            stored.select(model.sql()).df().iloc[:, 0], model.predict(table).risk
        )


def test_training_scoring_and_sql_read_words_alike():
    table = patients().assign(build=lambda t: np.where(t.age > 75, "groß", "klein"))
    table["alone"] = np.where(table.visits > 1, "yes", "no")
    formula = 'admitted ~ build + I(smoker == "no") + alone'
    fit = cm.RiskModel(formula, event={"alone": "no"}).fit(table, alpha=0, lambdas=[1e-9])
    risk = fit.predict(table).risk
    for column in ("build", "smoker", "alone"):  # the equations of maximum likelihood
        residuals = (risk - table.admitted).groupby(table[column])
        np.testing.assert_allclose(residuals.mean(), 0, atol=1e-4)
    found = duckdb.from_df(table).select(fit.model.sql() + " AS risk").df().risk
    np.testing.assert_allclose(found, risk, rtol=1e-9)
    with pytest.raises(cm.InputError, match="no subgroup"):
        fit.review(by="sx")


def test_odd_names_stay_names_in_sql():
    name, level = 'a"; DROP TABLE t; --', "o'brien\\"
    model = cm.RiskScore.from_coefficients(
        {"Intercept": -1, name: 0.5, f"g[{level}]": 1}, levels={"g": ["x", level]}
    )
    table = pd.DataFrame({name: [1, 2, None, 1], "g": ["x", level, "x", "new"]})
    found = duckdb.from_df(table).select(model.sql()).df().iloc[:, 0]
    np.testing.assert_allclose(found, expit([-0.5, 1, np.nan, np.nan]))
    with pytest.raises(cm.InputError, match="no value in row 2"):
        model.predict(table)


def test_an_unseen_category_is_pooled_or_averaged_and_named(model):
    row = patients().dropna()[:1].assign(smoker="No", age=60)
    with pytest.warns(UserWarning, match=r"ward: 1 row has .*\('new'\); joined to the pooled"):
        new, rare, reference = (
            model.predict(row.assign(ward=w)).risk.item() for w in ("new", "y", "b")
        )
    assert new == rare > 2 * reference

    known = model.categories["sex"]
    by_level = [model.predict(row.assign(sex=level)).risk.item() for level in known.levels]
    with pytest.warns(UserWarning, match="'new'.*an average patient"):
        new = model.predict(row.assign(sex="new")).risk.item()
    assert new == pytest.approx(expit(np.log(by_level / (1 - np.array(by_level))) @ known.shares))


def test_column_order_and_the_index_do_not_matter_but_a_missing_column_does(model):
    table = untidy()
    turned = table.iloc[::-1, ::-1].rename(index=lambda n: f"r{n}", columns=str.upper)
    scored = model.predict(turned)
    assert list(scored) == [*turned, "risk"]
    np.testing.assert_array_equal(scored.risk[::-1], model.predict(table).risk)
    with pytest.raises(cm.InputError, match="no column 'ward'"):
        model.predict(table.drop(columns="ward"))


def test_reasons_are_the_largest_parts_above_the_average():
    model = cm.RiskScore.from_coefficients({"Intercept": -3, "a": 1, "b": 0.2, "c": -1})
    table = pd.DataFrame({"a": [1, 1, 0], "b": [2, 9, 0], "c": [0, 0, 1]})
    reasons = model.predict(table, reasons=2)[["reason_1", "reason_2"]].fillna("").values.tolist()
    assert reasons == [["a = 1", "b = 2"], ["b = 9", "a = 1"], ["", ""]]


@pytest.mark.parametrize(
    ("source", "out"), [("csv", "csv"), ("csv.gz", "parquet"), ("parquet", "csv")]
)
def test_streaming_gives_what_one_batch_does(model, source, out, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("casemix.data.reading.CHARACTERS_AT_ONCE", 900)
    monkeypatch.setattr("casemix.data.reading.CELLS_AT_ONCE", 500)
    table = untidy().assign(note='=two\n"lines"', code="007")
    source, out = tmp_path / f"in.{source}", tmp_path / f"out.{out}"
    (table.to_parquet if source.suffix == ".parquet" else table.to_csv)(source, index=False)
    command = ["score", str(model.save(tmp_path / "m.json")), str(source), "--out", str(out)]
    assert main(command) == 0
    assert "it's new" in capsys.readouterr().out
    found = (
        pd.read_parquet(out) if out.suffix == ".parquet" else pd.read_csv(out, dtype={"code": str})
    )
    np.testing.assert_allclose(found.risk, model.predict(table).risk)
    assert list(found) == [*table, "risk"]
    assert set(found.code) == {"007"}
    assert set(found.note) == {"'" * (out.suffix == ".csv") + '=two\n"lines"'}
    assert main(command) == 2  # and the earlier file stands


def test_a_late_fault_names_its_row_and_leaves_no_file(model, tmp_path, monkeypatch):
    monkeypatch.setattr("casemix.data.reading.CHARACTERS_AT_ONCE", 900)
    table = patients(300).astype({"age": "str"})
    table.loc[250, "age"] = "old"
    table.to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(cm.InputError, match="row 252: 'old'"):
        model.score_file(tmp_path / "in.csv", tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("change", [{"sex": "female"}, {"bmi": None}, {"age": 25_000}])
def test_a_column_that_is_mostly_guessed_is_not_trusted(model, change):
    with pytest.warns(cm.UntrustedFitWarning, match="100% of the rows"):
        model.predict(patients(100).assign(**change))


def test_table_2_scores_without_the_heavy_libraries(tmp_path):
    example = Path(__file__).parents[2] / "examples/table_2.json"
    row = dict.fromkeys(cm.RiskScore.load(example).columns, 0) | {"psychosis": 1, "beers_fills": 4}
    pd.DataFrame([row]).to_csv(tmp_path / "in.csv", index=False)
    script = "import sys; from casemix.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "score", example, "in.csv", "--out", "out.csv"]
    loaded = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.split()
    assert not {"pymc", "jax", "xarray", "formulaic", "scipy", "matplotlib"} & set(loaded)
    assert pd.read_csv(tmp_path / "out.csv").risk[0] == pytest.approx(expit(-6.865 + 0.415 + 0.02))


def test_recalibration_finds_the_new_populations_line_and_is_then_apparent(model):
    table = patients(40_000, seed=3)
    eta = -np.log(1 / model.predict(table).risk - 1)
    table["admitted"] = np.random.default_rng(0).random(len(table)) < expit(0.7 * eta - 1)
    before = model.validate(table).performance().iloc[0]
    assert before["sample"] == "validation"
    assert before.calibration_slope == pytest.approx(0.7, abs=0.05)
    after = model.recalibrated(table).validate(table).performance().iloc[0]
    assert after["sample"] == "apparent"
    assert [after.calibration_intercept, after.calibration_slope] == pytest.approx([0, 1], abs=1e-6)
    shifted = model.recalibrated(table, slope=False)
    assert shifted.terms == model.terms
    assert shifted.predict(table).risk.mean() == pytest.approx(table.admitted.mean())


@pytest.mark.parametrize(
    "text",
    [
        '{"intercept": 0, "terms": [{"term": "a", "value": ["__import__", "os"]}]}',
        '{"intercept": NaN, "terms": []}',
        '{"format_version": 2, "intercept": 0, "terms": []}',
        "[1, 2]",
    ],
)
def test_a_bad_model_file_is_refused(text, tmp_path):
    (tmp_path / "model.json").write_text(text)
    with pytest.raises(cm.InputError, match="as a risk model"):
        cm.RiskScore.load(tmp_path)


@pytest.mark.parametrize(
    ("value", "risk", "told"),
    [
        ("bmi", expit(2.5), "filled with 25"),
        (["fillna", "bmi", 0], 0.5, "filled with 0"),
        (["isna", "bmi"], expit(0.1), "scored as missing"),
    ],
)
def test_the_warning_says_what_a_gap_was_scored_as(value, risk, told):
    terms = [{"term": "bmi", "value": value, "estimate": 0.1}]
    model = cm.RiskScore(intercept=0, terms=terms, numbers={"bmi": {"fill": 25}})
    with pytest.warns(UserWarning, match=f"1 row has no value; {told}\\."):
        found = model.predict(pd.DataFrame({"id": [1, 2], "bmi": [np.nan, 30]}))
    assert found.risk[0] == pytest.approx(risk)
