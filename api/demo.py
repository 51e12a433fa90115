"""`casemix demo`: simulate a paper's study, fit it, and keep everything needed to do it again."""

from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import tomli_w

from casemix.cohort import read_cohort
from casemix.dashboard import write_dashboard
from casemix.data.folders import new_results
from casemix.data.simulate import simulate_factor
from casemix.data.simulate_classes import simulate_latent_class
from casemix.data.simulate_events import simulate_events
from casemix.data.simulate_risk import simulate_risk
from casemix.factor_model import FactorModel
from casemix.fit import Fit
from casemix.latent_class import LatentClassModel
from casemix.risk_model import RiskModel
from casemix.study import read_study


class _Demo(NamedTuple):
    fit: Fit
    study: dict
    tables: dict[str, pd.DataFrame]  # by file name
    against_truth: str


def demo(name: str, folder: Path, *, overwrite: bool) -> Fit:
    made = {"factor": _factor, "latent_class": _latent_class, "risk": _risk}[name]()
    made.fit.summary["notes"].append(f"These patients are simulated. {made.against_truth}")
    with new_results(folder, made.fit.summary, overwrite=overwrite) as draft:
        made.fit._write(draft)
        for file, table in made.tables.items():
            (table.to_csv if file.endswith(".csv") else table.to_parquet)(draft / file, index=False)
        keys = {"model": name, "data": "patients.parquet"} | made.study
        (draft / "study.toml").write_text(tomli_w.dumps(keys))
    return made.fit


def dashboard_demo(folder: Path, *, overwrite: bool) -> list[object]:
    """From records to cohort, model and dashboard, which is run a week ago and again today."""
    summary: dict = {"model": "demo", "notes": ["These patients are simulated."]}
    today = date.today()
    with new_results(folder, summary, overwrite=overwrite) as draft:
        cohort = read_cohort(simulate_events(draft / "records", end=today))
        built = cohort.build(draft / "cohort", sql=True)
        fit = read_study(draft / "cohort/study.toml").fit()
        fit.summary["notes"] += summary["notes"]
        fit.save(draft / "model")
        for day in (today - timedelta(7), today):
            dashboard = write_dashboard(cohort, fit.model, draft / "dashboard", as_of=day)
        summary["trusted"] = fit.trusted
    return [
        built,
        fit,
        f"Report: {folder / 'model/report.html'}",
        replace(dashboard, folder=folder / "dashboard"),
    ]


def _coverage(truth: pd.Series, lower: pd.Series, upper: pd.Series) -> str:
    covered = truth.between(lower, upper).mean()
    return f"The 95% intervals cover {covered:.0%} of the true {truth.name}s."


def _factor() -> _Demo:
    simulated = simulate_factor()
    fit = FactorModel(**simulated.study).fit(simulated.patients)
    both = simulated.scores.merge(fit.scores()[["unit", "period", "factor", "lower", "upper"]])
    tables = {"patients.parquet": simulated.patients, "true_scores.csv": simulated.scores}
    return _Demo(
        fit, simulated.study, tables, _coverage(both["score"], both["lower"], both["upper"])
    )


def _latent_class() -> _Demo:
    simulated = simulate_latent_class()
    fit = LatentClassModel(**simulated.study).fit(simulated.patients)
    units, truth = fit.units(), simulated.units
    covered = _coverage(truth["effect"], units["effect_lower"], units["effect_upper"])
    tables = {"patients.parquet": simulated.patients, "true_effects.csv": truth}
    return _Demo(fit, simulated.study, tables, covered)


def _risk() -> _Demo:
    simulated, paper = simulate_risk(), dict[str, Any](measure="mse")
    fit = RiskModel(**simulated.study).fit(
        simulated.development, validation=simulated.validation, **paper
    )
    true, kept = (set(own["term"][1:]) for own in (simulated.coefficients, fit.coefficients()))
    tables = {
        "patients.parquet": simulated.development,
        "validation.parquet": simulated.validation,
        "true_coefficients.csv": simulated.coefficients,
    }
    found = (
        f"Of the {len(true)} true predictors, {len(true & kept)} are among the {len(kept)} kept."
    )
    return _Demo(
        fit, simulated.study | {"validation": "validation.parquet", "fit": paper}, tables, found
    )
