"""How often the default fit's 95% intervals cover the true scores, at the paper's size.

Usage: factor_coverage.py [with] [without] [estimates]. The first two are patients, from a truth
with or without lasting effects. The last has them too, but gives each cell's result an exactly
normal error in place of patients, so that nothing is approximated.
"""

import sys

import numpy as np
import pandas as pd

import casemix as cm
from casemix.data import simulate

YEARS, UNITS, A_CELL = 6, 22, 39_000 / 22
SE = np.array([1.45, *[0.35**-0.5] * 3, 1.5, *[0.76**-0.5] * 3]) / np.sqrt(A_CELL)


def of_patients(number, lasting):
    simulated = cm.simulate_factor(lasting_effects=lasting, seed=100 * (1 + lasting) + number)
    fit = cm.FactorModel(**simulated.study).fit(simulated.patients, progress=False)
    return fit, simulated.scores["score"].to_numpy().reshape(UNITS, YEARS, 2)


def of_estimates(number):
    rng = np.random.default_rng([7, number])
    score, eta = simulate.unit_effects(rng, UNITS, lasting_effects=True)
    cells = [range(YEARS), range(UNITS), list(simulate.MEANS)]
    table = pd.MultiIndex.from_product(cells, names=["year", "unit", "measure"]).to_frame(False)
    table["se"] = np.broadcast_to(SE, eta.shape).ravel()
    table["value"] = eta.ravel() + table["se"] * rng.normal(size=len(table))
    columns, factors = {c: c for c in ("measure", "value", "se")}, simulate.STUDY["factors"]
    model = cm.FactorModel(unit="unit", period="year", estimates=columns, factors=factors)
    return model.fit(table, progress=False, draws=250, budget=1), score.transpose(1, 0, 2)


def covered(draws, truth):
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
    return np.mean((lower < truth) & (truth < upper))


def standardised(score):
    """About each year's mean, and by each factor's spread among these units."""
    centred = score - score.mean(-3, keepdims=True)
    return centred / centred.std((-3, -2), keepdims=True)


TRUTHS = {
    "with": (20, lambda number: of_patients(number, True)),
    "without": (20, lambda number: of_patients(number, False)),
    "estimates": (49, of_estimates),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or TRUTHS:
        (studies, study), results = TRUTHS[name], []
        for fit, truth in map(study, range(studies)):
            draws = fit.score_draws.to_numpy().reshape(-1, *truth.shape)
            found = {"covered": covered(draws, truth), "trusted": fit.trusted}
            results.append(found | {"standardised": covered(*map(standardised, (draws, truth)))})
            print(results[-1], flush=True)
        print(name, pd.DataFrame(results).agg(["mean", "sem"]), sep="\n", flush=True)
