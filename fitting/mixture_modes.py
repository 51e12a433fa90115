"""Maximum likelihood for the latent class model, from many starts."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from casemix.fitting.laplace import Gradient, along, climb, covariance_root
from casemix.fitting.mixture_likelihood import RIDGE, Likelihood
from casemix.fitting.parallel import in_parallel
from casemix.fitting.progress import Progress

ROUNDS, STEPS, RIDGE_STEPS = 12, 50, 8
SAME = 0.1  # optima this close in log-likelihood count as one
# Where hardly any start repeats another, optima are so many that more starts will not either.
ENOUGH_TO_COUNT, FEWEST_REPEATS = 40, 0.2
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
    zero = np.zeros(root.shape[1])
    steps = max(STEPS, 2 * len(zero))  # new coordinates cost a gradient each
    for _ in range(ROUNDS):
        step, value = climb(along(gradient, start, root), zero, steps, tolerance)
        start = start + root @ step
        converged = np.isfinite(value) and np.abs(gradient(start)[1] @ root).max() <= tolerance
        found = Optimum(start, value, bool(converged), root)
        if converged or not np.isfinite(value):
            break
        try:
            root = curvature_root(gradient, found, 3)
        except np.linalg.LinAlgError:
            break
    return found


def curvature_root(gradient: Gradient, at: Optimum, reach: float) -> np.ndarray:
    """Within the directions that `at` was free to move in."""
    basis, moved = np.linalg.qr(at.root)[0], along(gradient, at.point, at.root)
    if basis.shape[0] == basis.shape[1]:
        basis = np.eye(len(basis))
    return basis @ covariance_root(moved, np.zeros(basis.shape[1]), basis.T @ at.root, reach)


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
        return sum(found.value > self.optima[0].value - SAME for found in self.optima)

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
    """`slopes` are a plain regression's. More starts follow, up to `most`, while two may agree."""
    work = partial(_from_random_start, likelihood, slopes)
    optima: list[Optimum] = []
    if likelihood.structure == (1, 1, False):
        starts = 2
    while True:
        seeds = [[seed, 0, len(optima) + number] for number in range(starts)]
        optima += in_parallel("Climbing from random starts", work, seeds, progress)
        optima.sort(key=lambda found: -np.nan_to_num(found.value, nan=-np.inf))
        values = [found.value for found in optima if np.isfinite(found.value)]
        repeats = -np.diff(values) < SAME
        countless = len(values) >= ENOUGH_TO_COUNT and repeats.mean() < FEWEST_REPEATS
        if repeats[:1].any() or countless or len(optima) + starts > most:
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
    return found._replace(root=curvature_root(gradient, found, 3))


def along_the_ridge(likelihood: Likelihood, best: Optimum, drop: float) -> list[Optimum]:
    """The profile likelihood of the patient classes' mix, until it has fallen by `drop`."""
    names, gradient = likelihood.compiled.names, likelihood.gradient(likelihood.rows())
    points = []
    for held, sign in product(np.flatnonzero(names == "mix_raw"), (-1, 1)):
        free = np.arange(len(names)) != held
        sd = np.linalg.norm(best.root[held])
        here, step = best.point, float(np.clip(0.9 * sd, 0.02, 0.3))
        root = np.eye(len(names))[:, free] @ np.linalg.cholesky(best.root[free] @ best.root[free].T)
        beyond = 0  # steps that went too far
        for _ in range(RIDGE_STEPS):
            # A separated coefficient is brought back, since from far off it feels no pull.
            start = np.where(free, here.clip(-5, 5), here + sign * step)
            if (found := ascend(gradient, start, root)).value > best.value - drop:
                points.append(found)
                here, root, step = found.point, found.root, step * (1.3 if beyond == 0 else 0.5)
            elif (beyond := beyond + 1) > 1:
                break
            else:
                step /= 2
    return points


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
