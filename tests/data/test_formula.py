import numpy as np
import pandas as pd
import pytest

from casemix import InputError
from casemix.data.formula import SafeFormula
from casemix.data.spec import TableSpec
from casemix.data.table import Table

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "unit": "a",
        "age": rng.uniform(20, 90, 60),
        "blood pressure": rng.normal(120, 10, 60),
        "ward": rng.choice(list("xyz"), 60),
        "code": rng.choice([1, 5, 9], 60),
        "bmi": np.where(np.arange(60) < 9, np.nan, rng.normal(25, 3, 60)),
        "smoker": rng.choice(["never", "now", None], 60),
    }
)


def design(text, dot=()):
    table, formula = (
        Table(FRAME, TableSpec(), key="unit"),
        SafeFormula(text, key="casemix", dot=dot),
    )
    formula.require_complete(table)
    return formula.design(table, slice(None), np.arange(60) % 2)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("log(age) + I(age**2)", [np.log(FRAME.age), FRAME.age**2]),
        ("np.sqrt(`blood pressure`)", [np.sqrt(FRAME["blood pressure"])]),
        ("~ 0 + ward", [FRAME.ward == "y", FRAME.ward == "z"]),
        ("C(code, Treatment('9'))", [FRAME.code == 1, FRAME.code == 5]),
        ("clip(age, 40, 80) + I(ward == 'x')", [FRAME.age.clip(40, 80), FRAME.ward == "x"]),
        ("fillna(bmi, 0) + isna(bmi)", [FRAME.bmi.fillna(0), FRAME.bmi.isna()]),
        ("fillna(smoker, 'unknown')", [FRAME.smoker == "now", FRAME.smoker.isna()]),
    ],
)
def test_terms_are_centred_by_period(text, columns):
    expected = pd.DataFrame(np.array(columns, dtype=float).T)
    expected -= expected.groupby(np.arange(60) % 2).transform("mean")
    np.testing.assert_allclose(design(text).x, expected, atol=1e-9)


def test_bases_interactions_and_dot():
    assert len(design("bs(age, df=4) + poly(`blood pressure`, 2)").terms) == 6
    assert len(design("cr(age, df=4, constraints='center')").terms) == 4
    assert len(design("(scale(age) + ward + center(code))**2").terms) == 9
    assert (
        len(
            design("I((age - 50)**2) + I((age - 50)**3) + bs(code, degree=1, upper_bound=99)").terms
        )
        == 3
    )
    assert design(".", dot=["age", "blood pressure"]).terms == ["age", "blood pressure"]


@pytest.mark.parametrize(
    "text",
    [
        "open('FILE', 'w')",
        "{open('FILE', 'w')}",
        "I(__import__('pathlib').Path('FILE').touch())",
        "np.save('FILE', age)",
        "I(age.to_csv('FILE'))",
        "log(age, out=open('FILE', 'w'))",
        "I([open('FILE', 'w') for _ in age])",
        "I((lambda: open('FILE', 'w'))())",
        "C(ward, levels=[open('FILE', 'w')])",
        "I(f\"{open('FILE', 'w')}\")",
        "I(age + 9**9**9)",
        "I(age + 'a' * 9999999999)",
        "poly(age, 100000)",
        "bs(age, df=1e5)",
        "center(ward == '\" + open(FILE) + \"')",
        "C(ward, levels=['x', 'y'])",
        "(age + ward + code)**50",
        "died ~ age",
        "age +* (",
    ],
)
def test_no_other_code_runs(text, tmp_path):
    with pytest.raises(InputError, match="Cannot use the formula"):
        design(text.replace("FILE", str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agee", "Did you mean 'age'"),
        ("bmi", r"'bmi'.* no value in 9 rows \(0, 1, 2.*incomplete"),
        ("log(code - 1)", "not a finite number"),
        ("age + code + I(2 * age + 1)", r"'age', 'I\(2 \* age \+ 1\)' are collinear"),
        ("unit", "never varies"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        design(text)


@pytest.mark.parametrize(
    "text",
    ["poly(age, 2) + ward", "bs(age, df=4):ward", "scale(age) + C(age > 60)", "center(age) * ward"],
)
def test_new_rows_get_the_same_terms(text):
    before, rows = design(text), [3, 4, 11]
    table = Table(FRAME.iloc[rows], TableSpec(), key="unit")
    formula = SafeFormula(text, key="casemix")
    again = formula.design_as_before(before.coding, table, slice(None), np.array(rows) % 2)
    assert again.terms == before.terms
    np.testing.assert_allclose(again.x, before.x[rows], atol=1e-12)
