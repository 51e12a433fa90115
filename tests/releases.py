"""Simulated releases of a regulator, in which quality has nothing to do with size."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

MEASURES, RHO = list("abcd"), 0.75
STUDY = {
    "unit": "hospital",
    "period": "release",
    "factors": {"quality": {"signs": dict.fromkeys(MEASURES, -1)}},
}
COLUMNS = {"measure": "measure", "events": "events", "total": "n", "expected_rate": "rate"}


def yearly(seed, units, years, patients=70):
    """Counts with a typical `patients` × 0.16 events expected, and the true scores (unit, year)."""
    rng, lag = np.random.default_rng(seed), np.abs(np.subtract.outer(*[np.arange(years)] * 2))
    score, shape = rng.multivariate_normal(np.zeros(years), RHO**lag, units), (units, years, 4)
    effect = (
        -0.25 * score[..., None] + rng.normal(0, 0.08, (units, 1, 4)) + rng.normal(0, 0.05, shape)
    )
    n = 1 + rng.poisson(patients * rng.lognormal(0, 0.8, (units, 1, 1)) * [0.6, 1, 1, 1.6], shape)
    rate = expit(logit(0.16) + rng.normal(0, 0.2, (units, 1, 4)) + np.zeros(shape))
    labels = [range(units), range(2011, 2011 + years), MEASURES]
    table = pd.MultiIndex.from_product(labels, names=["hospital", "release", "measure"]).to_frame(
        False
    )
    events = rng.binomial(n, expit(logit(rate) + effect))
    return table.assign(n=n.ravel(), rate=rate.ravel(), events=events.ravel()), score


def suppressed(table, *, denominators):
    hidden = table.events < 11
    return table.assign(
        events=table.events.mask(hidden), n=table.n.mask(hidden & (not denominators))
    )


def three_year_windows(table, score):
    """Each release adds up the last three years. Its true score is their standardised mean."""
    windows = []
    for last in range(2013, table.release.max() + 1):
        rows = table[table.release.between(last - 2, last)].groupby(["hospital", "measure"])
        sums = rows.agg({"n": "sum", "events": "sum", "rate": "first"}).reset_index()
        windows.append(sums.assign(release=last, first=f"{last - 2}-01-01", last=f"{last}-12-31"))
    means = np.lib.stride_tricks.sliding_window_view(score, 3, axis=1).sum(2)
    return pd.concat(windows, ignore_index=True), means / np.sqrt(3 + 4 * RHO + 2 * RHO**2)


def judged(fit, table, truth, first):
    """The scores that take a rank, beside the truth and their unit's size."""
    scores = fit.scores().query("observed")
    scores = scores.assign(truth=truth[scores.unit, scores.period - first])
    scores["size"] = np.log(scores.unit.map(table.groupby("hospital").n.mean()))
    return scores.assign(covered=scores.truth.between(scores.lower, scores.upper))
