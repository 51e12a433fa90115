import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from releases import COLUMNS, STUDY, judged, suppressed, yearly
from scipy import stats
from scipy.special import expit

import casemix as cm
from casemix.data.panel import DiscreteRows
from casemix.data.suppression import Suppression
from casemix.diagnostics.hidden_counts import reported, reported_mean
from casemix.fitting.graphs import to_jax
from casemix.models.discrete import log_constant, log_kernel

RULES = [Suppression(first, 11, censored) for first in (0, 1) for censored in (False, True)]
XI, SIZE = np.array([-9, -4, -2, -1.5, 0.5]), np.array([40.0, 40, 40, 90, 300])


def law(family, xi):
    return (
        stats.binom(SIZE, expit(xi)) if family == "binomial" else stats.poisson(SIZE * np.exp(xi))
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_suppressed_likelihood_and_its_replicates_equal_scipys(family, rule):
    own, counts = law(family, XI), np.arange(900)[:, None]
    hidden = (own.pmf(counts) * rule.hides(counts)).sum(0)
    shown = own.pmf(counts) * ~rule.hides(counts)
    y = np.array([11.0, 12, -1 if rule.censored else 11, 15, 200])
    expected = np.where(
        y < 0, np.log(hidden), own.logpmf(y) - (not rule.censored) * np.log(shown.sum(0))
    )
    rows = DiscreteRows(family, None, None, None, None, y[None], SIZE, None, suppression=rule)
    xi = pt.matrix()
    kernel = to_jax([xi], log_kernel(rows, xi, None, rows.y, SIZE))
    np.testing.assert_allclose(kernel(XI[None]) + log_constant(rows), expected, atol=1e-4)

    binomial, rng = family == "binomial", np.random.default_rng(0)
    rate = np.tile(expit(XI) if binomial else np.exp(XI), (20_000, 1))
    mean = (counts * shown).sum(0)
    mean = mean + rule.stand_in(SIZE, binomial) * hidden if rule.censored else mean / shown.sum(0)
    np.testing.assert_allclose(
        reported_mean(rule, SIZE, rate[0], binomial), mean, rtol=1e-2, atol=1e-12
    )
    draws = reported(rule, own.rvs(rate.shape, rng), SIZE, rate, binomial, rng)
    assert (np.abs(draws.mean(0) - mean) < 4 * draws.std(0) / np.sqrt(len(draws)) + 1e-3).all()


@pytest.mark.slow
def test_suppression_leaves_no_trend_with_size(tmp_path):
    table, truth = yearly(0, 300, 2)
    rows = suppressed(table, denominators=False)
    model = cm.FactorModel(**STUDY, estimates=COLUMNS | {"suppressed_below": 11, "min_expected": 8})
    fit = cm.load(model.fit(rows, chains=2, draws=600).save(tmp_path / "out"))
    scores = judged(fit, table, truth, 2011)
    assert fit.trusted
    assert abs(np.polyfit(scores["size"], scores["mean"], 1)[0]) < 0.2
    assert scores.covered.mean() > 0.9

    expected = (rows.n * rows.rate).groupby([rows.hospital, rows.release]).sum()
    status = fit.scores().set_index(["unit", "period"]).status
    cut = pd.cut(expected, [-1, 0, 8, np.inf], labels=["no data", "not rated", "rated"])
    assert list(status) == list(cut[status.index])
    assert fit.scores().query("status != 'rated'")["rank"].isna().all()
    flags = pd.read_csv(tmp_path / "out/standings.csv").set_index(["unit", "period"]).flag
    assert list(flags[status.index] == "not rated") == list(status == "not rated")
    assert list(fit.flags().flag) == list(flags)
    stacked = cm.compare([fit, fit])
    assert list(stacked.scores().status) == list(status)
    assert list(stacked.flags().flag == "not rated") == list(flags == "not rated")

    unit = expected.groupby("hospital").min().idxmax()
    again = fit.score(rows[rows.hospital == unit].assign(hospital=-1))
    assert np.allclose(again["mean"], fit.scores().query("unit == @unit")["mean"], atol=0.15)


def ratios(table, **keys):
    estimates = COLUMNS | keys.pop("estimates", {})
    return cm.SmrModel(unit="hospital", period="release", estimates=estimates, **keys).fit(table)


def test_ratios_of_like_units_are_flagged_only_under_the_naive_reading():
    table = yearly(0, 3000, 1)[0]
    table["events"] = np.random.default_rng(0).binomial(table.n, table.rate)
    rows = suppressed(table, denominators=False)
    right, naive = (ratios(rows, estimates={"suppressed_below": b}).units() for b in (11, 0))
    small = naive.expected < 10
    assert naive.smr[small].mean() > 1.4
    assert right.smr[small].mean() == pytest.approx(1, abs=0.02)
    assert (
        (right.flag_95[small] == "worse").mean() < 0.04 < (naive.flag_95[small] == "worse").mean()
    )
    assert (right.p_value < 0.05).mean() < 0.05


def test_ratios_from_counts_match_the_poisson_test_and_open_again(tmp_path):
    table = pd.DataFrame({"u": list("abcd"), "o": [0, 30, 4, 100], "e": [0.5, 15, 9, 100]})
    estimates = {"events": "o", "expected": "e"}
    fit = cm.SmrModel(unit="u", estimates=estimates, baseline="published").fit(table)
    units = cm.load(fit.save(tmp_path / "out")).units()
    np.testing.assert_allclose(units.smr, table.o / table.e)
    np.testing.assert_allclose(units.p_value[1], 2 * stats.poisson.sf(29, 15))
    assert units.flag[0] == "not rated"
    among_peers = cm.SmrModel(unit="u", estimates=estimates).fit(table.eval("e = 3 * e")).units()
    np.testing.assert_allclose(among_peers.expected, table.e * 134 / 124.5)


def test_a_published_unit_without_peers_is_not_called_as_expected():
    table = pd.DataFrame({"u": list("abcd"), "o": [20, 22, 18, 90], "e": 20, "kind": list("xxxy")})
    model = cm.SmrModel(unit="u", estimates={"events": "o", "expected": "e"}, peer_group="kind")
    units = model.fit(table).units()
    assert list(units.flag) == list(units.flag_95) == ["as expected"] * 3 + ["no peers"]
