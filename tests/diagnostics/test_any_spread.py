import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit, logit

import casemix as cm
from casemix.data.regression import prepare_regression
from casemix.diagnostics.any_spread import DEGREES_OF_FREEDOM, DRAWS, shrunk_draws
from casemix.diagnostics.ranks import score_table
from casemix.fitting.standardise import Standardised
from casemix.fitting.unit_totals import effect_draws


def test_against_brute_force():
    """Sums over the centre, τ, ν and each unit's own effect, with SciPy's t density."""
    rng = np.random.default_rng(0)
    se = rng.uniform(0.2, 0.6, 25)
    estimate = rng.normal(np.append(rng.normal(0, 0.5, 24), 4), se)
    grid, centres = np.linspace(-4, 7, 441), np.linspace(-0.8, 0.8, 33)
    likelihood, posterior = stats.norm.pdf(grid, estimate[:, None], se[:, None]), 0
    for nu in DEGREES_OF_FREEDOM:
        for tau in np.arange(0.02, 2, 0.04):
            joint = likelihood * stats.t.pdf(grid, nu, centres[:, None, None], tau)
            marginal = joint.sum(2, keepdims=True)
            posterior += (joint / marginal * marginal.prod(1, keepdims=True)).sum(0)
    posterior /= posterior.sum(1, keepdims=True)
    mean = posterior @ grid
    sd = np.sqrt(posterior @ grid**2 - mean**2)

    draws = shrunk_draws(estimate, se, seed=1)
    np.testing.assert_allclose((draws.mean(0) - mean) / sd, 0, atol=4 / np.sqrt(DRAWS))
    np.testing.assert_allclose(draws.std(0), sd, rtol=4 / np.sqrt(2 * DRAWS))


@pytest.mark.parametrize("family", ["binary", "count", "continuous"])
def test_large_units_get_their_own_effects_however_far_out(family):
    rng, unit = np.random.default_rng(0), np.repeat(range(8), 20_000)
    effect, age = np.array([-1.5, 0, 0, 0, 0.2, 0.2, 0.4, 2]), rng.normal(size=len(unit))
    link, inverse, draw = {
        "binary": (logit, expit, lambda mean: 1 * (rng.random(len(mean)) < mean)),
        "count": (np.log, np.exp, rng.poisson),
        "continuous": (lambda y: y / 1e4, lambda eta: 1e4 * eta, lambda m: rng.normal(m, 1e4)),
    }[family]
    table = pd.DataFrame({"unit": unit, "age": age, "y": draw(inverse(effect[unit] + age / 2 - 1))})
    rows = prepare_regression(cm.LatentClassModel("y ~ age", unit="unit", family=family), table)
    mean = inverse(effect[:, None] + age / 2 - 1).mean(1)
    true = (link(mean) - link(mean.mean())) * (1e4 if family == "continuous" else 1)
    draws = effect_draws(Standardised(rows), seed=1)
    assert np.abs((draws.mean(0) - true) / draws.std(0)).max() < 3.5
    assert draws.std(0).max() < true.std() / 20


def effect_limits(n, events, expected, family):
    unit = np.arange(len(n)).repeat(n)
    y = 1 * (np.concatenate(list(map(np.arange, n))) < np.repeat(events, n))
    table = pd.DataFrame({"unit": unit, "y": y, "days": np.repeat(expected, n)})
    keys = {"family": family} | ({"exposure": "days"} if family == "count" else {})
    rows = prepare_regression(cm.SmrModel("y ~ 1", unit="unit", **keys), table)
    return np.quantile(effect_draws(Standardised(rows), seed=1), [0.025, 0.975], axis=0)


@pytest.mark.parametrize(
    ("family", "n", "events", "side"),
    [("count", 1, 1, 0), ("count", 5, 5, 1), ("binary", 30, 30, 1), ("binary", 9000, 0, -1)],
)
def test_an_extreme_unit_leaves_the_others_alone(family, n, events, side):
    usual = np.random.default_rng(0).binomial(500, 0.02, 39)
    lower, upper = effect_limits([n] + [500] * 39, [events, *usual], np.ones(40), family)
    overall = (events + 0.02 * 500 * 39) / (n + 500 * 39)
    true = logit(0.02) - logit(overall)  # at such rates, nearly the log ratio too
    assert ((lower < true) & (true < upper))[1:].mean() > 0.9
    assert np.median(upper - lower) < 2 * 1.96 / np.sqrt(usual.mean())  # a unit's own interval
    assert upper[0] - lower[0] > 0.5
    if side:
        assert np.sign([lower[0], upper[0]]).tolist() == [side, side]


def test_rare_events_are_covered():
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        rate = expit(rng.normal(-5, 1, 200))
        lower, upper = effect_limits([50] * 200, rng.binomial(50, rate), np.ones(200), "binary")
        true = logit(rate) - logit(rate.mean())
        covered.append(np.mean((lower < true) & (true < upper)))
    # Half an event a unit says little of the spread, so studies vary, with an sd of 0.05.
    assert np.mean(covered) > 0.93 - 3 * 0.05 / np.sqrt(40)


def test_draws_in_which_all_units_tie():
    draws = 1.0 * (np.random.default_rng(0).random((2, 200, 20)) < [0.9] + [0.01] * 19)
    assert score_table(xr.DataArray(draws, dims=["chain", "draw", "unit"]))["rank"][0] == 1


@pytest.mark.parametrize("outliers", [1, 5])
def test_outliers_do_not_make_tied_units_seem_ranked(outliers):
    """A normal prior that is wide enough for the outlier hardly shrinks the other units' noise."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(20):
        estimate = rng.normal(np.append(np.zeros(39), [20] * outliers))
        kept = 1 - 1 / estimate.var()
        draws = rng.normal(kept * estimate, np.sqrt(kept), (2, 500, len(estimate)))
        table = score_table(xr.DataArray(draws, dims=["chain", "draw", "unit"]))
        assert table.rank_upper[39] <= outliers
        plain = np.quantile((-draws).argsort().argsort() + 1, [0.025, 0.975], axis=(0, 1))
        widths = np.diff(plain, axis=0)[0], table.rank_upper - table.rank_lower
        covered.append([(width[:39].mean() + 1) / 39 for width in widths])
    before, after = np.mean(covered, axis=0)
    assert before < 0.8
    assert after > 0.88
