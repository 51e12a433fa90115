"""Maximum likelihood for the latent class model, from many starts."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from casemix.fitting.laplace import Gradient, climb, covariance_root
from casemix.fitting.mixture_likelihood import RIDGE, Likelihood
from casemix.fitting.parallel import in_parallel
from casemix.fitting.progress import Progress

ROUNDS, STEPS = 12, 50
SAME = 0.1  # optima this close in log-likelihood count as one
# How far a random start lies from one class and no unit level.
SCATTER = {"coefficient_raw": 0.5, "shape_raw": 0.3, "unit_slope_raw": 0.1}


class Optimum(NamedTuple):
    point: np.ndarray
    value: float
    converged: bool
    root: np.ndarray  # coordinates in which it is about a standard normal


def ascend(
    gradient: Gradient, start: np.ndarray, root: np.ndarray, tolerance: float = 0.02
) -> Optimum:
    """Climb within `start` + `root` · point, and learn new coordinates whenever that is slow."""
    basis, zero = np.linalg.qr(root)[0], np.zeros(root.shape[1])

    def moved(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = gradient(start + root @ point)
        return value, slope @ root

    for _ in range(ROUNDS):
        step, value = climb(moved, zero, STEPS, tolerance)
        start = start + root @ step
        if not np.isfinite(value):
            break
        if np.abs(moved(zero)[1]).max() <= tolerance:
            return Optimum(start, value, True, root)
        try:
            root = basis @ covariance_root(moved, zero, basis.T @ root)
        except np.linalg.LinAlgError:
            break
    return Optimum(start, value, False, root)


def curvature_root(gradient: Gradient, at: Optimum, reach: float) -> np.ndarray:
    def moved(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = gradient(at.point + at.root @ point)
        return value, slope @ at.root

    return covariance_root(moved, np.zeros(len(at.point)), at.root, reach)


def _rough_root(likelihood: Likelihood) -> np.ndarray:
    names, data = likelihood.compiled.names, likelihood.data
    by_units = np.isin(names, ["unit_share_raw", "unit_slope_raw"])
    return np.diag(np.where(by_units, 2 / np.sqrt(len(data.n)), 8 / np.sqrt(len(data.y))))


def _from_random_start(likelihood: Likelihood, slopes: np.ndarray, seed: list[int]) -> Optimum:
    rng, names = np.random.default_rng(seed), likelihood.compiled.names
    start = rng.normal(0, [SCATTER.get(name, 0.4) for name in names])
    classes = likelihood.structure.patient_classes
    coefficient = start[names == "coefficient_raw"].reshape(classes, -1) * (classes > 1)
    coefficient[:, 0] *= 2
    coefficient[:, 1:] += slopes * rng.normal(1, 0.3 * (classes > 1), (classes, 1))
    start[names == "coefficient_raw"] = coefficient.ravel()
    return ascend(likelihood.gradient(likelihood.rows()), start, _rough_root(likelihood))


@dataclass(frozen=True)
class Modes:
    best: Optimum
    covariance_root: np.ndarray  # for standard errors, which separation makes very large
    optima: list[Optimum]  # of every start, best first

    @property
    def times_reached(self) -> int:
        return sum(found.value > self.best.value - SAME for found in self.optima)

    @property
    def log_likelihood(self) -> float:
        return float(self.best.value + RIDGE * self.best.point @ self.best.point / 2)


def find_modes(
    likelihood: Likelihood,
    slopes: np.ndarray,
    starts: int,
    most: int,
    seed: int,
    progress: Progress,
) -> Modes:
    """`slopes` are a plain regression's. More starts follow, up to `most`, until two agree."""
    work = partial(_from_random_start, likelihood, slopes)
    optima: list[Optimum] = []
    if likelihood.structure == (1, 1, False):
        starts = 2
    while True:
        seeds = [[seed, 0, len(optima) + number] for number in range(starts)]
        optima += in_parallel("Climbing from random starts", work, seeds, progress)
        optima.sort(key=lambda found: -np.nan_to_num(found.value, nan=-np.inf))
        if optima[1].value > optima[0].value - SAME or len(optima) + starts > most:
            break
    gradient, best = likelihood.gradient(likelihood.rows()), optima[0]
    polished = ascend(gradient, best.point, curvature_root(gradient, best, 30), tolerance=1e-3)
    root = curvature_root(gradient, polished, 3)
    converged = bool(np.abs(gradient(polished.point)[1] @ root).max() < 0.05)
    best = Optimum(polished.point, polished.value, converged, root)
    return Modes(best, curvature_root(gradient, best, RIDGE**-0.5), optima)


def without_unit_level(likelihood: Likelihood, best: Optimum) -> Optimum:
    """The nearest optimum in which all units are alike."""
    free = ~np.char.startswith(likelihood.compiled.names, "unit_")
    gradient, basis = likelihood.gradient(likelihood.rows()), np.eye(len(free))[:, free]
    found = ascend(gradient, best.point * free, _rough_root(likelihood) @ basis)

    def moved(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = gradient(found.point + found.root @ point)
        return value, slope @ found.root

    zero = np.zeros(free.sum())
    return found._replace(root=basis @ covariance_root(moved, zero, basis.T @ found.root))


def with_one_class_fewer(likelihood: Likelihood, best: Optimum) -> float:
    """The best log-likelihood found by making two patient classes the same."""
    names, classes = likelihood.compiled.names, likelihood.structure.patient_classes
    gradient, values = likelihood.gradient(likelihood.rows()), []
    for pair in combinations(range(classes), 2):
        tied = np.eye(len(names))
        for name in ("coefficient_raw", "shape_raw"):
            first, second = np.flatnonzero(names == name).reshape(classes, -1)[list(pair)]
            tied[second, first], tied[second, second] = 1, 0
        basis = np.linalg.qr(tied[:, tied.any(0)])[0]
        start = basis @ basis.T @ best.point.clip(-3, 3)
        values.append(ascend(gradient, start, _rough_root(likelihood) @ basis).value)
    return max(values)
