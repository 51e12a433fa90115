"""Units of one quality but of unlike casemix or exposure, which must not pass for a difference."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import casemix as cm
from casemix.data.dispersion import exposure_power
from casemix.diagnostics.smr import heterogeneity

QUICK = {"starts": 8, "bootstrap": 0}
UNIT = np.repeat(range(20), 300)


def falls(rng, power=1, effect=0):
    """The first six units have 20 times the exposure."""
    x, days = rng.normal(size=len(UNIT)), rng.uniform(0.5, 1.5, len(UNIT)) * (1 + 19 * (UNIT < 6))
    mean, size = days * np.exp(0.3 * x - 0.5 + effect), (days / days.mean()) ** power / 1.5
    y = rng.negative_binomial(size, size / (size + mean))
    return pd.DataFrame({"unit": UNIT, "x": x, "days": days, "y": y})


def stays(rng):
    """The first five units have more of the sick, whose stays are longer and vary more."""
    sick = rng.random(len(UNIT)) < np.where(UNIT < 5, 0.6, 0.15)
    days = (4 + 8 * sick) * rng.gamma(1.5, 1 / 1.5, len(UNIT))
    return pd.DataFrame({"unit": UNIT, "x": sick, "y": days})


@pytest.mark.parametrize(
    ("simulate", "keys"), [(falls, {"exposure": "days"}), (stays, {"family": "continuous"})]
)
def test_latent_classes_find_no_difference(simulate, keys):
    model = cm.LatentClassModel("y ~ x", unit="unit", **keys)
    fit = model.fit(simulate(np.random.default_rng(0)), **QUICK)
    assert not fit.summary["units_differ"]
    assert fit.units().p_best_class.isna().all()


def test_classes_that_follow_the_exposure_are_not_trusted():
    table = falls(np.random.default_rng(0), effect=0.3 * (UNIT % 2))
    with pytest.warns(cm.UntrustedFitWarning, match="misses most of how the units differ"):
        cm.LatentClassModel("y ~ x", unit="unit", exposure="days").fit(table, **QUICK)


def test_the_test_of_units_totals_has_uniform_p_values():
    rng, variance = np.random.default_rng(0), np.array([1, 2, 3, 5, 8, 20.0])
    p = np.array([heterogeneity(rng.normal(0, variance**0.5), variance)[0] for _ in range(2000)])
    assert stats.binomtest((p < 0.05).sum(), len(p), 0.05).pvalue > 0.01


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_the_power_of_the_exposure_is_found(power):
    table = falls(np.random.default_rng(0), power)
    assert exposure_power(table.y.values, table.days.values, UNIT, table[["x"]].values) == power


def test_the_factor_model_allows_for_bursts_of_events(tmp_path):
    table = falls(np.random.default_rng(0))
    fit = cm.FactorModel(
        unit="unit",
        casemix="x",
        outcomes=[{"count": ["y"], "exposure": "days"}],
        factors={"safety": {"signs": {"y": -1}}},
    ).fit(table, chains=2)
    assert (fit.flags().flag == "as expected").all()
    kappa = fit.parameters().set_index("parameter").filter(like="dispersion", axis=0)
    assert kappa["mean"].item() == pytest.approx(1.5, abs=3 * kappa["sd"].item())
    # A saved fit weighs new patients as it did its own.
    copy = cm.load(fit.save(tmp_path / "out")).score(table.query("unit == 0").assign(unit=99))
    assert copy.sd.item() == pytest.approx(fit.scores().sd[0], rel=0.15)


def test_a_trait_does_not_settle_the_class_of_a_unit_with_five_patients():
    rng, unit = np.random.default_rng(0), np.repeat(range(13), [400] * 12 + [5])
    died = (rng.random(len(unit)) < expit(np.where(unit < 6, -2, -1))) & (unit < 12)
    table = pd.DataFrame({"unit": unit, "rural": unit >= 6, "died": died})
    model = cm.LatentClassModel("died ~ 1", unit="unit", unit_covariates="rural", patient_classes=1)
    p_best = model.fit(table, **QUICK).units().p_best_class
    odds = (1 / 14) * (expit(2) / expit(1)) ** 5
    assert p_best[12] == pytest.approx(odds / (1 + odds), rel=0.3)
    assert list(p_best[:12].round()) == [1] * 6 + [0] * 6


def test_a_unit_that_the_formula_singles_out_is_not_called_as_expected():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"unit": UNIT, "burns": UNIT == 0, "teaching": UNIT % 2})
    table["died"] = rng.random(len(UNIT)) < np.where(UNIT == 0, 0.5, 0.2)
    flag = cm.SmrModel("died ~ burns + teaching", unit="unit").fit(table).units().flag
    assert list(flag == "no peers") == [True] + [False] * 19


@pytest.mark.parametrize("bursts", [False, True])
def test_classes_are_withheld_where_counts_vary_more_than_the_model_allows(bursts):
    rng, mean = np.random.default_rng(0), 2 + UNIT % 2
    y = 4 * rng.poisson(mean / 4) if bursts else rng.poisson(mean)
    model = cm.LatentClassModel("y ~ 1", unit="unit", family="count", patient_classes=1)
    fit = model.fit(pd.DataFrame({"unit": UNIT, "y": y}), **QUICK)
    assert fit.summary["units_differ"]
    assert fit.units().p_best_class.isna().all() == bursts


def test_large_average_units_do_not_hide_differences_among_small_ones():
    rng, unit = np.random.default_rng(0), np.repeat(range(33), [5000] * 3 + [100] * 30)
    effect = np.where(unit < 3, 0, 0.8 * (unit % 3 - 1))
    table = pd.DataFrame({"unit": unit, "died": rng.random(len(unit)) < expit(effect - 1)})
    model = cm.LatentClassModel("died ~ 1", unit="unit", patient_classes=1, unit_classes=3)
    assert model.fit(table, **QUICK).summary["p_no_difference"] < 0.01
