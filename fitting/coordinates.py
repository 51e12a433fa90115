"""Coordinates in which a posterior is nearly a standard normal, learnt from a warm-up."""

from typing import Any, NamedTuple

import numpy as np

MOST_DIRECTIONS = 16
PRIOR_DRAWS = 5  # shrink a short warm-up towards no correlation
STRETCH_IGNORED = 2  # variances within this factor of 1 are as likely noise


class Stretched(NamedTuple):
    """point = sd · S z, where S stretches a few orthonormal directions."""

    sd: Any
    directions: Any  # (variable, direction)
    stretch: Any

    @classmethod
    def identity(cls, size: int) -> "Stretched":
        return cls(np.ones(size), np.zeros((size, MOST_DIRECTIONS)), np.ones(MOST_DIRECTIONS))

    def _stretched(self, vector: Any, by: Any) -> Any:
        return vector + (vector @ self.directions * (by - 1)) @ self.directions.T

    def point(self, z: Any) -> Any:
        return self.sd * self._stretched(z, self.stretch)

    def standardised(self, point: Any) -> Any:
        return self._stretched(point / self.sd, 1 / self.stretch)

    def slope_in_z(self, slope: Any) -> Any:
        return self._stretched(self.sd * slope, self.stretch)

    def slope_in_point(self, slope: Any) -> Any:
        return self._stretched(slope, 1 / self.stretch) / self.sd


def fisher_coordinates(points: np.ndarray, slopes: np.ndarray) -> Stretched | None:
    """From draws (chain, draw, variable), and the log density's gradients at them.

    In a standard normal both have the same covariance, so the coordinates make them alike, as
    nutpie's do. Far fewer draws are needed than for the draws' covariance alone.
    """
    size = points.shape[-1]
    # Within chains, since some may sit at a rival mode.
    x, g = ((v - v.mean(1, keepdims=True)).reshape(-1, size) for v in (points, slopes))
    with np.errstate(all="ignore"):
        sd = ((x**2).sum(0) / (g**2).sum(0)) ** 0.25
    if not (np.isfinite(sd) & (sd > 0)).all():  # no chain has moved
        return None
    span = np.linalg.qr(np.vstack([x / sd, g * sd]).T)[0]
    of_x, of_g = (
        v.T @ v + PRIOR_DRAWS * np.eye(v.shape[1]) for v in (x / sd @ span, g * sd @ span)
    )
    root, inverse = _power(of_g, 0.5), _power(of_g, -0.5)
    variance, directions = np.linalg.eigh(inverse @ _power(root @ of_x @ root, 0.5) @ inverse)
    variance = variance.clip(1e-12)
    order = np.argsort(-np.abs(np.log(variance)))[:MOST_DIRECTIONS]
    chosen = order[np.abs(np.log(variance[order])) > np.log(STRETCH_IGNORED)]
    padding = 0, MOST_DIRECTIONS - len(chosen)  # one compiled shape
    stretch = np.pad(np.sqrt(variance[chosen]), padding, constant_values=1)
    return Stretched(sd, np.pad(span @ directions[:, chosen], [(0, 0), padding]), stretch)


def _power(matrix: np.ndarray, power: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(1e-12) ** power @ vectors.T
