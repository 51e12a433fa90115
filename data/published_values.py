"""Published values with their errors, on a scale where those are normal, and with no shrinkage."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import chdtr, ndtri

from casemix.data.cells import fold
from casemix.data.errors import InputError, MissingKeyError
from casemix.data.estimates_spec import Estimates
from casemix.data.table import Table

SCALES: dict[str, Callable] = {"identity": np.positive, "log": np.log, "square root": np.sqrt}
ASYMMETRY_ALLOWED = 0.2
LEAST_RELIABILITY = 0.02


def values_and_errors(
    table: Table,
    columns: Estimates,
    names: list[str],
    measure: np.ndarray,
    period: np.ndarray,
    coding: dict,
    fitting: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """`measure` indexes `names`. `coding` gets each measure's scale and shrinkage,
    unless it has them."""
    given = {role: table.numbers(name) for role, name in columns.columns.items()}
    value, se = given["value"].copy(), given.get("se", 0 * given["value"]).copy()
    cure = "Correct it. For rates of 0% or 100%, give `events` and `total` in place of `value`."
    if not columns.se:
        wrong = (value < given["lower"]) | (value > given["upper"])
        table.refuse(wrong, str(columns.value), "a value that is not between its limits", cure)
        if one := int(np.isnan(given["lower"] + given["upper"]).sum()):
            table.notes.append(f"{one:,} rows have only one limit, which gives their error.")
    scales = coding.setdefault("scales", {})
    rows_of = {name: rows for index, name in enumerate(names) if (rows := measure == index).any()}
    for name, rows in rows_of.items() if not columns.se else ():
        three = np.array([given[role][rows] for role in ("lower", "value", "upper")])
        if fitting and (scale := _symmetric_scale(three, name)) != "identity":
            scales[fold(name)] = scale
            table.notes.append(
                f"The limits of {name} are skewed, so it is modelled by its {scale}."
            )
        scaled = _scaled(three, scales.get(fold(name), "identity"))
        arms = np.ma.masked_invalid(np.diff(scaled, axis=0))
        value[rows], se[rows] = scaled[1], arms.mean(0).filled(0) / ndtri((1 + columns.level) / 2)
    fault = "a standard error that is not positive" if columns.se else "limits that leave no error"
    table.refuse(~(se > 0) | ~np.isfinite(value), str(columns.se or columns.value), fault, cure)

    for name, rows in rows_of.items():
        deviation = value[rows] - _period_means(value[rows], period[rows])
        if columns.shrunk:
            own = [float(value[rows].mean()), float(np.mean(deviation**2 + se[rows] ** 2))]
            mean, variance = coding.setdefault("shrinkage", {}).setdefault(fold(name), own)
            centre = value[rows] - deviation if rows.sum() >= 30 else np.full(rows.sum(), mean)
            # New rows may be the worst units alone, so they take the fit's centre of their period.
            centres = dict(zip(keys := list(map(str, period[rows])), centre.tolist(), strict=True))
            centres |= coding.setdefault("centres", {}).setdefault(fold(name), centres)
            centre = np.array([centres[key] for key in keys])
            value[rows], se[rows] = _unshrunk(value[rows] - centre, se[rows], variance, centre)
        elif columns.shrunk is None and fitting:
            _refuse_shrunk(name, deviation / se[rows], len(np.unique(period[rows])))
    return value, se


def _scaled(three: np.ndarray, scale: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        return SCALES[scale](three)


def _symmetric_scale(three: np.ndarray, name: str) -> str:
    """The data's own if that will do, and otherwise the one that evens the limits best."""

    def asymmetry(scale: str) -> float:
        scaled = _scaled(three, scale)
        below, above = np.diff(
            scaled[:, np.isfinite(scaled).all(0) & (three[0] < three[2])], axis=0
        )
        if not np.isfinite(scaled[1]).all():
            return np.inf
        return float(np.median(np.abs(above - below) / (above + below))) if len(below) else 0

    best = "identity" if asymmetry("identity") <= ASYMMETRY_ALLOWED else min(SCALES, key=asymmetry)
    if asymmetry(best) > ASYMMETRY_ALLOWED:
        raise InputError(
            f"The limits of {name!r} are far from symmetric, also as logarithms or square roots, "
            "so normal errors would mislead. Give `events` with `total` or `expected`."
        )
    return best


def _period_means(values: np.ndarray, period: np.ndarray) -> np.ndarray:
    return np.bincount(period, values)[period] / np.bincount(period)[period]


def _refuse_shrunk(name: str, z: np.ndarray, periods: int) -> None:
    """Unshrunk results vary at least as much as their errors say."""
    degrees = len(z) - periods
    if z @ z < 0.8 * degrees and chdtr(degrees, z @ z) < 1e-5:
        raise MissingKeyError(
            f"The values of {name!r} vary less than chance alone would make them: by "
            f"{z @ z / degrees:.0%} of their errors' variance. They seem to be shrunk towards the "
            "average already.",
            "Add shrunk = true under [estimates] or, if they are not, shrunk = false.",
            *("shrunk", True, "estimates"),
        )


def _unshrunk(
    deviation: np.ndarray, se: np.ndarray, variance: float, centre: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Undo a normal prior with this `variance`, so that no result is shrunk twice.

    A result of reliability B was published with B times its deviation, and a variance of
    (1 − B) × `variance`. Its deviation has the variance B × `variance`, which bounds B from below.
    """
    reliability = np.maximum(1 - se**2 / variance, deviation**2 / (9 * variance))
    reliability = reliability.clip(LEAST_RELIABILITY, 1)
    return centre + deviation / reliability, se / np.sqrt(reliability)
