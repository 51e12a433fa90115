"""Fit the sites and the sampling coordinates to a posterior, before any sampling.

Nothing here can make a result wrong, only slow: the samplers correct for the sites.
"""

import numpy as np

from casemix.data.panel import DiscreteRows, Observations
from casemix.fitting.exact_likelihood import Coefficients
from casemix.fitting.factor_density import FactorDensity, coefficients_at, draw_effects
from casemix.fitting.frame import Frame
from casemix.fitting.laplace import RIVAL_WITHIN, Gradient, climb
from casemix.fitting.sites import fit_sites

ROUNDS = 25
PAIRS = 12  # antithetic pairs of draws that the sites average over
RESTARTS = 4


class Approximation:
    """`frame` has its origin at the best mode found; `rivals` are other modes nearly as high."""

    def __init__(
        self,
        density: FactorDensity,
        frame: Frame,
        observations: Observations,
        *,
        scatter: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`scatter` says how far each unconstrained variable moves in a search for other modes."""
        self.density, self.frame, self._rng = density, frame, rng
        self._parts = [part for part in observations.parts if isinstance(part, DiscreteRows)]
        self._zero = np.zeros(len(scatter))
        self._seeds = rng.integers(2**62, size=(1, PAIRS))  # the same each round, so they settle
        self._spread = np.zeros((1, PAIRS, len(scatter)))  # of the blocks, about the mode
        self._spread[..., frame.n_core :] = rng.normal(size=(PAIRS, len(scatter) - frame.n_core))
        self._reach = 1 / observations.term_scale  # of a slope, where no events hold it back
        centres = np.array([measure.centre for measure in observations.measures])
        self._eta = centres[:, None, None] + np.zeros(observations.seen.shape)
        if self._parts:
            self._fit_sites([0 * self._eta], [])

        self._settle()
        modes = self._restart(scatter)
        if modes[0][1] > 0.5:
            first = self.frame.origin
            self._move_to(modes[0][0])
            self._settle()
            modes = [self._climb_from(self.frame.points(first)), *self._restart(scatter)]
        self.rivals = [p for p, height in modes if height > -RIVAL_WITHIN and np.linalg.norm(p) > 3]

    @property
    def _marginal(self) -> Gradient:
        return self.frame.of_points(self.density.marginal_on_host)

    def _move_to(self, point: np.ndarray) -> None:
        self.frame = self.frame._replace(origin=self.frame.variables(point))

    def _rescale(self, *, blocks: bool) -> None:
        if blocks:
            self.frame = self.frame.with_blocks_fitted(self.density.marginal_on_host)
        self.frame = self.frame.with_core_fitted(self.density.marginal_on_host)

    def _settle(self) -> None:
        """Alternate between the mode and the sites: at the effects' mean first, then averaged."""
        averaged = 0
        for count in range(ROUNDS):
            if count in (0, 1, 4):
                self._rescale(blocks=count == 0)
            step, _ = climb(self._marginal, self._zero, steps=60)
            self._move_to(step)
            close = np.abs(step).max() < 1
            if close and (averaged >= 2 or not self._parts):
                break
            if self._parts:
                average = bool(averaged or close or count >= 8)
                averaged += average
                self._update_sites(average=average)
        self._rescale(blocks=True)

    def _climb_from(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        mode, log_density = climb(self._marginal, point, steps=150)
        return mode, log_density - self._marginal(self._zero)[0]

    def _restart(self, scatter: np.ndarray) -> list[tuple[np.ndarray, float]]:
        """Modes reached from scattered starts, best first, with their height above the origin."""
        shifts = scatter * self._rng.normal(size=(RESTARTS, len(scatter)))
        starts = self.frame.points(self.frame.origin + shifts)
        return sorted(map(self._climb_from, starts), key=lambda mode: -mode[1])

    def _update_sites(self, *, average: bool) -> None:
        at_mode = self.frame.origin[None, None]
        mean = draw_effects(self.density, at_mode, self._seeds[:, :1], spread=0)["eta"][0, 0]
        deviations, drawn = [0 * self._eta], []
        if average:
            variables = self.frame.variables(self._spread)
            draws = draw_effects(self.density, variables, self._seeds)["eta"][0]
            deviations = [sign * (eta - mean) for eta in draws for sign in (1, -1)]
            drawn = [coefficients_at(self.density, own) for own in variables[0]]
        self._eta = self._eta + (mean - self._eta).clip(-1, 1)  # Newton overshoots on a link scale
        self._fit_sites(deviations, drawn)

    def _fit_sites(self, deviations: list[np.ndarray], drawn: list[list[Coefficients]]) -> None:
        """Each of the `drawn` coefficients goes with a pair of the effects' `deviations`."""
        sites, coefficients = [], coefficients_at(self.density, self.frame.origin)
        for index, (rows, exact) in enumerate(zip(self._parts, self.density.exact, strict=True)):
            shape, own = (len(rows.measures), -1, self._eta.shape[-1]), coefficients[index]
            eta, *others = (a[rows.measures].reshape(shape) for a in [self._eta, *deviations])
            moves = [np.subtract(other[index].slopes, own.slopes) for other in drawn]
            slopes = [
                sign * move.clip(-self._reach, self._reach) for move in moves for sign in (1, -1)
            ]
            sites.append(fit_sites(rows, exact, own, eta, others, slopes))
        self.density = self.density._replace(sites=sites)
