"""`report.html` for standardised ratios, and for the latent class model that stands beside them."""

from typing import Any

import numpy as np
import pandas as pd

from casemix.diagnostics.smr import METHODS
from casemix.reports.class_findings import class_findings, method_sentences, withheld_sentences
from casemix.reports.page import render
from casemix.reports.smr_figures import SCALES
from casemix.reports.smr_findings import funnel_findings, smr_findings


def smr_report(fit: Any) -> str:
    """`fit` is an `SmrFit`."""
    units, methods, terms = fit.units(), fit.methods(), fit.coefficients()
    terms = terms.query("regression == 'ratios' and term != 'Intercept'")
    return render(
        "smr_report.html",
        fit.summary,
        {"funnel": fit.plot_funnel(), "methods": fit.plot_methods()},
        findings=smr_findings(
            fit.summary, {"units": units, "methods": methods, "coefficients": fit.coefficients()}
        ),
        units=units.sort_values("smr", kind="stable"),
        disputed=methods[methods["disagree"]],
        methods=METHODS,
        terms=terms.assign(**np.exp(terms[["estimate", "lower", "upper"]])),
    )


def published_smr_report(fit: Any) -> str:
    units = fit.units()
    order = units.assign(last=units["flag"] == "not rated").sort_values(["last", "smr"])
    figures, findings = {"funnel": fit.plot_funnel()}, funnel_findings(fit.summary, units)
    return render("published_smr_report.html", fit.summary, figures, findings=findings, units=order)


def latent_class_report(fit: Any, tables: dict[str, pd.DataFrame]) -> str:
    """`fit` is a `LatentClassFit`."""
    summary, figures = fit.summary, {}
    if summary["units_differ"]:
        figures = {"ranks": fit.plot_ranks(), "effects": fit.plot_effects()}
    if summary["family"] != "continuous":
        figures["funnel"] = fit.plot_funnel()
    order = ["peer_group"] * ("peer_group" in tables["units"])
    parameters = tables["parameters"]
    return render(
        "latent_class_report.html",
        summary,
        figures,
        tables=tables,
        findings=class_findings(summary, tables),
        withheld=withheld_sentences(summary, tables),
        method=method_sentences(summary),
        units=tables["units"].sort_values([*order, "rank" if summary["units_differ"] else "unit"]),
        unit_level=parameters[
            parameters["parameter"].str.match("unit_|mix") & parameters["mean"].notna()
        ],
        scale=SCALES[summary["family"]],
    )
