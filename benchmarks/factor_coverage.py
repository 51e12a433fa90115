"""How often the default fit's 95% intervals cover the true scores, at the paper's size.

Usage: factor_coverage.py [with] [without], for a truth with or without lasting effects.
"""

import sys

import pandas as pd

import casemix as cm

STUDIES = 20

for truth in sys.argv[1:] or ["with", "without"]:
    lasting, results = truth == "with", []
    for seed in range(STUDIES):
        simulated = cm.simulate_factor(lasting_effects=lasting, seed=100 * (1 + lasting) + seed)
        fit = cm.FactorModel(**simulated.study).fit(simulated.patients, progress=False)
        both = fit.scores().merge(simulated.scores)
        coverage = both.score.between(both.lower, both.upper).mean()
        results.append(
            {"coverage": coverage}
            | {k: fit.summary[k] for k in ("trusted", "min_ess_bulk", "runs", "seconds")}
        )
        print(results[-1], *fit.summary["problems"], flush=True)
    table = pd.DataFrame(results)
    print(
        f"Truth {truth} lasting effects: coverage "
        f"{table.coverage.mean():.1%} (standard error {table.coverage.sem():.1%}); "
        f"{table.trusted.sum()} of {STUDIES} trusted; smallest ESS {table.min_ess_bulk.min():.0f}",
        flush=True,
    )
