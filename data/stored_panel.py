"""What a fit keeps of its data: no rows, but enough to check it, refit it and score new units."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.errors import InputError
from casemix.data.factor_spec import FactorSpec
from casemix.data.panel import Design, Measure, NormalEstimates, Observations, Panel

MEASURE_FIELDS = [
    "link",
    "centre",
    "scale",
    "spread",
    "level_sd",
    "exposure_power",
    "mean_exposure",
]
CELLS = ["period", "unit"]


def constant_data(spec: FactorSpec, panel: Panel) -> xr.Dataset:
    """What the data and the study fix, labelled like the draws."""
    observations, design = panel.observations, panel.unit_design
    seen, signs = observations.seen, spec.sign_matrix(panel.measure_names)
    known = {
        name: ("measure", [getattr(measure, name) for measure in observations.measures])
        for name in MEASURE_FIELDS
    }
    return xr.Dataset(
        {
            **known,
            "signs": (("measure", "factor"), signs),
            "time": ("period", panel.time),
            "crude": (("measure", *CELLS), observations.crude),
            "measured": (("measure", "period"), seen.any(-1)),
            # A unit is ranked on a factor where it has enough data on the factor's measures.
            "observed": (
                ("unit", "period", "factor"),
                observations.rated(signs, spec.min_expected),
            ),
            "unit_design": (("unit", "unit_term"), design.x),
            "unit_term_scale": ("unit_term", design.scale),
        },
        {
            "unit": list(panel.units),
            "period": list(panel.periods),
            "measure": panel.measure_names,
            "factor": list(spec.factors),
            "unit_term": np.array(design.terms, dtype=str),
        },
        {"casemix": json.dumps(observations.coding), "unit_covariates": json.dumps(design.coding)},
    )


def evidence_groups(parts: list[NormalEstimates], correction: np.ndarray) -> dict[str, xr.Dataset]:
    """A unit's log-likelihood is `correction` plus that of its estimates, less their constant."""
    return {"evidence": xr.Dataset({"correction": ("unit", correction)})} | {
        f"evidence/part_{index}": xr.Dataset(
            {
                "measures": (["member", "block"], part.measures),
                "value": (["member", "block", *CELLS], part.value),
                "precision": (["member", "other_member", "block", *CELLS], part.precision),
            }
        )
        for index, part in enumerate(parts)
    }


def require_stored(present: bool) -> None:
    if not present:
        raise InputError("These results were saved without what this needs. Fit the study again.")


def stored_panel(idata: xr.DataTree) -> Panel:
    """A panel whose data are the estimates η̂ and V."""
    require_stored("evidence" in idata.children)
    known, stored = idata["constant_data"].to_dataset(), idata["evidence"].children
    parts = [
        NormalEstimates(
            **{str(name): v.to_numpy() for name, v in stored[f"part_{i}"].data_vars.items()}
        )
        for i in range(len(stored))
    ]
    crude = known["crude"].to_numpy()
    fields = known[[name for name in MEASURE_FIELDS if name in known]].to_dataframe()
    measures = [Measure(name, **own) for name, own in fields.to_dict("index").items()]
    casemix, traits = (json.loads(known.attrs[key]) for key in ("casemix", "unit_covariates"))
    seen, units = ~np.isnan(crude), known.get_index("unit")
    return Panel(
        Observations(measures, list(parts), seen, crude, coding=casemix),
        units,
        known.get_index("period"),
        known["time"].to_numpy(),
        Design(
            known["unit_term"].values.tolist(),
            known["unit_design"].to_numpy(),
            known["unit_term_scale"].to_numpy(),
            traits,
        ),
        pd.DataFrame(index=units),
        seen.sum(0),
        account={},
    )
