"""The latent class model's tables, with whatever the data do not identify left blank."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, logit

from casemix.data.regression import Regression
from casemix.diagnostics.coefficients import (
    ESTIMATED,
    INTERCEPT,
    UNIDENTIFIED,
    VAGUE,
    coefficient_status,
)
from casemix.diagnostics.verdict import element_name

DIMS = {
    "coefficient": ("patient_class", "term"),
    "class_size": ("patient_class",),
    "class_mean": ("patient_class",),
    "reference_mean": ("patient_class",),
    "shape": ("patient_class",),
    "unit_class_size": ("unit_class",),
    "unit_class_mean": ("unit_class",),
    "mix": ("unit_class", "patient_class"),
    "unit_sd": ("scale",),
    "unit_class_slope": ("worse_class", "unit_term"),
    "unit_slope": ("unit_term",),
}
OF_PATIENT_CLASSES = [name for name, dims in DIMS.items() if "patient_class" in dims]
OF_UNIT_CLASSES = ["unit_class_size", "unit_class_mean", "mix", "unit_class_slope"]
SHARES = ["class_size", "unit_class_size", "mix"]
MEANS = ["class_mean", "reference_mean", "unit_class_mean"]


def labelled(draws: list[dict[str, np.ndarray]], data: Regression) -> xr.Dataset:
    """`Mixture.quantities` along the dimension `draw`."""
    found = xr.Dataset({k: (("draw", *DIMS[k]), [own[k] for own in draws]) for k in draws[0]})
    labels: dict[str, Any] = {
        dim: np.arange(found.sizes.get(dim, 0)) + first
        for dim, first in [("patient_class", 1), ("unit_class", 1), ("worse_class", 2)]
    }
    labels |= {"term": [INTERCEPT, *data.terms], "unit_term": data.unit_design.terms}
    labels["scale"] = ["effect"]
    return found.assign_coords({dim: own for dim, own in labels.items() if dim in found.dims})


def as_rows(quantities: xr.Dataset) -> tuple[pd.DataFrame, np.ndarray]:
    """A row of labels for each element, and the values (draws, elements)."""
    rows, values = [], []
    for name, array in quantities.items():
        index = pd.MultiIndex.from_product([array.get_index(dim) for dim in DIMS[str(name)]])
        parameter = [element_name(str(name), labels) for labels in index]
        rows.append(index.to_frame(index=False).assign(variable=name, parameter=parameter))
        values.append(array.to_numpy().reshape(-1, len(index)))
    return pd.concat(rows, ignore_index=True), np.hstack(values)


def wald_intervals(data: Regression, moved: xr.Dataset, step: float, z: float) -> pd.DataFrame:
    """By the delta method, on the logit or log scale where a quantity is bounded.

    `moved` is at the estimate, and then a `step` along each axis of the covariance's root.
    """
    table, values = as_rows(moved)
    risks = MEANS if data.family in ("binary", "survival") else []
    bounded = table["variable"].isin([*SHARES, *risks]).to_numpy()
    positive = table["variable"].isin(["shape", *MEANS * (data.family == "count")]).to_numpy()
    free = values.copy()
    free[:, bounded] = logit(values[:, bounded].clip(1e-15, 1 - 1e-15))
    free[:, positive] = np.log(values[:, positive].clip(1e-300))
    se, sd = (np.linalg.norm(v[1:] - v[0], axis=0) / step for v in (free, values))
    limits = free[0] + np.outer([-z, z], se)
    limits[:, bounded] = expit(limits[:, bounded])
    limits[:, positive] = np.exp(limits[:, positive].clip(max=50))
    limits[:, table["variable"] == "unit_sd"] = limits[:, table["variable"] == "unit_sd"].clip(0)
    table = table.assign(mean=values[0], sd=sd, lower=limits[0], upper=limits[1])

    table["status"] = np.where((bounded | positive) & ~(se < VAGUE), UNIDENTIFIED, ESTIMATED)
    own, width = table["variable"] == "coefficient", 1 + len(data.terms)
    found = coefficient_status(data, *(v[own].reshape(-1, width) for v in (values[0], sd)))
    table.loc[own, "status"] = found.ravel()
    table.loc[table["variable"] == "reference_mean", "status"] = found[:, 0]
    own = table["variable"].isin(["unit_class_slope", "unit_slope"])
    if own.any():
        scale = dict(zip(data.unit_design.terms, data.unit_design.scale, strict=True))
        unit = data.y.std() if data.family == "continuous" and "unit_slope" in moved else 1
        vague = ~(table["sd"] * table["unit_term"].map(scale) / unit < VAGUE)
        table.loc[own & vague, "status"] = UNIDENTIFIED
    return table


def class_table(parameters: pd.DataFrame, family: str) -> pd.DataFrame:
    """Table 1. Coefficients become odds, rate or hazard ratios."""
    names = {
        "class_size": "class size",
        "class_mean": "overall mean" if family in ("continuous", "count") else "overall prevalence",
        "reference_mean": "reference mean"
        if family in ("continuous", "count")
        else "reference prevalence",
        "shape": "standard deviation" if family == "continuous" else "Weibull shape",
    }
    terms = parameters[
        (parameters["variable"] == "coefficient") & (parameters["term"] != INTERCEPT)
    ]
    numbers = ["mean", "lower", "upper"]
    if family != "continuous":
        terms = terms.assign(**np.exp(terms[numbers]))
    kind = {"binary": "odds ratio", "count": "rate ratio", "survival": "hazard ratio"}
    parts = [
        parameters[parameters["variable"] == v].assign(term="", quantity=n)
        for v, n in names.items()
    ]
    table = pd.concat([*parts, terms.assign(quantity=kind.get(family, "coefficient"))])
    table = table[["patient_class", "quantity", "term", *numbers, "status"]]
    table = table.astype({"patient_class": int}).rename(columns={"mean": "estimate"})
    return table.sort_values("patient_class", kind="stable", ignore_index=True)


def modal_class_table(data: Regression, probability: np.ndarray) -> pd.DataFrame:
    """Table 2: patients and outcomes in each likeliest class, overall and by each category."""
    modal, tables = 1 + probability.argmax(0), []
    for column, levels in {
        "": pd.Categorical(["all"]).repeat(len(modal)),
        **data.categories,
    }.items():
        rows = pd.DataFrame({"level": levels, "modal_class": modal, "y": data.y})
        counts = rows.groupby(["level", "modal_class"], observed=False, dropna=False)["y"]
        table = counts.agg(patients="size", outcome="sum").reset_index()
        table["level"] = table["level"].astype("str").fillna("(missing)")
        tables.append(table.assign(column=column))
    return pd.concat(tables, ignore_index=True)[
        ["column", "level", "modal_class", "patients", "outcome"]
    ]
