"""Designs on which the textbook formulas mislead."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import casemix as cm


def with_deaths(deaths, sizes):
    rows = [
        pd.DataFrame({"unit": unit, "died": np.arange(n) < events})
        for unit, (events, n) in enumerate(zip(deaths, sizes, strict=True))
    ]
    return pd.concat(rows, ignore_index=True)


@pytest.mark.parametrize(("others", "size"), [(2, 500), (4, 500), (5, 500), (12, 4000), (60, 9000)])
@pytest.mark.parametrize(("rate", "flag"), [(0.9, "worse"), (0.3, "worse"), (0.01, "better")])
def test_a_unit_that_moves_the_average_is_flagged_and_no_other(others, size, rate, flag):
    deaths = [int(rate * size), *np.random.default_rng(0).binomial(500, 0.1, others)]
    sizes = [size] + [500] * others
    counts = pd.DataFrame({"unit": range(1 + others), "died": deaths, "n": sizes})
    for fit in (
        cm.SmrModel("died ~ 1", unit="unit").fit(with_deaths(deaths, sizes)),
        cm.SmrModel(unit="unit", estimates={"events": "died", "total": "n"}).fit(counts),
    ):
        assert list(fit.units().flag) == [flag] + ["as expected"] * others


def test_two_units_are_held_against_chance_alone():
    fit = cm.SmrModel("died ~ 1", unit="unit").fit(with_deaths([300, 50], [500, 500]))
    assert list(fit.units().flag) == ["worse", "better"]


@pytest.mark.parametrize("shape", [1, 0.3])  # a constant hazard, and deaths that come early
def test_deaths_per_person_time_get_tests_of_the_right_size(shape):
    rng, unit = np.random.default_rng(0), np.repeat(range(400), 200)
    time = (rng.exponential(size=len(unit)) / 0.3) ** (1 / shape)
    table = pd.DataFrame({"unit": unit, "died": time < 1, "days": np.ceil(365 * time.clip(max=1))})
    fit = cm.SmrModel("died ~ 1", unit="unit", exposure="days").fit(table)
    units = fit.units()
    between_units = np.mean((units.observed - units.expected) ** 2 / units.expected)
    assert fit.summary["dispersion"] == pytest.approx(between_units, rel=3 * np.sqrt(2 / 400))
    assert stats.binomtest((units.mid_p_value < 0.05).sum(), 400, 0.05).pvalue > 0.01


def test_direct_rates_keep_what_a_peer_group_has_in_common():
    rng, unit, covered = np.random.default_rng(0), np.repeat(range(60), 150), []
    group = np.arange(60) // 3
    for _ in range(10):
        effect = np.linspace(-1, 1, 20)[group] + rng.normal(0, 0.15, 60)
        x = rng.normal(-effect[unit])  # the crude rates are all alike
        died = rng.random(len(x)) < expit(x + effect[unit] - 1)
        table = pd.DataFrame({"unit": unit, "group": group[unit], "x": x, "died": died})
        units = cm.SmrModel("died ~ x", unit="unit", peer_group="group").fit(table).units()
        true = expit(x + effect[:, None] - 1).mean(1)
        covered += list((units.direct_lower < true) & (true < units.direct_upper))
        for rate in units.direct_rate, units.fixed_rate:
            assert np.polyfit(true, rate, 1)[0] == pytest.approx(1, abs=0.15)
    assert 0.9 < np.mean(covered) < 0.99
    crude = table.groupby("group").died.mean()[group].to_numpy()
    np.testing.assert_allclose(units.standardised_rate, units.pe_ratio * crude)


def test_no_standardised_risk_is_over_one():
    table = with_deaths([200, *[160, 140, 150] * 4], [200] * 13)
    table["frail"] = (table.unit > 0) & table.died & (table.index % 2 == 0)
    units = cm.SmrModel("died ~ frail", unit="unit").fit(table).units()
    assert units.pe_ratio[0] * table.died.mean() > 1
    assert units.standardised_rate.max() == 1


@pytest.mark.parametrize("sd", [0, 0.5])
def test_reliability_is_not_inflated_by_small_units(sd):
    rng = np.random.default_rng(0)
    n = rng.geometric(1 / 10, 4000)
    risk = expit(rng.normal(-1, sd, len(n)))
    table = pd.DataFrame({"unit": np.arange(len(n)).repeat(n)})
    table["died"] = rng.random(len(table)) < risk.repeat(n)
    true = risk.var() / (risk.var() + np.mean(risk * (1 - risk)) / n.mean())
    found = cm.SmrModel("died ~ 1", unit="unit").fit(table).summary["reliability"]
    assert found == pytest.approx(true, abs=3 * (1 - true) * np.sqrt(2 / len(n)))


@pytest.mark.parametrize("key", ["exposure", "time"])
def test_reliability_of_alike_units_with_unequal_follow_up(key):
    rng = np.random.default_rng(0)
    unit = np.arange(2000).repeat(rng.geometric(1 / 20, 2000))
    time, end = rng.exponential(20, len(unit)), rng.lognormal(2, 1, len(unit))
    table = pd.DataFrame({"unit": unit, "died": time < end, "days": np.ceil(np.minimum(time, end))})
    found = cm.SmrModel("died ~ 1", unit="unit", **{key: "days"}).fit(table).summary["reliability"]
    assert found < 3 * np.sqrt(2 / 2000)


def test_units_alone_in_their_groups_change_nothing_for_the_others():
    deaths = [520, *np.random.default_rng(0).integers(320, 410, 9)]
    table = with_deaths([*deaths, *[1] * 10], [2000] * 10 + [3] * 10)
    model = cm.SmrModel("died ~ 1", unit="unit", peer_group="group")
    table["group"], limits = table.unit.clip(9), ["pe_lower", "pe_upper"]
    both, alone = (model.fit(own).units()[limits][:10] for own in (table, table[table.unit < 10]))
    np.testing.assert_allclose(both, alone, atol=0.005)


def test_the_findings_say_what_a_flag_means_among_few_units():
    for units in (6, 7):
        fit = cm.SmrModel("died ~ 1", unit="unit").fit(with_deaths([50] * units, [500] * units))
        assert ("So few units" in repr(fit)) == (units == 6)
