"""DIC, WAIC and leave-one-unit-out cross-validation, and the comparison of models by them.

Log-likelihoods have the dimensions `chain`, `draw` and `unit`. Each function gives a row for each
unit. The rows add up to the criterion, and their spread gives its standard error.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from casemix.data.errors import InputError, listing
from casemix.diagnostics.convergence import PARETO_K_ALLOWED, importance_weights

DRAWS = ["chain", "draw"]


def dic(
    log_likelihood: xr.DataArray, at_mean: xr.DataArray, weights: xr.DataArray | None = None
) -> pd.DataFrame:
    """From the log-likelihood given each draw of the effects, and given their posterior mean."""
    draws = log_likelihood if weights is None else log_likelihood.weighted(weights)
    mean_deviance = -2 * draws.mean(DRAWS)
    p_d = mean_deviance + 2 * at_mean
    return _rows(log_likelihood, dic=mean_deviance + p_d, p_d=p_d)


def waic(log_likelihood: xr.DataArray) -> pd.DataFrame:
    """On the scale of the deviance. The units' own effects must be integrated out."""
    draws = _flat(log_likelihood)
    p_waic = draws.var(0, ddof=1)
    return _rows(log_likelihood, waic=-2 * (log_mean(draws) - p_waic), p_waic=p_waic)


def loo(log_likelihood: xr.DataArray) -> pd.DataFrame:
    """Pareto-smoothed importance sampling. The units' own effects must be integrated out."""
    draws = _flat(log_likelihood)
    smoothed = [importance_weights(-unit) for unit in draws.T]
    elpd = logsumexp(draws.T, b=[unit.weights for unit in smoothed], axis=1)
    k = np.array([unit.pareto_k or 0.0 for unit in smoothed])
    return _rows(
        log_likelihood,
        elpd_loo=elpd,
        p_loo=log_mean(draws) - elpd,
        pareto_k=k,
        reliable=k <= min(PARETO_K_ALLOWED, 1 - 1 / np.log10(len(draws))),
    )


def log_mean(log_values: np.ndarray) -> np.ndarray:
    """The log of the mean along the first axis."""
    return logsumexp(log_values, axis=0) - np.log(len(log_values))


def _flat(log_likelihood: xr.DataArray) -> np.ndarray:
    if set(log_likelihood.dims) != {*DRAWS, "unit"}:
        raise InputError(
            "A log-likelihood needs the dimensions chain, draw and unit. This one has "
            f"{listing(log_likelihood.dims)}; sum it within units, or use `rename`."
        )
    return log_likelihood.transpose(..., "unit").values.reshape(-1, log_likelihood.sizes["unit"])


def _rows(log_likelihood: xr.DataArray, **columns: np.ndarray | xr.DataArray) -> pd.DataFrame:
    values = {name: np.asarray(column) for name, column in columns.items()}
    return pd.DataFrame({"unit": log_likelihood.get_index("unit")} | values)


def totals(by_unit: pd.DataFrame) -> pd.DataFrame:
    """Each criterion with its standard error."""
    values = by_unit.filter(["dic", "p_d", "waic", "p_waic", "elpd_loo", "p_loo"])
    table = pd.DataFrame({"estimate": values.sum(skipna=False), "se": _se(values)})
    return table.rename_axis("criterion").reset_index()


def _se(values: pd.DataFrame | pd.Series) -> pd.Series | float:
    return values.std() * np.sqrt(len(values))


def comparison_table(
    models: Mapping[str, pd.DataFrame], eligible: Sequence[str] = ()
) -> pd.DataFrame:
    """Table 4, from each model's rows. Differences are from the model with the best `elpd_loo`.

    They are paired by unit, so their standard errors are far below those of the criteria.
    If some models are `eligible`, the best is among those.
    """
    by_unit = {name: table.set_index("unit") for name, table in models.items()}
    best = max(
        (by_unit[name] for name in eligible or models), key=lambda table: table["elpd_loo"].sum()
    )
    rows = []
    for name, table in by_unit.items():
        if set(table.index) != set(best.index):
            raise InputError(f"The model {name!r} has other units, so it cannot be compared.")
        row: dict[str, object] = {"model": name}
        for criterion, size in [("dic", "p_d"), ("waic", "p_waic"), ("elpd_loo", "p_loo")]:
            if criterion in table:
                difference = table[criterion] - best[criterion]
                row |= {
                    criterion: table[criterion].sum(),
                    f"{criterion}_se": _se(table[criterion]),
                    size: table[size].sum(),
                    f"{criterion}_diff": difference.sum(),
                    f"{criterion}_diff_se": _se(difference),
                }
        rows.append(row | {"unreliable_units": int((~table["reliable"]).sum())})
    result = pd.DataFrame(rows)
    # Under 4, a difference is too small for its standard error to mean much.
    result["clearly_worse"] = -result.elpd_loo_diff > (2 * result.elpd_loo_diff_se).clip(lower=4)
    return result


def stacking_weights(models: Mapping[str, pd.DataFrame]) -> pd.Series:
    """The mixture of models that best predicts each unit from the others (Yao et al. 2018).

    ArviZ's `compare` exponentiates log densities as they are, and a whole unit's underflow.
    """
    elpd = pd.DataFrame({name: t.set_index("unit")["elpd_loo"] for name, t in models.items()})
    density = np.exp(elpd.sub(elpd.max(axis=1), axis=0).to_numpy())
    weights = np.full(len(models), 1 / len(models))
    for _ in range(20_000):  # EM
        gain = (density / (density @ weights)[:, None]).mean(0)
        weights *= gain
        if gain.max() < 1 + 1e-9:
            break
    return pd.Series(weights, elpd.columns)


def stacked_draws(draws: Mapping[str, xr.DataArray], weights: pd.Series) -> xr.DataArray:
    """One chain with draws from every model, in proportion to the `weights`."""
    first = next(iter(draws.values())).transpose(*DRAWS, ...)
    labels = {dim: first[dim].values for dim in first.dims[2:] if dim in first.indexes}
    flat = {name: own.transpose(*first.dims).sel(labels) for name, own in draws.items()}
    size = min(own.sizes["chain"] * own.sizes["draw"] for own in flat.values())
    counts = np.diff(np.append(0, (weights[list(flat)].cumsum() * size).round())).astype(int)
    parts = []
    for own, count in zip(flat.values(), counts, strict=True):
        values = own.to_numpy().reshape(-1, *own.shape[2:])
        parts.append(values[np.linspace(0, len(values) - 1, count).round().astype(int)])
    return xr.DataArray(
        np.concatenate(parts)[None], own.isel(chain=0, draw=0, drop=True).coords, own.dims
    )
