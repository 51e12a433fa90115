"""All that a published page may be made from. Whatever is not listed here cannot reach one."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.errors import InputError
from casemix.data.estimates_spec import has_values
from casemix.reports.disclosure import HIDDEN, far_apart, hidden_scores, hidden_units, small
from casemix.reports.model_findings import described_loadings
from casemix.reports.unit_tables import shown_units, standings

SUMMARY = """model trusted n_units n_periods rows_used family outcome phi tau_squared dispersion
unit_sd checks chains draws sampler seed correction versions method patient_classes unit_classes
continuous starts bootstrap p_no_difference units_differ horizon training_rows events candidates
terms n_folds alpha se_rule measure lambda prior validation slopes_corrected widened""".split()
STUDY = """unit period formula casemix outcomes estimates factors lasting_effects priors
loading_prior family exposure time higher_is_better baseline patient_classes unit_classes
unit_effect peer_group unit_covariates group weights""".split()
IDENTITY = ["unit", "name", "peer_group"]
SIZES = ["n", "observed", "expected"]
RANK_LIMITS = ["rank_lower", "rank_upper", "smr_rank", "smr_rank_lower", "smr_rank_upper"]
RATIOS = """smr smr_lower smr_upper difference pe_ratio pe_lower pe_upper precision lower_95
upper_95 lower_998 upper_998 p_best_class effect effect_lower effect_upper rank""".split()
SCORES = ["mean", "lower", "upper"]
FIGURES = "sample by level c_statistic c_lower c_upper calibration_intercept calibration_slope"
OVERALL = "n events mean_risk observed_risk slope_lower slope_upper"
SIMULATED = "These patients are simulated."


@dataclass(frozen=True)
class Release:
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    below: int
    hidden: str  # in words, how much is

    @property
    def results(self) -> pd.DataFrame:
        """A row for each unit, or for each of its scores."""
        return self.tables["scores" if self.summary["model"] == "factor" else "units"]

    def anonymous(self) -> "Release":
        """Without the units' labels, groups and sizes, or text in the study that may name one."""
        study = self.summary["study"].copy()
        for key in study.keys() & {"formula", "casemix"}:
            study[key] = re.sub(r"""(['"]).*?\1""", "'…'", study[key])
        if "unit_covariates" in study:
            study["unit_covariates"] = "the units' traits"
        aside = dict.fromkeys(self.summary["rows_set_aside"], "some")
        unlisted = {"units": IDENTITY + SIZES, "scores": IDENTITY}
        return replace(
            self,
            summary=self.summary | {"study": study, "rows_set_aside": aside},
            tables={
                name: table.drop(columns=unlisted.get(name, []), errors="ignore")
                for name, table in self.tables.items()
            },
        )


def release(fit: Any, below: int) -> Release:
    whole = fit.summary
    tables, hidden = {"factor": _scores, "risk": _risks}.get(whole["model"], _ratios)(fit, below)
    summary = {key: whole[key] for key in SUMMARY if key in whole} | {
        "study": {key: whole["study"][key] for key in STUDY if key in whole["study"]},
        # Notes and cautions are free text, with names and counts in it.
        "simulated": any(note.startswith(SIMULATED) for note in whole["notes"]),
        "n_cautions": len(whole["cautions"]),
        "rows_set_aside": {
            why: f"fewer than {below}" if small(count, below) else count
            for why, count in whole["rows_set_aside"].items()
        },
    }
    return Release(summary, tables, below, hidden)


def _nothing_left(below: int) -> InputError:
    return InputError(
        f"Nothing is left to publish once counts under {below} are protected. Pool more periods or "
        "units or, if your rules allow, lower --suppress-below (in Python, suppress_below)."
    )


def _blanked(table: pd.DataFrame, hidden: np.ndarray, labels: list[str]) -> pd.DataFrame:
    """The rows keep their place, which is by label and says nothing of their results."""
    return table.filter(labels).join(table[~hidden].drop(columns=labels, errors="ignore"))


def _ratios(fit: Any, below: int) -> tuple[dict[str, pd.DataFrame], str]:
    summary, units = fit.summary, fit.units()
    published = summary["study"].get("estimates")
    if published:
        bounded = any(
            "total" in own for own in [published, *published.get("measures", {}).values()]
        )
    else:
        bounded = summary["family"] in ("binary", "survival")
    not_counts = ["n"] * bool(published and not bounded)
    not_counts += ["observed"] * (summary["family"] == "continuous")
    hidden = hidden_units(units.drop(columns=not_counts), below, bounded=bounded)
    if (hidden | (units["flag"] == "not rated")).all():
        raise _nothing_left(below)

    # The gaps in the ranks would place the hidden units, and so would the order of a table.
    listed = [*IDENTITY, *SIZES, "flag", *RATIOS, *RANK_LIMITS * (not hidden.any())]
    shown = _blanked(shown_units(units, summary).filter(listed), hidden, IDENTITY)
    if "rank" in shown and hidden.any():
        shown["rank"] = shown["rank"].rank()  # it only orders a figure
    tables = {"units": shown.fillna({"flag": HIDDEN})}
    if summary["model"] == "latent_class":
        means = fit.parameters()[["parameter", "mean"]]
        named = means["parameter"].str.match(r"(unit_class_mean|class_size|class_mean)\[")
        tables["parameters"] = means[named]
    return tables, f"the results of {hidden.sum():,} of {len(units):,} units" * bool(hidden.any())


def _behind_scores(fit: Any) -> pd.DataFrame:
    """Over the measures that a factor lists: the patients, events, and patients spared one."""
    counts, known = fit.idata["counts"].to_dataset(), fit.idata["constant_data"].to_dataset()
    listed, bounded = known["signs"] != 0, known["link"].isin(["probit", "logit"])
    behind = {
        "patients": (counts["patients"] * listed).max("measure"),
        "events": (counts["events"] * listed).sum("measure"),
        "spared": ((counts["patients"] - counts["events"]) * listed * bounded).sum("measure"),
    }
    return xr.Dataset(behind).to_dataframe(["unit", "period", "factor"]).reset_index(drop=True)


def _scores(fit: Any, below: int) -> tuple[dict[str, pd.DataFrame], str]:
    scores, study = standings(fit._tables), fit.summary["study"]
    hidden = np.zeros(len(scores), dtype=bool)
    if "counts" in fit.idata.children:
        hidden = hidden_scores(scores.join(_behind_scores(fit)), below)
    elif below > 1 and not has_values(study):
        raise InputError("These results do not record their counts. Fit the study again.")
    if not (scores["observed"] & ~hidden).any():
        raise _nothing_left(below)

    labels, ranks = [*IDENTITY, "period", "factor"], ["rank", "rank_lower", "rank_upper"]
    shown = scores.filter([*labels, "flag", "status", *SCORES, *ranks])
    # A tenth of a point is as fine as a score means anything. The side of 0 is kept.
    shown[SCORES] = shown[SCORES].round(1) + 1e-9 * np.sign(shown[SCORES])
    shown.loc[~scores["observed"], SCORES] = np.nan
    in_leagues = pd.Series(hidden).groupby([scores["period"], scores["factor"]])
    shown.loc[in_leagues.transform("any"), ranks] = None
    shown = _blanked(shown, hidden, labels).fillna({"flag": HIDDEN, "status": HIDDEN})
    loadings = described_loadings(fit.loadings(), fit.common_trend())
    tables = {
        "scores": shown.assign(observed=scores["observed"] & ~hidden),
        "loadings": loadings[["factor", "measure", "sign", "declared", "link", *SCORES]],
    }
    return tables, f"{hidden.sum():,} of {scores['observed'].sum():,} scores" * bool(hidden.any())


def _risks(fit: Any, below: int) -> tuple[dict[str, pd.DataFrame], str]:
    performance, terms = fit._tables["performance"], fit.coefficients()
    few = small(performance["events"], below) | small(performance["n"], below)
    few |= small(performance["n"] - performance["events"], below)
    overall = performance[~few & (performance["by"] == "all")]
    if "apparent" not in overall["sample"].to_numpy():
        raise _nothing_left(below)
    if small(fit.summary.get("smallest_cell") or 0, below):
        raise InputError(
            "The model has so few distinct risks that its coefficients and figures would give away "
            f"a count under {below}. Fit it to more rows or, if your rules allow, lower "
            "--suppress-below (in Python, suppress_below)."
        )
    judged = overall.iloc[-1]

    def own(table: pd.DataFrame) -> pd.DataFrame:
        return table[table["sample"] == judged["sample"]]

    # Each cut of the ranking gives the events and the others above it, and two cuts those between.
    review, curves = own(fit.review()), own(fit.curves())
    totals = np.array([judged["events"], judged["n"] - judged["events"]], dtype=float)
    cuts = [
        np.column_stack([review["events_found"], review["patients"] - review["events_found"]]),
        np.column_stack([curves["sensitivity"], 1 - curves["specificity"]]) * totals,
    ]
    kept = far_apart(np.vstack(cuts), np.array([0 * totals, totals]), below)
    if fit.summary["study"].get("weights") and below > 1:
        kept[:] = False  # weighted sums do not say how few patients they stand for
    prevalence = fit.candidates().set_index("term")["prevalence"]
    rare = small(terms["term"].map(prevalence) * fit.summary["training_rows"], below)
    groups = own(performance[~few & (performance["by"] != "all")])
    tables = {
        "performance": overall[f"{FIGURES} {OVERALL}".split()],
        # Without counts, which one grouping nested in another would give away by subtraction.
        "subgroups": groups[FIGURES.split()],
        "review": review[kept[: len(review)]],
        "curves": curves[kept[len(review) :]],
        "calibration": own(fit.calibration()).drop(columns="share_below", errors="ignore"),
        # None, since a flag's C-statistic gives away how many events have it.
        "single_predictors": fit.single_predictors()[:0].drop(columns="n"),
        "coefficients": terms[~rare].drop(columns="sd", errors="ignore"),
    }
    gone = {
        "samples": (few & (performance["by"] == "all")).sum(),
        "subgroups": len(own(fit.subgroups())) - len(groups),
        "cuts for review": len(review) - len(tables["review"]),
        "model's terms": rare.sum(),
    }
    return tables, "; ".join(f"{count:,} of the {what}" for what, count in gone.items() if count)
