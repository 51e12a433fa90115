"""The methods paragraph of a fit, written from its study."""

from typing import Any

from casemix.data.factor_spec import FactorSpec
from casemix.data.regression_spec import LatentClassSpec, RegressionSpec, SmrSpec
from casemix.data.risk_spec import RiskSpec
from casemix.reports.class_findings import class_counts
from casemix.reports.design import (
    CLASS_PRIORS,
    REGRESSIONS,
    class_regression,
    factor_outcomes,
    factor_priors,
    factors,
    outcome,
    series,
    terms,
)
from casemix.reports.findings import plural
from casemix.reports.risk_findings import MEASURES

REFERENCES = {
    "factor": "Daniels and Normand (2006). Longitudinal profiling of health care units based on "
    "continuous and discrete patient outcomes. Biostatistics 7(1):1-15.",
    "latent_class": "Gilthorpe et al. (2011). Multilevel latent class casemix modelling: a novel "
    "approach to accommodate patient casemix. BMC Health Services Research 11:53.",
    "smr": "Spiegelhalter (2005). Funnel plots for comparing institutional performance. "
    "Statistics in Medicine.",
    "risk": "Predicting psychiatric hospitalizations among elderly veterans with a history of "
    "mental health disease. eGEMs, doi:10.5334/egems.207.",
}
WIDENED = "were widened to span those under a Student-t spread of the units"


def methods_paragraph(summary: dict[str, Any]) -> str:
    write = {"factor": _factor, "latent_class": _latent_class, "smr": _smr, "risk": _risk}
    sentences = [*write[summary["model"]](summary), _exclusions(summary), _software(summary)]
    return " ".join(filter(None, sentences))


def _compared(summary: dict[str, Any], spec: FactorSpec | RegressionSpec) -> str:
    units = f"We compared {summary['n_units']:,} units ({spec.unit})"
    within = {"factor": "with ranks within", "latent_class": "with ranks and ratios within"}
    if spec.peer_group:
        units += f", {within.get(summary['model'], 'within')} groups of {spec.peer_group}"
    rows = "rows of a published table" if "estimates" in summary["study"] else "patients"
    return f"{units}, using {summary['rows_used']:,} {rows}."


def _sampled(summary: dict[str, Any]) -> str:
    return (
        f"The posterior was sampled by NUTS, in {summary['chains']} chains of "
        f"{summary['draws']:,} draws."
    )


def _factor(summary: dict[str, Any]) -> list[str]:
    spec, periods = FactorSpec(**summary["study"]), summary["n_periods"]
    lasting = spec.lasting_effects and periods > 1
    return [
        _compared(summary, spec),
        "We fitted the Bayesian factor model of Daniels and Normand (2006)"
        + f" over {periods} periods ({spec.period})" * (periods > 1)
        + ", with an added lasting effect of each unit on each measure" * lasting
        + ".",
        f"The outcomes were {factor_outcomes(spec)}.",
        f"They were adjusted for {terms(spec.casemix)}." * bool(spec.outcomes),
        *(f"On the factor {name}, {meaning}." for name, meaning in factors(spec).items()),
        f"Scores were shrunk towards a regression on {spec.unit_covariates}."
        * bool(spec.unit_covariates),
        f"Priors were {factor_priors(spec)}.",
        _sampled(summary),
        "A Metropolis-within-Gibbs chain on the full model continued from there."
        * (summary["correction"] == "exact chain"),
        "We report posterior means with 95% equal-tailed intervals.",
        f"Beside any outlier, the ranks' intervals {WIDENED}." * summary.get("widened", False),
        "A unit was flagged if it differed from the average by at least half a standard deviation, "
        "at a false discovery rate of 5%." * ("checks" in summary),
    ]


def _funnel(summary: dict[str, Any]) -> str:
    if summary["family"] == "continuous":
        limits = "normal 99.8% limits for its mean residual"
    else:
        limits = "the 99.8% limits of the exact distribution of its count"
    widened = "widened for" if summary["tau_squared"] > 0 else "not widened for"
    return (
        f"A unit was flagged if it lay outside {limits}, {widened} overdispersion "
        "(Spiegelhalter 2005)."
    )


def _smr(summary: dict[str, Any]) -> list[str]:
    spec = SmrSpec(**summary["study"])
    ratios = "Ratios of observed to expected events have 95% Poisson intervals"
    if spec.estimates:
        return [
            _compared(summary, spec),
            "Any adjustment for casemix is the publisher's.",
            "Expected counts were scaled to add up to the observed ones within each measure, "
            "period and peer group." * (spec.baseline == "peers"),
            f"{ratios}.",
            _funnel(summary),
        ]
    return [
        _compared(summary, spec),
        f"The outcome was {outcome(spec)}.",
        f"Expected events came from a {REGRESSIONS[spec.kind]} regression of all patients on "
        f"{terms(spec.formula)}.",
        "Its slopes were corrected to those seen within units, since casemix went with the units' "
        "results." * summary.get("slopes_corrected", False),
        f"{ratios}{', widened for the variation between patients' * (summary['dispersion'] > 1)}.",
        _funnel(summary),
        (
            "Shrunk ratios are predicted over expected events, from a model with a normal random "
            "intercept for each unit"
            + f" about a regression on {spec.unit_covariates}" * bool(spec.unit_covariates)
            + ", fitted by maximum likelihood."
        )
        * (summary["unit_sd"] is not None),
    ]


def _latent_class(summary: dict[str, Any]) -> list[str]:
    spec, bayes = LatentClassSpec(**summary["study"]), summary["method"] == "bayes"
    classes = class_counts(summary)
    chosen = len(spec.patient_classes) * len(spec.unit_class_counts) > 1
    fitted = [f"Priors were {CLASS_PRIORS}.", _sampled(summary)] if bayes else []
    return [
        _compared(summary, spec),
        f"The outcome was {outcome(spec)}.",
        "We fitted the multilevel latent class model of Gilthorpe et al. (2011), with "
        f"{series(classes + ['a continuous unit effect'] * summary['continuous'])}.",
        f"The numbers of classes were chosen by {'cross-validation' if bayes else 'BIC'}." * chosen,
        f"Each patient class had its own {class_regression(spec)} regression on "
        f"{terms(spec.formula)}.",
        f"The unit level depended on {spec.unit_covariates}." * bool(spec.unit_covariates),
        *(fitted or [f"The likelihood was maximised from {summary['starts']} random starts."]),
        f"The 95% intervals of effects and ranks came from {summary['bootstrap']} bootstrap "
        "replicates." * (not bayes and summary["bootstrap"] > 0),
        f"The intervals of effects and ranks {WIDENED}."
        * (summary.get("widened", False) and (bayes or summary["bootstrap"] > 0)),
        "Whether units differ was tested by a parametric bootstrap."
        * (summary["p_no_difference"] is not None),
        _funnel(summary),
    ]


def _risk(summary: dict[str, Any]) -> list[str]:
    spec, folds = RiskSpec(**summary["study"]), f"{summary['n_folds']}-fold cross-validation"
    folds += f", with the rows of each {spec.group} kept together" * bool(spec.group)
    if summary["method"] == "lasso":
        penalty = "LASSO" if summary["alpha"] == 1 else f"elastic net (α = {summary['alpha']:g})"
        shrunk = (
            f"Coefficients were shrunk by the {penalty}, as in doi:10.5334/egems.207, at the "
            f"largest penalty within {summary['se_rule']:g} standard errors of the best "
            f"{MEASURES[summary['measure']]} (λ = {summary['lambda']:.3g}). That kept "
            f"{summary['terms']} terms."
        )
    else:
        prior = "regularised horseshoe" if summary["prior"] == "horseshoe" else "Laplace"
        shrunk = f"Coefficients had a {prior} prior. {_sampled(summary)}"
    return [
        f"We modelled the risk of {spec.outcome} by logistic regression, in "
        f"{summary['training_rows']:,} rows with {summary['events']:,} events.",
        f"Rows were weighted by {spec.weights}." * bool(spec.weights),
        f"There were {summary['candidates']} candidate terms, from {terms(spec.formula)}.",
        "A missing number took the median and a missing flag the mean, each with a term for being "
        "missing; a missing category was a level of its own.",
        shrunk,
        f"Performance was estimated by {folds}"
        + f", and in rows that had no part in the fit ({summary['validation']})"
        * bool(summary["validation"])
        + ".",
        "C-statistics have DeLong's 95% intervals.",
    ]


def _exclusions(summary: dict[str, Any]) -> str:
    """A published summary has text in place of some counts, and none of the listed values."""
    parts = []
    for why, count in summary["rows_set_aside"].items():
        for key, start, verb in ("keep", "not listed in", "was not"), ("drop", "listed in", "was"):
            if why.startswith(prefix := f"{start} {key}."):
                column = why.removeprefix(prefix)
                values = summary["study"].get(key, {}).get(column, [])
                listed = f"{verb} {series(values, 'or')}" if 0 < len(values) <= 12 else ""
                why = f"{column} {listed or 'was outside the scope of the study'}"
        rows = f"{count} rows" if isinstance(count, str) else plural(count, "row")
        parts.append(f"{rows} ({why})")
    return f"We excluded {series(parts)}." if parts else "No row was excluded."


def _software(summary: dict[str, Any]) -> str:
    versions, sampled = summary["versions"], summary["model"] == "factor"
    sampled |= summary.get("method") == "bayes"
    used = {"Python": "python"}
    used |= {"PyMC": "pymc"} if sampled or summary["model"] == "latent_class" else {}
    used |= (
        {summary["sampler"].replace("numpyro", "NumPyro"): summary["sampler"]} if sampled else {}
    )
    libraries = series(f"{name} {versions[key]}" for name, key in used.items())
    seed = f", with seed {summary['seed']}" * (summary["model"] != "smr")
    return f"The analysis used casemix {versions['casemix']} ({libraries}){seed}."
