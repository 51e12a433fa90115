"""The multilevel latent class mixture of Gilthorpe et al. (2011), with all classes summed out.

For units j, patients i, unit classes t and patient classes c:

    L = Π_j Σ_t π_jt ∫ φ(z) Π_i Σ_c p(c | t, z) f(y_ij | x_ij · coefficient_c) dz
    p(· | t, z) = softmax(location_t + z · direction)

With one patient class there is no mix, so the location shifts the intercept. Free variables, named
``*_raw``, have no units, and their priors treat all classes alike.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import helmert
from scipy.special import logit, roots_hermitenorm

from casemix.data.regression import Regression
from casemix.models.terms import Tensor, data, report

GROUP = 8  # patients of one unit whose densities are multiplied before one logarithm is taken
NODES, NEWTON_STEPS = 7, 3
SMALLEST_SD = 0.05  # of a class, as a share of the outcome's; at 0 the likelihood is unbounded


class Structure(NamedTuple):
    patient_classes: int
    unit_classes: int
    continuous: bool

    @property
    def has_unit_level(self) -> bool:
        return self.unit_classes > 1 or self.continuous


class Parts(NamedTuple):
    """The model's quantities at one point. A location has C values, and z has K nodes."""

    coefficient: Tensor  # (C, 1 + P), of the standardised terms
    shape: Tensor  # (C,) the standard deviation, or the Weibull's shape
    location: Tensor  # (T, C, I) where z = 0
    direction: Tensor  # (C,)
    unit_slope: Tensor  # (T, terms), of the standardised terms
    log_share: Tensor  # (T, I) log π
    z: Tensor  # (T, K, I)
    log_joint: Tensor  # (T, K, I), which sums to each unit's likelihood
    density: Tensor  # (C, GROUP, groups), up to a factor for each patient


class Groups:
    """Each unit's patients in groups of `GROUP`, the last one padded."""

    def __init__(self, n: np.ndarray) -> None:
        counts = -(-n // GROUP)
        self.unit = np.repeat(np.arange(len(n)), counts)
        first = (np.arange(len(self.unit)) - (counts.cumsum() - counts)[self.unit]) * GROUP
        place = first + np.arange(GROUP)[:, None]
        self.real = place < n[self.unit]
        self.row = (n.cumsum() - n)[self.unit] + np.where(self.real, place, 0)

    def arrange(self, rows: Regression) -> list[np.ndarray]:
        return [values.take(self.row, axis=-1) for values in (rows.x, rows.y, np.log(rows.size))]


@dataclass(frozen=True)
class Declared:
    model: pm.Model
    rows: list[Tensor]  # as `Groups.arrange` gives them, for a bootstrap to replace
    parts: Parts
    log_likelihood: Tensor


def latent_class_model(rows: Regression, structure: Structure) -> Declared:
    with pm.Model(check_bounds=False) as model:
        patients = _Patients(rows, structure.patient_classes)
        location, direction, slope, log_share = _unit_level(rows, structure, patients.scale)

        def given(z: Tensor) -> Tensor:
            return patients.log_likelihood(location[:, None] + z[:, :, None] * direction[:, None])

        z = pt.as_tensor(np.zeros((structure.unit_classes, 1, len(rows.n))))
        log_weight: Tensor = 0
        if structure.continuous:
            z, log_weight = _adaptive_nodes(given, z)
        log_joint = log_share[:, None] + log_weight + given(z)
        peak = log_joint.max((0, 1))
        total = (peak + pt.log(pt.exp(log_joint - peak).sum((0, 1)))).sum()
        pm.Potential("likelihood", total)
    within = patients.coefficient, patients.shape
    parts = Parts(*within, location, direction, slope, log_share, z, log_joint, patients.density)
    return Declared(model, patients.rows, parts, total)


class _Patients:
    """Each patient class's regression."""

    def __init__(self, rows: Regression, classes: int) -> None:
        groups, self.family, self.classes = Groups(rows.n), rows.family, classes
        self.rows = [data(values) for values in groups.arrange(rows)]
        self._unit, self._real, self._n_units = (
            data(groups.unit),
            data(1.0 * groups.real),
            len(rows.n),
        )
        rate = rows.y.sum() / rows.size.sum()
        centre = {"binary": logit, "continuous": float}.get(rows.family, np.log)(rate)
        self.scale = data([rows.y.std() if rows.family == "continuous" else 1.0])
        self._log_time = data([np.log(rows.size).mean()])

        raw = pm.Normal("coefficient_raw", 0, 2.5, shape=(classes, len(rows.x)))
        self.coefficient = data(centre * np.eye(len(rows.x))[0]) + self.scale * raw
        self.shape = pt.as_tensor(np.ones(classes))
        labels = {"patient_class": range(1, classes + 1)}
        if rows.family in ("continuous", "survival"):
            self.shape = pt.exp(pm.Normal("shape_raw", shape=classes))
            if rows.family == "continuous":
                self.shape = self.scale * (SMALLEST_SD + self.shape)
            report("shape", self.shape, **labels)
        natural = self.coefficient @ data(rows.natural(np.eye(len(rows.x))))
        report("coefficient", natural, **labels, term=["Intercept", *rows.terms])

        x = self.rows[0].reshape((len(rows.x), -1))
        self._eta = (self.coefficient @ x).reshape((classes, *groups.row.shape))
        log_factor, self.density = self._densities(self._eta)
        self._log_factor = 0
        if classes > 1 and rows.family != "binary":
            self._log_factor = log_factor.max(0)
            self.density = pt.exp(log_factor - self._log_factor)

    def _densities(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """The outcome's density, as exp(first) · second."""
        _, y, log_size = self.rows
        shape = self.shape[:, None, None]
        match self.family:
            case "binary":
                return 0, pt.sigmoid((2 * y - 1) * eta)
            case "continuous":
                log = -(((y - eta) / shape) ** 2) / 2 - pt.log(np.sqrt(2 * np.pi) * shape)
            case "count":
                log = y * (eta + log_size) - pt.exp(eta + log_size) - pt.gammaln(y + 1)
            case "survival":  # Weibull: exp(η) is the mean hazard up to the typical time
                log_hazard = eta + self._log_time + shape * (log_size - self._log_time)
                log = y * (log_hazard + pt.log(shape) - log_size) - pt.exp(log_hazard)
        return log, pt.as_tensor(np.ones((1, 1, 1)))

    def log_likelihood(self, location: Tensor) -> Tensor:
        """Of each unit's patients, given locations (T, K, C, I). Returns (T, K, I)."""
        if self.classes == 1:
            log_factor, density = self._densities(self._eta + location[..., self._unit])
        else:
            odds = pt.exp(location - location.max(2, keepdims=True))
            mix = (odds / odds.sum(2, keepdims=True))[..., self._unit]
            log_factor = self._log_factor
            density = sum(mix[:, :, c, None] * self.density[c] for c in range(self.classes))
        density, size = self._real * density + (1 - self._real + 1e-35), GROUP
        while (size := size // 2) > 0:
            density = density[..., :size, :] * density[..., size:, :]
        by_group = pt.log(density[..., 0, :]) + (self._real * log_factor).sum(-2)
        total = pt.zeros((*location.type.shape[:2], self._n_units))
        return total[..., self._unit].inc(by_group)


def _unit_level(rows: Regression, structure: Structure, scale: Tensor) -> tuple[Tensor, ...]:
    """Locations (T, C, I), their direction in z, the traits' slopes, and log π (T, I)."""
    patient_classes, unit_classes, _ = structure
    # Logits, and shifts of one intercept, sum to 0 over classes.
    across_c = pt.as_tensor(helmert(patient_classes)) if patient_classes > 1 else scale[None]
    across_t, width = helmert(unit_classes), max(patient_classes - 1, 1)
    traits = data((rows.unit_design.x / rows.unit_design.scale).T)
    n_traits, n_units = len(rows.unit_design.terms), len(rows.n)

    location = pt.as_tensor(np.zeros((unit_classes, patient_classes, n_units)))
    log_share = pt.as_tensor(np.zeros((unit_classes, n_units)))
    direction = pt.as_tensor(np.zeros(patient_classes))
    slope = pt.as_tensor(np.zeros((unit_classes, n_traits)))
    if patient_classes > 1:
        location += (pm.Normal("mix_raw", shape=width) @ across_c)[:, None]
    if structure.continuous:
        direction = pm.Normal("unit_direction_raw", 0, 0.7, shape=width) @ across_c
    if unit_classes > 1:
        shift = pm.Normal("unit_shift_raw", 0, 0.7, shape=(unit_classes - 1, width))
        location += (across_t.T @ shift @ across_c)[..., None]
        log_share += (pm.Normal("unit_share_raw", shape=unit_classes - 1) @ across_t)[:, None]
    if n_traits and unit_classes > 1:  # traits make a class more likely
        slope = across_t.T @ pm.Normal("unit_slope_raw", shape=(unit_classes - 1, n_traits))
        log_share += slope @ traits
    elif n_traits:  # or move the location
        slope = across_c.T @ pm.Normal("unit_slope_raw", shape=(width, n_traits))
        location += slope @ traits
    log_share -= log_share.max(0)
    return location, direction, slope, log_share - pt.log(pt.exp(log_share).sum(0))


def _adaptive_nodes(log_likelihood: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Hermite nodes about the mode of each unit's z, and their log weights under N(0, 1).

    Newton's steps take their derivatives from differences one standard deviation apart.
    """
    sd = 0.5 + z
    for _ in range(NEWTON_STEPS):
        values = log_likelihood(z + sd * np.array([-1.0, 0, 1])[:, None])
        before, here, after = (values[:, k, None] for k in range(3))
        curvature = 1 + pt.maximum((2 * here - before - after) / sd**2, 0)
        z += pt.clip(((after - before) / (2 * sd) - z) / curvature, -2.5, 2.5)
        sd = curvature**-0.5
    standard, weight = (values[:, None] for values in roots_hermitenorm(NODES))
    nodes = z + sd * standard
    return nodes, np.log(weight / weight.sum()) + pt.log(sd) + (standard**2 - nodes**2) / 2
