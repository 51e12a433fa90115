"""A simulated look-alike of the study in Gilthorpe et al. (2011), with its truth.

The size, the classes' shares, reference risks and odds ratios follow their Table 1, and the stages'
shares their Table 2. The rest is our own choice, stated here. No real patient is in these data.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

STAGES = {"A": 2859, "B": 6784, "C": 6173, "D": 5601, "X": 3223}
TERMS = [
    "stage[T.B]",
    "stage[T.C]",
    "stage[T.D]",
    "stage[T.X]",
    "female",
    "townsend",
    "age",
    "age squared",
]
ODDS_RATIOS = np.array(
    [
        [2.40, 7.72, 20.19, 6.30, 0.94, 1.32, 1.51, 1.005],
        [0.55, 1.74, np.inf, 33.41, 0.58, 1.03, 2.53, 0.984],
    ]
)
REFERENCE_RISK, FIRST_CLASS = np.array([0.232, 0.070]), 0.543
# Our choices. The trust classes' difference is in the log odds of the first patient class.
TRUST_DIFFERENCE, TOWNSEND_SD, AGE_SD, FEMALE = 0.7, 3.2, 11.0, 0.44
STUDY: dict[str, Any] = {
    "formula": "died ~ stage + female + I(clip(townsend, -5, 5) / 3.2)"
    " + I((age - 71.5) / 5) + I(((age - 71.5) / 5)**2)",
    "unit": "trust",
    "patient_classes": 2,
    "unit_classes": 2,
}


@dataclass(frozen=True)
class ClassSimulation:
    """Simulated patients, the truth, and the arguments that fit them."""

    patients: pd.DataFrame
    units: pd.DataFrame  # unit, unit_class, effect
    odds_ratios: pd.DataFrame  # a row for each patient class
    study: dict[str, Any]


def simulate_latent_class(
    *, patients: int = sum(STAGES.values()), units: int = 19, effect_size: float = 1, seed: int = 1
) -> ClassSimulation:
    """Deaths within three years of colorectal cancer. An `effect_size` of 0 makes trusts alike."""
    rng = np.random.default_rng(seed)
    volume = rng.lognormal(0, 0.4, units)
    unit = rng.choice(units, size=patients, p=volume / volume.sum())
    shares = rng.dirichlet(np.array(list(STAGES.values())) / 60, units)  # trusts' patients differ
    stage = (rng.random((patients, 1)) > shares.cumsum(1)[unit, :-1]).sum(1)
    female = rng.random(patients) < FEMALE
    townsend = rng.normal(rng.normal(0, 1, units)[unit], np.sqrt(TOWNSEND_SD**2 - 1)).round(2)
    age = rng.normal(71.5, AGE_SD, patients).clip(20, 100).round(1)
    older = (age - 71.5) / 5
    others = [female, townsend.clip(-5, 5) / TOWNSEND_SD, older, older**2]
    x = np.vstack([stage == np.arange(1, 5)[:, None], *others])
    risk = expit(logit(REFERENCE_RISK)[:, None] + np.log(ODDS_RATIOS).clip(max=50) @ x)

    worse = rng.permutation(units) >= (units + 1) // 2
    first = expit(logit(FIRST_CLASS) + effect_size * TRUST_DIFFERENCE * (worse - 0.5))
    own = np.where(rng.random(patients) < first[unit], *risk)
    mean = np.column_stack([first, 1 - first]) @ risk.mean(1)
    names = [f"T{number:0{len(str(units))}}" for number in range(1, units + 1)]
    table = {
        "trust": pd.Categorical.from_codes(unit, names),
        "stage": pd.Categorical.from_codes(stage, list(STAGES)),
        "female": female.astype(np.int8),
        "townsend": townsend,
        "age": age,
        "died": (rng.random(patients) < own).astype(np.int8),
    }
    effect = logit(mean) - logit(mean[unit].mean())
    return ClassSimulation(
        pd.DataFrame(table),
        pd.DataFrame({"unit": names, "unit_class": 1 + worse, "effect": effect}),
        pd.DataFrame(ODDS_RATIOS, pd.Index([1, 2], name="patient_class"), TERMS),
        STUDY,
    )
