"""Three bootstraps of the latent class model, each a warm start on one compiled likelihood."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from casemix.diagnostics.mixture import Mixture, Population
from casemix.fitting.indirect import Indirect
from casemix.fitting.mixture_likelihood import Likelihood
from casemix.fitting.mixture_modes import Optimum, ascend

PATIENTS, NEW_UNITS, HETEROGENEITY = 1, 2, 3  # so that each has its own random numbers


class Resample(NamedTuple):
    quantities: dict[str, np.ndarray]
    effect: np.ndarray
    p_best_class: np.ndarray


@dataclass(frozen=True)
class Bootstrap:
    """Each method takes a replicate's number, and gives None if its fit fails."""

    likelihood: Likelihood
    fitted: Optimum
    seed: int

    def mixture(
        self, point: np.ndarray | None = None, rows: list | None = None, like: Mixture | None = None
    ) -> Mixture:
        """By default the fitted one, on the real rows."""
        parts = self.likelihood.parts(
            self.fitted.point if point is None else point, rows or self.likelihood.rows()
        )
        return Mixture(parts, Population(self.likelihood.data), like)

    def _refit(self, rows: list) -> np.ndarray | None:
        found = ascend(self.likelihood.gradient(rows), self.fitted.point, self.fitted.root, 0.05)
        return found.point if found.converged else None

    def patients(self, fitted: Mixture, number: int) -> Resample | None:
        """The paper's: patients drawn with replacement within units."""
        rng = np.random.default_rng([self.seed, PATIENTS, number])
        rows = self.likelihood.rows(self.likelihood.data.resampled(rng))
        if (point := self._refit(rows)) is None:
            return None
        mixture = self.mixture(point, rows, fitted)
        return Resample(mixture.quantities(), mixture.effect, mixture.class_probabilities[:, 0])

    def new_units(self, fitted: Mixture, number: int) -> np.ndarray | None:
        """A draw of the real units' effects, given parameters refitted to simulated units.

        Resampled patients would not do: their noise passes for differences between units.
        """
        rng = np.random.default_rng([self.seed, NEW_UNITS, number])
        y, size = fitted.simulate(rng)
        point = self._refit(self.likelihood.rows(replace(self.likelihood.data, y=y, size=size)))
        return None if point is None else self.mixture(point).draw_effect(rng)

    def heterogeneity(self, fitted: Mixture, number: int) -> float | None:
        """What the `fitted` model leaves unexplained in units that are simulated from it."""
        y, size = fitted.simulate(np.random.default_rng([self.seed, HETEROGENEITY, number]))
        data = replace(self.likelihood.data, y=y, size=size)
        if (point := self._refit(rows := self.likelihood.rows(data))) is None:
            return None
        return self.mixture(point, rows).heterogeneity(data)


def resampled_standing(indirect: Indirect, seed: int, number: int) -> np.ndarray:
    """The ratios of the same patients as in `Bootstrap.patients`."""
    data = indirect.data.resampled(np.random.default_rng([seed, PATIENTS, number]))
    return Indirect(data, indirect.beta).standing
