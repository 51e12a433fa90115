"""What the standardised ratios found, in plain words."""

from typing import Any

import pandas as pd

from casemix.diagnostics.coefficients import ESTIMATED
from casemix.diagnostics.smr import reliability_limits
from casemix.reports.findings import first_names

ENOUGH_UNITS = 7  # to estimate overdispersion from


def headline(model: str, summary: dict[str, Any]) -> str:
    return f"{model} of {summary['rows_used']:,} patients in {summary['n_units']:,} units."


def funnel_sentence(units: pd.DataFrame) -> str:
    sides = []
    for side in ("better", "worse"):
        rows = units[units["flag"] == side]
        names = first_names(rows.sort_values(list(rows.filter(["n"])), ascending=False))
        sides.append(f"{len(rows):,} {side}" + f" ({names}{', …' * (len(rows) > 3)})" * bool(names))
    alone = int((units["flag"] == "no peers").sum())
    return (
        f"Outside the funnel's 99.8% limits, of {len(units) - alone:,} units: "
        f"{' and '.join(sides)}." + f" {alone:,} more have no peers to compare with." * bool(alone)
    )


def funnel_findings(summary: dict[str, Any], units: pd.DataFrame) -> list[str]:
    rated = units["flag"] != "not rated"
    findings = [funnel_sentence(units[rated])]
    if not rated.all():
        findings.append(f"{(~rated).sum():,} units have too few events expected to be rated.")
    if rated.sum() < ENOUGH_UNITS:
        findings.append(
            "So few units cannot show how units usually vary. A flag says only that a unit differs "
            "from the average by more than chance, and others may do so without one."
        )
    elif summary["tau_squared"] > 0:
        findings.append(
            f"The limits are widened for overdispersion (φ = {summary['phi']:.1f}), so they pick "
            "out only units that stand apart from how the others vary."
        )
    return findings


def spread_sentences(summary: dict[str, Any]) -> list[str]:
    widened = "widened to match" if summary["tau_squared"] > 0 else "not widened"
    sentences = [
        f"With the extremes drawn in, the units' variance is {summary['phi']:.1f} times that of "
        f"chance. The funnel's limits are {widened}."
    ]
    if (spread := summary.get("unit_sd")) is not None:
        sentences.append(f"The units' random intercept has a standard deviation of {spread:.2f}.")
    return sentences


def smr_findings(summary: dict[str, Any], tables: dict[str, pd.DataFrame]) -> list[str]:
    findings = funnel_findings(summary, tables["units"])
    lower, upper = reliability_limits(summary["reliability"], summary["n_units"])
    findings.append(
        f"Reliability is {summary['reliability']:.2f} (roughly {lower:.2f} to {upper:.2f}): that "
        "share of the ratios' variance is differences between units, and the rest is chance."
    )
    if disputed := tables["methods"]["disagree"].sum():
        findings.append(f"The methods disagree about {disputed:,} of the units.")
    if summary["dispersion"] > 1.1:
        findings.append(
            f"Patients' counts vary {summary['dispersion']:.1f} times as much as a Poisson's, "
            "which all tests and intervals allow for."
        )
    terms = tables["coefficients"].query("regression == 'ratios'")
    for status, rows in terms[terms["status"] != ESTIMATED].groupby("status"):
        findings.append(
            f"No estimate for {', '.join(rows['term'])} ({status}). Expected counts are unaffected."
        )
    return findings
