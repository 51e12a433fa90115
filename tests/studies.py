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


def moments(draws):
    """The mean and standard deviation of draws (chain, draw, ...), each with its error."""
    draws = np.asarray(draws, dtype=float)
    draws = draws.reshape(*draws.shape[:2], -1)
    return {
        method: [statistic(draws, (0, 1)), array_stats.mcse(draws, 0, 1, method=method)]
        for method, statistic in [("mean", np.mean), ("sd", np.std)]
    }


def assert_same_posterior(first, second):
    """Draws agree with other draws, or with their `moments`, within Monte Carlo error.

    At 4.5 standard errors, 300 comparisons raise a false alarm once in 500 runs.
    """
    first, second = moments(first), second if isinstance(second, dict) else moments(second)
    for method, (value, error) in first.items():
        error = np.hypot(error, second[method][1])
        assert np.max(np.abs(value - second[method][0]) / error) < 4.5, method
        # Otherwise a chain that hardly moved would agree with anything.
        assert np.max(error / first["sd"][0]) < 0.12, method


def dense_priors(fit, *, at_mean=False):
    """Eq. 2.9 for each draw of one Markov factor: η's mean and covariance, by measure and then
    period, and its covariance with the scores."""
    posterior = fit.idata["posterior"].to_dataset().drop_vars("score")
    if at_mean:
        posterior = posterior.mean(["chain", "draw"], keepdims=True)
    names, time = ["intercept", "loading", "psi", "lasting_sd", "rho"], posterior.time.values
    size, results = posterior.sizes["chain"] * posterior.sizes["draw"], []
    draws = (posterior[name].values.reshape(size, -1) for name in names)
    for mean, loading, psi, lasting, rho in zip(*draws, strict=True):
        r = rho ** np.abs(np.subtract.outer(time, time))
        a = np.kron(np.outer(loading, loading), r) + np.kron(np.diag(lasting**2), 1 + 0 * r)
        results.append((mean, a + np.diag(psi**2), np.kron(loading, r)))
    return map(np.array, zip(*results, strict=True))


def dense_results(table, unit, *columns):
    """Which of a hospital's cells have data, in that order, and their values."""
    wide = table.pivot(index="hospital", columns=["measure", "year"], values=list(columns))
    values = [wide[column].sort_index(axis=1).loc[unit] for column in columns]
    return values[0].notna().to_numpy(), *(own.dropna().to_numpy() for own in values)
