"""Each patient's risk of an event, by the cross-validated LASSO or its Bayesian twin."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from casemix.data.equation import Equation
from casemix.data.folds import event_rates_differ
from casemix.data.predictors import Predictors
from casemix.data.risk_rows import RiskRows, prepare_risk
from casemix.data.risk_spec import RiskSettings, RiskSpec
from casemix.data.samples import no_event_labels
from casemix.diagnostics.held_out import HeldOut
from casemix.diagnostics.risk_checks import risk_cautions, rows_needed, smallest_cell
from casemix.diagnostics.risks import posterior_to_save
from casemix.diagnostics.tables import moments, parameter_table
from casemix.diagnostics.validation import APPARENT, CROSS_VALIDATED, VALIDATION
from casemix.diagnostics.verdict import Verdict
from casemix.fit import Model, new_summary
from casemix.fitting.lasso import NOT_CONVERGED, cross_validated_path
from casemix.fitting.progress import CORES, Progress
from casemix.risk_fit import RiskFit
from casemix.validated import Tables, against_single_predictors, judge, outcomes, stacked

if TYPE_CHECKING:
    import pymc as pm

C_KEYS = {CROSS_VALIDATED: "", APPARENT: "apparent_", VALIDATION: "validation_"}


class RiskModel(Model, RiskSpec):
    """logit P(event) = β₀ + Σ βⱼ xⱼ, with the βⱼ shrunk towards 0; see docs/risk.md.

    >>> import casemix as cm
    >>> model = cm.RiskModel("admitted ~ .", group="patient_id", holdout=0.5)
    """

    def build(self, data: Any, **settings: Any) -> "pm.Model":
        """The Bayesian model on every training row, with columns divided by their sd."""
        from casemix.fitting.risk_posterior import full_model

        settings["method"] = "bayes"
        checked = RiskSettings(**settings)
        return full_model(prepare_risk(self, checked, data, None), checked)

    def fit(
        self, data: Any, *, validation: Any = None, progress: bool = True, **settings: Any
    ) -> RiskFit:
        """Fit a pandas or Polars frame, or a file. `settings` are the keys of `[fit]`."""
        started, checked = time.perf_counter(), RiskSettings(**settings)
        shown = Progress(show=progress)
        with shown.stage("Reading and screening the candidates"):
            rows = prepare_risk(self, checked, data, validation)
        found = (_lasso if checked.method == "lasso" else _bayes)(rows, checked, shown)
        table = rows.training.table
        equation = rows.candidates.equation(
            found.coefficients,
            outcome=self.outcome,
            event=table.event_codes(self.outcome),
            outcome_missing=table.missing_codes(self.outcome),
            trained_on=[table.source.sha256],
            problems=found.verdict.problems,
            no_event=no_event_labels(table, self.outcome),
            outcome_definition=table.source.frame.attrs.get("definitions", {}).get(self.outcome),
            group=self.group,
            weights=self.weights,
            decimal=self.decimal,
            **found.posterior,
        )
        with shown.stage("Validating"):
            held_out = HeldOut(rows.candidates.x, rows.fold, found.by_fold, found.coefficients)
            tables, notes, unlike, cell = self._judge(equation, rows, held_out)
        tables |= found.tables | _term_tables(rows, found)

        performance = tables["performance"].query("by == 'all'")
        cautions = [*rows.cautions, *unlike, *risk_cautions(performance, len(equation.terms))]
        candidates = len(rows.candidates.terms)
        keys = rows.facts | checked.used | found.facts | {"validation_c_statistic": None}
        for sample, c in zip(performance["sample"], performance["c_statistic"], strict=True):
            keys[f"{C_KEYS[sample]}c_statistic"] = c
        keys |= {
            "notes": keys["notes"] + notes,
            "n_folds": int(rows.fold.max()) + 1,
            "candidates": candidates,
            "terms": len(equation.terms),
            "rows_needed": rows_needed(held_out.pooled, outcomes(rows.training), candidates),
            "smallest_cell": cell,
        }
        verdict = found.verdict + Verdict(cautions=cautions)
        summary = new_summary("risk", self, verdict, started, **keys)
        found.idata.attrs["model"] = equation.to_json()
        return RiskFit(summary, tables, found.idata)

    @threadpool_limits.wrap(limits=1, user_api="blas")
    def _judge(
        self, equation: Equation, rows: RiskRows, held_out: HeldOut
    ) -> tuple[Tables, list[str], list[str], int | None]:
        """The tables; notes and cautions on guesses in the validation rows; `smallest_cell`."""
        own, training = rows.candidates.predictors, rows.training
        cluster = training.group
        if event_rates_differ(training.y, rows.fold):  # the folds are sites, or like them
            cluster = rows.fold if cluster is None else np.column_stack([rows.fold, cluster])
        samples = {
            APPARENT: (own.log_odds(equation), replace(training, strata={})),
            CROSS_VALIDATED: (held_out.pooled, replace(training, group=cluster)),
        }
        notes, unlike, judged, predictors = [], [], CROSS_VALIDATED, own
        if rows.validation:
            judged, predictors = VALIDATION, Predictors(rows.validation.table, equation.columns)
            samples[VALIDATION] = (predictors.log_odds(equation), rows.validation)
            notes = [f"In the validation rows, {note}" for note in predictors.guesses.notes]
            unlike = [f"In the validation rows, {fault}" for fault in predictors.guesses.problems]
        within = {CROSS_VALIDATED: held_out.of_subgroup}
        with ThreadPoolExecutor(CORES) as pool:
            jobs = [
                pool.submit(judge, *samples[name], self, name, within.get(name))
                for name in reversed(samples)
            ]
            singles = against_single_predictors(
                equation, predictors, *samples[judged], self, judged
            )
            tables = stacked([*(job.result() for job in reversed(jobs)), singles])
        del samples[CROSS_VALIDATED]
        cells = [smallest_cell(eta, sample.y) for eta, sample in samples.values()]
        return tables, notes, unlike, min(filter(None, cells), default=None)


@dataclass(frozen=True)
class _Found:
    coefficients: np.ndarray  # (1 + P,)
    by_fold: np.ndarray  # (folds, 1 + P)
    verdict: Verdict
    facts: dict[str, Any]
    tables: Tables
    spread: dict[str, np.ndarray] = field(default_factory=dict)
    posterior: dict[str, list] = field(default_factory=dict)  # for the saved model
    idata: xr.DataTree = field(default_factory=xr.DataTree)


def _lasso(rows: RiskRows, settings: RiskSettings, progress: Progress) -> _Found:
    candidates, training = rows.candidates, rows.training
    path = cross_validated_path(
        candidates.x,
        training.y,
        rows.fold,
        training.weight,
        1.0 * candidates.penalised,
        settings,
        progress,
    )
    curve = {"lambda": path.lambdas, "cv_mean": path.cv_mean, "cv_se": path.cv_se}
    curve |= {"nonzero": path.nonzero, "deviance_explained": path.explained}
    at, term = np.nonzero(path.coefficients[:, 1:])
    estimates = path.coefficients[at, 1 + term]
    every = {
        "lambda": path.lambdas[at],
        "term": pd.array([own.term for own in candidates.terms], dtype="str")[term],
        "estimate": estimates,
        "per_sd": estimates * candidates.sd[term],
    }
    return _Found(
        path.coefficients[path.chosen],
        path.by_fold,
        Verdict([] if path.converged else [NOT_CONVERGED]),
        {
            "lambda": float(path.lambdas[path.chosen]),
            "lambda_min": float(path.lambdas[path.best]),
            "device": "cpu",
            "precision": "float32 rows, float64 sums",
        },
        {"path": pd.DataFrame(curve), "path_coefficients": pd.DataFrame(every)},
    )


def _bayes(rows: RiskRows, settings: RiskSettings, progress: Progress) -> _Found:
    from casemix.fitting.risk_posterior import sample_risk_model

    drawn = sample_risk_model(rows, settings, progress)
    draws = np.vstack(list(drawn.posterior["coefficient"].to_numpy()))
    spread = moments(draws)
    statistics = drawn.mixing.sample_stats
    return _Found(
        spread.pop("mean"),
        drawn.by_fold,
        drawn.mixing.verdict,
        drawn.record | drawn.mixing.summary,
        {"parameters": parameter_table(drawn.posterior, drawn.mixing.by_variable)},
        spread,
        posterior_to_save(draws, rows.candidates.x),
        xr.DataTree.from_dict({"posterior": drawn.posterior, "sample_stats": statistics}),
    )


def _term_tables(rows: RiskRows, found: _Found) -> Tables:
    candidates, estimate = rows.candidates, found.coefficients
    terms = pd.DataFrame(
        {"term": ["Intercept", *(term.term for term in candidates.terms)], "estimate": estimate}
        | found.spread
        | {"per_sd": estimate * np.append(np.nan, candidates.sd)}
    )
    terms = terms[(terms["estimate"] != 0) | (terms.index == 0)].reset_index(drop=True)
    screening = candidates.screening.copy()
    shrunk = (screening["status"] == "kept") & ~screening["term"].isin(terms["term"])
    screening.loc[shrunk, "status"] = "shrunk to 0"
    unfit = [(name, np.nan, f"looks like {why}") for name, why in rows.left_out.items()]
    if unfit:
        screening = pd.concat([screening, pd.DataFrame(unfit, columns=screening.columns)])
    return {"coefficients": terms, "candidates": screening.reset_index(drop=True)}
