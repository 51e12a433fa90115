"""Coordinates from a posterior's curvature, in which thousands of coefficients stay affordable.

    variables = origin + root · point[core] + Σ_blocks block_root · point[block]

The core is dense. A block is a set of variables that is nearly independent of the other blocks once
the core is given, so it needs only a small root of its own, and to follow the core.
"""

from typing import Any, NamedTuple

import numpy as np

from casemix.fitting.laplace import Gradient, along, covariance_root, inverse_root, sample_root

STEP = 1e-6  # of the differences between gradients


class Frame(NamedTuple):
    """A point holds the core, and then the blocks. Methods take NumPy's arrays or JAX's."""

    origin: Any
    root: Any  # (variable, core)
    blocks: list  # positions (block, member), an array for each size of block
    block_roots: list  # (block, member, member)
    place: Any  # of each variable in a point

    @classmethod
    def identity(cls, size: int, blocks: list[np.ndarray]) -> "Frame":
        members = np.concatenate([np.zeros(0, int), *(own.ravel() for own in blocks)])
        core = np.setdiff1d(np.arange(size), members)
        roots = [np.tile(np.eye(own.shape[1]), (len(own), 1, 1)) for own in blocks]
        root = 1.0 * (np.arange(size)[:, None] == core)
        return cls(np.zeros(size), root, blocks, roots, np.argsort(np.append(core, members)))

    @property
    def n_core(self) -> int:
        return int(self.root.shape[1])

    def variables(self, points: Any) -> Any:
        core, lead = points[..., : self.n_core], points.shape[:-1]
        own = [
            (root @ points[..., self.place[members], None]).reshape(*lead, -1)
            for members, root in zip(self.blocks, self.block_roots, strict=True)
        ]
        within = points.__array_namespace__().concatenate([0 * core, *own], axis=-1)
        return self.origin + core @ self.root.T + within[..., self.place]

    def slope_in_point(self, slope: Any) -> Any:
        own = [
            (slope[members][:, None] @ root).ravel()
            for members, root in zip(self.blocks, self.block_roots, strict=True)
        ]
        return slope.__array_namespace__().concatenate([slope @ self.root, *own])

    def points(self, variables: np.ndarray) -> np.ndarray:
        moved = variables - self.origin
        core = moved[..., self._core] @ np.linalg.inv(self.root[self._core]).T
        moved = moved - core @ self.root.T
        own = [
            (np.linalg.inv(root) @ moved[..., members, None]).reshape(*core.shape[:-1], -1)
            for members, root in zip(self.blocks, self.block_roots, strict=True)
        ]
        return np.concatenate([core, *own], axis=-1)

    def of_points(self, gradient: Gradient) -> Gradient:
        """The same function, of points in place of variables."""

        def moved(point: Any) -> tuple[Any, Any]:
            value, slope = gradient(self.variables(point))
            return value, self.slope_in_point(slope)

        return moved

    def with_blocks_fitted(self, gradient: Gradient) -> "Frame":
        """To the curvature at the origin. `gradient` takes variables, here and below."""
        slope = gradient(self.origin)[1]

        def fitted(members: np.ndarray) -> np.ndarray:
            moved = (self.origin + STEP * (np.arange(len(slope)) == at) for at in members)
            curvature = np.array([(slope - gradient(to)[1])[members] for to in moved]) / STEP
            return inverse_root((curvature + curvature.T) / 2)

        return self._replace(block_roots=[np.array([*map(fitted, own)]) for own in self.blocks])

    def with_core_fitted(self, gradient: Gradient) -> "Frame":
        root, slope = self.root.copy(), gradient(self.origin)[1]
        if self.blocks:  # a Newton step keeps them at their best, as the core moves
            pull = np.array([gradient(self.origin + STEP * axis)[1] - slope for axis in root.T]).T
            for members, own in zip(self.blocks, self.block_roots, strict=True):
                root[members] += own @ (own.mT @ pull[members]) / STEP

        dense, zero = root[self._core], np.zeros(self.n_core)
        fitted = covariance_root(along(gradient, self.origin, root), zero, dense)
        return self._replace(root=root @ np.linalg.solve(dense, fitted))

    def with_core_like(self, draws: np.ndarray) -> "Frame":
        """To the mean and covariance of draws (chain, draw, variable)."""
        core = self.points(draws)[..., : self.n_core]
        origin = self.origin + self.root @ core.mean((0, 1))
        return self._replace(origin=origin, root=self.root @ sample_root(core))

    @property
    def _core(self) -> np.ndarray:
        return np.flatnonzero(self.place < self.n_core)
