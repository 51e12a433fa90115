"""`report.html` for a risk model, with the TRIPOD+AI items that software can fill in."""

from typing import Any

import numpy as np
import pandas as pd

from casemix.reports.page import render
from casemix.reports.risk_findings import method_sentences, percent, risk_findings


def risk_report(fit: Any, tables: dict[str, pd.DataFrame]) -> str:
    """`fit` is a `RiskFit`."""
    summary, performance, terms = fit.summary, fit.performance(), fit.coefficients()
    figures = {"roc": fit.plot_roc(), "calibration": fit.plot_calibration()}
    figures |= {"decisions": fit.plot_decisions()}
    figures |= {"path": fit.plot_path()} if summary["method"] == "lasso" else {}
    figures |= {"terms": fit.plot_coefficients()} if summary["terms"] else {}
    judged = performance["sample"].iloc[-1]
    first_review = tables["review"].drop_duplicates(["sample", "by", "level"])
    return render(
        "risk_report.html",
        summary,
        figures,
        findings=risk_findings(summary, tables),
        method=method_sentences(summary),
        percent=percent,
        judged=judged,
        performance=performance,
        review=fit.review().query("sample != 'apparent'"),
        singles=fit.single_predictors(),
        subgroups=fit.subgroups().query("sample == @judged").merge(first_review, how="left"),
        terms=terms.assign(odds_ratio=np.exp(terms["estimate"].clip(upper=700))),
        dropped=fit.candidates().query("status != 'kept'").groupby("status")["term"].agg(list),
        model=fit.model,
    )
