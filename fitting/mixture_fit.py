"""One latent class model at its maximum likelihood: its criteria, and what the data identify."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from casemix.data.errors import InputError
from casemix.data.regression import Regression
from casemix.data.regression_spec import LatentClassSettings
from casemix.diagnostics.classes import labelled, wald_intervals
from casemix.diagnostics.coefficients import ESTIMATED, UNIDENTIFIED
from casemix.diagnostics.intervals import Z
from casemix.diagnostics.mixture import Mixture, entropy_r_squared
from casemix.diagnostics.verdict import Verdict
from casemix.fitting.mixture_bootstrap import Bootstrap
from casemix.fitting.mixture_likelihood import RIDGE, Likelihood
from casemix.fitting.mixture_modes import (
    Optimum,
    along_the_ridge,
    curvature_root,
    find_modes,
    with_one_class_fewer,
    without_unit_level,
)
from casemix.fitting.progress import Progress
from casemix.models.latent_class import SMALLEST_SD, Structure

WIDEST_SIZE = 0.6  # of the interval for a class's share, beyond which it is unknown
TEST_REPLICATES = (39, 160)  # the second lot only if the first leaves the answer open
ENOUGH_AS_LARGE = 10


class Test(NamedTuple):
    """Of whether units differ: by parametric bootstrap, or from their totals with no replicates."""

    p_value: float
    statistic: float  # about proportional to the variance between units that is left
    replicates: tuple[int, int] = (0, 0)  # tried and failed


class MixtureFit:
    def __init__(
        self,
        data: Regression,
        structure: Structure,
        slopes: np.ndarray,
        settings: LatentClassSettings,
        progress: Progress,
    ) -> None:
        """`slopes` are a plain regression's, without units, for the starts to scatter about."""
        self.data, self.structure, self._progress = data, structure, progress
        self.likelihood = Likelihood(data, structure)
        starts, most = settings.starts, int(settings.starts * settings.budget)
        self.modes = find_modes(self.likelihood, slopes, starts, most, settings.seed, progress)
        if not np.isfinite(self.modes.best.value):
            raise InputError(
                "No start gave a finite likelihood. Look for extreme values in the data."
            )
        self.bootstrap = Bootstrap(self.likelihood, self.modes.best, settings.seed)
        self.mixture = self.bootstrap.mixture()

    @cached_property
    def patient_probabilities(self) -> np.ndarray:
        return self.mixture.patient_probabilities(self.likelihood.groups)

    def criteria(self) -> dict[str, Any]:
        deviance, size = -2 * self.modes.log_likelihood, len(self.modes.best.point)
        return {
            "patient_classes": self.structure.patient_classes,
            "unit_classes": self.structure.unit_classes,
            "continuous": self.structure.continuous,
            "log_likelihood": self.modes.log_likelihood,
            "n_parameters": size,
            "aic": deviance + 2 * size,
            "bic": float(deviance + size * np.log(len(self.data.y))),
            "bic_units": float(deviance + size * np.log(len(self.data.n))),
            "entropy_patients": entropy_r_squared(self.patient_probabilities),
            "entropy_units": entropy_r_squared(self.mixture.class_probabilities.T),
            "starts": len(self.modes.optima),
            "best_reached": self.modes.times_reached,
        }

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Wald intervals, widened to span the other points that the likelihood cannot rule out.

        A mixture's maximum often lies at the end of a long ridge, which its curvature hides.
        """
        best, gradient = self.modes.best, self.likelihood.gradient(self.likelihood.rows())
        table = self._wald(best.point, self.modes.covariance_root, Z)
        for other in [*along_the_ridge(self.likelihood, best, Z**2 / 2), *self._close]:
            left = np.sqrt(Z**2 - 2 * max(best.value - other.value, 0))
            found = self._wald(other.point, curvature_root(gradient, other, RIDGE**-0.5), left)
            table["lower"] = np.fmin(table["lower"], found["lower"])
            table["upper"] = np.fmax(table["upper"], found["upper"])
            lost = (table["status"] == ESTIMATED) & (found["status"] != ESTIMATED)
            table.loc[lost, "status"] = UNIDENTIFIED
        return table

    def _wald(self, point: np.ndarray, root: np.ndarray, z: float) -> pd.DataFrame:
        step, rows = 1e-5, self.likelihood.rows()
        points = [point, *point + step * root.T]
        moved = [self.bootstrap.mixture(p, rows, self.mixture).quantities() for p in points]
        return wald_intervals(self.data, labelled(moved, self.data), step, z)

    @cached_property
    def _close(self) -> list[Optimum]:
        """Other optima that fit about as well."""
        best, others = self.modes.best.value, self.modes.optima[self.modes.times_reached :]
        close = (found for found in others if best - found.value < Z**2 / 2)
        return list({round(found.value, 1): found for found in close}.values())

    @cached_property
    def _rivals(self) -> list[Mixture]:
        return [self.bootstrap.mixture(found.point, like=self.mixture) for found in self._close]

    def doubts_about_patient_classes(self) -> list[str]:
        """Reasons why the classes' own sizes and coefficients cannot be relied on."""
        if (classes := self.structure.patient_classes) == 1:
            return []
        doubts, own = [], self.mixture.quantities()
        gain = self.modes.best.value - with_one_class_fewer(self.likelihood, self.modes.best)
        if 2 * gain < (len(self.data.x) + 1) * np.log(len(self.data.y)):
            doubts.append(f"by BIC, {classes} classes fit no better than {classes - 1}")
        sizes = self.parameters.query("variable == 'class_size'")
        if not (sizes["upper"] - sizes["lower"] < WIDEST_SIZE).all():
            doubts.append("their sizes are all but unknown")
        if self.modes.times_reached < 2:
            doubts.append("only one start reached the best fit")
        if (
            self.data.family == "continuous"
            and min(own["shape"]) < 1.1 * SMALLEST_SD * self.data.y.std()
        ):
            doubts.append("a class has collapsed onto one value")
        return doubts

    def verdict(self, *, units_differ: bool) -> Verdict:
        problems, effect, starts = [], self.mixture.effect, len(self.modes.optima)
        if not self.modes.best.converged:
            problems.append(
                "The search for the maximum likelihood did not converge. Use fewer classes."
            )
        if units_differ and self.modes.times_reached < 2 and not self._rivals:
            problems.append(
                f"Only 1 of {starts} starts reached the best fit, and none came near it, so a "
                "better one may exist. Raise `starts` under [fit], use fewer classes or terms, "
                'or use method = "bayes", whose priors smooth the likelihood.'
            )
        if units_differ and any(np.std(r.effect - effect) > effect.std() / 2 for r in self._rivals):
            problems.append(
                "Fits that are about as likely give the units quite different effects. Use fewer "
                "classes, or a continuous unit effect."
            )
        if self.structure.continuous and self.mixture.at_outer_nodes > 0.1:
            problems.append(
                "A unit lies too far from the others for its effect to be integrated out. Look "
                "for an error in its data, or set it aside with `drop`."
            )
        return Verdict(problems)

    def test_of_no_difference(self) -> Test:
        alike = without_unit_level(self.likelihood, self.modes.best)
        return self._test(Bootstrap(self.likelihood, alike, self.bootstrap.seed), "units differ")

    def test_of_unit_level(self) -> Test:
        """Whether the units differ in ways that the model leaves unexplained."""
        return self._test(self.bootstrap, "the model explains how units differ")

    def _test(self, bootstrap: Bootstrap, what: str) -> Test:
        observed, stage = bootstrap.mixture().heterogeneity(self.data), f"Testing whether {what}"
        found: list[float | None] = []
        for count in TEST_REPLICATES:
            numbers = range(len(found), len(found) + count)
            found += bootstrap.run(stage, bootstrap.heterogeneity, numbers, self._progress)
            as_large = sum(z >= observed for z in found if z is not None)
            if as_large >= ENOUGH_AS_LARGE:
                break
        failed = found.count(None)
        return Test((1 + as_large) / (1 + len(found) - failed), observed, (len(found), failed))
