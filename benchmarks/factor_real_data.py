"""The example studies on their public data, and the default against exact NUTS on 200 hospitals.

Usage: factor_real_data.py DATA_FOLDER [EXAMPLE ...] [exact]
"""

import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
from measure import describe, timed_fit

import casemix as cm
from casemix.diagnostics.convergence import convergence

EXAMPLES = Path(__file__).parents[1] / "examples"
STUDIES = ["infections", "readmissions", "outcome_of_care", "stroke_trial"]


def example(name, data):
    study = tomllib.loads((EXAMPLES / f"{name}.toml").read_text())
    study |= {key: str(data / study[key]) for key in ("data", "unit_data") if key in study}
    with tempfile.TemporaryDirectory() as folder:
        describe(name, timed_fit(study, folder))
        fit = cm.load(Path(folder) / "out")
    parameters = fit.parameters()
    print(fit, parameters[parameters.parameter.str.match("loading|rho|lasting")].round(3), sep="\n")


def in_main_mode(posterior):
    """The scores where CAUTI leads the factor. Plain NUTS seldom reaches where CDIFF does."""
    size = abs(posterior["loading"].squeeze("factor", drop=True))
    main = size.sel(measure="CAUTI", drop=True) > size.sel(measure="CDIFF", drop=True)
    print(f"{1 - float(main.mean()):.1%} of the draws are in the other mode.")
    return posterior["score"].where(main)


def exact(data):
    study = cm.read_study(EXAMPLES / "infections.toml")
    model = study.model.model_copy(update={"unit_data": None, "keep": {}, "unit_covariates": "1"})
    table = pd.read_csv(data / study.data.name, dtype={"facility_id": str})
    chosen = np.random.default_rng(0).choice(table.facility_id.unique(), 200, replace=False)
    table = table[table.facility_id.isin(chosen)]

    fit = model.fit(table)
    kept = ["score", "loading"]
    compiled = nutpie.compile_pymc_model(model.build(table), backend="jax", var_names=kept)
    trace = nutpie.sample(compiled, chains=2, tune=600, draws=4000, seed=1, save_warmup=False)
    ours, theirs = map(in_main_mode, (fit.idata["posterior"], trace.posterior))
    draws = ["chain", "draw"]
    gap = abs(ours.mean(draws) - theirs.mean(draws)) / theirs.std(draws)
    ratio, reference = ours.std(draws) / theirs.std(draws), convergence(trace.posterior["score"])
    print(
        f"Default: {fit.summary['seconds']} s, trusted: {fit.trusted}. Exact NUTS: smallest ESS "
        f"{reference.ess_bulk.min():.0f}, largest R-hat {reference.r_hat.max():.3f}, "
        f"{int(trace.sample_stats.diverging.sum())} divergences.\n"
        f"{gap.size} scores differ by {gap.mean():.3f} sd on average and {gap.max():.3f} at most; "
        f"their sds are {ratio.min():.2f} to {ratio.max():.2f} times the exact ones."
    )


if __name__ == "__main__":
    data = Path(sys.argv[1]).resolve()
    for job in sys.argv[2:] or [*STUDIES, "exact"]:
        exact(data) if job == "exact" else example(job, data)
