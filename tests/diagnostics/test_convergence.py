import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from casemix.diagnostics.convergence import convergence, importance_weights
from casemix.diagnostics.verdict import Mixing


def chains(rho=0.0, length=501):
    noise = np.random.default_rng(0).standard_t(5, (4, length, 20))
    return xr.DataArray(lfilter([1], [1, -rho], noise, axis=1), dims=["chain", "draw", "unit"])


@pytest.mark.parametrize("rho", [-0.4, 0, 0.6, 0.95])
def test_matches_arviz(rho):
    draws, axes = chains(rho), {"chain_axis": 0, "draw_axis": 1}
    draws[0, :, :5] *= 2
    found = convergence(draws)
    np.testing.assert_allclose(found.r_hat, array_stats.rhat(draws.values, **axes), rtol=1e-4)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws.values, **axes), rtol=0.02)


def test_tied_draws_match_arviz():
    draws, axes = (chains(0.3) > 0).astype(float), {"chain_axis": 0, "draw_axis": 1}
    found = convergence(draws)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws.values, **axes), rtol=0.02)
    assert found.r_hat.max() < 1.01


def verdict(draws, divergences=0):
    diverging = np.arange(draws[..., 0].size).reshape(draws.shape[:2]) < divergences
    return Mixing(
        draws.to_dataset(name="score"), diverging, leading=set(), reported={"score"}
    ).verdict


def test_verdict():
    assert verdict(chains()).trusted
    assert "diverged" in verdict(chains(), divergences=3).problems[0]
    assert "effective draws" in verdict(chains(0.8, 1000)).problems[0]
    for fault in (lambda x: x + [[1], [0], [0], [0]], np.zeros_like, lambda x: x * np.nan):  # noqa: RUF005
        draws = chains()
        draws[..., 3] = fault(draws[..., 3].values)
        assert "disagree on score[3]" in verdict(draws).problems[0]


def test_importance_weights():
    z = np.random.default_rng(0).normal(size=(4, 2000))
    shifted = importance_weights(0.5 * z)  # towards N(0.5, 1)
    assert (shifted.weights * z).sum() == pytest.approx(0.5, abs=0.05)
    assert shifted.efficiency == pytest.approx(np.exp(-0.25), abs=0.03)
    assert shifted.pareto_k < 0.5 < 0.7 < importance_weights(z**2).pareto_k
    assert importance_weights(0 * z).efficiency == pytest.approx(1)
    assert importance_weights(np.where(z > 3, np.nan, z)).efficiency == 0
