"""`casemix demo`: simulate a paper's study, fit it, and keep everything needed to do it again."""

from pathlib import Path

import pandas as pd
import tomli_w

from casemix.data.results import new_results
from casemix.data.simulate import simulate_factor
from casemix.data.simulate_classes import simulate_latent_class
from casemix.factor_model import FactorModel
from casemix.fit import Fit
from casemix.latent_class import LatentClassModel


def demo(name: str, folder: Path, *, overwrite: bool) -> Fit:
    fit, study, patients, what, truth = {"factor": _factor, "latent_class": _latent_class}[name]()
    lower, upper = truth.pop("lower"), truth.pop("upper")
    covered = truth[what].between(lower, upper).mean()
    fit.summary["notes"].append(
        f"These patients are simulated. The 95% intervals cover {covered:.0%} of the true {what}s."
    )
    with new_results(folder, fit.summary, overwrite=overwrite) as draft:
        fit._write(draft)
        patients.to_parquet(draft / "patients.parquet")
        truth.to_csv(draft / f"true_{what}s.csv", index=False)
        keys = {"model": name, "data": "patients.parquet"} | study
        (draft / "study.toml").write_text(tomli_w.dumps(keys))
    return fit


def _factor() -> tuple[Fit, dict, pd.DataFrame, str, pd.DataFrame]:
    simulated = simulate_factor()
    fit = FactorModel(**simulated.study).fit(simulated.patients)
    truth = simulated.scores.merge(fit.scores()[["unit", "period", "factor", "lower", "upper"]])
    return fit, simulated.study, simulated.patients, "score", truth


def _latent_class() -> tuple[Fit, dict, pd.DataFrame, str, pd.DataFrame]:
    simulated = simulate_latent_class()
    fit = LatentClassModel(**simulated.study).fit(simulated.patients)
    units = fit.units()
    truth = simulated.units.assign(lower=units["effect_lower"], upper=units["effect_upper"])
    return fit, simulated.study, simulated.patients, "effect", truth
