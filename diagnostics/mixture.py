"""What one point of the latent class model says of classes, units and patients.

Classes are put in order here: patient classes from the highest mean outcome, and unit classes from
the best.
"""

from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr, expit, logit, logsumexp, roots_hermitenorm

from casemix.data.regression import Regression
from casemix.diagnostics.any_spread import choice
from casemix.diagnostics.smr import unit_weights

POPULATION = 50_000  # at most so many patients, evenly spaced, stand for all
QUANTILES = 200  # of the linear predictor stand for them where a unit shifts the intercept
LINKS: dict[str, Any] = {
    "binary": logit,
    "continuous": np.asarray,
    "count": np.log,
    "survival": lambda risk: np.log(-np.log1p(-risk)),
}
# A mixture is made for each of thousands of draws, where SciPy's overheads would add up.
_nodes = cache(roots_hermitenorm)


def _softmax(logits: np.ndarray, axis: int) -> np.ndarray:
    return np.exp(logits - np.logaddexp.reduce(logits, axis, keepdims=True))


class Population:
    """The common patients for whom units are compared. Survival counts as risk by `horizon`."""

    def __init__(self, data: Regression) -> None:
        self.data, self.x = data, data.x[:, :: -(-len(data.y) // POPULATION)]
        self.horizon, self.log_time = float(np.median(data.size)), np.log(data.size).mean()

    def cumulative_hazard(self, eta: np.ndarray, shape: np.ndarray, time: Any) -> np.ndarray:
        return np.exp((eta + self.log_time + shape * (np.log(time) - self.log_time)).clip(max=50))

    def mean(self, eta: np.ndarray, shape: np.ndarray) -> np.ndarray:
        if self.data.family == "survival":
            return -np.expm1(-self.cumulative_hazard(eta, shape, self.horizon))
        if self.data.family == "count":
            return np.exp(eta.clip(max=50))
        return expit(eta) if self.data.family == "binary" else eta


class Mixture:
    """`parts` are those of `models.latent_class`, as arrays."""

    def __init__(self, parts: Any, population: Population, like: "Mixture | None" = None) -> None:
        """Patient classes are matched to those of the mixture that this one is `like`."""
        self.parts, self.population, self.data = parts, population, population.data
        self._eta = parts.coefficient @ population.x
        self._means = population.mean(self._eta, parts.shape[:, None])
        self._class_mean = self._means.mean(1)
        self._order = np.argsort(-self._class_mean, kind="stable")
        if like is not None:
            distance = (self._means**2).sum(1) - 2 * like._means[like._order] @ self._means.T
            self._order = linear_sum_assignment(distance)[1]

        self.log_likelihood = np.logaddexp.reduce(parts.log_joint, axis=(0, 1))  # of each unit
        self._posterior = np.exp(parts.log_joint - self.log_likelihood)  # (T, K, I)
        self._location = self._at(parts.z)
        self._unit_means = self._outcome(self._location)
        self._weight = self.data.n / self.data.n.sum()
        self._link = LINKS[self.data.family]
        self.unit_mean = (self._posterior * self._unit_means).sum((0, 1))
        self._average = self._link(self.unit_mean @ self._weight)

        # A class's mean is over its own spread in z, and all units' traits.
        z, weight = _nodes(parts.z.shape[1])
        typical = self._outcome(self._at(z[None, :, None]))
        self._unit_class_mean = weight / weight.sum() @ typical @ self._weight
        self._typical = (self._link(typical) @ self._weight, weight / weight.sum())
        sign = -1 if self.data.higher_is_better else 1
        self._unit_order = np.argsort(sign * self._unit_class_mean, kind="stable")

    def _at(self, z: np.ndarray) -> np.ndarray:
        """Locations (T, K, C, I)."""
        return self.parts.location[:, None] + z[:, :, None] * self.parts.direction[:, None]

    def _outcome(self, location: np.ndarray) -> np.ndarray:
        """The common population's mean outcome, at locations (…, C, I)."""
        if len(self._class_mean) > 1:
            return self._class_mean @ _softmax(location, axis=-2)
        shifts = np.linspace(location.min(), location.max(), 60)[:, None]
        means = self.population.mean(shifts + self._pooled_eta, self.parts.shape).mean(1)
        return np.interp(location[..., 0, :], shifts[:, 0], means)

    @cached_property
    def _pooled_eta(self) -> np.ndarray:
        ordered = np.sort(self._eta[0])
        edges = np.linspace(0, len(ordered), QUANTILES + 1)
        sums = np.interp(edges, np.arange(len(ordered) + 1), np.append(0, ordered.cumsum()))
        return np.diff(sums) / np.diff(edges)

    # Units

    @property
    def effect(self) -> np.ndarray:
        """The posterior mean, on the link scale and against the average unit."""
        return (self._posterior * self._link(self._unit_means)).sum((0, 1)) - self._average

    @property
    def class_probabilities(self) -> np.ndarray:
        """(I, T)."""
        return self._posterior.sum(1)[self._unit_order].T

    @property
    def smoothed_class_probabilities(self) -> np.ndarray:
        """For a maximum likelihood, where a trait that separates the classes makes one certain.

        Each class's share gets one more unit, so that a unit's own patients keep a say.
        """
        if not self.parts.unit_slope.size:
            return self.class_probabilities
        smoothed = np.logaddexp(self.parts.log_share, -np.log(len(self.data.n)))
        joint = np.logaddexp.reduce(self.parts.log_joint, axis=1) - self.parts.log_share + smoothed
        return _softmax(joint, axis=0)[self._unit_order].T

    @property
    def at_outer_nodes(self) -> float:
        """The most of any unit's posterior at the ends of its quadrature, which should be bare."""
        return float(self._posterior[:, [0, -1]].sum((0, 1)).max())

    def draw_effect(self, rng: np.random.Generator) -> np.ndarray:
        """From the posterior of each unit's class, and of its z within that class."""
        within = _softmax(self.parts.log_joint, axis=1)
        mean = (within * self.parts.z).sum(1, keepdims=True)
        sd = np.sqrt((within * (self.parts.z - mean) ** 2).sum(1, keepdims=True))
        means = self._outcome(self._at(mean + sd * rng.standard_normal(mean.shape)))[:, 0]
        own = means[choice(self._posterior.sum(1).T, rng), np.arange(means.shape[1])]
        return self._link(own) - self._link(own @ self._weight)

    # Classes

    def quantities(self) -> dict[str, np.ndarray]:
        """By name; `diagnostics.classes.DIMS` has their dimensions."""
        parts, by_c, by_t = self.parts, self._order, self._unit_order
        mix = _softmax(self._location, axis=2)
        coefficient = self.data.natural(parts.coefficient)
        found = {
            "coefficient": coefficient[by_c],
            "class_size": (np.einsum("tki,tkci->ci", self._posterior, mix) @ self._weight)[by_c],
            "class_mean": self._class_mean[by_c],
            "reference_mean": self.population.mean(coefficient[:, 0], parts.shape)[by_c],
        }
        if len(by_c) == 1:
            del found["class_size"]
        if self.data.family in ("continuous", "survival"):
            found["shape"] = parts.shape[by_c]
        if len(by_t) > 1:
            found["unit_class_size"] = np.exp(parts.log_share).mean(1)[by_t]
            found["unit_class_mean"] = self._unit_class_mean[by_t]
        if len(by_t) > 1 and len(by_c) > 1:
            found["mix"] = (_softmax(parts.location, axis=1) @ self._weight)[np.ix_(by_t, by_c)]
        if parts.z.shape[1] > 1:
            links, weight = self._typical
            variance = (links - (links @ weight)[:, None]) ** 2 @ weight
            found["unit_sd"] = np.sqrt(np.exp(parts.log_share).mean(1) @ variance)[None]
        slope = parts.unit_slope / self.data.unit_design.scale
        if slope.size and len(by_t) > 1:  # log odds of each class against the best
            found["unit_class_slope"] = (slope[by_t] - slope[by_t[0]])[1:]
        elif slope.size:  # the shift, or the log odds of the first patient class against the last
            found["unit_slope"] = slope[by_c[0]] - (len(by_c) > 1) * slope[by_c[-1]]
        return found

    # Patients

    def patient_probabilities(self, groups: Any) -> np.ndarray:
        """Each patient's class given the outcome, (C, N)."""
        probability = np.zeros((len(self._order), len(self.data.y)))
        mix = _softmax(self._location, axis=2)[..., groups.unit]
        for t, k in np.ndindex(self._posterior.shape[:2]):
            joint = mix[t, k, :, None] * (self.parts.density + 1e-300)
            share = self._posterior[t, k, groups.unit] * joint / joint.sum(0)
            probability[:, groups.row[groups.real]] += np.broadcast_to(
                share, (len(joint), *groups.row.shape)
            )[:, groups.real]
        return probability[self._order]

    def simulate(
        self, rng: np.random.Generator, *, own_classes: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """New outcomes for the same patients in new units, and their exposures or times.

        With `own_classes`, a new unit's class is drawn from the real unit's posterior.
        """
        data, parts, units = self.data, self.parts, np.arange(len(self.data.n))
        share = self._posterior.sum(1) if own_classes else np.exp(parts.log_share)
        location = parts.location[choice(share.T, rng), :, units].T
        location = location + np.outer(parts.direction, rng.standard_normal(len(units)))
        own = choice(_softmax(location, axis=0).repeat(data.n, axis=1).T, rng)
        eta, shape = (parts.coefficient @ data.x)[own, np.arange(len(own))], parts.shape[own]
        if len(location) == 1:
            eta += location[0].repeat(data.n)
        match data.family:
            case "binary":
                return 1.0 * (rng.random(len(eta)) < expit(eta)), data.size
            case "continuous":
                return rng.normal(eta, shape), data.size
            case "count":
                return 1.0 * rng.poisson(data.size * np.exp(eta.clip(max=20))), data.size
        hazard = self.population.cumulative_hazard(eta, shape, data.size)
        time = data.size * (rng.exponential(size=len(eta)) / hazard) ** (1 / shape)
        # A patient who had the event takes the censoring time of one who was followed for longer.
        ends = np.append(np.sort(data.size[data.y == 0]), data.size.max())
        end = np.where(
            data.y, ends[rng.integers(np.searchsorted(ends, data.size), len(ends))], data.size
        )
        return 1.0 * (time < end), np.minimum(time, end).clip(1e-9 * data.size.min())

    def _in_own_units(self, data: Regression) -> tuple[np.ndarray, np.ndarray]:
        """Each patient's linear predictor in each class, and the classes' mix; both (C, N)."""
        eta = self.parts.coefficient @ data.x
        location = np.einsum("tki,tkci->ci", self._posterior, self._location)
        if len(location) == 1:
            eta += location.repeat(data.n, axis=1)
        return eta, _softmax(location, axis=0).repeat(data.n, axis=1)

    def excess_dispersion(self) -> float:
        """Of counts: their variance, over that of this mixture of Poissons."""
        eta, mix = self._in_own_units(self.data)
        by_class = self.data.size * self.population.mean(eta, self.parts.shape)
        mean = (mix * by_class).sum(0)
        variance = mean + (mix * (by_class - mean) ** 2).sum(0)
        return float(((self.data.y - mean) ** 2).sum() / variance.sum())

    def heterogeneity(self, data: Regression) -> float:
        """A z-score for residuals that add up within units, beyond what the unit level explains."""
        (eta, mix), shape = self._in_own_units(data), self.parts.shape[:, None]
        if data.family == "survival":
            hazard = self.population.cumulative_hazard(eta, shape, data.size)
            residual = data.y + logsumexp(-hazard, b=mix, axis=0)
        else:
            residual = data.y - data.size * (mix * self.population.mean(eta, shape)).sum(0)
        weight = unit_weights(variance := data.by_unit(residual**2))
        excess = weight @ (data.by_unit(residual) ** 2 - variance)
        return float(excess / np.sqrt(2 * weight**2 @ variance**2))


def entropy_r_squared(probability: np.ndarray) -> float:
    """From (classes, cases): 1 if every case's class is certain, and 0 if the data say nothing."""
    overall = entr(probability.mean(1)).sum()
    return float(1 - entr(probability).sum(0).mean() / overall) if overall > 1e-9 else np.nan
