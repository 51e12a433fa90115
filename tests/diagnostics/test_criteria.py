from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm

from casemix.diagnostics import criteria

DIMS = ["chain", "draw", "unit"]


def test_waic_and_loo_match_rs_loo():
    reference = pd.read_csv(Path(__file__).parent / "loo_reference.csv")
    index, y = np.arange(1, 1601)[:, None], reference.y.to_numpy()
    mu = y.mean() + 0.45 * norm.ppf((index - 0.5) / 1600)
    sigma = 1.5 * np.exp(0.35 * norm.ppf((index * 617 % 1600 + 0.5) / 1600))
    log_likelihood = xr.DataArray(norm.logpdf(y, mu, sigma).reshape(4, 400, -1), dims=DIMS)

    found = criteria.waic(log_likelihood).merge(criteria.loo(log_likelihood))
    for column in ["waic", "p_waic", "elpd_loo", "p_loo", "pareto_k"]:
        np.testing.assert_allclose(found[column], reference[column], atol=1e-6)
    assert found.reliable.tolist() == (reference.pareto_k < 0.68).tolist()
    assert not found.reliable.all()
    totals = criteria.totals(found).set_index("criterion")
    assert totals.se["elpd_loo"] == pytest.approx(reference.elpd_loo_se[0])


def test_p_d_is_the_shrinkage_in_a_conjugate_model():
    y, variance = np.array([1.0, -2, 0.5]), np.array([0.2, 1, 4])
    kept = 1 / (1 + variance)
    eta = kept * y + np.sqrt(kept * variance) * norm.ppf(
        (np.arange(20_000)[:, None] + 0.5) / 20_000
    )
    draws, at_mean = (norm.logpdf(y, value, np.sqrt(variance)) for value in (eta[None], kept * y))
    found = criteria.dic(xr.DataArray(draws, dims=DIMS), xr.DataArray(at_mean, dims="unit"))
    np.testing.assert_allclose(found.p_d, kept, atol=1e-3)
    np.testing.assert_allclose(found.dic, -2 * at_mean + 2 * kept, atol=1e-3)


def test_stacking_finds_the_best_mixture_where_densities_underflow():
    elpd = np.random.default_rng(0).normal([0, 0.3], 1, (200, 2))
    models = {
        name: pd.DataFrame(
            {"unit": range(200), "elpd_loo": own - 5000, "p_loo": 1, "reliable": True}
        )
        for name, own in zip("ab", elpd.T, strict=True)
    }
    models["b"] = models["b"][::-1]  # rows are paired by unit
    grid = np.linspace(0, 1, 2001)
    best = grid[np.log(np.exp(elpd) @ [grid, 1 - grid]).sum(0).argmax()]
    weights = criteria.stacking_weights(models)
    assert weights.tolist() == pytest.approx([best, 1 - best], abs=1e-3)

    worse, difference = criteria.comparison_table(models).iloc[0], elpd @ [1, -1]
    assert worse.elpd_loo_diff == pytest.approx(difference.sum())
    assert worse.elpd_loo_diff_se == pytest.approx(difference.std(ddof=1) * np.sqrt(200))

    draws = {"a": np.ones((2, 500, 3)), "b": np.zeros((4, 400, 3))}
    stacked = criteria.stacked_draws(
        {k: xr.DataArray(v, dims=DIMS) for k, v in draws.items()}, weights
    )
    assert float(stacked.mean()) == pytest.approx(best, abs=2e-3)
