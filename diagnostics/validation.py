"""Tables that judge predicted risks against outcomes, for everyone and within subgroups."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from casemix.diagnostics.calibration import calibration_line, expit, smooth_calibration
from casemix.diagnostics.discrimination import Outcomes, Ranking, concordance
from casemix.diagnostics.intervals import Z

APPARENT, CROSS_VALIDATED, VALIDATION = "apparent", "cross-validated", "validation"
EVERYONE = "all"
ENOUGH_EVENTS = 10  # a subgroup with fewer gets only its counts and what a review would find
FIGURES = """c_statistic c_lower c_upper average_precision calibration_intercept intercept_lower
intercept_upper calibration_slope slope_lower slope_upper ici e90 e_max""".split()
TABLES = ["performance", "review", "curves", "calibration", "decisions"]


def validation_tables(
    eta: np.ndarray,
    seen: Outcomes,
    strata: Mapping[str, pd.Categorical],
    review: list[float],
    sample: str,
    of_subgroup: Callable[[np.ndarray], np.ndarray] | None = None,
) -> dict[str, pd.DataFrame]:
    """`eta` is each row's log-odds. `review` holds shares under 1, and numbers of patients.

    `of_subgroup` gives the log-odds of some rows, if they are not simply those in `eta`.
    """
    of_subgroup = of_subgroup or eta.take
    rate = seen.mean(seen.y)
    odds = rate / (1 - rate) * np.geomspace(1 / 8, 64, 46)  # thresholds follow the event rate
    found = defaultdict(list)
    for by, level, rows in _subgroups(strata):
        own, outcomes = (eta, seen) if rows is None else (of_subgroup(rows), seen[rows])
        for name, columns in _judge(own, outcomes, review, odds / (1 + odds), rows is None).items():
            found[name].append(pd.DataFrame({"sample": sample, "by": by, "level": level} | columns))
    empty = pd.DataFrame(columns=["sample", "by", "level"], dtype="str")
    return {name: pd.concat(found[name] or [empty], ignore_index=True) for name in TABLES}


def _subgroups(strata: Mapping[str, pd.Categorical]) -> Iterator[tuple[str, str, Any]]:
    yield EVERYONE, EVERYONE, None
    for name, labels in strata.items():
        counts = np.bincount(labels.codes, minlength=len(labels.categories))
        parts = np.split(np.argsort(labels.codes, kind="stable"), counts.cumsum()[:-1])
        yield from (
            (name, *pair) for pair in zip(labels.categories, parts, strict=True) if len(pair[1])
        )


def _judge(
    eta: np.ndarray, seen: Outcomes, review: list[float], thresholds: np.ndarray, everyone: bool
) -> dict[str, dict[str, Any]]:
    risk, rate, n = expit(eta), seen.mean(seen.y), len(eta)
    brier, ranking = seen.mean((seen.y - risk) ** 2), Ranking(risk, seen)
    figures = {
        "n": [n],
        "events": int(seen.y.sum()),
        "observed_risk": rate,
        "mean_risk": seen.mean(risk),
        "brier": brier,
        "scaled_brier": 1 - brier / (rate * (1 - rate)) if seen.fewer else np.nan,
    } | dict.fromkeys(FIGURES, np.nan)
    tables: dict[str, dict[str, Any]] = {"performance": figures}
    if ranking.events:
        patients = np.array([top * n if top < 1 else top for top in review]).round().clip(1, n)
        names = [f"{100 * top:g}%" if top < 1 else f"{top:g}" for top in review]
        tables["review"] = {"top": names} | ranking.review(patients)
    if seen.fewer < (2 if everyone else ENOUGH_EVENTS):
        return tables

    c, influence = concordance(eta, seen)
    level, slope = (calibration_line(eta, seen, free_slope=free) for free in (False, True))
    figures |= _c_interval(c, seen.standard_error(influence)) | {
        "average_precision": ranking.average_precision,
        "calibration_intercept": level.intercept,
        "intercept_lower": level.intercept - Z * level.se,
        "intercept_upper": level.intercept + Z * level.se,
        "calibration_slope": slope.slope,
        "slope_lower": slope.slope - Z * slope.se,
        "slope_upper": slope.slope + Z * slope.se,
    }
    tables["curves"] = ranking.curve(400 if everyone else 50)
    tables["decisions"] = ranking.decisions(thresholds)
    if smooth := smooth_calibration(eta, seen):
        figures |= smooth.errors
        columns = smooth._asdict()
        columns["share_below"] = columns.pop("weight").cumsum() / n
        kept = np.unique(
            np.linspace(0, len(smooth.weight) - 1, 200 if everyone else 25).astype(int)
        )
        tables["calibration"] = {name: values[kept] for name, values in columns.items()}
    return tables


def _c_interval(c: float, se: float) -> dict[str, float]:
    return {"c_statistic": c, "c_lower": max(c - Z * se, 0), "c_upper": min(c + Z * se, 1)}


def single_predictor_table(
    eta: np.ndarray, scores: Mapping[str, np.ndarray], seen: Outcomes, sample: str
) -> pd.DataFrame:
    """Each score's C-statistic, and the model's gain over it in the rows that have the score."""
    rows, whole = [], concordance(eta, seen)
    for name, score in scores.items():
        known = ~np.isnan(score)
        own = seen if known.all() else seen[known]
        if own.fewer < 2:
            continue
        model = whole if known.all() else concordance(eta[known], own)
        c, influence = concordance(score[known], own)
        gain, reach = model[0] - c, Z * own.standard_error(model[1] - influence)
        alone = _c_interval(c, own.standard_error(influence)).values()
        rows.append([sample, name, len(own.y), *alone, gain, gain - reach, gain + reach])
    columns = "sample predictor n c_statistic c_lower c_upper gain gain_lower gain_upper".split()
    return pd.DataFrame(rows, columns=columns).sort_values("c_statistic", ascending=False)
