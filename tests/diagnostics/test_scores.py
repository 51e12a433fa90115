"""Every statement about units against a loop, with peer groups and missing periods."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from casemix import InputError
from casemix.diagnostics import ranks, statements, trends

UNITS, TIME = list("abcdefghijklm"), np.array([0.0, 1, 3, 4])
PEERS = np.array(list("xxxxxxyyyyyyy"))


@pytest.fixture(scope="module")
def score():
    rng = np.random.default_rng(0)
    labels = {"unit": UNITS, "period": ["d", "c", "b", "a"], "factor": ["f", "g"]}
    draws = 2 * rng.normal(size=(13, 1, 2)) + rng.normal(size=(2, 20, 13, 4, 2))
    observed = rng.random((13, 4, 2)) < 0.8
    observed[0, 1:], observed[1, :, 1] = False, False
    return xr.DataArray(draws, labels, ["chain", "draw", *labels]).assign_coords(
        observed=(list(labels), observed), peer_group=("unit", PEERS), time=("period", TIME)
    )


def draws_of(score, unit, period, factor):
    """A unit's draws and its rivals' (itself included), or None where it has no data."""
    everyone = score.sel(period=period, factor=factor)
    present, values = everyone.observed.values, everyone.values.reshape(40, -1)
    own = UNITS.index(unit)
    return (values[:, own], values[:, present & (PEERS[own] == PEERS)]) if present[own] else None


def extremes(own, rivals, q):
    return own > np.quantile(rivals, 1 - q, axis=1), own < np.quantile(rivals, q, axis=1)


def test_scores_and_ranks(score):
    table, distribution = ranks.score_table(score), ranks.rank_distribution(score)
    cells = ["unit", "period", "factor"]
    assert list(table.set_index(cells).index) == list(score.observed.to_series().index)
    distribution = distribution.groupby(cells)
    for row in table.itertuples():
        if not (found := draws_of(score, *row[1:4])):
            assert row.rank is pd.NA
            assert row[1:4] not in distribution.groups
            continue
        own, rivals = found
        assert (row.mean, row.upper) == pytest.approx((own.mean(), np.quantile(own, 0.975)))
        by_draw = np.sort(1 + (rivals > own[:, None]).sum(1))
        assert (row.rank_lower, row.rank_upper) == (by_draw[0], by_draw[38])
        assert row.rank == 1 + (rivals.mean(0) > row.mean + 1e-12).sum()
        assert row.units_ranked == rivals.shape[1]
        shares = distribution.get_group(row[1:4]).set_index("rank").probability
        assert shares.to_dict() == pd.Series(by_draw).value_counts(normalize=True).to_dict()


@pytest.mark.parametrize("q", [0.2, 0.25, 0.5])
def test_best_and_worst_fractions(score, q):
    for row in ranks.standings(score, q).itertuples():
        found = draws_of(score, *row[1:4])
        expected = np.mean(extremes(*found, q), axis=1) if found else [np.nan] * 2
        np.testing.assert_allclose([row.p_top, row.p_bottom], expected)
    for at_least in (None, 2):
        for row in ranks.consistency(score, q, at_least).itertuples():
            found = [draws_of(score, row.unit, t, row.factor) for t in score.period.values]
            periods = [extremes(*own, q) for own in found if own]
            expected = [np.nan] * 2
            if periods:
                expected = (np.sum(periods, axis=0) >= (at_least or len(periods))).mean(1)
            np.testing.assert_allclose([row.p_top, row.p_bottom], expected)


def test_trends(score):
    for row in trends.trends(score).itertuples():
        own = score.sel(unit=row.unit, factor=row.factor)
        time, draws = TIME[own.observed], own.values.reshape(40, 4)[:, own.observed]
        if len(time) < 2:
            assert np.isnan([row.slope, row.p_improving, row.spearman]).all()
            continue
        slope = np.polyfit(time, draws.T, 1)[0]
        spearman = np.array([np.corrcoef(range(len(time)), stats.rankdata(d))[0, 1] for d in draws])
        assert (row.slope, row.p_improving) == pytest.approx((slope.mean(), np.mean(slope > 0)))
        assert (row.spearman, row.p_spearman_negative) == pytest.approx(
            (spearman.mean(), np.mean(spearman < -1e-9))
        )


def test_factor_correlations(score):
    for row in trends.factor_correlations(score).itertuples():
        own = score.sel(period=row.period)
        both = own.values.reshape(40, 13, 2)[:, own.observed.all("factor")]
        assert row.mean == pytest.approx(np.mean([np.corrcoef(draw.T)[0, 1] for draw in both]))


def test_wins_composites_and_reliability(score):
    wins = statements.p_beats(score, "e")
    assert len(wins) == 12 * 4 * 2
    for row in wins.itertuples():
        pair = [draws_of(score, unit, row.period, row.factor) for unit in ("e", row.other)]
        expected = np.mean(pair[0][0] > pair[1][0]) if all(pair) else np.nan
        np.testing.assert_allclose(row.probability, expected)
    one = wins.query("other == 'c'").reset_index(drop=True)
    pd.testing.assert_frame_equal(statements.p_beats(score, "e", "c"), one)

    total = statements.composite(score, {"g": 0.75, "f": 0.25})
    np.testing.assert_allclose(total[..., 0], 0.25 * score[..., 0] + 0.75 * score[..., 1])
    np.testing.assert_array_equal(total.observed[..., 0], score.observed.values.all(-1))
    alone = statements.composite(score, {"f": 1, "g": 0})
    np.testing.assert_array_equal(alone.observed[..., 0], score.observed[..., 0])

    expected = 1 - score.var(["chain", "draw"], ddof=1).values.ravel() / 4
    np.testing.assert_allclose(
        statements.reliability(score, {"f": 4, "g": 4}).reliability, expected
    )


@pytest.mark.parametrize("margin", [0, 0.5])
def test_flags_are_wrong_at_their_stated_rate(margin):
    """The posterior is conjugate, so the true scores are known."""
    rng = np.random.default_rng(0)
    truth, noise = rng.normal(size=8000), rng.uniform(0.1, 1, 8000)
    mean = rng.normal(truth, np.sqrt(noise)) / (1 + noise)
    draws = rng.normal(mean, np.sqrt(noise / (1 + noise)), (1, 1000, 8000))
    table = statements.flags(xr.DataArray(draws, dims=["chain", "draw", "unit"]), 0.1, margin)
    side = table.flag.map({"better": 1, "worse": -1}).dropna()
    wrong = side * truth[side.index] < margin
    assert wrong.mean() == pytest.approx(0.1, abs=3 * np.sqrt(0.09 / len(wrong)))


def test_a_users_own_scale_order_and_ties_do_not_matter(score):
    moved = (5 + score / 10).isel(period=[2, 0, 3, 1])
    pd.testing.assert_frame_equal(statements.reliability(moved), statements.reliability(score))
    pd.testing.assert_frame_equal(statements.flags(moved, margin=0.05), statements.flags(score))
    tied = xr.DataArray(np.zeros((1, 4000, 5)), dims=["chain", "draw", "unit"])
    np.testing.assert_allclose(ranks.standings(tied).p_top, 0.2, atol=0.03)


def test_nan_means_no_data_in_a_users_own_draws():
    draws = xr.DataArray([[[3.0, np.nan, 1], [2, np.nan, 4]]], dims=["chain", "draw", "unit"])
    assert statements.flags(draws, average=0).flag.tolist() == ["better", "no data", "better"]
    np.testing.assert_array_equal(ranks.standings(draws).p_top, [0.5, np.nan, 0.5])


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda s: ranks.standings(s, 20), "`q` is a fraction"),
        (lambda s: trends.trends(s, 0), "`q` is a fraction"),
        (lambda s: ranks.consistency(s, at_least=5), "from 1 to 4"),
        (lambda s: trends.trends(s.isel(period=0)), "needs two periods"),
        (lambda s: trends.factor_correlations(s.isel(factor=0)), "needs two factors"),
        (lambda s: statements.flags(s, 5), "`fdr` is a fraction"),
        (lambda s: statements.p_beats(s, "z"), "no unit 'z'"),
        (lambda s: statements.composite(s, {"f": -1}), "0 or more"),
        (lambda s: statements.composite(s, {"h": 1}), "no factor 'h'"),
        (lambda s: ranks.score_table(s.rename(unit="hospital")), "use `rename`"),
    ],
)
def test_impossible_requests(score, request_, message):
    with pytest.raises(InputError, match=message):
        request_(score)
