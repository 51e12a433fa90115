import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from studies import COUNTS, PUBLISHED, assert_same_posterior, published

import casemix as cm


def test_results(published_fit):
    assert published_fit.trusted
    assert "Trusted." in repr(published_fit)
    scores = published_fit.scores().set_index(["unit", "period"])
    assert len(scores) == 30 * 4
    assert not scores.observed["007", 2019]
    last = scores.xs(2019, level="period").dropna().sort_values("mean", ascending=False)
    assert last["rank"].tolist() == list(range(1, 30))
    # The truth is -0.6, -0.5 and 0.5.
    assert (np.sign(published_fit.loadings()[["lower", "upper"]].T) == [-1, -1, 1]).all(axis=None)


def test_nutpie_agrees_with_numpyro(published_fit):
    fit = cm.FactorModel(**PUBLISHED).fit(published(), sampler="nutpie")
    assert (fit.summary["sampler"], published_fit.summary["sampler"]) == ("nutpie", "numpyro")
    assert fit.summary["precision"] == "float64"
    for name, draws in fit.idata["posterior"].data_vars.items():
        assert_same_posterior(draws, published_fit.idata["posterior"][name])


def test_rescaling_shuffling_and_renaming_change_nothing(published_fit):
    table = published().sample(frac=1, random_state=0)
    table.loc[table.measure == "b", ["rate", "se"]] *= 1000
    table.loc[table.measure == "c", "rate"] += 1e5
    table["hospital"] = 100 - table.hospital.astype(int)
    posterior = cm.FactorModel(**PUBLISHED).fit(table, seed=2).idata["posterior"]
    assert posterior["unit"].values.tolist() == list(range(71, 101))
    assert_same_posterior(posterior["score"][:, :, ::-1], published_fit.idata["posterior/score"])
    assert_same_posterior(
        posterior["loading"] / [[1], [1000], [1]], published_fit.idata["posterior/loading"]
    )


def test_a_seed_repeats_a_fit_and_a_short_run_is_not_trusted():
    with pytest.warns(cm.UntrustedFitWarning):
        first, again, other = (
            cm.FactorModel(**COUNTS).fit(published(), seed=seed, draws=30, tune=40, budget=1)
            for seed in (5, 5, 6)
        )
    xr.testing.assert_identical(first.idata, again.idata)
    assert not first.scores().equals(other.scores())
    assert "NOT TO BE TRUSTED" in repr(first)
    assert not first.scores().trusted.any()


def test_a_short_run_is_lengthened_unasked():
    fit = cm.FactorModel(**PUBLISHED).fit(published(), draws=60, budget=30)
    assert fit.trusted
    assert fit.summary["runs"] > 1
    assert 60 < fit.summary["draws"] == fit.idata["posterior"].sizes["draw"] <= 1800


def test_one_measure_in_one_period_is_a_random_intercept_model(tmp_path):
    table = published().query("year == 2016 and measure == 'a'")
    study = PUBLISHED | {"period": None, "factors": {"quality": {"signs": {"a": -1}}}}
    fit = cm.FactorModel(**study).fit(table)
    # The posterior on a grid of the mean and standard deviation of the hospitals' effects.
    y, se, spread = table.rate.values, table.se.values, fit.idata["constant_data/spread"].item()
    mu, sd = (a[..., None] for a in np.meshgrid(np.linspace(9, 11, 200), np.linspace(0.01, 2, 200)))
    variance = sd**2 + se**2
    log_density = ((y - mu) ** 2 / variance + np.log(variance)).sum(-1, keepdims=True)
    log_density += (sd / spread) ** 2 + ((mu - y.mean()) / (5 * spread)) ** 2
    weight = np.exp(-log_density / 2)
    expected = (weight * sd * (mu - y) / variance).sum((0, 1)) / weight.sum()
    scores = fit.scores()
    assert (
        abs(scores["mean"] - expected) < 4.5 * scores.sd / np.sqrt(fit.summary["min_ess_bulk"])
    ).all()

    assert pd.read_csv(fit.save(tmp_path / "results") / "trends.csv").slope.isna().all()
    for request in (fit.trends, fit.forecast, fit.serial_correlations):
        with pytest.raises(cm.InputError, match="needs two periods"):
            request()


def test_saved_results_load_whole(published_fit, tmp_path):
    loaded = cm.load(folder := published_fit.save(tmp_path / "results"))
    assert loaded.summary == published_fit.summary
    assert repr(loaded) == repr(published_fit)
    xr.testing.assert_equal(loaded.idata, published_fit.idata)
    pd.testing.assert_frame_equal(loaded.scores(), published_fit.scores())
    for name in ("parameters", "residuals", "checks", "loo", "equal_weights", "forecast"):
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(published_fit, name)())

    def header(name):
        return (folder / name).read_text().splitlines()[0]

    assert header("scores.csv").startswith(
        "unit,period,factor,mean,sd,lower,upper,rank,rank_lower,rank_upper"
    )
    assert header("parameters.csv") == "parameter,mean,sd,lower,upper,ess_bulk,r_hat"
    summary = json.loads((folder / "summary.json").read_text())
    (folder / "summary.json").write_text(json.dumps(summary | {"format_version": 99}))
    with pytest.raises(cm.InputError, match="newer casemix"):
        cm.load(folder)


def test_format_version_1_still_opens(tmp_path):
    """Never write this folder again: it stands for what users have stored."""
    folder = Path(__file__).parent / "format_1"
    fit = cm.load(folder)
    stored = pd.read_csv(folder / "scores.csv", dtype={"unit": str})
    pd.testing.assert_frame_equal(fit.scores(), stored, check_dtype=False)
    means = fit.idata["posterior/score"].mean(["chain", "draw"]).values.ravel()
    np.testing.assert_allclose(means, stored["mean"], atol=1e-6)
    assert "Factor model of 5 units" in repr(fit)
    assert (fit.save(tmp_path / "again") / "report.html").exists()
    assert len(fit.trends()) == len(fit.forecast()) == 5
    with pytest.raises(cm.InputError, match="Fit the study again"):
        fit.criteria()
