import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from studies import PUBLISHED, published

import casemix as cm

COMMAND = [sys.executable, "-m", "casemix"]


def study_in(folder, table=None, **keys):
    (published() if table is None else table).to_csv(folder / "rates.csv", index=False)
    study = {"model": "factor", "data": "rates.csv"} | PUBLISHED | keys
    (folder / "study.toml").write_text(tomli_w.dumps(study))
    return ["fit", str(folder / "study.toml"), "--out", str(folder / "results")]


def run(arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)


def assert_estimates_are_least_squares(fit, patients):
    """η̂ and V of eq. 3.2, for one measure in one year, and that year of Table 1."""
    rows = patients.query("year == 1995")
    casemix = pd.get_dummies(rows[["age", "race", "dx"]], drop_first=True, dtype=float)
    x = pd.get_dummies(rows.network, dtype=float).join(casemix - casemix.mean())
    x, y = x[rows.readmit == 1].to_numpy(), rows.bed_days.dropna().to_numpy()
    estimate, squares, *_ = np.linalg.lstsq(x, y)
    variance = squares / (len(y) - x.shape[1]) / x[:, :22].sum(0)
    found = fit.residuals().query("period == 1995 and measure == 'bed_days'").sort_values("unit")
    assert np.abs((found.result - estimate[:22]) / np.sqrt(variance)).max() < 0.1
    precision = fit.idata["evidence/part_1/precision"][:, :, 0, 2].to_numpy().T
    np.testing.assert_allclose(np.linalg.inv(precision)[:, 1, 1], variance, rtol=0.01)
    table = fit.describe()["1995"]
    assert table["rows"] == 40_201
    assert table["mean visit"] == pytest.approx(rows.groupby("network").visit.mean().mean())


@pytest.mark.slow
def test_demo_at_the_papers_size(tmp_path):
    result = run(["demo", "--out", str(folder := tmp_path / "demo")])
    assert result.returncode == 0, result.stderr
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["trusted"]
    assert summary["rows_used"] == 232_943
    assert summary["min_ess_bulk"] >= 400
    both = pd.read_csv(folder / "scores.csv").merge(pd.read_csv(folder / "true_scores.csv"))
    assert len(both) == 22 * 6 * 2
    assert both["mean"].corr(both.score) > 0.8
    assert both.score.between(both.lower, both.upper).mean() > 0.85  # one study; 20 in benchmarks
    assert summary["coverage"] == pytest.approx(0.95, abs=0.03)
    assert len(summary["coverage_by_period"]) == 6
    assert summary["dic"] < summary["waic"]  # only WAIC predicts units that are new
    assert 2 * 22 * 6 < summary["p_d"] < 8 * 22 * 6
    checks = pd.read_csv(folder / "correlation_checks.csv")
    assert checks.groupby(["across", "replicates"]).size().tolist() == [168, 168, 120, 120]
    assert (
        (folder / "trends.csv")
        .read_text()
        .startswith("unit,factor,slope,p_improving,p_always_top,p_always_bottom")
    )
    assert_estimates_are_least_squares(
        cm.load(folder), pd.read_parquet(folder / "patients.parquet")
    )
    onto_itself = run(["fit", str(folder / "study.toml"), "--out", str(folder), "--overwrite"])
    assert "would replace the study" in onto_itself.stderr
    assert cm.read_study(folder / "study.toml").data.exists()


def test_a_study_file_gives_pythons_fit_and_compares_it_with_others(tmp_path, published_fit):
    result = run(arguments := study_in(tmp_path, compare={"serial": ["independent"]}))
    assert result.returncode == 0, result.stderr
    assert "Clearly worse: independent." in result.stdout  # the truth is Markov
    fit = cm.load(folder := tmp_path / "results")
    pd.testing.assert_frame_equal(fit.scores(), published_fit.scores())
    markov, independent = (row for _, row in fit.comparison().iterrows())
    assert markov.dic == pytest.approx(published_fit.summary["dic"])
    assert markov.dic < independent.dic
    assert markov.weight > 0.8
    assert pd.read_csv(folder / "stacked_scores.csv")["mean"].corr(fit.scores()["mean"]) > 0.99
    assert "Which model?" in (folder / "report.html").read_text("utf-8")
    again = run(arguments)
    assert (again.returncode, "--overwrite" in again.stderr) == (2, True)


def test_a_gross_misfit_exits_with_3(tmp_path):
    table = published()
    table.loc[40, "rate"] *= 10
    result = run(study_in(tmp_path, table, fit={"budget": 1}))
    assert result.returncode == 3
    assert "Gross misfit: b of unit 003 in period 2017" in result.stdout
    worst = cm.load(tmp_path / "results").residuals().iloc[0]
    assert worst[["unit", "period", "measure", "flagged"]].tolist() == ["003", 2017, "b", True]
    assert "Not to be trusted" in (tmp_path / "results/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"perod": "year"}, "Did you mean 'period'"),
        ({"fit": {"sampeler": "numpyro"}}, "Did you mean 'sampler'"),
        ({"compare": {"factors": [1, 2]}}, "the study declares 1"),
        ({"compare": {"serial": "markov"}}, "takes 2 to 24 models"),
        ({"data": "absent.csv"}, "no file"),
        ({"period": "quarter"}, "no column 'quarter'"),
    ],
)
def test_bad_input_exits_with_2_before_loading_the_engine(keys, message, tmp_path):
    code = (
        "import sys; from casemix.cli import main; status = main(sys.argv[1:]);"
        "assert not {'jax', 'pymc'} & set(sys.modules); sys.exit(status)"
    )
    arguments = [sys.executable, "-c", code, *study_in(tmp_path, **keys)]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 2, result.stderr
    assert message in result.stderr
    assert not (tmp_path / "results").exists()


def assert_ctrl_c_leaves_nothing_behind(arguments, stage, folder):
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with subprocess.Popen([*COMMAND, *arguments], **options) as process:
        assert any(stage in line for line in process.stderr)
        time.sleep(1.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert "Traceback" not in process.stderr.read()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert {path.name for path in folder.iterdir()} == {"rates.csv", "study.toml"}


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
@pytest.mark.parametrize("sampler", ["nutpie", "numpyro"])
def test_ctrl_c_while_sampling(sampler, tmp_path):
    arguments = study_in(tmp_path, fit={"draws": 100_000, "sampler": sampler})
    assert_ctrl_c_leaves_nothing_behind(arguments, "Sampling", tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_in_a_bootstrap(tmp_path):
    simulated = cm.simulate_latent_class()
    simulated.patients.to_csv(tmp_path / "rates.csv", index=False)
    study = {"model": "latent_class", "data": "rates.csv", "fit": {"bootstrap": 5000}}
    (tmp_path / "study.toml").write_text(tomli_w.dumps(simulated.study | study))
    arguments = ["fit", str(tmp_path / "study.toml"), "--out", str(tmp_path / "results")]
    assert_ctrl_c_leaves_nothing_behind(arguments, "Resampling patients", tmp_path)


@pytest.mark.parametrize(
    "path",
    [
        p
        for p in sorted(Path(__file__).parents[2].glob("examples/*.toml"))
        if "cohort" not in p.name
    ],
    ids=lambda p: p.name,
)
def test_examples_are_valid_studies(path):
    assert cm.read_study(path).data.parent == path.parent
