import numpy as np
import pandas as pd
import pytest
from studies import COUNTS, PUBLISHED, SPARSE, published, sparse_patients

import casemix as cm
from casemix.data.prepare import prepare_panel

PATIENTS, ESTIMATES = sparse_patients(), published()
CLOSED = PATIENTS.index[PATIENTS.readmit == 0][0]


def panel(study, table):
    return prepare_panel(cm.FactorModel(**study), table)


def with_cell(table, row, column, value):
    table = table.astype({column: object})
    table.loc[row, column] = value
    return table


def factors(*signs):
    return {"factors": {f"f{index}": {"signs": s} for index, s in enumerate(signs)}}


@pytest.mark.parametrize(
    ("study", "table", "message"),
    [
        (SPARSE, PATIENTS.drop(columns="cost"), "no column 'cost'"),
        (SPARSE, with_cell(PATIENTS, 4, "age", "old"), "'age'.*text among numbers in row 4: 'old'"),
        (SPARSE, with_cell(PATIENTS, 4, "visit", 2), "'visit'.*not 0/1.* row 4: '2'"),
        (SPARSE, with_cell(PATIENTS, CLOSED, "days", 0), f"'days'.*closed gate.* row {CLOSED}"),
        (SPARSE, with_cell(PATIENTS, 4, "unit", None), "'unit'.*no value in row 4"),
        (SPARSE, PATIENTS.assign(visit=PATIENTS.readmit), "nested"),
        (SPARSE, PATIENTS.assign(visit=0), "'visit' never varies"),
        (SPARSE, PATIENTS.assign(cost=PATIENTS.days * 2), "follows from the rest"),
        (SPARSE, PATIENTS.query("unit < '02'"), "2 units"),
        (SPARSE | {"casemix": "age + months"}, PATIENTS.eval("months = 12 * age"), "collinear"),
        (SPARSE | {"casemix": "age + year"}, PATIENTS, "year never varies within a period"),
        (SPARSE | {"casemix": "age + visit"}, PATIENTS, "an outcome"),
        (SPARSE | {"unit_covariates": "age"}, PATIENTS, "a change within a unit"),
        (SPARSE | {"casemx": "age"}, PATIENTS, "Did you mean 'casemix'"),
        (
            SPARSE | {"outcomes": [{"binery": ["visit"]}]},
            PATIENTS,
            "outcomes.1.*Did you mean 'binary'",
        ),
        (PUBLISHED, ESTIMATES.iloc[[0, *range(50)]], r"duplicate.* 2 rows \(0, 1\)"),
        (PUBLISHED, with_cell(ESTIMATES, 4, "se", 0), "not positive in row 4"),
        (PUBLISHED, with_cell(ESTIMATES, 4, "se", None), "'se'.*no value in row 4"),
        (COUNTS, with_cell(ESTIMATES, 4, "seen", 1.5), "other than a count in row 4"),
        (PUBLISHED | factors({}), ESTIMATES, "Nothing identifies"),
        (
            PUBLISHED | factors({"a": 1, "b": 1}, {"a": -1, "b": -1}),
            ESTIMATES,
            "Nothing identifies",
        ),
        (PUBLISHED | factors({"a": 1}), ESTIMATES.query("year == 2016"), "Nothing identifies"),
        (PUBLISHED | factors({"a": 1, "z": 1}), ESTIMATES, "'z', which is not a measure"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(study, table, message):
    with pytest.raises(cm.InputError, match=message):
        panel(study, table)


def test_rows_without_information_are_set_aside_and_counted():
    table = ESTIMATES.astype({"seen": float})
    table.loc[:2, ["seen", "due"]] = [[0, 0], [1, 0], [np.nan, 3]]
    account = panel(COUNTS, table).account
    assert account["rows_used"] == len(table) - 3
    assert account["rows_set_aside"] == {
        "due is 0": 1,
        "due is 0 although there are events": 1,
        "no value for seen": 1,
    }


def test_the_cures_work_and_are_counted():
    table = with_cell(with_cell(PATIENTS, CLOSED, "days", 0), len(PATIENTS) - 1, "age", None)
    outcomes = [SPARSE["outcomes"][0], SPARSE["outcomes"][1] | {"behind_gate": "ignore"}]
    account = panel(SPARSE | {"outcomes": outcomes, "incomplete": "drop"}, table).account
    assert account["rows_set_aside"] == {"no value for age": 1}
    assert any("1 values of days behind a closed gate" in note for note in account["notes"])


def test_misfits_within_units():
    def gross(study, table):
        return [m.message for m in panel(study, table).observations.misfits if m.gross]

    assert not gross(SPARSE, PATIENTS)
    row = PATIENTS.days.first_valid_index()
    assert f"days in row {row}" in gross(SPARSE, with_cell(PATIENTS, row, "days", 999))[0]
    twins = PATIENTS.assign(
        cost=PATIENTS.days + np.random.default_rng(0).normal(size=len(PATIENTS))
    )
    apart = [SPARSE["outcomes"][0], {"continuous": "days"}, {"continuous": "cost"}]
    assert "days and cost are correlated" in gross(SPARSE | {"outcomes": apart}, twins)[0]


def test_the_simulated_study_has_the_papers_size_and_collapses():
    simulated = cm.simulate_factor()
    patients = simulated.patients
    assert patients.groupby("year").size().tolist() == [38088, 39574, 40201, 38955, 38627, 37498]
    means = patients.drop(columns=["network", "age", "race", "dx"]).groupby("year").mean()
    table_1 = pd.Series([0.335, 1.7, 22.3, 63.4, 0.795, 18.8, 30.6, 2.5], means.columns)
    np.testing.assert_allclose(means.loc[1998], table_1, rtol=0.05)
    gates = panel(simulated.study, patients).observations.parts[0]
    assert gates.weight.sum() == 232_943
    assert np.count_nonzero(gates.weight) <= 22 * 6 * 45 * 4


def test_outcomes_that_the_casemix_keeps_apart_are_not_nested():
    rng = np.random.default_rng(0)
    male, events = rng.random(4000) < 0.5, rng.random((2, 4000)) < 0.3
    table = pd.DataFrame({"unit": np.arange(4000) % 8, "male": male})
    table["a"], table["b"] = events & [male, ~male]
    keys = {"unit": "unit", "outcomes": [{"binary": ["a"]}, {"binary": ["b"]}]}
    keys["factors"] = {"care": {"signs": {"a": -1, "b": -1}}}
    assert len(panel(keys | {"casemix": "male"}, table).units) == 8
    with pytest.raises(cm.InputError, match="nested"):
        panel(keys, table)
