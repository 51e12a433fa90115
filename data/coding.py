"""What a formula learnt from its rows, as JSON, so that new rows get the same terms."""

import json
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.parser.types import Factor

from casemix.data.errors import listing
from casemix.data.table import Table


def write_coding(covariates: dict[str, Any], learnt: ModelSpec, means: np.ndarray) -> dict:
    coding = {
        "columns": {c: getattr(values, "categories", None) for c, values in covariates.items()},
        "transforms": learnt.transform_state,  # centres, scales, knots and polynomials
        "levels": {
            factor: state["categories"]
            for factor, (_, state) in learnt.encoder_state.items()
            if "categories" in state
        },
        "means": means,
    }
    return json.loads(json.dumps(coding, default=lambda array: array.tolist()))


def coded_covariates(coding: dict, table: Table) -> dict[str, Any]:
    """Each column as the kind that it was, whatever these few rows look like."""
    covariates: dict[str, Any] = {}
    for name, levels in coding["columns"].items():
        if levels is None:
            covariates[name] = table.numbers(name)
            continue
        labels = table.labels(name)
        cure = f"The fit has no coefficient for it. Recode it as one of {listing(levels, 30)}."
        table.refuse(pd.notna(labels) & ~labels.isin(levels), name, "a new category", cure)
        covariates[name] = labels.set_categories(levels)
    return covariates


def coded_spec(coding: dict, formula: Any) -> ModelSpec:
    def numbered(state: Any) -> Any:  # JSON has made text of the polynomials' degrees
        return {int(key): value for key, value in state.items()} if type(state) is dict else state

    return ModelSpec(
        formula=formula,
        transform_state={
            call: {key: numbered(value) for key, value in state.items()}
            for call, state in coding["transforms"].items()
        },
        encoder_state={
            factor: (Factor.Kind.CATEGORICAL, {"categories": levels})
            for factor, levels in coding["levels"].items()
        },
    )
