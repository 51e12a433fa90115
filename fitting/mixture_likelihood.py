"""The latent class model's own graph, compiled once for any rows of the same units."""

import uuid
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from casemix.data.regression import Regression
from casemix.fitting.compiling import compiled
from casemix.fitting.devices import on_cpu
from casemix.fitting.graphs import FlatModel, building, evaluate, evaluate_each
from casemix.fitting.laplace import Gradient, along
from casemix.fitting.quasi_newton import bfgs
from casemix.models.latent_class import Groups, Parts, Structure, latent_class_model

RIDGE = 1e-4  # a N(0, 100²) prior: it costs no likelihood, and keeps separated terms finite
CLIMB_STEPS = 60
LARGEST_BATCH, VALUES_IN_A_BATCH = 50, 50_000_000


class Compiled(NamedTuple):
    names: np.ndarray  # of the variable behind each coordinate
    densities: Partial  # (point, *rows) to the log-likelihood and the log prior
    parts: Partial
    unit_parts: Partial


def objective(densities: Partial, rows: list, bayes: float, point: Any) -> tuple[Any, Any]:
    """The log posterior where `bayes` is 1, and the log-likelihood where it is 0."""

    def value(point: jax.Array) -> jax.Array:
        log_likelihood, log_prior = densities(point, *rows)
        return log_likelihood + bayes * log_prior - (1 - bayes) * RIDGE * point @ point / 2

    return jax.value_and_grad(value)(point)


def _climb(
    densities: Partial, start: Any, root: Any, rules: Any, rows: list
) -> tuple[Any, Any, Any]:
    """Within `start` + `root` · point. `rules` are `bayes`, a tolerance and the most steps."""
    gradient = along(partial(objective, densities, rows, rules[0]), start, root)
    point, value, slope = bfgs(gradient, root.shape[1], rules[1], rules[2])
    return start + root @ point, value, slope


_climb_one = compiled(_climb)


@compiled
def _climb_all(densities: Partial, start: Any, root: Any, rules: Any, tables: list[list]) -> Any:
    stacked = jax.tree.map(lambda *rows: jax.numpy.stack(rows), *tables)
    return jax.vmap(partial(_climb, densities, start, root, rules))(stacked)


class Likelihood:
    """It can be sent to other processes, which then compile it once each."""

    def __init__(self, data: Regression, structure: Structure) -> None:
        self.data, self.structure, self.groups = data, structure, Groups(data.n)
        self._token = uuid.uuid4()

    def __hash__(self) -> int:
        return hash(self._token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Likelihood) and other._token == self._token

    @property
    def compiled(self) -> Compiled:
        with building:
            return _compile(self)

    def rows(self, data: Regression | None = None) -> list:
        return jax.device_put(self.groups.arrange(data or self.data))

    def gradient(self, rows: list, *, bayes: bool = False) -> Gradient:
        """A climb of no steps, which saves compiling the likelihood twice."""
        densities, size = self.compiled.densities, len(self.compiled.names)
        root, rules = jax.device_put((np.eye(size), np.array([bayes, 0.0, 0.0])))

        def on_host(point: np.ndarray) -> tuple[float, np.ndarray]:
            _, value, slope = _climb_one(densities, point, root, rules, rows)
            return float(value), np.asarray(slope)

        return on_host

    @property
    def batch_size(self) -> int:
        return (
            1 if on_cpu() else int(np.clip(VALUES_IN_A_BATCH // self.data.x.size, 1, LARGEST_BATCH))
        )

    def climbs(
        self, tables: list[list], start: np.ndarray, root: np.ndarray, tolerance: float
    ) -> list[tuple[np.ndarray, bool]]:
        """For each of up to `batch_size` tables, the best point and whether it is a peak."""
        root = np.pad(root, [(0, 0), (0, len(start) - root.shape[1])])  # one compiled shape
        shared = self.compiled.densities, start, root, np.array([0, tolerance, CLIMB_STEPS])
        if self.batch_size == 1:
            found = [jax.device_get(_climb_one(*shared, tables[0]))]
        else:
            padded = tables + tables[:1] * (self.batch_size - len(tables))
            found = [*zip(*jax.device_get(_climb_all(*shared, padded)), strict=True)][: len(tables)]
        return [(p, np.isfinite(v) and np.abs(slope).max() <= tolerance) for p, v, slope in found]

    def parts(self, point: np.ndarray, rows: list) -> Parts:
        return evaluate(self.compiled.parts, point, *rows)

    def unit_parts(self, points: np.ndarray, rows: list) -> Iterator[Parts]:
        """At each of many points, without the patients' `density`."""
        *fields, _ = evaluate_each(self.compiled.unit_parts, points, *rows)
        return (Parts._make([*own, None]) for own in zip(*fields, strict=True))


@lru_cache(maxsize=8)
def _compile(likelihood: Likelihood) -> Compiled:
    declared = latent_class_model(likelihood.data, likelihood.structure)
    flat, log_prior = FlatModel(declared.model), declared.model.logp(declared.model.free_RVs)
    return Compiled(
        flat.names,
        flat.function([declared.log_likelihood, log_prior], declared.rows),
        flat.function(declared.parts, declared.rows),
        flat.function(declared.parts._replace(density=None), declared.rows),
    )


def forget_compiled() -> None:
    """The cache holds the rows, which should not outlive their fit."""
    _compile.cache_clear()
