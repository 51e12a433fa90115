"""Forecast 2019's infections from the years before, beside simpler forecasts.

Usage: factor_forecast.py DATA_FOLDER

Every method is told 2019's expected counts and national level.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import minimize

import casemix as cm
from casemix.data.stored_panel import stored_panel
from casemix.fitting.given import GivenShared, between_draws, carried_periods, spread_out

HELD_OUT, KEYS = 2019, ["facility_id", "measure"]
study = cm.read_study(Path(__file__).parents[1] / "examples/infections.toml")
table = pd.read_csv(Path(sys.argv[1]) / study.data.name, dtype={"facility_id": str})
table = table.query("predicted > 0 and year >= 2016").dropna(subset="observed")
past = table.query("year < @HELD_OUT")
fit = study.model.changed(unit_data=None, keep={}).fit(past)
print(fit, f"{fit.summary['seconds']} s", sep="\n")
rng = np.random.default_rng(0)


def levelled(rows):
    """With expected counts that add up to the observed ones, in each year and measure."""
    totals = rows.groupby(["year", "measure"])[["observed", "predicted"]].transform("sum")
    return rows.assign(predicted=rows.predicted * totals.observed / totals.predicted)


past = levelled(past)
last = past.query("year == @HELD_OUT - 1").set_index(KEYS)[["observed", "predicted"]]
rows = table.query("year == @HELD_OUT").join(last.add_suffix("_last"), on=KEYS, how="inner")


def by_the_model():
    """Draws of each row's ratio."""
    panel, blank = stored_panel(fit.idata), [(0, 0), (0, 0), (0, 1), (0, 0)]
    (part,) = panel.observations.parts
    value, precision = np.pad(part.value, blank), np.pad(part.precision, [(0, 0), *blank])
    panel = replace(panel, time=np.append(panel.time, panel.time[-1] + 1))
    carried = carried_periods(panel.observations.seen.any(-1), len(panel.time))
    between = between_draws(spread_out(fit.idata["posterior"].to_dataset(), 1000), panel, carried)
    engine = GivenShared([replace(part, value=value, precision=precision)], 1, value.size)
    eta = np.concatenate([given.eta[:, 0, :, -1] for given in engine.batches(between, rng)])
    measure = pd.Index(panel.measure_names).get_indexer(rows.measure)
    return np.exp(eta[:, measure, panel.units.get_indexer(rows.facility_id)])


def by_gamma(shape, rate):
    return rng.gamma(np.asarray(shape), 1 / np.asarray(rate), (1000, len(rows)))


def by_shrinkage(history):
    """Each measure by itself, with a gamma prior fitted by maximum likelihood."""
    sums = history.groupby(KEYS)[["observed", "predicted"]].sum()

    def prior(own):
        def loss(logs):
            shape, rate = np.exp(logs)
            return -stats.nbinom.logpmf(own.observed, shape, rate / (rate + own.predicted)).sum()

        return np.exp(minimize(loss, [1, 1], method="Nelder-Mead").x)

    priors = {measure: prior(own) for measure, own in sums.groupby("measure")}
    posterior = (
        np.array(list(map(priors.get, rows.measure))) + rows[KEYS].join(sums, on=KEYS).iloc[:, 2:]
    )
    return by_gamma(posterior.observed, posterior.predicted)


forecasts = {
    "the model": by_the_model,
    "last ratio": lambda: by_gamma(rows.observed_last + 0.5, rows.predicted_last + 0.5),
    "shrinkage, last year": lambda: by_shrinkage(last.reset_index()),
    "shrinkage, all years": lambda: by_shrinkage(past),
}
scores, observed = {}, rows.observed.to_numpy()
for name, forecast in forecasts.items():
    means = forecast() * rows.predicted.to_numpy()
    means *= levelled(rows.assign(predicted=means.mean(0))).predicted.to_numpy() / means.mean(0)
    exactly, below = (
        stats.poisson.pmf(observed, means).mean(0),
        stats.poisson.cdf(observed - 1, means).mean(0),
    )
    # Counts are discrete, so a tie is broken at random. A right forecast then covers exactly.
    place = np.abs(below + rng.random(len(rows)) * exactly - 0.5)
    scores[name] = pd.Series(np.log(exactly.clip(1e-12))).groupby(rows.facility_id.values).sum()
    gain = scores["the model"] - scores[name]
    print(
        f"{name}: log score {scores[name].sum() / len(rows):.4f} for each of {len(rows):,} counts; "
        f"the model gains {gain.sum():.0f} (se {gain.std() * np.sqrt(len(gain)):.0f}); the 50, 80 "
        f"and 95% intervals cover "
        f"{', '.join(f'{(place < p / 200).mean():.1%}' for p in (50, 80, 95))}"
    )
