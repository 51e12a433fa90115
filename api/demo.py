"""`casemix demo`: simulate a paper's study, fit it, and keep everything needed to do it again."""

from pathlib import Path

import tomli_w

from casemix.data.results import new_results
from casemix.data.simulate import simulate_factor
from casemix.factor_fit import FactorFit
from casemix.factor_model import FactorModel


def factor_demo(folder: Path, *, overwrite: bool) -> FactorFit:
    simulated = simulate_factor()
    fit = FactorModel(**simulated.study).fit(simulated.patients)
    both = fit.scores().merge(simulated.scores)
    covered = both["score"].between(both["lower"], both["upper"]).mean()
    fit.summary["notes"].append(
        f"These patients are simulated. The 95% intervals cover {covered:.0%} of the true scores."
    )
    with new_results(folder, fit.summary, overwrite=overwrite) as draft:
        fit._write(draft)
        simulated.patients.to_parquet(draft / "patients.parquet")
        simulated.scores.to_csv(draft / "true_scores.csv", index=False)
        study = {"model": "factor", "data": "patients.parquet"} | simulated.study
        (draft / "study.toml").write_text(tomli_w.dumps(study))
    return fit
