"""Score new units or periods with a finished fit's draws of the shared parameters.

A new period has no fitted intercepts, so they are inferred from the new rows, under the model's
own prior. Its other parameters are the last period's.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from casemix.data.errors import InputError
from casemix.data.panel import NormalEstimates, Panel
from casemix.data.reading import positions
from casemix.fitting.evidence import Evidence
from casemix.fitting.given import (
    CANDIDATES,
    GivenShared,
    between_draws,
    carried_periods,
    choose,
    shifted,
    typical,
)
from casemix.models.between_units import BetweenUnits

ROUNDS = 30
PILOT_DRAWS = 32


class Update:
    """The new rows of each unit, joined to what the fit stored of its other periods."""

    def __init__(self, fitted: Panel, new: Panel, posterior: xr.Dataset) -> None:
        self._fitted, self._new = fitted, new
        seen, means = new.observations.seen, typical(posterior)
        measured = fitted.observations.seen.any(-1)
        self._carried = carried_periods(measured, len(new.periods))
        self._evidence = Evidence(new, means.squeeze(["chain", "draw"]), self._carried)
        self._usual = between_draws(means, new, self._carried)
        self._free = seen.any(-1)
        self._free[:, : measured.shape[1]] &= ~measured
        self._centre, self._level_sd = (
            np.array([getattr(m, name) for m in new.observations.measures])[self._free.nonzero()[0]]
            for name in ("centre", "level_sd")
        )
        self._settle()

    def _joined(self) -> list[NormalEstimates]:
        """A unit's new rows take the place of its stored results on that measure and period."""
        known, parts = positions(self._new.units, self._fitted.units), []
        stored = [p for p in self._fitted.observations.parts if isinstance(p, NormalEstimates)]
        for old, new in zip(stored, self._evidence.estimates, strict=True):
            past = np.s_[..., : old.value.shape[-2], :]
            kept = ~new.seen[past].any(0) & (known >= 0)
            value, precision = new.value.copy(), new.precision.copy()
            value[past] = np.where(kept, old.value[..., known], value[past])
            precision[past] = np.where(kept, old.precision[..., known], precision[past])
            parts.append(replace(new, value=value, precision=precision))
        return parts

    def _settle(self) -> None:
        """Alternate between the new intercepts and the stand-ins, at the posterior mean."""
        stand_ins, size = bool(self._evidence.stand_ins), self._new.observations.seen.shape
        mean, sd = self._usual.intercept[0, ..., None] + np.zeros(size), np.zeros(size)
        self._evidence.expand_about(mean, sd)
        parts = self._joined()
        self._engine = GivenShared(parts, CANDIDATES if stand_ins else 1, mean.size)
        self._means = GivenShared(parts, 0, mean.size)
        pilot = np.zeros((PILOT_DRAWS // CANDIDATES, *size[:2]))
        counted = np.zeros(size, dtype=bool)
        for part in self._evidence.stand_ins.values():
            counted[part.rows.measures] = part.seen
        for _ in range(ROUNDS):
            self._fit_levels()
            if not stand_ins:
                return
            step = self._means.gathered(self._usual, "mean_eta")[0] - mean
            sd = self._engine.gathered(shifted(self._usual, pilot), "eta").std((0, 1))
            mean += step.clip(-1, 1)  # Newton overshoots on a link scale
            self._evidence.expand_about(mean, sd)
            parts = self._joined()
            for engine in (self._engine, self._means):
                engine.use(parts)
            if (np.abs(step) < 0.02 * sd)[counted].all():
                return self._fit_levels()
        raise InputError("These rows are too far from the fit to score. Fit them with the rest.")

    def _pull(self, between: BetweenUnits) -> np.ndarray:
        """The gradient of the log posterior in the new intercepts, for each draw."""
        batches = self._means.batches(between, np.random.default_rng(0))
        of_data = np.concatenate([given.alpha.sum(-1)[:, self._free] for given in batches])
        return of_data - (between.intercept[:, self._free] - self._centre) / self._level_sd**2

    def _fit_levels(self) -> None:
        """The gradient is linear, so its differences give the exact curvature."""
        if not self._free.any():
            return
        shifts = np.zeros((1 + self._free.sum(), *self._free.shape))
        shifts[1:, self._free] = np.diag(self._level_sd)
        pull = self._pull(shifted(self._usual, shifts))
        curvature = (pull[0] - pull[1:]) / self._level_sd[:, None]
        self._covariance = np.linalg.inv((curvature + curvature.T) / 2)
        self._usual.intercept[0, self._free] += self._covariance @ pull[0]

    def scores(self, posterior: xr.Dataset, seed: int) -> xr.DataArray:
        """One draw of the scores for each draw of the shared parameters."""
        rng = np.random.default_rng(seed)
        between = between_draws(posterior, self._new, self._carried)
        if self._free.any():
            between.intercept[:, self._free] = self._usual.intercept[0, self._free]
            step = self._pull(between) @ self._covariance
            noise = rng.standard_normal(step.shape) @ np.linalg.cholesky(self._covariance).T
            between.intercept[:, self._free] += step + noise
        batches = []
        for given in self._engine.batches(between, rng):
            (score,) = choose(self._evidence.log_weights(given.eta), rng, given.score)
            batches.append(score.astype(np.float32))
        draws = np.concatenate(batches)
        labels = {
            "factor": posterior["factor"].values,
            "period": list(self._new.periods),
            "unit": list(self._new.units),
        }
        draws = draws.reshape(posterior.sizes["chain"], -1, *draws.shape[1:])
        scores = xr.DataArray(draws, labels, ["chain", "draw", *labels])
        return scores.assign_coords(time=("period", self._new.time))
