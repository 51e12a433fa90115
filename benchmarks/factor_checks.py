"""Whether the checks, the comparison and the forecasts behave, over repeated simulations.

Usage: factor_checks.py [SCENARIO ...]. Each study is a table of estimates with the simulator's
loadings and errors as large as at the paper's size, or of counts of which about a third are 0.
"""

import sys
import warnings

import jax
import numpy as np
import pandas as pd

import casemix as cm
from casemix.data.simulate import LASTING_SD, LOADINGS, MEANS, PSI, RHO, STUDY

MEASURES, PERIODS = list(MEANS), 6
SETTINGS = {"chains": 2, "draws": 400, "tune": 150, "budget": 1, "progress": False}
PUBLISHED = {"unit": "unit", "period": "period"}
VALUES = PUBLISHED | {"estimates": {"measure": "measure", "value": "value", "se": "se"}}
COUNTS = PUBLISHED | {"estimates": {"measure": "measure", "events": "seen", "expected": "due"}}
MERGED = {m: sign for factor in STUDY["factors"].values() for m, sign in factor["signs"].items()}


def simulate(seed, *, units=22, rho=RHO, counts=False, change=None):
    """The table, and the true scores of the period after it."""
    rng = np.random.default_rng(seed)
    score = rng.normal(size=(units, PERIODS + 1, 2))
    for t in range(1, PERIODS + 1):
        score[:, t] = rho * score[:, t - 1] + np.sqrt(1 - rho**2) * score[:, t]
    loadings = 6 * LOADINGS[:4] * [1, 0] if counts else LOADINGS
    common = score[:, :-1] @ loadings.T
    own = LASTING_SD * rng.normal(size=common[:, :1].shape) + PSI * rng.normal(size=common.shape)
    eta = common + own * (6 if counts else 1)
    if change:
        change(eta, common, rng)
    labels = [range(units), range(PERIODS), MEASURES[: len(loadings)]]
    table = pd.MultiIndex.from_product(labels, names=["unit", "period", "measure"]).to_frame(False)
    if counts:
        table["due"] = rng.lognormal(0.3, 1.2, len(table))
        table["seen"] = rng.poisson(table.due * np.exp(eta.ravel()))
    else:
        table["se"] = rng.uniform(0.025, 0.045, len(table))
        table["value"] = rng.normal(eta.ravel(), table.se)
    return table, score[:, -1, : 1 if counts else 2]


def model(serial="markov", *, counts=False, factors=STUDY["factors"]):
    factors = dict(list(factors.items())[: 1 if counts else 2])
    factors = {name: factor | {"serial": serial} for name, factor in factors.items()}
    return cm.FactorModel(**(COUNTS if counts else VALUES), factors=factors)


def checked(fit):
    p = fit.summary["checks"]
    return {f"{k} < 0.05": v < 0.05 for k, v in p.items()} | {"any < 0.01": min(p.values()) < 0.01}


def true_model(seed, **size):
    table, later = simulate(seed, **size)
    fit = model(counts=size.get("counts", False)).fit(table, **SETTINGS)
    forecast, new = fit.forecast(), fit.checks().query("replicates == 'new units'")
    return checked(fit) | {
        "single p outside 0.025-0.975": 1 - new.p_value.between(0.025, 0.975).mean(),
        "coverage": fit.summary["coverage"],
        "forecast covers": pd.Series(later.ravel()).between(forecast.lower, forecast.upper).mean(),
    }


def compared(seed, **truth):
    table, _ = simulate(seed, **truth)
    # An untrusted fit would be left out of the comparison, so these may run for longer.
    comparison = model().compare(table, serial="independent", **SETTINGS | {"budget": 8})
    markov, independent = (row for _, row in comparison.table().iterrows())
    return {
        f"independent fit: {k}": v for k, v in checked(comparison.fits["independent"]).items()
    } | {
        "Markov's gain in elpd": markov.elpd_loo - independent.elpd_loo,
        "Markov is best by elpd": markov.elpd_loo > independent.elpd_loo,
        "Markov is best by DIC": markov.dic < independent.dic,
        "independence is clearly worse": independent.clearly_worse,
        "Markov is clearly worse": markov.clearly_worse,
        "Markov's stacking weight": markov.weight,
    }


def missing_factor(seed, **size):
    one = model(factors={"quality": {"signs": MERGED}})
    return checked(one.fit(simulate(seed, **size)[0], **SETTINGS))


def changed(seed, change, **size):
    table, _ = simulate(seed, change=change, **size)
    fit = model(counts=size.get("counts", False)).fit(table, **SETTINGS)
    flagged = pd.concat([fit.residuals(), fit.unit_residuals()]).query("flagged")["unit"]
    return checked(fit) | {
        "unit 0 is flagged": 0 in set(flagged),
        "another is": any(flagged != 0),
        "unit 0 has the largest residual": fit.residuals()["unit"][0] == 0,
    }


def one_wild_result(eta, common, rng):
    eta[0, 3, 2] += 4 * eta[..., 2].std()


def one_erratic_unit(eta, common, rng):
    eta[0] += eta.std((0, 1)) * rng.normal(size=eta[0].shape)


def loading_reverses(eta, common, rng):
    eta[:, 3:, 5] -= 1.5 * common[:, 3:, 5]


SCENARIOS = {
    "true": (40, true_model, {}),
    "true_counts": (20, true_model, {"units": 100, "counts": True}),
    "markov": (15, compared, {}),
    "independent": (15, compared, {"rho": 0.0}),
    "missing_factor": (15, missing_factor, {}),
    "wild_result": (15, changed, {"change": one_wild_result}),
    "erratic_unit": (15, changed, {"change": one_erratic_unit}),
    "drift": (15, changed, {"change": loading_reverses}),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", cm.UntrustedFitWarning)  # the runs are short on purpose
    for name in sys.argv[1:] or SCENARIOS:
        (count, study, options), rows = SCENARIOS[name], []
        for number in range(count):
            rows.append(study([list(SCENARIOS).index(name), number], **options))
            print(name, number, rows[-1], file=sys.stderr, flush=True)
            jax.clear_caches()
        results = pd.DataFrame(rows, dtype=float).agg(["mean", "sem"]).T
        print(f"{name}, {count} studies", results.round(3), sep="\n", flush=True)
