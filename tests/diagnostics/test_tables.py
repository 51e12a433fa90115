import numpy as np
import pandas as pd
import pytest
import xarray as xr

from casemix.diagnostics.ranks import score_table


def test_scores_and_ranks_against_a_loop():
    rng = np.random.default_rng(0)
    labels = {"unit": list("abcdefgh"), "period": [2, 1], "factor": ["f", "g"]}
    draws = rng.normal(size=(8, 2, 2)) + rng.normal(0, 0.5, (2, 200, 8, 2, 2))
    score = xr.DataArray(draws, labels, ["chain", "draw", *labels])
    observed = xr.DataArray(rng.random((8, 2, 2)) < 0.8, labels)
    peers = np.array(list("xxxyyyyy"))

    table = score_table(score.assign_coords(observed=observed, peer_group=("unit", peers)))
    assert list(table.set_index(list(labels)).index) == list(observed.to_series().index)
    for row in table.itertuples():
        at = {"period": row.period, "factor": row.factor}
        own = score.sel(unit=row.unit, **at)
        assert (row.mean, row.upper) == pytest.approx((float(own.mean()), np.quantile(own, 0.975)))
        if not observed.sel(unit=row.unit, **at):
            assert row.rank is pd.NA
            continue
        rivals = score.sel(at)[
            ..., observed.sel(at).values & (peers == peers[labels["unit"].index(row.unit)])
        ]
        ranks = np.sort(1 + (rivals > own).sum("unit").values.ravel())
        assert (row.rank_lower, row.rank_upper) == (ranks[9], ranks[389])
        assert row.rank == 1 + (rivals.mean(["chain", "draw"]) > row.mean + 1e-12).sum()
        assert row.units_ranked == rivals.sizes["unit"]
