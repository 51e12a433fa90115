import numpy as np
import pandas as pd
import pytest

from casemix import InputError
from casemix.data.periods import read_periods
from casemix.data.spec import TableSpec
from casemix.data.table import Table

FRAME = pd.DataFrame(
    {
        "unit": ["01", "01", "02", "03", "03"],
        "year": ["2016", "2017.0", "2017", "2018", "2019"],
        "back": ["<30", "NO", ">30", "?", "<30"],
        "died": ["Yes", "n", "TRUE", "0", " "],
        "code": [1, 2, 2, -99, 1],
    }
)


def table(frame=FRAME, **keys):
    return Table(frame, TableSpec(**keys), key="unit")


def test_what_is_removed_is_counted_and_the_input_is_left_alone():
    before = FRAME.copy()
    account = table(keep={"year": [2017, 2018, 2019]}, drop={"code": [-99, 5]}).account()
    assert account["rows_set_aside"] == {"not listed in keep.year": 1, "listed in drop.code": 1}
    assert (account["rows_read"], account["rows_used"]) == (5, 3)
    assert "'5'" in account["notes"][0]
    pd.testing.assert_frame_equal(FRAME, before)


def test_events_and_missing_codes():
    read = table(event={"back": "<30"}, missing=["?", -99])
    np.testing.assert_array_equal(read.binary("back"), [1, 0, 0, np.nan, 1])
    np.testing.assert_array_equal(read.binary("died"), [1, 0, 1, 0, np.nan])
    np.testing.assert_array_equal(read.numbers("code"), [1, 2, 2, np.nan, 1])
    assert "'>30', 'NO' count as no event" in read.notes[0]
    assert not table(missing={"code": "?"}).blank("back").any()
    with pytest.raises(InputError, match="Did you mean '<30'"):
        table(event={"back": "< 30"}).binary("back")


def test_kinds_of_covariate():
    assert isinstance(table().covariate("year"), np.ndarray)
    assert list(table().covariate("unit").categories) == ["01", "02", "03"]
    assert list(table(categorical="code").covariate("code")) == ["1", "2", "2", "-99", "1"]
    with pytest.raises(InputError, match="letter case"):
        table(FRAME.assign(sex=["m", "M", "f", "f", "m"])).covariate("sex")


def test_unit_data_reads_like_the_table():
    traits = pd.DataFrame({"UNIT": ["03", "01", "09"], "beds": [30, 10, 90]})
    np.testing.assert_array_equal(table(unit_data=traits).numbers("beds"), [10, 10, np.nan, 30, 30])
    with pytest.raises(InputError, match="repeated unit"):
        table(unit_data=pd.concat([traits, traits]))


def periods(labels, order=()):
    return read_periods(table(pd.DataFrame({"unit": "a", "when": labels})), "when", list(order))


@pytest.mark.parametrize(
    "labels",
    [
        [2012, 2010, 2016],
        ["FY2020", "FY2019", "FY2022"],
        ["2011-12", "2010-11", "2013-14"],
        ["2020Q1", "2019Q4", "2020Q3"],
        ["Q1 2020", "Q4 2019", "Q3 2020"],
        [43831, 43466, 44562],
        [202001, 201912, 202003],
        ["2020-01-31", "2019-12-31", "2020-03-31"],
        ["31/01/2020", "31/12/2019", "31/03/2020"],
        ["Jan 2020", "Dec 2019", "Mar 2020"],
        ["wave 10", "wave 9", "wave 12"],
        pd.to_datetime(["2020-07-01", "2019-07-01", "2022-07-01"]),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_periods_are_placed_in_real_time(labels):
    position, _, time = periods(labels)
    assert (position.tolist(), time.tolist()) == ([1, 0, 2], [0, 1, 3])


def test_periods_are_never_guessed():
    with pytest.raises(InputError, match="day-first or month-first"):
        periods(["01/04/2020", "01/07/2020"])
    with pytest.raises(InputError, match="cannot be placed"):
        periods(["after", "before"])
    assert list(periods(["after", "before"], ["before", "after"])[1]) == ["before", "after"]
