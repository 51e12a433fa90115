import numpy as np
import pytest
from releases import COLUMNS, STUDY, suppressed, three_year_windows, yearly

import casemix as cm
from casemix.data.new_rows import prepare_new_rows
from casemix.data.prepare import prepare_panel

LIMITS = {"measure": "measure", "value": "value", "lower": "lower", "upper": "upper"}


def panel(table, columns=COLUMNS, keys=None, **more):
    return prepare_panel(cm.FactorModel(**STUDY, **keys or {}, estimates=columns | more), table)


@pytest.mark.parametrize("seed", range(5))
def test_a_threshold_must_be_declared_and_a_natural_minimum_need_not_be(seed):
    table = yearly(seed, 150, 2)[0]
    with pytest.raises(cm.InputError, match="suppressed_below = 11"):
        panel(suppressed(table, denominators=False))
    panel(yearly(seed, 150, 2, patients=900)[0])
    panel(table.assign(n=1000, events=np.random.default_rng(seed).poisson(14, len(table))))


def test_hidden_rows_are_censored_only_if_they_are_there():
    table = yearly(0, 150, 2)[0]
    table.loc[0, ["n", "events"]] = 5000, 0  # a blank in a large hospital is no small count

    def reading(rows):
        found = panel(rows, suppressed_below=11)
        return found.observations.parts[0].suppression, sum(
            found.account["rows_set_aside"].values()
        )

    assert reading(suppressed(table, denominators=True)) == ((0, 11, True), 1)
    assert reading(suppressed(table, denominators=False)) == (
        (0, 11, False),
        (table.events < 11).sum(),
    )
    assert reading(table[table.events >= 11]) == ((0, 11, False), 0)
    assert reading(table[1:][~table.events[1:].between(1, 10)])[0] == (1, 11, False)
    with pytest.raises(cm.InputError, match="a count under 11"):
        reading(table)


@pytest.mark.parametrize("names", [{"start": "first", "end": "last"}, {}])
def test_overlapping_windows_are_refused_with_the_disjoint_ones(names):
    table = three_year_windows(*yearly(0, 20, 9))[0]
    table = table if names else table.rename(columns={"first": "Start Date", "last": "End Date"})
    with pytest.raises(cm.InputError, match=r"share 67%.*release = \[2013, 2016, 2019\]"):
        panel(table, **names)
    assert list(panel(table, keys={"keep": {"release": [2013, 2016, 2019]}}, **names).time) == [
        0,
        1,
        2,
    ]


def with_limits(value, se, back=np.positive):
    table = yearly(0, len(value) // 4, 1)[0]
    return table.assign(
        value=back(value), lower=back(value - 1.959964 * se), upper=back(value + 1.959964 * se)
    )


def estimates(found):
    (part,) = found.observations.parts
    return part.value[0].T.ravel(), part.precision[0, 0].T.ravel() ** -0.5


@pytest.mark.parametrize("back", [np.positive, np.exp, np.square])
def test_skewed_or_one_sided_limits_give_the_errors_on_their_own_scale(back):
    rng = np.random.default_rng(0)
    value, se = rng.normal(0, 0.8, 200).clip(-1, 9) + 2.5, rng.uniform(0.55, 0.75, 200)
    table = with_limits(value, se, back)
    table.loc[:9, "lower"], table.loc[10:19, "upper"] = np.nan, np.nan
    np.testing.assert_allclose(estimates(panel(table, LIMITS)), [value, se], rtol=1e-6)


def test_shrunk_rates_must_be_declared_and_are_then_unshrunk():
    rng = np.random.default_rng(0)
    se = rng.uniform(1, 3, 8000)
    raw, reliability = rng.normal(15, np.hypot(1, se)), 1 / (1 + se**2)
    table = with_limits(15 + reliability * (raw - 15), np.sqrt(1 - reliability))
    with pytest.raises(cm.InputError, match="shrunk = true"):
        panel(table, LIMITS)
    found = panel(table, LIMITS, shrunk=True)
    value, error = estimates(found)
    assert np.median(np.abs(value - raw) / se) < 0.1
    assert np.median(error / se) == pytest.approx(1, abs=0.05)
    assert "already shrunk" in found.observations.misfits[0].message
    panel(with_limits(raw, se), LIMITS)

    worst = table[table.value > 16]
    model = cm.FactorModel(**STUDY, estimates=LIMITS | {"shrunk": True})
    again = prepare_new_rows(model, found, worst)
    before, after = (own.observations.parts[0] for own in (found, again))
    same = before.value[..., found.units.get_indexer(again.units)]
    np.testing.assert_allclose(after.value[after.seen], same[after.seen])


def test_a_wide_table_reads_like_a_long_one(tmp_path):
    table = yearly(0, 20, 2)[0]
    table = table.assign(events=table.events.mask(table.index % 9 == 0))
    wide = table.pivot(index=["hospital", "release"], columns="measure")
    wide = wide.set_axis(wide.columns.map(" of ".join), axis=1).assign(Footnote="1, 5")
    wide.to_csv(tmp_path / "wide.csv", na_rep="Not Available")
    measures = {
        m: {role: f"{c} of {m}" for role, c in COLUMNS.items() if c != "measure"} for m in "abcd"
    }
    found = panel(tmp_path / "wide.csv", {"measures": measures}, {"missing": "Not Available"})
    expected = panel(table)
    np.testing.assert_allclose(found.observations.crude, expected.observations.crude)
    assert [found.account[key] for key in ("rows_read", "rows_used")] == [160, 142]


def test_a_percentage_needs_per_and_a_new_baseline_is_named():
    table = yearly(0, 150, 3)[0]
    with pytest.raises(cm.InputError, match="per = 100"):
        panel(table.assign(rate=100 * table.rate))
    assert not panel(table.assign(rate=100 * table.rate), per=100).observations.misfits
    (jump,) = panel(
        table.assign(rate=table.rate / np.where(table.release == 2013, 1.6, 1))
    ).observations.misfits
    assert "in 2012 to 1.6" in jump.message


def test_many_units_are_shrunk_by_volume_unless_the_study_says_otherwise():
    table = yearly(0, 150, 2)[0]
    size = np.log(table.groupby("hospital").n.mean())
    assert np.corrcoef(panel(table).unit_design.x[:, 0], size)[0, 1] > 0.99
    assert not panel(table, keys={"unit_covariates": "1"}).unit_design.terms
