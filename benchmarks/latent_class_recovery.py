"""Whether the latent class model and the ratios find the truth, over repeated simulations.

Usage: latent_class_recovery.py [identified] [sparse] [paper] [alike]
"""

import sys
import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
from scipy.special import expit, logit

import casemix as cm
from casemix.data.simulate_classes import ClassSimulation
from casemix.diagnostics.smr import METHODS

SETTINGS = {"bootstrap": 100, "progress": False}
INTERCEPT, LOG_ODDS = np.array([1.0, -1.0]), np.array([[1.5, -0.6], [-1.0, 0.8]])
FIRST_CLASS = np.array([0.25, 0.7])  # in each unit class


def opposed_classes(seed, patients):
    """Patient classes in which a covariate acts in opposite ways, in 40 units."""
    rng = np.random.default_rng(seed)
    unit, worse = rng.integers(40, size=patients), np.arange(40) % 2
    x = np.array([rng.normal(size=patients), rng.integers(2, size=patients)])
    risk = expit(INTERCEPT[:, None] + LOG_ODDS @ x)
    own = np.where(rng.random(patients) < FIRST_CLASS[worse[unit]], *risk)
    mean = np.column_stack([FIRST_CLASS, 1 - FIRST_CLASS])[worse] @ risk.mean(1)
    return ClassSimulation(
        pd.DataFrame({"unit": unit, "a": x[0], "b": x[1], "died": rng.random(patients) < own}),
        pd.DataFrame({"unit_class": 1 + worse, "effect": logit(mean) - logit(mean[unit].mean())}),
        pd.DataFrame(np.exp(LOG_ODDS)),
        {"formula": "died ~ a + b", "unit": "unit"},
    )


def recovered(simulate, seed):
    truth = simulate(seed=seed)
    fit = cm.LatentClassModel(**truth.study).fit(truth.patients, **SETTINGS)
    units, ratios = fit.units(), fit.classes().query("quantity == 'odds ratio'")
    true_ratio = pd.Series(truth.odds_ratios.to_numpy().ravel(), ratios.index)
    given = ratios.estimate.notna()
    # Units of one class are tied, so each is given one of its class's ranks at random.
    rank = truth.units.effect.sample(frac=1, random_state=0).rank(method="first").sort_index()
    inside = truth.units.effect.between(units.effect_lower, units.effect_upper)
    right = (units.p_best_class > 0.5) == (truth.units.unit_class == 1)
    return {
        "trusted": fit.trusted,
        "units found to differ": fit.summary["units_differ"],
        "units in the right class": right[units.p_best_class.notna()].mean(),
        "effects given an interval": units.effect_lower.notna().mean(),
        "effects covered": inside[units.effect_lower.notna()].mean(),
        "ranks covered": rank.between(units.rank_lower, units.rank_upper).mean(),
        "patient classes withheld": "patient classes" in fit.summary["not_identified"],
        "odds ratios given": given.mean(),
        "finite odds ratios covered": true_ratio.between(ratios.lower, ratios.upper)[
            given & np.isfinite(true_ratio)
        ].mean(),
        "infinite ones given a number": given[np.isinf(true_ratio)].mean(),
    }


def alike(seed):
    truth = cm.simulate_latent_class(effect_size=0, seed=seed)
    fit = cm.LatentClassModel(**truth.study).fit(truth.patients, bootstrap=0, progress=False)
    ratios = cm.SmrModel(truth.study["formula"], unit="trust").fit(truth.patients).units()
    flagged = {
        name: ratios[column].isin(["better", "worse"]).mean() for column, name in METHODS.items()
    }
    return {"trusted": fit.trusted, "units found to differ": fit.summary["units_differ"]} | flagged


SCENARIOS = {
    "identified": (20, partial(recovered, partial(opposed_classes, patients=10_000))),
    "sparse": (20, partial(recovered, partial(opposed_classes, patients=1_000))),
    "paper": (20, partial(recovered, cm.simulate_latent_class)),
    "alike": (30, alike),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", cm.UntrustedFitWarning)  # they are counted
    for name in sys.argv[1:] or SCENARIOS:
        (count, study), rows = SCENARIOS[name], []
        for number in range(count):
            rows.append(study(1000 * (1 + list(SCENARIOS).index(name)) + number))
            print(name, number, rows[-1], file=sys.stderr, flush=True)
            jax.clear_caches()
        results = pd.DataFrame(rows, dtype=float).agg(["mean", "sem"]).T
        print(f"{name}, {count} studies", results.round(3), sep="\n", flush=True)
