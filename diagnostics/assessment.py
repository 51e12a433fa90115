"""Criteria, checks and residuals of a factor model, gathered a few draws at a time.

All draws of all units' effects would not fit in memory, so each batch leaves only its summaries.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from casemix.diagnostics.cells import Cells
from casemix.diagnostics.criteria import dic, log_mean, loo, waic
from casemix.diagnostics.predictive import Pairs, coverage
from casemix.diagnostics.residuals import cell_residuals, tail_sums, unit_residuals


class Batch(NamedTuple):
    """Given each of n draws of the shared parameters. Effects are (n, K, T, I), the rest (n, I)."""

    eta: np.ndarray  # a draw from the posterior
    weight: np.ndarray  # its importance weight: 1 unless counts are small
    log_likelihood: np.ndarray  # given `eta`
    new_eta: np.ndarray  # a draw from the prior, as for new units
    log_marginal: np.ndarray  # the log-likelihood with the effects integrated out
    mean_eta: np.ndarray
    penalty: np.ndarray  # (η - μ)' A⁻¹ (η - μ) at `mean_eta`
    alpha: np.ndarray  # (A + V)⁻¹ (η̂ - μ)
    alpha_variance: np.ndarray


class Tally:
    """One chain's summaries."""

    def __init__(self, cells: Cells, pairs: Pairs, precision: np.ndarray) -> None:
        """`precision` (K, T, I) is the diagonal of V⁻¹."""
        self._cells, self._pairs, self._precision = cells, pairs, precision
        self.draws: list[dict[str, np.ndarray]] = []
        self.eta_sum, self.tails = np.zeros(precision.shape), np.zeros((2, *precision.shape))

    def add(self, batch: Batch, rng: np.random.Generator) -> None:
        cells, seen = self._cells, self._precision > 0
        again, anew = cells.replicate(batch.eta, rng), cells.replicate(batch.new_eta, rng)
        misfit = cells.deviance(cells.observed, batch.mean_eta)
        self.draws.append(
            {
                "weight": batch.weight,
                "log_likelihood": batch.log_likelihood,
                "log_marginal": batch.log_marginal,
                "distance": misfit.sum((1, 2)) + batch.penalty,
                "deviance": cells.deviance(cells.observed, batch.eta).sum(1, dtype=np.float32),
                "replicated": cells.deviance(again, batch.eta).sum(1, dtype=np.float32),
                "same units": self._pairs.correlations(cells.result(again)),
                "new units": self._pairs.correlations(cells.result(anew)),
            }
        )
        self.eta_sum += np.einsum("ni,nkti->kti", batch.weight, batch.eta)

        # A result's squared residual given all others is α² / var α. Of that, α² V is its
        # deviance, and a count puts its own in that place.
        variance, squared = np.where(seen, batch.alpha_variance, 1).clip(1e-300), batch.alpha**2
        own = cells.counted * (misfit - squared / np.where(seen, self._precision, 1))
        z = np.copysign(np.sqrt((squared / variance + own).clip(0)), batch.alpha)
        self.tails += tail_sums(z, variance)


class Assessment:
    """What the chains' tallies add up to. `results` are labelled by measure, period and unit."""

    def __init__(self, tallies: list[Tally], pairs: Pairs, results: xr.Dataset) -> None:
        self._pairs, self._results = pairs, results
        self._draws = {
            name: np.array([np.concatenate([b[name] for b in tally.draws]) for tally in tallies])
            for name in tallies[0].draws[0]
        }
        self._tails = np.sum([tally.tails for tally in tallies], axis=0)
        weight = self._draws["weight"].reshape(-1, results.sizes["unit"])
        self.mean_eta = np.sum([tally.eta_sum for tally in tallies], axis=0) / weight.sum(0)
        # Stand-ins match the exact likelihood's moments, so the mean weight that corrects them
        # hardly depends on the shared parameters.
        self.correction = log_mean(np.log(weight.clip(1e-300)))
        self.log_likelihood = self._labelled("log_marginal") + self.correction

    def _labelled(self, name: str) -> xr.DataArray:
        dims = ["period", "unit"][4 - self._draws[name].ndim :]
        labels = {dim: self._results[dim] for dim in dims}
        return xr.DataArray(self._draws[name], labels, ["chain", "draw", *dims])

    def criteria(self, at_mean: np.ndarray) -> pd.DataFrame:
        """`at_mean` is each unit's log-likelihood given `mean_eta`."""
        given, weight = self._labelled("log_likelihood"), self._labelled("weight")
        table = dic(given, xr.DataArray(at_mean, dims="unit"), weight)
        return table.merge(waic(self.log_likelihood)).merge(loo(self.log_likelihood))

    def checks(self, *, counted: bool) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
        """Tables, and the keys of the summary. `counted` says whether any result is a count."""
        same, new = (np.concatenate(self._draws[name]) for name in ("same units", "new units"))
        cells, replicated = self._results["result"].count("measure"), self._labelled("replicated")
        covered = coverage(
            self._labelled("deviance"),
            cells,
            replicated if counted else None,
            self._labelled("weight"),
        )
        degrees = cells.sum("period").astype(float)
        if counted:  # a deviance can exceed its χ² where about two events are expected
            degrees = degrees.clip(replicated.sum("period").mean(["chain", "draw"]))
        tables = {
            "correlation_checks": pd.concat(
                [
                    self._pairs.table(same).assign(replicates="same units"),
                    self._pairs.table(new).assign(replicates="new units"),
                ],
                ignore_index=True,
            ),
            "loading_drift": self._pairs.drift(new),
            "residuals": cell_residuals(self._tails, self._results),
            "unit_residuals": unit_residuals(self._labelled("distance"), degrees),
        }
        p_values = {f"across_{kind}": p for kind, p in self._pairs.overall(new).items()}
        if len(tables["loading_drift"]):
            p_values["loading_drift"] = float(tables["loading_drift"]["p_value"].min())
        for name in ("residuals", "unit_residuals"):  # Bonferroni
            p_values[name] = min(1.0, float(tables[name]["p_value"].min()) * len(tables[name]))
        return tables, {
            "coverage": covered.overall,
            "coverage_by_period": {str(t): share for t, share in covered.by_period.items()},
            "checks": p_values,
        }
