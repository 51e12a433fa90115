"""A posterior's mode and curvature, which give NUTS its coordinates and starting points."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize

type Gradient = Callable[[np.ndarray], tuple[float, np.ndarray]]  # log density and its gradient

RIVAL_WITHIN = 4.0  # a mode this close in log density may hold real posterior mass


def along(gradient: Gradient, origin: Any, root: Any) -> Gradient:
    """The same function at `origin` + `root` · point."""

    def moved(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = gradient(origin + root @ point)
        return value, slope @ root

    return moved


def climb(
    gradient: Gradient, start: np.ndarray, steps: int, tolerance: float = 0.02
) -> tuple[np.ndarray, float]:
    """The nearest mode, or the best point after `steps` steps, and its log density."""
    baseline = gradient(start)[0]
    if not np.isfinite(baseline):
        return start, -np.inf

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = gradient(point)
        if not (np.isfinite(value) and np.isfinite(slope).all()):
            return 1e10, np.zeros_like(point)  # a wall that the line search backs away from
        return baseline - value, -slope

    options = {"maxiter": steps, "gtol": tolerance, "ftol": 0, "maxcor": 20}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return found.x, baseline - found.fun


def covariance_root(
    gradient: Gradient, point: np.ndarray, scale: np.ndarray, reach: float = 3
) -> np.ndarray:
    """A square root of the inverse curvature, in the model's own coordinates.

    `gradient` takes points in coordinates that `scale` maps to the model's. Differences of the
    compiled gradient cost less than compiling a Hessian.
    """
    step, slope = 1e-5, gradient(point)[1]
    curvature = np.array([slope - gradient(point + step * axis)[1] for axis in np.eye(len(point))])
    inverse = np.linalg.inv(scale)
    return inverse_root(inverse.T @ (curvature + curvature.T) @ inverse / (2 * step), reach)


def inverse_root(curvature: np.ndarray, reach: float = 3) -> np.ndarray:
    # Equalising first keeps each new axis close to one variable, for the samplers to rescale.
    sd = np.abs(np.diag(curvature)).clip(0.1) ** -0.5
    values, vectors = np.linalg.eigh(curvature * np.outer(sd, sd))
    # Away from the mode a direction can be flat or convex. Priors keep it within `reach`.
    floor = ((sd[:, None] * vectors) ** 2).sum(0) / reach**2
    return sd[:, None] * (vectors / np.sqrt(np.maximum(np.abs(values), floor))) @ vectors.T


def sample_root(points: np.ndarray) -> np.ndarray:
    """A square root of the covariance of draws (chain, draw, variable), less its noise.

    Only directions longer than sampling noise could make them (the Marchenko-Pastur edge) count.
    """
    draws = points.reshape(-1, points.shape[-1])
    sd = draws.std(0).clip(1e-3)
    _, singular, directions = np.linalg.svd((draws - draws.mean(0)) / sd, full_matrices=False)
    stretch = singular / np.sqrt(len(draws))
    stretch[stretch < 1.1 * (1 + np.sqrt(len(sd) / len(draws)))] = 1
    return sd[:, None] * (np.eye(len(sd)) + directions.T * (stretch - 1) @ directions)
