"""`casemix init` and `casemix check`, on tables whose columns' roles are known."""

import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest

import casemix as cm
from casemix.check import check_file
from casemix.data.survey import Wishes
from casemix.init import write_study


def patients(n=600):
    rng = np.random.default_rng(0)
    age = rng.integers(40, 95, n)
    died = rng.random(n) < (age - 35) / 200
    ward = rng.integers(1, 7, n)
    return pd.DataFrame(
        {
            "patient_id": 700_000 + rng.permutation(n),
            "Patient Name": [f"Zyx{i} Quux" for i in range(n)],
            "admission_date": pd.Timestamp("2019-01-01") + pd.to_timedelta(np.arange(n), "D"),
            "Hospital Name": np.array([*"AABCDE"])[ward - 1],  # two share a name
            "hospital_id": ward,
            "age": age,
            "age_months": 12 * age,
            "sex": rng.choice(["F", "M"], n),
            "prior_infection": rng.integers(0, 2, n),
            "lactate": rng.gamma(2, size=n).round(1),
            "los": rng.poisson(4, n),
            "age_at_death": np.where(died, age, np.nan),
            "stage_reviewed": np.where(died, rng.integers(1, 4, n), 0),  # only its values tell
            "died": 1 * died,
        }
    )


def init(folder, table, **wishes):
    table.to_csv(folder / "table.csv", index=False)
    written = write_study(folder / "table.csv", folder / "s.toml", Wishes(**wishes), overwrite=True)
    assert written.refusal is None
    return tomllib.loads(written.path.read_text("utf-8")), " ".join(written.guesses)


def test_from_a_table_to_a_fit(tmp_path):
    study, guesses = init(tmp_path, table := patients())
    assert study == {
        "model": "smr",
        "data": "table.csv",
        "unit": "hospital_id",
        "unit_name": "Hospital Name",
        "formula": "died ~ age + sex + prior_infection",
        "higher_is_better": False,
    }
    for guess in ["'hospital_id'", "outcome is 'died'", "worse care", "'lactate'"]:
        assert guess in guesses
    text = (tmp_path / "s.toml").read_text()
    assert not any(value in text for value in ["Zyx", "7000", "2019"])
    units = cm.read_study(tmp_path / "s.toml").fit().units()
    assert units.observed.tolist() == table.groupby("hospital_id").died.sum().tolist()


def test_a_risk_model_takes_more_columns_but_none_from_afterwards(tmp_path):
    table = patients().drop(columns=["hospital_id", "Hospital Name"])
    study, _ = init(tmp_path, table.assign(patient_id=table.patient_id // 2))
    assert study["formula"] == "died ~ age + age_months + sex + prior_infection + lactate"
    assert (study["model"], study["group"]) == ("risk", "patient_id")


@pytest.mark.parametrize(
    ("name", "labels", "wishes", "higher", "said"),
    [
        ("survived", [1, 0], {}, True, "better care"),
        ("infection_free", ["yes", "no"], {}, True, "better care"),
        ("status", ["Alive", "Dead"], {}, False, "The event is 'Dead'"),
        ("readmitted", ["no", "yes"], {"event": "no"}, True, "better care"),
        ("y14", [0, 1], {"outcome": "y14"}, False, "ASSUMED"),
        ("y14", [0, 1], {"outcome": "y14", "better": "higher"}, True, ""),
    ],
)
def test_which_way_is_better(name, labels, wishes, higher, said, tmp_path):
    table = patients()[["hospital_id", "age", "died"]]
    table[name] = np.array(labels)[table.pop("died")]
    study, guesses = init(tmp_path, table, **wishes)
    assert study["higher_is_better"] is higher
    assert said in guesses


@pytest.mark.parametrize(
    ("change", "wishes", "option"),
    [
        (lambda t: t.rename(columns={"died": "y"}), {}, "--outcome"),
        (lambda t: t.assign(readmitted=t.prior_infection), {}, "'died', 'readmitted'"),
        (lambda t: t.assign(died=t.died + 1), {}, "--event"),
        (lambda t: t[["age", "died"]], {"model": "smr"}, "--unit"),
        (lambda t: t.set_axis(t.iloc[0].astype(str), axis=1), {}, "Add a row of names"),
    ],
)
def test_it_asks_where_it_cannot_tell(change, wishes, option, tmp_path):
    with pytest.raises(cm.InputError, match=option):
        init(tmp_path, change(patients().drop(columns="age_at_death")), **wishes)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_odd_names_stay_text(tmp_path):
    odd = {
        "age": 'Age\n(years) "ä" \\ #\x7f',
        "sex": "sex'] = 1\nmodel = 'risk",
        "prior_infection": "prior` + lactate + `x",
        "lactate": '"""\n[fit]',
        "died": "Died ~ 30 d?",
    }
    table = patients()[["hospital_id", *odd]].rename(columns=odd)
    study, _ = init(tmp_path, table)
    assert study.keys() == {"model", "data", "unit", "formula", "higher_is_better"}
    assert "Rename them: " in (tmp_path / "s.toml").read_text("utf-8")
    fitted = cm.read_study(tmp_path / "s.toml").fit().units()
    plain = cm.SmrModel("died ~ age + sex", unit="hospital_id").fit(patients()).units()
    np.testing.assert_allclose(fitted.expected, plain.expected)


def test_gaps_lose_no_row_unsaid(tmp_path):
    table = patients()[["hospital_id", "age", "sex", "died"]].astype(object)
    table["bmi"] = table["height"] = np.random.default_rng(1).normal(26, 3, len(table)).round(1)
    table["height"] = table["height"].sample(frac=1, random_state=0).to_numpy()
    table.loc[:19, "age"], table.loc[20:49, "sex"], table.loc[50:52, "died"] = 999, "?", None
    table.loc[60:99, ["bmi", "height"]] = np.nan
    study, guesses = init(tmp_path, table)
    assert study["missing"] == {"age": [999], "sex": ["?"]}
    assert "3 rows have no value for 'died'" in guesses
    found = check_file(tmp_path / "s.toml").sections
    assert found["Rows"][0] == "Used 597 of 600 rows."
    assert {"age: 20 rows (3.3%).", "height: 40 rows (6.7%)."} < set(found["Missing values"])


def test_published_counts_that_are_suppressed(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        [(u, m, rng.integers(20, 200)) for u in range(300) for m in ("deaths", "vaccinated")],
        columns=["Provider", "Measure", "Patients"],
    )
    table["Observed"] = rng.binomial(table.Patients, 0.15)
    study, guesses = init(tmp_path, table[table.Observed >= 11])
    assert study["estimates"] == {
        "measure": "Measure",
        "events": "Observed",
        "total": "Patients",
        "suppressed_below": 11,
    }
    assert study["factors"] == {"quality": {"signs": {"deaths": -1, "vaccinated": 1}}}
    assert "suppressed" in guesses

    table["rate"], table["se"] = table.Observed / table.Patients, 0.35 / table.Patients**0.5
    assert init(tmp_path, table, outcome="rate")[0]["estimates"]["value"] == "rate"


def test_published_values_in_wide_form(tmp_path):
    rng, table = np.random.default_rng(0), pd.DataFrame({"site": range(30)})
    for name in ("stroke death", "sepsis death"):
        table[f"{name} rate"] = rate = rng.normal(10, 2, 30)
        table[f"{name} lower"], table[f"{name} upper"] = rate - 2, rate + 2
    measures = init(tmp_path, table)[0]["estimates"]["measures"]
    assert [list(own.values()) for own in measures.values()] == [
        [f"{name} {part}" for part in ("rate", "lower", "upper")]
        for name in ("stroke death", "sepsis death")
    ]


@pytest.mark.parametrize("model", ["smr", "latent_class", "factor", "risk"])
def test_check_describes_and_refuses_as_fit_does(model, tmp_path):
    init(tmp_path, table := patients(), model=model)
    text = str(check_file(tmp_path / "s.toml"))
    assert "Used 600 of 600 rows" in text
    sizes = table.hospital_id.value_counts()
    assert model == "risk" or f"with {sizes.min()} to {sizes.max()} rows" in text
    table.assign(died=table.died.mask(table.index == 5, 7)).to_csv(tmp_path / "table.csv")
    with pytest.raises(cm.InputError, match="row 7") as checking:
        check_file(tmp_path / "s.toml")
    with pytest.raises(cm.InputError) as fitting:
        cm.read_study(tmp_path / "s.toml").fit()
    assert str(checking.value) == str(fitting.value)


def test_check_a_cohort(tmp_path):
    found = check_file(cm.simulate_events(tmp_path / "records", patients=300))
    assert len(found.sections["Tables"]) == 5
    for line in found.sections["Tables"]:
        name = line.partition(":")[0]
        assert f": {len(pd.read_parquet(tmp_path / 'records' / name)):,} rows" in line


def test_the_commands_replace_nothing_and_load_no_sampler(tmp_path):
    patients().to_csv(tmp_path / "t.csv", index=False)
    script = """
import sys
from casemix.cli import main
runs = ["init t.csv --model factor", "init t.csv", "init t.csv --out t.csv --overwrite"]
print([main(run.split()) for run in [*runs, "check study.toml"]])
print(sys.modules.keys() & {"pymc", "pytensor", "jax", "numba", "matplotlib"})
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout.splitlines()[-2:] == ["[0, 2, 2, 0]", "set()"], run.stderr
    assert 'model = "factor"' in (tmp_path / "study.toml").read_text()


def test_check_refuses_what_only_the_bayesian_fit_would(tmp_path):
    patients().to_csv(tmp_path / "table.csv", index=False)
    keys = 'model = "risk"\ndata = "table.csv"\nformula = "died ~ age"\nweights = "age"\n'
    (tmp_path / "s.toml").write_text(keys + '[fit]\nmethod = "bayes"')
    with pytest.raises(cm.InputError, match="no meaning in a posterior"):
        check_file(tmp_path / "s.toml")
