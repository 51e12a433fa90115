"""What a reader of a risk model must weigh, from its figures."""

from typing import Any

import numpy as np
import pandas as pd

from casemix.diagnostics.discrimination import Outcomes
from casemix.diagnostics.validation import CROSS_VALIDATED

ENOUGH_EVENTS = 100  # for a C-statistic and a calibration that are worth quoting
TOO_GOOD = 0.97
SHRINKAGE = 0.9
FEW_RISKS = 16  # as from four flags


def rows_needed(held_out: np.ndarray, seen: Outcomes, candidates: int) -> int | None:
    """For an unpenalised fit to need under 10% of shrinkage (Riley et al. 2019)."""
    rate = seen.mean(seen.y)
    null = rate * np.log(rate) + (1 - rate) * np.log1p(-rate)
    gain = -seen.mean(np.logaddexp(0, held_out * (1 - 2 * seen.y))) - null
    if (cox_snell := -np.expm1(-2 * gain)) <= 0:
        return None
    return int(np.ceil(candidates / ((SHRINKAGE - 1) * np.log1p(-cox_snell / SHRINKAGE))))


def smallest_cell(eta: np.ndarray, y: np.ndarray) -> int | None:
    """A model with few distinct risks is a table of counts. This is its least above 0, or None."""
    if len(np.unique(eta[:1000])) > FEW_RISKS or len(risks := np.unique(eta)) > FEW_RISKS:
        return None
    counts = np.bincount(2 * risks.searchsorted(eta) + (y == 1))
    return int(counts[counts > 0].min())


def risk_cautions(performance: pd.DataFrame, terms: int) -> list[str]:
    cautions = []
    if not terms:
        cautions.append("No predictor was kept, so every patient gets the same risk.")
    row: Any
    for row in performance.query("sample != 'apparent'").itertuples():
        if (fewer := min(row.events, row.n - row.events)) < ENOUGH_EVENTS:
            cautions.append(
                f"The {row.sample} figures rest on {fewer} rows with the rarer outcome, and are "
                f"rough: they need about {ENOUGH_EVENTS}."
            )
        if row.sample == CROSS_VALIDATED and row.c_statistic > TOO_GOOD:
            cautions.append(
                f"A C-statistic of {row.c_statistic:.3f} is rare in health data. If the predictors "
                "separate the outcomes, the coefficients' sizes come from the penalty or prior. "
                "Check that none was recorded after the outcome."
            )
        if row.intercept_lower > 0.1 or row.intercept_upper < -0.1:
            cautions.append(
                f"The {row.sample} risks average {100 * row.mean_risk:.3g}%, but "
                f"{100 * row.observed_risk:.3g}% had the event. Recalibrate the model before "
                "quoting its risks to such patients."
            )
        if terms and row.sample != CROSS_VALIDATED and row.c_upper < 0.5:
            cautions.append(
                f"The {row.sample} risks rank patients backwards. Check that the outcome and the "
                "predictors are coded as in the training rows, and until then do not use the model."
            )
        elif terms and row.c_lower <= 0.5:
            cautions.append(f"The {row.sample} risks may rank patients no better than chance.")
        elif terms and (row.slope_lower > 1.1 or row.slope_upper < 0.9):
            fault = "close together" if row.calibration_slope > 1 else "far apart"
            cautions.append(
                f"The {row.sample} risks lie too {fault} (calibration slope "
                f"{row.calibration_slope:.2f}). Their order stands. Recalibrate to quote them."
            )
    return cautions
