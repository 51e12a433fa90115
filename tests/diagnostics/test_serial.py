import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

from casemix import InputError
from casemix.diagnostics import serial
from casemix.fitting.graphs import FlatModel
from casemix.models.serial import serial_cholesky

KINDS = {kind: kind for kind in ["independent", "markov", "nonstationary", "unstructured"]}


def one_draw(time):
    """A posterior of one random point, and the model's own R there."""
    periods = pd.Index(range(len(time)))
    with pm.Model() as model:
        cholesky = serial_cholesky(KINDS, periods, time)
    flat, names = FlatModel(model), [v.name for v in model.deterministics]
    point = np.random.default_rng(3).normal(size=flat.size)
    root, *values = map(np.asarray, flat.function([cholesky, *model.deterministics])(point))
    variables = {
        name: (("chain", "draw", *model.named_vars_to_dims[name]), value[None, None])
        for name, value in zip(names, values, strict=True)
    }
    labels = {dim: list(own) for dim, own in model.coords.items()}
    labels |= {"factor": list(KINDS), "period": periods.values, "time": ("period", time)}
    return xr.Dataset(variables, labels), root @ root.mT


@pytest.mark.parametrize("time", [[0, 1, 3, 4], [0, 1, 2.5, 4]])
def test_correlations_are_the_models_own(time):
    posterior, expected = one_draw(np.array(time, dtype=float))
    np.testing.assert_allclose(serial.serial_correlation(posterior)[0, 0], expected, atol=1e-12)

    rho = serial.forecast_correlations(posterior, ["nonstationary"], 2).values.ravel()
    z = np.arctanh(posterior.rho.values[0, 0, 1]) + posterior.rho_trend.item() * np.array(
        [1.25, 1.75]
    )
    np.testing.assert_allclose(rho, np.tanh(z).clip(None if time[2] == 3 else 1e-6))  # eq. 2.7
    with pytest.raises(InputError, match="unstructured"):
        serial.forecast_correlations(posterior, list(KINDS), 1)
    with pytest.raises(InputError, match="`ahead`"):
        serial.forecast_correlations(posterior, ["markov"], 0)


def test_a_forecast_has_the_closed_forms_moments():
    last = np.random.default_rng(0).normal([2, -1], 0.5, (1, 40_000, 2))
    score, rho = xr.DataArray(last, dims=["chain", "draw", "unit"]), np.array([0.8, 0.5])
    later = serial.forecast(score, xr.DataArray(rho, dims="ahead"), expected=0.4)[0, ..., 0]
    kept = rho.cumprod()
    np.testing.assert_allclose(later.mean("draw"), 0.4 + np.outer([1.6, -1.4], kept), atol=0.02)
    np.testing.assert_allclose(later.var("draw"), [1 - 0.75 * kept**2] * 2, atol=0.03)


@pytest.mark.parametrize(
    ("periods", "expected"),
    [([2010, 2012, 2016], 2018), ([201909, 201910, 201912], "201912 + 1"), (list("abc"), "c + 1")],
)
def test_labels_of_later_periods(periods, expected):
    assert serial.later_periods(pd.Series([0.0, 1, 3], periods), 1) == [expected]
