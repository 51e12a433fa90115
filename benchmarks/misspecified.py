"""False flags, power and the coverage of rank intervals, when the model is right and when wrong.

Each study is a group of methods, and all see the same data. See docs/evidence.md.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from misspecified_data import SCENARIOS, SIZES, simulate
from replicates import command_line, replicates

import casemix as cm
from casemix.data.regression import prepare_regression
from casemix.diagnostics.class_units import rank_limits
from casemix.diagnostics.smr import METHODS

LARGE = np.log(1.5)  # an effect that a method ought to find
RESAMPLES = 200


def verdicts(side, ranks=None, *, problems=(), limits=None):
    """`side` is 1 for a unit that is flagged as worse, and -1 for one flagged as better."""
    side, ranks = (None if v is None else np.array(v, dtype=int).T for v in (side, ranks))
    return {"side": side, "ranks": ranks, "problems": list(problems), "limits": limits}


def beyond(lower, upper, average):
    return 1 * (lower > average) - 1 * (upper < average)


def sides(flags):
    return 1 * (flags == "worse") - 1 * (flags == "better")


def keys(patients):
    family = "count" if patients["y"].max() > 1 else "binary"
    return {"formula": "y ~ severity", "unit": "unit", "family": family}


def ratios(patients, rng):
    fit = (model := cm.SmrModel(**keys(patients))).fit(patients)
    units, rows = fit.units(), prepare_regression(model, patients)
    rate, se = rows.by_unit(rows.y) / SIZES, rows.y.std() / np.sqrt(SIZES)
    drawn = np.array([rows.by_unit(rows.resampled(rng).y) / SIZES for _ in range(RESAMPLES)])
    raw = beyond(rate - 1.96 * se, rate + 1.96 * se, rows.y.mean())
    return {
        "Raw rate": verdicts(raw, rank_limits(rows, -drawn)[[0, 2]].T),
        "SMR's interval": verdicts(beyond(units["smr_lower"], units["smr_upper"], 1)),
    } | {
        name: verdicts(sides(units[column]), problems=fit.summary["problems"])
        for column, name in METHODS.items()
    }


def classes(patients, rng):
    fit = cm.LatentClassModel(**keys(patients)).fit(patients, progress=False)
    units, problems = fit.units(), fit.summary["problems"]
    side = beyond(units["effect_lower"], units["effect_upper"], 0)
    ranks, limits = units[["rank_lower", "rank_upper"]], units[["effect_lower", "effect_upper"]]
    return {
        "Latent class": verdicts(side, ranks, problems=problems, limits=limits.to_numpy().T),
        "SMR's rank": verdicts(None, units[["smr_rank_lower", "smr_rank_upper"]]),
        "SMR's rank, resampled": verdicts(None, units.filter(like="smr_rank_bootstrap")),
    }


def factor(patients, rng):
    kind = "continuous" if patients["y"].max() > 1 else "binary"
    fit = cm.FactorModel(
        unit="unit",
        casemix="severity",
        outcomes=[{kind: ["y"]}],
        factors={"quality": {"signs": {"y": -1}}},
    ).fit(patients, progress=False)
    scores, problems = fit.scores(), fit.summary["problems"]
    side, ranks = -beyond(scores["lower"], scores["upper"], 0), scores[["rank_lower", "rank_upper"]]
    return {
        "Factor, intervals": verdicts(side, ranks, problems=problems),
        "Factor, flags": verdicts(sides(fit.flags()["flag"]), problems=problems),
    }


def in_each_scenario(methods, rng):
    found = []
    for scenario, own in zip(SCENARIOS, rng.spawn(len(SCENARIOS)), strict=True):
        patients, effect, marginal = simulate(scenario, own)
        rank = 1 + np.lexsort([own.random(len(effect)), effect]).argsort()  # ties at random
        truth = {"scenario": scenario, "effect": effect.round(3), "rank": rank}
        truth["marginal"] = marginal.round(3)
        found += [truth | {"method": m} | v for m, v in methods(patients, own).items()]
    return {"results": found}


def measured(result):
    found = {key: result[key] for key in ("scenario", "method")}
    if result["side"]:
        side, effect = np.array(result["side"]), np.array(result["effect"])
        right, large = side * effect > 0, abs(effect) > LARGE
        found["false flags"] = np.mean((side != 0) & ~right)
        found["power"] = right[large].mean() if large.any() else np.nan
    if result["ranks"]:
        (lower, upper), rank = result["ranks"], np.array(result["rank"])
        found["ranks covered"] = np.mean((lower <= rank) & (rank <= upper))
    if result["limits"] and np.isfinite(result["limits"]).all():
        (lower, upper), true = result["limits"], np.array(result["marginal"])
        found["effects covered"] = np.mean((lower <= true) & (true <= upper))
    return found | {"untrusted": bool(result["problems"])}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", category=cm.UntrustedFitWarning)
    studies = {"ratios": ratios, "classes": classes, "factor": factor}
    options, rows = command_line(__doc__, studies).parse_args(), []
    for name in options.studies:
        done = replicates(f"wrong-{name}", partial(in_each_scenario, studies[name]), options)
        rows += map(measured, done["results"].explode())
        print(f"{name}: {len(done)} replicates of each scenario")
    groups = pd.DataFrame(rows).groupby(["method", "scenario"], sort=False)
    mean, se = 100 * groups.mean(), 100 * groups.sem()
    cells = mean.map("{:.1f}".format) + se.map(" ({:.1f})".format)
    for column in cells:
        shown = cells[column][mean[column].notna()]
        table = shown.unstack().reindex(shown.index.unique("method"), columns=SCENARIOS)
        print(f"\n{column}, % (Monte Carlo error)\n{table.to_string(na_rep='')}")
