"""Forecast the infection table's last year from the earlier ones, beside carrying the last forward.

Usage: factor_forecast.py DATA_FOLDER
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import casemix as cm
from casemix.data.stored_panel import stored_panel
from casemix.fitting.given import GivenShared, between_draws, carried_periods, spread_out

LAST, HELD_OUT = 2019, 2021
study = cm.read_study(Path(__file__).parents[1] / "examples/infections.toml")
table = pd.read_csv(Path(sys.argv[1]) / study.data.name, dtype={"facility_id": str})
table = table.query("predicted > 0").dropna(subset="observed")
fit = study.model.changed(unit_data=None).fit(table.query("year <= @LAST"))
print(
    fit,
    f"Diagnostics: {fit.summary['diagnostics_seconds']} of {fit.summary['seconds']} s",
    sep="\n",
)

# Scores. The held-out ones are estimates, so each counts by its chance of being in the interval.
started = time.perf_counter()
scored = fit.score(table.query("year == @HELD_OUT")).query("not new_unit")
print(f"Scoring {HELD_OUT} took {time.perf_counter() - started:.0f} s")
forecast = fit.forecast(HELD_OUT - LAST).query("period == @HELD_OUT").set_index("unit")
forecast, scored = forecast.loc[scored.unit], scored.set_index("unit")
rng = np.random.default_rng(0)
later = rng.normal(scored["mean"], scored.sd, (200, len(scored)))
inside = (later > forecast.lower.values) & (later < forecast.upper.values)
print(f"Forecast intervals hold {inside.mean():.1%} of the {HELD_OUT} scores' posterior")

# Counts, which need no model to be known. All methods are told the year's national level.
panel, blank = stored_panel(fit.idata), [(0, 0), (0, 0), (0, 1), (0, 0)]
(part,) = panel.observations.parts
part = replace(
    part, value=np.pad(part.value, blank), precision=np.pad(part.precision, [(0, 0), *blank])
)
panel = replace(panel, time=np.append(panel.time, panel.time[-1] + HELD_OUT - LAST))
carried = carried_periods(panel.observations.seen.any(-1), len(panel.time))
between = between_draws(spread_out(fit.idata["posterior"].to_dataset(), 400), panel, carried)
batches = GivenShared([part], 1, part.value.size).batches(between, rng)
ratio = np.exp(np.concatenate([given.eta[:, 0, :, -1] for given in batches]))

years = (table.query("year == @year") for year in (HELD_OUT, LAST))
rows = pd.merge(*years, on=["facility_id", "measure"], suffixes=("", "_before"))
ratio = ratio[
    :,
    pd.Index(panel.measure_names).get_indexer(rows.measure),
    panel.units.get_indexer(rows.facility_id),
]


def national(ratios):
    totals = rows.assign(own=ratios * rows.predicted).groupby("measure")
    return (totals["observed"].transform("sum") / totals["own"].transform("sum")).to_numpy()


counts = rng.poisson(ratio * national(ratio.mean(0)) * rows.predicted.values)
# Counts are discrete, so a tie is broken at random. A right forecast then covers 95% exactly.
below, tied = (counts < rows.observed.values).sum(0), (counts == rows.observed.values).sum(0)
place = (below + rng.random(len(rows)) * (tied + 1)) / (len(counts) + 1)
print(f"{len(rows):,} counts; 95% intervals cover {np.mean(np.abs(place - 0.5) < 0.475):.1%}")
for name, ratios in {
    "forecast": ratio.mean(0),
    "last value": rows.observed_before / rows.predicted_before,
    "national average": np.ones(len(rows)),
}.items():
    error = rows.observed / rows.predicted - ratios * national(ratios)
    for least in (0, 5):
        kept = rows.predicted >= least
        rms = np.sqrt(np.average(error[kept] ** 2, weights=rows.predicted[kept]))
        print(f"{name}: error of the ratio {rms:.3f} where {least} or more are expected")
