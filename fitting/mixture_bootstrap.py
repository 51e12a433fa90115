"""Three bootstraps of the latent class model, each a warm start on one compiled likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from casemix.data.regression import Regression
from casemix.diagnostics.mixture import Mixture, Population
from casemix.fitting.indirect import Indirect
from casemix.fitting.mixture_likelihood import Likelihood
from casemix.fitting.mixture_modes import Optimum, ascend
from casemix.fitting.parallel import in_parallel
from casemix.fitting.progress import Progress

PATIENTS, NEW_UNITS, HETEROGENEITY = 1, 2, 3  # so that each has its own random numbers
TOLERANCE = 0.05  # of a slope, in standard errors


class Resample(NamedTuple):
    quantities: dict[str, np.ndarray]
    effect: np.ndarray
    p_best_class: np.ndarray


class Replicate(NamedTuple):
    data: Regression
    result: Callable[[np.ndarray, list], Any]  # of the refitted point, and the arranged rows


type Kind = Callable[[Mixture, int], Replicate]  # of the fitted model, and the replicate's number


@dataclass(frozen=True)
class Bootstrap:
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

    def patients(self, fitted: Mixture, number: int) -> Replicate:
        """The paper's: patients drawn with replacement within units."""

        def result(point: np.ndarray, rows: list) -> Resample:
            found = self.mixture(point, rows, fitted)
            p_best = found.smoothed_class_probabilities[:, 0]
            return Resample(found.quantities(), found.effect, p_best)

        return Replicate(_resampled(self.likelihood.data, self.seed, number), result)

    def new_units(self, fitted: Mixture, number: int) -> Replicate:
        """A draw of the real units' effects, given parameters refitted to simulated units.

        Resampled patients would not do: their noise passes for differences between units. Nor
        would classes drawn by their shares, which often lose a class that has one unit.
        """
        rng = np.random.default_rng([self.seed, NEW_UNITS, number])
        data = _simulated(fitted, rng, own_classes=True)
        return Replicate(data, lambda point, _: self.mixture(point).draw_effect(rng))

    def heterogeneity(self, fitted: Mixture, number: int) -> Replicate:
        """What the `fitted` model leaves unexplained in units that are simulated from it."""
        data = _simulated(fitted, np.random.default_rng([self.seed, HETEROGENEITY, number]))
        return Replicate(data, lambda point, rows: self.mixture(point, rows).heterogeneity(data))

    def run(self, stage: str, kind: Kind, numbers: range, progress: Progress) -> list:
        """Each replicate's result, or None where its fit fails."""
        batches = list(batched(numbers, self.likelihood.batch_size))
        work = partial(self._batch, kind, self.mixture())
        return [own for batch in in_parallel(stage, work, batches, progress) for own in batch]

    def _batch(self, kind: Kind, fitted: Mixture, numbers: tuple[int, ...]) -> list:
        likelihood, root = self.likelihood, self.fitted.root
        replicates = [kind(fitted, number) for number in numbers]
        tables = [likelihood.rows(replicate.data) for replicate in replicates]
        climbs = likelihood.climbs(tables, self.fitted.point, root, TOLERANCE)
        results = []
        for replicate, rows, (point, converged) in zip(replicates, tables, climbs, strict=True):
            if not converged:  # its curvature is too unlike the fitted model's
                point, _, converged, _ = ascend(likelihood.gradient(rows), point, root, TOLERANCE)
            results.append(replicate.result(point, rows) if converged else None)
        return results


def _resampled(data: Regression, seed: int, number: int) -> Regression:
    return data.resampled(np.random.default_rng([seed, PATIENTS, number]))


def _simulated(
    fitted: Mixture, rng: np.random.Generator, *, own_classes: bool = False
) -> Regression:
    y, size = fitted.simulate(rng, own_classes=own_classes)
    return replace(fitted.data, y=y, size=size)


def resampled_standing(indirect: Indirect, seed: int, number: int) -> np.ndarray:
    """The ratios of the same patients as in `Bootstrap.patients`."""
    return Indirect(_resampled(indirect.data, seed, number), indirect.beta).standing
