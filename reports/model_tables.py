"""Tables of whole models, for reports and notebooks."""

import pandas as pd

from casemix.reports.tables import Table, flag, interval, number, percent, table, text


def performance_table(performance: pd.DataFrame) -> Table:
    return table(
        "How well it predicts",
        performance,
        flag("Sample", "sample"),
        number("Rows", "n", ","),
        number("Events", "events", ","),
        number("C-statistic", "c_statistic", ".3f"),
        interval("c", ".3f"),
        number("Mean risk", "mean_risk", percent),
        number("Observed", "observed_risk", percent),
        number("Calibration intercept", "calibration_intercept"),
        number("Slope", "calibration_slope"),
        interval("slope"),
        number("Brier score", "brier", "#.3g"),
        number("Average precision", "average_precision", ".3f"),
    )


def comparison_table(models: pd.DataFrame) -> Table:
    return table(
        "Which model?",
        models,
        text("Model", "model"),
        number("DIC", "dic", ",.0f"),
        number("pD", "p_d", ",.0f"),
        number("DIC less the best", "dic_diff", ",.1f"),
        number("Its error", "dic_diff_se", ".1f"),
        number("WAIC", "waic", ",.0f"),
        number("Left-out log density", "elpd_loo", ",.1f"),
        number("Log density less the best", "elpd_loo_diff", ",.1f"),
        number("Its error", "elpd_loo_diff_se", ".1f"),
        number("Unreliable units", "unreliable_units", ".0f"),
        number("Stacking weight", "weight"),
    )
