"""Suppressed counts and overlapping windows,
    read rightly and naively: `published_traps.py STUDIES`.

Quality is unrelated to size. `trend` is the slope of the scores' errors on the log of size.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import casemix as cm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from releases import COLUMNS, RHO, STUDY, judged, suppressed, three_year_windows, yearly

UNITS = 300
LAGS = np.abs(np.subtract.outer(np.arange(3), np.arange(3, 6)))
THREE_YEARS_APART = (RHO**LAGS).sum() / (3 + 4 * RHO + 2 * RHO**2)


def readings(seed):
    """Each has its table, the whole one, the truth, and the first and last periods' correlation."""
    table, truth = yearly(seed, UNITS, 3)
    for name, below, known in [
        ("truncated", 11, False),
        ("censored", 11, True),
        ("naive", 0, False),
    ]:
        yield (
            f"suppression, {name}",
            suppressed(table, denominators=known),
            below,
            table,
            truth,
            RHO,
        )
    table, truth = three_year_windows(*yearly(seed, UNITS, 6, patients=25))
    for name, rows in [("disjoint", table[table.release.isin([2013, 2016])]), ("naive", table)]:
        yield f"overlap, {name}", rows, 0, table, truth, THREE_YEARS_APART


found = []
warnings.simplefilter("ignore", cm.UntrustedFitWarning)
for seed in range(int(sys.argv[1])):
    for name, rows, below, whole, truth, correlation in readings(seed):
        model = cm.FactorModel(**STUDY, estimates=COLUMNS | {"suppressed_below": below})
        fit = model.fit(rows, chains=2, draws=500, progress=False)
        scores, serial = judged(fit, whole, truth, rows.release.min()), fit.serial_correlations()
        serial = serial[
            serial.other_period - serial.period == (3 if "overlap" in name else 1)
        ].iloc[0]
        found.append(
            {
                "reading": name,
                "trend": np.polyfit(scores["size"], scores["mean"] - scores.truth, 1)[0],
                "score_trend": np.polyfit(scores["size"], scores["mean"], 1)[0],
                "covered": scores.covered.mean(),
                "correlation_error": serial["mean"] - correlation,
                "correlation_covered": serial.lower < correlation < serial.upper,
                "trusted": fit.trusted,
            }
        )
        print(seed, found[-1], fit.summary["seconds"], flush=True)
print(pd.DataFrame(found).groupby("reading", sort=False).agg(["mean", "sem"]).round(3).to_string())
