import numpy as np
import xarray as xr

from casemix.diagnostics.factor_checks import contradicted_signs, outlying_cells, switching

LABELS = {"measure": list("abcdef"), "factor": ["one", "two"]}
SIGNS = xr.DataArray(np.repeat([[1, 0], [0, -1]], 3, axis=0), LABELS)


def loadings():
    draws = 0.7 * SIGNS.values + np.random.default_rng(0).normal(0, 0.1, (4, 200, 6, 2))
    return xr.DataArray(draws, LABELS, ["chain", "draw", *LABELS])


def test_switching():
    assert switching(loadings()).trusted
    swapped, flipped = loadings(), loadings()
    swapped[2] = swapped.values[2, ..., ::-1]
    flipped[1, ..., 1] *= -1
    assert (
        "'one' changes places with 'two' between chains 1 and 3" in switching(swapped).problems[0]
    )
    assert "'two' is flipped" in switching(flipped).problems[0]


def test_contradicted_signs():
    draws = loadings()
    assert not contradicted_signs(draws, SIGNS).cautions
    draws[:, :, 0, 0] -= 1.1
    slightly = contradicted_signs(draws, SIGNS)
    assert slightly.trusted
    assert "sign given for a" in slightly.cautions[0]
    draws[:, :, 0, 0] -= 0.6
    assert not contradicted_signs(draws, SIGNS).trusted


def test_outlying_cells():
    labels = {"measure": ["a", "b"], "period": [2020, 2021], "unit": range(22)}
    rng = np.random.default_rng(0)
    for _ in range(20):
        mean = xr.DataArray(rng.normal(size=(2, 2, 22)), labels)
        mean[0, 0, 0] = np.nan
        assert outlying_cells(mean, 0.1 + 0 * mean).trusted
    mean[1, 0, 4] = 30
    assert "b of unit 4 in period 2020" in outlying_cells(mean, 0.1 + 0 * mean).problems[0]
