"""Small simulated studies, and the comparison of posteriors, that several tests share."""

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

SPARSE = {
    "unit": "unit",
    "period": "year",
    "casemix": "age + ward",
    "outcomes": [
        {"binary": ["readmit", "visit"]},
        {"continuous": ["days", "cost"], "given": "readmit"},
    ],
    "factors": {"care": {"signs": {"readmit": -1, "visit": 1, "days": -1, "cost": -1}}},
}
PUBLISHED = {
    "unit": "hospital",
    "period": "year",
    "estimates": {"measure": "measure", "value": "rate", "se": "se"},
    "factors": {"quality": {"signs": {"a": -1, "b": -1, "c": 1}}},
}
COUNTS = PUBLISHED | {"estimates": {"measure": "measure", "events": "seen", "expected": "due"}}


def markov_scores(rng, units, years, rho):
    lag = np.abs(np.subtract.outer(years, years))
    return rng.multivariate_normal(np.zeros(len(years)), rho**lag, units)


def sparse_patients():
    """Cells of 5 to 20 patients, uneven years, and every kind of hole that real data have."""
    rng, years = np.random.default_rng(0), [2010, 2011, 2013]
    score, cells = markov_scores(rng, 10, years, 0.7), []
    for unit, t in np.ndindex(10, 3):
        n = rng.choice([5, 10, 20])
        eta = score[unit, t] * np.array([-0.5, 0.5, -0.5, -0.4]) + rng.normal(0, 0.2, 4)
        age, patient = rng.normal(60 + unit, 10, n), rng.normal(0, 0.7, n)
        ward = rng.choice(["a", "b", "c"][: 2 if t == 1 else 3], n)
        xi = eta + 0.02 * (age[:, None] - 65) + 0.3 * (ward == "b")[:, None]
        events = xi[:, :2] + patient[:, None] + rng.normal(size=(n, 2)) > [0, 0.8]
        amounts = xi[:, 2:] + rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], n)
        amounts = np.where(events[:, [0]], [10, 500] + amounts * [3, 100], np.nan)
        outcomes = dict(
            zip(["readmit", "visit", "days", "cost"], [*events.T * 1.0, *amounts.T], strict=True)
        )
        cells.append(
            pd.DataFrame(
                {"unit": f"0{unit}", "year": years[t], "age": age, "ward": ward, **outcomes}
            )
        )
    table = pd.concat(cells, ignore_index=True).query("not (unit == '03' and year == 2011)").copy()
    table.loc[table.unit == "05", "cost"] = np.nan
    table.loc[(table.unit == "06") & (table.year == 2013), "visit"] = np.nan
    return table.reset_index(drop=True)


def published(units=30):
    """Three measures as rates with standard errors, and as counts of which a third are 0."""
    rng, years = np.random.default_rng(0), [2016, 2017, 2018, 2019]
    score = markov_scores(rng, units, years, 0.7)
    eta = score[..., None] * [-0.6, -0.5, 0.5] + rng.normal(0, 0.2, (units, 1, 3))
    eta = (eta + rng.normal(0, 0.2, eta.shape)).ravel()
    labels = [[f"{unit:03}" for unit in range(units)], years, list("abc")]
    table = pd.MultiIndex.from_product(labels, names=["hospital", "year", "measure"]).to_frame(
        False
    )
    table["se"] = rng.uniform(0.1, 0.5, len(table))
    table["rate"] = 10 + eta + table.se * rng.normal(size=len(table))
    table["due"] = rng.lognormal(0.3, 1.2, len(table))
    table["seen"] = rng.poisson(table.due * np.exp(eta))
    return table.query("not (hospital == '007' and year == 2019)").reset_index(drop=True)


def assert_same_posterior(first, second):
    """Means and standard deviations of draws (chain, draw, ...) agree within Monte Carlo error.

    At 4.5 standard errors, 300 comparisons raise a false alarm once in 500 runs.
    """
    pair = [np.asarray(draws, dtype=float) for draws in (first, second)]
    for method, statistic in [("mean", np.mean), ("sd", np.std)]:
        errors = [array_stats.mcse(d, chain_axis=0, draw_axis=1, method=method) for d in pair]
        difference = statistic(pair[0], (0, 1)) - statistic(pair[1], (0, 1))
        assert np.max(np.abs(difference) / np.hypot(*errors)) < 4.5, method
        # Otherwise a chain that hardly moved would agree with anything.
        assert np.max(np.hypot(*errors) / pair[0].std((0, 1))) < 0.12, method
